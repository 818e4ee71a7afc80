//! Turns the events of one session into runs.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::event::{self, Data, Entry};
use super::{NAME, SPAWNING_TOOL};
use crate::agents::lenient::decode;
use crate::agents::runs::{Request, Runs, Task};
use crate::agents::{Emitter, Line, Step, Timeout};
use crate::model::attribute::{Attribute, Attributes, Name, name};
use crate::model::content::Kind;
use crate::model::event::{Ending, ErrorType, Event, ModelCall, NodeId, Note, Usage, Voice};

const NO_TOKENS: &str = "Copilot CLI's stream has no token counts; its log in ~/.copilot/session-state has them";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    pub runs: Runs<Turn>,
    version: Option<Name>,
    about: Attributes,
    /// Permission requests that a person has not answered.
    questions: u64,
    /// The call that asks a person something, while it is open.
    asking_call: Option<Name>,
}

/// An agent's latest model call and its tools.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Turn {
    /// It has begun, and the model has not replied.
    awaits_reply: bool,
    failed_status: Option<u64>,
    has_failed: bool,
    /// The key of the model call that has been counted, until its message comes.
    counted_call: Option<Name>,
}

impl Session {
    pub fn read(&mut self, line: &Entry, is_log: bool, out: &mut Emitter) -> Step {
        let absent = Data::default();
        let (kind, data) = (line.kind.text(), line.data.get().unwrap_or(&absent));
        self.runs.pass_time(line.time(), out);
        // Before subagents had ids, they went by their calls'.
        let own_call = data.call_id.id().filter(|_| kind.starts_with("subagent."));
        let subagent = line.agent_id.id().or(own_call).or(data.parent_call_id.id());
        match (kind, subagent) {
            ("session.start" | "session.resume", None) => {
                if !data.is_shared.is_set() {
                    self.cut_off(out);
                }
                self.version = data.version.name().or(self.version.take());
                self.locate(data.context.get().unwrap_or(&absent), out);
            }
            ("session.context_changed", None) => self.locate(data, out),
            ("session.shutdown", None) if data.shutdown_type.text() == "error" => {
                self.exit(out.error(ErrorType::Other, data.message.text()), out);
            }
            ("session.shutdown", None) => self.exit(Ending::Interrupted, out),
            ("result", None) => match line.exit_code.0.filter(|code| *code != 0) {
                Some(code) => self.exit(out.error(ErrorType::Other, &format!("exited with code {code}")), out),
                None => self.exit(Ending::Unknown, out),
            },
            ("user.message", None) => self.prompt(line, data, is_log, out),
            ("user.message", Some(id)) => {
                let agent = self.runs.deliver(id, id, data.content.text(), out);
                let agent = agent.unwrap_or_else(|| self.speaker(line, subagent, out));
                self.runs.work(agent, out);
                out.say(agent, Voice::Prompt, data.content.text(), None);
            }
            ("assistant.turn_start", None) | ("assistant.message", _) => {
                let agent = self.speaker(line, subagent, out);
                return self.read_agents_event(agent, line, data, out).unwrap_or(Step::Ignored);
            }
            ("subagent.started", Some(id)) => self.start_subagent(line, id, data, out),
            ("system.notification", _) => self.notify(data, out),
            ("permission.requested", _) => self.questions += 1,
            ("permission.completed", _) => self.questions = self.questions.saturating_sub(1),
            _ => {
                let agent = subagent.map_or(self.runs.main(), |id| self.runs.subagent(id));
                // An agent that is not open has no node, so events about it come to nothing.
                return self.read_agents_event(agent.unwrap_or_default(), line, data, out).unwrap_or_else(|| {
                    let is_known = line.ephemeral.is_set() || event::is_useless(kind);
                    if is_known { Step::Ignored } else { Step::Unknown(name(kind)) }
                });
            }
        }
        Step::Used
    }

