//! Ties subagents' own files to their calls, and chooses which file is read next.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calls::{Call, Returned};
use super::layout::Lead;
use super::transcript::TranscriptReader;
use crate::agents::{Emitter, Step, Timeout};
use crate::model::attribute::{Attribute, Name};
use crate::model::content::Text;
use crate::model::event::{Ending, Event, NodeId};
use crate::model::time::Time;

/// A subagent's first line can be stamped a little before its call's.
const CLOCK_SLACK: Duration = Duration::from_secs(1);
/// How long the main file may lag behind a subagent's file.
const MAIN_FILE_LAG: Duration = Duration::from_secs(5);

/// Where a subagent's lines come from, and how far they have been read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Feed {
    /// Hashes of its latest line ids, for a chain that is inline in the main file.
    pub chain: Vec<u64>,
    pub from_progress: bool,
    pub has_file: bool,
    /// No call names it, so only its own lines can end it.
    pub adopted: bool,
    /// A further prompt in its file is part of this invocation only if it is no later than this.
    pub until: Time,
    /// Such a prompt is the next line of its file.
    #[serde(skip)]
    pub held_back: bool,
    /// Its file has nothing more to give for now.
    #[serde(skip)]
    pub exhausted: bool,
}

impl Feed {
    pub fn is_in_main_file(&self) -> bool {
        self.from_progress || !self.chain.is_empty()
    }
}

impl TranscriptReader {
    /// Begins a round of reading. `leads` are the files with unread messages that are not [`Self::is_reading`].
    pub fn introduce(&mut self, mut leads: Vec<Lead>) {
        leads.retain(|lead| !self.session.past(&lead.id).is_some_and(|past| past.doubled));
        leads.sort_by(|a, b| (a.time, &a.id).cmp(&(b.time, &b.id)));
        self.leads = leads;
        for spawn in self.session.agents.values_mut().filter_map(|agent| agent.spawn.as_mut()) {
            spawn.feed.exhausted = false;
        }
    }

    pub fn is_reading(&self, id: &str) -> bool {
        self.session.subagent(id).is_some()
    }

    /// A subagent's file is missing, is read to its end, or has a line that must wait.
    pub fn exhaust(&mut self, id: &str, out: &mut Emitter) {
        let Some(node) = self.session.subagent(id) else { return };
        let Some(agent) = self.session.agents.get_mut(&node) else { return };
        let done = agent.own.is_some() && !agent.tentative;
        let Some(spawn) = &mut agent.spawn else { return };
        spawn.feed.exhausted = true;
        if done && spawn.feed.adopted {
            self.session.end_subagent(node, out);
        }
    }

    /// For when the main file has nothing more to give: the subagent whose file to read next.
    pub fn next_file(&mut self, now: Time, silence: Option<Timeout>, out: &mut Emitter) -> Option<Name> {
        let is_final = silence == Some(Timeout::Final);
        let horizon = if is_final { Time::MAX } else { self.horizon };
        self.next_open_file(horizon, is_final, out).or_else(|| {
            let is_due = |lead: &Lead| match lead.standalone {
                Some(_) => lead.time <= horizon || lead.written + MAIN_FILE_LAG <= now,
                None => lead.time <= horizon && silence.is_some(),
            };
            self.adopt(is_due, out)
        })
    }

    /// Has everything that happened before `time` read, ahead of a line that may end a run.
    pub(super) fn catch_up(&mut self, time: Time, out: &mut Emitter) -> Option<Step> {
        let file = self.next_open_file(time, true, out).or_else(|| self.adopt(|lead| lead.time < time, out));
        file.map(Step::ReadFirst)
    }

    pub(super) fn next_open_file(&mut self, until: Time, guess: bool, out: &mut Emitter) -> Option<Name> {
        let unread = |reader: &mut Self| {
            let agents: Vec<NodeId> = reader.session.agents.keys().copied().collect();
            agents.into_iter().find_map(|agent| reader.unread_file(agent, until))
        };
        unread(self).or_else(|| {
            // Each open file is read to its end, so a call that is still open is truly waiting.
            let callers: Vec<NodeId> =
                self.session.agents.keys().copied().take_while(|_| !self.leads.is_empty()).collect();
            for caller in callers {
                self.link_open_calls(caller, guess, out);
            }
            unread(self)
        })
    }

    fn unread_file(&mut self, node: NodeId, until: Time) -> Option<Name> {
        let agent = self.session.agents.get_mut(&node)?;
        let feed = &mut agent.spawn.as_mut()?.feed;
        feed.exhausted &= !(feed.held_back && until > feed.until);
        feed.until = feed.until.max(until);
        agent.id.clone().filter(|_| !feed.exhausted && !feed.is_in_main_file())
    }

    /// What must happen before a subagent can end at `time`.
    pub(super) fn before_ending(&mut self, node: NodeId, time: Time, overdue: bool, out: &mut Emitter) -> Option<Step> {
        let mut ending = vec![node];
        while let Some(agent) = ending.pop() {
            if let Some(id) = self.unread_file(agent, time) {
                return Some(Step::ReadFirst(id));
            }
            self.link_open_calls(agent, true, out);
            ending.extend(
                self.session
                    .agents
                    .get(&agent)
                    .into_iter()
                    .flat_map(|agent| &agent.calls)
                    .filter_map(|call| call.subagent),
            );
        }
        let agent = self.session.agents.get(&node)?;
        let finished = agent.own.is_some() && !agent.tentative || agent.spawn.as_ref()?.feed.is_in_main_file();
        (!finished && !overdue).then_some(Step::Wait)
    }

