//! Ties subagents' own files to the calls that started them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calls::{Call, Returned, fingerprint};
use super::index::Key;
use super::layout::FileKind;
use super::line::Line;
use super::transcript::TranscriptReader;
use crate::agents::lenient::{Flag, Str};
use crate::agents::{Context, Emitter, Step, Urgency};
use crate::model::attribute::{Attribute, Name};
use crate::model::content::{Kind, Policy, Text};
use crate::model::event::{Ending, Event, NodeId};
use crate::model::time::Time;

/// A subagent's first line can be stamped a little before its call's.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// Where a subagent's lines come from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Feed {
    /// Hashes of its latest line ids, for a chain that is inline in the main file.
    pub chain: Vec<u64>,
    pub from_progress: bool,
    pub has_file: bool,
    /// No call names it, so only its own lines can end it.
    pub adopted: bool,
}

impl Feed {
    pub fn is_in_main_file(&self) -> bool {
        self.from_progress || !self.chain.is_empty()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Meta<'a> {
    agent_type: Str<'a>,
    description: Str<'a>,
    tool_use_id: Str<'a>,
    parent_agent_id: Str<'a>,
    is_whole_turn: Flag,
}

/// What a subagent's file says of its call, while it is linked to none.
#[derive(Clone, Debug)]
pub struct ChildInfo {
    id: Name,
    kind: Option<Name>,
    description: Option<Text>,
    call_id: Option<Name>,
    parent: Option<Name>,
    prompt: Option<u64>,
    /// The id and time of its first unread message.
    first_line: Option<Name>,
    time: Time,
    /// The tool to infer, for a subagent that no call will ever name.
    standalone: Option<&'static str>,
    /// Older versions warm caches with agents that belong to no call.
    may_be_warm_up: bool,
    has_meta: bool,
}

impl ChildInfo {
    fn new(id: &Name, line: &Line, context: &Context, policy: &Policy) -> Self {
        let sidecar = context.children.sidecar(id);
        let json = sidecar.as_deref().unwrap_or_default().trim_start_matches('\u{feff}');
        let meta: Option<Meta> = serde_json::from_str(json).ok();
        let (has_meta, meta) = (meta.is_some(), meta.unwrap_or_default());
        let prompt = Some(line.text()).filter(|text| line.kind.text() == "user" && !text.is_empty());
        let in_workflow = context.path.ancestors().nth(2).is_some_and(|folder| folder.ends_with("subagents/workflows"));
        let is_beside_session = matches!(
            FileKind::of(context.path),
            FileKind::Subagent { project, .. } if context.path.parent() == Some(project)
        );
        let is_first = line.parent_uuid.is_none();
        Self {
            id: id.clone(),
            kind: meta.agent_type.name(),
            description: policy.text(Kind::Prompts, meta.description.text()),
            call_id: meta.tool_use_id.name().filter(|_| is_first || line.origin() != "coordinator"),
            parent: meta.parent_agent_id.name(),
            prompt: prompt.as_deref().map(fingerprint),
            first_line: line.uuid.name(),
            time: line.time().unwrap_or_default(),
            standalone: in_workflow
                .then_some("Workflow")
                .or((meta.is_whole_turn.is_set() && is_first).then_some("Skill")),
            may_be_warm_up: prompt.map_or(is_beside_session, |prompt| prompt == "Warmup"),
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
            None => self.session.past(id).is_some_and(|past| past.doubled),
        };
        let is_message = matches!(line.kind.text(), "user" | "assistant");
        if is_in_main_file || open.is_none() && !is_message {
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

    /// Starts the subagent of a file, if it is clear by now where that belongs.
    fn find_call(&mut self, id: &Name, line: &Line, context: &Context, out: &mut Emitter) -> Option<NodeId> {
        // The meta file can appear after the first line.
        if !self.unlinked.get(id).is_some_and(|child| child.has_meta && child.first_line == line.uuid.name()) {
            self.unlinked.insert(id.clone(), ChildInfo::new(id, line, context, out.policy));
        }
        let child = self.unlinked.get(id)?;
        let is_past = child.time <= context.until.unwrap_or(self.horizon) || context.urgency == Urgency::LastChance;
        let fitting: Vec<(Fit, NodeId, NodeId)> = self
            .candidate_calls(child)
            .map(|(caller, call)| (self.fit(child, caller, call), caller, call.node))
            .filter(|(fit, ..)| *fit > Fit::None)
            .collect();
        let best = fitting.iter().rev().max_by_key(|(fit, ..)| *fit).copied();
        let has_rival = || self.unlinked.values().any(|other| other.id != *id && other.prompt == child.prompt);
        let is_certain = |fit| fit == Fit::Id || fit == Fit::Prompt && fitting.len() == 1 && !has_rival();
        if let Some((_, caller, call)) =
            best.filter(|(fit, ..)| is_certain(*fit) || context.urgency == Urgency::LastChance)
        {
            return self.link((caller, call), id, out);
        }
        let is_due = match child.standalone {
            // The lines of a skill's command are written only when the skill has ended.
            Some(tool) => context.is_overdue() || is_past && tool != "Skill",
            None => is_past && context.is_overdue() && best.is_none(),
        };
        (is_due && !child.may_be_warm_up).then(|| self.adopt(id, out))?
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

    /// Finds a place for every file that began before `time`, ahead of a line that may end a run.
    pub(super) fn catch_up(&mut self, time: Time, context: &Context, out: &mut Emitter) -> Option<Step> {
        while let Some(id) = self.oldest_unlinked(|child| child.time < time && !child.may_be_warm_up) {
            let child = self.unlinked.get(&id)?;
            let fitting = self.candidate_calls(child).find(|(caller, call)| self.fit(child, *caller, call) > Fit::None);
            match fitting.map(|(caller, call)| (caller, call.node)) {
                Some(call) => self.link(call, &id, out),
                None => self.adopt(&id, out),
            };
            if let Some(step) = context.after(&id) {
                return Some(step);
            }
        }
        None
    }

    fn oldest_unlinked(&self, wanted: impl Fn(&ChildInfo) -> bool) -> Option<Name> {
        self.unlinked
            .values()
            .filter(|child| wanted(child))
            .min_by_key(|child| child.time)
            .map(|child| child.id.clone())
    }

    /// What must happen before a subagent can end.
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

    /// What must happen before the result of a call that may have run a subagent.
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
            _ => self.link_best((caller, call), time + CLOCK_SLACK, out),
        });
        match subagent {
            Some(_) if returned.background => None,
            Some(subagent) => self.before_ending(subagent, context, out),
            None => (call.delegates() && !context.is_overdue()).then_some(Step::Wait),
        }
    }

    /// Links a call to the oldest file that fits it and began by `latest`.
    fn link_best(&mut self, (caller, call): (NodeId, &Call), latest: Time, out: &mut Emitter) -> Option<NodeId> {
        let id = self.oldest_unlinked(|child| child.time <= latest && self.fit(child, caller, call) > Fit::None)?;
        self.link((caller, call.node), &id, out)
    }

    pub(super) fn start_named(
        &mut self,
        call: (NodeId, NodeId),
        id: &Name,
        kind: Option<Name>,
        out: &mut Emitter,
    ) -> NodeId {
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
        let agent = self.link((caller, call), id, out)?;
        if standalone != Some("Skill") {
            self.session.send_to_background(agent, out);
        }
        self.session.spawn_mut(agent)?.feed.adopted = true;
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
