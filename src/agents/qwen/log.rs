//! Qwen Code's log. Each subagent has a file, but every agent's response ids and API errors are in the main file.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::line::{Entry, Function, Report};
use super::{FAILED, LAUNCHED, NAME, NO_OUTPUT, SPAWNING_TOOL, ending_of, is_cancellation, layout, start_call};
use crate::agents::reader::LOG_IDLE_TIMEOUT;
use crate::agents::runs::{Request, Runs};
use crate::agents::{Context, Emitter, Extent, Line, Marks, Placement, Reader, Step, Timeout, Urgency};
use crate::model::attribute::{Attribute, Attributes, Name, name};
use crate::model::content::Kind;
use crate::model::event::{Ending, ErrorType, Event, ModelCall, NodeId, Note, Voice};
use crate::model::table::{Table, Tables};

const NO_ENDING: &str =
    "Qwen Code's log shows the main agent's turn limit only as a run that stops; its exit code tells";
/// How many responses wait for their lines. Those of the program's own side calls never get one.
const MAX_RESPONSES: usize = 1024;
const USELESS_SUBTYPES: &str = "agent_bootstrap agent_launch_prompt agent_session_ready at_command \
    attribution_snapshot custom_title file_history_snapshot rewind session_artifact_event session_artifact_snapshot \
    slash_command";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LogReader {
    runs: Runs<Progress>,
    /// By a number that grows, and that number by what the response has in common with its line.
    responses: Table<u64, Response>,
    response_numbers: Table<(ResponseKey, u64), ()>,
}

/// The subagent's id, or nothing for the main agent, and the call's input and output tokens.
type ResponseKey = (Name, Option<u64>, Option<u64>);

#[derive(Serialize, Deserialize)]
struct Response {
    key: ResponseKey,
    id: Option<Name>,
    model: Option<Name>,
    millis: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Progress {
    has_prompt: bool,
    is_continued: bool,
    /// Its last model call failed, which is the cause of whatever failure is reported for it.
    has_failed: bool,
}

impl Reader for LogReader {
    const FORMAT: &str = "qwen-log";
    const EXTENT: Extent = Extent::Folder;
    const IDLE_TIMEOUT: Duration = LOG_IDLE_TIMEOUT;

    type Line<'a> = Entry<'a>;

    fn detect(marks: &Marks) -> bool {
        marks.has("sessionId") && (marks.has("systemPayload") || marks.object("message").has("parts"))
    }

    fn place(path: &Path, line: &Entry) -> Option<Placement> {
        layout::place(path, line)
    }

    fn handle_line(&mut self, line: &Entry, context: &Context, out: &mut Emitter) -> Step {
        let kind = line.kind.text();
        if context.child.is_none() {
            self.runs.pass_time(line.time(), out);
        }
        let agent = match (kind, context.child) {
            ("system", _) => return self.read_system_line(line, context, out),
            ("user", None) => return self.prompt(line, context, out),
            ("assistant", None) => self.runs.main().unwrap_or_else(|| self.start_run(line, true, out)),
            ("tool_result", None) => self.runs.main().unwrap_or_default(),
            ("user" | "assistant" | "tool_result", Some(id)) => match self.subagent(id, line, context, out) {
                Ok(agent) => agent,
                Err(step) => return step,
            },
            _ => return Step::Unknown(name(kind)),
        };
        let step = match kind {
            "assistant" => self.reply(agent, line, context, out),
            "tool_result" => self.read_results(agent, line, context, out),
            _ => {
                self.runs.work(agent, out);
                self.update(agent, |progress| progress.has_prompt = true);
                out.emit(Event::AllCallsVisible { agent });
                out.say(agent, Voice::Prompt, &line.text(), None);
                Step::Used
            }
        };
        self.runs.note_time(line.time());
        step
    }

    fn tables(&mut self) -> Tables<'_> {
        let responses: Tables =
            vec![("responses", &mut self.responses), ("response_numbers", &mut self.response_numbers)];
        self.runs.tables().into_iter().chain(responses).collect()
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        self.runs.poll_timeout()
    }

