//! Tool calls and their results, among them the ones that start subagents.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::attendance::asks_person;
use super::index::{Key, Keyed};
use super::line::{Block, Line, text_of};
use super::process::Client;
use super::session::Session;
use super::wording;
use crate::agents::Emitter;
use crate::agents::lenient::{Count, Flag, Object, Raw, Str, decode, object};
use crate::model::attribute::{Attribute, Attributes, Name, clip, name};
use crate::model::content::Kind;
use crate::model::event::{Ending, ErrorType, Event, NodeId, Note};
use crate::model::time::Time;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    pub node: NodeId,
    pub agent: NodeId,
    pub id: Option<Name>,
    pub tool: Name,
    pub inferred: bool,
    pub denied: bool,
    pub subagent: Option<NodeId>,
    /// `agent_type`, `prompt` (its fingerprint) and `recipient` are set only for calls that can start a subagent.
    pub agent_type: Option<Name>,
    pub prompt: Option<u64>,
    pub recipient: Option<Name>,
    pub time: Time,

    /// When the tool began, if a line says so. This field and those below it are only for transcripts.
    pub started: Option<Time>,
    /// Its result has come before its own line, and its span waits for that.
    pub awaits_line: bool,
    pub is_answered: bool,
    /// Its span stays open for the task that it started.
    pub is_held: bool,
    /// Its agent has answered since, so its result is missing from the input or late.
    pub is_overtaken: bool,
    pub ends_turn: bool,
}

impl Call {
    /// It starts a subagent unless it fails.
    pub fn delegates(&self) -> bool {
        matches!(&*self.tool, "Agent" | "Task")
    }

    /// Its result can end the turn, with no further model call. A stream does not say when it does.
    pub fn may_end_turn(&self) -> bool {
        matches!(&*self.tool, "StructuredOutput" | "ScheduleWakeup") || self.tool.starts_with("mcp__")
    }

    pub fn may_delegate(&self) -> bool {
        self.delegates() || matches!(&*self.tool, "Skill" | "SendMessage")
    }
}

impl Keyed for Call {
    fn each_key(&self, mut visit: impl FnMut(Option<Key>)) {
        let (id, is_waiting) = (self.id.as_deref(), self.subagent.is_none() && self.may_delegate());
        visit(Some(Key::CallOf(self.agent)));
        visit(Some(Key::Call(self.agent, id)));
        visit(if self.inferred { id.map(Key::Inferred) } else { Some(Key::SeenCallOf(self.agent)) });
        visit(id.filter(|_| self.subagent.is_none()).map(Key::Unclaimed));
        visit(is_waiting.then_some(Key::Waiting(&self.tool)));
        visit(self.prompt.filter(|_| is_waiting).map(Key::WaitingWith));
        visit((&*self.tool == "Workflow").then_some(Key::Workflow));
    }
}

pub fn fingerprint(text: &str) -> u64 {
    xxh3_64(text.trim().as_bytes())
}

object! {
    Input<'a> {
        command: Str<'a> = "command",
        file_path: Str<'a> = "file_path",
        notebook_path: Str<'a> = "notebook_path",
        pattern: Str<'a> = "pattern",
        url: Str<'a> = "url",
        query: Str<'a> = "query",
        skill: Str<'a> = "skill",
        subject: Str<'a> = "subject",
        summary: Str<'a> = "summary",
        description: Str<'a> = "description",
        path: Str<'a> = "path",
        prompt: Str<'a> = "prompt",
        message: Str<'a> = "message",
        subagent_type: Str<'a> = "subagent_type",
        to: Str<'a> = "to",
        recipient: Str<'a> = "recipient",
    }
}

impl Input<'_> {
    fn gist(&self) -> Option<&str> {
        let Self { command, file_path, notebook_path, pattern, url, query, skill, subject, summary, .. } = self;
        let fields = [command, file_path, notebook_path, pattern, url, query, skill, subject, summary];
        fields.into_iter().chain([&self.description, &self.path, &self.prompt]).find_map(Str::get)
    }

    fn describe(&self, call: NodeId, block: &Block, out: &mut Emitter) {
        out.describe(call, Attribute::Summary, self.gist().and_then(|gist| out.policy.summary(Kind::ToolInput, gist)));
        out.describe(call, Attribute::Arguments, block.input.and_then(|raw| out.policy.arguments(raw)));
    }
}

