//! What waits in a queue, and what one request carries.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;

use super::alert::Alert;
use super::otlp::{Batch, request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Spans,
    Alerts,
}

impl Signal {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Spans => "span",
            Self::Alerts => "alert",
        }
    }
}

/// One entry of an outbox.
#[derive(Debug)]
pub enum ExportItem {
    Batch(Batch),
    /// Read from an OTLP/JSON file, to be sent on unchanged.
    Request(ExportTraceServiceRequest),
    Alert(Box<Alert>),
}

impl ExportItem {
    pub fn signal(&self) -> Signal {
        if matches!(self, Self::Alert(_)) { Signal::Alerts } else { Signal::Spans }
    }

    /// How many spans or alerts it holds.
    pub fn count(&self) -> u64 {
        match self {
            Self::Batch(batch) => batch.len() as u64,
            Self::Request(request) => request::len(request) as u64,
            Self::Alert(_) => 1,
        }
    }

    pub(super) fn can_share_request(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Batch(batch), Self::Batch(other)) => batch.has_resource_of(other),
            (Self::Alert(_), Self::Alert(_)) => true,
            _ => false,
        }
    }

    /// Fails for a batch that was damaged on disk.
    pub fn payload(&self) -> anyhow::Result<Payload> {
        Ok(match self {
            Self::Batch(batch) => Payload::Spans(batch.request()?),
            Self::Request(request) => Payload::Spans(request.clone()),
            Self::Alert(alert) => Payload::Alerts(vec![(**alert).clone()]),
        })
    }
}

/// The content of one request.
#[derive(Debug)]
pub enum Payload {
    Spans(ExportTraceServiceRequest),
    Alerts(Vec<Alert>),
}

impl Payload {
    pub fn signal(&self) -> Signal {
        if matches!(self, Self::Alerts(_)) { Signal::Alerts } else { Signal::Spans }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Spans(request) => request::len(request),
            Self::Alerts(alerts) => alerts.len(),
        }
    }

    /// The size of its spans in protobuf.
    pub fn span_bytes(&self) -> usize {
        if let Self::Spans(request) = self { request.encoded_len() } else { 0 }
    }

    /// Adds `other`, which must be of the same signal.
    pub fn merged(mut self, other: Self) -> Self {
        match (&mut self, other) {
            (Self::Spans(request), Self::Spans(other)) => request::append(request, other),
            (Self::Alerts(alerts), Self::Alerts(other)) => alerts.extend(other),
            _ => unreachable!("a queue holds one signal"),
        }
        self
    }

    /// `None` for a single span or alert.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let middle = Some(self.count() / 2).filter(|middle| *middle > 0)?;
        Some([0..middle, middle..self.count()].map(|half| match self {
            Self::Alerts(alerts) => Self::Alerts(alerts[half].to_vec()),
            Self::Spans(whole) => {
                let (mut part, mut index) = (whole.clone(), 0..);
                request::retain(&mut part, |_| index.next().is_some_and(|index| half.contains(&index)));
                Self::Spans(part)
            }
        }))
    }

    /// As it is written to a file: a request of OTLP/JSON on one line, or one line for each alert.
    pub fn json_lines(&self) -> serde_json::Result<Vec<u8>> {
        let mut lines = Vec::new();
        match self {
            Self::Spans(request) => write_line(&mut lines, request)?,
            Self::Alerts(alerts) => alerts.iter().try_for_each(|alert| write_line(&mut lines, alert))?,
        }
        Ok(lines)
    }
}

fn write_line(lines: &mut Vec<u8>, value: &impl serde::Serialize) -> serde_json::Result<()> {
    serde_json::to_writer(&mut *lines, value).map(|()| lines.push(b'\n'))
}
