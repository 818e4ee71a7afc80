//! Where finished spans go: OTLP, a file, alerts, metrics and the terminal.

pub mod admin;
pub mod alert;
mod cargo;
mod courier;
pub mod direct;
pub mod durable;
mod http;
pub mod lane;
pub mod otlp;
mod reply;
pub mod spill;
mod webhook;

pub use cargo::Packer;
pub use courier::{Courier, Destinations};
pub use http::Tls;
pub use lane::LaneName;
pub use reply::Reply;
pub use webhook::AlertFormat;
