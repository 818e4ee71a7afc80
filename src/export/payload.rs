//! What waits in a queue, and what one request carries.

use super::alert::Alert;
use super::otlp::Batch;

const ALERT_BYTES: usize = 1 << 10;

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

/// One entry of an outbox, or the content of one request.
#[derive(Clone, Debug)]
pub enum Payload {
    Spans(Batch),
    Alerts(Vec<Alert>),
}

impl Payload {
    pub fn signal(&self) -> Signal {
        if matches!(self, Self::Alerts(_)) { Signal::Alerts } else { Signal::Spans }
    }

    /// How many spans or alerts it holds.
    pub fn count(&self) -> u64 {
        match self {
            Self::Spans(batch) => batch.count as u64,
            Self::Alerts(alerts) => alerts.len() as u64,
        }
    }

    /// Its size in a request, which for alerts is a guess.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Spans(batch) => batch.protobuf.len(),
            Self::Alerts(alerts) => alerts.len() * ALERT_BYTES,
        }
    }

    /// They must be of one signal.
    pub(super) fn join(payloads: &[Self]) -> Self {
        let (mut batches, mut alerts) = (Vec::new(), Vec::new());
        for payload in payloads {
            match payload {
                Self::Spans(batch) => batches.push(batch),
                Self::Alerts(more) => alerts.extend_from_slice(more),
            }
        }
        match batches[..] {
            [] => Self::Alerts(alerts),
            [only] => Self::Spans(only.clone()),
            _ => Self::Spans(Batch::join(&batches)),
        }
    }

    /// `None` for a single span or alert.
    pub(super) fn halves(&self) -> Option<[Self; 2]> {
        let count = self.count() as usize;
        let middle = Some(count / 2).filter(|middle| *middle > 0)?;
        Some([0..middle, middle..count].map(|half| match self {
            Self::Alerts(alerts) => Self::Alerts(alerts[half].to_vec()),
            Self::Spans(whole) => {
                let mut index = 0..;
                Self::Spans(whole.retain(|_| index.next().is_some_and(|index| half.contains(&index))))
            }
        }))
    }

    /// As it is written to a file: a request of OTLP/JSON on one line, or one line for each alert.
    pub(super) fn json_lines(&self) -> serde_json::Result<Vec<u8>> {
        let mut lines = Vec::new();
        match self {
            Self::Spans(batch) => write_line(&mut lines, &batch.request())?,
            Self::Alerts(alerts) => alerts.iter().try_for_each(|alert| write_line(&mut lines, alert))?,
        }
        Ok(lines)
    }
}

fn write_line(lines: &mut Vec<u8>, value: &impl serde::Serialize) -> serde_json::Result<()> {
    serde_json::to_writer(&mut *lines, value).map(|()| lines.push(b'\n'))
}
