//! Puts each turn of a child under the call that caused it. The child never names that call: only the parent's
//! lines do, and they may come before or after the child's.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calls::Call;
use super::item::Item;
use super::line::{Payload, text_of};
use super::rollout::{At, RolloutReader};
use super::{DEFAULT_ROLE, output};
use crate::agents::lenient::Raw;
use crate::agents::{Advice, Emitter, Marks, Step, Urgency};
use crate::model::attribute::{Attribute, Name, name};
use crate::model::content::{Kind, Text};
use crate::model::event::{Ending, ErrorType, Event, NodeId};
use crate::model::time::Time;

/// How far apart two files' lines about one moment can be.
const SKEW: Duration = Duration::from_secs(1);
/// A child's turn begins within this time of its call.
const START_TIME: Duration = Duration::from_secs(5);
const MISSING_ROLLOUT: Advice =
    "a Codex subagent's rollout is missing, so its work is not traced; give the whole sessions folder";

type LinkKey = (Name, NodeId);

/// A call that has reached a child, and stays open for the turn that it starts there.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Link {
    run: NodeId,
    started: Time,
    /// A spawn is sure to start a turn. A later message to a child that is at work joins its open turn.
    is_spawn: bool,
    role: Option<Name>,
    /// What the parent was told of that turn, in case the child's file is missing.
    ending: Option<Ending>,
    report: Option<Text>,
    ended: Option<Time>,
}

pub enum Parent {
    /// The turn is a run of its own.
    None,
    Link(LinkKey),
    /// The parent's turn, and its run, where no call is known.
    Turn(NodeId, NodeId),
}