/// Gives a call its summary and its arguments.
pub fn describe_input(call: NodeId, block: &Block, out: &mut Emitter) {
    decode::<Box<Input>>(block.input).get().unwrap_or(&Input::default()).describe(call, block, out);
}

object! {
    ResultDetails<'a> {
        status: Str<'a> = "status",
        agent_id: Str<'a> = "agentId",
        resumed_agent_id: Str<'a> = "resumedAgentId",
        agent_type: Str<'a> = "agentType",
        /// `name`, `teammate_id` and `has_own_process` describe a teammate.
        name: Str<'a> = "name",
        teammate_id: Str<'a> = "agent_id",
        has_own_process: Flag = "is_splitpane",
        is_async: Flag = "isAsync",
        total_duration_ms: Count = "totalDurationMs",
        content: Raw<'a> = "content",
        result: Raw<'a> = "result",
    }
}

/// What the result of a call says of its subagent.
#[derive(Debug, Default)]
pub struct Returned<'a> {
    /// The result shows that there was a subagent.
    pub delegated: bool,
    pub agent_id: Option<Name>,
    pub agent_type: Option<Name>,
    pub background: bool,
    pub teammate: Option<Name>,
    pub has_own_process: bool,
    millis: Option<u64>,
    text: String,
    /// The subagent's report, if the result has it in a field of its own. It is decoded only when needed, which is
    /// seldom.
    own_words: Raw<'a>,
}

impl<'a> Returned<'a> {
    /// `None` for a call that has nothing to do with subagents, whose result then stays undecoded.
    pub fn parse(call: &Call, block: &Block, line: &Line<'a>) -> Option<Self> {
        if !call.may_delegate() && call.subagent.is_none() && !call.inferred {
            return None;
        }
        let details = decode::<Box<ResultDetails>>(line.tool_use_result);
        let absent = ResultDetails::default();
        let details = details.get().unwrap_or(&absent);
        let text = text_of(block.content);
        let resumed = || details.resumed_agent_id.get().or_else(|| wording::resumed_agent_id(&text));
        let resumed = (&*call.tool == "SendMessage").then(resumed).flatten();
        let quoted_id = || wording::agent_id(&text).filter(|_| call.delegates());
        let is_teammate = details.status.text() == "teammate_spawned";
        let teammate_id = details.teammate_id.get().filter(|_| is_teammate);
        let agent_id = details.agent_id.get().or(teammate_id).or(resumed).or_else(quoted_id).map(name);
        // Remote agents work in conversations of their own, and a stream shows nothing of teammates.
        let elsewhere = details.status.text() == "remote_launched" || is_teammate && line.transcript_session.is_none();
        let forked = || text.contains("(forked execution)");
        let launched = details.status.text() == "async_launched" || details.is_async.is_set();
        Some(Self {
            delegated: !elsewhere && (agent_id.is_some() || !block.is_error.is_set() && (call.delegates() || forked())),
            agent_type: details.agent_type.name(),
            background: launched || is_teammate || resumed.is_some() || wording::is_launch_receipt(&text),
            teammate: details.name.name().filter(|_| is_teammate),
            has_own_process: details.has_own_process.is_set(),
            millis: details.total_duration_ms.0,
            own_words: details.content.or(details.result),
            agent_id,
            text,
        })
    }

    fn report(&self) -> String {
        let own_words = self.own_words.map(|raw| text_of(Some(raw)));
        wording::report(own_words.as_deref().unwrap_or(&self.text))
    }
}

impl Session {
    /// The open calls with this key, oldest first.
    pub fn find_calls<'a>(&'a self, key: Key<'a>) -> impl DoubleEndedIterator<Item = &'a Call> {
        self.calls.find(key).map(|(_, call)| call)
    }

