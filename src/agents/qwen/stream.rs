//! Qwen Code's `stream-json` output. It has no times and no prompt, and shows only the calls of a subagent.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{FAILED, LAUNCHED, NAME, NO_OUTPUT, SPAWNING_TOOL, ending_of, http_status, is_cancellation, start_call};
use crate::agents::lenient::{Count, Flag, List, Object, Raw, Str, decode, object};
use crate::agents::runs::{Request, Runs};
use crate::agents::{Context, Emitter, Extent, Line, Marks, Reader, Step, Timeout};
use crate::model::attribute::{Attribute, Attributes, Name, name};
use crate::model::content::Kind;
use crate::model::event::{Ending, ErrorType, Event, ModelCall, NodeId, Tokens, Usage, Voice};
use crate::model::table::Tables;
use crate::model::time::Time;

const NO_OUTCOME: &str = "Qwen Code's stream does not say how this subagent ended; its log in ~/.qwen/projects does";
const MAX_CAUSES: usize = 64;

object! {
    Entry<'a> {
        kind: Str<'a> = "type",
        subtype: Str<'a> = "subtype",
        uuid: Str<'a> = "uuid",
        session_id: Str<'a> = "session_id",
        parent_call: Str<'a> = "parent_tool_use_id",
        version: Str<'a> = "qwen_code_version",
        cwd: Str<'a> = "cwd",
        message: Object<Message<'a>> = "message",
        task: Object<Block<'a>> = "data",
        is_error: Flag = "is_error",
        error: Object<Block<'a>> = "error",
        millis: Count = "duration_ms",
        turns: Count = "num_turns",
        usage: Object<Counts> = "usage",
    }
}

object! {
    Message<'a> {
        model: Str<'a> = "model",
        blocks: List<Block<'a>> = "content",
        usage: Object<Counts> = "usage",
    }
}

object! {
    Block<'a> {
        kind: Str<'a> = "type",
        text: Str<'a> = "text" | "thinking" | "message",
        call_id: Str<'a> = "id" | "tool_use_id",
        tool: Str<'a> = "name",
        arguments: Raw<'a> = "input",
        output: Raw<'a> = "content",
        is_error: Flag = "is_error",
        task_id: Str<'a> = "task_id",
        status: Str<'a> = "status",
    }
}

object! {
    Counts {
        input_tokens: Count = "input_tokens",
        output_tokens: Count = "output_tokens",
        cache_read_input_tokens: Count = "cache_read_input_tokens",
    }
}

impl Counts {
    /// `None` for the zeros that stand on all but the last line of a model call.
    fn tokens(&self) -> Option<Tokens> {
        Some(Tokens { input: self.input_tokens.0?, output: self.output_tokens.0? })
            .filter(|it| *it != Tokens::default())
    }
}

impl<'a> Entry<'a> {
    fn blocks(&self) -> impl Iterator<Item = &Block<'a>> {
        self.message.get().into_iter().flat_map(|message| message.blocks.items())
    }
}

impl Line for Entry<'_> {
    fn conversation(&self) -> Option<&str> {
        self.session_id.get()
    }

    fn time(&self) -> Option<Time> {
        None
    }

    fn version(&self) -> Option<&str> {
        self.version.get()
    }

    fn opens_output(&self) -> bool {
        self.subtype.text() == "init"
    }
}

/// Subagents go by the ids of the calls that started them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamReader {
    runs: Runs<()>,
    /// What an `init` line said, until the next line opens its run.
    announced: Option<Attributes>,
    /// Numbers the model calls, whose lines each have an id of their own.
    model_calls: u64,
    /// Why subagents have failed whose calls are still open. The lines do not say which.
    causes: Vec<Ending>,
    /// What the session's earlier runs used, which each result counts again.
    earlier: Tokens,
    /// An earlier run with subagents had no result, so `earlier` is too low.
    earlier_is_partial: bool,
    /// What the main agent has used in this run.
    own: Tokens,
    has_subagents: bool,
}

impl Reader for StreamReader {
    const FORMAT: &str = "qwen-stream";
    const EXTENT: Extent = Extent::AnyFile;

    type Line<'a> = Entry<'a>;

    /// Some lines differ from Claude Code's only in that their ids come first.
    fn detect(marks: &Marks) -> bool {
        match &*marks.text("type") {
            "system" => marks.has("qwen_code_version") || marks.object("data").has("task_id"),
            "user" | "assistant" => {
                marks.has_in_order(&["type", "uuid", "session_id", "message"]) && !marks.has("timestamp")
            }
            "stream_event" => marks.has_in_order(&["type", "uuid", "session_id", "event"]),
            "result" => marks.has_in_order(&["uuid", "session_id", "is_error", "num_turns", "usage"]),
            _ => false,
        }
    }

