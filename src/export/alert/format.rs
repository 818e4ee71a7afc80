//! The body that each service takes, and how often it takes one.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::text::{self, Line, harmless};
use super::{Alert, AlertKind};
use crate::model::time::Time;

/// Slack's limit, which is under Google Chat's and Mattermost's. A Teams card with this much stays under its 28 KB.
const MAX_TEXT_LENGTH: usize = 4_000;
const MAX_DISCORD_LENGTH: usize = 2_000;
const MAX_PAGERDUTY_SUMMARY_BYTES: usize = 1_024;
const DISCORD_SUPPRESS_EMBEDS: u32 = 1 << 2;
/// An alert that ends before Alertmanager's next `group_interval` is never told to anyone.
const ALERTMANAGER_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum AlertFormat {
    Json,
    Alertmanager,
    Text,
    Discord,
    Teams,
    Pagerduty,
}

impl AlertFormat {
    /// Whether people read each post, so that a burst is better told as a summary.
    pub fn is_chat(self) -> bool {
        matches!(self, Self::Text | Self::Discord | Self::Teams)
    }

    /// The least time between two posts. A service that wants more says so with `Retry-After`.
    pub fn pace(self) -> Duration {
        Duration::from_millis(match self {
            Self::Alertmanager => 10,
            Self::Json => 100,
            Self::Pagerduty => 550,
            Self::Text | Self::Teams => 1_100,
            Self::Discord => 2_100,
        })
    }

    /// `None` if the alerts do not fit in one post. A single one always does.
    pub fn body(self, alerts: &[Alert], routing_key: &str, now: Time) -> Option<Vec<u8>> {
        let body = match (self, alerts) {
            (Self::Json, [alert]) => return serde_json::to_vec(alert).ok(),
            (Self::Alertmanager, [alert]) => alertmanager(alert, now),
            (Self::Pagerduty, [alert]) => pagerduty(alert, routing_key),
            (Self::Json | Self::Alertmanager | Self::Pagerduty, _) => return None,
            (Self::Text, _) => json!({ "text": text::joined(&text::message(alerts, MAX_TEXT_LENGTH)?) }),
            (Self::Teams, _) => teams(&text::message(alerts, MAX_TEXT_LENGTH)?),
            (Self::Discord, _) => json!({
                "content": text::joined(&text::message(alerts, MAX_DISCORD_LENGTH)?),
                "allowed_mentions": { "parse": [] },
                "flags": DISCORD_SUPPRESS_EMBEDS,
            }),
        };
        Some(body.to_string().into())
    }
}

/// For `/api/v2/alerts`.
fn alertmanager(alert: &Alert, now: Time) -> Value {
    let name = match alert.kind {
        AlertKind::SubagentError => "TailspanSubagentFailed",
        AlertKind::RunError => "TailspanRunFailed",
        AlertKind::Incomplete => "TailspanRunIncomplete",
        AlertKind::Stalled => "TailspanRunStalled",
        AlertKind::Looping => "TailspanAgentLooping",
    };
    let mut labels = json!({
        "alertname": name, "kind": alert.kind, "id": alert.id, "severity": "warning",
        "agent_type": harmless(&alert.agent_type), "outcome": alert.outcome, "error_type": alert.error_type,
    });
    if let Some(labels) = labels.as_object_mut() {
        let own = [("project", &alert.project), ("reason", &alert.reason)];
        let own = own.into_iter().filter_map(|(key, value)| Some((key, harmless(value.as_ref()?))));
        for (key, value) in alert.resource.iter().map(|(key, value)| (&**key, value.clone())).chain(own) {
            let label = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let prefix = if label.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "_" };
            labels.entry(format!("{prefix}{label}")).or_insert(value.into());
        }
    }
    let ends = format!("{:.0}", (now + ALERTMANAGER_LIFETIME).timestamp());
    let mut body = json!({ "labels": labels, "annotations": annotations(alert), "endsAt": ends });
    if let Some(url) = &alert.trace_url {
        body["generatorURL"] = url.clone().into();
    }
    json!([body])
}

/// Services put these into chat messages as they are.
fn annotations(alert: &Alert) -> BTreeMap<&'static str, String> {
    let annotations = [
        ("summary", Some(alert.text.clone())),
        ("description", alert.description.as_deref().map(harmless)),
        ("error", Some(harmless(&alert.error))),
        ("trace_id", Some(alert.trace_id.clone())),
        ("span_id", Some(alert.span_id.clone())),
        ("trace_url", alert.trace_url.clone()),
        ("conversation_id", Some(harmless(&alert.conversation_id))),
        ("tool_call_id", alert.tool_call_id.as_deref().map(harmless)),
        ("time", alert.time.clone()),
        ("branch", alert.branch.as_deref().map(harmless)),
        ("tool", alert.tool.as_deref().map(harmless)),
    ];
    annotations.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// For the Events API v2.
fn pagerduty(alert: &Alert, routing_key: &str) -> Value {
    let sentence = alert.sentence();
    let source = alert.place().or(alert.project.as_ref()).or(alert.resource.get("service.name"));
    let mut details = json!(annotations(alert));
    details["project"] = json!(alert.project.as_deref().map(harmless));
    details["reason"] = json!(alert.reason.as_deref().map(harmless));
    details["resource"] = json!(alert.resource);
    let mut payload = json!({
        "summary": sentence[..sentence.floor_char_boundary(MAX_PAGERDUTY_SUMMARY_BYTES)],
        "source": source.map_or("tailspan".to_owned(), |source| text::cut(&harmless(source), 255)),
        "severity": if matches!(alert.kind, AlertKind::RunError | AlertKind::Incomplete) { "error" } else { "warning" },
        "component": harmless(&alert.agent_type),
        "class": alert.kind,
        "custom_details": details,
    });
    if let Some(time) = &alert.time {
        payload["timestamp"] = time.clone().into();
    }
    let links: Vec<Value> = alert.trace_url.iter().map(|url| json!({ "href": url, "text": "Trace" })).collect();
    json!({ "routing_key": routing_key, "event_action": "trigger", "dedup_key": alert.id, "payload": payload, "links": links })
}

/// An Adaptive Card for a Workflows webhook. A `TextRun`, unlike a `TextBlock`, is never read as Markdown.
fn teams(lines: &[Line]) -> Value {
    let block = |line: &Line| {
        let open = |url| json!({ "type": "Action.OpenUrl", "url": url });
        let link = |url| json!({ "type": "TextRun", "text": " Trace", "color": "Accent", "selectAction": open(url) });
        let runs = [json!({ "type": "TextRun", "text": line.text })].into_iter().chain(line.link.iter().map(link));
        json!({ "type": "RichTextBlock", "inlines": runs.collect::<Vec<_>>() })
    };
    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": lines.iter().map(block).collect::<Vec<_>>(),
    });
    json!({ "type": "message", "attachments": [{ "contentType": "application/vnd.microsoft.card.adaptive", "content": card }] })
}
