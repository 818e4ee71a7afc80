//! The subagents of a stream: its task lines, and the lines that name a parent call.

use serde::{Deserialize, Serialize};

use super::calls::{Call, fingerprint};
use super::index::Key;
use super::line::text_of;
use super::session::Agent;
use super::stream::{At, StreamReader};
use super::wording;
use crate::agents::Emitter;
use crate::model::attribute::{Attribute, Name, name};
use crate::model::content::{Kind, Text};
use crate::model::event::{Ending, ErrorType, Event, NodeId, Voice};

/// How many subagents can wait for the lines of their calls. Further ones start without.
const MAX_ANNOUNCED: usize = 256;

/// A `task_started` line, which can come before the line of its call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Announcement {
    id: Option<Name>,
    call_id: Option<Name>,
    kind: Option<Name>,
    /// Whose call it is, should that call's line never come.
    caller: NodeId,
    background: bool,
    description: Option<Text>,
    #[serde(rename = "description_print")]
    description_hash: u64,
    prompt: Option<Text>,
    has_prompt: bool,
}

impl StreamReader {
    pub(super) fn task_started(&mut self, at: At, out: &mut Emitter) -> bool {
        let line = at.line;
        let call = self.session.unclaimed_call(line.tool_use_id.text());
        let delegates =
            call.and_then(|(_, call)| self.session.calls.get(&call)).is_some_and(|call| call.may_delegate());
        let is_agent =
            line.task_type.get().map_or(delegates || line.subagent_type.is_some(), |kind| kind == "local_agent");
        if !is_agent {
            self.start_background(line, out);
            return true;
        }
        let parent = line.parent_task_id.get().and_then(|id| self.session.subagent(id));
        let known_caller = call.map(|(agent, _)| agent).or(parent);
        let guessed = || self.likely_caller().filter(|_| line.spawn_depth.0 != Some(1) && line.tool_use_id.is_some());
        let prompt = text_of(line.prompt);
        let announcement = Announcement {
            id: line.task_id.name(),
            call_id: line.tool_use_id.name(),
            kind: line.subagent_type.name(),
            caller: known_caller.or_else(guessed).unwrap_or_else(|| self.turn(at, false, out)),
            background: line.is_backgrounded.is_set(),
            description: out.policy.text(Kind::Prompts, line.description.text()),
            description_hash: fingerprint(line.description.text()),
            prompt: out.policy.text(Kind::Prompts, &prompt),
            has_prompt: !prompt.is_empty(),
        };
        if known_caller.is_some() || announcement.call_id.is_none() || self.announced.len() == MAX_ANNOUNCED {
            self.start_announced(announcement, out);
        } else {
            self.announced.push(announcement);
        }
        true
    }

    /// Older versions give only the order of lines: the caller is the newest subagent that shows no calls of
    /// its own, else the newest of all.
    fn likely_caller(&self) -> Option<NodeId> {
        let newest = |has_spoken| self.session.agents.newest(Key::Working { has_spoken });
        newest(false).or_else(|| newest(true))
    }

    fn start_announced(&mut self, task: Announcement, out: &mut Emitter) -> NodeId {
        let session = &mut self.session;
        let call = task.call_id.as_deref().and_then(|id| session.unclaimed_call(id));
        // Its first lines, or the receipt of its call, can come before its task line.
        let is_unannounced = |agent: &Agent| agent.spawn.as_ref().is_some_and(|spawn| !spawn.announced);
        let started = (task.call_id.as_deref().filter(|_| call.is_none()))
            .and_then(|id| session.agents.find(Key::StartedBy(id)).rfind(|(_, agent)| is_unannounced(agent)));
        let agent = started.map(|(node, _)| node).unwrap_or_else(|| {
            let call = call.unwrap_or_else(|| {
                let tool = if task.call_id.is_some() { "Agent" } else { "Skill" };
                let caller = Some(task.caller).filter(|caller| session.agents.contains_key(caller));
                let caller = caller.or(session.runs.keys().next_back().copied()).unwrap_or_default();
                let call = session.infer_call(caller, tool, task.call_id, None, out);
                out.describe(call, Attribute::Summary, task.description.as_ref().map(Text::summary));
                (caller, call)
            });
            session.start_subagent(call, task.id.clone(), task.kind, out)
        });
        session.identify(agent, task.id, out);
        if task.background {
            session.send_to_background(agent, out);
        }
        let Some(open) = session.agents.get_mut(&agent) else { return agent };
        if task.has_prompt && !open.prompted {
            open.prompted = true;
            out.emit(Event::ContentBlock { agent, voice: Voice::Prompt, content: task.prompt, response: None });
        }
        out.describe(agent, Attribute::Description, task.description);
        if let Some(spawn) = &mut open.spawn {
            (spawn.announced, spawn.description) = (true, task.description_hash);
        }
        agent
    }

    /// Starts the announced subagents whose call has now been seen.
    pub(super) fn resolve_announced(&mut self, out: &mut Emitter) {
        for task in std::mem::take(&mut self.announced) {
            match task.call_id.as_deref().and_then(|id| self.session.unclaimed_call(id)) {
                Some(_) => _ = self.start_announced(task, out),
                None => self.announced.push(task),
            }
        }
    }

    pub(super) fn start_all_announced(&mut self, out: &mut Emitter) {
        for task in std::mem::take(&mut self.announced) {
            self.start_announced(task, out);
        }
    }

    fn start_announced_where(&mut self, wanted: impl Fn(&Announcement) -> bool, out: &mut Emitter) -> Option<NodeId> {
        let task = self.announced.remove(self.announced.iter().position(wanted)?);
        Some(self.start_announced(task, out))
    }

