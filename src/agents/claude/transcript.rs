//! Reads the transcripts under `~/.claude/projects`: finds the agent that each line belongs to, and applies the line.
//!
//! A *turn* is the main agent's work from a prompt or a notification to its answer. A run has further turns when its
//! background work wakes the main agent. `session.turn` is the run whose turn is going on.
//!
//! [`TranscriptReader`] has more methods in the files beside this one: `prompts` begins runs, `results` takes tool
//! results, `link` ties subagents' files to their calls, `notifications` and `launches` follow background work,
//! `process` follows the CLI's exits, and `inline`, `team` and `clear` each cover one feature.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::attendance::Attendance;
use super::calls::fingerprint;
use super::clear::{Clear, is_forwarded};
use super::copies::Copies;
use super::index::Key;
use super::launches::{Subtask, Task};
use super::line::{Attachment, Line, text_of};
use super::message::Source;
use super::process::Process;
use super::prompts::Prompt;
use super::session::Session;
use super::unlinked::Unlinked;
use super::{layout, notes, stream_kinds, transcript_kinds, wording};
use crate::agents::reader::LOG_IDLE_TIMEOUT;
use crate::agents::{Context, Emitter, Extent, LONG_SILENCE, Marks, Placement, Reader, Step, Timeout};
use crate::model::attribute::Name;
use crate::model::event::{Ending, ErrorType, Event, NodeId, Note};
use crate::model::table::{Table, Tables};
use crate::model::time::Time;

/// Claude Code 1.x can put the time of a resume on earlier lines. An answer this long after its prompt is such a line,
/// and so are those within [`RESTAMP_SPREAD`] of it.
const RESTAMP_GAP: Duration = Duration::from_secs(3600);
const RESTAMP_SPREAD: Duration = Duration::from_secs(5);
const MAX_ABSORBED: usize = 8;
const MAX_WHOLE_REPLIES: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TranscriptReader {
    pub(super) session: Session,
    /// The latest time of a message in the main file.
    #[serde(rename = "horizon")]
    pub(super) latest_message: Time,
    /// A slash or shell command. It starts a run only if the model replies to it.
    pub(super) command: Option<Prompt>,
    /// The CLI has told the model not to reply to `command`.
    pub(super) has_caveat: bool,
    pub(super) subtask: Subtask,
    /// The next prompt is a scheduled one.
    pub(super) is_schedule_due: bool,
    /// The run's prompt so far is only context from an editor, so its summary waits for the person's own words.
    pub(super) lacks_title: bool,
    pub(super) process: Process,
    pub(super) clear: Clear,
    /// By task id.
    pub(super) tasks: Table<Name, Task>,
    pub(super) copies: Copies,
    /// The main file's last message repeated an earlier one; see [`Copies`].
    is_copying: bool,
    /// While lines have the time of a resume ([`RESTAMP_GAP`]): that time, and the last true time before it.
    restamped: Option<(Time, Time)>,
    /// Hashes of the prompts typed during a turn of which one line has been seen; see [`Self::mid_turn_prompt`].
    absorbed: Vec<u64>,
    /// The subagents that are open only for progress lines that came late.
    pub(super) late_subagents: Vec<NodeId>,
    /// The agents whose last line had a stop reason. Each line of a reply has one, so only silence or a line of another
    /// kind shows that the reply is complete.
    whole_replies: Vec<NodeId>,
    attendance: Attendance,
    /// Not saved: these files' positions have not moved, so their lines are offered again after a restart.
    #[serde(skip)]
    pub(super) unlinked: Unlinked,
}

impl Reader for TranscriptReader {
    const FORMAT: &str = "claude-transcript";
    const EXTENT: Extent = Extent::Folder;
    const IDLE_TIMEOUT: Duration = LOG_IDLE_TIMEOUT;
    const VERSION: u32 = 2;

    type Line<'a> = Line<'a>;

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

    fn place(path: &Path, line: &Self::Line<'_>) -> Option<Placement> {
        layout::place(path, line)
    }

