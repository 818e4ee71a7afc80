//! Ties subagents' own files to the calls that started them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calls::{Call, Returned, fingerprint};
use super::index::Key;
use super::layout::{FileKind, workflow_of};
use super::line::Line;
use super::session::Spawn;
use super::transcript::TranscriptReader;
use super::wording;
use crate::agents::lenient::{Flag, Str, decode, object};
use crate::agents::{Context, Emitter, LONG_SILENCE, Step, Timeout, Urgency};
use crate::model::attribute::{Attribute, Name, name};
use crate::model::content::{Kind, Policy, Text};
use crate::model::event::{Ending, Event, NodeId};
use crate::model::time::Time;

/// A subagent's first line can be stamped a little before its call's.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// Where a subagent's lines come from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LineSource {
    /// Hashes of its latest line ids, for a chain that is inline in the main file.
    pub chain: Vec<u64>,
    pub from_progress: bool,
    pub has_file: bool,
    /// No call names it, so only its own lines can end it.
    pub adopted: bool,
}

impl LineSource {
    pub fn is_in_main_file(&self) -> bool {
        self.from_progress || !self.chain.is_empty()
    }
}

object! {
    Meta<'a> {
        agent_type: Str<'a> = "agentType",
        /// A teammate's type. Its `agentType` is its name.
        spawned_agent_type: Str<'a> = "spawnedAgentType",
        description: Str<'a> = "description",
        tool_use_id: Str<'a> = "toolUseId",
        parent_agent_id: Str<'a> = "parentAgentId",
        is_whole_turn: Flag = "isWholeTurn",
    }
}

impl<'a> Meta<'a> {
    fn parse(sidecar: Option<&'a str>) -> Option<Self> {
        decode::<Box<Self>>(Some(sidecar?.trim_start_matches('\u{feff}'))).0.map(|meta| *meta)
    }

    fn kind(&self) -> Option<Name> {
        self.spawned_agent_type.name().or(self.agent_type.name())
    }
}

/// A subagent's type according to its meta file.
pub fn agent_type(id: &str, context: &Context) -> Option<Name> {
    Meta::parse(context.children.sidecar(id).as_deref())?.kind()
}

/// What a subagent's file says of its call, while it is linked to none.
#[derive(Clone, Debug)]
pub struct ChildInfo {
    pub id: Name,
    kind: Option<Name>,
    description: Option<Text>,
    call_id: Option<Name>,
    parent: Option<Name>,
    pub prompt: Option<u64>,
    /// The id and time of its first unread message.
    first_line: Option<Name>,
    pub time: Time,
    workflow: Option<Name>,
    /// The tool to infer, for a subagent that no call will ever name.
    standalone: Option<&'static str>,
    /// Older versions warm caches with agents that belong to no call.
    may_be_warm_up: bool,
    has_meta: bool,
}

impl ChildInfo {
    fn new(id: &Name, line: &Line, context: &Context, policy: &Policy) -> Self {
        let sidecar = context.children.sidecar(id);
        let meta = Meta::parse(sidecar.as_deref());
        let (has_meta, meta) = (meta.is_some(), meta.unwrap_or_default());
        let prompt = Some(line.text()).filter(|text| line.kind.text() == "user" && !text.is_empty());
        let workflow = workflow_of(context.path).map(name);
        let is_beside_session = matches!(
            FileKind::of(context.path),
            FileKind::Subagent { project, .. } if context.path.parent() == Some(project)
        );
        let is_first = line.parent_uuid.is_none();
        Self {
            id: id.clone(),
            kind: meta.kind(),
            description: policy.text(Kind::Prompts, meta.description.text()),
            call_id: meta.tool_use_id.name().filter(|_| is_first || !matches!(line.origin(), "coordinator" | "peer")),
            parent: meta.parent_agent_id.name(),
            prompt: prompt.as_deref().map(|prompt| fingerprint(&wording::task(prompt))),
            first_line: line.uuid.name(),
            time: line.time().unwrap_or_default(),
            standalone: workflow
                .is_some()
                .then_some("Workflow")
                .or((meta.is_whole_turn.is_set() && is_first).then_some("Skill")),
            may_be_warm_up: prompt.map_or(is_beside_session, |prompt| prompt == "Warmup"),
            workflow,
            has_meta,
        }
    }
}

