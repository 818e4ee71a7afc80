//! Opens and closes the turns of a rollout, and ends a run when its last turn has.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calls::Script;
use super::line::Payload;
use super::replies::Reply;
use super::rollout::{At, RolloutReader, Thread};
use super::{NAME, output};
use crate::agents::{Emitter, Marks, Step};
use crate::model::attribute::{Attribute, Attributes, Name, name};
use crate::model::content::Kind;
use crate::model::event::{Ending, Event, NodeId, Note, Voice};
use crate::model::time::Time;

/// Copied history is written within this time of a file's first line.
const COPY_TIME: Duration = Duration::from_secs(1);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// Its open turns and links.
    pub open: u64,
    /// The turn at its root has closed.
    pub is_closed: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Turn {
    pub id: Name,
    pub started: Time,
    pub latest: Time,
    /// Its own node and its run's. A root has none until the model is involved, so that a mere command is no run.
    pub nodes: Option<(NodeId, NodeId)>,
    pub has_prompt: bool,
    /// The last thing in it is a prompt or a tool's output.
    pub awaits_reply: bool,
    /// The model has given its final answer.
    pub has_answered: bool,
    pub was_compacted: bool,
    pub error: Option<Ending>,
    /// When it was aborted. The commands that this killed are written afterwards.
    pub aborted: Option<Time>,
    pub reply: Option<Reply>,
    pub replies: u64,
    /// The `exec` calls that may still get items, oldest first.
    pub scripts: Vec<Script>,
}

impl Thread {
    /// Whether the turn that begins here is one of another thread, or one that was read before.
    fn is_copy(&self, turn: Option<&str>, time: Time) -> bool {
        let Some(until) = &self.copied_until else { return false };
        let is_uuid_v7 = |id: &&str| id.len() == 36 && id.as_bytes()[14] == b'7';
        match turn.filter(is_uuid_v7).zip(Some(&**until).filter(is_uuid_v7)) {
            // The first 13 characters are the time in milliseconds.
            Some((turn, until)) => turn == until || turn.as_bytes()[..13] < until.as_bytes()[..13],
            None => self.last_turn.is_none() && time <= self.created + COPY_TIME,
        }
    }
}

impl RolloutReader {
    pub(super) fn turn_started(&mut self, at: At, id: Option<Name>, out: &mut Emitter) -> Step {
        let Some(thread) = self.threads.get_mut(at.thread) else { return Step::Ignored };
        thread.has_turn_lines = true;
        self.begin_turn(at, id, out)
    }

    fn begin_turn(&mut self, at: At, id: Option<Name>, out: &mut Emitter) -> Step {
        let Some(thread) = self.threads.get_mut(at.thread) else { return Step::Ignored };
        thread.is_copying = thread.is_copy(id.as_deref(), at.time);
        if thread.is_copying {
            return Step::Ignored;
        }
        let parent = match self.parent_of_turn(at) {
            Ok(parent) => parent,
            Err(step) => return step,
        };
        if let Some(earlier) = self.turns.get(at.thread) {
            let ending =
                earlier.error.clone().unwrap_or(if earlier.has_answered { Ending::Ok } else { Ending::Interrupted });
            self.end_turn(at.thread, ending, out);
        }
        if at.thread.is_empty() {
            self.drop_stale_links(at.time, out);
        }
        let id = id.filter(|id| id.len() == 36).unwrap_or_else(|| name(&at.time.0.to_string()));
        if let Some(thread) = self.threads.get_mut(at.thread) {
            (thread.copied_until, thread.last_turn) = (None, Some(id.clone()));
        }
        let nodes = self.start_subagent(at, parent, &id, out);
        self.turns.insert(at.thread.clone(), Turn { id, started: at.time, latest: at.time, nodes, ..Turn::default() });
        Step::Used
    }

    /// The thread's turn and its node, for a line that shows the model at work. It opens what is not open yet.
    pub(super) fn working(&mut self, at: At, is_prompt: bool, out: &mut Emitter) -> Option<(&mut Turn, NodeId)> {
        if self.turns.get(at.thread).is_some_and(|turn| turn.aborted.is_some()) {
            self.end_turn(at.thread, Ending::Interrupted, out);
        }
        let is_new = !self.turns.contains_key(at.thread);
        if is_new {
            let id = name(&at.time.0.to_string());
            self.turns.insert(at.thread.clone(), Turn { id, started: at.time, ..Turn::default() });
        }
        let (turn, thread) = self.turns.get_mut(at.thread).zip(self.threads.get(at.thread))?;
        turn.latest = at.time;
        if turn.nodes.is_none() {
            let agent = self.last_node.advance();
            let seed = Some(format!("{}\0{}", thread.id, turn.id).into());
            out.at(turn.started);
            out.emit(Event::RunStarted { agent, name: NAME.into(), seed, mid_run: is_new && !is_prompt });
            out.describe_all(agent, &thread.about);
            out.describe(agent, Attribute::Provider, thread.provider.clone());
            if turn.was_compacted {
                out.emit(Event::Noted { agent, note: Note::Compaction, attributes: Attributes::default() });
            }
            out.at(at.time);
            self.runs.insert(agent, Run { open: 1, is_closed: false });
            turn.nodes = Some((agent, agent));
        }
        turn.nodes.map(|(agent, _)| (turn, agent))
    }

    /// The oldest versions have no other line that begins a turn.
    pub(super) fn user_message(&mut self, at: At, text: &str, out: &mut Emitter) -> Step {
        if self.threads.get(at.thread).is_some_and(|thread| !thread.has_turn_lines) {
            let step = self.begin_turn(at, None, out);
            if step != Step::Used {
                return step;
            }
        }
        if self.threads.get(at.thread).is_none_or(|thread| thread.is_copying) {
            return Step::Ignored;
        }
        self.prompt(at, text, out)
    }

