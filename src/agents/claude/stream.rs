//! `claude -p --output-format stream-json --verbose`: its turns, and whose each line is.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::background::Task;
use super::calls::Call;
use super::forwarding::{Version, parse_version};
use super::line::{Line, MessageField, StreamEvent};
use super::message::{Source, usage};
use super::repeats::Repeats;
use super::session::Session;
use super::tasks::Announcement;
use super::{notes, result, stream_kinds, wording};
use crate::agents::lenient::decode;
use crate::agents::{Emitter, Timeout};
use crate::model::attribute::{Attribute, Attributes, Name, name};
use crate::model::event::{Ending, Event, ModelCall, NodeId, Note, Tokens};
use crate::model::time::Time;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamReader {
    pub(super) session: Session,
    /// The runs of the turns whose `result` has not come, oldest first. Results can wait for background work.
    unanswered: VecDeque<NodeId>,
    /// The turn began with a line other than `init`, which may still follow.
    before_init: bool,
    /// How the latest of several turns ended, while more of their results are due.
    last_result: Option<Ending>,
    /// See [`Call::may_end_turn`], for any of the main agent's calls since its last message.
    tool_may_end_turn: bool,
    pub(super) announced: Vec<Announcement>,
    #[serde(rename = "shells")]
    pub(super) tasks: Vec<Task>,
    pub(super) version: Option<Version>,
    pub(super) repeats: Repeats,
}

/// A line with the conversation that it is in.
#[derive(Clone, Copy)]
pub(super) struct At<'a, 'line> {
    pub line: &'a Line<'line>,
    conversation: &'a str,
}

impl StreamReader {
    pub fn read(&mut self, line: &Line, conversation: &str, out: &mut Emitter) -> bool {
        let hash = Repeats::hash(line);
        let used = !hash.is_some_and(|hash| self.repeats.contains(hash)) && self.apply(At { line, conversation }, out);
        if let Some(hash) = hash.filter(|_| used) {
            self.repeats.remember(hash);
        }
        used
    }

    fn apply(&mut self, at: At, out: &mut Emitter) -> bool {
        let line = at.line;
        match (line.kind.text(), line.subtype.text()) {
            ("assistant", _) if line.message().is_some() => {
                let agent = self.speaker(at, out);
                self.before_init &= line.parent_tool_use_id.id().is_some();
                self.tool_may_end_turn &= line.parent_tool_use_id.id().is_some() || self.is_same_message(agent, line);
                self.session.assistant(agent, line, Source::Stream, out);
                self.resolve_announced(out);
                self.expect_wake(agent, line);
            }
            ("user", _) => return self.user(at, out),
            ("stream_event", _) => return line.event.get().is_some_and(|event| self.partial(at, event, out)),
            ("result", _) => self.result(at, out),
            ("control_request", _) => return super::attendance::permission_request(line, &self.session, out),
            ("tool_progress", _) => {
                let retry = decode::<Box<Line>>(line.subagent_retry);
                let Some(retry) = retry.get() else { return false };
                let agent = self.speaker(at, out);
                self.session.note(Some(agent), Note::ApiRetry, notes::retry(retry), out);
            }
            ("system", "init") => self.init(at, out),
            ("system", "task_started") => return self.task_started(at, out),
            ("system", "task_progress") => return self.task(at, out).is_some() || self.background_progress(line, out),
            ("system", "task_updated") => return self.task_updated(at, out),
            ("system", "task_notification") => return self.task_notification(at, out),
            ("system", "api_retry") => self.note(at, Note::ApiRetry, notes::retry(line), out),
            ("system", "compact_boundary") => self.note(at, Note::Compaction, notes::compaction(line), out),
            ("system", "hook_response") => self.note(at, Note::Hook, notes::stream_hook(line, out.policy), out),
            ("system", "permission_denied") => {
                let Some((agent, call)) = self.session.unclaimed_call(line.tool_use_id.text()) else { return false };
                let reason = if let Some(MessageField::Text(reason)) = &*line.message { reason } else { "" };
                self.session.deny(agent, call, reason, out);
            }
            _ => {
                let Some((note, attributes)) = notes::notice(line, out.policy) else { return false };
                self.note(at, note, attributes, out);
            }
        }
        true
    }

    /// A subagent's message to the main agent or to a sibling can wake the main agent, with no notification.
    fn expect_wake(&mut self, node: NodeId, line: &Line) {
        let Some(sender) = self.session.agents.get(&node).filter(|agent| agent.spawn.is_some()) else { return };
        if let Some(run) = self.session.runs.get_mut(&sender.run) {
            run.pending_wakeups += line.blocks().filter(|block| block.name.text() == "SendMessage").count();
        }
    }