    pub fn calls_of(&self, agent: NodeId) -> impl DoubleEndedIterator<Item = &Call> {
        self.find_calls(Key::CallOf(agent))
    }

    /// The open call with this id that has no subagent yet, as its agent and itself.
    pub fn unclaimed_call(&self, id: &str) -> Option<(NodeId, NodeId)> {
        self.unclaimed_call_where(id, |_| true)
    }

    /// Gateways repeat call ids. Then it is the newest agent's call, and of those the oldest.
    pub fn unclaimed_call_where(&self, id: &str, wanted: impl Fn(&Call) -> bool) -> Option<(NodeId, NodeId)> {
        let calls = self.find_calls(Key::Unclaimed(clip(id))).filter(|call| wanted(call));
        calls.map(|call| (call.agent, call.node)).max_by_key(|(agent, call)| (*agent, Reverse(*call)))
    }

    pub fn start_call(&mut self, agent: NodeId, block: &Block, line: &Line, out: &mut Emitter) {
        let Some(caller) = self.agents.get_mut(&agent) else { return };
        caller.has_calls = true;
        let (id, tool) = (block.id.name(), block.name.name().unwrap_or_else(|| "unknown".into()));
        let mut call = Call { agent, id: id.clone(), tool: tool.clone(), ..Call::default() };
        let inferred =
            block.id.id().and_then(|id| self.find_calls(Key::Inferred(id)).rfind(|call| call.agent == agent));
        if let Some(inferred) = inferred {
            call = Call { tool: tool.clone(), inferred: false, awaits_line: false, ..inferred.clone() };
            out.emit(Event::CallConfirmed { call: call.node, tool });
        } else {
            call.node = self.next.advance();
            out.emit(Event::CallStarted { call: call.node, agent, tool, id });
        }

        let input = decode::<Box<Input>>(block.input);
        let absent = Input::default();
        let input = input.get().unwrap_or(&absent);
        // A command's description is worded anew each time.
        if let Some(arguments) = input.command.get().filter(|_| &*call.tool == "Bash").or(block.input) {
            out.fingerprint(call.node, arguments);
        }
        if asks_person(&call.tool) {
            out.emit(Event::MayAskPerson { node: call.node, may_ask: true });
        }
        let prompt = input.prompt.get().or(input.message.get()).filter(|_| call.may_delegate());
        if let Some(prompt) = prompt {
            let description = input.description.get().or(input.summary.get()).unwrap_or_default();
            let (description, prompt) =
                (out.policy.text(Kind::Prompts, description), out.policy.text(Kind::Prompts, prompt));
            out.emit(Event::Briefed { call: call.node, description, prompt });
        }
        // The arguments of such a call are a prompt as well.
        if prompt.is_none() || out.policy.allows(Kind::Prompts) {
            input.describe(call.node, block, out);
        }
        if call.may_delegate() {
            (call.agent_type, call.prompt) = (input.subagent_type.name(), prompt.map(fingerprint));
            call.recipient = input.to.name().or(input.recipient.name());
        }
        call.time = line.time().unwrap_or_default();
        let Call { node, subagent, is_answered, ends_turn, .. } = call;
        self.calls.insert(call.node, call);
        if let Some(spawn) = subagent.and_then(|subagent| self.spawn_mut(subagent)) {
            spawn.inferred = false;
        }
        if is_answered {
            self.agents.get_mut(&agent).into_iter().for_each(|agent| agent.tool_ends_turn |= ends_turn);
            out.emit(Event::Active { node });
            self.end_call(node, out);
        }
    }

    pub fn infer_call(
        &mut self,
        agent: NodeId,
        tool: &str,
        id: Option<Name>,
        seed: Option<Name>,
        out: &mut Emitter,
    ) -> NodeId {
        let (node, tool) = (self.next.advance(), name(tool));
        let seed = seed.unwrap_or_else(|| format!("{}\0{}", id.as_deref().unwrap_or_default(), node.0).into());
        out.emit(Event::CallInferred { call: node, agent, tool: tool.clone(), seed });
        if let Some(id) = id.clone() {
            out.emit(Event::Identified { node, id });
        }
        if self.agents.contains_key(&agent) {
            self.calls.insert(node, Call { node, agent, id, tool, inferred: true, ..Call::default() });
        }
        node
    }

