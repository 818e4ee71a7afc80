//! Exported spans in a form that is easy to assert on.

use std::collections::BTreeMap;

use serde_json::Value;

pub type Attributes = BTreeMap<String, Value>;

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub trace: String,
    pub id: String,
    pub parent: Option<String>,
    pub name: String,
    pub start: u64,
    pub end: u64,
    /// The status message, if the status is ERROR.
    pub error: Option<String>,
    pub attributes: Attributes,
    pub events: Vec<Event>,
    /// Trace and span ids.
    pub links: Vec<(String, String)>,
    pub resource: Attributes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub name: String,
    pub time: u64,
    pub attributes: Attributes,
}

impl Span {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.attributes.get(key)?.as_str()
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.attributes.get(key)?.as_u64()
    }

    pub fn operation(&self) -> &str {
        self.text("gen_ai.operation.name").unwrap()
    }

    pub fn outcome(&self) -> Option<&str> {
        self.text("tailspan.outcome")
    }

    pub fn is_root(&self) -> bool {
        self.parent.is_none()
    }

    pub fn is_subagent(&self) -> bool {
        self.operation() == "invoke_agent" && !self.is_root()
    }

    /// The content of its events of one name.
    pub fn blocks(&self, name: &str) -> Vec<&str> {
        self.events
            .iter()
            .filter(|event| event.name == name)
            .filter_map(|event| event.attributes.get("content")?.as_str())
            .collect()
    }
}

/// The spans of an OTLP/JSON file.
pub fn from_lines(lines: &str) -> Vec<Span> {
    lines.lines().flat_map(|line| from_request(&serde_json::from_str(line).unwrap())).collect()
}

pub fn from_request(request: &Value) -> Vec<Span> {
    let mut spans = Vec::new();
    for group in list(&request["resourceSpans"]) {
        for span in list(&group["scopeSpans"]).iter().flat_map(|scope| list(&scope["spans"])) {
            let event = |event: &Value| Event {
                name: text(&event["name"]),
                time: nanos(&event["timeUnixNano"]),
                attributes: attributes(event),
            };
            spans.push(Span {
                trace: text(&span["traceId"]),
                id: text(&span["spanId"]),
                parent: Some(text(&span["parentSpanId"])).filter(|parent| !parent.is_empty()),
                name: text(&span["name"]),
                start: nanos(&span["startTimeUnixNano"]),
                end: nanos(&span["endTimeUnixNano"]),
                error: (span["status"]["code"] == 2).then(|| text(&span["status"]["message"])),
                attributes: attributes(span),
                events: list(&span["events"]).iter().map(event).collect(),
                links: list(&span["links"])
                    .iter()
                    .map(|link| (text(&link["traceId"]), text(&link["spanId"])))
                    .collect(),
                resource: attributes(&group["resource"]),
            });
        }
    }
    spans
}

/// Spans by trace and span id. A span that comes twice must be identical.
#[track_caller]
pub fn by_id(spans: Vec<Span>) -> BTreeMap<(String, String), Span> {
    let mut unique = BTreeMap::new();
    for span in spans {
        if let Some(earlier) = unique.insert((span.trace.clone(), span.id.clone()), span.clone()) {
            assert_eq!(earlier, span, "a resent span differs");
        }
    }
    unique
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn nanos(value: &Value) -> u64 {
    text(value).parse().unwrap()
}

fn attributes(holder: &Value) -> Attributes {
    list(&holder["attributes"]).iter().map(|pair| (text(&pair["key"]), plain(&pair["value"]))).collect()
}

fn plain(value: &Value) -> Value {
    match value.as_object().unwrap().iter().next().unwrap() {
        (kind, number) if kind == "intValue" => text(number).parse::<i64>().unwrap().into(),
        (kind, array) if kind == "arrayValue" => list(&array["values"]).iter().map(plain).collect(),
        (_, value) => value.clone(),
    }
}
