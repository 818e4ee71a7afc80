//! A stream's tasks that are no subagents: shell commands, monitors and workflows. Their calls return at once.

use serde::{Deserialize, Serialize};

use super::line::{Block, Line, text_of};
use super::stream::StreamReader;
use super::tasks::task_ending;
use super::workflow::Workflow;
use crate::agents::Emitter;
use crate::model::attribute::{Attribute, Name};
use crate::model::content::Kind;
use crate::model::event::{Ending, ErrorType, Event, NodeId};

/// Past this, the oldest shell command or monitor is forgotten.
const MAX_TASKS: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    id: Option<Name>,
    call_id: Option<Name>,
    run: NodeId,
    /// Its call, once that has returned. The span stays open, to take the task's outcome.
    call: Option<NodeId>,
    /// Each line that a monitor sees wakes the main agent, with no notification.
    is_monitor: bool,
    /// Only a workflow keeps its run open. A shell command may be a server that never ends.
    workflow: Option<Workflow>,
    ending: Option<Ending>,
    notified: bool,
}

impl StreamReader {
    /// For a `task_started` line.
    pub(super) fn start_background(&mut self, line: &Line, out: &mut Emitter) {
        let call = self.session.unclaimed_call(line.tool_use_id.text());
        let tool = call.and_then(|(_, call)| self.session.calls.get(&call)).map(|call| &*call.tool);
        let is_monitor = tool == Some("Monitor") || line.task_type.text().starts_with("monitor");
        let Some(place) = self.background_task(line).or_else(|| self.add_task(line, line.tool_use_id.name(), out))
        else {
            return;
        };
        (self.tasks[place].id, self.tasks[place].is_monitor) = (line.task_id.name(), is_monitor);
        if line.task_type.text() == "local_workflow" {
            self.begin_workflow(place);
        }
    }

    fn add_task(&mut self, line: &Line, call_id: Option<Name>, out: &mut Emitter) -> Option<usize> {
        let session = &self.session;
        let caller = call_id.as_deref().and_then(|id| session.agents.get(&session.unclaimed_call(id)?.0));
        let run = caller.map(|caller| caller.run).or(session.turn).or(session.runs.keys().next_back().copied())?;
        self.tasks.retain(|task| session.runs.contains_key(&task.run));
        if self.tasks.len() >= MAX_TASKS
            && let Some(oldest) = self.tasks.iter().position(|task| task.workflow.is_none())
        {
            out.events.extend(self.tasks.remove(oldest).call.map(|node| Event::Ended { node }));
        }
        self.tasks.push(Task { id: line.task_id.name(), call_id, run, ..Task::default() });
        Some(self.tasks.len() - 1)
    }

    fn begin_workflow(&mut self, place: usize) {
        let task = &mut self.tasks[place];
        if let (None, Some(run)) = (&task.workflow, self.session.runs.get_mut(&task.run)) {
            task.workflow = Some(Workflow::default());
            run.open_subagents += 1;
            run.had_subagents = true;
        }
    }

    /// The task that a task line is about.
    fn background_task(&self, line: &Line) -> Option<usize> {
        let is_named = |task: &Task| match &task.id {
            Some(id) => Some(&**id) == line.task_id.id(),
            None => task.call_id.is_some() && task.call_id.as_deref() == line.tool_use_id.id(),
        };
        self.tasks.iter().rposition(|task| is_named(task) && self.session.runs.contains_key(&task.run))
    }

    pub(super) fn has_monitor(&self, run: NodeId) -> bool {
        self.tasks.iter().any(|task| task.is_monitor && task.run == run && !task.notified)
    }