    fn is_same_message(&self, agent: NodeId, line: &Line) -> bool {
        let id = line.message().and_then(|message| message.id.id());
        self.session.agents.get(&agent).is_some_and(|agent| agent.message.as_deref() == id)
    }

    pub fn next_timeout(&self) -> Option<Timeout> {
        // A turn whose result is due is over only when the input is.
        if self.unanswered.is_empty() { self.session.poll_timeout() } else { Some(Timeout::Final) }
    }

    pub fn time_out(&mut self, silence: Timeout, out: &mut Emitter) {
        if silence == Timeout::Final {
            self.start_all_announced(out);
        }
        if self.next_timeout().is_some_and(|awaited| awaited <= silence) {
            self.session.handle_timeout(silence, out);
            self.unanswered.clear();
        }
    }

    fn note(&mut self, at: At, note: Note, attributes: Attributes, out: &mut Emitter) {
        let agent = match at.line.parent_tool_use_id.id() {
            Some(_) => Some(self.speaker(at, out)),
            None => self.session.turn.or(self.session.runs.keys().next_back().copied()),
        };
        self.session.note(agent, note, attributes, out);
    }

    fn init(&mut self, at: At, out: &mut Emitter) {
        self.session.provider.read_init(at.line);
        self.version = parse_version(at.line.claude_code_version.text());
        let run = match self.session.turn.filter(|_| self.before_init) {
            Some(run) => run,
            None => self.begin_turn(at, false, out),
        };
        self.before_init = false;
        out.emit(Event::Active { node: run });
        out.emit(Event::Ready { agent: run });
        out.describe_all(run, &out.about_run(at.line.claude_code_version.name(), at.line.cwd.text()));
        // Each turn of a run repeats the list.
        if self.session.agents.get(&run).is_some_and(|main| main.message.is_none()) {
            for server in notes::failed_servers(at.line) {
                self.session.note(Some(run), Note::McpServerFailed, server, out);
            }
        }
    }

    /// The run of the turn that is going on. A line outside any turn begins one.
    pub(super) fn turn(&mut self, at: At, mid_run: bool, out: &mut Emitter) -> NodeId {
        self.session.turn.unwrap_or_else(|| {
            self.before_init = true;
            self.begin_turn(at, mid_run, out)
        })
    }

    fn begin_turn(&mut self, at: At, mid_run: bool, out: &mut Emitter) -> NodeId {
        let monitored = self.unanswered.back().copied().filter(|run| self.has_monitor(*run));
        let session = &mut self.session;
        // Several notifications may each get a turn, though the first turn's model call came after them all.
        let still_owed =
            self.unanswered.back().filter(|run| session.runs.get(run).is_some_and(|run| run.pending_wakeups > 0));
        let woken = session.unread.first().map(|unread| unread.run).or(still_owed.copied()).or(monitored);
        let run = woken.unwrap_or_else(|| {
            // Turns do not overlap, so one that is still without its result was killed.
            for killed in std::mem::take(&mut self.unanswered) {
                session.end_run(killed, out);
            }
            session.handle_timeout(Timeout::Long, out);
            let seed = at.line.uuid.get().map(|uuid| Name::from(format!("{}\0{uuid}", at.conversation)));
            session.start_run(seed, Time::default(), mid_run, out)
        });
        if let Some(open) = session.runs.get_mut(&run) {
            open.pending_wakeups = open.pending_wakeups.saturating_sub(1);
        }
        session.turn = Some(run);
        session.main_is_ready();
        session.set_own_ending(run, None, out);
        self.unanswered.push_back(run);
        run
    }

    fn speaker(&mut self, at: At, out: &mut Emitter) -> NodeId {
        match at.line.parent_tool_use_id.id() {
            Some(label) => self.subagent_under(label, at, out),
            None => self.turn(at, true, out),
        }
    }