    /// In a file that begins inside a nested subagent, its call was inferred under another agent than `speaker`,
    /// who now gets its result.
    pub fn guessed_caller(&self, speaker: NodeId, id: &str) -> Option<NodeId> {
        let id = clip(id);
        let guessed = self.find_calls(Key::Inferred(id)).find(|call| call.subagent != Some(speaker))?;
        let has_own = self.calls.newest(Key::Call(speaker, Some(id))).is_some();
        (self.agents.contains_key(&speaker) && !has_own).then_some(guessed.agent)
    }

    /// The call that a result answers, inferred if its line is missing.
    pub fn answered_call(&mut self, agent: NodeId, block: &Block, out: &mut Emitter) -> NodeId {
        let id = block.tool_use_id.id();
        let returned =
            |call: &Call| call.subagent.and_then(|subagent| self.spawn(subagent)).is_some_and(|spawn| spawn.returned);
        let open = self.find_calls(Key::Call(agent, id)).find(|call| !returned(call));
        match open {
            Some(call) => call.node,
            None => self.infer_call(agent, "unknown", block.tool_use_id.name(), None, out),
        }
    }

    /// Applies a result. A subagent that only this result shows is started here.
    pub fn return_call(&mut self, agent: NodeId, node: NodeId, block: &Block, line: &Line, out: &mut Emitter) {
        let Some(call) = self.calls.get(&node).cloned() else { return };
        let returned = Returned::parse(&call, block, line);
        let ending =
            if block.is_error.is_set() { self.ending_of_error(agent, &call, block, line, out) } else { Ending::Ok };
        if out.policy.allows(Kind::ToolOutput) && (ending == Ending::Ok || out.policy.allows(Kind::Errors)) {
            out.describe(node, Attribute::Result, out.policy.text(Kind::ToolOutput, &text_of(block.content)));
        } else if let Ending::Error(_, message) = &ending {
            out.describe(node, Attribute::Result, message.clone());
        }
        out.emit(Event::Active { node });
        if self.runs.contains_key(&agent) {
            self.main_is_ready();
        }
        let subagent = call.subagent.or_else(|| {
            let returned = returned.as_ref().filter(|returned| returned.delegated)?;
            Some(self.start_subagent((agent, node), returned.agent_id.clone(), returned.agent_type.clone(), out))
        });
        // A call that ran a subagent takes its outcome from that, unless it failed by itself.
        if subagent.is_none() || ending != Ending::Ok || call.is_overtaken {
            out.emit(Event::OutcomeSet { node, ending: Some(ending.clone()) });
        }
        match (subagent.filter(|subagent| self.agents.contains_key(subagent)), returned) {
            (Some(subagent), Some(returned)) => self.return_subagent(subagent, returned, ending, out),
            _ => self.end_call(node, out),
        }
    }

    fn return_subagent(&mut self, node: NodeId, returned: Returned, result: Ending, out: &mut Emitter) {
        self.identify(node, returned.agent_id.clone(), out);
        if returned.background {
            self.send_to_background(node, out);
        }
        let Some(agent) = self.agents.get_mut(&node) else { return };
        let answered = agent.own == Some(Ending::Ok) || agent.told == Some(Ending::Ok);
        let all_calls_visible = agent.all_calls_visible;
        let Some(spawn) = &mut agent.spawn else { return };
        spawn.returned = true;
        spawn.teammate = returned.teammate.clone().or(spawn.teammate.take());
        let (call, waits) = (spawn.call, spawn.announced && !spawn.notified);
        if spawn.background && result == Ending::Ok {
            return self.end_call(call, out);
        }
        let ending = match (result, wording::turn_limit_note(&returned.text)) {
            (Ending::Error(..), _) => wording::failure(&returned.text, out),
            (Ending::Ok, Some(note)) => out.error(ErrorType::MaxTurns, note),
            (Ending::Ok, None) if !answered && returned.report().starts_with("API Error") => {
                wording::failure(&returned.report(), out)
            }
            (ending, _) => ending,
        };
        if matches!(ending, Ending::Error(ErrorType::Api, _)) {
            self.set_error_reason(node, wording::error_reason(&returned.text), out);
        }
        if !all_calls_visible && matches!(ending, Ending::Ok | Ending::Error(ErrorType::MaxTurns, _)) {
            self.report(node, &returned.report(), out);
        }
        out.lasted(call, returned.millis);
        out.emit(Event::Active { node });
        self.set_told_ending(node, ending, out);
        if !waits {
            self.end_subagent(node, out);
        }
    }