    fn handle_line(&mut self, line: &Entry, context: &Context, out: &mut Emitter) -> Step {
        // An `init` line has only the session's id, which would give a resumed session's run the first one's trace.
        if self.announced.is_some() && !line.opens_output() {
            self.start_run(line, context, out);
        }
        match (line.kind.text(), line.subtype.text()) {
            ("system", "init") => {
                self.handle_timeout(Timeout::Final, context, out);
                self.announced = Some(out.about_run(line.version.name(), line.cwd.text()));
            }
            ("system", "task_started" | "task_notification") => self.read_task(line, out),
            ("assistant", _) => {
                let agent = self.speaker(line, context, out);
                self.reply(agent, line, out);
            }
            ("user", _) => {
                let agent = self.speaker(line, context, out);
                for block in line.blocks() {
                    match block.kind.text() {
                        "tool_result" => self.return_call(agent, block, out),
                        // The main agent's own such lines are notifications.
                        "text" if line.parent_call.is_some() => out.say(agent, Voice::Prompt, block.text.text(), None),
                        _ => {}
                    }
                }
            }
            ("result", _) => {
                let main = self.speaker(line, context, out);
                self.read_result(main, line, out);
            }
            ("stream_event" | "control_request" | "control_response", _) => return Step::Ignored,
            ("system", subtype) => return Step::Unknown(name(&format!("system/{subtype}"))),
            (kind, _) => return Step::Unknown(name(kind)),
        }
        Step::Used
    }

    fn tables(&mut self) -> Tables<'_> {
        self.runs.tables()
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        self.runs.poll_timeout().or(self.announced.as_ref().map(|_| Timeout::Final))
    }

    fn handle_timeout(&mut self, timeout: Timeout, context: &Context, out: &mut Emitter) {
        if self.announced.is_some() && timeout == Timeout::Final {
            self.start_run(&Entry::default(), context, out);
        }
        let was_open = self.runs.main().is_some();
        self.runs.handle_timeout(timeout, out);
        if was_open && self.runs.main().is_none() {
            self.earlier = self.earlier.plus(self.own);
            self.earlier_is_partial |= self.has_subagents;
        }
    }
}

impl StreamReader {
    fn start_run(&mut self, line: &Entry, context: &Context, out: &mut Emitter) -> NodeId {
        (self.own, self.has_subagents) = (Tokens::default(), false);
        self.causes.clear();
        let (seed, about) =
            (line.uuid.get().map(|id| name(&format!("{}\0{id}", context.conversation))), self.announced.take());
        let root = self.runs.start(NAME, seed, about.is_none(), out);
        out.describe_all(root, &about.unwrap_or_default());
        root
    }

    fn speaker(&mut self, line: &Entry, context: &Context, out: &mut Emitter) -> NodeId {
        let main = self.runs.main().unwrap_or_else(|| self.start_run(line, context, out));
        let Some(call) = line.parent_call.id() else { return main };
        self.subagent(call, out).unwrap_or_else(|| self.runs.infer_subagent(main, SPAWNING_TOOL, call, None, out))
    }

    /// The subagent of a call, started if this is its first sign.
    fn subagent(&mut self, call: &str, out: &mut Emitter) -> Option<NodeId> {
        self.has_subagents = true;
        let open = self.runs.subagent(call);
        open.or_else(|| self.runs.start_subagent(self.runs.unclaimed_caller(call)?, call, call, None, out))
    }

    fn read_task(&mut self, line: &Entry, out: &mut Emitter) {
        let Some(task) = line.task.get() else { return };
        let call = task.call_id.text();
        if line.subtype.text() == "task_started" {
            let agent = self.subagent(call, out).or_else(|| self.runs.deliver(call, task.task_id.text(), "", out));
            agent.into_iter().for_each(|agent| self.runs.move_to_background(agent, out));
        } else if let Some(agent) = self.runs.subagent(call) {
            self.runs.settle(agent, ending_of(task.status.text(), "", out).unwrap_or(Ending::Unknown), out);
            self.runs.end(agent, &Ending::Unknown, out);
        }
    }

    fn reply(&mut self, agent: NodeId, line: &Entry, out: &mut Emitter) {
        let Some(message) = line.message.get() else { return };
        let counts = message.usage.get().filter(|counts| counts.tokens().is_some());
        // The program writes an API error as if the model had said it.
        if counts.is_none() && line.blocks().any(|block| block.text.text().starts_with("[API Error")) {
            return;
        }
        if line.parent_call.is_none() {
            let usage = counts.map(|counts| Usage {
                input: counts.input_tokens.0,
                output: counts.output_tokens.0,
                cache_read: counts.cache_read_input_tokens.0,
                ..Usage::default()
            });
            let (key, model): (Option<Name>, _) = (Some(self.model_calls.to_string().into()), message.model.name());
            let call = ModelCall { key, model, usage: usage.unwrap_or_default(), ..ModelCall::default() };
            out.emit(Event::ModelCall { agent, call });
            self.causes.clear();
        }
        self.runs.work(agent, out);
        for block in line.blocks() {
            match block.kind.text() {
                "thinking" => out.say(agent, Voice::Thinking, block.text.text(), None),
                "text" => out.say(agent, Voice::Text, block.text.text(), None),
                "tool_use" => {
                    let request =
                        Request { id: block.call_id.text(), tool: block.tool.text(), arguments: block.arguments };
                    start_call(&mut self.runs, agent, &request, out);
                }
                kind => out.unknown_block(kind),
            }
        }
        if let Some(tokens) = counts.and_then(Counts::tokens).filter(|_| line.parent_call.is_none()) {
            self.own = self.own.plus(tokens);
            self.end_reply(agent, out);
        }
    }