    fn user(&mut self, at: At, out: &mut Emitter) -> bool {
        let line = at.line;
        stream_kinds::check_user_blocks(line, out);
        if line.tool_results().next().is_some() {
            let speaker = self.speaker(at, out);
            for block in line.tool_results() {
                let agent = self.session.guessed_caller(speaker, block.tool_use_id.text()).unwrap_or(speaker);
                let call = self.session.answered_call(agent, block, out);
                self.tool_may_end_turn |= line.parent_tool_use_id.id().is_none()
                    && self.session.calls.get(&call).is_some_and(Call::may_end_turn);
                if !block.is_error.is_set() {
                    self.check_forwarding(agent, call, out);
                }
                if !self.hold_call(agent, call, block, line, out) {
                    self.session.return_call(agent, call, block, line, out);
                }
            }
            return true;
        }
        let text = line.text();
        let from_cli = line.is_synthetic.is_set() || !line.origin().is_empty() && line.origin() != "human";
        let agent = match (line.parent_tool_use_id.id(), self.session.turn) {
            _ if text.trim().is_empty() => return false,
            (Some(label), _) => self.subagent_under(label, at, out),
            (None, Some(run)) if wording::is_interruption(&text) => run,
            _ if from_cli || text.starts_with('<') || wording::is_interruption(&text) => return false,
            (None, _) => self.turn(at, false, out),
        };
        if wording::is_interruption(&text) {
            out.emit(Event::Active { node: agent });
            self.session.set_own_ending(agent, Some(Ending::Interrupted), out);
        } else if self.session.agents.get(&agent).is_some_and(|agent| !agent.prompted && agent.message.is_none()) {
            self.session.prompt(agent, &text, out);
        }
        true
    }

    /// The raw API events repeat the text, so only their times and their final usage are read.
    fn partial(&mut self, at: At, event: &StreamEvent, out: &mut Emitter) -> bool {
        if !matches!(event.kind.text(), "message_start" | "message_delta") {
            return false;
        }
        let agent = self.speaker(at, out);
        if let Some(message) = event.message.get() {
            self.session.model_call(agent, message, Source::Stream, out);
        } else if let Some(key) = self.session.agents.get(&agent).and_then(|agent| agent.message.clone()) {
            let mut usage = event.usage.get().map(|counts| usage(counts, counts.output_tokens.0)).unwrap_or_default();
            // An input count without its cache counts is only a part of the input.
            usage.input = usage.input.filter(|_| usage.cache_read.is_some());
            let finish_reason = event.delta.get().and_then(|delta| delta.stop_reason.name());
            out.emit(Event::ModelCall {
                agent,
                call: ModelCall { key: Some(key), finish_reason, usage, ..ModelCall::default() },
            });
            if let Some(counts) = event.usage.get() {
                self.session.count_advisor(agent, counts, at.line, out);
            }
            out.emit(Event::ReplyWritten { agent });
        }
        true
    }

    fn result(&mut self, at: At, out: &mut Emitter) {
        let line = at.line;
        if self.unanswered.is_empty() {
            self.session.turn = None;
            self.turn(at, true, out);
        }
        let Some(run) = self.unanswered.pop_front() else { return };
        if self.session.provider.read_totals(line) {
            self.session.describe_provider(out);
        }
        let (tokens, cost) = self.session.totals.advance(line);
        let alone = self.session.runs.get(&run).is_some_and(|run| !run.had_subagents);
        let main_only = line
            .usage
            .get()
            .filter(|_| alone)
            .and_then(|counts| Some(Tokens { input: usage(counts, None).input?, output: counts.output_tokens.0? }));
        out.emit(Event::ModelCallEnded { agent: run, ending: Ending::Ok });
        out.emit(Event::UsageReported { run, tokens: tokens.or(main_only), cost });
        out.emit(Event::Active { node: run });
        out.lasted(run, line.duration_ms.0);

        let answer = result::answer(line);
        // A turn that found its notification already read makes no model call, and says nothing of the run.
        let idle_turn = line.num_turns.0 == Some(0) && !line.is_error.is_set();
        // Older versions report an interruption as a plain failure.
        let stopped =
            self.session.agents.get(&run).and_then(|main| main.own.clone()).filter(|own| *own == Ending::Interrupted);
        let known = self.last_result.take().filter(|_| idle_turn).or(stopped);
        let ending = known.unwrap_or_else(|| result::ending(line, &answer, self.tool_may_end_turn, out));
        if matches!(ending, Ending::Error(..)) {
            // The message that reported an API error had a more exact word.
            match result::reason(line) {
                reason @ Some("api_error") => self.session.set_error_reason(run, reason, out),
                reason => out.describe(run, Attribute::ErrorReason, reason.map(name)),
            }
        }
        if ending == Ending::Ok {
            self.session.report(run, &answer, out);
        }
        if self.unanswered.contains(&run) {
            self.last_result = Some(ending);
            return;
        }
        self.start_all_announced(out);
        self.before_init = false;
        self.session.set_own_ending(run, Some(ending), out);
        self.session.end_turn(run, out);
        self.session.end_if_idle(run, out);
    }
}
