//! What a receiver's answer means for the data that was sent.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Accepted,
    /// It dropped some, and does not say which. They must not be sent again.
    PartlyRejected {
        count: u64,
        why: String,
    },
    /// It may well work next time.
    Transient {
        why: String,
        retry_after: Option<Duration>,
    },
    /// This content or size will never be taken.
    Refused {
        why: String,
    },
    /// Nothing will be taken until someone mends a token, an address or the receiver.
    Blocked {
        why: String,
    },
}

impl Reply {
    pub fn transient(why: impl Into<String>) -> Self {
        Self::Transient { why: why.into(), retry_after: None }
    }

    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Accepted => None,
            Self::PartlyRejected { why, .. }
            | Self::Transient { why, .. }
            | Self::Refused { why }
            | Self::Blocked { why } => Some(why),
        }
    }
}

/// A receiver's own words, made fit for one line of a log.
pub fn quote(words: &str) -> String {
    let line: String = words.chars().map(|c| if c.is_control() { ' ' } else { c }).take(200).collect();
    line.trim().to_owned()
}

/// The innermost cause says what happened; the outer ones only say that a request failed.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .map(|cause| quote(&cause.to_string()))
        .unwrap_or_default()
}
