//! The metrics that `/metrics` serves and `--otlp-metrics` pushes.
//! Finished spans feed the counters, so they cannot disagree with the traces.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{self as otel, MeterProvider};
use opentelemetry_sdk::metrics::SdkMeterProvider;
use prometheus_client::metrics::family::{Family, MetricConstructor};
use prometheus_client::metrics::{counter, gauge, histogram};
use prometheus_client::registry::Registry;

use crate::engine::LineCounts;
use crate::export::Health;
use crate::model::attribute::{Attribute, Name, Value};
use crate::model::span::{Span, SpanKind, Stuck, StuckKind, TOOL_NAME};
use crate::model::time::Time;

/// Agent types, tools, models and reasons are named by the input. Past this many, each further one is `other`.
const MAX_LABEL_VALUES: usize = 100;
const MAX_LABEL_CHARS: usize = 80;
const SUBAGENT_BUCKETS: &[f64] = &[1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 1800.0, 3600.0];
const RUN_BUCKETS: &[f64] = &[5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 1800.0, 3600.0, 7200.0, 14400.0];
const TOOL_BUCKETS: &[f64] = &[0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0];

/// What is measured rather than counted.
#[derive(Default)]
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
    /// Pushes for as long as it lives.
    _provider: Option<SdkMeterProvider>,
    subagents: Counter,
    subagent_duration: Histogram,
    runs: Counter,
    run_duration: Histogram,
    failures: Counter,
    tool_calls: Counter,
    tool_duration: Histogram,
    tokens: Counter,
    cost: Counter,
    lines: Counter,
    unknown_kinds: Counter,
    spans_exported: Counter,
    spans_rejected: Counter,
    export_failures: Counter,
    alerts_sent: Counter,
    alerts_refused: Counter,
    alert_failures: Counter,
    last_subagent_failure: Gauge,
    last_run_failure: Gauge,
    stalls: Counter,
    loops: Counter,
    last_stall: Gauge,
    last_loop: Gauge,
    open_subagents: Gauge,
    oldest_open_subagent: Gauge,
    outbox_spans: Gauge,
    outbox_alerts: Gauge,
    unread_bytes: Gauge,
    files_watched: Gauge,
    agent_types: LabelValues,
    tools: LabelValues,
    models: LabelValues,
    reasons: LabelValues,
}

impl Metrics {
    pub fn new(provider: Option<SdkMeterProvider>) -> Self {
        let meter = provider.as_ref().map(|provider| provider.meter("tailspan"));
        let mut all = Instruments { registry: Registry::with_prefix("tailspan"), meter };
        let metrics = Self {
            subagents: all.counter("subagents", "Subagents that ended"),
            subagent_duration: all.histogram("subagent_duration_seconds", "How long subagents took", SUBAGENT_BUCKETS),
            runs: all.counter("runs", "Runs that ended"),
            run_duration: all.histogram("run_duration_seconds", "How long runs took", RUN_BUCKETS),
            failures: all.counter("agent_failures", "Main agents and subagents that failed or were cut off"),
            tool_calls: all.counter("tool_calls", "Tool calls that ended"),
            tool_duration: all.histogram("tool_duration_seconds", "How long tool calls took", TOOL_BUCKETS),
            tokens: all.counter("tokens", "Tokens of the model calls that state them"),
            cost: all.counter("estimated_cost_usd", "Estimated dollars of the model calls that have an estimate"),
            lines: all.counter("lines", "Input lines"),
            unknown_kinds: all.counter("unknown_kinds", "Lines and blocks of kinds that no reader knows"),
            spans_exported: all.counter("spans_exported", "Spans that the receiver acknowledged"),
            spans_rejected: all.counter("spans_rejected", "Spans that the receiver dropped or refused"),
            export_failures: all.counter("export_failures", "Requests that failed"),
            alerts_sent: all.counter("alerts_sent", "Alerts that the webhook accepted"),
            alerts_refused: all.counter("alerts_refused", "Alerts that the webhook refused for their content"),
            alert_failures: all.counter("alert_failures", "Posts to the webhook that failed"),
            last_subagent_failure: all
                .gauge("last_subagent_failure_timestamp_seconds", "When a failed subagent was last counted"),
            last_run_failure: all.gauge("last_run_failure_timestamp_seconds", "When a failed run was last counted"),
            stalls: all.counter("stalls", "Times that a run at work fell silent"),
            loops: all.counter("loops", "Times that an agent began to repeat a failing call"),
            last_stall: all.gauge("last_stall_timestamp_seconds", "When a stall was last counted"),
            last_loop: all.gauge("last_loop_timestamp_seconds", "When a loop was last counted"),
            open_subagents: all.gauge("open_subagents", "Subagents at work"),
            oldest_open_subagent: all.gauge("oldest_open_subagent_seconds", "The age of the oldest subagent at work"),
            outbox_spans: all.gauge("outbox_spans", "Spans that wait for delivery"),
            outbox_alerts: all.gauge("outbox_alerts", "Alerts that wait for delivery"),
            unread_bytes: all.gauge("unread_bytes", "Input that waits to be read"),
            files_watched: all.gauge("files_watched", "Files that are followed"),
            agent_types: LabelValues::default(),
            tools: LabelValues::default(),
            models: LabelValues::default(),
            reasons: LabelValues::default(),
            registry: Arc::new(all.registry),
            _provider: provider,
        };
        for outcome in ["ok", "error", "interrupted", "incomplete"] {
            metrics.runs.add(&[("outcome", outcome)], 0.0);
        }
        metrics.update(&Readings::default(), Time::default());
        metrics
    }