    /// Takes the result of a call whose task goes on, and says whether it was one.
    pub(super) fn hold_call(
        &mut self,
        agent: NodeId,
        node: NodeId,
        block: &Block,
        line: &Line,
        out: &mut Emitter,
    ) -> bool {
        let Some(call) = self.session.calls.get(&node).filter(|call| call.subagent.is_none()) else { return false };
        let (id, is_workflow) = (call.id.clone(), &*call.tool == "Workflow");
        let known = self.tasks.iter().rposition(|task| task.call.is_none() && id.is_some() && task.call_id == id);
        // A workflow's receipt can come before its task line.
        let Some(place) = known.or_else(|| is_workflow.then(|| self.add_task(line, id, out))?) else { return false };
        let task = &mut self.tasks[place];
        // A subagent's span would have to wait for the command, and a result after the end has the outcome itself.
        let is_held = is_workflow || task.workflow.is_some() || agent == task.run && task.ending.is_none();
        if block.is_error.is_set() || !is_held {
            if task.notified || task.id.is_none() {
                self.tasks.remove(place);
            }
            return false;
        }
        task.call = Some(node);
        if out.policy.allows(Kind::ToolOutput) {
            out.describe(node, Attribute::Result, out.policy.text(Kind::ToolOutput, &text_of(block.content)));
        }
        out.emit(Event::Backgrounded { agent: node });
        out.settle(node, task.ending.clone().unwrap_or(Ending::Ok));
        if task.notified {
            self.tasks.remove(place);
            out.emit(Event::Ended { node });
        }
        self.session.calls.remove(&node);
        if self.session.runs.contains_key(&agent) {
            self.session.main_is_ready();
        }
        true
    }

    /// For a `task_progress` line, which lists a workflow's agents whenever one of them changes.
    pub(super) fn background_progress(&mut self, line: &Line, out: &mut Emitter) -> bool {
        let Some(agents) = line.workflow_progress else { return false };
        let Some(place) = self.background_task(line).or_else(|| self.add_task(line, line.tool_use_id.name(), out))
        else {
            return false;
        };
        if self.tasks[place].notified {
            return false;
        }
        self.begin_workflow(place);
        let (task, session) = (&mut self.tasks[place], &mut self.session);
        let unreturned = task.call_id.as_deref().and_then(|id| session.unclaimed_call(id)).map(|(_, call)| call);
        let call = task.call.or(unreturned).unwrap_or_else(|| {
            let (call, tool) = (session.next.advance(), "Workflow".into());
            out.emit(Event::CallInferred { call, agent: task.run, tool, seed: call.0.to_string().into() });
            out.events.extend(task.call_id.clone().map(|id| Event::Identified { node: call, id }));
            out.emit(Event::OutcomeSet { node: call, ending: Some(Ending::Ok) });
            *task.call.insert(call)
        });
        if let Some(workflow) = &mut task.workflow {
            workflow.read(agents, call, session, out);
        }
        true
    }

    /// For a `task_updated` or `task_notification` line. Only the second wakes the main agent.
    pub(super) fn end_background(&mut self, line: &Line, status: &str, cause: &str, out: &mut Emitter) -> bool {
        let Some(place) = self.background_task(line).filter(|place| !self.tasks[*place].notified) else { return false };
        let task = &mut self.tasks[place];
        let ending = match task_ending(status, cause, out) {
            Some(Ending::Error(..)) => Some(out.error(ErrorType::Tool, cause)),
            // Stopping is how a server or a monitor is meant to end.
            Some(Ending::Interrupted) if task.workflow.is_none() => Some(Ending::Ok),
            ending => ending,
        };
        task.ending = ending.or(task.ending.take());
        if let (Some(node), Some(ending)) = (task.call, &task.ending) {
            out.emit(Event::OutcomeSet { node, ending: Some(ending.clone()) });
        }
        if line.subtype.text() != "task_notification" {
            return true;
        }
        task.notified = true;
        let is_workflow = task.workflow.is_some();
        if let (Some(workflow), Some(run)) = (&mut task.workflow, self.session.runs.get_mut(&task.run)) {
            workflow.end(task.ending.as_ref(), out);
            run.open_subagents = run.open_subagents.saturating_sub(1);
        }
        let awaited = task.call_id.as_deref().is_some_and(|id| self.session.unclaimed_call(id).is_some());
        if is_workflow || !awaited {
            self.session.notify(task.run);
        }
        if !awaited {
            out.events.extend(self.tasks.remove(place).call.map(|node| Event::Ended { node }));
        }
        true
    }
}
