//! The agents of a workflow, as a stream shows them: a list of their states, and none of their own lines.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calls::fingerprint;
use super::session::Session;
use super::wording;
use crate::agents::Emitter;
use crate::agents::lenient::{Count, Flag, Object, Str, decode, object};
use crate::model::attribute::{Attribute, name};
use crate::model::content::Kind;
use crate::model::event::{Ending, Event, NodeId, Voice};
use crate::model::time::Time;

/// The type that these agents' meta files state, so that streams and transcripts agree.
const DEFAULT_AGENT_TYPE: &str = "workflow-subagent";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Workflow {
    /// By their index in the list.
    agents: BTreeMap<u64, Attempt>,
}

/// An agent that is tried again keeps its index and gets a new id.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Attempt {
    id: Option<u64>,
    /// `None` once it has ended.
    node: Option<NodeId>,
}

object! {
    Entry<'a> {
        kind: Str<'a> = "type",
        index: Count = "index",
        id: Str<'a> = "agentId",
        agent_type: Str<'a> = "agentType",
        label: Str<'a> = "label",
        state: Str<'a> = "state",
        error: Str<'a> = "error",
        skipped: Flag = "skipped",
        cached: Flag = "cached",
        started_at: Count = "startedAt",
        duration_ms: Count = "durationMs",
        prompt: Str<'a> = "promptPreview",
        result: Str<'a> = "resultPreview",
    }
}

impl Entry<'_> {
    fn start(&self) -> Option<Time> {
        self.started_at.and_then(Time::from_millis)
    }

    fn ending(&self, out: &Emitter) -> Option<Ending> {
        match self.state.text() {
            "done" => Some(Ending::Ok),
            "error" if self.skipped.is_set() || wording::is_abort(self.error.text()) => Some(Ending::Interrupted),
            "error" => Some(wording::failure(self.error.text(), out)),
            _ => None,
        }
    }
}

impl Workflow {
    /// Starts and ends agents under `call`, as `list` shows them.
    pub fn read(&mut self, list: &str, call: NodeId, session: &mut Session, out: &mut Emitter) {
        let entries = decode::<Vec<Object<Entry>>>(Some(list));
        let entries = (0..).zip(entries.iter().flatten()).filter_map(|(place, entry)| Some((place, entry.get()?)));
        // A cached result is an earlier run's.
        let agents = entries.filter(|(_, entry)| entry.kind.text() == "workflow_agent" && !entry.cached.is_set());
        let mut ended = Vec::new();
        let mut started = Vec::new();
        for (place, entry) in agents {
            let (index, id) = (entry.index.unwrap_or(place), entry.id.get().map(fingerprint));
            let is_known = self.agents.get(&index).is_some_and(|attempt| id.is_none() || attempt.id == id);
            // One that waits for its turn has no id yet.
            if !is_known && (id.is_some() || entry.state.text() == "error") {
                let node = session.next.advance();
                if let Some(Attempt { node: Some(earlier), .. }) =
                    self.agents.insert(index, Attempt { id, node: Some(node) })
                {
                    out.finish(earlier, Ending::Interrupted);
                }
                started.push((node, entry));
            }
            if let Some(attempt) = self.agents.get_mut(&index).filter(|attempt| attempt.node.is_some())
                && let Some(ending) = entry.ending(out)
            {
                ended.extend(attempt.node.take().map(|node| (node, entry, ending)));
            }
        }
        for (agent, entry) in started {
            let name = entry.agent_type.name().unwrap_or_else(|| DEFAULT_AGENT_TYPE.into());
            out.events.extend(entry.start().map(Event::At));
            out.emit(Event::SubagentStarted { agent, call, name, sole: false });
            out.emit(Event::Backgrounded { agent });
            out.events.extend(entry.id.name().map(|id| Event::Identified { node: agent, id }));
            out.describe(agent, Attribute::Provider, Some(session.provider.name()));
            out.describe(agent, Attribute::Description, out.policy.text(Kind::Prompts, entry.label.text()));
            let content = out.policy.text(Kind::Prompts, entry.prompt.text());
            out.emit(Event::ContentBlock { agent, voice: Voice::Prompt, content, response: None });
        }
        for (node, entry, ending) in ended {
            let lasted = entry.start().zip(entry.duration_ms.map(Duration::from_millis));
            out.events.extend(lasted.map(|(start, duration)| Event::At(start + duration)));
            session.report(node, entry.result.text(), out);
            out.describe(node, Attribute::ErrorReason, wording::error_reason(entry.error.text()).map(name));
            out.finish(node, ending);
        }
    }

    /// Ends the agents that the last list showed at work.
    pub fn end(&mut self, workflow: Option<&Ending>, out: &mut Emitter) {
        let cut_short = matches!(workflow, Some(Ending::Interrupted | Ending::Error(..)));
        for node in self.agents.values_mut().filter_map(|attempt| attempt.node.take()) {
            out.finish(node, if cut_short { Ending::Interrupted } else { Ending::Unknown });
        }
    }
}