    fn handle_line(&mut self, line: &Self::Line<'_>, context: &Context, out: &mut Emitter) -> Step {
        if let Some(step) = self.forward(line, context) {
            return step;
        }
        let inline = || line.agent_id.get().or(line.uuid.get()).filter(|_| line.is_sidechain.is_set());
        let owner = context.child.map(|id| &**id).or_else(inline);
        let step = self.unless_copy(owner, line, context, |reader| reader.apply(line, context, out));
        if matches!(step, Step::Used | Step::Ignored) && line.kind.text() == "user" {
            stream_kinds::check_user_blocks(line, out);
        }
        if step == Step::Ignored { transcript_kinds::unused(line) } else { step }
    }

    fn handle_end_of_child(&mut self, child: &Name, _: &Context, out: &mut Emitter) {
        self.end_if_adopted(child, out);
    }

    fn has_child(&self, id: &str) -> bool {
        self.has_work(id)
    }

    fn tables(&mut self) -> Tables<'_> {
        let mut tables = self.session.tables();
        tables.push(("tasks", &mut self.tasks));
        tables.push(("copies", self.copies.rows()));
        tables
    }

    fn upgrade(saved: &mut serde_json::Value, from: u32) {
        Session::upgrade(saved, from);
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        let has_brief_wait = !self.late_subagents.is_empty()
            || self.interrupted_with_calls().is_some()
            || self.whole_replies.iter().any(|agent| self.session.agents.contains_key(agent));
        if has_brief_wait { Some(Timeout::Brief) } else { self.session.poll_timeout() }
    }

    fn handle_timeout(&mut self, timeout: Timeout, _: &Context, out: &mut Emitter) {
        self.time_out(timeout, out);
    }
}

impl TranscriptReader {
    pub(super) fn time_of(&self, line: &Line) -> Time {
        line.time().unwrap_or(self.latest_message)
    }

    /// Calls `apply` unless the line repeats an earlier one. `owner` is the subagent's id, or `None` for the main
    /// agent.
    pub(super) fn unless_copy(
        &mut self,
        owner: Option<&str>,
        line: &Line,
        context: &Context,
        apply: impl FnOnce(&mut Self) -> Step,
    ) -> Step {
        let is_copy = self.copies.has(owner, line, context.json);
        let is_main_message = owner.is_none() && line.message().is_some() && line.time().is_some();
        if is_main_message {
            self.is_copying = is_copy;
        }
        // Not every kind of line can be recognised as a copy, so an old line that follows a copied message counts as
        // one.
        let is_among_copies = owner.is_none()
            && self.is_copying
            && line.kind.text() != "progress"
            && line.time().is_some_and(|time| time < self.latest_message);
        if is_copy || is_among_copies {
            return Step::Ignored;
        }
        let step = apply(self);
        if step == Step::Used || step == Step::Ignored && is_main_message {
            self.copies.remember(owner, line, context.json);
        }
        step
    }

    fn apply(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        if let Some(id) = context.child {
            if line.kind.text() == "call-started" {
                self.attendance.note(line, &mut self.session, out);
            }
            return self.child_line(id, line, context, out);
        }
        if line.is_sidechain.is_set() {
            let inline = self.inline_subagent(line, out);
            return inline.map_or(Step::Ignored, |agent| self.inline_line(agent, line, context, out));
        }
        if let Some(step) = self.handle_time_gap(line, context, out) {
            return step;
        }
        let step = self.main_line(line, context, out);
        self.attendance.note(line, &mut self.session, out);
        if step == Step::Used && line.message().is_some() {
            self.latest_message = self.latest_message.max(line.time().unwrap_or_default());
            self.process.read(line);
        }
        step
    }

