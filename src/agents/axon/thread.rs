//! Axon's documented thread entries, in which a subagent's entries come wrapped in its parent's.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::entry::{Billing, Body, Entry};
use super::{Fragments, MAIN_AGENT, SUBAGENT, describe_command, kinds};
use crate::agents::lenient::{Object, decode};
use crate::agents::{Emitter, Step, Timeout};
use crate::model::attribute::{Attribute, Attributes, Name};
use crate::model::content::{Kind, Policy};
use crate::model::event::{Ending, ErrorType, Event, MAX_DEPTH, ModelCall, NodeId, Note, Voice};

/// A command may never report. Past this many, an agent's oldest is taken to be over.
const MAX_OPEN_COMMANDS: usize = 128;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadReader {
    next: NodeId,
    run: Option<NodeId>,
    /// The run began with its prompt, so a `pathway:start` may still follow.
    before_pathway: bool,
    agents: BTreeMap<NodeId, Agent>,
    version: Option<Name>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Agent {
    subagents: Vec<Subagent>,
    commands: Vec<Command>,
    prompted: bool,
    thinking: Fragments,
    text: Fragments,
    /// The latest error that it reported came from its model.
    engine_failed: bool,
    failure: Option<Ending>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Subagent {
    id: Name,
    node: NodeId,
    command: NodeId,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Command {
    id: Name,
    node: NodeId,
    inferred: bool,
    /// No entry ends a command. Its `capsule:calls` and its error come in either order, or not at all.
    reported: bool,
    failed: bool,
    /// Its agent has spoken since.
    passed: bool,
    output: Fragments,
}

impl ThreadReader {
    pub fn read(&mut self, entry: &Entry, json: &str, thread: &str, out: &mut Emitter) -> Step {
        let Some(body) = entry.payload.get() else { return unused(entry) };
        match entry.kind.text() {
            "thread:start" => self.version = body.agent_version.name(),
            "thread:end" => self.end_run(thread_ending(body.reason.text(), out), out),
            "pathway:start" if self.before_pathway => self.before_pathway = false,
            "pathway:start" => {
                self.end_run(None, out);
                self.start_run(entry, thread, false, out);
            }
            "user:message" if self.run.is_none() => {
                let run = self.start_run(entry, thread, false, out);
                self.before_pathway = true;
                self.apply(run, entry, body, out);
            }
            kind if self.run.is_none() && !shows_work(kind) => return unused(entry),
            // Unwrapping reads a line once for each level, so the depth is checked first.
            "subagent:entry" if json.matches("\"subagent:entry\"").nth(MAX_DEPTH as usize).is_some() => {
                return Step::TooDeep;
            }
            _ => {
                let run = self.run.unwrap_or_else(|| self.start_run(entry, thread, true, out));
                self.before_pathway = false;
                return self.unwrap(run, entry, out);
            }
        }
        Step::Used
    }

    pub fn next_timeout(&self) -> Option<Timeout> {
        self.run.map(|_| Timeout::Final)
    }

    pub fn time_out(&mut self, silence: Timeout, out: &mut Emitter) {
        if silence == Timeout::Final {
            self.end_run(None, out);
        }
    }

    pub fn seal(&mut self, policy: &Policy) {
        for agent in self.agents.values_mut() {
            agent.thinking.seal(Kind::Thinking, policy);
            agent.text.seal(Kind::Text, policy);
            for command in &mut agent.commands {
                command.output.seal(Kind::ToolOutput, policy);
            }
        }
    }

    fn start_run(&mut self, entry: &Entry, thread: &str, mid_run: bool, out: &mut Emitter) -> NodeId {
        let run = self.next.advance();
        let seed = entry.id.get().map(|id| format!("{thread}\0{id}").into());
        out.emit(Event::RunStarted { agent: run, name: MAIN_AGENT.into(), seed, mid_run });
        out.describe(run, Attribute::Version, self.version.clone());
        self.agents.insert(run, Agent::default());
        *self.run.insert(run)
    }

    fn end_run(&mut self, ending: Option<Ending>, out: &mut Emitter) {
        if let Some(run) = self.run.take() {
            self.end_agent(run, ending, out);
            self.agents.clear();
        }
        self.before_pathway = false;
    }

    /// With no `ending`, it is cut off.
    fn end_agent(&mut self, node: NodeId, ending: Option<Ending>, out: &mut Emitter) {
        let mut ending_with_it = vec![node];
        while let Some(inner) = ending_with_it.pop() {
            let Some(mut agent) = self.agents.remove(&inner) else { continue };
            agent.flush(inner, out);
            let came_to_its_end = inner == node && matches!(ending, Some(Ending::Ok | Ending::Error(..)));
            for mut command in agent.commands {
                if came_to_its_end && !command.failed {
                    out.emit(Event::OutcomeSet { node: command.node, ending: Some(Ending::Ok) });
                }
                command.describe_output(out);
            }
            ending_with_it.extend(agent.subagents.iter().map(|subagent| subagent.node));
        }
        if let Some(ending) = ending {
            out.settle(node, ending);
        }
        out.emit(Event::Ended { node });
    }

    fn unwrap(&mut self, run: NodeId, outer: &Entry, out: &mut Emitter) -> Step {
        let (mut agent, mut inner) = (run, None::<Object<Entry>>);
        loop {
            let Some(entry) = inner.as_ref().map_or(Some(outer), |inner| inner.get()) else { return Step::Ignored };
            let Some(body) = entry.payload.get() else { return unused(entry) };
            if entry.kind.text() != "subagent:entry" {
                let used = self.apply(agent, entry, body, out);
                // Any `capsule:` entry of an open command is a sign of life, known or not.
                return match unused(entry) {
                    Step::Ignored if used => Step::Used,
                    step => step,
                };
            }
            agent = self.subagent(agent, body, out);
            inner = Some(decode::<Box<Entry>>(body.entry));
        }
    }

    fn apply(&mut self, node: NodeId, entry: &Entry, body: &Body, out: &mut Emitter) -> bool {
        if let Some(billing) = entry.billing.get() {
            model_call(node, entry, billing, out);
        }
        let kind = entry.kind.text();
        match kind.split_once(':').map_or("", |(family, _)| family) {
            "capsule" => return self.capsule(node, kind, body, out),
            "subagent" => return self.subagent_entry(node, kind, body, out),
            "pathway" => return self.pathway(node, kind, body, out),
            _ if kind == "axon:agent:error" && body.kind.text() == "capsule:error" && body.command_id.is_some() => {
                return self.capsule(node, "capsule:error", body, out);
            }
            _ => {}
        }
        let Some(agent) = self.agents.get_mut(&node) else { return false };
        match kind {
            // A subagent's prompt is in its `subagent:start` too.
            "user:message" if std::mem::take(&mut agent.prompted) => {}
            "user:message" => out.say(node, Voice::Prompt, body.content.text(), None),
            "axon:agent:thinking" | "axon:agent:thinking:delta" => agent.block(node, Voice::Thinking, entry, body, out),
            "axon:agent:message" | "axon:agent:message:delta" => agent.block(node, Voice::Text, entry, body, out),
            "axon:agent:error" => {
                agent.engine_failed = matches!(
                    body.kind.text(),
                    "engine:error" | "engine:not-found" | "auth:error" | "rate:error" | "balance:error"
                );
                out.describe(node, Attribute::ErrorReason, body.kind.name());
            }
            "engine:retry" => {
                let attributes = Attributes::default()
                    .with(Attribute::Attempt, body.attempt.0)
                    .with(Attribute::MaxRetries, body.max_attempts.0)
                    .with(Attribute::ErrorStatus, body.status.0)
                    .with(Attribute::RetryDelay, body.delay_ms.0);
                out.emit(Event::Noted { agent: node, note: Note::ApiRetry, attributes });
            }
            _ => return entry.billing.is_some(),
        }
        true
    }

    fn pathway(&mut self, node: NodeId, kind: &str, body: &Body, out: &mut Emitter) -> bool {
        let Some(agent) = self.agents.get_mut(&node) else { return false };
        let ending = match kind {
            "pathway:complete" => Ending::Ok,
            "pathway:abort" => Ending::Interrupted,
            "pathway:error" => agent.error(body, out),
            _ => return false,
        };
        let (tokens, cost) = body.billing.get().map_or((None, None), |billing| (billing.tokens(), billing.cost()));
        if self.run == Some(node) {
            out.emit(Event::UsageReported { run: node, tokens, cost });
            out.events.extend(body.duration().map(|duration| Event::Lasted { node, duration }));
            self.end_run(Some(ending), out);
        } else {
            // A wrapped turn is the subagent's own, and only its parent says when the subagent is over.
            out.describe(node, Attribute::TotalInputTokens, tokens.map(|tokens| tokens.input));
            out.describe(node, Attribute::TotalOutputTokens, tokens.map(|tokens| tokens.output));
            agent.failure = Some(ending).filter(|ending| *ending != Ending::Ok);
            out.emit(Event::OutcomeSet { node, ending: agent.failure.clone() });
        }
        true
    }

    fn capsule(&mut self, node: NodeId, kind: &str, body: &Body, out: &mut Emitter) -> bool {
        let Some(agent) = self.agents.get_mut(&node) else { return false };
        let known = agent.commands.iter().rposition(|command| &*command.id == body.command_id.text());
        if kind == "capsule:stdin" {
            let tool = body.lang.name().unwrap_or_else(|| "capsule".into());
            let call = match known.map(|place| &mut agent.commands[place]).filter(|command| command.inferred) {
                Some(command) => {
                    command.inferred = false;
                    out.emit(Event::CallConfirmed { call: command.node, tool });
                    command.node
                }
                None => {
                    agent.flush(node, out);
                    agent.make_room_for_command(out);
                    let (call, id) = (self.next.advance(), body.command_id.name());
                    agent.commands.push(Command {
                        id: id.clone().unwrap_or_default(),
                        node: call,
                        ..Command::default()
                    });
                    out.emit(Event::CallStarted { call, agent: node, tool, id });
                    call
                }
            };
            describe_command(call, body.code.text(), out);
            return true;
        }
        let Some(command) = known.map(|place| &mut agent.commands[place]) else { return false };
        out.emit(Event::Active { node: command.node });
        match kind {
            "capsule:stdout" | "capsule:stderr" if out.policy.allows(Kind::ToolOutput) => {
                command.output.push(body.data.text())
            }
            "capsule:calls" => command.reported = true,
            "capsule:error" => {
                (command.reported, command.failed) = (true, true);
                out.settle(command.node, out.error(ErrorType::Tool, body.message.text()));
            }
            "capsule:denied" => {
                let attributes = Attributes::default()
                    .with(Attribute::DeniedTool, body.function.name())
                    .with(Attribute::CallId, Some(command.id.clone()));
                out.emit(Event::Noted { agent: node, note: Note::PermissionDenied, attributes });
            }
            _ => {}
        }
        if command.reported && !command.failed {
            out.settle(command.node, Ending::Ok);
        }
        true
    }

    fn subagent_entry(&mut self, parent: NodeId, kind: &str, body: &Body, out: &mut Emitter) -> bool {
        if !matches!(kind, "subagent:start" | "subagent:complete" | "subagent:error") {
            return false;
        }
        let node = self.subagent(parent, body, out);
        let Some(agent) = self.agents.get_mut(&node) else { return false };
        if kind == "subagent:start" {
            agent.prompted = body.prompt.get().is_some();
            out.say(node, Voice::Prompt, body.prompt.text(), None);
            if body.mode.text() == "stream" {
                out.emit(Event::AllCallsVisible { agent: node });
            }
            return true;
        }
        agent.flush(node, out);
        if let Some(answer) = body.text.get() {
            out.emit(Event::Reported { agent: node, answer: out.policy.text(Kind::Text, answer) });
        }
        let ending = agent
            .failure
            .take()
            .unwrap_or_else(|| if kind == "subagent:error" { agent.error(body, out) } else { Ending::Ok });
        out.events.extend(body.duration().map(|duration| Event::Lasted { node, duration }));
        self.end_agent(node, Some(ending), out);
        if let Some(parent) = self.agents.get_mut(&parent) {
            parent.subagents.retain(|subagent| subagent.node != node);
        }
        true
    }

    /// The open subagent that `body` names, started here if this is the first that is seen of it.
    fn subagent(&mut self, parent: NodeId, body: &Body, out: &mut Emitter) -> NodeId {
        let agent = self.agents.entry(parent).or_default();
        if let Some(open) = agent.subagents.iter().rev().find(|subagent| &*subagent.id == body.id.text()) {
            return open.node;
        }
        let known = agent.commands.iter().rev().find(|command| &*command.id == body.command_id.text());
        let command = known.map(|command| command.node).unwrap_or_else(|| {
            let (call, id) = (self.next.advance(), body.command_id.name().unwrap_or_default());
            out.emit(Event::CallInferred {
                call,
                agent: parent,
                tool: "capsule".into(),
                seed: call.0.to_string().into(),
            });
            out.emit(Event::Identified { node: call, id: id.clone() });
            agent.commands.push(Command { id, node: call, inferred: true, ..Command::default() });
            call
        });
        let (node, id) = (self.next.advance(), body.id.name().unwrap_or_default());
        agent.subagents.push(Subagent { id: id.clone(), node, command });
        out.emit(Event::SubagentStarted { agent: node, call: command, name: SUBAGENT.into(), sole: false });
        out.emit(Event::Identified { node, id });
        self.agents.insert(node, Agent::default());
        node
    }
}

impl Agent {
    /// A whole block replaces its deltas, which are only used if it never comes.
    fn block(&mut self, node: NodeId, voice: Voice, entry: &Entry, body: &Body, out: &mut Emitter) {
        self.pass_commands(out);
        let fragments = if voice == Voice::Thinking { &mut self.thinking } else { &mut self.text };
        if !entry.kind.text().ends_with(":delta") {
            *fragments = Fragments::default();
            return out.say(node, voice, body.content.text(), None);
        }
        fragments.push(body.content.text());
    }

    fn flush(&mut self, node: NodeId, out: &mut Emitter) {
        out.say(node, Voice::Thinking, &self.thinking.take(), None);
        out.say(node, Voice::Text, &self.text.take(), None);
    }

    /// The agent speaks again, so its commands are over. One that has not reported may still report an error.
    fn pass_commands(&mut self, out: &mut Emitter) {
        self.commands.retain_mut(|command| {
            if self.subagents.iter().any(|subagent| subagent.command == command.node) {
                return true;
            }
            if command.reported {
                command.describe_output(out);
                out.emit(Event::Ended { node: command.node });
            } else if !std::mem::replace(&mut command.passed, true) {
                out.emit(Event::OutcomeSet { node: command.node, ending: Some(Ending::Ok) });
            }
            !command.reported
        });
    }

    fn make_room_for_command(&mut self, out: &mut Emitter) {
        if self.commands.len() < MAX_OPEN_COMMANDS {
            return;
        }
        let is_idle = |command: &Command| self.subagents.iter().all(|subagent| subagent.command != command.node);
        let Some(oldest) = self.commands.iter().position(is_idle) else { return };
        let mut command = self.commands.remove(oldest);
        command.describe_output(out);
        if !command.reported && !command.passed {
            out.emit(Event::OutcomeSet { node: command.node, ending: Some(Ending::Unknown) });
        }
        out.emit(Event::Ended { node: command.node });
    }

    fn error(&self, body: &Body, out: &Emitter) -> Ending {
        out.error(if self.engine_failed { ErrorType::Api } else { ErrorType::Other }, &body.error().1)
    }
}

impl Command {
    fn describe_output(&mut self, out: &mut Emitter) {
        out.describe(self.node, Attribute::Result, out.policy.text(Kind::ToolOutput, &self.output.take()));
    }
}

fn unused(entry: &Entry) -> Step {
    kinds::unused(entry.kind.text(), kinds::THREAD)
}

/// Whether an entry outside any turn means that the file began in the middle of one.
fn shows_work(kind: &str) -> bool {
    kind == "capsule:stdin"
        || ["subagent:", "axon:agent:message", "axon:agent:thinking"].iter().any(|work| kind.starts_with(work))
}

/// How a turn ends that its thread's end finds open.
fn thread_ending(reason: &str, out: &Emitter) -> Option<Ending> {
    match reason {
        "client:disconnect" => Some(Ending::Interrupted),
        "error" | "timeout" => Some(out.error(ErrorType::Other, &format!("the thread ended: {reason}"))),
        _ => None,
    }
}

fn model_call(agent: NodeId, entry: &Entry, billing: &Billing, out: &mut Emitter) {
    out.describe(agent, Attribute::Provider, billing.provider.name());
    let duration = billing.duration_ms.map(Duration::from_millis);
    let call = ModelCall {
        key: entry.id.name(),
        model: billing.model.name(),
        usage: billing.usage(),
        duration,
        ..ModelCall::default()
    };
    out.emit(Event::ModelCall { agent, call });
}
