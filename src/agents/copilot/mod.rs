//! GitHub Copilot CLI. Its stream and its log hold the same events, with subagents inline, so one reader serves both.

mod event;
mod session;

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use event::Entry;
use session::Session;

use super::reader::{LOG_IDLE_TIMEOUT, STREAM_IDLE_TIMEOUT};
use super::{Agent, Context, DefaultFolder, Emitter, Extent, Format, Launch, Marks, Reader, Step, Timeout};
use crate::model::table::Tables;
use crate::source::{Layout, file_name, folders_above};

const NAME: &str = "copilot-cli";
const SPAWNING_TOOL: &str = "task";

pub static AGENT: Agent = Agent {
    name: NAME,
    formats: &[Format::of::<EventReader<true>>(), Format::of::<EventReader<false>>()],
    layout: Some(&SessionState),
    default_folder: Some(DefaultFolder {
        variables: &[("COPILOT_HOME", "session-state")],
        below_home: ".copilot/session-state",
    }),
    launch: Some(Launch {
        program: "copilot",
        variables: &[],
        flags: &[&["-p", "--prompt"], &["--output-format json"]],
    }),
    inputs: "the output of `copilot -p PROMPT --output-format json` and the logs in ~/.copilot/session-state",
    spawning_tools: &[SPAWNING_TOOL],
};

#[derive(Default, Serialize, Deserialize)]
struct EventReader<const IS_LOG: bool>(Session);

impl<const IS_LOG: bool> Reader for EventReader<IS_LOG> {
    const FORMAT: &str = if IS_LOG { "copilot-log" } else { "copilot-stream" };
    const EXTENT: Extent = Extent::OneFile;
    const IDLE_TIMEOUT: Duration = if IS_LOG { LOG_IDLE_TIMEOUT } else { STREAM_IDLE_TIMEOUT };

    type Line<'a> = Entry<'a>;

    fn detect(marks: &Marks) -> bool {
        let kind = marks.text("type");
        let is_of_format = if IS_LOG {
            matches!(&*kind, "session.start" | "session.resume" | "session.usage_record" | "system.message")
        } else {
            let area = kind.split_once('.').unwrap_or_default().0;
            matches!(area, "session" | "user" | "assistant" | "model" | "tool" | "subagent")
        };
        // Many services log events such as `user.created`, with data and a time, but do not chain them.
        let is_chained =
            || marks.has("parentId") || marks.has("ephemeral") || marks.object("data").has("copilotVersion");
        is_of_format && marks.has("data") && is_chained()
    }

    fn handle_line(&mut self, line: &Entry, _: &Context, out: &mut Emitter) -> Step {
        self.0.read(line, IS_LOG, out)
    }

    fn tables(&mut self) -> Tables<'_> {
        self.0.runs.tables()
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        self.0.runs.poll_timeout()
    }

    fn handle_timeout(&mut self, timeout: Timeout, _: &Context, out: &mut Emitter) {
        self.0.handle_timeout(timeout, out);
    }
}

/// `session-state/<session>/events.jsonl`, beside checkpoints, snapshots and the session's own files.
struct SessionState;

impl Layout for SessionState {
    fn is_auxiliary(&self, path: &Path) -> bool {
        let is_in_session = folders_above(path).skip(1).take(4).any(|folder| file_name(folder) == "session-state");
        is_in_session && file_name(path) != "events.jsonl"
    }
}