impl TranscriptReader {
    /// A line of a subagent's own file.
    pub(super) fn child_line(&mut self, id: &Name, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let open = self.session.subagent(id);
        let is_in_main_file = match open {
            Some(agent) => self.session.spawn(agent).is_some_and(|spawn| spawn.feed.is_in_main_file()),
            None => self.session.past(id).is_some_and(|past| past.skips_file),
        };
        let is_message = matches!(line.kind.text(), "user" | "assistant");
        if is_in_main_file || open.is_none() && (!is_message || self.is_no_work(id, line)) {
            return Step::Ignored;
        }
        match open.or_else(|| self.find_call(id, line, context, out)) {
            Some(agent) => self.subagent_line(agent, line, context, out),
            None if self.is_warm_up(id, context) => {
                self.unlinked.remove(id);
                self.session.pass_over(id);
                Step::Ignored
            }
            None => Step::Defer,
        }
    }

    /// Whether a message must not start a subagent that is not open, such as the last lines that a stopped one writes.
    fn is_no_work(&self, id: &str, line: &Line) -> bool {
        let (text, mut results) = (line.text(), line.tool_results());
        let is_user = line.kind.text() == "user";
        is_user && (wording::is_relayed_prompt(&text) || wording::is_local_output(&text) || wording::is_command(&text))
            || is_user && wording::is_interruption(&text) && self.session.past(id).is_some()
            || results.next().is_some_and(|result| self.is_late(None, result))
    }

    /// Starts the subagent of a file, if it is clear by now where that belongs.
    fn find_call(&mut self, id: &Name, line: &Line, context: &Context, out: &mut Emitter) -> Option<NodeId> {
        // The meta file can appear after the first line.
        if !self.unlinked.get(id).is_some_and(|child| child.has_meta && child.first_line == line.uuid.name()) {
            self.unlinked.insert(ChildInfo::new(id, line, context, out.policy));
        }
        if let Some(agent) = self.join_workflow(id, out) {
            return Some(agent);
        }
        let child = self.unlinked.get(id)?;
        let is_past =
            child.time <= context.until.unwrap_or(self.latest_message) || context.urgency == Urgency::LastChance;
        let fitting: Vec<(Fit, NodeId, NodeId)> = self
            .candidate_calls(child)
            .map(|(caller, call)| (self.fit(child, caller, call), caller, call.node))
            .filter(|(fit, ..)| *fit > Fit::None)
            .collect();
        let best = fitting.iter().rev().max_by_key(|(fit, ..)| *fit).copied();
        let is_certain =
            |fit| fit == Fit::Id || fit == Fit::Prompt && fitting.len() == 1 && !self.unlinked.shares_prompt(child);
        if let Some((_, caller, call)) =
            best.filter(|(fit, ..)| is_certain(*fit) || context.urgency == Urgency::LastChance)
        {
            return self.link((caller, call), id, out);
        }
        let is_due = match child.standalone {
            // A workflow's receipt may be on its way, and a skill's command is written only when the skill has ended.
            Some(_) => context.is_overdue(),
            None => is_past && context.is_overdue() && best.is_none(),
        };
        // With no session beside it, a file that has no prompt is all that there is to show.
        let is_alone =
            child.prompt.is_none() && self.latest_message == Time::default() && context.urgency == Urgency::LastChance;
        (is_due && (!child.may_be_warm_up || is_alone)).then(|| self.adopt(id, out))?
    }

    /// Starts a workflow's agent under the call that names its folder, or else under the one that is open.
    fn join_workflow(&mut self, id: &Name, out: &mut Emitter) -> Option<NodeId> {
        let child = self.unlinked.get(id)?;
        let (caller, call) = self.workflow_in(child.workflow.as_deref()?).or_else(|| {
            let mut open = self.session.find_calls(Key::Workflow);
            open.next().filter(|_| open.next().is_none()).map(|call| (call.agent, call.node))
        })?;
        let ChildInfo { kind, description, time, .. } = self.unlinked.remove(id)?;
        let feed = LineSource { has_file: true, adopted: true, ..LineSource::default() };
        out.at(time);
        let spawn = Spawn { caller, call, in_workflow: true, feed, ..Spawn::default() };
        let agent = self.session.start_agent(spawn, Some(id.clone()), kind, out);
        self.session.send_to_background(agent, out);
        out.describe(agent, Attribute::Description, description);
        Some(agent)
    }

