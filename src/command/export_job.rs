//! What `export` and `exec` share: sending finished spans, and saying at the end what became of them.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::UsageError;
use crate::export::otlp::Batch;
use crate::export::{
    Batcher, DeadLetterFile, Destinations, ExportRuntime, ExporterKind, MemoryOutbox, Overflow, Payload, Receipt,
    SendQueue, Signal,
};
use crate::log::{counted, shell_word};
use crate::model::attribute::Attribute;
use crate::model::event::Ending;
use crate::model::span::Span;
use crate::runner::{Flow, PrepareSpans, Runner};

/// The summary lists this many runs, the latest ones.
const MAX_RUNS_LISTED: usize = 20;
/// The longest that a span waits for others to share its request while input keeps coming.
const MAX_BATCH_WAIT: Duration = Duration::from_millis(100);
pub const SUBAGENT_FAILED: u8 = 3;

pub struct ExportJob {
    queue: SendQueue<MemoryOutbox>,
    /// The start of the trace id of the only run that is wanted.
    wanted: Option<String>,
    last_flush: Instant,
    listed: VecDeque<String>,
    pub logs_starts: bool,
    pub runs: u64,
    pub spans: u64,
    cut_off: u64,
    pub failed_subagents: u64,
}

/// How a job ended.
pub struct Report {
    /// The totals, then a line for each run. It holds no content, since CI logs can be public.
    pub summary: Vec<String>,
    pub all_delivered: bool,
}

impl ExportJob {
    pub fn new(
        destinations: &Destinations,
        batcher: Batcher,
        dead_letters: DeadLetterFile,
        overflow: Overflow,
        wanted: Option<String>,
    ) -> Result<Self, UsageError> {
        let runtime = ExportRuntime::start(destinations, dead_letters, false)?;
        Ok(Self {
            queue: SendQueue::in_memory(runtime, batcher, overflow),
            wanted,
            last_flush: Instant::now(),
            listed: VecDeque::new(),
            logs_starts: false,
            runs: 0,
            spans: 0,
            cut_off: 0,
            failed_subagents: 0,
        })
    }

    pub fn encoder(&self) -> PrepareSpans {
        Arc::new(self.queue.batcher.encoder(false))
    }

    pub fn take(&mut self, runner: &mut Runner, flow: Flow) -> anyhow::Result<()> {
        let finished = runner.take_finished();
        for root in finished.started.iter().filter(|_| self.logs_starts) {
            tracing::info!("run started: {}", self.queue.batcher.locate(root.trace, root.span));
        }
        for stuck in &finished.stuck {
            if self.wanted.as_ref().is_none_or(|prefix| stuck.agent.is_in_run(prefix)) {
                self.queue.batcher.add_stuck(stuck);
            }
        }
        for span in finished.spans {
            if self.wanted.as_ref().is_none_or(|prefix| span.is_in_run(prefix)) {
                self.count(&span);
                self.queue.batcher.add(span, true);
            }
        }
        for request in finished.requests {
            let mut batch = Batch::from(request);
            if let Some(prefix) = &self.wanted {
                let trace = |id: &[u8]| id.try_into().map_or(0, u128::from_be_bytes);
                batch = batch.retain(|span| format!("{:032x}", trace(&span.trace_id)).starts_with(prefix));
            }
            if batch.count > 0 {
                self.spans += batch.count as u64;
                self.queue.send(&Payload::Spans(batch))?;
            }
        }
        // Files are cut by size alone, so that the same input gives the same requests.
        let is_live = self.queue.outbox.overflow != Overflow::Wait;
        if is_live && (flow == Flow::Paused || self.last_flush.elapsed() > MAX_BATCH_WAIT) {
            self.queue.batcher.flush();
            self.last_flush = Instant::now();
        }
        self.queue.send_ready()?;
        self.queue.send_open_spans(|| {
            let mut changes = runner.engine.take_running_spans();
            if let Some(prefix) = &self.wanted {
                changes.iter_mut().for_each(|(_, spans)| spans.retain(|span| span.is_in_run(prefix)));
            }
            changes
        });
        if !is_live && self.queue.runtime.exporters.iter().all(|exporter| exporter.health().closed) {
            Err(io::Error::from(io::ErrorKind::BrokenPipe).into())
        } else {
            Ok(())
        }
    }

