//! Gemini CLI's `stream-json` output. It shows the main agent's text and calls, and the run's end and totals.

use serde::{Deserialize, Serialize};

use super::log::api_failure;
use super::{NAME, name_provider, start_call};
use crate::agents::fragments::Fragments;
use crate::agents::lenient::{Count, Object, Raw, Str, object};
use crate::agents::runs::{Request, Runs};
use crate::agents::{Context, Emitter, Extent, Line, Marks, Reader, Step, Timeout};
use crate::model::attribute::{Attribute, Name, name};
use crate::model::content::{Kind, Policy};
use crate::model::event::{Ending, ErrorType, Event, ModelCall, NodeId, Tokens, Voice};
use crate::model::table::Tables;
use crate::model::time::Time;

const NO_OUTCOME: &str =
    "Gemini CLI's stream does not say how a subagent ended, or what it did; its log in ~/.gemini/tmp does";

object! {
    Entry<'a> {
        kind: Str<'a> = "type",
        timestamp: Str<'a> = "timestamp",
        session_id: Str<'a> = "session_id",
        model: Str<'a> = "model",
        role: Str<'a> = "role",
        content: Str<'a> = "content" | "output" | "message",
        call_id: Str<'a> = "tool_id",
        tool: Str<'a> = "tool_name",
        arguments: Raw<'a> = "parameters",
        status: Str<'a> = "status" | "severity",
        error: Object<Entry<'a>> = "error",
        stats: Object<Entry<'a>> = "stats",
        input_tokens: Count = "input_tokens",
        total_tokens: Count = "total_tokens",
    }
}

impl Line for Entry<'_> {
    fn conversation(&self) -> Option<&str> {
        self.session_id.get()
    }

    fn time(&self) -> Option<Time> {
        Time::parse(self.timestamp.get()?)
    }

    fn opens_output(&self) -> bool {
        self.kind.text() == "init"
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamReader {
    runs: Runs<()>,
    model: Option<Name>,
    /// Numbers the model calls, which have no ids. A call's lines come together, and a result follows them.
    model_calls: u64,
    text: Fragments,
}

impl Reader for StreamReader {
    const FORMAT: &str = "gemini-stream";
    const EXTENT: Extent = Extent::AnyFile;

    type Line<'a> = Entry<'a>;

    fn detect(marks: &Marks) -> bool {
        let has_mark = match &*marks.text("type") {
            "init" => marks.has("session_id") && marks.has("model"),
            "message" => marks.has("role") && marks.has("delta"),
            "tool_use" | "tool_result" => marks.has("tool_id"),
            "result" => marks.has("status") && marks.has("stats"),
            _ => false,
        };
        has_mark && marks.has("timestamp")
    }

    fn handle_line(&mut self, line: &Entry, context: &Context, out: &mut Emitter) -> Step {
        match (line.kind.text(), line.role.text()) {
            ("init", _) => {
                self.handle_timeout(Timeout::Final, context, out);
                self.model = line.model.name();
                self.start_run(line, false, context, out);
            }
            ("message", "user") => {
                let main = self.main(line, context, out);
                out.say(main, Voice::Prompt, line.content.text(), None);
            }
            ("message", _) => {
                let main = self.main(line, context, out);
                self.continue_reply(main, out);
                self.text.push(line.content.text());
            }
            ("tool_use", _) => {
                let main = self.main(line, context, out);
                self.continue_reply(main, out);
                out.say(main, Voice::Text, &self.text.take(), None);
                let request = Request { id: line.call_id.text(), tool: line.tool.text(), arguments: line.arguments };
                start_call(&mut self.runs, main, &request, out);
            }
            ("tool_result", _) => self.return_call(line, out),
            ("result", _) => {
                let main = self.main(line, context, out);
                self.end_run(main, line, out);
            }
            // A fatal one is repeated in the result.
            ("error", _) => return Step::Ignored,
            (kind, _) => return Step::Unknown(name(kind)),
        }
        Step::Used
    }

    fn tables(&mut self) -> Tables<'_> {
        self.runs.tables()
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        self.runs.poll_timeout()
    }

    fn handle_timeout(&mut self, timeout: Timeout, _: &Context, out: &mut Emitter) {
        if let Some(main) = self.runs.main().filter(|_| timeout == Timeout::Final) {
            self.end_reply(main, out);
            self.runs.claim_all(out);
            self.runs.end_all(&Ending::Incomplete, out);
        }
    }

    fn seal(&mut self, policy: &Policy) {
        self.text.seal(Kind::Text, policy);
    }
}

