//! Tool parts, among them the `task` calls that run subagents.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::line::{Part, ToolState};
use super::sessions::{At, Sessions};
use crate::agents::emit::usual_gist;
use crate::agents::lenient::decode;
use crate::agents::{Advice, Emitter, Marks, Step};
use crate::model::attribute::{Name, name};
use crate::model::content::Kind;
use crate::model::event::{Ending, ErrorType, Event, ModelCall, NodeId};

const USE_DATABASE: Advice = "OpenCode's stream does not say how a background subagent ended; its database does";
const DECLINED: &str = "The user rejected permission";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    node: NodeId,
    pub is_done: bool,
    pub asks_person: bool,
    /// The session and the turn of its subagent.
    child: Option<(Name, NodeId)>,
}

impl Sessions {
    /// A part is written again at each change of its state. `is_whole_tree` says that the input has the subagents' own records.
    pub fn tool(&mut self, at: At, part: &Part, is_whole_tree: bool, out: &mut Emitter) -> Step {
        let key = (at.session.clone(), part.id.name().or(part.call_id.name()).unwrap_or_default());
        let Some(state) = part.state.get().filter(|state| state.status.text() != "pending") else {
            return Step::Ignored;
        };
        if self.calls.get(&key).is_some_and(|call| call.is_done) {
            return Step::Ignored;
        }
        let Some(reply) = self.replies.get_mut(at.session) else { return Step::Ignored };
        let Some(agent) = reply.agent else { return Step::Ignored };
        let (period, metadata) = (state.time.period(), state.metadata.get());
        reply.was_declined |= part.tool.text() != "task" && state.error.text().starts_with(DECLINED);
        let mut call = self.calls.remove(&key).unwrap_or_else(|| {
            let (node, tool) = (self.last_node.advance(), name(part.tool.text()));
            out.at(period.start.unwrap_or(at.time).min(at.time));
            reply.has_tools = true;
            if reply.is_calling {
                reply.note(ModelCall::default(), out);
            }
            out.emit(Event::CallStarted { call: node, agent, tool, id: part.call_id.name() });
            out.describe_input(node, state.input.unwrap_or_default(), part.tool.text() == "task", usual_gist);
            Call { node, asks_person: part.tool.text() == "question", ..Call::default() }
        });
        let child = metadata
            .and_then(|metadata| metadata.session.name())
            .filter(|child| call.child.is_none() && child != at.session);
        let run = self.turns.get(&(at.session.clone(), agent)).map(|turn| turn.run);
        if let Some((child, run)) = child.zip(run) {
            let input = Marks::of_value(state.input);
            let text = |key| out.policy.text(Kind::Prompts, &input.text(key));
            out.emit(Event::Briefed { call: call.node, description: text("description"), prompt: text("prompt") });
            let role = Some(input.text("subagent_type")).filter(|role| !role.is_empty());
            let subagent = self.start_subagent(&child, call.node, run, name(role.as_deref().unwrap_or("general")), out);
            call.child = Some((child, subagent));
        }
        out.at(period.end.unwrap_or(at.time));
        call.is_done = matches!(state.status.text(), "completed" | "error");
        if call.is_done {
            self.end_call(&call, state, is_whole_tree, out);
        }
        out.at(at.time);
        self.calls.insert(key, call);
        Step::Used
    }

