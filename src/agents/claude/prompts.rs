//! Where the runs of a transcript begin. It marks no turns, so they are inferred from prompts and commands.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::index::Key;
use super::line::{Line, text_of};
use super::process::Client;
use super::transcript::TranscriptReader;
use super::wording;
use crate::agents::{Context, Emitter, Step, Timeout};
use crate::model::attribute::{Attribute, Attributes, Name};
use crate::model::content::{Kind, Text};
use crate::model::event::{Ending, Event, NodeId, Note, Voice};
use crate::model::time::Time;

/// Prompts this close together, with no answer between them, were sent as one.
const SAME_PROMPT_GAP: Duration = Duration::from_secs(1);

/// The line that opens a run. A command waits in this form until it is clear that it starts one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prompt {
    seed: Option<Name>,
    time: Option<Time>,
    text: Option<Text>,
    about: Attributes,
    /// The command has run, so a reply to it can only come soon.
    #[serde(default)]
    pub has_output: bool,
}

impl TranscriptReader {
    pub(super) fn main_text(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let (text, time) = (line.text(), self.time_of(line));
        if line.origin() == "task-notification" || wording::is_notification(&text) || self.team_run(&text).is_some() {
            return self.wake(&text, line, context, out);
        }
        let is_scheduled =
            line.wakeup_source.is_some() || self.is_schedule_due && !wording::own_words(&text).is_empty();
        if let Some(run) = self.session.turn.filter(|_| line.is_meta.is_set() && wording::is_continuation(&text)) {
            if self.session.agents.get(&run).is_some_and(|main| main.own == Some(Ending::Ok)) {
                self.resume_turn(run, out);
                out.emit(Event::Ready { agent: run });
            }
            return Step::Used;
        }
        self.has_caveat |= line.is_meta.is_set() && wording::is_caveat(&text);
        if line.is_meta.is_set() && !is_scheduled
            || line.is_compact_summary.is_set()
            || line.origin() == "coordinator"
            || line.blocks().next().is_none()
        {
            return Step::Ignored;
        }
        if wording::is_local_output(&text) {
            return self.command_output(line, context, out);
        }
        if let Some(step) = self.link_files_before(time, context, out) {
            return step;
        }
        if wording::is_interruption(&text) {
            self.start_command(out);
            let Some(run) = self.session.turn else { return Step::Ignored };
            // Its calls stay open for a moment, since their last lines can follow the mark.
            self.interrupt(run, time, out);
            return Step::Used;
        }
        if text.starts_with("Operation stopped by hook") && self.stop_turn(out).is_some() {
            return Step::Used;
        }
        if wording::is_command(&text) {
            let command = wording::command_line(&text);
            self.note_command(&command, out);
            self.command = Some(opening(line, &command, out));
            return Step::Used;
        }
        let unanswered = |run: &NodeId| {
            self.session.agents.get(run).is_some_and(|main| main.message.is_none() && main.own.is_none())
        };
        let words = wording::own_words(&text);
        match self.session.turn.filter(unanswered).filter(|_| time.since(self.latest_message) < SAME_PROMPT_GAP) {
            Some(run) => {
                self.session.prompt(run, &text, out);
                if self.lacks_title {
                    out.describe(run, Attribute::Summary, out.policy.summary(Kind::Prompts, words));
                }
            }
            None => {
                self.start_run(opening(line, &text, out), true, out);
                self.lacks_title = true;
            }
        }
        self.lacks_title &= words.is_empty();
        Step::Used
    }

