//! The transcripts under `~/.claude/projects`: whose each line is, and what it means for that agent.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::attendance::Attendance;
use super::calls::Returned;
use super::index::Key;
use super::line::{Attachment, Line, text_of};
use super::link::ChildInfo;
use super::message::Source;
use super::prompts::Prompt;
use super::session::Session;
use super::{layout, notes, wording};
use crate::agents::{Context, Emitter, Extent, Marks, Placement, Reader, Step, Timeout};
use crate::model::attribute::Name;
use crate::model::event::{Ending, ErrorType, Event, NodeId, Note};
use crate::model::table::Tables;
use crate::model::time::Time;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TranscriptReader {
    pub(super) session: Session,
    /// The latest time of a message in the main file.
    pub(super) horizon: Time,
    pub(super) command: Option<Prompt>,
    attendance: Attendance,
    /// The subagents' files whose next line has been put off, by id. A restart offers those lines again.
    #[serde(skip)]
    pub(super) unlinked: BTreeMap<Name, ChildInfo>,
}

impl Reader for TranscriptReader {
    const FORMAT: &str = "claude-transcript";
    const EXTENT: Extent = Extent::Folder;
    /// A person may be away from a question that a transcript is waiting on.
    const IDLE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
    const VERSION: u32 = 2;

    type Line<'a> = Box<Line<'a>>;

    fn detect(marks: &Marks) -> bool {
        // Other programs log a type and a session too.
        let has_mark = match &*marks.text("type") {
            "user" | "assistant" => marks.object("message").has("content"),
            "system" => marks.has("subtype"),
            "attachment" | "progress" => marks.has("parentUuid") || marks.has("isSidechain"),
            kind => kind == "queue-operation",
        };
        has_mark && marks.has("sessionId")
    }

    fn parse(json: &str) -> serde_json::Result<Self::Line<'_>> {
        Line::parse(json)
    }

    fn place(path: &Path, line: &Self::Line<'_>) -> Option<Placement> {
        layout::place(path, line)
    }

    fn handle_line(&mut self, line: &Self::Line<'_>, context: &Context, out: &mut Emitter) -> Step {
        if let Some(id) = context.child {
            if line.kind.text() == "call-started" {
                self.attendance.note(line, &self.session, out);
            }
            return self.child_line(id, line, context, out);
        }
        if line.is_sidechain.is_set() {
            let inline = self.inline_subagent(line, out);
            return inline.map_or(Step::Ignored, |agent| self.inline_line(agent, line, context, out));
        }
        let step = self.main_line(line, context, out);
        self.attendance.note(line, &self.session, out);
        if step == Step::Used && line.message().is_some() {
            self.horizon = self.horizon.max(line.time().unwrap_or_default());
        }
        step
    }

    fn handle_end_of_child(&mut self, child: &Name, _: &Context, out: &mut Emitter) {
        self.end_if_adopted(child, out);
    }

    fn tables(&mut self) -> Tables<'_> {
        self.session.tables()
    }

    fn upgrade(saved: &mut serde_json::Value, from: u32) {
        Session::upgrade(saved, from);
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        self.session.awaits()
    }

    fn handle_timeout(&mut self, timeout: Timeout, _: &Context, out: &mut Emitter) {
        self.session.fall_silent(timeout, out);
    }
}

impl TranscriptReader {
    pub(super) fn time_of(&self, line: &Line) -> Time {
        line.time().unwrap_or(self.horizon)
    }

    fn main_line(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let turn = self.session.turn;
        note_reply_written(turn, line, out);
        match (line.kind.text(), line.subtype.text()) {
            ("assistant", _) if line.is_made_up() && !line.is_api_error() || line.message().is_none() => {
                return Step::Ignored;
            }
            ("assistant", _) => {
                let run = self.turn(line, out);
                self.session.assistant(run, line, Source::Transcript, out);
            }
            ("user", _) if line.tool_results().next().is_some() => {
                let run = self.turn(line, out);
                return self.results(run, line, context, out);
            }
            ("user", _) => return self.main_text(line, context, out),
            ("queue-operation", _) if line.operation.text() == "enqueue" => {
                let text = text_of(line.content);
                if !wording::is_notification(&text) {
                    return Step::Ignored;
                }
                if let Some(step) = self.notifications(&text, context, out) {
                    return step;
                }
                if let Some(run) = self.notified_run(&text) {
                    self.session.notify(run);
                }
            }
            ("progress", _) => {
                return line.data.get().map_or(Step::Ignored, |data| self.progress(line, data, context, out));
            }
            ("system", "local_command") if text_of(line.content).starts_with("<local-command-") => {
                return self.command_output(line, context, out);
            }
            ("system", "turn_duration") => {
                let Some(run) = turn else { return Step::Ignored };
                if let Some(step) = self.catch_up(self.time_of(line), context, out) {
                    return step;
                }
                self.session.end_if_at_rest(run, out);
            }
            ("cost-state", _) => {
                // Totals that cover several runs cannot be shared out among them.
                let sole_run = turn.filter(|_| self.session.totals.runs == 1);
                let (tokens, cost) = self.session.totals.advance(line);
                if let Some(run) = sole_run {
                    out.emit(Event::UsageReported { run, tokens, cost });
                }
            }
            ("api-request", _) => {
                self.session.main_is_ready();
                return self.shared_line(turn, line, context, out);
            }
            _ => {
                // A hook or a compaction between two turns belongs to the next.
                let at_work = turn.filter(|run| self.session.agents.get(run).is_some_and(|main| main.own.is_none()));
                let closes_turn = line.attachment.get().is_some_and(|hook| hook.hook_event.text() == "Stop");
                return self.shared_line(if closes_turn { turn } else { at_work }, line, context, out);
            }
        }
        Step::Used
    }

