//! A transcript's background work that no `Agent` call starts: shell commands, monitors, workflows and `/subtask`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::index::Key;
use super::line::Line;
use super::prompts::{Prompt, opening};
use super::transcript::TranscriptReader;
use super::wording;
use crate::agents::lenient::{Str, decode, object};
use crate::agents::{Context, Emitter, Step};
use crate::model::attribute::{Name, clip};
use crate::model::event::{Ending, ErrorType, Event, NodeId};
use crate::model::time::Time;

/// Past this, the oldest shell command or monitor is forgotten.
const MAX_TASKS: usize = 64;
/// The two lines that tell of a `/subtask` are at most this far apart.
const SUBTASK_GAP: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub run: NodeId,
    /// Its call, which stays open to take the task's outcome. `None` once the task has ended.
    pub call: Option<NodeId>,
    /// For a workflow: the name of its agents' folder.
    workflow: Option<Name>,
}

/// What has been seen of a command that starts a subagent by itself. Its two lines come in either order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Subtask {
    command: Option<Prompt>,
    agent: Option<Name>,
    time: Time,
}

object! {
    Receipt<'a> {
        status: Str<'a> = "status",
        shell: Str<'a> = "backgroundTaskId",
        task: Str<'a> = "taskId",
        workflow: Str<'a> = "runId",
    }
}

impl TranscriptReader {
    /// For a call's result. If that is the receipt of a task, the call's span is kept open.
    pub(super) fn launch_task(&mut self, agent: NodeId, node: NodeId, line: &Line, out: &mut Emitter) {
        let (Some(call), Some(details)) = (self.session.calls.get(&node), line.tool_use_result) else { return };
        let may_launch = match &*call.tool {
            // Most results of a shell are long, and no receipts.
            "Bash" | "PowerShell" => memchr::memmem::rfind(details.as_bytes(), b"\"backgroundTaskId\"").is_some(),
            tool => matches!(tool, "Monitor" | "Workflow") || call.inferred,
        };
        let receipt = decode::<Box<Receipt>>(may_launch.then_some(details));
        let (Some(receipt), Some(run)) = (receipt.get(), self.session.agents.get(&agent).map(|agent| agent.run)) else {
            return;
        };
        let workflow = receipt.workflow.name().filter(|_| receipt.status.text() == "async_launched");
        let is_task = workflow.is_some() || &*call.tool == "Monitor";
        let id = receipt.shell.name().or(receipt.task.name().filter(|_| is_task));
        // A subagent's span would have to wait for its command.
        let Some(id) = id.filter(|_| workflow.is_some() || agent == run) else { return };
        self.end_task(&id, Ending::Ok, out);
        self.forget_tasks(out);
        if let Some(run) = self.session.runs.get_mut(&run) {
            *(if workflow.is_some() { &mut run.open_subagents } else { &mut run.open_shells }) += 1;
        }
        self.session.calls.get_mut(&node).into_iter().for_each(|call| call.is_held = true);
        out.emit(Event::Backgrounded { agent: node });
        self.tasks.insert(id, Task { run, call: Some(node), workflow });
    }

    fn forget_tasks(&mut self, out: &mut Emitter) {
        let over = self.tasks.iter().filter(|(_, task)| !self.session.runs.contains_key(&task.run));
        let shells = self.tasks.iter().filter(|(_, task)| task.workflow.is_none() || task.call.is_none());
        let oldest = shells.min_by_key(|(_, task)| task.call).filter(|_| self.tasks.len() >= MAX_TASKS);
        for id in over.chain(oldest).map(|(id, _)| id.clone()).collect::<Vec<Name>>() {
            self.close_task(&id, out);
            self.tasks.remove(&id);
        }
    }

    /// The run and the call of the workflow at work whose agents have this folder.
    pub(super) fn workflow_in(&self, folder: &str) -> Option<(NodeId, NodeId)> {
        let open = self.tasks.values().filter(|task| self.session.runs.contains_key(&task.run));
        open.filter(|task| task.workflow.as_deref() == Some(folder)).find_map(|task| Some((task.run, task.call?)))
    }

    fn workflow_agents(&self, id: &str) -> Vec<NodeId> {
        let call = self.tasks.get(clip(id)).and_then(|task| task.call);
        call.into_iter().flat_map(|call| self.session.agents.find(Key::Under(call))).map(|(node, _)| node).collect()
    }

    /// [`Self::before_ending`] for each agent of a workflow.
    pub(super) fn before_task_ends(&mut self, id: &str, context: &Context, out: &mut Emitter) -> Option<Step> {
        self.workflow_agents(id).into_iter().find_map(|agent| self.before_ending(agent, context, out))
    }

    pub(super) fn end_task(&mut self, id: &str, ending: Ending, out: &mut Emitter) {
        let Some(Task { call: Some(call), workflow, .. }) = self.tasks.get(clip(id)).cloned() else { return };
        for agent in self.workflow_agents(id) {
            let left = if ending == Ending::Ok { Ending::Unknown } else { Ending::Interrupted };
            self.session.agents.get_mut(&agent).into_iter().for_each(|agent| agent.fallback = Some(left.clone()));
            self.session.end_subagent(agent, out);
        }
        out.settle(
            call,
            match ending {
                Ending::Error(_, cause) => Ending::Error(ErrorType::Tool, cause),
                // Stopping is how a server or a monitor is meant to end.
                Ending::Interrupted if workflow.is_none() => Ending::Ok,
                ending => ending,
            },
        );
        self.close_task(id, out);
    }

    /// Ends a task's call as it stands.
    pub(super) fn close_task(&mut self, id: &str, out: &mut Emitter) {
        let Some(task) = self.tasks.get_mut(clip(id)) else { return };
        let Some(node) = task.call.take() else { return };
        out.emit(Event::Ended { node });
        if let Some(run) = self.session.runs.get_mut(&task.run) {
            let open = if task.workflow.is_some() { &mut run.open_subagents } else { &mut run.open_shells };
            *open = open.saturating_sub(1);
        }
    }

    /// For a line with a command that the model does not see, or with the id of a subagent that one has started.
    pub(super) fn subtask(&mut self, line: &Line, text: &str, context: &Context, out: &mut Emitter) -> Step {
        let time = self.time_of(line);
        if time.since(self.subtask.time) > SUBTASK_GAP {
            self.subtask = Subtask::default();
        }
        self.subtask.time = time;
        match line.launched_agent.name() {
            Some(agent) => self.subtask.agent = Some(agent),
            None => self.subtask.command = Some(opening(line, &wording::command_line(text), out)),
        }
        let is_whole = |subtask: &mut Subtask| subtask.command.is_some() && subtask.agent.is_some();
        if is_whole(&mut self.subtask)
            && let Subtask { command: Some(command), agent: Some(id), .. } = std::mem::take(&mut self.subtask)
        {
            // The main agent may be in the middle of a turn, and goes on with that.
            let run = self.open_run(command, true, out);
            self.session.set_own_ending(run, Some(Ending::Ok), out);
            let call = self.session.infer_call(run, "Agent", None, Some(id.clone()), out);
            let kind = super::link::agent_type(&id, context).unwrap_or_else(|| "fork".into());
            let agent = self.start_named((run, call), &id, Some(kind), out);
            self.session.send_to_background(agent, out);
        }
        Step::Used
    }
}