    /// What must happen before the result of a call that may have run a subagent.
    pub(super) fn before_return(
        &mut self,
        caller: NodeId,
        call: &Call,
        returned: &Returned,
        time: Time,
        overdue: bool,
        out: &mut Emitter,
    ) -> Option<Step> {
        let subagent = call.subagent.or_else(|| {
            let lead = match &returned.agent_id {
                Some(id) if returned.delegated => {
                    return Some(self.start_named((caller, call.node), id, returned.agent_type.clone(), out));
                }
                _ => self
                    .leads
                    .iter()
                    .position(|lead| lead.time <= time + CLOCK_SLACK && self.fit(lead, caller, call) > Fit::None),
            };
            Some(self.link((caller, call.node), lead?, out))
        });
        match subagent {
            Some(_) if returned.background => None,
            Some(subagent) => self.before_ending(subagent, time, overdue, out),
            None => (call.delegates() && !overdue).then_some(Step::Wait),
        }
    }

    pub(super) fn start_named(
        &mut self,
        call: (NodeId, NodeId),
        id: &Name,
        kind: Option<Name>,
        out: &mut Emitter,
    ) -> NodeId {
        match self.leads.iter().position(|lead| lead.id == *id) {
            Some(lead) => self.link(call, lead, out),
            None => self.session.start_subagent(call, Some(id.clone()), kind, out),
        }
    }

    fn link(&mut self, call: (NodeId, NodeId), lead: usize, out: &mut Emitter) -> NodeId {
        let lead = self.leads.remove(lead);
        let agent = self.session.start_subagent(call, Some(lead.id), lead.kind, out);
        if let Some(spawn) = self.session.spawn_mut(agent) {
            spawn.feed.has_file = true;
        }
        agent
    }

    /// Links an agent's unanswered calls to files. Unless it may `guess`, only where there is no doubt.
    fn link_open_calls(&mut self, caller: NodeId, guess: bool, out: &mut Emitter) {
        let calls = self.session.agents.get(&caller).into_iter().flat_map(|agent| &agent.calls);
        let waiting: Vec<Call> = calls.filter(|call| call.may_delegate() && call.subagent.is_none()).cloned().collect();
        for call in &waiting {
            let fits: Vec<Fit> = self.leads.iter().map(|lead| self.fit(lead, caller, call)).collect();
            let best = fits.iter().copied().max().unwrap_or(Fit::None);
            let certain = best == Fit::Id
                || best == Fit::Prompt && fits.iter().filter(|fit| **fit == best).count() == 1 && !self.has_twin(call);
            if let Some(lead) =
                fits.iter().position(|fit| *fit == best).filter(|_| certain || guess && best > Fit::None)
            {
                self.link((caller, call.node), lead, out);
            }
        }
    }

    fn has_twin(&self, call: &Call) -> bool {
        let mut calls = self.session.agents.values().flat_map(|agent| &agent.calls);
        calls.any(|other| other.node != call.node && other.subagent.is_none() && other.prompt == call.prompt)
    }

    fn fit(&self, lead: &Lead, caller: NodeId, call: &Call) -> Fit {
        let caller_id = self.session.agents.get(&caller).and_then(|agent| agent.id.as_ref());
        let other_parent = lead.parent.is_some() && lead.parent.as_ref() != caller_id;
        if other_parent || lead.standalone.is_some() || lead.time + CLOCK_SLACK < call.time {
            return Fit::None;
        }
        match &lead.call_id {
            Some(id) if Some(id) == call.id.as_ref() => Fit::Id,
            None if lead.prompt.is_some() && lead.prompt == call.prompt => Fit::Prompt,
            None if &*call.tool == "Skill" && !lead.may_be_warm_up && lead.description.is_none() => Fit::Time,
            _ => Fit::None,
        }
    }

    /// Puts a file that no call names under an inferred call, in the run that was going on when it began.
    fn adopt(&mut self, is_due: impl Fn(&Lead) -> bool, out: &mut Emitter) -> Option<Name> {
        let session = &self.session;
        self.leads.retain(|lead| {
            session.subagent(&lead.id).is_none() && !session.past(&lead.id).is_some_and(|past| past.doubled)
        });
        let place = self.leads.iter().position(|lead| is_due(lead) && !lead.may_be_warm_up)?;
        let Lead { id, time, first_line, standalone, description, parent, .. } = self.leads[place].clone();
        self.start_command(out);
        out.emit(Event::At(time));
        let parent = parent.and_then(|parent| self.session.subagent(&parent));
        let run = self.session.runs.iter().rev().find(|(_, run)| run.start <= time).map(|(run, _)| *run);
        let caller = parent.or(run).unwrap_or_else(|| {
            let run = self.session.start_run(first_line.clone(), time, true, out);
            self.session.judge(run, Some(Ending::Ok), out);
            run
        });
        let seed = format!("{id}\0{}", first_line.as_deref().unwrap_or_default());
        let call = self.session.infer_call(caller, standalone.unwrap_or("Agent"), None, Some(seed.into()), out);
        out.describe(call, Attribute::Summary, description.as_ref().map(Text::summary));
        out.emit(Event::Briefed { call, description, prompt: None });
        let agent = self.link((caller, call), place, out);
        if standalone != Some("Skill") {
            self.session.send_to_background(agent, out);
        }
        if let Some(spawn) = self.session.spawn_mut(agent) {
            (spawn.feed.adopted, spawn.feed.until) = (true, Time::MAX);
        }
        Some(id)
    }
}

/// How well a file fits a call, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    None,
    /// A forked skill's file says nothing of its call, but began while that was open.
    Time,
    Prompt,
    Id,
}
