//! What `export` and `exec` share: sending finished spans, and saying at the end what became of it.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::UsageError;
use crate::engine::FinishedSpans;
use crate::export::direct::{Direct, Overflow, Receipt};
use crate::export::otlp::Payload;
use crate::export::spill::Spill;
use crate::export::{Courier, Destinations, LaneName, Packer};
use crate::log::{counted, shell_word};
use crate::model::attribute::Attribute;
use crate::model::event::Ending;
use crate::model::span::Span;
use crate::runner::Flow;

/// The summary lists this many runs, the latest ones.
const MAX_RUNS_LISTED: usize = 20;
/// The longest that a span waits for others to share its request while input keeps coming.
const MAX_BATCH_WAIT: Duration = Duration::from_millis(100);
pub const SUBAGENT_FAILED: u8 = 3;

pub struct Shipment {
    direct: Direct,
    /// The start of the trace id of the only run that is wanted.
    wanted: Option<String>,
    last_flush: Instant,
    listed: VecDeque<String>,
    pub runs: u64,
    pub spans: u64,
    cut_off: u64,
    pub failed_subagents: u64,
}

/// How a shipment ended.
pub struct Report {
    /// The totals, then a line for each run. It holds no content, since CI logs can be public.
    pub summary: Vec<String>,
    pub all_delivered: bool,
}

impl Shipment {
    pub fn new(
        destinations: &Destinations,
        packer: Packer,
        spill: Spill,
        overflow: Overflow,
        wanted: Option<String>,
    ) -> Result<Self, UsageError> {
        let spill = Arc::new(spill);
        let direct = Direct::new(Courier::start(destinations, spill.clone(), false)?, packer, spill, overflow);
        Ok(Self {
            direct,
            wanted,
            last_flush: Instant::now(),
            listed: VecDeque::new(),
            runs: 0,
            spans: 0,
            cut_off: 0,
            failed_subagents: 0,
        })
    }

    pub fn take(&mut self, finished: FinishedSpans, flow: Flow) -> anyhow::Result<()> {
        for span in finished.spans {
            if self.wanted.as_ref().is_none_or(|prefix| span.is_in_run(prefix)) {
                self.count(&span);
                self.direct.packer.add(span, true);
            }
        }
        for (request, bytes) in finished.requests {
            let is_wanted =
                |trace| self.wanted.as_ref().is_none_or(|prefix| format!("{trace:032x}").starts_with(prefix));
            let payload = Payload::part_of(request, is_wanted);
            if payload.len() > 0 {
                self.spans += payload.len() as u64;
                self.direct.send_request(payload, bytes);
            }
        }
        // Files are cut by size alone, so that the same input gives the same requests.
        let is_live = self.direct.overflow != Overflow::Wait;
        if is_live && !self.direct.is_busy() && (flow == Flow::Paused || self.last_flush.elapsed() > MAX_BATCH_WAIT) {
            self.direct.packer.flush();
            self.last_flush = Instant::now();
        }
        self.direct.send_packed();
        if !is_live && self.direct.is_closed() {
            Err(io::Error::from(io::ErrorKind::BrokenPipe).into())
        } else {
            Ok(())
        }
    }

    fn count(&mut self, span: &Span) {
        self.spans += 1;
        self.failed_subagents += u64::from(span.is_subagent() && span.ending.is_failure());
        if !span.is_root() {
            return;
        }
        self.runs += 1;
        self.cut_off += u64::from(span.ending == Ending::Incomplete);
        let (packer, count) = (&self.direct.packer, |attribute| span.attributes.count(attribute).unwrap_or(0));
        let trace = packer.envelope.trace_of(span.trace);
        let place = packer.trace_url.link(trace, span.id).unwrap_or_else(|| format!("{trace:032x}"));
        let failed = Some(count(Attribute::FailedSubagents))
            .filter(|failed| *failed > 0)
            .map(|failed| format!(", {failed} failed"));
        if self.listed.len() == MAX_RUNS_LISTED {
            self.listed.pop_front();
        }
        let (start, subagents) = (span.start.timestamp(), counted(count(Attribute::Subagents), "subagent"));
        self.listed.push_back(format!(
            "  {place}  {start:.0}  {}, {subagents}{}",
            span.ending.outcome(),
            failed.unwrap_or_default()
        ));
    }

    /// Waits for delivery, and logs what went wrong.
    pub fn finish(self, deadline: Option<Instant>) -> Report {
        let spill = self.direct.spill.clone();
        let receipts = self.direct.finish(deadline);
        // A reader of standard output that has gone wants no more, so that is no failure.
        let receipts: Vec<Receipt> = receipts.into_iter().filter(|receipt| !receipt.closed).collect();
        if self.cut_off > 0 {
            tracing::warn!("the input ended with {} still open, exported as incomplete", counted(self.cut_off, "run"));
        }
        let failed: Vec<&Receipt> =
            receipts.iter().filter(|receipt| receipt.rejected + receipt.kept + receipt.lost > 0).collect();
        for receipt in &failed {
            report_failure(receipt, &spill);
        }
        let mut summary = Vec::new();
        for receipt in receipts.iter().filter(|receipt| receipt.delivered > 0) {
            let what = match receipt.lane {
                LaneName::Webhook => counted(receipt.delivered, "alert"),
                _ if self.runs == 0 => counted(receipt.delivered, "span"),
                _ => format!("{} of {}", counted(receipt.delivered, "span"), counted(self.runs, "run")),
            };
            summary.push(format!(
                "{} {what} to {}",
                if receipt.lane == LaneName::Output { "Wrote" } else { "Sent" },
                receipt.shown
            ));
        }
        if !summary.is_empty() {
            let unlisted = self.runs - self.listed.len() as u64;
            summary.extend((unlisted > 0).then(|| {
                format!("  {} not listed here; `tailspan show` lists them all", counted(unlisted, "earlier run"))
            }));
            summary.extend(self.listed);
        }
        Report { summary, all_delivered: failed.is_empty() }
    }
}

fn report_failure(receipt: &Receipt, spill: &Spill) {
    let noun = receipt.lane.unit().trim_end_matches('s');
    let (missing, cause) =
        (counted(receipt.rejected + receipt.kept + receipt.lost, noun), receipt.error.as_deref().unwrap_or_default());
    let remedy = match receipt.lane {
        LaneName::Endpoint if receipt.lost > 0 && !receipt.blocked => {
            ". Start a receiver there, name another with --endpoint, or write a file with --output"
        }
        LaneName::Webhook if receipt.lost + receipt.kept == 0 => ". An alert that is refused is dropped",
        LaneName::Webhook => ". Such alerts are dropped; only `tailspan watch` keeps them to try again",
        _ => "",
    };
    tracing::error!("{missing} not delivered: {cause}{remedy}");
    if receipt.kept > 0 {
        tracing::warn!(
            "kept {}; to send them, run: tailspan export {}",
            counted(receipt.kept, noun),
            shell_word(spill.path())
        );
    }
}