    pub fn count(&mut self, span: &Span, now: Time) {
        let outcome = ("outcome", span.ending.outcome());
        let (now, seconds) = (now.since(Time::default()).as_secs_f64(), span.end.since(span.start).as_secs_f64());
        match span.kind {
            SpanKind::Agent if span.is_root() => {
                self.runs.add(&[outcome], 1.0);
                self.run_duration.observe(&[("agent_type", &self.agent_types.of(&span.subject)), outcome], seconds);
                if span.ending.is_failure() {
                    self.count_failure(span);
                    self.last_run_failure.set(&[], now);
                }
            }
            SpanKind::Agent => {
                let agent_type = ("agent_type", &*self.agent_types.of(&span.subject));
                if span.ending.is_failure() {
                    self.count_failure(span);
                    self.last_subagent_failure.set(&[agent_type], now);
                }
                self.subagents
                    .add(&[agent_type, outcome, ("error_type", span.ending.error_type().unwrap_or_default())], 1.0);
                self.subagent_duration.observe(&[agent_type, outcome], seconds);
            }
            SpanKind::Tool => {
                let tool = ("tool", &*self.tools.of(&span.subject));
                self.tool_calls.add(&[tool, outcome], 1.0);
                self.tool_duration.observe(&[tool], seconds);
            }
            SpanKind::Chat => self.count_usage(span),
            SpanKind::Continued => {}
        }
    }

    pub fn count_stuck(&mut self, Stuck { kind, agent, .. }: &Stuck, now: Time) {
        let (counter, last) = match kind {
            StuckKind::Stalled { .. } => (&self.stalls, &self.last_stall),
            StuckKind::Looping { .. } => (&self.loops, &self.last_loop),
        };
        let tool = agent.context.text(TOOL_NAME).map(|tool| self.tools.of(&tool.into())).unwrap_or_default();
        let labels = [("agent_type", &*self.agent_types.of(&agent.subject)), ("tool", &tool)];
        counter.add(&labels, 1.0);
        last.set(&labels, now.since(Time::default()).as_secs_f64());
    }

    fn count_failure(&mut self, agent: &Span) {
        let reason = agent.attributes.text(Attribute::ErrorReason).map(|reason| self.reasons.of(&reason.into()));
        let labels = [
            ("agent_type", &*self.agent_types.of(&agent.subject)),
            ("error_type", agent.ending.error_type().unwrap_or_default()),
            ("reason", &reason.unwrap_or_default()),
        ];
        self.failures.add(&labels, 1.0);
    }

    fn count_usage(&mut self, chat: &Span) {
        if let Some(Value::Float(dollars)) = chat.attributes.get(Attribute::EstimatedCost) {
            self.cost.add(&[("model", &self.models.of(&chat.subject))], *dollars);
        }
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
                self.tokens.add(&[("model", &self.models.of(&chat.subject)), ("type", kind)], tokens as f64);
            }
        }
    }

    pub fn update(&self, readings: &Readings, now: Time) {
        let LineCounts { used, ignored, malformed, oversized, unknown } = readings.lines;
        for (result, total) in
            [("used", used), ("ignored", ignored), ("malformed", malformed), ("oversized", oversized)]
        {
            self.lines.raise_to(&[("result", result)], total);
        }
        self.unknown_kinds.raise_to(&[], unknown);
        self.spans_exported.raise_to(&[], readings.spans.delivered);
        self.spans_rejected.raise_to(&[], readings.spans.rejected);
        self.export_failures.raise_to(&[], readings.spans.failures);
        self.alerts_sent.raise_to(&[], readings.alerts.delivered);
        self.alerts_refused.raise_to(&[], readings.alerts.rejected);
        self.alert_failures.raise_to(&[], readings.alerts.failures);
        self.outbox_alerts.set(&[], readings.outbox_alerts as f64);
        self.open_subagents.set(&[], readings.open_subagents as f64);
        self.outbox_spans.set(&[], readings.outbox_spans as f64);
        self.unread_bytes.set(&[], readings.unread_bytes as f64);
        self.files_watched.set(&[], readings.files_watched as f64);
        let oldest = readings.oldest_open_subagent.map_or(0.0, |start| now.since(start).as_secs_f64());
        self.oldest_open_subagent.set(&[], oldest);
    }
}

