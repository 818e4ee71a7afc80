//! The open runs, agents and calls of one conversation, and when each ends.

use serde::{Deserialize, Serialize};

use super::calls::Call;
use super::index::{Indexed, Key, Keyed};
use super::notes;
use super::provider::Provider;
use super::server_tools::ServerTools;
use super::totals::Totals;
use crate::agents::{Emitter, Timeout};
use crate::model::attribute::{Attribute, Attributes, Name, clip, name};
use crate::model::event::{Ending, ErrorType, Event, NodeId, Note};
use crate::model::table::{Queue, Table, Tables};
use crate::model::time::Time;

const MAIN_AGENT: &str = "claude-code";
const DEFAULT_AGENT_TYPE: &str = "general-purpose";
const MAX_PAST_SUBAGENTS: usize = 128;
const MAX_UNANSWERED_CALLS: usize = 32;
const MAX_EARLY_NOTES: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    pub next: NodeId,
    /// Main agents and subagents, oldest first.
    pub agents: Indexed<Agent>,
    /// The open calls of all those agents.
    pub calls: Indexed<Call>,
    pub runs: Table<NodeId, Run>,
    /// The run that the main agent's lines belong to.
    pub turn: Option<NodeId>,
    /// Notifications that no model call of the main agent has seen, oldest first.
    pub unread: Vec<UnreadNotification>,
    pub past: Queue<PastSubagent>,
    pub unanswered: Queue<UnansweredCall>,
    /// What happened between runs, for the next one.
    pub early_notes: Vec<(Note, Attributes)>,
    pub totals: Totals,
    pub provider: Provider,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub start: Time,
    pub open_subagents: usize,
    /// Notifications that have not begun a turn.
    #[serde(rename = "wakes_owed")]
    pub pending_wakeups: usize,
    pub had_subagents: bool,

    /// Background shell commands. They keep the run open only for a while, since one may be a server. This field and
    /// those below it are only for transcripts.
    pub open_shells: usize,
    /// A line is due that says that the turn is over.
    pub awaits_turn_end: bool,
    pub is_turn_over: bool,
    /// How its agents end if they are still at work, now that their process has left.
    pub cut_off: Option<Ending>,
    pub is_process_gone: bool,
}

/// A call that ended with no result, which may still come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnansweredCall {
    id: Name,
    pub run: NodeId,
    pub agent_type: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnreadNotification {
    pub run: NodeId,
    /// It came before the main agent's next model call began.
    pub in_time: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Agent {
    pub run: NodeId,
    pub kind: Name,
    pub id: Option<Name>,
    pub spawn: Option<Spawn>,
    /// How it ends according to its own lines.
    pub own: Option<Ending>,
    /// How it ends according to its result or notification.
    pub told: Option<Ending>,
    /// Its last block is text with no stop reason, which may or may not be its answer.
    pub tentative: bool,
    pub message: Option<Name>,
    pub prompted: bool,
    /// The input has its own lines, and so all its model calls.
    #[serde(rename = "witnessed")]
    pub all_calls_visible: bool,
    pub server_tools: ServerTools,

    /// How it ends if nothing says otherwise. This field and those below it are only for transcripts.
    pub fallback: Option<Ending>,
    /// Its current message has tool calls, and, in `tool_ends_turn`, the result of one ends the turn.
    pub has_calls: bool,
    pub tool_ends_turn: bool,
    /// The times of its latest prompt and tool result, and of the line that gave it an error or interrupted it.
    pub prompted_at: Time,
    pub answered_at: Time,
    pub stopped_at: Time,
}

impl Agent {
    /// Its own error wins over what its caller was told, since a failed subagent can be reported as a success.
    pub fn ending(&self) -> Option<Ending> {
        match (&self.own, &self.told) {
            (Some(own @ Ending::Error(..)), _) | (Some(own @ Ending::Interrupted), Some(_)) => Some(own.clone()),
            (own, told) => told.clone().or(own.clone()),
        }
    }
}

impl Keyed for Agent {
    fn each_key(&self, mut visit: impl FnMut(Option<Key>)) {
        visit(self.id.as_deref().map(Key::Id));
        visit(Some(Key::InRun(self.run)));
        let Some(spawn) = &self.spawn else { return };
        visit(spawn.call_id.as_deref().map(Key::StartedBy));
        visit(spawn.label.as_deref().map(Key::Label));
        visit(spawn.in_workflow.then_some(Key::Under(spawn.call)));
        visit(spawn.teammate.as_deref().map(Key::Teammate));
        visit((!spawn.notified).then_some(Key::Working { has_spoken: self.message.is_some() }));
        spawn.feed.chain.iter().for_each(|line| visit(Some(Key::Chained(*line))));
    }
}

/// How a subagent was started, and how far its call has got.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spawn {
    pub caller: NodeId,
    pub call: NodeId,
    pub call_id: Option<Name>,
    /// The call that its stream lines name. A continued subagent's lines name the first one.
    pub label: Option<Name>,
    pub inferred: bool,
    pub background: bool,
    /// It has task lines, so a notification is due.
    pub announced: bool,
    pub notified: bool,
    pub returned: bool,
    /// The fingerprint of its description.
    pub description: u64,
    pub feed: super::link::LineSource,
    pub in_workflow: bool,
    /// Its name in its team.
    pub teammate: Option<Name>,
}