    fn is_warm_up(&self, id: &Name, context: &Context) -> bool {
        let is_stated = |child: &ChildInfo| child.prompt.is_some() || context.urgency == Urgency::LastChance;
        self.unlinked.get(id).is_some_and(|child| child.may_be_warm_up && is_stated(child))
    }

    /// A subagent that no call names ends with its file.
    pub(super) fn end_if_adopted(&mut self, id: &str, out: &mut Emitter) {
        let is_done = |node: &NodeId| {
            self.session.spawn(*node).is_some_and(|spawn| spawn.feed.adopted)
                && self.session.agents.get(node).is_some_and(|agent| agent.own.is_some() && !agent.tentative)
        };
        if let Some(node) = self.session.subagent(id).filter(is_done) {
            self.session.end_subagent(node, out);
        }
    }

    /// Links or adopts every unlinked file that began before `time`, ahead of a line that may end a run. Gives a step
    /// if such a file must be read first.
    pub(super) fn link_files_before(&mut self, time: Time, context: &Context, out: &mut Emitter) -> Option<Step> {
        while let Some(id) = self.unlinked.oldest(time, |child| !child.may_be_warm_up) {
            let child = self.unlinked.get(&id)?;
            let fitting = self.candidate_calls(child).find(|(caller, call)| self.fit(child, *caller, call) > Fit::None);
            match fitting.map(|(caller, call)| (caller, call.node)) {
                Some(call) => self.link(call, &id, out),
                None => self.join_workflow(&id, out).or_else(|| self.adopt(&id, out)),
            };
            out.at(time);
            if let Some(step) = context.after(&id) {
                return Some(step);
            }
        }
        None
    }

    /// Has the files of a subagent and of those under it read before it ends. Gives the step that puts the line off, if
    /// any.
    pub(super) fn before_ending(&mut self, node: NodeId, context: &Context, out: &mut Emitter) -> Option<Step> {
        let mut ending = vec![node];
        while let Some(node) = ending.pop() {
            let Some(agent) = self.session.agents.get(&node) else { continue };
            if let Some(step) = agent.id.as_ref().and_then(|id| context.after(id)) {
                return Some(step);
            }
            for call in self.session.calls_of(node).cloned().collect::<Vec<Call>>() {
                let linked = || self.link_best((node, &call), Time::MAX, out);
                ending.extend(call.subagent.or_else(|| call.may_delegate().then(linked)?));
            }
        }
        let agent = self.session.agents.get(&node)?;
        let finished = agent.own.is_some() && !agent.tentative || agent.spawn.as_ref()?.feed.is_in_main_file();
        (!finished && !context.is_overdue()).then_some(Step::Wait)
    }

    /// Links a call to its subagent's file before the call's result is applied. Gives the step that puts the line off,
    /// if any.
    pub(super) fn before_return(
        &mut self,
        (caller, call): (NodeId, &Call),
        returned: &Returned,
        time: Time,
        context: &Context,
        out: &mut Emitter,
    ) -> Option<Step> {
        let subagent = call.subagent.or_else(|| match &returned.agent_id {
            Some(id) if returned.delegated => {
                Some(self.start_named((caller, call.node), id, returned.agent_type.clone(), out))
            }
            _ => self.link_best((caller, call), time + CLOCK_SLACK + Duration::from_millis(1), out),
        });
        self.process.leads_team |= returned.teammate.is_some();
        if returned.has_own_process {
            // This process's totals will not cover the run.
            self.session.totals.runs = self.session.totals.runs.max(2);
        }
        match subagent {
            Some(_) if returned.background => None,
            Some(subagent) => self.before_ending(subagent, context, out),
            None => (call.delegates() && !context.is_overdue()).then_some(Step::Wait),
        }
    }

    /// Links a call to the oldest file that fits it and began before `latest`.
    fn link_best(&mut self, (caller, call): (NodeId, &Call), latest: Time, out: &mut Emitter) -> Option<NodeId> {
        let id = self.unlinked.oldest(latest, |child| self.fit(child, caller, call) > Fit::None)?;
        self.link((caller, call.node), &id, out)
    }