    /// `None` for a kind that is not about one agent.
    fn read_agents_event(&mut self, agent: NodeId, line: &Entry, data: &Data, out: &mut Emitter) -> Option<Step> {
        let (kind, is_working) = (line.kind.text(), self.runs.is_working(agent));
        match kind {
            "assistant.turn_start" => {
                self.runs.work(agent, out);
                self.update(agent, |turn| turn.awaits_reply = true);
                out.emit(Event::Ready { agent });
            }
            "assistant.turn_end" => self.update(agent, |turn| turn.awaits_reply = false),
            "session.usage_record" if is_working => {
                let record = data.usage.get()?;
                let key = record.response_id.name().unwrap_or_else(|| name(line.id.text()));
                self.update(agent, |turn| turn.counted_call = Some(key.clone()));
                count(agent, key, record, out);
            }
            "assistant.message" => self.reply(agent, data, out),
            "tool.execution_start" if is_working && !self.runs.has_call(agent, data.call_id.text()) => {
                self.start_call(agent, data, out);
            }
            "tool.execution_complete" => self.return_call(agent, data, out),
            "session.task_complete" => {
                out.emit(Event::Reported { agent, answer: out.policy.text(Kind::Text, data.content.text()) });
                self.runs.settle(agent, Ending::Ok, out);
            }
            "subagent.completed" | "subagent.failed" => {
                let ending = match kind {
                    _ if data.cancelled.is_set() => Ending::Interrupted,
                    "subagent.failed" => out.error(ErrorType::Other, &error_of(data).0),
                    _ => Ending::Ok,
                };
                // An error line has already given a failure its type.
                if is_working || !(ending.is_failure() && self.has_failed(agent)) {
                    self.runs.judge(agent, ending, out);
                }
                out.emit(Event::Active { node: agent });
                self.runs.end(agent, &Ending::Incomplete, out);
            }
            "session.error" if is_working => self.fail(agent, data, out),
            "abort" if is_working => {
                self.runs.settle(agent, Ending::Interrupted, out);
                self.runs.stop_calls(agent, out);
            }
            "model.call_failure" => self.update(agent, |turn| turn.failed_status = data.status_code.0),
            "assistant.turn_retry" => {
                let status = self.runs.state(agent).and_then(|turn| turn.failed_status.take());
                let attributes = Attributes::default().with(Attribute::ErrorStatus, status);
                out.emit(Event::Noted { agent, note: Note::ApiRetry, attributes });
            }
            "session.compaction_complete" if is_working => {
                let attributes = Attributes::default()
                    .with(Attribute::Trigger, data.trigger.name())
                    .with(Attribute::TokensBefore, data.tokens_before.0)
                    .with(Attribute::TokensAfter, data.tokens_after.0);
                let note = if data.success.0 == Some(false) { Note::CompactionFailed } else { Note::Compaction };
                out.emit(Event::Noted { agent, note, attributes });
            }
            "hook.end" if is_working && data.success.0 == Some(false) => {
                let attributes = Attributes::default()
                    .with(Attribute::HookEvent, data.hook_type.name())
                    .with(Attribute::HookOutcome, Some(name("error")))
                    .with(Attribute::Content, out.policy.text(Kind::Errors, &error_of(data).0));
                out.emit(Event::Noted { agent, note: Note::Hook, attributes });
            }
            "session.usage_record"
            | "tool.execution_start"
            | "session.error"
            | "abort"
            | "session.compaction_complete"
            | "hook.end" => return Some(Step::Ignored),
            _ => return None,
        }
        Some(Step::Used)
    }

    pub fn handle_timeout(&mut self, timeout: Timeout, out: &mut Emitter) {
        if timeout == Timeout::Final { self.cut_off(out) } else { self.runs.handle_timeout(timeout, out) }
    }

    /// For a process that is gone without a word. One that was waiting for a person was not at work.
    fn cut_off(&mut self, out: &mut Emitter) {
        let was_waiting = std::mem::take(&mut self.questions) > 0 || self.asking_call.take().is_some();
        self.runs.end_all(if was_waiting { &Ending::Unknown } else { &Ending::Incomplete }, out);
    }

    /// `unanswered` is how a run ends that is still at work.
    fn exit(&mut self, unanswered: Ending, out: &mut Emitter) {
        if let Some(main) = self.runs.main().filter(|main| self.runs.is_working(*main)) {
            self.runs.settle(main, unanswered, out);
        }
        self.runs.end_all(&Ending::Interrupted, out);
    }

    fn locate(&mut self, place: &Data, out: &Emitter) {
        let branch = out.policy.place(place.branch.text());
        self.about = out.about_run(self.version.clone(), place.cwd.text()).with(Attribute::Branch, branch);
    }

    fn update(&mut self, agent: NodeId, change: impl FnOnce(&mut Turn)) {
        self.runs.state(agent).map(change);
    }

