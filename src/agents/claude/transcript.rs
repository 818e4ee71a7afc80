//! The transcripts under `~/.claude/projects`: whose each line is, and what it means for that agent.

use serde::{Deserialize, Serialize};

use super::calls::Returned;
use super::layout::Lead;
use super::line::{Attachment, Line, text_of};
use super::message::Source;
use super::prompts::Prompt;
use super::session::Session;
use super::{notes, wording};
use crate::agents::{Emitter, Origin, Step, Timeout};
use crate::model::event::{Ending, ErrorType, Event, NodeId, Note};
use crate::model::time::Time;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TranscriptReader {
    pub(super) session: Session,
    /// The latest time of a message in the main file.
    pub(super) horizon: Time,
    pub(super) command: Option<Prompt>,
    #[serde(skip)]
    pub(super) leads: Vec<Lead>,
}

impl TranscriptReader {
    pub fn read(&mut self, line: &Line, origin: Origin, out: &mut Emitter) -> Step {
        if let Some(id) = origin.subagent {
            let own = self.session.subagent(id);
            return own.map_or(Step::Later, |agent| self.subagent_line(agent, line, origin.overdue, out));
        }
        if line.is_sidechain.is_set() {
            let inline = self.inline_subagent(line, out);
            return inline.map_or(Step::Ignored, |agent| self.subagent_line(agent, line, true, out));
        }
        let step = self.main_line(line, origin.overdue, out);
        if step == Step::Used && line.message().is_some() {
            self.horizon = self.horizon.max(line.time().unwrap_or_default());
        }
        step
    }

    pub fn awaits(&self) -> Option<Timeout> {
        let late = self.leads.iter().filter(|lead| !lead.may_be_warm_up).map(|lead| {
            if lead.time <= self.horizon || lead.standalone.is_some() { Timeout::Brief } else { Timeout::Final }
        });
        late.chain(self.session.awaits()).min()
    }

    pub fn fall_silent(&mut self, silence: Timeout, out: &mut Emitter) {
        self.session.fall_silent(silence, out);
    }

    pub(super) fn time_of(&self, line: &Line) -> Time {
        line.time().unwrap_or(self.horizon)
    }

    fn main_line(&mut self, line: &Line, overdue: bool, out: &mut Emitter) -> Step {
        let turn = self.session.turn;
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
                return self.results(run, line, overdue, out);
            }
            ("user", _) => return self.main_text(line, overdue, out),
            ("queue-operation", _) if line.operation.text() == "enqueue" => {
                let text = text_of(line.content);
                if !wording::is_notification(&text) {
                    return Step::Ignored;
                }
                if let Some(step) = self.notifications(&text, line, overdue, out) {
                    return step;
                }
                if let Some(run) = self.notified_run(&text) {
                    self.session.notify(run);
                }
            }
            ("progress", _) => {
                return line.data.get().map_or(Step::Ignored, |data| self.progress(line, data, overdue, out));
            }
            ("system", "local_command") if text_of(line.content).starts_with("<local-command-") => {
                return self.command_output(line, out);
            }
            ("system", "turn_duration") => {
                let Some(run) = turn else { return Step::Ignored };
                if let Some(step) = self.catch_up(self.time_of(line), out) {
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
                return self.shared_line(turn, line, overdue, out);
            }
            _ => {
                // A hook or a compaction between two turns belongs to the next.
                let at_work = turn.filter(|run| self.session.agents.get(run).is_some_and(|main| main.own.is_none()));
                let closes_turn = line.attachment.get().is_some_and(|hook| hook.hook_event.text() == "Stop");
                return self.shared_line(if closes_turn { turn } else { at_work }, line, overdue, out);
            }
        }
        Step::Used
    }

    /// The lines that mean the same for a main agent and a subagent.
    fn shared_line(&mut self, agent: Option<NodeId>, line: &Line, overdue: bool, out: &mut Emitter) -> Step {
        match (line.kind.text(), line.subtype.text(), line.attachment.get()) {
            ("api-request", ..) => out.events.extend(agent.map(|agent| Event::Ready { agent })),
            ("system", "api_error", _) => self.session.note(agent, Note::ApiRetry, notes::retry(line), out),
            ("system", "compact_boundary", _) => {
                self.session.note(agent, Note::Compaction, notes::compaction(line), out)
            }
            ("attachment", _, Some(attachment)) => return self.attachment(agent, attachment, line, overdue, out),
            _ => return Step::Ignored,
        }
        Step::Used
    }

    fn attachment(
        &mut self,
        agent: Option<NodeId>,
        attachment: &Attachment,
        line: &Line,
        overdue: bool,
        out: &mut Emitter,
    ) -> Step {
        match (attachment.kind.text(), agent) {
            ("queued_command", _) => {
                let text = text_of(attachment.prompt);
                if wording::is_notification(&text) {
                    return self.notifications(&text, line, overdue, out).unwrap_or(Step::Used);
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

    pub(super) fn subagent_line(&mut self, node: NodeId, line: &Line, overdue: bool, out: &mut Emitter) -> Step {
        let step = match line.kind.text() {
            "assistant" => {
                self.session.assistant(node, line, Source::Transcript, out);
                Step::Used
            }
            "user" if line.tool_results().next().is_some() => self.results(node, line, overdue, out),
            "user" => self.subagent_text(node, line, overdue, out),
            _ => return self.shared_line(Some(node), line, overdue, out),
        };
        // Progress lines leave out the messages that have no tool call.
        if self.session.spawn(node).is_some_and(|spawn| !spawn.feed.from_progress) {
            self.session.witness(node, out);
        }
        step
    }

    fn subagent_text(&mut self, node: NodeId, line: &Line, overdue: bool, out: &mut Emitter) -> Step {
        let (text, time) = (line.text(), self.time_of(line));
        let Some(agent) = self.session.agents.get_mut(&node) else { return Step::Later };
        let is_first = !agent.prompted && agent.message.is_none();
        if wording::is_interruption(&text) {
            out.emit(Event::Active { node });
            self.session.judge(node, Some(Ending::Interrupted), out);
        } else if wording::is_notification(&text) {
            return self.notifications(&text, line, overdue, out).unwrap_or(Step::Used);
        } else if line.is_compact_summary.is_set()
            || !is_first && line.is_meta.is_set() && line.origin() != "coordinator"
        {
            return Step::Ignored;
        } else {
            if let Some(feed) = agent.spawn.as_mut().map(|spawn| &mut spawn.feed) {
                feed.held_back = !is_first && time > feed.until && !feed.is_in_main_file();
                if feed.held_back {
                    return Step::Later;
                }
            }
            self.session.prompt(node, &text, out);
            self.session.judge(node, None, out);
        }
        Step::Used
    }

    fn results(&mut self, agent: NodeId, line: &Line, overdue: bool, out: &mut Emitter) -> Step {
        // Nothing is applied until all can be, since the whole line is offered again.
        for block in line.tool_results() {
            let node = self.session.answered_call(agent, block, out);
            let Some(call) = self.session.call(agent, node) else { continue };
            if let Some(returned) = Returned::parse(call, block, line)
                && let Some(step) =
                    self.before_return(agent, &call.clone(), &returned, self.time_of(line), overdue, out)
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
