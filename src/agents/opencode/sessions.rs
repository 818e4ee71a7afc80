//! A session and the sessions below it. A turn is a prompt with the replies to it: a run in the root session, and a
//! subagent in the others. Nothing marks a turn's end, so it ends when no reply has followed its last for a moment.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::NAME;
use super::replies::Reply;
use super::tools::Call;
use crate::agents::{Emitter, Timeout};
use crate::model::attribute::{Attributes, Name};
use crate::model::event::{Ending, Event, NodeId};
use crate::model::table::{Table, Tables};
use crate::model::time::Time;

/// How long no reply has to follow for a turn to end.
const PAUSE: Duration = crate::agents::BRIEF_SILENCE;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sessions {
    pub last_node: NodeId,
    /// By session, oldest first. A session has several while prompts are queued.
    pub turns: Table<(Name, NodeId), Turn>,
    /// How many turns are open in each run.
    runs: Table<NodeId, u64>,
    /// The model call that each session has open.
    pub replies: Table<Name, Reply>,
    /// The tool calls of those, by session and part id.
    pub calls: Table<(Name, Name), Call>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Turn {
    pub run: NodeId,
    pub has_prompt: bool,
    pub has_reply: bool,
    /// How it ends if no further reply comes, and since when.
    pub ending: Option<(Ending, Time)>,
    /// OpenCode does not go on from this ending by itself.
    pub is_final: bool,
}

/// The session and the time of the record at hand.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub session: &'a Name,
    pub time: Time,
}

impl Sessions {
    pub fn turns_of(&self, session: &Name) -> impl DoubleEndedIterator<Item = (NodeId, &Turn)> + use<'_> {
        let turns = self.turns.range((session.clone(), NodeId(0))..=(session.clone(), NodeId(u64::MAX)));
        turns.map(|((_, agent), turn)| (*agent, turn))
    }

    pub fn latest_turn(&self, session: &Name) -> Option<(NodeId, &Turn)> {
        self.turns_of(session).next_back()
    }

    pub fn turn_mut(&mut self, session: &Name, agent: NodeId) -> Option<&mut Turn> {
        self.turns.get_mut(&(session.clone(), agent))
    }

    /// `message` is the id of its first message.
    pub fn start_run(
        &mut self,
        session: &Name,
        message: &str,
        about: &Attributes,
        mid_run: bool,
        out: &mut Emitter,
    ) -> NodeId {
        let agent = self.last_node.advance();
        let seed = Some(format!("{session}\0{message}").into());
        out.emit(Event::RunStarted { agent, name: NAME.into(), seed, mid_run });
        out.describe_all(agent, about);
        self.add_turn(session, agent, agent);
        agent
    }

    pub fn start_subagent(
        &mut self,
        session: &Name,
        call: NodeId,
        run: NodeId,
        name: Name,
        out: &mut Emitter,
    ) -> NodeId {
        self.end_settled_turns(session, out);
        let agent = self.last_node.advance();
        out.emit(Event::SubagentStarted { agent, call, name, sole: true });
        out.emit(Event::Identified { node: agent, id: session.clone() });
        self.add_turn(session, agent, run);
        agent
    }

    fn add_turn(&mut self, session: &Name, agent: NodeId, run: NodeId) {
        self.turns.insert((session.clone(), agent), Turn { run, ..Turn::default() });
        self.runs.insert(run, self.runs.get(&run).map_or(1, |open| open + 1));
    }

    /// Ends a turn as its last reply says, or else as `otherwise`. Its run ends with the last of its turns.
    pub fn end_turn(&mut self, session: &Name, agent: NodeId, otherwise: Ending, out: &mut Emitter) {
        let Some(turn) = self.turns.remove(&(session.clone(), agent)) else { return };
        let ending = turn.ending.map_or(otherwise, |(ending, _)| ending);
        if self.replies.get(session).is_some_and(|reply| reply.agent == Some(agent)) {
            self.drop_reply(session, &ending, out);
        }
        out.emit(Event::OutcomeSet { node: agent, ending: Some(ending) });
        if agent != turn.run {
            out.emit(Event::Ended { node: agent });
        }
        match self.runs.remove(&turn.run) {
            Some(open @ 2..) => _ = self.runs.insert(turn.run, open - 1),
            _ => out.emit(Event::Ended { node: turn.run }),
        }
    }

    /// Ends the session's turns that have had their last reply.
    pub fn end_settled_turns(&mut self, session: &Name, out: &mut Emitter) {
        let settled = self.turns_of(session).filter(|(_, turn)| turn.ending.is_some());
        for agent in settled.map(|(agent, _)| agent).collect::<Vec<NodeId>>() {
            self.end_turn(session, agent, Ending::Unknown, out);
        }
    }

    /// For when no message waits for a reply: ends a run that nothing else can wake.
    pub fn end_run_if_final(&mut self, session: &Name, out: &mut Emitter) {
        let alone = self.latest_turn(session).filter(|(agent, turn)| turn.is_final && self.runs.get(agent) == Some(&1));
        if let Some((agent, _)) = alone {
            self.end_turn(session, agent, Ending::Unknown, out);
        }
    }

    /// A root stays open while a background subagent is at work, whose result wakes it.
    fn paused_turns(&self, now: Time) -> impl Iterator<Item = (Name, NodeId)> {
        let is_paused = move |turn: &Turn| turn.ending.as_ref().is_some_and(|(_, since)| *since + PAUSE <= now);
        let waits = |agent: &NodeId| self.runs.get(agent).is_some_and(|open| *open > 1);
        self.turns.iter().filter(move |((_, agent), turn)| is_paused(turn) && !waits(agent)).map(|(key, _)| key.clone())
    }

    pub fn end_paused_turns(&mut self, now: Time, out: &mut Emitter) {
        // The subagents' ends free their roots.
        for _ in 0..2 {
            for (session, agent) in self.paused_turns(now).collect::<Vec<_>>() {
                self.end_turn(&session, agent, Ending::Unknown, out);
            }
        }
    }

    pub fn tables(&mut self) -> Tables<'_> {
        vec![
            ("turns", &mut self.turns),
            ("runs", &mut self.runs),
            ("replies", &mut self.replies),
            ("calls", &mut self.calls),
        ]
    }

    pub fn poll_timeout(&self) -> Option<Timeout> {
        let brief = self.paused_turns(Time::MAX).next().map(|_| Timeout::Brief);
        brief.or((!self.turns.is_empty()).then_some(Timeout::Final))
    }

    pub fn handle_timeout(&mut self, timeout: Timeout, out: &mut Emitter) {
        self.end_paused_turns(Time::MAX, out);
        if timeout < Timeout::Final {
            return;
        }
        // What was at work gets no outcome here, and so is incomplete.
        let is_asking = self.calls.values().any(|call| call.asks_person && !call.is_done);
        while let Some(((_, node), turn)) = self.turns.pop_first() {
            let is_unknown = is_asking || !turn.has_reply;
            let ending = turn.ending.map(|(ending, _)| ending).or(is_unknown.then_some(Ending::Unknown));
            out.emit(Event::OutcomeSet { node, ending });
        }
        while let Some((node, _)) = self.runs.pop_first() {
            out.emit(Event::Ended { node });
        }
        while self.replies.pop_first().is_some() || self.calls.pop_first().is_some() {}
    }
}
