//! Gemini CLI's log. A reply is written up to three times: bare, with its calls, and with their results.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::line::{Call, Entry};
use super::{NAME, SPAWNING_TOOL, layout, name_provider, start_call};
use crate::agents::reader::LOG_IDLE_TIMEOUT;
use crate::agents::runs::{Request, Runs};
use crate::agents::{Context, Emitter, Extent, Line, Marks, Placement, Reader, Step, Timeout, Urgency};
use crate::model::attribute::{Attribute, Attributes, Name, name};
use crate::model::content::Kind;
use crate::model::event::{Ending, ErrorType, Event, ModelCall, NodeId, Voice};
use crate::model::table::Tables;
use crate::model::time::Time;

const NO_ENDING: &str = "Gemini CLI's log shows a headless run's API error, turn limit or Ctrl-C only as a run that \
                         stops; `gemini -p PROMPT --output-format stream-json` names the first two";
/// The tool that a subagent reports with.
const REPORTING_TOOL: &str = "complete_task";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LogReader {
    runs: Runs<Reply>,
    about: Attributes,
    /// The version lists a reply's calls when they begin. Older ones do so only when they have ended.
    lists_calls_early: bool,
    /// A process took up the session, or compressed it, and the model has not replied since.
    was_reopened: bool,
    /// A cancellation was written before the prompt that it stopped.
    cancelled_at: Option<Time>,
    /// The time of the main agent's latest message, which outlives its run.
    latest_message: Option<Time>,
}

/// An agent's latest reply, as far as its copies have been read.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Reply {
    id: Option<Name>,
    calls: usize,
    has_prompt: bool,
}

impl Reader for LogReader {
    const FORMAT: &str = "gemini-log";
    const EXTENT: Extent = Extent::Folder;
    const IDLE_TIMEOUT: Duration = LOG_IDLE_TIMEOUT;

    type Line<'a> = Entry<'a>;

    fn detect(marks: &Marks) -> bool {
        marks.has("sessionId") && marks.has("projectHash") || marks.text("type") == "gemini" && marks.has("id")
    }

    fn place(path: &Path, line: &Entry) -> Option<Placement> {
        layout::place(path, line)
    }

    fn handle_line(&mut self, line: &Entry, context: &Context, out: &mut Emitter) -> Step {
        if let Some(child) = context.child {
            return self.read_child(child, line, context, out);
        }
        if let Some(update) = line.set.get() {
            self.was_reopened |= update.session_id.is_some();
            // The rest of such a history has been written before.
            if let Some(first) = update.messages.items().next() {
                self.locate(&first.texts().concat(), out);
            }
            return Step::Used;
        }
        if line.session_id.is_none() {
            return self.read_main(line, context, out);
        }
        // Older versions keep a whole session in its header. That cannot be read in parts, so nothing may wait.
        let context = Context { urgency: Urgency::LastChance, children: &(), ..*context };
        for message in line.messages.items() {
            message.time().into_iter().for_each(|time| out.emit(Event::At(time)));
            self.read_main(message, &context, out);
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
        if timeout == Timeout::Final && self.runs.main().is_some_and(|main| self.runs.is_working(main)) {
            out.advise(NO_ENDING);
        }
        self.runs.handle_timeout(timeout, out);
    }
}

impl LogReader {
    fn read_main(&mut self, line: &Entry, context: &Context, out: &mut Emitter) -> Step {
        let main = self.runs.main();
        let is_repeated = main.is_some_and(|main| self.is_latest_reply(main, line));
        if !is_repeated {
            self.runs.pass_time(line.written(), out);
        }
        let working = self.runs.main().filter(|main| self.runs.is_working(*main));
        match line.kind.text() {
            "user" => self.prompt(line, context, out),
            "gemini" if is_made_up(line) || !is_repeated && line.written() < self.latest_message => Step::Ignored,
            // A slash command runs its tool before there is a prompt, and asks the model nothing.
            "gemini" if working.is_none() && !is_repeated && is_users_call(line) => Step::Ignored,
            "gemini" => {
                (self.was_reopened, self.latest_message) = (false, line.written());
                let main = self.runs.main().unwrap_or_else(|| self.start_run(line, true, context, out));
                self.reply(main, line, context, out)
            }
            "error" => {
                let words = line.texts().concat();
                let Some(main) = working.filter(|_| words.starts_with("[API Error")) else { return Step::Ignored };
                let ending = out.error(ErrorType::Api, &words);
                let (reason, status) = api_failure(&words);
                out.fail_model_call(main, ending.clone(), reason, status);
                self.runs.settle(main, ending, out);
                Step::Used
            }
            "info" if line.texts().concat().starts_with("Request cancelled") => {
                match working {
                    Some(main) => {
                        self.runs.settle(main, Ending::Interrupted, out);
                        self.runs.stop_calls(main, out);
                    }
                    None => self.cancelled_at = line.written(),
                }
                Step::Used
            }
            "info" | "warning" => Step::Ignored,
            "" if line.edit.is_some() => Step::Ignored,
            kind => Step::Unknown(name(kind)),
        }
    }

