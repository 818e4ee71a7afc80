//! Alerts, metrics and probes, tested through the binary against receivers on loopback.

#[path = "../support/mod.rs"]
mod support;

mod content;
mod delivery;
mod metrics;
mod probes;
mod push;
mod services;
mod site;
mod stuck;
mod truth;