    fn handle_timeout(&mut self, timeout: Timeout, context: &Context, out: &mut Emitter) {
        if timeout == Timeout::Final {
            if self.runs.main().is_some_and(|main| self.runs.is_working(main) && !self.runs.has_calls(main)) {
                out.advise(NO_ENDING);
            }
            for (id, agent) in self.runs.working_subagents() {
                let meta = context.children.sidecar(&id).unwrap_or_default();
                let meta = Marks::of(&meta);
                if let Some(ending) = ending_of(&meta.text("status"), &meta.text("lastError"), out) {
                    self.runs.judge(agent, ending, out);
                }
            }
        }
        self.runs.handle_timeout(timeout, out);
    }
}

impl LogReader {
    fn update(&mut self, agent: NodeId, change: impl FnOnce(&mut Progress)) {
        self.runs.state(agent).map(change);
    }

    fn is(&mut self, agent: NodeId, test: impl FnOnce(&Progress) -> bool) -> bool {
        self.runs.state(agent).is_some_and(|progress| test(progress))
    }

    fn start_run(&mut self, line: &Entry, mid_run: bool, out: &mut Emitter) -> NodeId {
        let seed = line.uuid.get().map(|id| name(&format!("{id}\0{}", line.timestamp.text())));
        let root = self.runs.start(NAME, seed, mid_run, out);
        let about = out.about_run(line.version.name(), line.cwd.text());
        out.describe_all(root, &about.with(Attribute::Branch, out.policy.place(line.branch.text())));
        root
    }

    fn prompt(&mut self, line: &Entry, context: &Context, out: &mut Emitter) -> Step {
        let words = line.text();
        let main = match line.subtype.text() {
            "notification" => return self.notify(&words, line, context, out),
            "mid_turn_user_message" => self.runs.main(),
            _ => None,
        };
        let main = main.unwrap_or_else(|| self.start_run(line, false, out));
        self.runs.work(main, out);
        out.say(main, Voice::Prompt, &words, None);
        Step::Used
    }

    /// Background work has ended, and the main agent is told.
    fn notify(&mut self, words: &str, line: &Entry, context: &Context, out: &mut Emitter) -> Step {
        let notifications = || words.split("<task-notification>").skip(1);
        for notification in notifications() {
            let (id, is_completed) = (name(tag(notification, "task-id")), tag(notification, "status") == "completed");
            if let Some(step) = self.await_lines(&id, is_completed, context) {
                return step;
            }
        }
        for notification in notifications() {
            let (status, result) = (tag(notification, "status"), tag(notification, "result"));
            let Some(agent) = self.runs.subagent(tag(notification, "task-id")) else { continue };
            // A message can continue a subagent before the notification of its first answer is delivered.
            if status != "completed" || !(self.runs.is_working(agent) && self.is(agent, |it| it.is_continued)) {
                self.end_subagent(agent, ending_of(status, result, out), out);
            }
        }
        let main = self.runs.main().unwrap_or_else(|| self.start_run(line, true, out));
        self.runs.work(main, out);
        out.emit(Event::Ready { agent: main });
        Step::Used
    }

    /// The step that has an open subagent's file read before the line that reports its end.
    fn await_lines(&mut self, id: &Name, has_answered: bool, context: &Context) -> Option<Step> {
        let agent = self.runs.subagent(id)?;
        let first_response = self.response_numbers.range(((id.clone(), None, None), 0)..).next();
        let lacks_lines = first_response.is_some_and(|(((owner, ..), _), ())| owner == id)
            || !self.is(agent, |progress| progress.has_prompt)
            || self.runs.has_calls(agent)
            || has_answered && self.runs.is_working(agent)
            // A reply's calls follow its text on lines of their own, so what looks like an answer may be none.
            || !has_answered && !self.runs.is_working(agent) && !self.is(agent, |progress| progress.has_failed);
        context.after(id).or((lacks_lines && !context.is_overdue()).then_some(Step::Wait))
    }