impl StreamReader {
    fn start_run(&mut self, line: &Entry, mid_run: bool, context: &Context, out: &mut Emitter) -> NodeId {
        let seed = line.timestamp.get().map(|time| name(&format!("{}\0{time}", context.conversation)));
        let root = self.runs.start(NAME, seed, mid_run, out);
        name_provider(root, out);
        root
    }

    fn main(&mut self, line: &Entry, context: &Context, out: &mut Emitter) -> NodeId {
        self.runs.main().unwrap_or_else(|| self.start_run(line, true, context, out))
    }

    fn continue_reply(&mut self, agent: NodeId, out: &mut Emitter) {
        let is_chosen_later = |model: &Name| model.starts_with("auto");
        let call = ModelCall {
            key: Some(self.model_calls.to_string().into()),
            model: self.model.clone().filter(|model| !is_chosen_later(model)),
            request_model: self.model.clone(),
            ..ModelCall::default()
        };
        out.emit(Event::ModelCall { agent, call });
    }

    fn end_reply(&mut self, agent: NodeId, out: &mut Emitter) {
        out.say(agent, Voice::Text, &self.text.take(), None);
        out.emit(Event::ModelCallEnded { agent, ending: Ending::Ok });
        self.model_calls += 1;
    }

    fn return_call(&mut self, line: &Entry, out: &mut Emitter) {
        let (Some(main), call) = (self.runs.main(), line.call_id.text()) else { return };
        self.end_reply(main, out);
        let output = line.error.get().unwrap_or(line).content.text();
        let ending = if line.status.text() == "error" { out.error(ErrorType::Tool, output) } else { Ending::Ok };
        // The result is a success whether the subagent finished, died or was stopped.
        if ending == Ending::Ok
            && self.runs.unclaimed_caller(call).is_some()
            && let Some(subagent) = self.runs.start_subagent(main, call, call, None, out)
        {
            self.runs.settle(subagent, Ending::Unknown, out);
            out.advise(NO_OUTCOME);
        }
        self.runs.return_call(main, call, ending, output, out);
    }

    fn end_run(&mut self, main: NodeId, line: &Entry, out: &mut Emitter) {
        self.end_reply(main, out);
        let (kind, message) = line.error.get().map_or(("", ""), |error| (error.kind.text(), error.content.text()));
        let ending = match kind {
            _ if line.status.text() != "error" => Ending::Ok,
            "FatalCancellationError" => Ending::Interrupted,
            "FatalTurnLimitedError" => out.error(ErrorType::MaxTurns, message),
            _ if message.starts_with("[API Error") => out.error(ErrorType::Api, message),
            _ => out.error(ErrorType::Other, message),
        };
        out.describe(main, Attribute::ErrorReason, Some(kind).filter(|kind| !matches!(*kind, "" | "Error")).map(name));
        if let Ending::Error(ErrorType::Api, _) = ending {
            let (reason, status) = api_failure(message);
            out.fail_model_call(main, ending.clone(), reason, status);
        }
        // The stated output leaves thinking out.
        let counts = line.stats.get().and_then(|stats| stats.input_tokens.zip(stats.total_tokens.0));
        let tokens = counts.map(|(input, total)| Tokens { input, output: total.saturating_sub(input) });
        out.emit(Event::UsageReported { run: main, tokens, cost: None });
        self.runs.settle(main, ending, out);
        self.runs.end_all(&Ending::Incomplete, out);
    }
}
