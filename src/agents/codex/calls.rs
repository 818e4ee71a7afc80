//! The tool calls of a rollout, and what the `exec` scripts among them ran.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::item::Item;
use super::line::{Payload, text_of};
use super::output;
use super::rollout::{Approvals, At, RolloutReader};
use super::turns::Turn;
use crate::agents::{Emitter, Marks, Step};
use crate::model::attribute::{Name, name};
use crate::model::content::Kind;
use crate::model::event::{Ending, ErrorType, Event, NodeId};
use crate::model::time::Time;

const MAX_OPEN_SCRIPTS: usize = 64;
/// A command that an abort killed is written within this time.
const KILL_TIME: Duration = Duration::from_secs(5);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    pub node: NodeId,
    pub tool: Name,
    pub started: Time,
    /// The child or the script's cell that its arguments name.
    pub target: Option<Name>,
    /// The type of subagent that it asks for.
    pub role: Option<Name>,
    pub asks_person: bool,
    /// What its item said, which comes before its output.
    pub failure: Option<Ending>,
}

impl Call {
    pub fn delegates(&self) -> bool {
        delegates(&self.tool)
    }
}

fn delegates(tool: &str) -> bool {
    matches!(tool, "spawn_agent" | "followup_task" | "assign_task" | "send_input")
}

/// An `exec` call. What it ran is written as items that do not name it, and a command only when it has ended.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Script {
    node: NodeId,
    started: Time,
    /// When its call returned.
    returned: Option<Time>,
    /// It goes on in this cell after its call has returned.
    cell: Option<Name>,
    /// How many more commands its source starts. They can outlive it.
    commands: usize,
    was_aborted: bool,
}

impl Turn {
    pub(super) fn awaits_commands(&self) -> bool {
        self.scripts.iter().any(|script| script.commands > 0)
    }

    /// Scripts run one after another, so an item belongs to the oldest that had not returned when it began.
    fn script_at(&mut self, time: Time) -> Option<&mut Script> {
        let begun = || self.scripts.iter().enumerate().filter(|(_, script)| script.started <= time);
        let due = begun().find(|(_, script)| script.returned.is_none_or(|returned| time <= returned));
        let (place, _) = due.or_else(|| begun().rfind(|(_, script)| script.cell.is_some()))?;
        self.scripts.get_mut(place)
    }

    fn end_finished_scripts(&mut self, out: &mut Emitter) {
        let mut surplus = self.scripts.len().saturating_sub(MAX_OPEN_SCRIPTS);
        self.scripts.retain(|script| {
            let is_finished = script.cell.is_none() && script.commands == 0;
            let goes = surplus > 0 || is_finished && script.returned.is_some();
            surplus = surplus.saturating_sub(1);
            if goes && script.returned.is_some() {
                out.emit(Event::Ended { node: script.node });
            }
            !goes
        });
    }
}