impl RolloutReader {
    fn links_to<'a>(&'a self, child: &Name) -> impl DoubleEndedIterator<Item = (&'a LinkKey, &'a Link)> + use<'a> {
        self.links.range((child.clone(), NodeId(0))..=(child.clone(), NodeId(u64::MAX)))
    }

    /// Where the turn that begins at this line belongs, or the step that puts the line off until that is known.
    pub(super) fn parent_of_turn(&self, at: At) -> Result<Parent, Step> {
        let At { thread: key, time, context } = at;
        if key.is_empty() {
            let mut spawns = self.stale_links(time).filter(|(_, link)| link.is_spawn).peekable();
            let wait = (spawns.peek().is_some() && !context.is_overdue()).then_some(Step::Wait);
            return spawns.find_map(|((child, _), _)| context.after(child)).or(wait).map_or(Ok(Parent::None), Err);
        }
        let Some(thread) = self.threads.get(key) else { return Ok(Parent::None) };
        let spawn = self.links_to(key).next().filter(|(_, link)| link.is_spawn && link.started <= time + SKEW);
        if let Some((link, _)) = spawn.or_else(|| self.links_to(key).rfind(|(_, link)| link.started <= time)) {
            return Ok(Parent::Link(link.clone()));
        }
        let parent = thread.parent.as_ref().and_then(|parent| self.turns.get(parent));
        let nodes = parent.filter(|turn| turn.started <= time + SKEW && !turn.has_answered).and_then(|turn| turn.nodes);
        let may_be_called =
            !thread.has_no_call && self.delegating.values().next().is_some_and(|call| *call <= time + SKEW);
        let is_parent_behind = context.until.is_none_or(|until| until <= time + SKEW)
            || parent.is_some_and(|turn| turn.latest <= time && turn.nodes.is_some() && turn.started <= time);
        match nodes {
            Some((agent, run)) if thread.has_no_call => Ok(Parent::Turn(agent, run)),
            _ if may_be_called && context.urgency < Urgency::LastChance => Err(Step::Defer),
            _ if is_parent_behind && !context.is_overdue() => Err(Step::Defer),
            Some((agent, run)) => Ok(Parent::Turn(agent, run)),
            None => Ok(Parent::None),
        }
    }

    /// Gives the subagent's node and its run's.
    pub(super) fn start_subagent(
        &mut self,
        at: At,
        parent: Parent,
        turn: &Name,
        out: &mut Emitter,
    ) -> Option<(NodeId, NodeId)> {
        let thread = self.threads.get(at.thread)?;
        let (role, provider, has_no_call) = (thread.role.clone(), thread.provider.clone(), thread.has_no_call);
        let (call, run) = match parent {
            Parent::None => return None,
            Parent::Link(key) => (key.1, self.links.remove(&key)?.run),
            Parent::Turn(agent, run) => {
                let call = self.last_node.advance();
                let tool = if has_no_call { role.clone() } else { "spawn_agent".into() };
                out.emit(Event::CallInferred { call, agent, tool, seed: format!("{}\0{turn}", at.thread).into() });
                self.hold(run);
                (call, run)
            }
        };
        let agent = self.last_node.advance();
        out.emit(Event::SubagentStarted { agent, call, name: role, sole: true });
        out.emit(Event::Identified { node: agent, id: at.thread.clone() });
        out.emit(Event::AllCallsVisible { agent });
        out.describe(agent, Attribute::Provider, provider);
        out.emit(Event::Backgrounded { agent });
        out.emit(Event::Ended { node: call });
        Some((agent, run))
    }

    pub(super) fn link(&mut self, at: At, call: &Call, child: Name, out: &mut Emitter) {
        let Some((_, run)) = self.turns.get(at.thread).and_then(|turn| turn.nodes) else { return };
        out.settle(call.node, Ending::Ok);
        out.emit(Event::Backgrounded { agent: call.node });
        let is_spawn = &*call.tool == "spawn_agent";
        let link = Link { run, started: call.started, is_spawn, role: call.role.clone(), ..Link::default() };
        self.links.insert((child, call.node), link);
        self.hold(run);
    }

    /// A line of the newer agent tools about a child.
    pub(super) fn activity(&mut self, at: At, item: &Item, out: &mut Emitter) -> Step {
        let Some((child, id)) = item.receiver().zip(item.id.name()) else { return Step::Ignored };
        match item.activity.text() {
            "completed" => self.note_ending(&child, at.time, Ending::Ok, None),
            "interrupted" => self.note_ending(&child, at.time, Ending::Interrupted, None),
            _ if self.calls.get(&(at.thread.clone(), id.clone())).is_some_and(Call::delegates) => {
                let Some(call) = self.take_call(at.thread, Some(id)) else { return Step::Ignored };
                self.link(at, &call, child, out);
            }
            _ => return Step::Ignored,
        }
        Step::Used
    }

    /// Reads the output of one of the older agent tools. Gives whether the call now waits for a child's turn.
    pub(super) fn agent_tool_result(&mut self, at: At, call: &Call, result: &Marks, out: &mut Emitter) -> bool {
        for (child, status) in result.object("status").entries().filter(|_| &*call.tool == "wait_agent") {
            self.note_status(&name(&child), at.time, status, out);
        }
        if let Some(child) = call.target.as_ref().filter(|_| &*call.tool == "close_agent") {
            self.note_status(child, at.time, result.raw("previous_status").or(result.raw("status")), out);
            self.note_ending(child, at.time, Ending::Interrupted, None);
        }
        let spawned = result.get::<Cow<str>>("agent_id").name();
        let child = spawned.or(call.target.clone().filter(|_| result.has("submission_id")));
        child.map(|child| self.link(at, call, child, out)).is_some()
    }

    /// The message by which the older agent tools tell a parent that a child has ended.
    pub(super) fn notification(&mut self, at: At, text: &str, out: &mut Emitter) -> Step {
        let json = text.strip_prefix("<subagent_notification>").and_then(|rest| rest.rsplit_once("</"));
        let said = Marks::of(json.unwrap_or_default().0);
        let Some(child) = said.raw("agent_id").or(said.raw("agent_path")) else { return Step::Ignored };
        self.note_status(&name(&text_of(Some(child))), at.time, said.raw("status"), out);
        Step::Used
    }

    /// A message from another agent. Its words are encrypted, unless it is a child's answer.
    pub(super) fn mail(&mut self, at: At, payload: &Payload, out: &mut Emitter) -> Step {
        let text = text_of(payload.content);
        if text.starts_with("Message Type: NEW_TASK") {
            return self.prompt(at, text.split_once("Payload:\n").map_or("", |(_, task)| task), out);
        }
        let Some((agent, _)) = self.turns.get(at.thread).and_then(|turn| turn.nodes) else { return Step::Ignored };
        out.emit(Event::Ready { agent });
        Step::Used
    }

    fn note_status(&mut self, child: &Name, time: Time, status: Raw, out: &mut Emitter) {
        let (status, message) = output::status_of(status);
        match &*status {
            "completed" if message.is_empty() => self.note_ending(child, time, Ending::Unknown, None),
            "completed" => self.note_ending(child, time, Ending::Ok, out.policy.text(Kind::Text, &message)),
            "errored" if message != "Interrupted" => {
                self.note_ending(child, time, out.error(ErrorType::Api, &message), None)
            }
            "errored" | "interrupted" | "shutdown" => self.note_ending(child, time, Ending::Interrupted, None),
            _ => {}
        }
    }

    /// The first word on a child's latest turn stands.
    fn note_ending(&mut self, child: &Name, time: Time, ending: Ending, report: Option<Text>) {
        let latest = self.links_to(child).next_back().filter(|(_, link)| link.ending.is_none());
        if let Some(link) = latest.map(|(key, _)| key.clone()).and_then(|key| self.links.get_mut(&key)) {
            (link.ending, link.report, link.ended) = (Some(ending), report, Some(time));
        }
    }

    /// A prompt in the middle of a child's turn shows that the call which sent it starts no turn.
    pub(super) fn drop_steering_link(&mut self, at: At, out: &mut Emitter) {
        let link = self.links_to(at.thread).next().filter(|(_, link)| !link.is_spawn && link.started <= at.time);
        self.drop_links(link.map(|(key, _)| key.clone()).into_iter().collect(), out);
    }

    /// The links that hold a run open although their turns should have begun by `now`.
    pub(super) fn stale_links(&self, now: Time) -> impl Iterator<Item = (&LinkKey, &Link)> {
        self.links.iter().filter(move |((child, _), link)| {
            link.started + START_TIME <= now
                && self.runs.get(&link.run).is_none_or(|run| run.is_closed)
                && !self.turns.contains_key(child)
        })
    }

    pub(super) fn drop_stale_links(&mut self, now: Time, out: &mut Emitter) {
        self.drop_links(self.stale_links(now).map(|(key, _)| key.clone()).collect(), out);
    }

    /// Ends calls whose turns never came. A child with no file gets a span from what its parent knows.
    pub(super) fn drop_links(&mut self, keys: Vec<LinkKey>, out: &mut Emitter) {
        for key in keys {
            let Some(link) = self.links.remove(&key) else { continue };
            let (child, call) = key;
            if link.is_spawn || !self.threads.contains_key(&child) && link.ending.is_some() {
                let agent = self.last_node.advance();
                if !self.threads.contains_key(&child) {
                    out.advise(MISSING_ROLLOUT);
                }
                out.at(link.ended.unwrap_or(link.started));
                let name = link.role.unwrap_or_else(|| DEFAULT_ROLE.into());
                out.emit(Event::SubagentStarted { agent, call, name, sole: true });
                out.emit(Event::Identified { node: agent, id: child });
                out.emit(Event::Backgrounded { agent });
                if link.report.is_some() {
                    out.emit(Event::Reported { agent, answer: link.report });
                }
                out.finish(agent, link.ending.unwrap_or(Ending::Unknown));
            }
            out.emit(Event::Ended { node: call });
            self.release(link.run, out);
        }
    }
}
