//! The agents other than Claude Code and Axon, tested through the binary.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "shared with another test crate")]
#[path = "../cli/forest.rs"]
mod forest;
#[allow(dead_code, reason = "shared with another test crate")]
#[path = "../daemon/replay.rs"]
mod replay;
#[allow(dead_code, reason = "shared with another test crate")]
#[path = "../daemon/rig.rs"]
mod rig;
#[allow(dead_code, reason = "shared with another test crate")]
#[path = "../alerts/site.rs"]
mod site;

mod recording;
mod truth;

mod codex;
mod copilot;
mod every_agent;
mod gemini;
mod opencode;
mod qwen;
mod together;
