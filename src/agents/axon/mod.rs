//! Axon. Its documented thread entries and the logs that its runtime writes share an envelope and little else.

mod entry;
mod kinds;
mod log;
mod thread;

use entry::Entry;
use log::LogReader;
use thread::ThreadReader;

use super::fragments::Fragments;
use super::{Agent, Context, Emitter, Extent, Format, Line, Marks, Reader, Step, Timeout};
use crate::model::attribute::Attribute;
use crate::model::content::{Kind, Policy};
use crate::model::event::NodeId;
use crate::model::time::Time;

const MAIN_AGENT: &str = "axon";
/// Axon's subagents have no types.
const SUBAGENT: &str = "subagent";

pub static AGENT: Agent = Agent {
    name: MAIN_AGENT,
    formats: &[Format::of::<ThreadReader>(), Format::of::<LogReader>()],
    layout: None,
    default_folder: None,
    launch: None,
    inputs: "Axon's logs",
    spawning_tools: &[],
};

impl Line for Entry<'_> {
    fn conversation(&self) -> Option<&str> {
        Entry::conversation(self)
    }

    fn time(&self) -> Option<Time> {
        Entry::time(self)
    }
}

impl Reader for ThreadReader {
    const FORMAT: &str = "axon-thread";
    const EXTENT: Extent = Extent::AnyFile;

    type Line<'a> = Entry<'a>;

    fn detect(marks: &Marks) -> bool {
        marks.text("type").contains(':') && marks.has("threadId") && marks.has("payload")
    }

    fn handle_line(&mut self, entry: &Self::Line<'_>, context: &Context, out: &mut Emitter) -> Step {
        self.read(entry, context.json, context.conversation, out)
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        self.next_timeout()
    }

    fn handle_timeout(&mut self, timeout: Timeout, _: &Context, out: &mut Emitter) {
        self.time_out(timeout, out);
    }

    fn seal(&mut self, policy: &Policy) {
        Self::seal(self, policy);
    }
}

impl Reader for LogReader {
    const FORMAT: &str = "axon-log";
    /// What `axon.stream()` yields has the id of its session's log, and only a part of its events.
    const EXTENT: Extent = Extent::OneFile;

    type Line<'a> = Entry<'a>;

    fn detect(marks: &Marks) -> bool {
        let kind = marks.text("type");
        let has_time = || marks.object("time").get::<u64>("ms").is_some();
        kind == "session:header" || kind.contains(':') && marks.has("data") && has_time()
    }

    fn handle_line(&mut self, entry: &Self::Line<'_>, context: &Context, out: &mut Emitter) -> Step {
        if self.read(entry, context.conversation, out) {
            Step::Used
        } else {
            kinds::unused(entry.kind.text(), kinds::LOG)
        }
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        self.next_timeout()
    }

    fn handle_timeout(&mut self, timeout: Timeout, _: &Context, out: &mut Emitter) {
        self.time_out(timeout, out);
    }

    fn seal(&mut self, policy: &Policy) {
        Self::seal(self, policy);
    }
}

fn describe_command(call: NodeId, code: &str, out: &mut Emitter) {
    out.fingerprint(call, code);
    out.describe(call, Attribute::Summary, out.policy.summary(Kind::ToolInput, code));
    out.describe(call, Attribute::Arguments, out.policy.arguments(&serde_json::json!({ "code": code }).to_string()));
}
