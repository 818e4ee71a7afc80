//! What a receiver's answer means for the data that was sent.

use std::time::Duration;

pub type Reply = Result<Accepted, Failure>;

#[derive(Debug, Default)]
pub struct Accepted {
    /// How many spans the receiver dropped all the same. It does not say which, and OTLP forbids resending them.
    pub rejected: u64,
    /// Why it dropped them, or a warning.
    pub message: String,
}

#[derive(Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// It may well work next time.
    Transient {
        retry_after: Option<Duration>,
    },
    /// The receiver hangs, or the link is too slow for a request of this size.
    TimedOut,
    /// Such as HTTP 500: the fault can lie with the receiver, or with something in this request.
    Unexplained,
    TooLarge,
    /// Something in this request will never be taken.
    Refused,
    /// Nothing will be taken until someone mends a token, an address or the receiver.
    Blocked,
}

impl FailureKind {
    pub const TRANSIENT: Self = Self::Transient { retry_after: None };

    pub fn because(self, why: impl Into<String>) -> Failure {
        Failure { kind: self, why: why.into() }
    }
}

impl Failure {
    pub fn timed_out() -> Self {
        FailureKind::TimedOut.because("no answer in time")
    }

    /// For a connection that failed. The innermost cause says what happened; the outer ones only that a request failed.
    pub fn connection(error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        FailureKind::TRANSIENT.because(quote(&cause.to_string()))
    }
}

/// A receiver's own words, made fit for one line of a log.
pub fn quote(words: &str) -> String {
    let line: String = words.chars().map(|c| if c.is_control() { ' ' } else { c }).take(200).collect();
    line.trim().to_owned()
}