    fn end_subagent(&mut self, agent: NodeId, reported: Option<Ending>, out: &mut Emitter) {
        let has_failed = self.is(agent, |progress| progress.has_failed);
        if let Some(ending) = reported.filter(|ending| !(ending.is_failure() && has_failed)) {
            self.runs.judge(agent, ending, out);
        }
        self.runs.end(agent, &Ending::Unknown, out);
    }

    /// The subagent that a child's line belongs to.
    fn subagent(&mut self, id: &Name, line: &Entry, context: &Context, out: &mut Emitter) -> Result<NodeId, Step> {
        let (open, is_prompt) = (self.runs.subagent(id), line.kind.text() == "user");
        let has_worked = open.map_or(is_prompt && self.runs.has_ended(id), |agent| self.is(agent, |it| it.has_prompt));
        if is_prompt && has_worked {
            if let Some(agent) = self.runs.deliver(id, id, &line.text(), out) {
                self.update(agent, |progress| progress.is_continued |= !progress.has_prompt);
                return Ok(agent);
            }
            // The message's call is not on disk yet.
            if open.is_none_or(|agent| !self.runs.is_working(agent)) && line.input_kind.text() == "message" {
                return self.orphan(id, line, context, out);
            }
        }
        match open {
            Some(agent) => Ok(agent),
            None if self.runs.has_ended(id) => Err(Step::Ignored),
            None => self.link(id, line, context, out).map_or_else(|| self.orphan(id, line, context, out), Ok),
        }
    }

    /// A subagent's id is its type and its call's id. Its meta file and its prompt are further ways to the call.
    fn link(&mut self, id: &str, line: &Entry, context: &Context, out: &mut Emitter) -> Option<NodeId> {
        let mut endings = id.match_indices('-').map(|(place, _)| &id[place + 1..]);
        let call = endings.find(|call| self.runs.unclaimed_caller(call).is_some()).map(name).or_else(|| {
            let meta = context.children.sidecar(id).unwrap_or_default();
            let stated = Marks::of(&meta).get::<std::borrow::Cow<str>>("toolUseId").name();
            stated.or_else(|| self.runs.unclaimed_with_prompt(&line.text()))
        })?;
        self.runs.start_subagent(self.runs.unclaimed_caller(&call)?, &call, id, line.agent_type.name(), out)
    }

    fn orphan(&mut self, id: &str, line: &Entry, context: &Context, out: &mut Emitter) -> Result<NodeId, Step> {
        if context.urgency < Urgency::LastChance {
            return Err(Step::Defer);
        }
        let root = self.runs.main().unwrap_or_else(|| {
            let root = self.start_run(line, true, out);
            self.runs.judge(root, Ending::Unknown, out);
            root
        });
        Ok(self.runs.infer_subagent(root, SPAWNING_TOOL, id, line.agent_type.name(), out))
    }

    fn read_system_line(&mut self, line: &Entry, context: &Context, out: &mut Emitter) -> Step {
        let payload = line.payload.get();
        match (line.subtype.text(), payload.and_then(|payload| payload.report.get())) {
            ("ui_telemetry", Some(report)) if report.kind.text() == "qwen-code.api_response" => self.keep(report),
            ("ui_telemetry", Some(report)) if report.kind.text() == "qwen-code.api_error" => {
                return self.fail(report, context, out);
            }
            ("chat_compression", _) => {
                let agent = context.child.map_or(self.runs.main(), |id| self.runs.subagent(id));
                let agent = agent.filter(|agent| self.runs.is_working(*agent));
                let Some((agent, info)) = agent.zip(payload.and_then(|payload| payload.compaction.get())) else {
                    return Step::Ignored;
                };
                let attributes = Attributes::default()
                    .with(Attribute::Trigger, info.trigger.name())
                    .with(Attribute::TokensBefore, info.tokens_before.0)
                    .with(Attribute::TokensAfter, info.tokens_after.0);
                out.emit(Event::Noted { agent, note: Note::Compaction, attributes });
            }
            ("ui_telemetry", _) => return Step::Ignored,
            (subtype, _) if USELESS_SUBTYPES.split(' ').any(|known| known == subtype) => return Step::Ignored,
            (subtype, _) => return Step::Unknown(name(&format!("system/{subtype}"))),
        }
        Step::Used
    }

