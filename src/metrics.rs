//! The metrics of the contract. Finished spans feed the counters, so they cannot disagree with the traces.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::engine::LineCounts;
use crate::export::Health;
use crate::model::attribute::{Attribute, Name};
use crate::model::span::{Span, SpanKind};
use crate::model::time::Time;

/// Agent types, tools and models are named by the input. Past this many, each further one is `other`.
const MAX_LABEL_VALUES: usize = 100;
const MAX_LABEL_CHARS: usize = 80;
const DURATION_BUCKETS: [f64; 11] = [1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 1800.0, 3600.0];

type Labels = Vec<(&'static str, String)>;
type Seconds = Gauge<f64, AtomicU64>;

/// What is measured rather than counted.
pub struct Readings {
    pub lines: LineCounts,
    pub spans: Health,
    pub alerts: Health,
    pub open_subagents: usize,
    pub oldest_open_subagent: Option<Time>,
    pub outbox_spans: u64,
    pub outbox_alerts: u64,
    pub unread_bytes: u64,
    pub files_watched: usize,
}

pub struct Metrics {
    pub registry: Arc<Registry>,
    subagents: Family<Labels, Counter>,
    subagent_duration: Family<Labels, Histogram, fn() -> Histogram>,
    runs: Family<Labels, Counter>,
    tool_calls: Family<Labels, Counter>,
    tokens: Family<Labels, Counter>,
    lines: Family<Labels, Counter>,
    unknown_kinds: Counter,
    spans_exported: Counter,
    spans_rejected: Counter,
    export_failures: Counter,
    alerts_sent: Counter,
    alerts_refused: Counter,
    alert_failures: Counter,
    last_subagent_failure: Family<Labels, Seconds>,
    last_run_failure: Family<Labels, Seconds>,
    open_subagents: Gauge,
    oldest_open_subagent: Seconds,
    outbox_spans: Gauge,
    outbox_alerts: Gauge,
    unread_bytes: Gauge,
    files_watched: Gauge,
    agent_types: LabelValues,
    tools: LabelValues,
    models: LabelValues,
}

impl Metrics {
    pub fn new() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let mut all = Registry::with_prefix("tailspan");
        let subagent_duration =
            Family::<Labels, Histogram, fn() -> Histogram>::new_with_constructor(|| Histogram::new(DURATION_BUCKETS));
        all.register("subagent_duration_seconds", "How long subagents took", subagent_duration.clone());
        let metrics = Self {
            subagent_duration,
            subagents: add(&mut all, "subagents", "Subagents that ended"),
            runs: add(&mut all, "runs", "Runs that ended"),
            tool_calls: add(&mut all, "tool_calls", "Tool calls that ended"),
            tokens: add(&mut all, "tokens", "Tokens of the model calls that state them"),
            lines: add(&mut all, "lines", "Input lines"),
            unknown_kinds: add(&mut all, "unknown_kinds", "Lines and blocks of kinds that no reader knows"),
            spans_exported: add(&mut all, "spans_exported", "Spans that the receiver acknowledged"),
            spans_rejected: add(&mut all, "spans_rejected", "Spans that the receiver dropped or refused"),
            export_failures: add(&mut all, "export_failures", "Requests that failed"),
            alerts_sent: add(&mut all, "alerts_sent", "Alerts that the webhook accepted"),
            alerts_refused: add(&mut all, "alerts_refused", "Alerts that the webhook refused for their content"),
            alert_failures: add(&mut all, "alert_failures", "Posts to the webhook that failed"),
            last_subagent_failure: add(
                &mut all,
                "last_subagent_failure_timestamp_seconds",
                "When a failed subagent was last counted",
            ),
            last_run_failure: add(&mut all, "last_run_failure_timestamp_seconds", "When a failed run was last counted"),
            open_subagents: add(&mut all, "open_subagents", "Subagents at work"),
            oldest_open_subagent: add(
                &mut all,
                "oldest_open_subagent_seconds",
                "The age of the oldest subagent at work",
            ),
            outbox_spans: add(&mut all, "outbox_spans", "Spans that wait for delivery"),
            outbox_alerts: add(&mut all, "outbox_alerts", "Alerts that wait for delivery"),
            unread_bytes: add(&mut all, "unread_bytes", "Input that waits to be read"),
            files_watched: add(&mut all, "files_watched", "Files that are followed"),
            agent_types: LabelValues::default(),
            tools: LabelValues::default(),
            models: LabelValues::default(),
            registry: Arc::new(all),
        };
        for outcome in ["ok", "error", "interrupted", "incomplete"] {
            drop(metrics.runs.get_or_create(&vec![("outcome", outcome.to_owned())]));
        }
        metrics
    }

    pub fn count(&mut self, span: &Span, now: Time) {
        let outcome = ("outcome", span.ending.outcome().to_owned());
        let now = now.since(Time::default()).as_secs_f64();
        match span.kind {
            SpanKind::Agent if span.is_root() => {
                self.runs.get_or_create(&vec![outcome]).inc();
                if span.ending.is_failure() {
                    self.last_run_failure.get_or_create(&Vec::new()).set(now);
                }
            }
            SpanKind::Agent => {
                let agent_type = ("agent_type", self.agent_types.of(&span.subject));
                let error_type = ("error_type", span.ending.error_type().unwrap_or_default().to_owned());
                if span.ending.is_failure() {
                    self.last_subagent_failure.get_or_create(&vec![agent_type.clone()]).set(now);
                }
                self.subagents.get_or_create(&vec![agent_type.clone(), outcome.clone(), error_type]).inc();
                self.subagent_duration
                    .get_or_create(&vec![agent_type, outcome])
                    .observe(span.end.since(span.start).as_secs_f64());
            }
            SpanKind::Tool => {
                _ = self.tool_calls.get_or_create(&vec![("tool", self.tools.of(&span.subject)), outcome]).inc()
            }
            SpanKind::Chat => self.count_tokens(span),
            SpanKind::Continued => {}
        }
    }

    fn count_tokens(&mut self, chat: &Span) {
        let count = |attribute| chat.attributes.count(attribute);
        let (read, created) = (count(Attribute::CacheReadTokens), count(Attribute::CacheCreationTokens));
        let uncached = count(Attribute::InputTokens)
            .map(|input| input.saturating_sub(read.unwrap_or(0)).saturating_sub(created.unwrap_or(0)));
        for (kind, tokens) in [
            ("input", uncached),
            ("cache_read", read),
            ("cache_creation", created),
            ("output", count(Attribute::OutputTokens)),
        ] {
            if let Some(tokens) = tokens {
                self.tokens
                    .get_or_create(&vec![("model", self.models.of(&chat.subject)), ("type", kind.to_owned())])
                    .inc_by(tokens);
            }
        }
    }

    pub fn update(&self, readings: &Readings, now: Time) {
        let raise = |counter: &Counter, total: u64| counter.inc_by(total.saturating_sub(counter.get()));
        let set = |gauge: &Gauge, value: u64| gauge.set(value.try_into().unwrap_or(i64::MAX));
        let LineCounts { used, ignored, malformed, oversized, unknown } = readings.lines;
        raise(&self.unknown_kinds, unknown);
        for (result, total) in
            [("used", used), ("ignored", ignored), ("malformed", malformed), ("oversized", oversized)]
        {
            raise(&self.lines.get_or_create(&vec![("result", result.to_owned())]), total);
        }
        raise(&self.spans_exported, readings.spans.delivered);
        raise(&self.spans_rejected, readings.spans.rejected);
        raise(&self.export_failures, readings.spans.failures);
        raise(&self.alerts_sent, readings.alerts.delivered);
        raise(&self.alerts_refused, readings.alerts.rejected);
        raise(&self.alert_failures, readings.alerts.failures);
        set(&self.outbox_alerts, readings.outbox_alerts);
        set(&self.open_subagents, readings.open_subagents as u64);
        set(&self.outbox_spans, readings.outbox_spans);
        set(&self.unread_bytes, readings.unread_bytes);
        set(&self.files_watched, readings.files_watched as u64);
        self.oldest_open_subagent
            .set(readings.oldest_open_subagent.map_or(0.0, |start| now.since(start).as_secs_f64()));
    }
}

#[derive(Default)]
struct LabelValues(BTreeSet<Name>);

impl LabelValues {
    fn of(&mut self, name: &Name) -> String {
        if self.0.len() < MAX_LABEL_VALUES {
            self.0.insert(name.clone());
        } else if !self.0.contains(name) {
            return "other".to_owned();
        }
        // Labels end up in alerts' texts.
        let plain = |c: char| if c.is_alphanumeric() || " -_.:/".contains(c) { c } else { '_' };
        name.chars().take(MAX_LABEL_CHARS).map(plain).collect()
    }
}
