//! A transcript's tool results. One may come before its call's line, or after its call was given up.

use std::time::Duration;

use super::attendance::asks_person;
use super::calls::Returned;
use super::index::Key;
use super::line::{Block, Line, text_of};
use super::process::Client;
use super::tasks::task_ending;
use super::transcript::TranscriptReader;
use super::wording;
use crate::agents::lenient::{Object, Str, decode, object};
use crate::agents::{Context, Emitter, Step};
use crate::model::attribute::{Attribute, Name};
use crate::model::event::{Ending, NodeId};

/// A shorter wait cannot have been for a person.
const MIN_WAIT: Duration = Duration::from_millis(500);

object! {
    TaskResult<'a> {
        id: Str<'a> = "task_id" | "shell_id",
        task: Object<TaskResult<'a>> = "task",
        status: Str<'a> = "status",
        error: Str<'a> = "error",
        output: Str<'a> = "output",
    }
}

object! {
    Decision<'a> {
        source: Str<'a> = "source",
        reason: Str<'a> = "reasonType",
    }
}

impl TranscriptReader {
    /// Whether a result is for a call whose span has ended without it.
    pub(super) fn is_late(&self, agent: Option<NodeId>, block: &Block) -> bool {
        let id = block.tool_use_id.id();
        agent.is_none_or(|agent| self.session.calls.newest(Key::Call(agent, id)).is_none())
            && id.is_some_and(|id| self.session.unanswered(id).is_some())
    }

    pub(super) fn results(&mut self, agent: NodeId, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let blocks: Vec<&Block> = line.tool_results().filter(|block| !self.is_late(Some(agent), block)).collect();
        // Nothing is applied until all can be, since the whole line is offered again.
        for block in &blocks {
            if let Some(step) = self.before_result(agent, block, line, context, out) {
                return step;
            }
        }
        for block in blocks {
            self.result(agent, block, line, out);
        }
        let is_idle = self.session.calls.newest(Key::SeenCallOf(agent)).is_none();
        let Some(open) = self.session.agents.get_mut(&agent) else { return Step::Used };
        open.answered_at = open.answered_at.max(line.time().unwrap_or_default());
        // An agent that only warms a cache is refused its tools, and stops there.
        let is_refused = |block: &Block| block.content.is_some_and(|content| content == "\"Warmup\"");
        match (open.tool_ends_turn && is_idle, &open.own) {
            _ if is_idle && open.spawn.is_some() && line.tool_results().any(is_refused) => {
                self.session.set_own_ending(agent, Some(Ending::Unknown), out)
            }
            (true, None) => self.session.set_own_ending(agent, Some(Ending::Ok), out),
            (false, Some(Ending::Ok)) => self.session.set_own_ending(agent, None, out),
            _ => {}
        }
        Step::Used
    }

    fn before_result(
        &mut self,
        agent: NodeId,
        block: &Block,
        line: &Line,
        context: &Context,
        out: &mut Emitter,
    ) -> Option<Step> {
        let is_early = self.session.calls.newest(Key::Call(agent, block.tool_use_id.id())).is_none();
        let node = self.session.answered_call(agent, block, out);
        if is_early {
            self.session.calls.get_mut(&node)?.awaits_line = true;
        }
        let call = self.session.calls.get(&node)?;
        if let Some((id, ..)) = stated_end(&call.tool, line, out) {
            return self.before_work_ends(&id, context, out);
        }
        let mut returned = Returned::parse(call, block, line)?;
        returned.background |= self.woken_teammate(call).is_some();
        self.before_return((agent, &call.clone()), &returned, self.time_of(line), context, out)
    }

    fn result(&mut self, agent: NodeId, block: &Block, line: &Line, out: &mut Emitter) {
        let node = self.session.answered_call(agent, block, out);
        let Some(call) = self.session.calls.get(&node) else { return };
        out.describe(node, Attribute::Waited, self.waited(node, line).map(|waited| waited.as_secs_f64()));
        if block.is_error.is_set() {
            if Client::of(line).is_interactive() && wording::is_shutdown(&text_of(block.content)) {
                self.mark_process_left(Some(Ending::Interrupted), true, out);
            }
            return self.session.return_call(agent, node, block, line, out);
        }
        // Older versions do not mark the result.
        let ends_turn = line.ends_turn.is_set() || &*call.tool == "StructuredOutput";
        let (ended, teammate) = (stated_end(&call.tool, line, out), self.woken_teammate(call));
        if let Some(id) = teammate {
            let subagent = call.subagent.unwrap_or_else(|| self.start_named((agent, node), &id, None, out));
            self.session.send_to_background(subagent, out);
        }
        if let Some((id, ending, report)) = ended {
            self.end_work(&id, ending, &report, out);
        }
        if ends_turn {
            self.session.calls.get_mut(&node).into_iter().for_each(|call| call.ends_turn = true);
            self.session.agents.get_mut(&agent).into_iter().for_each(|agent| agent.tool_ends_turn = true);
        }
        self.launch_task(agent, node, line, out);
        self.session.return_call(agent, node, block, line, out);
    }

    /// How long a call waited for a person, where its result shows that one was asked and the wait's end is known.
    fn waited(&self, node: NodeId, line: &Line) -> Option<Duration> {
        let call = self.session.calls.get(&node).filter(|call| !call.inferred)?;
        let is_quick = matches!(&*call.tool, "Read" | "Edit" | "Write" | "NotebookEdit");
        let end = if asks_person(&call.tool) || line.is_declined_by_person.is_set() {
            line.time()?
        } else {
            let end = call.started.or(line.time().filter(|_| is_quick))?;
            // A rule that a person once made answers at once.
            let decision = decode::<Box<Decision>>(line.permission_decision);
            decision.get().filter(|it| it.source.text().starts_with("user_") && it.reason.text() != "rule")?;
            end
        };
        // The calls of one reply are put to the person one after another.
        let start = call.time.max(self.session.agents.get(&call.agent)?.answered_at);
        Some(end.since(start)).filter(|waited| *waited >= MIN_WAIT)
    }
}

/// The background work that a tool has stopped or found ended, with its ending and its report. Such work may get no
/// notification.
fn stated_end(tool: &str, line: &Line, out: &Emitter) -> Option<(Name, Ending, String)> {
    let stops = matches!(tool, "TaskStop" | "KillShell");
    let result = decode::<Box<TaskResult>>(line.tool_use_result.filter(|_| stops || tool == "TaskOutput"));
    let result = result.get()?;
    if stops {
        return Some((result.id.name()?, Ending::Interrupted, String::new()));
    }
    let task = result.task.get()?;
    Some((task.id.name()?, task_ending(task.status.text(), task.error.text(), out)?, task.output.text().to_owned()))
}
