//! `watch`, `status` and `check`, tested through the binary.

#[path = "../support/mod.rs"]
mod support;

mod backlog;
mod containers;
mod delivery;
mod faults;
mod inspection;
mod life_cycle;
mod limits;
mod lines;
mod open_spans;
mod released;
mod replay;
mod resting;
mod rig;
mod state;
mod tailing;
mod transcripts;