    fn keep(&mut self, report: &Report) {
        let key = (name(report.subagent_id.text()), report.input.0, report.output.0);
        let number = self.responses.last_key_value().map_or(0, |(last, _)| last + 1);
        self.response_numbers.insert((key.clone(), number), ());
        let (id, model, millis) = (report.response_id.name(), report.model.name(), report.millis.0);
        self.responses.insert(number, Response { key, id, model, millis });
        if self.responses.len() > MAX_RESPONSES
            && let Some((number, oldest)) = self.responses.pop_first()
        {
            self.response_numbers.remove(&(oldest.key, number));
        }
    }

    fn take_response(&mut self, key: ResponseKey) -> Option<Response> {
        let ((_, number), ()) = self.response_numbers.range((key.clone(), 0)..=(key.clone(), u64::MAX)).next()?;
        let number = *number;
        self.response_numbers.remove(&(key, number));
        self.responses.remove(&number)
    }

    fn fail(&mut self, report: &Report, context: &Context, out: &mut Emitter) -> Step {
        let agent = match report.subagent_id.name() {
            Some(id) => {
                let agent = self.runs.subagent(&id);
                let is_unseen = agent.is_none() && !self.runs.has_ended(&id);
                let await_start = || context.after(&id).or((!context.is_overdue()).then_some(Step::Wait));
                if let Some(step) = if is_unseen { await_start() } else { self.await_lines(&id, false, context) } {
                    return step;
                }
                agent
            }
            None => self.runs.main().filter(|_| report.subagent_name.is_none()),
        };
        // An agent that has answered or waits for its tools has made no call, so this was a side call.
        let Some(agent) = agent.filter(|agent| !self.runs.has_calls(*agent)) else { return Step::Ignored };
        if !self.runs.is_working(agent) && !self.is(agent, |progress| progress.has_failed) {
            return Step::Ignored;
        }
        if report.error_type.text().contains("Abort") {
            self.runs.settle(agent, Ending::Interrupted, out);
            return Step::Used;
        }
        let ending = out.error(ErrorType::Api, report.error.text());
        let call = ModelCall { model: report.model.name(), pending: true, ..ModelCall::default() };
        out.emit(Event::ModelCall { agent, call });
        out.fail_model_call(agent, ending.clone(), report.error_type.name(), report.status.0);
        self.update(agent, |progress| progress.has_failed = true);
        self.runs.settle(agent, ending, out);
        // The program may try again after a pause.
        if report.status.is_none_or(|status| status == 429 || status >= 500) {
            self.runs.doubt(agent);
        }
        Step::Used
    }

    /// In a subagent's file, each call of a reply follows on a line of its own.
    fn reply(&mut self, agent: NodeId, line: &Entry, context: &Context, out: &mut Emitter) -> Step {
        let calls = || line.parts().filter_map(|part| part.call.get());
        let is_main = context.child.is_none();
        if is_main || line.tokens.is_some() || calls().next().is_none() {
            let counts = line.tokens.get().map_or((None, None), |tokens| (tokens.input.0, tokens.output.0));
            let response = self.take_response((context.child.cloned().unwrap_or_default(), counts.0, counts.1));
            // The response is in the main file, which has not been read or written this far.
            match context.until.filter(|_| response.is_none() && !is_main) {
                Some(until) if Some(until) < line.time() && context.urgency < Urgency::LastChance => {
                    return Step::Defer;
                }
                None if response.is_none() && !is_main && !context.is_overdue() => return Step::Wait,
                _ => {}
            }
            let (id, model, millis) = response.map_or((None, None, None), |it| (it.id, it.model, it.millis));
            let call = ModelCall {
                key: line.uuid.name(),
                response: id.clone(),
                model: line.model.name().or(model),
                usage: line.tokens.get().map(Report::usage).unwrap_or_default(),
                duration: millis.map(Duration::from_millis),
                ..ModelCall::default()
            };
            out.emit(Event::ModelCall { agent, call });
            for part in line.parts() {
                let voice = if part.is_thought.is_set() { Voice::Thinking } else { Voice::Text };
                out.say(agent, voice, part.text.text(), id.clone());
            }
            self.update(agent, |progress| progress.has_failed = false);
        }
        for call in calls() {
            let request = Request { id: call.id.text(), tool: call.tool.text(), arguments: call.arguments };
            start_call(&mut self.runs, agent, &request, out);
        }
        if is_main {
            out.emit(Event::ModelCallEnded { agent, ending: Ending::Ok });
        }
        if calls().next().is_none() {
            self.runs.answer(agent, out);
        }
        Step::Used
    }

