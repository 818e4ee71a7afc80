//! The process that writes a transcript: how it marks the end of a turn, and what its leaving does to open runs.

use serde::{Deserialize, Serialize};

use super::attendance::asks_person;
use super::forwarding::{Version, parse_version};
use super::index::Key;
use super::line::Line;
use super::transcript::TranscriptReader;
use crate::agents::{Context, Emitter, Step, Timeout};
use crate::model::attribute::{Attribute, name};
use crate::model::event::{Ending, Event, NodeId};

/// The first versions that are known to write `turn_duration` after every turn, to count the subagents at work on
/// that line, and to write `cost-state` when they leave in order.
const STATES_TURN_END: Version = [2, 1, 140];
const COUNTS_SUBAGENTS: Version = [2, 1, 178];
const STATES_EXIT: Version = [2, 1, 358];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Client {
    /// Older versions do not say.
    #[default]
    Unknown,
    Terminal,
    /// An editor or the desktop app.
    App,
    /// `claude -p`
    Print,
    /// The Agent SDK, or CI.
    Program,
}

impl Client {
    pub fn of(line: &Line) -> Self {
        match line.entrypoint.text() {
            "" => Self::Unknown,
            "cli" => Self::Terminal,
            "sdk-cli" => Self::Print,
            other if other.starts_with("sdk") || other.contains("github-action") || other == "mcp" => Self::Program,
            _ => Self::App,
        }
    }

    pub fn is_interactive(self) -> bool {
        matches!(self, Self::Terminal | Self::App)
    }

    pub fn is_headless(self) -> bool {
        matches!(self, Self::Print | Self::Program)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub client: Client,
    pub version: Option<Version>,
    pub has_stop_hooks: bool,
    pub leads_team: bool,
    /// It has written `cost-state`, and no prompt or reply since.
    pub has_left: bool,
    /// The dollars of `--max-budget-usd`.
    pub budget: Option<f64>,
}

impl Process {
    pub fn read(&mut self, line: &Line) {
        (self.client, self.version) = (Client::of(line), parse_version(line.version.text()));
    }

    fn is_from(&self, version: Version) -> bool {
        self.version >= Some(version)
    }

    fn states_turn_end(&self) -> bool {
        self.client == Client::Terminal && self.is_from(STATES_TURN_END) && !self.leads_team
    }

    /// Whether a line is due after an answer. Stop hooks run before that, for any length of time.
    pub fn marks_turn_end(&self) -> bool {
        self.states_turn_end() || self.has_stop_hooks
    }

    /// How open work ends when its process has vanished without writing `cost-state`.
    pub fn lost(&self) -> Ending {
        if self.client.is_headless() || self.is_from(STATES_EXIT) { Ending::Incomplete } else { Ending::Unknown }
    }
}

impl TranscriptReader {
    /// For a `turn_duration` line, which only a turn that succeeded has.
    pub(super) fn turn_duration(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let Some(run) = self.session.turn else { return Step::Ignored };
        if let Some(step) = self.link_files_before(self.time_of(line), context, out) {
            return step;
        }
        let has_open_calls = self.session.calls.newest(Key::SeenCallOf(run)).is_some();
        // With no reply yet, the line is about the turn before.
        let Some(main) = self.session.agents.get_mut(&run).filter(|main| main.message.is_some() || main.own.is_some())
        else {
            return Step::Used;
        };
        // The lines of the last reply may still follow, unless those were known to be its last.
        let is_certain = main.own.is_some() && !std::mem::take(&mut main.tentative);
        main.fallback = Some(if has_open_calls { Ending::Unknown } else { Ending::Ok });
        if let Some(run) = self.session.runs.get_mut(&run) {
            (run.awaits_turn_end, run.is_turn_over) = (false, !has_open_calls);
        }
        out.emit(Event::ReplyWritten { agent: run });
        if self.process.is_from(COUNTS_SUBAGENTS) && line.pending_subagents.unwrap_or(0) == 0 {
            self.mark_subagents_unknown(run);
        }
        // Older versions hold notifications back until now, and each then begins a turn of this run.
        if is_certain && self.process.is_from(STATES_TURN_END) && self.session.timeout_of(run) == Timeout::Brief {
            self.session.end_if_idle(run, out);
        }
        Step::Used
    }

    /// No subagent is at work any more, so those that seem to be have only lost their notifications.
    fn mark_subagents_unknown(&mut self, run: NodeId) {
        let agents = self.session.agents.find(Key::InRun(run)).rev();
        let new = agents.take_while(|(node, agent)| *node != run && agent.fallback.is_none());
        for node in new.filter(|(_, agent)| !agent.all_calls_visible).map(|(node, _)| node).collect::<Vec<NodeId>>() {
            self.session.agents.get_mut(&node).into_iter().for_each(|agent| agent.fallback = Some(Ending::Unknown));
        }
    }