    /// The commands that say something of the process.
    pub(super) fn note_command(&mut self, command: &str, out: &mut Emitter) {
        match command.split(' ').next() {
            Some("/clear" | "/reset" | "/new") => self.clear.is_successor = true,
            Some("/exit" | "/quit") => self.mark_process_left(Some(Ending::Interrupted), true, out),
            // It writes `cost-state` as an exit does, but the process goes on.
            Some("/fork") => self
                .session
                .runs
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|run| self.mark_process_alive(run)),
            _ => {}
        }
    }

    pub(super) fn interrupt(&mut self, agent: NodeId, time: Time, out: &mut Emitter) {
        out.emit(Event::Active { node: agent });
        self.session.set_own_ending(agent, Some(Ending::Interrupted), out);
        self.session.agents.get_mut(&agent).into_iter().for_each(|agent| agent.stopped_at = time);
    }

    /// The main agent is at work again.
    pub(super) fn resume_turn(&mut self, run: NodeId, out: &mut Emitter) {
        self.end_interrupted_calls(out);
        self.session.set_own_ending(run, None, out);
        self.session.runs.get_mut(&run).into_iter().for_each(|run| run.is_turn_over = false);
    }

    /// For the line that says that a hook kept a prompt from the model. A prompt that was blocked has no other line.
    pub(super) fn hook_stop(&mut self, line: &Line, notice: &str, out: &mut Emitter) -> Step {
        if let Some((_, prompt)) = notice.split_once("Original prompt: ").filter(|_| wording::is_blocked_prompt(notice))
        {
            self.start_run(opening(line, prompt, out), true, out);
        }
        self.start_command(out);
        Step::used_if(self.stop_turn(out).is_some())
    }

    /// A command has ended. It was a run only if it ran a skill, or if compacting was all that its process was asked.
    pub(super) fn command_output(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        if let Some(step) = self.link_files_before(self.time_of(line), context, out) {
            return step;
        }
        if Client::of(line) == Client::Print
            && self.session.early_notes.iter().any(|(note, _)| *note == Note::Compaction)
        {
            self.start_command(out);
        }
        let ran_no_model = |run: &NodeId| {
            self.session.agents.get(run).is_some_and(|main| main.message.is_none() && main.own.is_none())
        };
        // A run with no model call and no skill is not this command's, but a prompt that was taken back.
        let ran_skill = |run: &NodeId| self.session.runs.get(run).is_some_and(|run| run.had_subagents);
        let is_its_run = |run: &NodeId| self.command.is_none() && (ran_skill(run) || Client::of(line) == Client::Print);
        if let Some(run) = self.session.turn.filter(ran_no_model).filter(is_its_run) {
            let output = text_of(line.content);
            self.session.report(run, wording::tag(&output, "local-command-stdout").unwrap_or_default(), out);
            out.events.extend(line.time().map(Event::At));
            out.emit(Event::Active { node: run });
            self.session.set_own_ending(run, Some(Ending::Ok), out);
        }
        // The model may reply to a command's output, unless it was told not to or is in the middle of a turn.
        let is_busy =
            |run| self.session.agents.get(&run).is_some_and(|main| main.own.is_none() && main.message.is_some());
        let is_local = self.has_caveat || self.session.turn.is_some_and(is_busy);
        self.has_caveat = false;
        self.command = self.command.take().filter(|_| !is_local).map(|command| Prompt { has_output: true, ..command });
        Step::Used
    }

    pub(super) fn start_command(&mut self, out: &mut Emitter) -> Option<NodeId> {
        let command = self.command.take()?;
        Some(self.start_run(command, true, out))
    }

    /// The run that a line of the main agent belongs to.
    pub(super) fn turn(&mut self, line: &Line, out: &mut Emitter) -> NodeId {
        if let Some(run) = self.start_command(out) {
            out.events.extend(line.time().map(Event::At));
            return run;
        }
        self.session.turn.unwrap_or_else(|| self.start_run(opening(line, "", out), false, out))
    }

    /// Opens a run whose turn it is.
    pub(super) fn start_run(&mut self, prompt: Prompt, is_prompt: bool, out: &mut Emitter) -> NodeId {
        (self.command, self.has_caveat, self.is_schedule_due) = (None, false, false);
        self.leave_turn(out);
        let is_over = |run: &NodeId| match self.session.runs.get(run) {
            Some(open) if open.is_process_gone => true,
            _ => self.session.timeout_of(*run) <= Timeout::Long && !self.session.has_unread(*run),
        };
        for run in self.session.runs.keys().copied().filter(is_over).collect::<Vec<NodeId>>() {
            self.session.end_run(run, out);
        }
        let run = self.open_run(prompt, is_prompt, out);
        self.session.turn = Some(run);
        self.session.main_is_ready();
        self.process.has_left = false;
        run
    }

    pub(super) fn open_run(&mut self, prompt: Prompt, is_prompt: bool, out: &mut Emitter) -> NodeId {
        out.events.extend(prompt.time.map(Event::At));
        let run = self.session.start_run(prompt.seed, prompt.time.unwrap_or_default(), !is_prompt, out);
        out.describe_all(run, &prompt.about);
        if is_prompt {
            out.emit(Event::ContentBlock { agent: run, voice: Voice::Prompt, content: prompt.text, response: None });
        }
        run
    }

    /// The main agent goes on to something else. If it had not answered, it was stopped or cut off.
    pub(super) fn leave_turn(&mut self, out: &mut Emitter) {
        self.end_late_subagents(out);
        let Some(run) = self.session.turn else { return };
        let (Some(main), Some(open)) = (self.session.agents.get(&run), self.session.runs.get(&run)) else { return };
        let stated = main.own.clone().or(main.fallback.clone().filter(|ending| *ending != Ending::Unknown));
        let ending = stated.unwrap_or_else(|| match &open.cut_off {
            // Esc leaves no line if the model's next word has not come.
            _ if main.message.is_none() && !open.had_subagents => Ending::Interrupted,
            Some(ending) => ending.clone(),
            None if self.process.client.is_headless() || open.is_process_gone => Ending::Incomplete,
            // A process that lives gives each call a result.
            None if self.session.calls.newest(Key::SeenCallOf(run)).is_some() => {
                main.fallback.clone().unwrap_or(self.process.lost())
            }
            None => Ending::Interrupted,
        });
        self.session.set_own_ending(run, Some(ending), out);
        self.session.end_turn(run, out);
        self.session.runs.get_mut(&run).into_iter().for_each(|run| run.awaits_turn_end = false);
    }
}

pub(super) fn opening(line: &Line, text: &str, out: &Emitter) -> Prompt {
    let words = Some(wording::own_words(text)).filter(|words| words.len() < text.trim_start().len());
    let about = out
        .about_run(line.version.name(), line.cwd.text())
        .with(Attribute::Branch, out.policy.place(line.git_branch.text()))
        .with(Attribute::Summary, words.and_then(|words| out.policy.summary(Kind::Prompts, words)));
    Prompt {
        seed: line.uuid.name(),
        time: line.time(),
        text: out.policy.text(Kind::Prompts, text),
        about,
        has_output: false,
    }
}
