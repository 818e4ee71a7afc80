//! Where the runs of a transcript begin. It marks no turns, so they are inferred from prompts and commands.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::line::{Line, text_of};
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
}

impl TranscriptReader {
    pub(super) fn main_text(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let (text, time) = (line.text(), self.time_of(line));
        if line.origin() == "task-notification" || wording::is_notification(&text) {
            return self.wake(&text, line, context, out);
        }
        if line.is_meta.is_set()
            || line.is_compact_summary.is_set()
            || line.origin() == "coordinator"
            || line.blocks().next().is_none()
        {
            return Step::Ignored;
        }
        if wording::is_local_output(&text) {
            return self.command_output(line, context, out);
        }
        if let Some(step) = self.catch_up(time, context, out) {
            return step;
        }
        if wording::is_interruption(&text) {
            self.start_command(out);
            let Some(run) = self.session.turn else { return Step::Ignored };
            out.emit(Event::Active { node: run });
            self.session.judge(run, Some(Ending::Interrupted), out);
            self.session.end_calls(run, out);
            return Step::Used;
        }
        if wording::is_command(&text) {
            self.command = Some(opening(line, &wording::command_line(&text), out));
            return Step::Used;
        }
        let unanswered = |run: &NodeId| {
            self.session.agents.get(run).is_some_and(|main| main.message.is_none() && main.own.is_none())
        };
        match self.session.turn.filter(unanswered).filter(|_| time.since(self.horizon) < SAME_PROMPT_GAP) {
            Some(run) => self.session.prompt(run, &text, out),
            None => _ = self.start_run(opening(line, &text, out), true, out),
        }
        Step::Used
    }

    /// A command has ended. It was a run only if it compacted the conversation or ran a skill.
    pub(super) fn command_output(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        if let Some(step) = self.catch_up(self.time_of(line), context, out) {
            return step;
        }
        if self.session.early_notes.iter().any(|(note, _)| *note == Note::Compaction) {
            self.start_command(out);
        }
        let ran_no_model = |run: &NodeId| {
            self.session.agents.get(run).is_some_and(|main| main.message.is_none() && main.own.is_none())
        };
        if let Some(run) = self.session.turn.filter(ran_no_model).filter(|_| self.command.is_none()) {
            let output = text_of(line.content);
            self.session.report(run, wording::tag(&output, "local-command-stdout").unwrap_or_default(), out);
            out.events.extend(line.time().map(Event::At));
            out.emit(Event::Active { node: run });
            self.session.judge(run, Some(Ending::Ok), out);
        }
        self.command = None;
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

    pub(super) fn start_run(&mut self, prompt: Prompt, is_prompt: bool, out: &mut Emitter) -> NodeId {
        self.command = None;
        self.leave_turn(out);
        self.session.fall_silent(Timeout::Long, out);
        out.events.extend(prompt.time.map(Event::At));
        let run = self.session.start_run(prompt.seed, prompt.time.unwrap_or_default(), !is_prompt, out);
        out.describe_all(run, &prompt.about);
        if is_prompt {
            out.emit(Event::ContentBlock { agent: run, voice: Voice::Prompt, content: prompt.text, response: None });
        }
        self.session.turn = Some(run);
        self.session.main_is_ready();
        run
    }

    /// The main agent goes on to something else. If it had not answered, it was cut off.
    pub(super) fn leave_turn(&mut self, out: &mut Emitter) {
        let Some(run) = self.session.turn else { return };
        let Some(main) = self.session.agents.get(&run) else { return };
        // A prompt that is taken back before the model's first word leaves no line that says so.
        let taken_back = main.message.is_none() && self.session.runs.get(&run).is_some_and(|run| !run.had_subagents);
        let ending = main.own.clone().unwrap_or(if taken_back { Ending::Interrupted } else { Ending::Incomplete });
        self.session.judge(run, Some(ending), out);
        self.session.end_turn(run, out);
    }
}

pub(super) fn opening(line: &Line, text: &str, out: &Emitter) -> Prompt {
    let about = out
        .about_run(line.version.name(), line.cwd.text())
        .with(Attribute::Branch, out.policy.place(line.git_branch.text()));
    Prompt { seed: line.uuid.name(), time: line.time(), text: out.policy.text(Kind::Prompts, text), about }
}