    pub(super) fn stop_hook_summary(&mut self, line: &Line, out: &mut Emitter) -> Step {
        self.process.has_stop_hooks = true;
        let Some(run) = self.session.turn else { return Step::Used };
        out.emit(Event::ReplyWritten { agent: run });
        if line.prevents_continuation.is_set() {
            self.stop_turn(out);
        }
        if let Some(run) = self.session.runs.get_mut(&run) {
            run.awaits_turn_end &= self.process.states_turn_end();
        }
        Step::Used
    }

    /// A hook has kept the main agent from going on. An answer that it had given stands.
    pub(super) fn stop_turn(&mut self, out: &mut Emitter) -> Option<NodeId> {
        let run = self.session.turn.filter(|run| self.session.is_at_work(*run))?;
        out.emit(Event::Active { node: run });
        self.session.set_own_ending(run, Some(Ending::Interrupted), out);
        Some(run)
    }

    /// The process writes its totals when it leaves the conversation: at its exit, and mostly twice then, but also
    /// at `/clear`, which subagents outlive.
    pub(super) fn cost_state(&mut self, line: &Line, out: &mut Emitter) {
        let is_interactive = self.process.client.is_interactive();
        let is_whole =
            |run: &NodeId| !is_interactive || self.session.runs.get(run).is_some_and(|run| run.open_subagents == 0);
        // Totals that cover several runs cannot be shared out among them.
        let sole_run = self.session.turn.filter(|_| self.session.totals.runs == 1).filter(is_whole);
        let (tokens, cost) = self.session.totals.advance(line);
        if let Some(run) = sole_run {
            out.emit(Event::UsageReported { run, tokens, cost });
        }
        let at_work = self.session.turn.filter(|run| self.session.is_at_work(*run));
        let is_spent = self.process.budget.zip(line.total_cost_usd.0).is_some_and(|(budget, cost)| cost >= budget);
        if let Some(run) = at_work.filter(|_| is_spent) {
            out.describe(run, Attribute::ErrorReason, Some(name("max_budget")));
        }
        let is_exit = std::mem::replace(&mut self.process.has_left, true) || at_work.is_some();
        self.mark_process_left(is_interactive.then_some(Ending::Interrupted), is_exit, out);
    }

    /// The process has left the conversation: notes how whatever is still at work ends. That is applied when its run
    /// ends, since a subagent's last lines may not have been read.
    pub(super) fn mark_process_left(&mut self, ending: Option<Ending>, is_exit: bool, out: &mut Emitter) {
        for node in self.session.runs.keys().copied().collect::<Vec<NodeId>>() {
            let Some(run) = self.session.runs.get_mut(&node) else { continue };
            run.cut_off = run.cut_off.take().or(ending.clone());
            run.is_process_gone |= is_exit;
            run.awaits_turn_end = false;
        }
        out.events.extend(self.session.agents.keys().map(|agent| Event::Idle { agent: *agent }));
    }

    /// For a line that only a new process writes.
    pub(super) fn mark_process_restarted(&mut self, out: &mut Emitter) {
        self.mark_process_left(Some(self.process.lost()), false, out);
    }

    /// For when the input has ended. A main agent that may have been waiting for a person was not at work: Esc before
    /// a reply leaves no line, and a question can stay open for ever.
    pub(super) fn mark_last_turn_unknown(&mut self) {
        let Some(run) = self.session.turn.filter(|_| !self.process.client.is_headless()) else { return };
        let is_asking = self.session.calls_of(run).any(|call| asks_person(&call.tool));
        let had_subagents = self.session.runs.get(&run).is_some_and(|run| run.had_subagents);
        let is_interactive = self.process.client.is_interactive();
        if let Some(main) = self.session.agents.get_mut(&run).filter(|main| main.fallback.is_none())
            && (is_asking || is_interactive && main.message.is_none() && !had_subagents)
        {
            main.fallback = Some(Ending::Unknown);
        }
    }

    /// Undoes [`Self::mark_process_left`] for a run on which the process turns out to be still at work.
    pub(super) fn mark_process_alive(&mut self, node: NodeId) {
        self.process.has_left = false;
        let has_left = self.session.runs.get(&node).is_some_and(|run| run.cut_off.is_some() || run.is_process_gone);
        if let Some(run) = has_left.then(|| self.session.runs.get_mut(&node)).flatten() {
            (run.cut_off, run.is_process_gone) = (None, false);
        }
    }
}