    pub(super) fn prompt(&mut self, at: At, text: &str, out: &mut Emitter) -> Step {
        let Some((turn, agent)) = self.working(at, true, out) else { return Step::Ignored };
        let is_steering = std::mem::replace(&mut turn.has_prompt, true);
        (turn.awaits_reply, turn.has_answered) = (true, false);
        let content = out.policy.text(Kind::Prompts, text);
        out.emit(Event::ContentBlock { agent, voice: Voice::Prompt, content, response: None });
        if is_steering {
            self.drop_steering_link(at, out);
        }
        Step::Used
    }

    pub(super) fn compacted(&mut self, at: At, out: &mut Emitter) -> Step {
        let Some(turn) = self.turns.get_mut(at.thread) else { return Step::Ignored };
        turn.was_compacted = true;
        if let Some((agent, _)) = turn.nodes {
            out.emit(Event::Noted { agent, note: Note::Compaction, attributes: Attributes::default() });
            out.emit(Event::Ready { agent });
        }
        Step::Used
    }

    /// Some versions write a turn's error on a line of its own.
    pub(super) fn error(&mut self, at: At, out: &mut Emitter) -> Step {
        let line = Marks::of(at.context.json);
        let error = line.raw("payload").filter(|_| self.turns.contains_key(at.thread));
        let Some(error) = error else { return Step::Ignored };
        let Some((turn, agent)) = self.working(at, false, out) else { return Step::Ignored };
        turn.error = Some(output::failure(agent, error, out));
        Step::Used
    }

    pub(super) fn turn_complete(&mut self, at: At, payload: &Payload, out: &mut Emitter) -> Step {
        if let Some(error) = payload.error.filter(|_| Marks::of_value(payload.error).has("message"))
            && let Some((turn, agent)) = self.working(at, false, out)
        {
            turn.error = Some(output::failure(agent, error, out));
        }
        let Some((turn, thread)) = self.turns.get(at.thread).zip(self.threads.get(at.thread)) else {
            return Step::Ignored;
        };
        let ending = match &turn.error {
            Some(error) => error.clone(),
            None if !turn.awaits_reply || payload.last_agent_message.is_some() => Ending::Ok,
            None if thread.states_errors => Ending::Unknown,
            None => output::no_reply(out),
        };
        turn.nodes.inspect(|(node, _)| out.emit(Event::Active { node: *node }));
        self.end_turn(at.thread, ending, out);
        Step::Used
    }

    pub(super) fn turn_aborted(&mut self, at: At, out: &mut Emitter) -> Step {
        let Some(turn) = self.turns.get_mut(at.thread) else { return Step::Ignored };
        turn.aborted = Some(at.time);
        turn.nodes.inspect(|(node, _)| out.settle(*node, Ending::Interrupted));
        if !turn.awaits_commands() {
            self.end_turn(at.thread, Ending::Interrupted, out);
        }
        Step::Used
    }

    pub(super) fn end_turn(&mut self, thread: &Name, ending: Ending, out: &mut Emitter) {
        let Some(mut turn) = self.turns.remove(thread) else { return };
        let Some((agent, run)) = turn.nodes else { return };
        let ending = if turn.aborted.is_some() { Ending::Interrupted } else { ending };
        turn.end_reply(agent, self.threads.get(thread).and_then(|thread| thread.model.clone()), &ending, out);
        let left_over = if ending == Ending::Ok { Ending::Unknown } else { Ending::Interrupted };
        self.end_calls(thread, &turn, &left_over, out);
        out.emit(Event::OutcomeSet { node: agent, ending: Some(ending) });
        match self.runs.get_mut(&run) {
            Some(root) if agent == run => root.is_closed = true,
            _ => out.emit(Event::Ended { node: agent }),
        }
        self.release(run, out);
    }

    pub(super) fn hold(&mut self, run: NodeId) {
        self.runs.get_mut(&run).into_iter().for_each(|run| run.open += 1);
    }

    pub(super) fn release(&mut self, node: NodeId, out: &mut Emitter) {
        let Some(run) = self.runs.get_mut(&node) else { return };
        run.open = run.open.saturating_sub(1);
        if run.open == 0 {
            self.runs.remove(&node);
            out.emit(Event::Ended { node });
        }
    }

    pub(super) fn end_aborted_turns(&mut self, out: &mut Emitter) {
        let aborted = self.turns.iter().filter(|(_, turn)| turn.aborted.is_some());
        for thread in aborted.map(|(thread, _)| thread.clone()).collect::<Vec<Name>>() {
            self.end_turn(&thread, Ending::Interrupted, out);
        }
    }

    /// The input has ended. What was at work gets no outcome here, and so is incomplete.
    pub(super) fn cut_off(&mut self, out: &mut Emitter) {
        while let Some((thread, turn)) = self.turns.first_key_value() {
            let awaits_person = self.calls_of(thread).any(|(_, call)| call.asks_person);
            let answered = turn.has_answered.then_some(Ending::Ok).or(awaits_person.then_some(Ending::Unknown));
            match turn.error.clone().or(answered) {
                Some(ending) => self.end_turn(&thread.clone(), ending, out),
                None => _ = self.turns.pop_first(),
            }
        }
        self.drop_links(self.links.keys().cloned().collect(), out);
        while let Some((node, _)) = self.runs.pop_first() {
            out.emit(Event::Ended { node });
        }
        while self.calls.pop_first().is_some() || self.delegating.pop_first().is_some() {}
    }
}
