//! The transcripts under `~/.claude/projects`. They mark no turns and no tasks, so both are inferred from messages.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calls::{Returned, fingerprint};
use super::layout::Lead;
use super::line::{Attachment, Line, Progress, text_of};
use super::message::Source;
use super::session::Session;
use super::tasks::task_ending;
use super::{notes, wording};
use crate::attribute::{Attribute, Attributes, Name};
use crate::content::{Kind, Text};
use crate::event::{Ending, ErrorType, Event, NodeId, Note, Voice};
use crate::format::loose::{Fields, decode};
use crate::format::{Emitter, Origin, Silence, Step};
use crate::time::Time;

/// Prompts this close together, with no answer between them, were sent as one.
const SAME_PROMPT_GAP: Duration = Duration::from_secs(1);
/// The silence after which a daemon would have ended a run at rest.
const REST_GAP: Duration = Duration::from_secs(5);
const MAX_CHAIN_LINES: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TranscriptReader {
    pub(super) session: Session,
    /// The latest time of a message in the main file.
    pub(super) horizon: Time,
    command: Option<Prompt>,
    #[serde(skip)]
    pub(super) leads: Vec<Lead>,
}

/// The line that opens a run. A command waits in this form until it is clear that it starts one.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Prompt {
    seed: Option<Name>,
    time: Option<Time>,
    text: Option<Text>,
    about: Attributes,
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

    pub fn awaits(&self) -> Option<Silence> {
        let late = self.leads.iter().filter(|lead| !lead.may_be_warm_up).map(|lead| {
            if lead.time <= self.horizon || lead.standalone.is_some() { Silence::Brief } else { Silence::Final }
        });
        late.chain(self.session.awaits()).min()
    }

    pub fn fall_silent(&mut self, silence: Silence, out: &mut Emitter) {
        self.session.fall_silent(silence, out);
    }

    fn time_of(&self, line: &Line) -> Time {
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
                if !is_notification(&text) {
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
                    out.emit(Event::Spent { run, tokens, cost });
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
                if is_notification(&text) {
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

    fn subagent_line(&mut self, node: NodeId, line: &Line, overdue: bool, out: &mut Emitter) -> Step {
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
        } else if is_notification(&text) {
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

    fn main_text(&mut self, line: &Line, overdue: bool, out: &mut Emitter) -> Step {
        let (text, time) = (line.text(), self.time_of(line));
        if line.origin() == "task-notification" || is_notification(&text) {
            return self.wake(&text, line, overdue, out);
        }
        if line.is_meta.is_set()
            || line.is_compact_summary.is_set()
            || line.origin() == "coordinator"
            || line.blocks().next().is_none()
        {
            return Step::Ignored;
        }
        if wording::is_local_output(&text) {
            return self.command_output(line, out);
        }
        if let Some(step) = self.catch_up(time, out) {
            return step;
        }
        if wording::is_interruption(&text) {
            self.start_command(out);
            let Some(run) = self.session.turn else { return Step::Ignored };
            out.emit(Event::Active { node: run });
            self.session.judge(run, Some(Ending::Interrupted), out);
            self.session.end_calls(run, out);
            return Step::Used;
        }
        if wording::is_command(&text) {
            self.command = Some(opening(line, &wording::command_line(&text), out));
            return Step::Used;
        }
        let unanswered = |run: &NodeId| {
            self.session.agents.get(run).is_some_and(|main| main.message.is_none() && main.own.is_none())
        };
        match self.session.turn.filter(unanswered).filter(|_| time.since(self.horizon) < SAME_PROMPT_GAP) {
            Some(run) => self.session.prompt(run, &text, out),
            None => _ = self.start_run(opening(line, &text, out), true, out),
        }
        Step::Used
    }

    /// A command has ended. It was a run only if it compacted the conversation or ran a skill.
    fn command_output(&mut self, line: &Line, out: &mut Emitter) -> Step {
        if let Some(step) = self.catch_up(self.time_of(line), out) {
            return step;
        }
        if self.session.early_notes.iter().any(|(note, _)| *note == Note::Compaction) {
            self.start_command(out);
        }
        let ran_no_model = |run: &NodeId| {
            self.session.agents.get(run).is_some_and(|main| main.message.is_none() && main.own.is_none())
        };
        if let Some(run) = self.session.turn.filter(ran_no_model).filter(|_| self.command.is_none()) {
            let output = text_of(line.content);
            self.session.report(run, wording::tag(&output, "local-command-stdout").unwrap_or_default(), out);
            out.events.extend(line.time().map(Event::At));
            out.emit(Event::Active { node: run });
            self.session.judge(run, Some(Ending::Ok), out);
        }
        self.command = None;
        Step::Used
    }

    pub(super) fn start_command(&mut self, out: &mut Emitter) -> Option<NodeId> {
        let command = self.command.take()?;
        Some(self.start_run(command, true, out))
    }

    /// The run that a line of the main agent belongs to.
    fn turn(&mut self, line: &Line, out: &mut Emitter) -> NodeId {
        if let Some(run) = self.start_command(out) {
            out.events.extend(line.time().map(Event::At));
            return run;
        }
        self.session.turn.unwrap_or_else(|| self.start_run(opening(line, "", out), false, out))
    }

    fn start_run(&mut self, prompt: Prompt, is_prompt: bool, out: &mut Emitter) -> NodeId {
        self.command = None;
        self.leave_turn(out);
        self.session.fall_silent(Silence::Long, out);
        out.events.extend(prompt.time.map(Event::At));
        let run = self.session.start_run(prompt.seed, prompt.time.unwrap_or_default(), !is_prompt, out);
        out.describe_all(run, &prompt.about);
        if is_prompt {
            out.emit(Event::Said { agent: run, voice: Voice::Prompt, content: prompt.text, response: None });
        }
        self.session.turn = Some(run);
        self.session.main_is_ready();
        run
    }

    /// The main agent goes on to something else. If it had not answered, it was cut off.
    fn leave_turn(&mut self, out: &mut Emitter) {
        let Some(run) = self.session.turn else { return };
        let Some(main) = self.session.agents.get(&run) else { return };
        let ending = main.own.clone().unwrap_or(Ending::Incomplete);
        self.session.judge(run, Some(ending), out);
        self.session.end_turn(run, out);
    }

    /// A notification begins a turn, which joins the run that started the task.
    fn wake(&mut self, text: &str, line: &Line, overdue: bool, out: &mut Emitter) -> Step {
        let time = self.time_of(line);
        if let Some(step) = self.notifications(text, line, overdue, out).or_else(|| self.catch_up(time, out)) {
            return step;
        }
        let still_open =
            |run: &NodeId| self.session.patience(*run) == Silence::Final || time.since(self.horizon) < REST_GAP;
        let run = match self.notified_run(text).or(self.session.turn.filter(still_open)) {
            Some(run) => {
                if self.session.turn != Some(run) {
                    self.leave_turn(out);
                }
                run
            }
            None => self.start_run(opening(line, "", out), false, out),
        };
        self.session.turn = Some(run);
        self.session.main_is_ready();
        self.session.judge(run, None, out);
        out.emit(Event::Active { node: run });
        out.emit(Event::Ready { agent: run });
        Step::Used
    }

    fn notified_run(&self, text: &str) -> Option<NodeId> {
        let id = wording::tag(text, "task-id")?;
        let open = self.session.subagent(id).and_then(|node| self.session.agents.get(&node)).map(|agent| agent.run);
        open.or(self.session.past(id).map(|past| past.run)).filter(|run| self.session.runs.contains_key(run))
    }

    /// Ends the background subagents that `text` reports on, unless something must be read first.
    fn notifications(&mut self, text: &str, line: &Line, overdue: bool, out: &mut Emitter) -> Option<Step> {
        let time = self.time_of(line);
        for notification in text.split("<task-notification>") {
            let Some(id) = wording::tag(notification, "task-id") else { continue };
            let Some(node) = self.session.subagent(id) else {
                // Its call may be in a file that has not been read that far.
                if self.leads.iter().any(|lead| &*lead.id == id && lead.time <= time)
                    && let Some(file) = self.next_open_file(time, false, out)
                {
                    return Some(Step::ReadFirst(file));
                }
                continue;
            };
            let call_id = self.session.spawn(node).and_then(|spawn| spawn.call_id.as_deref());
            let of_earlier_invocation =
                wording::tag(notification, "tool-use-id").zip(call_id).is_some_and(|(named, own)| named != own);
            let (summary, result) =
                (wording::tag(notification, "summary"), wording::tag(notification, "result").unwrap_or_default());
            let status = wording::tag(notification, "status").unwrap_or_default();
            let Some(mut ending) =
                task_ending(status, summary.unwrap_or_default(), out).filter(|_| !of_earlier_invocation)
            else {
                continue;
            };
            self.session.send_to_background(node, out);
            if let Some(step) = self.before_ending(node, time, overdue, out) {
                return Some(step);
            }
            if let Some(note) =
                wording::turn_limit_note(result).or(summary.filter(|summary| summary.contains("-turn limit")))
            {
                ending = out.error(ErrorType::MaxTurns, note);
            }
            // A notification is written to two files, so one with lines of its own ends at the last of those.
            if self.session.agents.get(&node).is_some_and(|agent| !agent.witnessed) {
                if ending == Ending::Ok {
                    self.session.report(node, result, out);
                }
                out.emit(Event::Active { node });
            }
            self.session.tell(node, ending, out);
            self.session.end_subagent(node, out);
        }
        None
    }

    /// Some versions repeat a subagent's messages in the main file. Those count only if it has no file of its own.
    fn progress(&mut self, line: &Line, data: &Progress, overdue: bool, out: &mut Emitter) -> Step {
        let Some(call_id) = line.progress_call.get().filter(|_| data.kind.text() == "agent_progress") else {
            return Step::Ignored;
        };
        let mut spawned =
            self.session.agents.iter().rev().filter(|(_, agent)| {
                agent.spawn.as_ref().is_some_and(|spawn| spawn.call_id.as_deref() == Some(call_id))
            });
        let node =
            match (spawned.next().map(|(node, _)| *node), self.session.unclaimed_call(call_id), data.agent_id.name()) {
                (Some(node), ..) => node,
                (None, Some(call), Some(id)) => self.start_named(call, &id, None, out),
                (None, Some(call), None) => self.session.start_subagent(call, None, None, out),
                (None, None, _) => return Step::Ignored,
            };
        let Some(agent) = self.session.agents.get_mut(&node) else { return Step::Ignored };
        let (id, witnessed) = (agent.id.clone(), agent.witnessed);
        let Some(feed) = agent.spawn.as_mut().map(|spawn| &mut spawn.feed) else { return Step::Ignored };
        if !feed.from_progress {
            match id {
                _ if feed.has_file || witnessed => return Step::Ignored,
                Some(id) if !feed.exhausted => return Step::ReadFirst(id),
                _ if !overdue => return Step::Wait,
                _ => feed.from_progress = true,
            }
        }
        let message = decode::<Fields<Line>>(data.message);
        message.get().map_or(Step::Ignored, |message| self.subagent_line(node, message, true, out))
    }

    /// The subagent of a line that the oldest versions keep in the main file, chained by `parentUuid`.
    fn inline_subagent(&mut self, line: &Line, out: &mut Emitter) -> Option<NodeId> {
        let parent = line.parent_uuid.get().map(fingerprint);
        let chained = self.session.agents.iter().rev().find(|(_, agent)| {
            let in_chain = |parent| agent.spawn.as_ref().is_some_and(|spawn| spawn.feed.chain.contains(&parent));
            parent.is_some_and(in_chain) || agent.id.is_some() && agent.id.as_deref() == line.agent_id.get()
        });
        let node = match chained {
            Some((node, _)) => *node,
            None => {
                let text = line.text();
                line.message().filter(|_| text != "Warmup")?;
                let waiting = || {
                    let calls = self
                        .session
                        .agents
                        .iter()
                        .flat_map(|(node, agent)| agent.calls.iter().map(move |call| (*node, call)));
                    calls.filter(|(_, call)| call.delegates() && call.subagent.is_none())
                };
                let call =
                    waiting().find(|(_, call)| call.prompt == Some(fingerprint(&text))).or_else(|| waiting().next());
                let call = call.map(|(agent, call)| (agent, call.node)).unwrap_or_else(|| {
                    let is_alone = self.session.turn.is_none();
                    let run = self.turn(line, out);
                    if is_alone {
                        self.session.judge(run, Some(Ending::Ok), out);
                    }
                    (run, self.session.infer_call(run, "Task", None, line.uuid.name(), out))
                });
                self.session.start_subagent(call, line.agent_id.name(), None, out)
            }
        };
        let chain = &mut self.session.spawn_mut(node)?.feed.chain;
        chain.drain(..(chain.len() + 1).saturating_sub(MAX_CHAIN_LINES));
        chain.push(fingerprint(line.uuid.text()));
        Some(node)
    }
}

fn is_notification(text: &str) -> bool {
    text.trim_start().starts_with("<task-notification>")
}

fn opening(line: &Line, text: &str, out: &Emitter) -> Prompt {
    let about = out
        .about_run(line.version.name(), line.cwd.text())
        .with(Attribute::Branch, out.policy.place(line.git_branch.text()));
    Prompt { seed: line.uuid.name(), time: line.time(), text: out.policy.text(Kind::Prompts, text), about }
}