    fn end_call(&mut self, call: &Call, state: &ToolState, is_whole_tree: bool, out: &mut Emitter) {
        let output = decode::<Cow<str>>(state.output).0.unwrap_or_default();
        let ending = ending_of(state, &output, out);
        out.describe_result(call.node, &ending, state.error.get().unwrap_or(&output));
        out.emit(Event::Active { node: call.node });
        // A subagent that has not ended well gives its call its own outcome.
        if call.child.is_none() {
            out.emit(Event::OutcomeSet { node: call.node, ending: Some(ending.clone()) });
        }
        if let Some((session, agent)) = &call.child {
            let is_background =
                state.metadata.get().is_some_and(|metadata| metadata.background.is_set()) && ending == Ending::Ok;
            let has_records = self.turns.get(&(session.clone(), *agent)).is_none_or(|turn| turn.has_reply);
            if is_background {
                out.emit(Event::OutcomeSet { node: call.node, ending: Some(Ending::Ok) });
                out.emit(Event::Backgrounded { agent: *agent });
            } else if !has_records {
                if ending == Ending::Ok {
                    out.emit(Event::Reported { agent: *agent, answer: out.policy.text(Kind::Text, report(&output)) });
                }
                out.emit(Event::Active { node: *agent });
            }
            match &ending {
                _ if is_background && is_whole_tree => {}
                _ if is_background => {
                    out.advise(USE_DATABASE);
                    self.end_turn(session, *agent, Ending::Unknown, out);
                }
                Ending::Error(ErrorType::PermissionDenied, _) => {
                    self.end_turn(session, *agent, Ending::Interrupted, out)
                }
                Ending::Error(_, cause) => {
                    self.end_turn(session, *agent, Ending::Error(ErrorType::Other, cause.clone()), out)
                }
                _ => self.end_turn(session, *agent, ending.clone(), out),
            }
            if matches!(ending, Ending::Error(ErrorType::PermissionDenied, _)) {
                out.emit(Event::OutcomeSet { node: call.node, ending: Some(ending) });
            }
        }
        out.emit(Event::Ended { node: call.node });
    }

    /// Forgets the calls of a session's reply. One that never finished ends as `left_over`.
    pub fn end_calls(&mut self, session: &Name, left_over: &Ending, out: &mut Emitter) {
        let mut open = vec![session.clone()];
        while let Some(session) = open.pop() {
            let own =
                self.calls.range((session.clone(), Name::default())..).take_while(|((own, _), _)| *own == session);
            for key in own.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                let Some(call) = self.calls.remove(&key).filter(|call| !call.is_done) else { continue };
                if let Some((child, agent)) = call.child {
                    // With its reply gone, ending the turn does not come back here, however deep the tree is.
                    self.replies.remove(&child);
                    self.end_turn(&child, agent, left_over.clone(), out);
                    open.push(child);
                } else {
                    out.emit(Event::OutcomeSet { node: call.node, ending: Some(left_over.clone()) });
                }
                out.emit(Event::Ended { node: call.node });
            }
        }
    }
}

/// A command is `completed` however it exits.
fn ending_of(state: &ToolState, output: &str, out: &Emitter) -> Ending {
    let (error, metadata) = (state.error.text(), state.metadata.get());
    let exit = metadata.and_then(|metadata| metadata.exit.0);
    let was_aborted = metadata.is_some_and(|metadata| metadata.interrupted.is_set())
        || matches!(error, "Tool execution aborted" | "Cancelled" | "Task cancelled")
        || error.ends_with("): Aborted")
        || exit.is_none() && output.contains("_metadata>\nUser aborted the command");
    match (state.status.text(), exit) {
        _ if was_aborted => Ending::Interrupted,
        ("error", _) if error.contains(DECLINED) || error.starts_with("The user has specified a rule") => {
            out.error(ErrorType::PermissionDenied, error)
        }
        ("error", _) => out.error(ErrorType::Tool, error),
        (_, Some(code)) if code != 0.0 => out.error(ErrorType::Tool, &format!("Exit code {code}\n{output}")),
        (_, None)
            if output.contains("tool terminated command after exceeding timeout")
                && output.trim_end().ends_with("_metadata>") =>
        {
            out.error(ErrorType::Tool, output)
        }
        _ => Ending::Ok,
    }
}

/// A subagent's answer, without the wrapping that the `task` tool gives it.
fn report(output: &str) -> &str {
    let inner = output.split_once("<task_result>").and_then(|(_, rest)| rest.rsplit_once("</task_result>"));
    inner.map_or(output, |(report, _)| report).trim()
}