    fn is_latest_reply(&mut self, agent: NodeId, line: &Entry) -> bool {
        self.runs.state(agent).is_some_and(|reply| reply.id.is_some() && reply.id.as_deref() == line.id.id())
    }

    /// Takes the working directory from the context that opens a session. Gives whether these words are that.
    fn locate(&mut self, words: &str, out: &Emitter) -> bool {
        let Some(context) = words.strip_prefix("<session_context>") else { return false };
        if let Some((_, rest)) = context.split_once("**Workspace Directories:**\n  - ") {
            self.about = out.about_run(None, rest.lines().next().unwrap_or_default());
        }
        true
    }

    fn start_run(&mut self, line: &Entry, mid_run: bool, context: &Context, out: &mut Emitter) -> NodeId {
        let seed = line.id.get().map(|id| name(&format!("{}\0{id}", context.conversation)));
        let root = self.runs.start(NAME, seed, mid_run, out);
        out.describe(root, Attribute::Project, layout::project(context.path).and_then(|name| out.policy.place(name)));
        out.describe_all(root, &self.about);
        name_provider(root, out);
        root
    }

    fn prompt(&mut self, line: &Entry, context: &Context, out: &mut Emitter) -> Step {
        let words = line.texts().join("\n");
        // Results repeat what the calls hold, and a shell command that the user ran asks the model nothing.
        let has_results = line.content.is_some_and(|raw| raw.contains(r#""functionResponse""#));
        if self.locate(&words, out) {
            // The versions that list calls late put this into a history.
            self.lists_calls_early = true;
            return Step::Used;
        }
        if words.is_empty() || has_results || words.starts_with("I ran the following shell") {
            return Step::Ignored;
        }
        if let Some(main) = self.runs.main().filter(|_| words.starts_with("System: ")) {
            self.runs.work(main, out);
            return Step::Used;
        }
        if std::mem::take(&mut self.was_reopened) {
            self.handle_timeout(Timeout::Final, context, out);
        }
        let root = self.start_run(line, false, context, out);
        out.say(root, Voice::Prompt, &words, None);
        self.latest_message = line.written();
        let is_just_before = |cancelled: Time| line.written().is_some_and(|time| time.since(cancelled).as_secs() < 1);
        if self.cancelled_at.take().is_some_and(is_just_before) {
            self.runs.settle(root, Ending::Interrupted, out);
            self.runs.doubt(root);
        }
        Step::Used
    }

    fn read_child(&mut self, id: &Name, line: &Entry, context: &Context, out: &mut Emitter) -> Step {
        let is_prompt = line.kind.text() == "user";
        if !is_prompt && (line.kind.text() != "gemini" || is_made_up(line)) {
            return Step::Ignored;
        }
        let agent = match self.runs.subagent(id) {
            Some(agent) => agent,
            None if self.runs.has_ended(id) => return Step::Ignored,
            None => match self.link(id, line, context, out) {
                Some(agent) => agent,
                None => return Step::Defer,
            },
        };
        self.runs.note_time(line.time());
        out.emit(Event::AllCallsVisible { agent });
        name_provider(agent, out);
        if !is_prompt {
            return self.reply(agent, line, context, out);
        }
        // Later lines of this kind are results, or the program's request for a report.
        let is_first = self.runs.state(agent).is_some_and(|reply| !std::mem::replace(&mut reply.has_prompt, true));
        if is_first {
            out.say(agent, Voice::Prompt, line.texts().last().map_or("", |text| text), None);
        }
        Step::used_if(is_first)
    }

    /// A call names its subagent only when it has ended, so until then the prompt has to tell.
    fn link(&mut self, id: &str, line: &Entry, context: &Context, out: &mut Emitter) -> Option<NodeId> {
        let call = line.texts().iter().find_map(|words| self.runs.unclaimed_with_prompt(words));
        // A built-in subagent wraps its prompt in a template.
        if let Some(call) = call.or_else(|| self.runs.only_unclaimed()) {
            return self.runs.start_subagent(self.runs.unclaimed_caller(&call)?, &call, id, None, out);
        }
        if context.urgency < Urgency::LastChance {
            return None;
        }
        let root = self.runs.main().unwrap_or_else(|| {
            let root = self.start_run(line, true, context, out);
            self.runs.judge(root, Ending::Unknown, out);
            root
        });
        Some(self.runs.infer_subagent(root, SPAWNING_TOOL, id, None, out))
    }

    /// It can be offered again, and then does only what is left.
    fn reply(&mut self, agent: NodeId, line: &Entry, context: &Context, out: &mut Emitter) -> Step {
        let (is_repeated, is_main) = (self.is_latest_reply(agent, line), context.child.is_none());
        let Some(reply) = self.runs.state(agent) else { return Step::Ignored };
        let (calls, known_calls) = (line.calls().count(), if is_repeated { reply.calls } else { 0 });
        (reply.id, reply.calls) = (line.id.name(), calls.max(known_calls));
        line.written().into_iter().for_each(|time| out.emit(Event::At(time)));
        if known_calls == 0 {
            let usage = line.tokens.get().map(|tokens| tokens.usage()).unwrap_or_default();
            let call = ModelCall { key: line.id.name(), model: line.model.name(), usage, ..ModelCall::default() };
            out.emit(Event::ModelCall { agent, call });
        }
        if !is_repeated {
            self.first_copy(agent, line, is_main, out);
        }
        for call in line.calls().skip(known_calls) {
            self.lists_calls_early |= !call.has_ended();
            let request = Request { id: call.id.text(), tool: call.tool.text(), arguments: call.arguments };
            start_call(&mut self.runs, agent, &request, out);
        }
        if calls > known_calls {
            out.emit(Event::ModelCallEnded { agent, ending: Ending::Ok });
        }
        let ended: Vec<&Call> =
            line.calls().filter(|it| it.has_ended() && self.runs.has_call(agent, it.id.text())).collect();
        if let Some(step) = ended.iter().find_map(|call| self.await_subagent(agent, call, context, out)) {
            return step;
        }
        // Calls with one prompt may have each other's subagents, so those get their outcomes first.
        ended.iter().for_each(|call| self.judge_subagent(agent, call, out));
        ended.iter().for_each(|call| self.return_call(agent, call, out));
        if !ended.is_empty() && line.calls().all(|call| call.status.text() == "cancelled") {
            self.runs.settle(agent, Ending::Interrupted, out);
        }
        self.runs.note_time(line.time());
        Step::Used
    }

    fn first_copy(&mut self, agent: NodeId, line: &Entry, is_main: bool, out: &mut Emitter) {
        for thought in line.thoughts.items() {
            let subject = thought.subject.get().map(|subject| format!("**{subject}**\n\n")).unwrap_or_default();
            out.say(agent, Voice::Thinking, &(subject + thought.text.text()), None);
        }
        let words = line.texts().concat();
        out.say(agent, Voice::Text, &words, None);
        // A subagent answers with a call.
        if !is_main {
            return self.runs.work(agent, out);
        }
        if words.trim().is_empty() {
            self.runs.settle(agent, Ending::Unknown, out);
        } else {
            self.runs.answer(agent, out);
        }
        if !self.lists_calls_early {
            self.runs.doubt(agent);
        }
    }

    /// The step that has a subagent's file read before its call's result.
    fn await_subagent(&mut self, agent: NodeId, call: &Call, context: &Context, out: &mut Emitter) -> Option<Step> {
        let id = call.agent_id.name().or_else(|| self.runs.id_of(self.runs.subagent_of(agent, call.id.text())?))?;
        if self.runs.subagent(&id).is_none() && !self.runs.has_ended(&id) {
            let kind = call.progress().and_then(|progress| progress.agent_type.name());
            self.runs.start_subagent(agent, call.id.text(), &id, kind, out);
        }
        let subagent = self.runs.subagent(&id)?;
        // One that died has no last line to wait for, so the wait runs out.
        let lacks_lines = self.runs.is_working(subagent);
        context.after(&id).or((lacks_lines && !context.is_overdue()).then_some(Step::Wait))
    }

    /// The call's own status is `success` even if its subagent died.
    fn judge_subagent(&mut self, agent: NodeId, call: &Call, out: &mut Emitter) {
        let named = call.agent_id.id().and_then(|id| self.runs.subagent(id));
        let subagent = named.or(self.runs.subagent_of(agent, call.id.text())).or_else(|| {
            let kind = call.progress()?.agent_type.name();
            self.runs.start_subagent(agent, call.id.text(), call.id.text(), kind, out)
        });
        let Some(subagent) = subagent else { return };
        let (state, reason) = call.progress().map_or(("", ""), |it| (it.state.text(), it.reason.text()));
        let result = call.progress().map_or("", |progress| progress.result.text());
        let ending = match (state, reason) {
            ("cancelled", _) | (_, "ABORTED") => Ending::Interrupted,
            _ if call.status.text() == "cancelled" => Ending::Interrupted,
            ("error", _) => {
                let output = call.output();
                let cause = output.split_once("failed. Error:").map_or(&*output, |(_, cause)| cause);
                let (reason, status) = api_failure(cause);
                out.describe(subagent, Attribute::ErrorReason, reason);
                out.error(if status.is_some() { ErrorType::Api } else { ErrorType::Other }, cause)
            }
            (_, "GOAL") => {
                out.emit(Event::Reported { agent: subagent, answer: out.policy.text(Kind::Text, result) });
                Ending::Ok
            }
            (_, "") if self.runs.is_working(subagent) => Ending::Unknown,
            (_, "") => return,
            _ => {
                out.describe(subagent, Attribute::ErrorReason, Some(name(&reason.to_lowercase())));
                out.error(if reason == "MAX_TURNS" { ErrorType::MaxTurns } else { ErrorType::Other }, result)
            }
        };
        self.runs.judge(subagent, ending, out);
    }

    fn return_call(&mut self, agent: NodeId, call: &Call, out: &mut Emitter) {
        call.time().into_iter().for_each(|time| out.emit(Event::At(time)));
        let is_needed = call.status.text() == "error" || out.policy.allows(Kind::ToolOutput);
        let output = if is_needed { call.output() } else { String::new() };
        let ending = match call.status.text() {
            "error" => out.error(ErrorType::Tool, &output),
            "cancelled" => Ending::Interrupted,
            _ => Ending::Ok,
        };
        let has_reported = call.tool.text() == REPORTING_TOOL && ending == Ending::Ok;
        self.runs.return_call(agent, call.id.text(), ending, &output, out);
        if has_reported {
            let fields = Marks::of_value(call.arguments);
            let (plain, wrapped) = (fields.text("result"), fields.object("result").text("response"));
            out.say(agent, Voice::Text, if plain.is_empty() { &wrapped } else { &plain }, None);
            self.runs.settle(agent, Ending::Ok, out);
        }
    }
}

/// Filler that the program puts into the history, as after an interruption.
fn is_made_up(line: &Entry) -> bool {
    line.model.is_none() && line.content.is_some_and(|raw| raw.starts_with('['))
}

fn is_users_call(line: &Entry) -> bool {
    line.tokens.is_none() && line.calls().any(|call| call.tool.text() == "activate_skill")
}

/// The status word and the HTTP status in an error message that quotes the API's JSON.
pub(super) fn api_failure(message: &str) -> (Option<Name>, Option<u64>) {
    let quoted = message.find('{').zip(message.rfind('}')).and_then(|(start, end)| message.get(start..=end));
    let error = Marks::of(quoted.unwrap_or_default()).object("error");
    let status = error.text("status");
    let is_word = !status.is_empty() && status.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    (is_word.then(|| name(&status.to_lowercase())), error.get("code").0)
}