/// What is needed of an ended subagent if it is continued.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PastSubagent {
    pub id: Name,
    pub kind: Name,
    pub label: Option<Name>,
    pub run: NodeId,
    /// Its lines came from the main file, so its own file would only repeat them.
    #[serde(rename = "doubled")]
    pub skips_file: bool,
    pub call_id: Option<Name>,
    pub teammate: Option<Name>,
    /// It had no file, so progress lines that come late still count.
    pub lacks_file: bool,
    pub succeeded: bool,
}

impl Session {
    pub fn tables(&mut self) -> Tables<'_> {
        let Self { agents, calls, runs, past, unanswered, .. } = self;
        let (past, unanswered) = (past.rows(), unanswered.rows());
        vec![
            ("agents", agents.rows()),
            ("calls", calls.rows()),
            ("runs", runs),
            ("past", past),
            ("unanswered", unanswered),
        ]
    }

    /// Version 1 of both readers kept each agent's calls in a list inside that agent.
    pub fn upgrade(reader: &mut serde_json::Value, from: u32) {
        let Some(session) = reader.get_mut("session").and_then(|it| it.as_object_mut()).filter(|_| from < 2) else {
            return;
        };
        let mut calls = Vec::new();
        for (node, agent) in session.get_mut("agents").and_then(|it| it.as_object_mut()).into_iter().flatten() {
            let own = agent.get_mut("calls").and_then(|it| it.as_array_mut()).into_iter().flatten();
            for call in own.filter_map(|call| call.as_object_mut()) {
                call.insert("agent".into(), node.parse::<u64>().ok().into());
                calls.push(serde_json::json!([call.get("node"), call]));
            }
        }
        session.insert("calls".into(), calls.into());
    }

    pub fn start_run(&mut self, seed: Option<Name>, start: Time, mid_run: bool, out: &mut Emitter) -> NodeId {
        let run = self.next.advance();
        out.emit(Event::RunStarted { agent: run, name: MAIN_AGENT.into(), seed, mid_run });
        out.describe(run, Attribute::Provider, Some(self.provider.name()));
        for (note, attributes) in self.early_notes.drain(..) {
            out.emit(Event::Noted { agent: run, note, attributes });
        }
        self.agents.insert(run, Agent { run, all_calls_visible: true, ..Agent::default() });
        self.runs.insert(run, Run { start, ..Run::default() });
        self.totals.runs += 1;
        run
    }

    /// Tells the open agents of a provider that has only now become known.
    pub fn describe_provider(&self, out: &mut Emitter) {
        for agent in self.agents.keys() {
            out.describe(*agent, Attribute::Provider, Some(self.provider.name()));
        }
    }

    /// Gives the reason for a failure that someone else reports, unless the agent's own lines have stated theirs.
    pub fn set_error_reason(&self, node: NodeId, reason: Option<&str>, out: &mut Emitter) {
        if self.agents.get(&node).is_some_and(|agent| !matches!(agent.own, Some(Ending::Error(..)))) {
            out.describe(node, Attribute::ErrorReason, reason.map(name));
        }
    }

    /// Whether its own lines have given it no ending yet.
    pub fn is_at_work(&self, agent: NodeId) -> bool {
        self.agents.get(&agent).is_some_and(|agent| agent.own.is_none())
    }

    /// A note goes to `agent`, or else to the next run.
    pub fn note(&mut self, agent: Option<NodeId>, note: Note, attributes: Attributes, out: &mut Emitter) {
        let at_work = agent.filter(|agent| self.is_at_work(*agent));
        if let Some(stopped) = at_work.filter(|_| notes::stops_agent(&attributes)) {
            self.set_own_ending(stopped, Some(Ending::Interrupted), out);
        }
        match agent {
            Some(agent) => out.emit(Event::Noted { agent, note, attributes }),
            None if self.early_notes.len() < MAX_EARLY_NOTES => self.early_notes.push((note, attributes)),
            None => {}
        }
    }

    pub fn start_subagent(
        &mut self,
        call: (NodeId, NodeId),
        id: Option<Name>,
        kind: Option<Name>,
        out: &mut Emitter,
    ) -> NodeId {
        self.start_agent(Spawn { caller: call.0, call: call.1, ..Spawn::default() }, id, kind, out)
    }

    pub fn start_agent(&mut self, mut spawn: Spawn, id: Option<Name>, kind: Option<Name>, out: &mut Emitter) -> NodeId {
        let Spawn { caller, call, in_workflow, .. } = spawn;
        let agent = self.next.advance();
        let past = id.as_deref().and_then(|id| self.past(id)).cloned();
        let run = self.agents.get(&caller).map(|caller| caller.run).unwrap_or_default();
        let mut asked_kind = None;
        if let Some(open) = self.calls.get_mut(&call).filter(|_| !in_workflow) {
            open.subagent = Some(agent);
            (spawn.call_id, spawn.inferred, asked_kind) = (open.id.clone(), open.inferred, open.agent_type.clone());
        }
        spawn.label = past.as_ref().and_then(|past| past.label.clone()).or(spawn.call_id.clone());
        spawn.teammate = past.as_ref().and_then(|past| past.teammate.clone());
        let kind = asked_kind.or(kind).or(past.map(|past| past.kind)).unwrap_or_else(|| DEFAULT_AGENT_TYPE.into());
        out.emit(Event::SubagentStarted { agent, call, name: kind.clone(), sole: !in_workflow });
        out.describe(agent, Attribute::Provider, Some(self.provider.name()));
        self.agents.insert(agent, Agent { run, kind, spawn: Some(spawn), ..Agent::default() });
        self.identify(agent, id, out);
        if let Some(run) = self.runs.get_mut(&run) {
            run.open_subagents += 1;
            run.had_subagents = true;
        }
        agent
    }

    pub fn identify(&mut self, node: NodeId, id: Option<Name>, out: &mut Emitter) {
        if let (Some(agent), Some(id)) = (self.agents.get_mut(&node).filter(|agent| agent.id.is_none()), id) {
            agent.id = Some(id.clone());
            out.emit(Event::Identified { node, id });
        }
    }

    pub fn send_to_background(&mut self, agent: NodeId, out: &mut Emitter) {
        if let Some(spawn) = self.spawn_mut(agent).filter(|spawn| !spawn.background) {
            spawn.background = true;
            out.emit(Event::Backgrounded { agent });
        }
    }

    pub fn spawn(&self, agent: NodeId) -> Option<&Spawn> {
        self.agents.get(&agent)?.spawn.as_ref()
    }

    pub fn spawn_mut(&mut self, agent: NodeId) -> Option<&mut Spawn> {
        self.agents.get_mut(&agent)?.spawn.as_mut()
    }

    /// The open subagent with this id in the input.
    pub fn subagent(&self, id: &str) -> Option<NodeId> {
        self.agents.newest(Key::Id(clip(id)))
    }

    pub fn past(&self, id: &str) -> Option<&PastSubagent> {
        self.past.iter().rev().find(|past| &*past.id == clip(id))
    }

    pub fn past_teammate(&self, name: &str) -> Option<&PastSubagent> {
        self.past.iter().rev().find(|past| past.teammate.as_deref() == Some(clip(name)))
    }

    pub fn unanswered(&self, id: &str) -> Option<&UnansweredCall> {
        self.unanswered.iter().rev().find(|call| &*call.id == clip(id))
    }

    /// Has the rest of a subagent's file ignored.
    pub fn pass_over(&mut self, id: &Name) {
        let (id, kind) = (id.clone(), DEFAULT_AGENT_TYPE.into());
        self.past.push(PastSubagent { id, kind, skips_file: true, ..PastSubagent::default() }, MAX_PAST_SUBAGENTS);
    }

    /// Sets how an agent ends according to its own lines; `None` while it is at work.
    pub fn set_own_ending(&mut self, node: NodeId, own: Option<Ending>, out: &mut Emitter) {
        let Some(agent) = self.agents.get_mut(&node) else { return };
        agent.tentative = false;
        if agent.own != own {
            describe_turn_limit(node, own.as_ref(), out);
            agent.own = own;
            out.emit(Event::OutcomeSet { node, ending: agent.ending() });
        }
    }

    /// Sets how a subagent ends according to its call's result or a notification. The first failure is kept, since it
    /// is the most exact, but an interruption replaces it.
    pub fn set_told_ending(&mut self, node: NodeId, told: Ending, out: &mut Emitter) {
        let Some(agent) = self.agents.get_mut(&node) else { return };
        if matches!(agent.told, None | Some(Ending::Ok)) || told == Ending::Interrupted {
            describe_turn_limit(node, Some(&told), out);
            agent.told = Some(told);
        }
        out.emit(Event::OutcomeSet { node, ending: agent.ending() });
    }

    pub fn notify(&mut self, run: NodeId) {
        if let Some(open) = self.runs.get_mut(&run) {
            open.pending_wakeups += 1;
            self.unread.push(UnreadNotification { run, in_time: false });
            self.unread.dedup();
        }
    }

    /// The main agent has all it needs for its next model call, which will see the notifications so far.
    pub fn main_is_ready(&mut self) {
        for unread in &mut self.unread {
            unread.in_time = true;
        }
        self.unread.dedup();
    }

    pub fn end_subagent(&mut self, node: NodeId, out: &mut Emitter) {
        let Some(spawn) = self.spawn(node).cloned() else { return };
        self.apply_fallback(node, out);
        out.emit(Event::Ended { node });
        self.forget(node);
        if spawn.returned || spawn.inferred {
            self.end_call(spawn.call, out);
        }
    }

    /// Gives an agent that is about to end with no outcome the one that its circumstances suggest, if any.
    pub fn apply_fallback(&self, node: NodeId, out: &mut Emitter) -> Option<Ending> {
        let agent = self.agents.get(&node).filter(|agent| agent.own.is_none() && agent.told.is_none())?;
        let cut_off = self.runs.get(&agent.run).and_then(|run| run.cut_off.clone());
        // A teammate may work where this input does not reach.
        let is_unseen = !agent.all_calls_visible && agent.spawn.as_ref().is_some_and(|spawn| spawn.teammate.is_some());
        let ending = match agent.fallback.clone().or(is_unseen.then_some(Ending::Unknown)) {
            Some(Ending::Unknown) if node == agent.run => cut_off.or(Some(Ending::Unknown)),
            fallback => fallback.or(cut_off),
        };
        // `Incomplete` is left for the tree to set, which then marks the run as incomplete too.
        let ending = ending.filter(|ending| *ending != Ending::Incomplete)?;
        out.emit(Event::OutcomeSet { node, ending: Some(ending.clone()) });
        Some(ending)
    }

    /// Drops a subagent that has ended, and the foreground subagents that end with it.
    pub fn forget(&mut self, node: NodeId) {
        let mut ending = vec![node];
        while let Some(node) = ending.pop() {
            let children = self.forget_calls(node).into_iter().filter_map(|call| call.subagent);
            let Some(agent) = self.agents.remove(&node) else { continue };
            let succeeded = agent.ending() == Some(Ending::Ok);
            ending.extend(children.filter(|child| self.spawn(*child).is_some_and(|spawn| !spawn.background)));
            if let Some(run) = self.runs.get_mut(&agent.run) {
                run.open_subagents = run.open_subagents.saturating_sub(1);
            }
            if let (Some(id), Some(spawn)) = (agent.id, agent.spawn) {
                let (skips_file, lacks_file) =
                    (spawn.feed.is_in_main_file(), !agent.all_calls_visible && !spawn.feed.has_file);
                let (Spawn { label, call_id, teammate, .. }, kind, run) = (spawn, agent.kind, agent.run);
                let past = PastSubagent { id, kind, label, run, skips_file, call_id, teammate, lacks_file, succeeded };
                self.past.push(past, MAX_PAST_SUBAGENTS);
            }
        }
    }

    fn forget_calls(&mut self, agent: NodeId) -> Vec<Call> {
        let calls: Vec<NodeId> = self.calls_of(agent).map(|call| call.node).collect();
        calls.iter().for_each(|call| self.note_unanswered(*call));
        calls.iter().filter_map(|call| self.calls.remove(call)).collect()
    }

    fn note_unanswered(&mut self, call: NodeId) {
        let Some(call) = self.calls.get(&call).filter(|call| !call.inferred) else { return };
        if let (Some(id), Some(agent)) = (call.id.clone(), self.agents.get(&call.agent)) {
            let call = UnansweredCall { id, run: agent.run, agent_type: call.agent_type.clone() };
            self.unanswered.push(call, MAX_UNANSWERED_CALLS);
        }
    }

    /// Ends the calls that the main agent left open. Background subagents go on.
    pub fn end_calls(&mut self, run: NodeId, out: &mut Emitter) {
        while let Some(call) = self.calls.newest(Key::CallOf(run)) {
            self.note_unanswered(call);
            self.end_call(call, out);
        }
    }

    pub fn end_turn(&mut self, run: NodeId, out: &mut Emitter) {
        self.end_calls(run, out);
        self.turn = self.turn.filter(|turn| *turn != run);
    }

    pub fn end_run(&mut self, run: NodeId, out: &mut Emitter) {
        let agents: Vec<NodeId> = self.agents.find(Key::InRun(run)).map(|(node, _)| node).collect();
        let concluded: Vec<Ending> = agents.iter().filter_map(|agent| self.apply_fallback(*agent, out)).collect();
        let is_left = self.runs.get(&run).is_some_and(|run| run.cut_off == Some(Ending::Interrupted));
        let has_answered = self.agents.get(&run).is_some_and(|main| main.own == Some(Ending::Ok));
        if is_left && has_answered && concluded.contains(&Ending::Interrupted) {
            self.set_own_ending(run, Some(Ending::Interrupted), out);
        }
        out.emit(Event::Ended { node: run });
        self.runs.remove(&run);
        for agent in agents {
            self.forget(agent);
        }
        self.unread.retain(|unread| unread.run != run);
        self.turn = self.turn.filter(|turn| *turn != run);
    }

    /// The shortest silence that ends a run.
    pub fn timeout_of(&self, run: NodeId) -> Timeout {
        let (Some(open), Some(main)) = (self.runs.get(&run), self.agents.get(&run)) else { return Timeout::Final };
        // Its notification will begin a turn once the main agent is done with another run's.
        let is_queued = || self.turn.is_some_and(|turn| turn != run && self.is_at_work(turn)) && self.has_unread(run);
        match main.own {
            _ if open.is_process_gone => Timeout::Brief,
            _ if open.open_subagents > 0 || is_queued() => Timeout::Final,
            None if !open.is_turn_over => Timeout::Final,
            Some(Ending::Ok) if main.tentative || open.awaits_turn_end || open.open_shells > 0 => Timeout::Long,
            _ => Timeout::Brief,
        }
    }

    pub fn has_unread(&self, run: NodeId) -> bool {
        self.unread.iter().any(|unread| unread.run == run)
    }

    pub fn poll_timeout(&self) -> Option<Timeout> {
        self.runs.keys().map(|run| self.timeout_of(*run)).min()
    }

    pub fn handle_timeout(&mut self, silence: Timeout, out: &mut Emitter) {
        let over: Vec<NodeId> = self.runs.keys().copied().filter(|run| self.timeout_of(*run) <= silence).collect();
        for run in over {
            self.end_run(run, out);
        }
    }

    /// For when the input says that a run's main agent is done.
    pub fn end_if_idle(&mut self, run: NodeId, out: &mut Emitter) {
        if self.timeout_of(run) < Timeout::Final && !self.has_unread(run) {
            self.end_run(run, out);
        }
    }
}

fn describe_turn_limit(node: NodeId, ending: Option<&Ending>, out: &mut Emitter) {
    if matches!(ending, Some(Ending::Error(ErrorType::MaxTurns, _))) {
        out.describe(node, Attribute::ErrorReason, Some(name("max_turns")));
    }
}
