//! A transcript's task notifications, which end background subagents and wake the main agent.

use std::time::Duration;

use super::line::Line;
use super::prompts::opening;
use super::tasks::task_ending;
use super::transcript::TranscriptReader;
use super::wording;
use crate::agents::{Context, Emitter, Step, Timeout};
use crate::model::event::{Ending, ErrorType, Event, NodeId};

/// The silence after which a daemon would have ended a run at rest.
const REST_GAP: Duration = Duration::from_secs(5);

impl TranscriptReader {
    /// A notification begins a turn, which joins the run that started the task.
    pub(super) fn wake(&mut self, text: &str, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let time = self.time_of(line);
        if let Some(step) = self.notifications(text, context, out).or_else(|| self.catch_up(time, context, out)) {
            return step;
        }
        let still_open =
            |run: &NodeId| self.session.patience(*run) == Timeout::Final || time.since(self.horizon) < REST_GAP;
        let run = match self.notified_run(text).or(self.session.turn.filter(still_open)) {
            Some(run) => {
                if self.session.turn != Some(run) {
                    self.leave_turn(out);
                }
                run
            }
            None => self.start_run(opening(line, "", out), false, out),
        };
        self.session.turn = Some(run);
        self.session.main_is_ready();
        self.session.judge(run, None, out);
        out.emit(Event::Active { node: run });
        out.emit(Event::Ready { agent: run });
        Step::Used
    }

    pub(super) fn notified_run(&self, text: &str) -> Option<NodeId> {
        let id = wording::tag(text, "task-id")?;
        let open = self.session.subagent(id).and_then(|node| self.session.agents.get(&node)).map(|agent| agent.run);
        open.or(self.session.past(id).map(|past| past.run)).filter(|run| self.session.runs.contains_key(run))
    }

    /// Ends the background subagents that `text` reports on, unless something must be read first.
    pub(super) fn notifications(&mut self, text: &str, context: &Context, out: &mut Emitter) -> Option<Step> {
        for notification in text.split("<task-notification>") {
            let Some(id) = wording::tag(notification, "task-id") else { continue };
            let Some(node) = self.session.subagent(id) else { continue };
            let call_id = self.session.spawn(node).and_then(|spawn| spawn.call_id.as_deref());
            let of_earlier_invocation =
                wording::tag(notification, "tool-use-id").zip(call_id).is_some_and(|(named, own)| named != own);
            let (summary, result) =
                (wording::tag(notification, "summary"), wording::tag(notification, "result").unwrap_or_default());
            let status = wording::tag(notification, "status").unwrap_or_default();
            let Some(mut ending) =
                task_ending(status, summary.unwrap_or_default(), out).filter(|_| !of_earlier_invocation)
            else {
                continue;
            };
            self.session.send_to_background(node, out);
            if let Some(step) = self.before_ending(node, context, out) {
                return Some(step);
            }
            if let Some(note) =
                wording::turn_limit_note(result).or(summary.filter(|summary| summary.contains("-turn limit")))
            {
                ending = out.error(ErrorType::MaxTurns, note);
            }
            // A notification is written to two files, so one with lines of its own ends at the last of those.
            if self.session.agents.get(&node).is_some_and(|agent| !agent.witnessed) {
                if ending == Ending::Ok {
                    self.session.report(node, result, out);
                }
                out.emit(Event::Active { node });
            }
            self.session.tell(node, ending, out);
            self.session.end_subagent(node, out);
        }
        None
    }
}