    fn has_failed(&mut self, agent: NodeId) -> bool {
        self.runs.state(agent).is_some_and(|turn| turn.has_failed)
    }

    fn start_run(&mut self, line: &Entry, mid_run: bool, out: &mut Emitter) -> NodeId {
        let seed = line.id.get().map(|id| name(&format!("{id}\0{}", line.timestamp.text())));
        let root = self.runs.start(NAME, seed, mid_run, out);
        out.describe_all(root, &self.about);
        (self.questions, self.asking_call) = (0, None);
        root
    }

    /// The agent of a line that shows work, opened if the input lacks its start.
    fn speaker(&mut self, line: &Entry, subagent: Option<&str>, out: &mut Emitter) -> NodeId {
        match subagent {
            None => self.runs.main().unwrap_or_else(|| self.start_run(line, true, out)),
            Some(id) => self.runs.subagent(id).unwrap_or_else(|| self.infer_subagent(line, id, None, out)),
        }
    }

    fn infer_subagent(&mut self, line: &Entry, id: &str, kind: Option<Name>, out: &mut Emitter) -> NodeId {
        let root = self.runs.main().unwrap_or_else(|| {
            let root = self.start_run(line, true, out);
            self.runs.judge(root, Ending::Unknown, out);
            root
        });
        self.runs.infer_subagent(root, SPAWNING_TOOL, id, kind, out)
    }

    fn prompt(&mut self, line: &Entry, data: &Data, is_log: bool, out: &mut Emitter) {
        let (words, source) = (data.content.text(), data.source.text());
        // The program writes these itself: a skill's text, a reminder, or autopilot's request to go on.
        if source == "system" || source.starts_with("skill") || words.is_empty() && self.runs.main().is_some() {
            return;
        }
        let awaits_reply = self.runs.main().and_then(|main| self.runs.state(main)).is_some_and(|it| it.awaits_reply);
        let is_steering = data.delivery.get().map_or(awaits_reply && is_log, |delivery| delivery == "steering");
        let root = self.runs.main().filter(|_| is_steering).unwrap_or_else(|| {
            if !is_log {
                // Each process takes one prompt.
                self.cut_off(out);
                out.advise(NO_TOKENS);
            }
            self.start_run(line, words.is_empty(), out)
        });
        self.runs.work(root, out);
        out.say(root, Voice::Prompt, words, None);
    }

    fn reply(&mut self, agent: NodeId, data: &Data, out: &mut Emitter) {
        let requests = || data.requests.items();
        let has_requests = requests().next().is_some();
        let response = data.response_id.name();
        // After a notification, the program makes up a message that fetches the subagent's answer.
        let is_made_up = response.is_none()
            && data.output_tokens.is_none()
            && data.content.get().is_none()
            && has_requests
            && requests().all(|request| request.tool.text() == "read_agent");
        if !is_made_up {
            let usage = Usage { output: data.output_tokens.0, ..Usage::default() };
            let counted = self.runs.state(agent).and_then(|turn| turn.counted_call.take());
            let (key, model) = (response.clone().or(counted), data.model.name());
            let call = ModelCall { key, response: response.clone(), model, usage, ..ModelCall::default() };
            out.emit(Event::AllCallsVisible { agent });
            out.emit(Event::ModelCall { agent, call });
            out.say(agent, Voice::Thinking, data.reasoning.text(), response.clone());
            out.say(agent, Voice::Text, data.content.text(), response);
            self.update(agent, |turn| *turn = Turn::default());
        }
        requests().for_each(|request| self.start_call(agent, request, out));
        if data.chunk_index.unwrap_or(0).saturating_add(1) < data.chunk_count.unwrap_or(0) {
            return;
        }
        out.emit(Event::ModelCallEnded { agent, ending: Ending::Ok });
        if !has_requests && data.phase.text() != "commentary" && !self.runs.has_calls(agent) {
            self.runs.answer(agent, out);
        }
    }

