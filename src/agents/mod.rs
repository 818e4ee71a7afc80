//! A folder for each agent, which turns its records into events. No I/O and no clock, and no other module knows
//! an agent's name or its quirks.

mod agent;
mod axon;
mod batch;
mod claude;
mod codex;
mod copilot;
mod emit;
mod format;
mod fragments;
mod gemini;
mod lenient;
mod marks;
mod markup;
mod opencode;
mod parser;
mod qwen;
mod reader;
mod runs;

pub use agent::{Agent, DefaultFolder, Launch, format, formats, how_to_produce, is_spawning_tool, layouts};
pub use batch::{Batch, Content, Decoder, Frame, Parsed};
pub use emit::{Advice, Emitter};
pub use format::{AnyReader, Format, Record};
pub use marks::Marks;
pub use reader::{
    BRIEF_SILENCE, Children, Context, Extent, LONG_SILENCE, Line, Placement, Reader, Step, Timeout, Urgency,
};
#[cfg(test)]
pub use {
    lenient::Fields,
    parser::{NotJson, Parser},
};

/// The registry. Formats are tried in this order, so an agent that imitates another's lines stands before it.
pub static ALL: &[&Agent] =
    &[&axon::AGENT, &copilot::AGENT, &gemini::AGENT, &qwen::AGENT, &claude::AGENT, &codex::AGENT, &opencode::AGENT];

/// The agent whose default folder is read unless `--agent` says otherwise.
pub static DEFAULT: &Agent = &claude::AGENT;