type Labels<'a> = &'a [(&'static str, &'a str)];
type Key = Vec<(&'static str, String)>;

/// One metric, kept for scraping and, with `--otlp-metrics`, also for pushing.
struct Instrument<S, P, C = fn() -> S> {
    scraped: Family<Key, S, C>,
    pushed: Option<P>,
}

type Counter = Instrument<counter::Counter<f64, AtomicU64>, otel::Counter<f64>>;
type Gauge = Instrument<gauge::Gauge<f64, AtomicU64>, otel::Gauge<f64>>;
type Histogram = Instrument<histogram::Histogram, otel::Histogram<f64>, Buckets>;

#[derive(Clone)]
struct Buckets(&'static [f64]);

impl MetricConstructor<histogram::Histogram> for Buckets {
    fn new_metric(&self) -> histogram::Histogram {
        histogram::Histogram::new(self.0.iter().copied())
    }
}

fn key(labels: Labels) -> Key {
    labels.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

fn attributes(labels: Labels) -> Vec<KeyValue> {
    labels.iter().map(|(name, value)| KeyValue::new(*name, (*value).to_owned())).collect()
}

impl Counter {
    fn add(&self, labels: Labels, amount: f64) {
        self.scraped.get_or_create(&key(labels)).inc_by(amount);
        self.pushed.iter().for_each(|counter| counter.add(amount, &attributes(labels)));
    }

    /// For a total that is counted elsewhere.
    fn raise_to(&self, labels: Labels, total: u64) {
        let counted = self.scraped.get_or_create(&key(labels)).get();
        self.add(labels, (total as f64 - counted).max(0.0));
    }
}

impl Gauge {
    fn set(&self, labels: Labels, value: f64) {
        self.scraped.get_or_create(&key(labels)).set(value);
        self.pushed.iter().for_each(|gauge| gauge.record(value, &attributes(labels)));
    }
}

impl Histogram {
    fn observe(&self, labels: Labels, value: f64) {
        self.scraped.get_or_create(&key(labels)).observe(value);
        self.pushed.iter().for_each(|histogram| histogram.record(value, &attributes(labels)));
    }
}

/// Makes instruments. A pushed metric has the whole name that it is scraped under, so that rules work on either.
struct Instruments {
    registry: Registry,
    meter: Option<otel::Meter>,
}

impl Instruments {
    fn counter(&mut self, name: &str, help: &'static str) -> Counter {
        let pushed = self.meter.as_ref().map(|meter| meter.f64_counter(format!("tailspan_{name}_total")));
        let counter =
            Counter { scraped: Family::default(), pushed: pushed.map(|new| new.with_description(help).build()) };
        self.registry.register(name, help, counter.scraped.clone());
        counter
    }

    fn gauge(&mut self, name: &str, help: &'static str) -> Gauge {
        let pushed = self.meter.as_ref().map(|meter| meter.f64_gauge(format!("tailspan_{name}")));
        let gauge = Gauge { scraped: Family::default(), pushed: pushed.map(|new| new.with_description(help).build()) };
        self.registry.register(name, help, gauge.scraped.clone());
        gauge
    }

    fn histogram(&mut self, name: &str, help: &'static str, buckets: &'static [f64]) -> Histogram {
        let pushed = self.meter.as_ref().map(|meter| meter.f64_histogram(format!("tailspan_{name}")));
        let pushed = pushed.map(|new| new.with_description(help).with_boundaries(buckets.to_vec()).build());
        let histogram = Histogram { scraped: Family::new_with_constructor(Buckets(buckets)), pushed };
        self.registry.register(name, help, histogram.scraped.clone());
        histogram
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
