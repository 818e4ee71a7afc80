//! Delivers finished spans and alerts.
//!
//! The [`Batcher`] groups spans and raises alerts. The [`SendQueue`] keeps both in an [`Outbox`] until the
//! [`Exporter`] of each destination, running on the [`ExportRuntime`], has delivered them.

pub mod admin;
pub mod alert;
mod batcher;
mod dead_letter;
mod exporter;
mod filter;
mod http;
mod memory;
mod open_spans;
pub mod otlp;
mod payload;
mod queue;
mod reply;
mod runtime;
mod webhook;

pub use alert::AlertFormat;
pub use batcher::Batcher;
pub use dead_letter::DeadLetterFile;
pub use exporter::{Exporter, ExporterKind, Health};
pub use filter::Filter;
pub use http::Tls;
pub use memory::{MemoryOutbox, Overflow, Receipt};
pub use payload::{Payload, Signal};
pub use queue::{Outbox, QueuedBatch, SendQueue};
pub use reply::FailureKind;
pub use runtime::{Destinations, ExportRuntime};