    /// The subagent that a task line is about.
    pub(super) fn task(&mut self, at: At, out: &mut Emitter) -> Option<NodeId> {
        let id = at.line.task_id.id()?;
        self.start_announced_where(|task| task.id.as_deref() == Some(id), out).or_else(|| self.session.subagent(id))
    }

    /// The subagent whose lines name the call `label`.
    pub(super) fn subagent_under(&mut self, label: &str, at: At, out: &mut Emitter) -> NodeId {
        let (line, id) = (at.line, at.line.agent_id.id());
        if let Some(agent) = self.start_announced_where(|task| task.call_id.as_deref() == Some(label), out) {
            return agent;
        }
        // Gateways repeat call ids, so the newest use of one is the one that is meant.
        let agents = &self.session.agents;
        let named = id.and_then(|id| self.session.subagent(id));
        let labelled = agents.find(Key::Label(label)).rfind(|(_, agent)| id.is_none() || agent.id.is_none());
        let can_start = |call: &Call| {
            let caller = self.session.spawn(call.agent);
            call.may_delegate() || caller.is_none_or(|caller| caller.label.as_deref() != Some(label))
        };
        let unclaimed = named.is_none().then(|| self.session.unclaimed_call_where(label, can_start)).flatten();
        let open = named.max(labelled.map(|(node, _)| node)).map(|node| (node, None));
        let newest = open.max(unclaimed.map(|(caller, call)| (caller, Some(call))));
        let agent = match newest {
            Some((agent, None)) => agent,
            Some((caller, Some(call))) => {
                self.session.start_subagent((caller, call), None, line.subagent_type.name(), out)
            }
            None => {
                let earlier = id.and_then(|id| self.session.past(id)).map(|past| past.run);
                let run = earlier
                    .filter(|run| self.session.runs.contains_key(run))
                    .unwrap_or_else(|| self.turn(at, true, out));
                let tool = if label.starts_with("forked-command-") { "Skill" } else { "Agent" };
                let call = self.session.infer_call(run, tool, Some(name(label)), None, out);
                let agent = self.session.start_subagent((run, call), id.map(name), line.subagent_type.name(), out);
                out.describe(
                    agent,
                    Attribute::Description,
                    out.policy.text(Kind::Prompts, line.task_description.text()),
                );
                agent
            }
        };
        if let Some(id) = id.filter(|_| self.session.agents.get(&agent).is_some_and(|agent| agent.id.is_none())) {
            self.session.identify(agent, Some(name(id)), out);
        }
        // A slash command's task lines have no call id; only its own lines do.
        if let Some(spawn) = self.session.spawn_mut(agent).filter(|spawn| spawn.label.is_none()) {
            spawn.label = Some(name(label));
            out.emit(Event::Identified { node: spawn.call, id: name(label) });
        }
        agent
    }

    pub(super) fn task_updated(&mut self, at: At, out: &mut Emitter) -> bool {
        let Some(patch) = at.line.patch.get() else { return false };
        let Some(agent) = self.task(at, out) else {
            return self.end_background(at.line, patch.status.text(), patch.error.text(), out);
        };
        if patch.is_backgrounded.is_set() {
            self.session.send_to_background(agent, out);
        }
        if let Some(ending) = task_ending(patch.status.text(), patch.error.text(), out) {
            out.emit(Event::Active { node: agent });
            self.session.set_told_ending(agent, ending, out);
        }
        true
    }

    pub(super) fn task_notification(&mut self, at: At, out: &mut Emitter) -> bool {
        let line = at.line;
        let by_call = |reader: &Self| {
            let mut started = reader.session.agents.find(Key::StartedBy(line.tool_use_id.id()?));
            started.rfind(|(_, agent)| agent.id.is_none()).map(|(node, _)| node)
        };
        let summary = text_of(line.summary);
        let Some(node) = self.task(at, out).or_else(|| by_call(self)) else {
            return self.end_background(line, line.status.text(), &summary, out);
        };
        let cause = line.failure.get().and_then(|failure| failure.message.get()).unwrap_or(&summary);
        let ending = match line.turn_limit {
            Some(_) => out.error(ErrorType::MaxTurns, wording::turn_limit_note(&summary).unwrap_or_default()),
            None => task_ending(line.status.text(), cause, out).unwrap_or(Ending::Ok),
        };
        let Some(agent) = self.session.agents.get_mut(&node) else { return false };
        let (run, all_calls_visible) = (agent.run, agent.all_calls_visible);
        let Some(spawn) = &mut agent.spawn else { return false };
        spawn.notified = true;
        let (background, returned) = (spawn.background, spawn.returned);
        // With no result to come, the summary is all there is of a report. Older versions repeat the description.
        let is_report = (spawn.inferred || background)
            && fingerprint(&summary) != spawn.description
            && !summary.starts_with("Agent \"");
        if is_report && !all_calls_visible && ending == Ending::Ok {
            self.session.report(node, &summary, out);
        }
        if matches!(ending, Ending::Error(ErrorType::Api | ErrorType::Other, _)) {
            let details = line.failure.get().and_then(|failure| failure.details.get());
            self.session.set_error_reason(node, wording::error_reason(details.unwrap_or(&summary)), out);
        }
        out.emit(Event::Active { node });
        self.session.set_told_ending(node, ending, out);
        if background {
            self.session.notify(run);
        }
        if background || returned {
            self.session.end_subagent(node, out);
        }
        true
    }
}

/// `None` for a status that is no ending.
pub(super) fn task_ending(status: &str, cause: &str, out: &Emitter) -> Option<Ending> {
    match status {
        "completed" => Some(Ending::Ok),
        "failed" => Some(wording::failure(cause, out)),
        "killed" | "stopped" => Some(Ending::Interrupted),
        _ => None,
    }
}