    fn start_call(&mut self, agent: NodeId, data: &Data, out: &mut Emitter) {
        let request = Request { id: data.call_id.text(), tool: data.tool.text(), arguments: data.arguments };
        if request.tool == "ask_user" {
            self.asking_call = data.call_id.name();
        }
        if !matches!(request.tool, SPAWNING_TOOL | "write_agent") {
            return self.runs.start_call(agent, &request, None, out);
        }
        let fields = request.fields();
        let [prompt, description, message, recipient] =
            ["prompt", "description", "message", "agent_id"].map(|key| fields.text(key));
        let task = match request.tool {
            SPAWNING_TOOL => Task { prompt: &prompt, description: &description, ..Task::default() },
            _ => Task { prompt: &message, recipient: Some(&recipient), ..Task::default() },
        };
        self.runs.start_call(agent, &request, Some(task), out);
    }

    fn return_call(&mut self, agent: NodeId, data: &Data, out: &mut Emitter) {
        let id = data.call_id.text();
        self.asking_call.take_if(|asking| **asking == *id);
        let (ending, output) = if data.success.0 == Some(false) {
            let (message, code) = error_of(data);
            let is_denied = matches!(code.as_deref(), Some("denied" | "rejected"));
            (out.error(if is_denied { ErrorType::PermissionDenied } else { ErrorType::Tool }, &message), message)
        } else {
            let result = decode::<Box<Data>>(data.result.filter(|_| out.policy.allows(Kind::ToolOutput)));
            (Ending::Ok, result.get().map(|result| result.content.text().into()).unwrap_or_default())
        };
        self.runs.return_call(agent, id, ending, &output, out);
    }

    fn start_subagent(&mut self, line: &Entry, id: &str, data: &Data, out: &mut Emitter) {
        let (call, kind) = (data.call_id.text(), data.agent_type.name());
        let caller = self.runs.unclaimed_caller(call).or(self.runs.main()).unwrap_or_default();
        let started = self.runs.start_subagent(caller, call, id, kind.clone(), out);
        let agent = started.unwrap_or_else(|| self.infer_subagent(line, id, kind, out));
        if line.agent_id.is_some() {
            out.emit(Event::AllCallsVisible { agent });
        }
        if data.execution_mode.text() == "background" {
            self.runs.move_to_background(agent, out);
        }
    }

    /// A continued subagent has no other end. The notification can come long after it, so its time is not used.
    fn notify(&mut self, data: &Data, out: &mut Emitter) {
        let Some(notification) = data.notification.get() else { return };
        let Some(agent) = self.runs.subagent(notification.agent_id.text()) else { return };
        if notification.status.text() == "failed" {
            self.runs.end(agent, &Ending::Error(ErrorType::Other, None), out);
        } else if matches!(notification.kind.text(), "agent_idle" | "agent_completed") && !self.runs.is_working(agent) {
            self.runs.end(agent, &Ending::Ok, out);
        }
    }

    fn fail(&mut self, agent: NodeId, data: &Data, out: &mut Emitter) {
        let api_errors = "query model_call rate_limit quota authentication authorization context_limit";
        let is_api = data.status_code.is_some() || api_errors.split(' ').any(|code| code == data.code.text());
        let ending = out.error(if is_api { ErrorType::Api } else { ErrorType::Other }, data.message.text());
        if is_api {
            out.fail_model_call(agent, ending.clone(), data.code.name(), data.status_code.0);
        } else {
            out.describe(agent, Attribute::ErrorReason, data.code.name());
        }
        self.update(agent, |turn| *turn = Turn { has_failed: true, ..Turn::default() });
        // While its tools run, the agent goes on whatever has failed.
        if !self.runs.has_calls(agent) {
            self.runs.settle(agent, ending, out);
        }
    }
}

fn count(agent: NodeId, key: Name, record: &Data, out: &mut Emitter) {
    let usage = Usage {
        input: record.input_tokens.0,
        output: record.output_tokens.0,
        cache_read: record.cache_read_tokens.0,
        cache_creation: record.cache_write_tokens.0,
        reasoning: record.reasoning_tokens.0,
        ..Usage::default()
    };
    let call = ModelCall {
        key: Some(key),
        response: record.response_id.name(),
        model: record.model.name(),
        finish_reason: record.finish_reason.name(),
        duration: record.millis.map(Duration::from_millis),
        usage,
        ..ModelCall::default()
    };
    out.emit(Event::ModelCall { agent, call });
}

/// The message and code of an `error`, which is an object or just the message.
fn error_of(data: &Data) -> (String, Option<Name>) {
    match decode::<Box<Data>>(data.error).get() {
        Some(error) => (error.message.text().into(), error.code.name()),
        None => (decode::<Cow<str>>(data.error).text().into(), None),
    }
}
