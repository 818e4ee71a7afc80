//! A transcript's notifications, which end background work and wake the main agent.

use super::line::Line;
use super::prompts::opening;
use super::tasks::task_ending;
use super::transcript::TranscriptReader;
use super::wording;
use crate::agents::{BRIEF_SILENCE, Context, Emitter, LONG_SILENCE, Step, Timeout};
use crate::model::attribute::clip;
use crate::model::event::{Ending, ErrorType, Event, NodeId};

impl TranscriptReader {
    /// A notification or a teammate's message begins a turn, which joins the run that started the work.
    pub(super) fn wake(&mut self, text: &str, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let time = self.time_of(line);
        if let Some(step) =
            self.notifications(text, context, out).or_else(|| self.link_files_before(time, context, out))
        {
            return step;
        }
        if line.starts_no_turn.is_set() {
            return Step::Used;
        }
        self.command = None;
        let silence = time.since(self.copies.latest);
        let still_open = |run: &NodeId| {
            self.session.timeout_of(*run) == Timeout::Final && silence < LONG_SILENCE
                || time.since(self.latest_message) < BRIEF_SILENCE
        };
        let is_alive = |run: &NodeId| self.session.runs.get(run).is_some_and(|run| !run.is_process_gone);
        let run = match self.notified_run(text).or(self.session.turn.filter(still_open).filter(is_alive)) {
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
        // The CLI may find that there is nothing to ask the model.
        if let Some(main) = self.session.agents.get_mut(&run) {
            let is_new = main.message.is_none().then_some(Ending::Unknown);
            main.fallback = main.own.clone().or(main.fallback.take()).or(is_new);
        }
        self.resume_turn(run, out);
        out.emit(Event::Active { node: run });
        out.emit(Event::Ready { agent: run });
        Step::Used
    }

    /// The open run that the sender of a notification or a message belongs to.
    pub(super) fn notified_run(&self, text: &str) -> Option<NodeId> {
        let run = self.team_run(text).or_else(|| self.run_of(wording::tag(text, "task-id")?));
        run.filter(|run| self.session.runs.get(run).is_some_and(|run| !run.is_process_gone))
    }

    /// The open run that started this subagent or task.
    pub(super) fn run_of(&self, id: &str) -> Option<NodeId> {
        let open = self.session.subagent(id).and_then(|node| self.session.agents.get(&node)).map(|agent| agent.run);
        let run = open.or_else(|| Some(self.tasks.get(clip(id))?.run)).or_else(|| Some(self.session.past(id)?.run));
        run.filter(|run| self.session.runs.contains_key(run))
    }

    /// Ends the background work that `text` reports on, unless something must be read first.
    pub(super) fn notifications(&mut self, text: &str, context: &Context, out: &mut Emitter) -> Option<Step> {
        if !wording::is_notification(text) {
            return self.team_messages(text, context, out);
        }
        for notification in text.split("<task-notification>") {
            // The result is the subagent's own words, and may quote any tag.
            let head = notification.split_once("<result>").map_or(notification, |(head, _)| head);
            let tag = |name| wording::tag(head, name).or_else(|| wording::tag(notification, name)).unwrap_or_default();
            let (summary, result) = (tag("summary"), tag("result"));
            let Some(mut ending) = task_ending(tag("status"), summary, out) else { continue };
            if let Some(note) = wording::turn_limit_note(result).or(summary.contains("-turn limit").then_some(summary))
            {
                ending = out.error(ErrorType::MaxTurns, note);
            }
            let (call_id, is_lost) = (tag("tool-use-id"), ending != Ending::Ok && wording::is_lost(head));
            for id in head.split("<task-id>").skip(1).filter_map(|rest| Some(rest.split_once('<')?.0.trim())) {
                if self.is_of_earlier_call(id, call_id) {
                    continue;
                }
                if let Some(step) = self.before_work_ends(id, context, out) {
                    return Some(step);
                }
                let is_left =
                    self.run_of(id).and_then(|run| self.session.runs.get(&run)).is_some_and(|it| it.is_process_gone);
                if is_lost || ending == Ending::Interrupted && is_left {
                    self.end_lost_work(id, out);
                } else {
                    self.end_work(id, ending.clone(), result, out);
                }
            }
        }
        None
    }

    /// Whether a notification is about an earlier invocation of a subagent that has been continued since.
    fn is_of_earlier_call(&self, id: &str, call_id: &str) -> bool {
        let own = self.session.subagent(id).and_then(|node| self.session.spawn(node)?.call_id.as_deref());
        let mut earlier = self.session.past.iter().filter(|past| &*past.id == id);
        own.is_some_and(|own| own != call_id) && earlier.any(|past| past.call_id.as_deref() == Some(call_id))
    }

    /// [`Self::before_ending`] for the subagent or the task with this id.
    pub(super) fn before_work_ends(&mut self, id: &str, context: &Context, out: &mut Emitter) -> Option<Step> {
        let Some(node) = self.session.subagent(id) else { return self.before_task_ends(id, context, out) };
        self.session.send_to_background(node, out);
        self.before_ending(node, context, out)
    }

    pub(super) fn end_work(&mut self, id: &str, ending: Ending, report: &str, out: &mut Emitter) {
        let Some(node) = self.session.subagent(id) else { return self.end_task(id, ending, out) };
        // A notification is written twice, at different times, so a subagent with lines of its own ends at its last
        // line.
        if self.session.agents.get(&node).is_some_and(|agent| !agent.all_calls_visible) {
            if ending == Ending::Ok {
                self.session.report(node, report, out);
            }
            out.emit(Event::Active { node });
        }
        self.session.set_told_ending(node, ending, out);
        self.session.end_subagent(node, out);
    }

    /// A new process reports work that ended with the one before it, perhaps days ago. It ends with its run.
    fn end_lost_work(&mut self, id: &str, out: &mut Emitter) {
        let lost = self.process.lost();
        let is_open =
            self.session.subagent(id).is_some() || self.tasks.get(clip(id)).is_some_and(|it| it.call.is_some());
        if let Some(run) = self.run_of(id).filter(|_| is_open).and_then(|run| self.session.runs.get_mut(&run)) {
            (run.cut_off, run.is_process_gone) = (run.cut_off.take().or(Some(lost)), true);
        }
        self.close_task(id, out);
    }
}
