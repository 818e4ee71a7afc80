//! The v1 and v2 session logs that Axon's runtime writes. A subagent is a call of `subagents.request`;
//! its own work is in a file of its own, which nothing ties to this one.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::entry::{Body, Entry};
use super::{Fragments, MAIN_AGENT, SUBAGENT, describe_command};
use crate::agents::lenient::{Str, decode};
use crate::agents::{Emitter, Timeout};
use crate::model::attribute::{Attribute, Attributes, Name};
use crate::model::content::{Kind, Policy, Text};
use crate::model::event::{Ending, ErrorType, Event, ModelCall, NodeId, Note, Voice};
use crate::model::time::Time;

const SUBAGENT_FUNCTION: &str = "subagents.request";
/// How far a call's end less its duration can lie from its start.
const PAIRING_ERROR: Duration = Duration::from_millis(3);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LogReader {
    next: NodeId,
    /// The latest event read. A v2 log is replaced to change its header, and is then read again.
    latest: Option<(u64, Time)>,
    /// A fork's events before this are a copy of its original's.
    forked_at: Time,
    about: Attributes,
    version: Option<Name>,
    /// A prompt is logged before its run.
    prompt: Option<Stimulus>,
    run: Option<Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Stimulus {
    seed: Name,
    time: Time,
    text: Option<Text>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Run {
    node: NodeId,
    /// It has a `kernel:run:start`, and so will have an end. What `axon.stream()` yields has neither.
    marked: bool,
    answered: bool,
    /// When the open model call began.
    model_call: Option<Time>,
    /// That call's texts wait for its thinking, which is logged after them.
    texts: Vec<(Time, Option<Text>)>,
    chunks: Fragments,
    commands: Vec<Command>,
    requests: Vec<Request>,
    failure: Option<Ending>,
    cost: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Command {
    id: Name,
    node: NodeId,
    interrupted: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Request {
    node: NodeId,
    command_id: Name,
    /// The call that was inferred for it alone.
    inferred: Option<NodeId>,
    start: Time,
    /// Dropped once it is unclear which outcome is this prompt's.
    prompt: Option<Text>,
}

impl LogReader {
    pub fn read(&mut self, entry: &Entry, session: &str, out: &mut Emitter) -> bool {
        if let Some(fork) = entry.forked_from.get() {
            self.forked_at = fork.time().unwrap_or_default();
        }
        let (Some(time), Some(body)) = (entry.time(), entry.payload.get()) else { return false };
        let sequence = entry.sequence().unwrap_or_default();
        let read_before =
            self.latest.is_some_and(|latest| sequence <= latest.0 && time <= latest.1) && entry.sequence().is_some();
        if read_before || time < self.forked_at {
            return false;
        }
        self.latest = Some((sequence, self.latest.map_or(time, |latest| latest.1.max(time))));
        let place = Name::from(format!("{session}:{sequence}"));
        // Later builds say `process:` for `capsule:`.
        let kind = entry.kind.text();
        let kind = kind.strip_prefix("process:").map_or(Cow::from(kind), |rest| format!("capsule:{rest}").into());
        match &*kind {
            "axon:boot:start" => self.version = body.agent_version.name(),
            "capsule:attach" => self.about = out.about_run(None, body.cwd.text()),
            "cognet:stimulus:text" => {
                if self.run.as_ref().is_some_and(|run| !run.marked) {
                    self.end_run(None, out);
                }
                self.prompt =
                    Some(Stimulus { seed: place, time, text: out.policy.text(Kind::Prompts, body.content.text()) });
            }
            "kernel:run:start" => {
                self.end_run(None, out);
                self.begin_run(place, time, true, out);
            }
            "kernel:run:complete" => self.end_run(Some(Ending::Ok), out),
            "kernel:run:interrupted" => self.end_run(Some(Ending::Interrupted), out),
            "kernel:run:failed" => {
                let failure = self.run.as_mut().and_then(|run| run.failure.take());
                self.end_run(failure.or(Some(Ending::Error(ErrorType::Other, None))), out);
            }
            "axon:session:closed" | "axon:session:restored" => self.end_run(None, out),
            "kernel:engine:start" | "cognet:output:text" | "cognet:action:typescript" => {
                self.begin_run(place.clone(), time, false, out);
                return self.work(&kind, entry, body, (place, time), out);
            }
            "capsule:fn:start" if body.function.text() == SUBAGENT_FUNCTION => {
                self.begin_run(place.clone(), time, false, out);
                return self.work(&kind, entry, body, (place, time), out);
            }
            _ => return self.work(&kind, entry, body, (place, time), out),
        }
        true
    }

    pub fn next_timeout(&self) -> Option<Timeout> {
        self.run.as_ref().map(|run| if run.answered && !run.marked { Timeout::Long } else { Timeout::Final })
    }

    pub fn time_out(&mut self, silence: Timeout, out: &mut Emitter) {
        if self.next_timeout().is_some_and(|awaited| awaited <= silence) {
            self.end_run(None, out);
        }
    }

    pub fn seal(&mut self, policy: &Policy) {
        if let Some(run) = &mut self.run {
            run.chunks.seal(Kind::Text, policy);
        }
    }

    /// Does nothing if a run is open.
    fn begin_run(&mut self, place: Name, time: Time, marked: bool, out: &mut Emitter) {
        if self.run.is_some() {
            return;
        }
        let (node, prompt) = (self.next.advance(), self.prompt.take());
        let (seed, start) = prompt.as_ref().map_or((place, time), |prompt| (prompt.seed.clone(), prompt.time));
        // A turn as `axon.stream()` yields it must not take the ids of the same turn in the log.
        let seed = if marked { seed } else { format!("{seed}:part").into() };
        out.emit(Event::At(start));
        out.emit(Event::RunStarted {
            agent: node,
            name: MAIN_AGENT.into(),
            seed: Some(seed),
            mid_run: prompt.is_none(),
        });
        out.describe_all(node, &self.about);
        out.describe(node, Attribute::Version, self.version.clone());
        if let Some(prompt) = prompt {
            out.emit(Event::ContentBlock { agent: node, voice: Voice::Prompt, content: prompt.text, response: None });
        }
        out.emit(Event::At(time));
        self.run = Some(Run { node, marked, cost: Some(0.0), ..Run::default() });
    }

    fn end_run(&mut self, ending: Option<Ending>, out: &mut Emitter) {
        let Some(mut run) = self.run.take() else { return };
        let now = self.latest.map(|latest| latest.1).unwrap_or_default();
        run.end_text(now, out);
        run.say_texts(now, out);
        for request in std::mem::take(&mut run.requests) {
            request.say_prompt(now, out);
        }
        out.emit(Event::UsageReported { run: run.node, tokens: None, cost: run.cost.filter(|cost| *cost > 0.0) });
        match ending {
            Some(ending) => out.settle(run.node, ending),
            None => out.emit(Event::OutcomeSet {
                node: run.node,
                ending: (run.answered && !run.marked).then_some(Ending::Ok),
            }),
        }
        out.emit(Event::Ended { node: run.node });
    }

    fn work(&mut self, kind: &str, entry: &Entry, body: &Body, (place, time): (Name, Time), out: &mut Emitter) -> bool {
        let Some(run) = &mut self.run else { return false };
        let is_request = body.function.text() == SUBAGENT_FUNCTION;
        match kind {
            "kernel:engine:start" | "kernel:engine:complete" | "kernel:engine:failed" => {
                run.engine(kind, entry, body, time, out)
            }
            "kernel:engine:retry" => {
                let attributes = Attributes::default()
                    .with(Attribute::Attempt, body.attempt.0)
                    .with(Attribute::ErrorStatus, body.fault.get().and_then(|fault| fault.status.0))
                    .with(Attribute::RetryDelay, body.delay_ms.0);
                out.emit(Event::Noted { agent: run.node, note: Note::ApiRetry, attributes });
            }
            "cognet:output:text" => run.text(body, time, out),
            "cognet:action:typescript" => {
                let (node, id) = (self.next.advance(), body.id.name());
                run.commands.push(Command { id: id.clone().unwrap_or_default(), node, interrupted: false });
                run.answered = false;
                out.emit(Event::CallStarted { call: node, agent: run.node, tool: "typescript".into(), id });
                describe_command(node, body.content.text(), out);
            }
            "capsule:cmd:interrupt:requested" => {
                let Some(command) = run.commands.iter_mut().find(|command| &*command.id == body.id.text()) else {
                    return false;
                };
                command.interrupted = true;
            }
            "cognet:action:result" => return run.result(body, out),
            "capsule:fn:start" if is_request => run.start_request(&mut self.next, body, place, time, out),
            "capsule:fn:complete" | "capsule:fn:failed" if is_request => return run.end_request(kind, body, time, out),
            // The end of a failed run has no message. A model's failure before it is the more exact one.
            "axon:error" if !matches!(run.failure, Some(Ending::Error(ErrorType::Api, _))) => {
                run.failure = Some(out.error(ErrorType::Other, &body.error().1));
            }
            _ => return false,
        }
        true
    }
}

impl Run {
    fn engine(&mut self, kind: &str, entry: &Entry, body: &Body, time: Time, out: &mut Emitter) {
        let (agent, key) = (self.node, entry.context.get().and_then(|context| context.span_id.name()));
        let key = key.or(Some("engine".into()));
        if kind == "kernel:engine:start" {
            (self.model_call, self.failure) = (Some(time), None);
            out.describe(agent, Attribute::Provider, body.provider.name());
            out.emit(Event::Ready { agent });
            let call = ModelCall { key, model: body.model.name(), pending: true, ..ModelCall::default() };
            return out.emit(Event::ModelCall { agent, call });
        }
        let (meta, fault) = (body.meta.get(), body.fault.get());
        let call = ModelCall {
            key,
            response: meta.and_then(|meta| meta.request_id.name()),
            model: meta.and_then(|meta| meta.model.name()).or_else(|| fault?.model.name()),
            finish_reason: body.stop_reason.name(),
            usage: meta.map(|meta| meta.usage()).unwrap_or_default(),
            pending: kind == "kernel:engine:failed",
            duration: body.duration(),
            ..ModelCall::default()
        };
        let ending = if call.pending {
            out.describe_failure(
                agent,
                fault.and_then(|fault| fault.code.name()),
                fault.and_then(|fault| fault.status.0),
            );
            self.failure.insert(out.error(ErrorType::Api, fault.map_or("", |fault| fault.message.text()))).clone()
        } else {
            self.cost = self.cost.zip(meta.and_then(|meta| meta.cost())).map(|(sum, cost)| sum + cost);
            Ending::Ok
        };
        out.emit(Event::ModelCall { agent, call });
        self.end_text(time, out);
        // Thinking has no time of its own, and is over by the first text.
        out.emit(Event::At(self.texts.first().map_or(time, |(time, _)| *time)));
        out.say(agent, Voice::Thinking, body.thinking.text(), None);
        self.say_texts(time, out);
        out.emit(Event::ModelCallEnded { agent, ending });
    }

    fn text(&mut self, body: &Body, time: Time, out: &mut Emitter) {
        let key = body.chunk.get().and_then(|chunk| chunk.of.name());
        if key != self.chunks.key {
            self.end_text(time, out);
            self.chunks.key = key;
        }
        self.chunks.push(body.content.text());
        if body.chunk.get().is_none_or(|chunk| chunk.is_last.is_set()) {
            self.end_text(time, out);
            self.answered = self.commands.is_empty();
        }
        if self.model_call.is_none() {
            self.say_texts(time, out);
        }
    }

    fn end_text(&mut self, time: Time, out: &Emitter) {
        let text = self.chunks.take();
        if !text.trim().is_empty() {
            self.texts.push((time, out.policy.text(Kind::Text, &text)));
        }
    }

    fn say_texts(&mut self, now: Time, out: &mut Emitter) {
        self.model_call = None;
        for (time, content) in self.texts.drain(..) {
            out.emit(Event::At(time));
            out.emit(Event::ContentBlock { agent: self.node, voice: Voice::Text, content, response: None });
        }
        out.emit(Event::At(now));
    }

    fn result(&mut self, body: &Body, out: &mut Emitter) -> bool {
        let Some(place) = self.commands.iter().position(|command| &*command.id == body.answers.text()) else {
            return false;
        };
        let node = self.commands.remove(place).node;
        let (kind, message) = body.error();
        let ending = match &*kind {
            _ if body.ok.0 != Some(false) => Ending::Ok,
            "interrupt" => Ending::Interrupted,
            "policy" => out.error(ErrorType::PermissionDenied, &message),
            _ => out.error(ErrorType::Tool, &message),
        };
        if ending == Ending::Ok || out.policy.allows(Kind::Errors) {
            out.describe(node, Attribute::Result, out.policy.text(Kind::ToolOutput, body.content.text()));
        }
        out.finish(node, ending);
        true
    }

    fn start_request(&mut self, next: &mut NodeId, body: &Body, id: Name, start: Time, out: &mut Emitter) {
        // What a subagent costs is in its own file.
        self.cost = None;
        let command_id = body.command_id.name().unwrap_or_default();
        let command = self.commands.iter().find(|command| command.id == command_id).map(|command| command.node);
        let call = command.unwrap_or_else(|| {
            let call = next.advance();
            out.emit(Event::CallInferred { call, agent: self.node, tool: "typescript".into(), seed: id.clone() });
            call
        });
        let arguments = decode::<Vec<Str>>(body.args);
        let argument = |index: usize| arguments.as_ref()?.get(index);
        let (node, name) = (next.advance(), argument(1).and_then(Str::name).unwrap_or_else(|| SUBAGENT.into()));
        out.emit(Event::SubagentStarted { agent: node, call, name, sole: command.is_none() });
        out.emit(Event::Identified { node, id });
        let prompt = argument(0).and_then(|prompt| out.policy.text(Kind::Prompts, prompt.text()));
        self.requests.push(Request { node, command_id, inferred: command.is_none().then_some(call), start, prompt });
    }

    /// An end names no call, so it goes to the start that its duration points to.
    fn end_request(&mut self, kind: &str, body: &Body, time: Time, out: &mut Emitter) -> bool {
        let began = time - body.duration().unwrap_or_default();
        let distance = |request: &Request| began.since(request.start).max(request.start.since(began));
        let in_command = |request: &Request| &*request.command_id == body.command_id.text();
        let candidates = self.requests.iter().enumerate().filter(|(_, request)| in_command(request));
        let Some((nearest, _)) = candidates.min_by_key(|(_, request)| distance(request)) else { return false };
        let mut request = self.requests.remove(nearest);
        let (prompt, reach) = (request.prompt.clone(), distance(&request) + PAIRING_ERROR);
        for rival in self
            .requests
            .iter_mut()
            .filter(|rival| in_command(rival) && distance(rival) <= reach && rival.prompt != prompt)
        {
            (rival.prompt, request.prompt) = (None, None);
        }
        let interrupted = self.commands.iter().any(|command| command.id == request.command_id && command.interrupted);
        let ending = match kind {
            "capsule:fn:complete" => Ending::Ok,
            _ if interrupted => Ending::Interrupted,
            _ => out.error(ErrorType::Other, &body.error().1),
        };
        let (node, inferred) = (request.node, request.inferred);
        request.say_prompt(time, out);
        let answer: Str = decode(body.result);
        out.say(node, Voice::Text, answer.text(), None);
        out.finish(node, ending);
        out.events.extend(inferred.map(|node| Event::Ended { node }));
        true
    }
}

impl Request {
    fn say_prompt(self, now: Time, out: &mut Emitter) {
        out.emit(Event::At(self.start));
        out.emit(Event::ContentBlock { agent: self.node, voice: Voice::Prompt, content: self.prompt, response: None });
        out.emit(Event::At(now));
    }
}
