//! Subagents whose lines are in the main transcript, as older versions write them.

use super::calls::fingerprint;
use super::index::Key;
use super::line::{Line, Progress};
use super::prompts::opening;
use super::transcript::TranscriptReader;
use crate::agents::lenient::decode;
use crate::agents::{Context, Emitter, Step, Urgency};
use crate::model::attribute::{Name, name};
use crate::model::event::{Ending, NodeId};

const MAX_CHAIN_LINES: usize = 64;

impl TranscriptReader {
    /// Some versions repeat a subagent's messages in the main file. Those count only if it has no file of its own.
    pub(super) fn progress(&mut self, line: &Line, data: &Progress, context: &Context, out: &mut Emitter) -> Step {
        let Some(call_id) = line.progress_call.id().filter(|_| data.kind.text() == "agent_progress") else {
            return Step::Ignored;
        };
        let spawned = self.session.agents.newest(Key::StartedBy(call_id));
        let node = match (spawned, self.session.unclaimed_call(call_id), data.agent_id.name()) {
            (Some(node), ..) => node,
            (None, Some(call), Some(id)) => self.start_named(call, &id, None, out),
            (None, Some(call), None) => self.session.start_subagent(call, None, None, out),
            (None, None, id) => match self.late_subagent(call_id, id, line, data, out) {
                Some(node) => node,
                None => return Step::Ignored,
            },
        };
        let Some(agent) = self.session.agents.get_mut(&node) else { return Step::Ignored };
        let (id, all_calls_visible) = (agent.id.clone(), agent.all_calls_visible);
        let Some(feed) = agent.spawn.as_mut().map(|spawn| &mut spawn.feed) else { return Step::Ignored };
        if !feed.from_progress {
            match id.as_ref().and_then(|id| context.after(id)) {
                _ if feed.has_file || all_calls_visible => return Step::Ignored,
                Some(step) => return step,
                None if !context.is_overdue() => return Step::Wait,
                _ => feed.from_progress = true,
            }
        }
        let message = decode::<Box<Line>>(data.message);
        let Some(message) = message.get() else { return Step::Ignored };
        self.unless_copy(Some(call_id), message, context, |reader| reader.inline_line(node, message, context, out))
    }

    /// Progress lines can come after their call has ended, even after their run has. They then get a further span of
    /// their subagent, since the first has been sent.
    fn late_subagent(
        &mut self,
        call_id: &str,
        id: Option<Name>,
        line: &Line,
        data: &Progress,
        out: &mut Emitter,
    ) -> Option<NodeId> {
        let past = self.session.past.iter().rev().find(|past| past.call_id.as_deref() == Some(call_id));
        let (run, kind, succeeded) = match (past, self.session.unanswered(call_id)) {
            (Some(past), _) => past.lacks_file.then(|| (past.run, Some(past.kind.clone()), past.succeeded))?,
            (None, Some(call)) => (call.run, call.agent_type.clone(), false),
            (None, None) => return None,
        };
        let id = id.or(past.map(|past| past.id.clone()));
        let has_file =
            id.as_ref().is_some_and(|id| self.session.subagent(id).is_some() || self.unlinked.get(id).is_some());
        let message = decode::<Box<Line>>(data.message);
        let message = message.get().filter(|message| !has_file && !self.copies.has(Some(call_id), message, ""))?;
        if message.tool_results().next().is_some_and(|result| self.is_late(None, result)) {
            return None;
        }
        let run = Some(run).filter(|run| self.session.runs.contains_key(run)).unwrap_or_else(|| {
            let run = self.open_run(opening(line, "", out), false, out);
            self.session.set_own_ending(run, Some(Ending::Ok), out);
            run
        });
        let seed = format!("{call_id}\0{}", line.uuid.text());
        let call = self.session.infer_call(run, "Agent", None, Some(seed.into()), out);
        let node = self.session.start_subagent((run, call), id, kind, out);
        let agent = self.session.agents.get_mut(&node)?;
        agent.fallback = Some(if succeeded { Ending::Ok } else { Ending::Unknown });
        let spawn = agent.spawn.as_mut()?;
        (spawn.call_id, spawn.feed.from_progress) = (Some(name(call_id)), true);
        self.late_subagents.push(node);
        Some(node)
    }

    /// No other file can add to such a line, so it waits for none.
    pub(super) fn inline_line(&mut self, node: NodeId, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        self.subagent_line(node, line, &Context { urgency: Urgency::Overdue, ..*context }, out)
    }

    /// The subagent of a line that the oldest versions keep in the main file, chained by `parentUuid`.
    pub(super) fn inline_subagent(&mut self, line: &Line, out: &mut Emitter) -> Option<NodeId> {
        let parent = line.parent_uuid.get().map(fingerprint);
        let chained = parent.and_then(|parent| self.session.agents.newest(Key::Chained(parent)));
        let node = match chained.max(line.agent_id.get().and_then(|id| self.session.subagent(id))) {
            Some(node) => node,
            None => {
                let text = line.text();
                line.message().filter(|_| text != "Warmup")?;
                let oldest = |key| self.session.find_calls(key).find(|call| call.delegates());
                let any = || ["Agent", "Task"].into_iter().find_map(|tool| oldest(Key::Waiting(tool)));
                let call = oldest(Key::WaitingWith(fingerprint(&text))).or_else(any);
                let call = call.map(|call| (call.agent, call.node)).unwrap_or_else(|| {
                    let is_alone = self.session.turn.is_none();
                    let run = self.turn(line, out);
                    if is_alone {
                        self.session.set_own_ending(run, Some(Ending::Ok), out);
                    }
                    (run, self.session.infer_call(run, "Task", None, line.uuid.name(), out))
                });
                self.session.start_subagent(call, line.agent_id.name(), None, out)
            }
        };
        let chain = &mut self.session.spawn_mut(node)?.feed.chain;
        chain.drain(..(chain.len() + 1).saturating_sub(MAX_CHAIN_LINES));
        chain.push(fingerprint(line.uuid.text()));
        Some(node)
    }
}
