//! Claude Code. Its stream and its transcripts share their messages, so both readers drive one [`session::Session`].

mod attendance;
mod background;
mod calls;
mod clear;
mod copies;
mod forwarding;
mod index;
mod inline;
mod launches;
mod layout;
mod line;
mod link;
mod message;
mod notes;
mod notifications;
mod process;
mod prompts;
mod provider;
mod repeats;
mod result;
mod results;
mod server_tools;
mod session;
mod stream;
mod stream_kinds;
mod tasks;
mod team;
mod totals;
mod transcript;
mod transcript_kinds;
mod unlinked;
mod wording;
mod workflow;

use line::Line;
use session::Session;
use stream::StreamReader;
use transcript::TranscriptReader;

use super::{Agent, Context, DefaultFolder, Emitter, Extent, Format, Launch, Marks, Reader, Step, Timeout};
use crate::model::table::Tables;
use crate::model::time::Time;

pub static AGENT: Agent = Agent {
    name: "claude-code",
    formats: &[Format::of::<TranscriptReader>(), Format::of::<StreamReader>()],
    layout: Some(&layout::Transcripts),
    default_folder: Some(DefaultFolder {
        variables: &[("CLAUDE_CONFIG_DIR", "projects")],
        below_home: ".claude/projects",
    }),
    launch: Some(Launch {
        program: "claude",
        variables: &[("CLAUDE_CODE_FORWARD_SUBAGENT_TEXT", "1")],
        flags: &[&["-p", "--print"], &["--output-format stream-json"], &["--verbose"]],
    }),
    inputs: "the output of `claude -p --output-format stream-json --verbose` and the transcripts in ~/.claude/projects",
    spawning_tools: &["Agent", "Task"],
};

impl super::Line for Line<'_> {
    fn conversation(&self) -> Option<&str> {
        self.transcript_session.get().or(self.session_id.get())
    }

    fn time(&self) -> Option<Time> {
        Line::time(self)
    }

    fn version(&self) -> Option<&str> {
        self.version.get().or(self.claude_code_version.get())
    }

    fn opens_output(&self) -> bool {
        matches!(self.subtype.text(), "init" | "hook_started")
    }
}

impl Reader for StreamReader {
    const FORMAT: &str = "claude-stream";
    const EXTENT: Extent = Extent::AnyFile;
    const VERSION: u32 = 2;

    type Line<'a> = Line<'a>;

    fn detect(marks: &Marks) -> bool {
        match &*marks.text("type") {
            "user" | "assistant" => marks.object("message").has("content"),
            "system" if marks.text("subtype") == "init" => true,
            "system" | "result" => marks.has("session_id") && marks.has("subtype"),
            "stream_event" | "tool_progress" => marks.has("session_id"),
            _ => false,
        }
    }

    fn handle_line(&mut self, line: &Self::Line<'_>, context: &Context, out: &mut Emitter) -> Step {
        if self.read(line, context.conversation, out) { Step::Used } else { stream_kinds::unused(line) }
    }

    fn tables(&mut self) -> Tables<'_> {
        let mut tables = self.session.tables();
        tables.push(("repeats", self.repeats.rows()));
        tables
    }

    fn upgrade(saved: &mut serde_json::Value, from: u32) {
        Session::upgrade(saved, from);
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        self.next_timeout()
    }

    fn handle_timeout(&mut self, timeout: Timeout, _: &Context, out: &mut Emitter) {
        self.time_out(timeout, out);
    }
}