    /// Treats a long gap before this line as the timeout that a live reader would have had, so that a run does not
    /// include the time that a person was away. Gives a step if the line must be offered again.
    fn handle_time_gap(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Option<Step> {
        let time = line.time()?;
        let (silence, is_reply) = (time.since(self.copies.latest), line.kind.text() == "assistant");
        if silence > LONG_SILENCE && self.poll_timeout().is_some_and(|timeout| timeout <= Timeout::Long) {
            if let Some(step) = self.link_files_before(time, context, out) {
                return Some(step);
            }
            self.time_out(Timeout::Long, out);
        }
        if silence > LONG_SILENCE {
            self.command.take_if(|command| command.has_output);
        }
        let is_awaited = self.session.turn.is_some_and(|run| self.session.is_at_work(run));
        if silence > RESTAMP_GAP && is_reply && is_awaited && line.version.text().starts_with("1.") {
            self.restamped = Some((time, self.copies.latest));
        }
        let is_prompt = line.kind.text() == "user" && line.tool_results().next().is_none();
        self.restamped = self.restamped.filter(|(resumed, _)| !is_prompt && time.since(*resumed) < RESTAMP_SPREAD);
        out.events.extend(self.restamped.map(|(_, earlier)| Event::At(earlier)));
        None
    }

    fn time_out(&mut self, silence: Timeout, out: &mut Emitter) {
        out.events.extend(self.whole_replies.drain(..).map(|agent| Event::ReplyWritten { agent }));
        self.end_late_subagents(out);
        self.end_interrupted_calls(out);
        if silence == Timeout::Final {
            self.mark_last_turn_unknown();
        }
        self.session.handle_timeout(silence, out);
    }

    pub(super) fn end_late_subagents(&mut self, out: &mut Emitter) {
        for agent in std::mem::take(&mut self.late_subagents) {
            self.session.end_subagent(agent, out);
        }
    }

    fn interrupted_with_calls(&self) -> Option<NodeId> {
        let run = self.session.turn?;
        let is_interrupted = self.session.agents.get(&run)?.own == Some(Ending::Interrupted);
        (is_interrupted && self.session.calls.newest(Key::CallOf(run)).is_some()).then_some(run)
    }

    pub(super) fn end_interrupted_calls(&mut self, out: &mut Emitter) {
        if let Some(run) = self.interrupted_with_calls() {
            self.session.end_calls(run, out);
        }
    }

    fn main_line(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let turn = self.session.turn;
        self.note_reply_written(turn, line, out);
        match (line.kind.text(), line.subtype.text()) {
            ("assistant", _) if line.is_made_up() && !line.is_api_error() || line.message().is_none() => {
                if line.text() == "No response requested." {
                    self.mark_process_restarted(out);
                }
                return Step::Ignored;
            }
            ("assistant", _) => self.main_reply(line, context, out),
            ("user", _) if line.tool_results().next().is_some() => {
                if line.tool_results().all(|result| self.is_late(turn, result)) {
                    return Step::Ignored;
                }
                let run = self.turn(line, out);
                return self.results(run, line, context, out);
            }
            ("user", _) => return self.main_text(line, context, out),
            ("queue-operation", _) => return self.queue_operation(line, context, out),
            ("progress", _) => {
                let Some(data) = line.data.get() else { return Step::Ignored };
                self.note_hook(data.hook_event.text(), data.hook_name.text(), out);
                return self.progress(line, data, context, out);
            }
            ("system", "local_command" | "informational" | "") => return self.notice(line, context, out),
            ("system", "turn_duration") => return self.turn_duration(line, context, out),
            ("system", "stop_hook_summary") => return self.stop_hook_summary(line, out),
            ("system", "scheduled_task_fire") => self.is_schedule_due = true,
            ("system", "agents_killed") => {
                for node in self.session.agents.keys().copied().collect::<Vec<NodeId>>() {
                    if let Some(agent) = self.session.agents.get_mut(&node).filter(|agent| agent.spawn.is_some()) {
                        agent.fallback = Some(Ending::Interrupted);
                    }
                }
            }
            ("cost-state", _) => self.cost_state(line, out),
            ("api-request", _) => {
                self.session.main_is_ready();
                return self.shared_line(turn, line, context, out);
            }
            _ => {
                let hook = line.attachment.get().map(|hook| (hook.hook_event.text(), hook.hook_name.text()));
                hook.into_iter().for_each(|(event, name)| self.note_hook(event, name, out));
                // A hook or a compaction between two turns belongs to the next.
                let is_of_turn = match line.attachment.get() {
                    Some(it) => it.hook_event.text() == "Stop" || it.kind.text() == "structured_output",
                    None => line.subtype.text().starts_with("model_"),
                };
                let agent = turn.filter(|run| is_of_turn || self.session.is_at_work(*run));
                return self.shared_line(agent, line, context, out);
            }
        }
        Step::Used
    }

    fn main_reply(&mut self, line: &Line, context: &Context, out: &mut Emitter) {
        let run = self.turn(line, out);
        if self.session.agents.get(&run).is_some_and(|main| line.time().is_none_or(|time| time > main.stopped_at)) {
            self.end_interrupted_calls(out);
        }
        self.reply(run, line, out);
        if !is_forwarded(line, context) {
            self.mark_process_alive(run);
        }
        self.process.read(line);
        let is_at_work = self.session.is_at_work(run);
        let has_stated_end = self.session.agents.get(&run).is_some_and(|main| main.fallback.is_some());
        if let Some(run) = self.session.runs.get_mut(&run) {
            run.is_turn_over &= has_stated_end && !is_at_work;
            run.awaits_turn_end = !run.is_turn_over && self.process.marks_turn_end();
        }
    }

    fn reply(&mut self, agent: NodeId, line: &Line, out: &mut Emitter) {
        self.session.assistant(agent, line, Source::Transcript, out);
        self.whole_replies.retain(|other| *other != agent);
        if line.message().is_some_and(|message| message.stop_reason.is_some()) {
            self.whole_replies.drain(..self.whole_replies.len().saturating_sub(MAX_WHOLE_REPLIES));
            self.whole_replies.push(agent);
        }
    }

    /// A reply is written as several lines, and only lines of these four kinds stand between them. Any other kind shows
    /// that the reply is complete.
    fn note_reply_written(&mut self, agent: Option<NodeId>, line: &Line, out: &mut Emitter) {
        if !matches!(line.kind.text(), "assistant" | "user" | "attachment" | "system") {
            out.events.extend(agent.map(|agent| Event::ReplyWritten { agent }));
            self.whole_replies.retain(|other| Some(*other) != agent);
        }
    }

    fn note_hook(&mut self, event: &str, name: &str, out: &mut Emitter) {
        if name == "SessionStart:resume" {
            self.mark_process_restarted(out);
        } else if event == "Stop" && !std::mem::replace(&mut self.process.has_stop_hooks, true) {
            let run = self.session.turn.and_then(|run| self.session.runs.get_mut(&run));
            run.into_iter().for_each(|run| run.awaits_turn_end = !run.is_turn_over);
        }
    }

    /// A line that the CLI shows to the person.
    fn notice(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let text = text_of(line.content);
        if line.prevents_continuation.is_set()
            || text.starts_with("UserPromptSubmit") && wording::is_blocked_prompt(&text)
        {
            self.hook_stop(line, &text, out)
        } else if text.starts_with("<local-command-") {
            self.command_output(line, context, out)
        } else if wording::is_command(&text) || line.launched_agent.is_some() {
            self.note_command(&wording::command_line(&text), out);
            self.subtask(line, &text, context, out)
        } else {
            Step::Ignored
        }
    }

    fn queue_operation(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let text = text_of(line.content);
        match (line.operation.text(), wording::is_notification(&text), self.session.turn) {
            ("enqueue", true, _) => {
                if let Some(step) = self.notifications(&text, context, out) {
                    return step;
                }
                if let Some(run) = self.notified_run(&text) {
                    self.session.notify(run);
                }
            }
            ("remove", false, Some(run)) if line.reason.text() == "absorbed_mid_turn" && !text.is_empty() => {
                self.mid_turn_prompt(run, &text, false, out);
            }
            _ => return Step::Ignored,
        }
        Step::Used
    }

    /// A prompt that was typed during a turn is written as a `queue-operation` line, an attachment, or both. Only the
    /// first of the two counts.
    fn mid_turn_prompt(&mut self, agent: NodeId, text: &str, is_attachment: bool, out: &mut Emitter) {
        let hash = |is_attachment: bool| fingerprint(text) ^ u64::from(is_attachment);
        if let Some(other) = self.absorbed.iter().position(|known| *known == hash(!is_attachment)) {
            self.absorbed.remove(other);
            return;
        }
        self.absorbed.drain(..self.absorbed.len().saturating_sub(MAX_ABSORBED));
        self.absorbed.push(hash(is_attachment));
        self.session.prompt(agent, text, out);
        // An attachment has the time of the typing, but the model was asked only after the tool's result.
        if let Some(answered_at) = self.session.agents.get(&agent).map(|agent| agent.answered_at)
            && is_attachment
            && answered_at > Time::default()
        {
            out.at(answered_at);
            out.emit(Event::Ready { agent });
        }
    }

    /// The lines that mean the same for a main agent and a subagent.
    fn shared_line(&mut self, agent: Option<NodeId>, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        self.note_reply_written(agent, line, out);
        match (line.kind.text(), line.subtype.text(), line.attachment.get()) {
            ("api-request", ..) => out.events.extend(agent.map(|agent| Event::Ready { agent })),
            ("system", "api_error", _) => self.session.note(agent, Note::ApiRetry, notes::retry(line), out),
            ("system", "compact_boundary", _) => {
                self.session.note(agent, Note::Compaction, notes::compaction(line), out)
            }
            ("attachment", _, Some(attachment)) => return self.attachment(agent, attachment, context, out),
            _ => {
                let Some((note, attributes)) = notes::notice(line, out.policy) else { return Step::Ignored };
                self.session.note(agent, note, attributes, out);
            }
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
                if wording::is_notification(&text) || self.team_run(&text).is_some() {
                    return self.notifications(&text, context, out).unwrap_or(Step::Used);
                }
                let Some(agent) = agent else { return Step::Ignored };
                self.mid_turn_prompt(agent, &text, true, out);
            }
            ("structured_output", Some(agent)) => {
                self.session.report(agent, attachment.data.unwrap_or_default(), out);
            }
            ("budget_usd", _) => self.process.budget = attachment.total.0,
            ("max_turns_reached", Some(agent)) => {
                out.emit(Event::Active { node: agent });
                self.session.set_own_ending(agent, Some(Ending::Error(ErrorType::MaxTurns, None)), out);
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
                self.reply(node, line, out);
                Step::Used
            }
            // A forked subagent's prompt shares its line with placeholder results for its parent's calls.
            "user" if line.tool_results().next().is_some() && !wording::is_fork_directive(&line.text()) => {
                self.results(node, line, context, out)
            }
            "user" => self.subagent_text(node, line, context, out),
            _ => return self.shared_line(Some(node), line, context, out),
        };
        // Progress lines leave out the messages that have no tool call, so only other sources show all model calls.
        if self.session.spawn(node).is_some_and(|spawn| !spawn.feed.from_progress) {
            self.session.mark_calls_visible(node, out);
        }
        step
    }