    pub(super) fn start_named(
        &mut self,
        call: (NodeId, NodeId),
        id: &Name,
        kind: Option<Name>,
        out: &mut Emitter,
    ) -> NodeId {
        // A subagent that is continued had stopped, whether or not its notification has come.
        if let Some(earlier) = self.session.subagent(id).filter(|earlier| *earlier != call.0) {
            self.session.agents.get_mut(&earlier).into_iter().for_each(|agent| agent.fallback = Some(Ending::Unknown));
            self.session.end_subagent(earlier, out);
        }
        self.link(call, id, out).unwrap_or_else(|| self.session.start_subagent(call, Some(id.clone()), kind, out))
    }

    fn link(&mut self, call: (NodeId, NodeId), id: &Name, out: &mut Emitter) -> Option<NodeId> {
        let child = self.unlinked.remove(id)?;
        let agent = self.session.start_subagent(call, Some(child.id), child.kind, out);
        self.session.spawn_mut(agent)?.feed.has_file = true;
        Some(agent)
    }

    /// The waiting calls that a file could fit, each with its agent.
    fn candidate_calls<'a>(&'a self, child: &'a ChildInfo) -> impl Iterator<Item = (NodeId, &'a Call)> {
        let by_prompt = child.prompt.map(Key::WaitingWith).into_iter().flat_map(|key| self.session.find_calls(key));
        let skills = self.session.find_calls(Key::Waiting("Skill"));
        let mut calls: Vec<&Call> = match &child.call_id {
            Some(id) => self.session.find_calls(Key::Unclaimed(id)).filter(|call| call.may_delegate()).collect(),
            None => by_prompt.chain(skills).collect(),
        };
        calls.sort_by_key(|call| (call.agent, call.node));
        calls.dedup_by_key(|call| call.node);
        calls.into_iter().map(|call| (call.agent, call))
    }

    fn fit(&self, child: &ChildInfo, caller: NodeId, call: &Call) -> Fit {
        let caller_id = self.session.agents.get(&caller).and_then(|agent| agent.id.as_ref());
        let other_parent = child.parent.is_some() && child.parent.as_ref() != caller_id;
        if other_parent || child.standalone.is_some() || child.time + CLOCK_SLACK < call.time {
            return Fit::None;
        }
        match &child.call_id {
            Some(id) if Some(id) == call.id.as_ref() => Fit::Id,
            None if child.prompt.is_some() && child.prompt == call.prompt => Fit::Prompt,
            None if &*call.tool == "Skill" && !child.may_be_warm_up && child.description.is_none() => Fit::Time,
            _ => Fit::None,
        }
    }

    /// Puts a file that no call names under an inferred call, in the run that was going on when it began.
    fn adopt(&mut self, id: &Name, out: &mut Emitter) -> Option<NodeId> {
        let ChildInfo { time, first_line, standalone, description, parent, .. } = self.unlinked.get(id)?.clone();
        if self.command.as_ref().is_some_and(|command| !command.has_output) {
            self.start_command(out);
        }
        // With no main file, only the times tell one run's subagents from the next one's.
        if self.latest_message == Time::default() && time.since(self.copies.latest) > LONG_SILENCE {
            self.session.handle_timeout(Timeout::Long, out);
        }
        out.emit(Event::At(time));
        let parent = parent.and_then(|parent| self.session.subagent(&parent));
        let run = self.session.runs.iter().rev().find(|(_, run)| run.start <= time).map(|(run, _)| *run);
        let earlier = self.session.past(id).map(|past| past.run).filter(|run| self.session.runs.contains_key(run));
        let caller = parent.or(earlier).or(run).unwrap_or_else(|| {
            let run = self.session.start_run(first_line.clone(), time, true, out);
            self.session.set_own_ending(run, Some(Ending::Ok), out);
            run
        });
        let seed = format!("{id}\0{}", first_line.as_deref().unwrap_or_default());
        let call = self.session.infer_call(caller, standalone.unwrap_or("Agent"), None, Some(seed.into()), out);
        out.describe(call, Attribute::Summary, description.as_ref().map(Text::summary));
        out.emit(Event::Briefed { call, description, prompt: None });
        let agent = self.link((caller, call), id, out)?;
        if standalone != Some("Skill") {
            self.session.send_to_background(agent, out);
        }
        self.session.spawn_mut(agent)?.feed.adopted = true;
        // A side question that is dismissed just stops.
        if id.starts_with("aside_question") {
            self.session.agents.get_mut(&agent)?.fallback = Some(Ending::Unknown);
        }
        Some(agent)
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