    /// Sends the alerts that an earlier command kept in a file. Gives whether all its lines were alerts.
    pub fn resend_alerts(&mut self, path: &Path) -> anyhow::Result<bool> {
        let mut all_read = true;
        for alert in DeadLetterFile::read_alerts(path)? {
            match alert {
                Ok(alert) => self.queue.batcher.add_alert(alert),
                Err(error) => {
                    tracing::error!("{error:#}");
                    all_read = false;
                }
            }
            self.queue.send_ready()?;
        }
        Ok(all_read)
    }

    fn count(&mut self, span: &Span) {
        self.spans += 1;
        self.failed_subagents += u64::from(span.is_subagent() && span.ending.is_failure());
        if !span.is_root() {
            return;
        }
        self.runs += 1;
        self.cut_off += u64::from(span.ending == Ending::Incomplete);
        let (batcher, count) = (&self.queue.batcher, |attribute| span.attributes.count(attribute).unwrap_or(0));
        let trace = batcher.envelope.trace_of(span.trace);
        let place = batcher.trace_url.link(trace, span.id).unwrap_or_else(|| format!("{trace:032x}"));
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
    pub fn finish(mut self, deadline: Option<Instant>) -> anyhow::Result<Report> {
        let mut receipts = self.queue.finish(deadline)?;
        // A reader of standard output that has gone wants no more, so that is no failure.
        receipts.retain(|receipt| !receipt.exporter.health().closed);
        if self.cut_off > 0 {
            tracing::warn!("the input ended with {} still open, exported as incomplete", counted(self.cut_off, "run"));
        }
        let (mut summary, mut all_delivered) = (Vec::new(), true);
        for receipt in &receipts {
            all_delivered &= report_failure(receipt, &self.queue.runtime.dead_letters);
            let (exporter, delivered) = (&receipt.exporter, receipt.exporter.health().delivered);
            let mut what = counted(delivered, exporter.kind.signal().noun());
            if exporter.kind.signal() == Signal::Spans && self.runs > 0 {
                what = format!("{what} of {}", counted(self.runs, "run"));
            }
            let verb = if exporter.kind == ExporterKind::Output { "Wrote" } else { "Sent" };
            summary.extend((delivered > 0).then(|| format!("{verb} {what} to {}", exporter.shown)));
        }
        if !summary.is_empty() {
            let unlisted = self.runs - self.listed.len() as u64;
            summary.extend((unlisted > 0).then(|| {
                format!("  {} not listed here; `tailspan show` lists them all", counted(unlisted, "earlier run"))
            }));
            summary.extend(self.listed);
        }
        Ok(Report { summary, all_delivered })
    }
}

/// Logs what an exporter did not deliver, and gives whether it delivered everything.
fn report_failure(Receipt { exporter, offered, kept, lost }: &Receipt, dead_letters: &DeadLetterFile) -> bool {
    let (health, signal) = (exporter.health(), exporter.kind.signal());
    let (missing, noun) =
        ((health.rejected + kept + lost).min(offered.saturating_sub(health.delivered)), signal.noun());
    if missing == 0 {
        return true;
    }
    let in_time = || format!("{} did not take all {noun}s in time", exporter.shown);
    let remedy = if exporter.kind == ExporterKind::Endpoint && *lost > 0 && health.is_unreachable {
        ". Start a receiver there, name another with --endpoint, or write a file with --output"
    } else {
        ""
    };
    let cause = health.last_error.clone().unwrap_or_else(in_time);
    tracing::error!("{} not delivered: {cause}{remedy}", counted(missing, noun));
    if *kept > 0 {
        let flags = if signal == Signal::Alerts { " --alert-webhook URL" } else { "" };
        let path = shell_word(&dead_letters.path(signal));
        let them = if *kept == 1 { "it" } else { "them" };
        tracing::warn!("kept {}; to send {them}, run: tailspan export {path}{flags}", counted(*kept, noun));
    }
    false
}