    fn subagent_text(&mut self, node: NodeId, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let (text, time) = (line.text(), self.time_of(line));
        let Some(agent) = self.session.agents.get(&node) else { return Step::Ignored };
        let is_first = !agent.prompted && agent.message.is_none();
        let is_note = line.is_meta.is_set() && !matches!(line.origin(), "coordinator" | "peer");
        if wording::is_interruption(&text) {
            self.interrupt(node, time, out);
        } else if wording::is_notification(&text) {
            return self.notifications(&text, context, out).unwrap_or(Step::Used);
        } else if is_note && wording::is_continuation(&text) && agent.own == Some(Ending::Ok) {
            self.session.set_own_ending(node, None, out);
        } else if line.is_compact_summary.is_set()
            || wording::is_relayed_prompt(&text)
            || !is_first && (is_note || wording::is_local_output(&text) || wording::is_command(&text))
        {
            return Step::Ignored;
        } else {
            if !is_first && context.child.is_some() && self.may_be_next_invocation(time, context) {
                return Step::Defer;
            }
            self.session.prompt(node, &wording::task(&text), out);
            self.session.set_own_ending(node, None, out);
            self.session.agents.get_mut(&node).into_iter().for_each(|agent| agent.prompted_at = time);
        }
        Step::Used
    }

    /// Whether a further prompt in a subagent's file may begin a new invocation of it, rather than add to the open one.
    /// Only lines of the main file that are still unread can tell.
    fn may_be_next_invocation(&self, time: Time, context: &Context) -> bool {
        let is_sending = || self.session.calls.newest(Key::Waiting("SendMessage")).is_some();
        !context.is_overdue() && (time > context.until.unwrap_or(self.latest_message) || is_sending())
    }
}
