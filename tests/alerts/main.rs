//! Alerts, metrics and probes, tested through the binary against receivers on loopback.

#[path = "../support/mod.rs"]
mod support;

mod content;
mod delivery;
mod metrics;
mod probes;
mod push;
mod site;
mod truth;