    pub fn report(&mut self, agent: NodeId, report: &str, out: &mut Emitter) {
        if !report.trim().is_empty() {
            out.emit(Event::Reported { agent, answer: out.policy.text(Kind::Text, report) });
        }
    }

    /// How a call ends whose result is marked as an error: interrupted, denied or failed.
    fn ending_of_error(&mut self, agent: NodeId, call: &Call, block: &Block, line: &Line, out: &mut Emitter) -> Ending {
        object! {
            Meta<'a> {
                non_execution_kind: Str<'a> = "non_execution_kind",
            }
        }
        let text = text_of(block.content);
        let is_stopped = call.may_delegate() && wording::is_cancelled(&text)
            || Client::of(line).is_interactive() && wording::is_shutdown(&text);
        if wording::is_declined(&text) || is_stopped {
            return Ending::Interrupted;
        }
        let metas = decode::<Vec<Object<Meta>>>(line.tool_result_meta);
        let stated = metas.iter().flatten().find_map(|meta| meta.get()?.non_execution_kind.get());
        let refused = stated
            .or(line.tool_denial_kind.get())
            .is_some_and(|kind| kind.contains("permission") || kind.contains("rejected"));
        if !(call.denied || refused || wording::is_denial(&text)) {
            return out.error(ErrorType::Tool, wording::tag(&text, "tool_use_error").unwrap_or(&text));
        }
        if !call.denied {
            self.deny(agent, call.node, &text, out);
        }
        out.error(ErrorType::PermissionDenied, &text)
    }

    pub fn deny(&mut self, agent: NodeId, node: NodeId, reason: &str, out: &mut Emitter) {
        let Some(call) = self.calls.get_mut(&node) else { return };
        call.denied = true;
        let attributes = Attributes::default()
            .with(Attribute::DeniedTool, Some(call.tool.clone()))
            .with(Attribute::CallId, call.id.clone())
            .with(Attribute::Content, out.policy.text(Kind::Errors, reason));
        out.emit(Event::Noted { agent, note: Note::PermissionDenied, attributes });
    }

    pub fn end_call(&mut self, node: NodeId, out: &mut Emitter) {
        if let Some(call) = self.calls.get_mut(&node).filter(|call| call.awaits_line) {
            (call.awaits_line, call.is_answered) = (false, true);
            return;
        }
        let call = self.calls.remove(&node).unwrap_or_default();
        let subagent = call.subagent.filter(|subagent| self.spawn(*subagent).is_some_and(|spawn| !spawn.background));
        if let Some(subagent) = subagent {
            self.apply_fallback(subagent, out);
        }
        if !call.is_held {
            out.emit(Event::Ended { node });
        }
        subagent.into_iter().for_each(|subagent| self.forget(subagent));
    }

    /// An agent has answered, so it has had the results of its open calls, though the input has not shown them.
    pub fn overtake_calls(&mut self, agent: NodeId, out: &mut Emitter) {
        let new = self.find_calls(Key::SeenCallOf(agent)).rev().take_while(|call| !call.is_overtaken);
        for node in new.map(|call| call.node).collect::<Vec<NodeId>>() {
            let Some(call) = self.calls.get_mut(&node) else { continue };
            call.is_overtaken = true;
            match call.subagent.and_then(|subagent| self.agents.get_mut(&subagent)) {
                Some(subagent) => subagent.fallback = Some(Ending::Unknown),
                None => out.emit(Event::OutcomeSet { node, ending: Some(Ending::Unknown) }),
            }
        }
    }
}