    fn end_reply(&mut self, agent: NodeId, out: &mut Emitter) {
        out.emit(Event::ModelCallEnded { agent, ending: Ending::Ok });
        self.model_calls += u64::from(Some(agent) == self.runs.main());
    }

    fn return_call(&mut self, agent: NodeId, block: &Block, out: &mut Emitter) {
        self.end_reply(agent, out);
        let (call, output) = (block.call_id.text(), decode::<Cow<str>>(block.output));
        let output = output.text();
        let ending = match block.is_error.is_set() {
            true if is_cancellation(output) => Ending::Interrupted,
            true => out.error(ErrorType::Tool, output),
            false => Ending::Ok,
        };
        if ending == Ending::Ok && self.runs.unclaimed_caller(call).is_some() {
            self.subagent(call, out);
        }
        if let Some(subagent) = self.runs.subagent_of(agent, call).filter(|_| !output.starts_with(LAUNCHED)) {
            let ending = if ending == Ending::Ok { self.subagents_ending(agent, output, out) } else { ending.clone() };
            if ending == Ending::Ok && output != NO_OUTPUT {
                out.emit(Event::Reported { agent: subagent, answer: out.policy.text(Kind::Text, output) });
            }
            self.runs.settle(subagent, ending, out);
        }
        if ending == Ending::Interrupted {
            self.runs.settle(agent, Ending::Interrupted, out);
        }
        self.runs.return_call(agent, call, ending, output, out);
    }

    /// For a call that returned as a success. Only the main agent's subagents leave a cause.
    fn subagents_ending(&mut self, caller: NodeId, output: &str, out: &mut Emitter) -> Ending {
        let is_mains = Some(caller) == self.runs.main();
        let ran_out = |cause: &Ending| matches!(cause, Ending::Error(ErrorType::MaxTurns, _));
        if output.starts_with(FAILED) {
            let mut causes = self.causes.iter().filter(|cause| is_mains && !ran_out(cause));
            let cause = causes.next().filter(|first| causes.all(|other| other == *first));
            cause.cloned().unwrap_or_else(|| out.error(ErrorType::Other, output))
        } else if output != NO_OUTPUT {
            Ending::Ok
        } else if is_mains {
            self.causes.iter().position(ran_out).map_or(Ending::Ok, |place| self.causes.remove(place))
        } else {
            out.advise(NO_OUTCOME);
            Ending::Unknown
        }
    }

    fn read_result(&mut self, main: NodeId, line: &Entry, out: &mut Emitter) {
        let (reason, message) = line.error.get().map_or((None, ""), |error| (error.kind.name(), error.text.text()));
        // A subagent that fails writes a result too.
        if line.is_error.is_set() && line.turns.0 == Some(0) && line.millis.0 == Some(0) && self.runs.has_calls(main) {
            let is_kept = message != "CANCELLED" && self.causes.len() < MAX_CAUSES;
            return self.causes.extend(ending_of("failed", message, out).filter(|_| is_kept));
        }
        self.end_reply(main, out);
        let ending = match line.subtype.text() {
            _ if !line.is_error.is_set() => Ending::Ok,
            "error_max_turns" => out.error(ErrorType::MaxTurns, message),
            _ if message.starts_with("[API Error") => out.error(ErrorType::Api, message),
            _ => out.error(ErrorType::Other, message),
        };
        if let Ending::Error(ErrorType::Api, _) = ending {
            out.fail_model_call(main, ending.clone(), None, http_status(message));
        }
        out.describe(main, Attribute::ErrorReason, reason);
        if let Some(total) = line.usage.get().and_then(Counts::tokens) {
            self.count(main, total, out);
        }
        out.lasted(main, line.millis.0);
        self.runs.settle(main, ending, out);
        self.runs.end_all(&Ending::Unknown, out);
    }

    /// Without subagents, the sum of the model calls is the run's total, whatever the session used before.
    fn count(&mut self, run: NodeId, total: Tokens, out: &mut Emitter) {
        if self.has_subagents && !self.earlier_is_partial {
            out.emit(Event::UsageReported { run, tokens: total.since(self.earlier).or(Some(total)), cost: None });
        }
        (self.earlier, self.earlier_is_partial) = (total, false);
    }
}