    /// The lines that mean the same for a main agent and a subagent.
    fn shared_line(&mut self, agent: Option<NodeId>, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        note_reply_written(agent, line, out);
        match (line.kind.text(), line.subtype.text(), line.attachment.get()) {
            ("api-request", ..) => out.events.extend(agent.map(|agent| Event::Ready { agent })),
            ("system", "api_error", _) => self.session.note(agent, Note::ApiRetry, notes::retry(line), out),
            ("system", "compact_boundary", _) => {
                self.session.note(agent, Note::Compaction, notes::compaction(line), out)
            }
            ("attachment", _, Some(attachment)) => return self.attachment(agent, attachment, context, out),
            _ => return Step::Ignored,
        }
        Step::Used
    }

    fn attachment(
        &mut self,
        agent: Option<NodeId>,
        attachment: &Attachment,
        context: &Context,
        out: &mut Emitter,
    ) -> Step {
        match (attachment.kind.text(), agent) {
            ("queued_command", _) => {
                let text = text_of(attachment.prompt);
                if wording::is_notification(&text) {
                    return self.notifications(&text, context, out).unwrap_or(Step::Used);
                }
                let Some(agent) = agent else { return Step::Ignored };
                self.session.prompt(agent, &text, out);
            }
            ("max_turns_reached", Some(agent)) => {
                out.emit(Event::Active { node: agent });
                self.session.judge(agent, Some(Ending::Error(ErrorType::MaxTurns, None)), out);
            }
            (kind, _) if kind.starts_with("hook_") => {
                self.session.note(agent, Note::Hook, notes::transcript_hook(attachment, out.policy), out)
            }
            _ => return Step::Ignored,
        }
        Step::Used
    }

    pub(super) fn subagent_line(&mut self, node: NodeId, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let step = match line.kind.text() {
            "assistant" => {
                self.session.assistant(node, line, Source::Transcript, out);
                Step::Used
            }
            "user" if line.tool_results().next().is_some() => self.results(node, line, context, out),
            "user" => self.subagent_text(node, line, context, out),
            _ => return self.shared_line(Some(node), line, context, out),
        };
        // Progress lines leave out the messages that have no tool call.
        if self.session.spawn(node).is_some_and(|spawn| !spawn.feed.from_progress) {
            self.session.witness(node, out);
        }
        step
    }

    fn subagent_text(&mut self, node: NodeId, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let (text, time) = (line.text(), self.time_of(line));
        let Some(agent) = self.session.agents.get(&node) else { return Step::Ignored };
        let is_first = !agent.prompted && agent.message.is_none();
        if wording::is_interruption(&text) {
            out.emit(Event::Active { node });
            self.session.judge(node, Some(Ending::Interrupted), out);
        } else if wording::is_notification(&text) {
            return self.notifications(&text, context, out).unwrap_or(Step::Used);
        } else if line.is_compact_summary.is_set()
            || !is_first && line.is_meta.is_set() && line.origin() != "coordinator"
        {
            return Step::Ignored;
        } else {
            if !is_first && context.child.is_some() && self.may_be_next_invocation(time, context) {
                return Step::Defer;
            }
            self.session.prompt(node, &text, out);
            self.session.judge(node, None, out);
        }
        Step::Used
    }

    /// A further prompt steers the open subagent, unless lines that are still to be read end or resume that.
    fn may_be_next_invocation(&self, time: Time, context: &Context) -> bool {
        let is_sending = || self.session.calls.newest(Key::Waiting("SendMessage")).is_some();
        !context.is_overdue() && (time > context.until.unwrap_or(self.horizon) || is_sending())
    }

    fn results(&mut self, agent: NodeId, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        // Nothing is applied until all can be, since the whole line is offered again.
        for block in line.tool_results() {
            let node = self.session.answered_call(agent, block, out);
            let Some(call) = self.session.calls.get(&node) else { continue };
            if let Some(returned) = Returned::parse(call, block, line)
                && let Some(step) =
                    self.before_return((agent, &call.clone()), &returned, self.time_of(line), context, out)
            {
                return step;
            }
        }
        for block in line.tool_results() {
            let call = self.session.answered_call(agent, block, out);
            self.session.return_call(agent, call, block, line, out);
        }
        if self.session.agents.get(&agent).is_some_and(|agent| agent.own == Some(Ending::Ok)) {
            self.session.judge(agent, None, out);
        }
        Step::Used
    }
}

/// Every line of a reply has its stop reason, and only lines of these four kinds stand between them.
fn note_reply_written(agent: Option<NodeId>, line: &Line, out: &mut Emitter) {
    if !matches!(line.kind.text(), "assistant" | "user" | "attachment" | "system") {
        out.events.extend(agent.map(|agent| Event::ReplyWritten { agent }));
    }
}