    fn read_results(&mut self, agent: NodeId, line: &Entry, context: &Context, out: &mut Emitter) -> Step {
        for result in line.parts().filter_map(|part| part.result.get()) {
            if let Some(step) = self.read_result(agent, result, line, context, out) {
                return step;
            }
        }
        out.emit(Event::ModelCallEnded { agent, ending: Ending::Ok });
        Step::Used
    }

    /// Gives a step if the line has to come again.
    fn read_result(
        &mut self,
        agent: NodeId,
        result: &Function,
        line: &Entry,
        context: &Context,
        out: &mut Emitter,
    ) -> Option<Step> {
        let (call, response, details) = (result.id.text(), result.response.get(), line.result.get());
        let (output, error) = response.map_or(("", None), |response| (response.output.text(), response.error.get()));
        let (status, error_type) = details.map_or(("", ""), |it| (it.status.text(), it.error_type.text()));
        let ending = match error {
            _ if status == "cancelled" || error.is_some_and(is_cancellation) => Ending::Interrupted,
            Some(error) if error_type == "execution_denied" => out.error(ErrorType::PermissionDenied, error),
            Some(error) => out.error(ErrorType::Tool, error),
            None if status == "error" => out.error(ErrorType::Tool, output),
            None => Ending::Ok,
        };
        let shown = details.and_then(|details| details.subagent.get());
        if let Some(kind) = self.runs.unclaimed_type(agent, call).filter(|_| error.is_none() || shown.is_some()) {
            let id = name(&format!("{kind}-{call}"));
            let launched = output.strip_prefix(LAUNCHED).and_then(|rest| rest.split_once("task_id: "));
            let id = launched.and_then(|(_, rest)| rest.split_whitespace().next()).map_or(id, name);
            self.runs.start_subagent(agent, call, &id, None, out);
        }
        if let Some(subagent) = self.runs.subagent_of(agent, call) {
            if output.starts_with(LAUNCHED) {
                self.runs.move_to_background(subagent, out);
            } else {
                // Only the main file says how a subagent ended.
                let reported = match shown.and_then(|it| ending_of(it.status.text(), it.reason.text(), out)) {
                    Some(reported) => Some(reported),
                    None if ending != Ending::Ok => Some(ending.clone()),
                    None if output.starts_with(FAILED) => Some(out.error(ErrorType::Other, output)),
                    None if output == NO_OUTPUT => None,
                    None => Some(Ending::Ok),
                };
                let id = self.runs.id_of(subagent)?;
                if let Some(step) = self.await_lines(&id, reported == Some(Ending::Ok), context) {
                    return Some(step);
                }
                if reported == Some(Ending::Ok) {
                    out.emit(Event::Reported { agent: subagent, answer: out.policy.text(Kind::Text, output) });
                }
                let has_lines = self.is(subagent, |progress| progress.has_prompt);
                let ran_out =
                    (has_lines && self.runs.is_working(subagent)).then_some(Ending::Error(ErrorType::MaxTurns, None));
                self.end_subagent(subagent, reported.or(ran_out), out);
            }
        }
        if ending == Ending::Interrupted && self.runs.has_call(agent, call) {
            self.runs.settle(agent, Ending::Interrupted, out);
        }
        self.runs.return_call(agent, call, ending, error.unwrap_or(output), out);
        None
    }
}

/// The text of the first element with this name.
fn tag<'a>(text: &'a str, name: &str) -> &'a str {
    crate::agents::markup::tag(text, name).unwrap_or_default()
}