impl RolloutReader {
    pub(super) fn calls_of<'a>(&'a self, thread: &'a Name) -> impl Iterator<Item = (&'a (Name, Name), &'a Call)> {
        self.calls.range((thread.clone(), Name::default())..).take_while(move |((own, _), _)| own == thread)
    }

    /// `has_items` says that this version writes what a script ran.
    pub(super) fn call(&mut self, at: At, payload: &Payload, has_items: bool, out: &mut Emitter) -> Step {
        let (tool, node) = (tool_name(payload), self.last_node.advance());
        let approvals = self.threads.get(at.thread).map(|thread| thread.approvals).unwrap_or_default();
        // The provider runs these in the course of its reply.
        let is_hosted = payload.call_id.get().is_none();
        let Some((turn, agent)) = self.replying(at, !is_hosted, out) else { return Step::Ignored };
        let id = payload.call_id.name().or(payload.id.name());
        out.emit(Event::CallStarted { call: node, agent, tool: tool.clone(), id: id.clone() });
        let arguments = arguments_of(payload);
        out.describe_input(node, &arguments, delegates(&tool) || &*tool == "send_message", output::gist);
        let Some(id) = id.filter(|_| !is_hosted) else {
            let failed = payload.status.text() == "failed";
            out.finish(node, if failed { Ending::Error(ErrorType::Tool, None) } else { Ending::Ok });
            return Step::Used;
        };
        if &*tool == "exec" {
            let commands = if has_items { arguments.matches("tools.exec_command(").count() } else { 0 };
            turn.scripts.push(Script { node, started: at.time, commands, ..Script::default() });
            turn.end_finished_scripts(out);
        }
        let asks_person = tool.starts_with("request_")
            || approvals == Approvals::OnRequest && arguments.contains("require_escalated")
            || approvals == Approvals::Always && !tool.ends_with("_agent");
        if approvals == Approvals::Never {
            out.emit(Event::MayAskPerson { node, may_ask: asks_person });
        }
        let mut call = Call { node, tool, started: at.time, asks_person, ..Call::default() };
        if call.delegates() || matches!(&*call.tool, "wait" | "close_agent") {
            let given = Marks::of(&arguments);
            let targets = ["target", "id", "cell_id"].map(|key| given.text(key));
            call.target = targets.iter().find(|target| !target.is_empty()).map(|target| name(target));
            if call.delegates() {
                let description = out.policy.text(Kind::Prompts, &given.text("task_name"));
                let prompt = out.policy.text(Kind::Prompts, output::readable(&given.text("message")));
                out.emit(Event::Briefed { call: node, description, prompt });
                call.role = Some(given.text("agent_type")).filter(|role| !role.is_empty()).map(|role| name(&role));
                self.delegating.insert(node, at.time);
            }
        }
        if let Some(repeated) = self.calls.insert((at.thread.clone(), id), call) {
            self.delegating.remove(&repeated.node);
            out.finish(repeated.node, Ending::Unknown);
        }
        Step::Used
    }

    pub(super) fn take_call(&mut self, thread: &Name, id: Option<Name>) -> Option<Call> {
        self.calls.remove(&(thread.clone(), id?)).inspect(|call| _ = self.delegating.remove(&call.node))
    }

    pub(super) fn output(&mut self, at: At, payload: &Payload, out: &mut Emitter) -> Step {
        let call = self.take_call(at.thread, payload.call_id.name());
        let Some(turn) = self.turns.get_mut(at.thread) else { return Step::Ignored };
        (turn.awaits_reply, turn.latest) = (true, at.time);
        turn.reply.iter_mut().for_each(|reply| reply.is_over = reply.has_calls);
        turn.nodes.inspect(|(agent, _)| out.emit(Event::Ready { agent: *agent }));
        let Some(mut call) = call else { return Step::Used };
        let text = text_of(payload.output);
        let ending = match (output::ending(&call.tool, &text, out), call.failure.take()) {
            (Ending::Interrupted, _) => Ending::Interrupted,
            (said, failure) => failure.unwrap_or(said),
        };
        out.describe_result(call.node, &ending, &text);
        out.settle(call.node, ending.clone());
        let cell = output::running_cell(&text).map(name);
        let mut is_script = false;
        for script in &mut turn.scripts {
            if script.node == call.node {
                (script.returned, script.cell, is_script) = (Some(at.time), cell.clone(), true);
                script.was_aborted = ending == Ending::Interrupted;
                script.commands = if ending.is_failure() { 0 } else { script.commands };
            } else if &*call.tool == "wait" && script.cell.is_some() && script.cell == call.target {
                script.cell.clone_from(&cell);
            }
        }
        turn.end_finished_scripts(out);
        let is_about_agents = call.delegates() || matches!(&*call.tool, "wait_agent" | "close_agent");
        let result = Marks::of(if is_about_agents { &text } else { "" });
        if !is_script && !self.agent_tool_result(at, &call, &result, out) {
            out.emit(Event::Ended { node: call.node });
        }
        Step::Used
    }

    /// Takes an item: the outcome of a call with the same id, or else something that a script ran.
    pub(super) fn ran(&mut self, at: At, item: &Item, tool: Name, started: Option<Time>, out: &mut Emitter) -> Step {
        let Some(id) = item.id.name() else { return Step::Ignored };
        let ending = item.ending(out);
        let receiver =
            item.receiver().filter(|_| matches!(&*tool, "spawn_agent" | "send_input") && ending == Ending::Ok);
        let call = if let Some(call) = self.calls.get_mut(&(at.thread.clone(), id.clone())) {
            call.failure = Some(ending).filter(Ending::is_failure);
            receiver.as_ref().and_then(|_| self.take_call(at.thread, Some(id)))
        } else if id.starts_with("exec-") {
            let started = started.unwrap_or(at.time - item.lasted().unwrap_or_default()).min(at.time);
            let call = self.ran_in_script(at, item, Call { tool, started, ..Call::default() }, ending, out);
            if let Some(call) = call.as_ref().filter(|_| receiver.is_none()) {
                self.end_inner_call(at, call.node, out);
            }
            call
        } else {
            return Step::Ignored;
        };
        if let Some((call, child)) = call.zip(receiver) {
            self.link(at, &call, child, out);
        }
        Step::Used
    }

    fn ran_in_script(&mut self, at: At, item: &Item, call: Call, ending: Ending, out: &mut Emitter) -> Option<Call> {
        let is_open = |turn: &&mut Turn| {
            turn.started <= call.started && turn.aborted.is_none_or(|aborted| at.time <= aborted + KILL_TIME)
        };
        let turn = self.turns.get_mut(at.thread).filter(is_open)?;
        let (mut parent, mut was_killed) = (turn.nodes?.0, turn.aborted.is_some());
        if let Some(script) = turn.script_at(call.started) {
            script.commands = script.commands.saturating_sub(usize::from(&*call.tool == "exec_command"));
            (parent, was_killed) = (script.node, was_killed || script.was_aborted);
        }
        let node = self.last_node.advance();
        out.at(call.started);
        out.emit(Event::CallStarted { call: node, agent: parent, tool: call.tool.clone(), id: item.id.name() });
        out.at(at.time);
        item.describe_input(node, out);
        item.describe_result(node, &ending, out);
        out.settle(node, if was_killed && ending.is_failure() { Ending::Interrupted } else { ending });
        Some(Call { node, ..call })
    }

    fn end_inner_call(&mut self, at: At, node: NodeId, out: &mut Emitter) {
        out.emit(Event::Ended { node });
        let Some(turn) = self.turns.get_mut(at.thread) else { return };
        turn.end_finished_scripts(out);
        if turn.aborted.is_some() && !turn.awaits_commands() {
            self.end_turn(at.thread, Ending::Interrupted, out);
        }
    }

    /// Ends what a turn leaves open. A call with no output ends as `left_over`.
    pub(super) fn end_calls(&mut self, thread: &Name, turn: &Turn, left_over: &Ending, out: &mut Emitter) {
        for id in self.calls_of(thread).map(|((_, id), _)| id.clone()).collect::<Vec<Name>>() {
            let Some(Call { node, failure, .. }) = self.take_call(thread, Some(id)) else { continue };
            out.emit(Event::OutcomeSet { node, ending: Some(failure.unwrap_or_else(|| left_over.clone())) });
            out.emit(Event::Ended { node });
        }
        turn.scripts.iter().for_each(|script| out.emit(Event::Ended { node: script.node }));
    }
}

fn tool_name(payload: &Payload) -> Name {
    let tool = payload.name.get().unwrap_or(payload.kind.text().trim_end_matches("_call"));
    match payload.namespace.get().filter(|server| server.starts_with("mcp__")) {
        Some(server) => name(&format!("{}__{}", server.trim_end_matches('_'), tool.trim_start_matches('_'))),
        None => name(tool),
    }
}

/// A call's arguments as a JSON object. They come as one, as a string that holds one, or as free text.
fn arguments_of(payload: &Payload) -> String {
    if let Some(object) = payload.input.filter(|input| input.starts_with('{')) {
        return object.into();
    }
    let text = text_of(payload.input);
    if Marks::parse(&text).is_ok() { text } else { serde_json::json!({ "input": text }).to_string() }
}
