//! Many runs, a line each. A run in which something failed has the cause on a second line.

use std::time::Duration;

use serde_json::{Value, json};

use super::line::Line;
use super::outline::{Outline, State};
use super::palette::{BAD, FAINT, NOTICE, PLAIN, STRONG};
use super::spending::Spending;
use super::{SortKey, View, prose, words};
use crate::log::counted;
use crate::model::attribute::{Attribute, Name};
use crate::model::time::Time;

const MAX_PROJECT_WIDTH: usize = 20;
const MAX_PROMPT_WIDTH: usize = 120;
const MAX_CAUSE_CHARS: usize = 500;
/// Columns are left out until the prompt has this much.
const MIN_PROMPT_WIDTH: usize = 20;
const MIN_WIDTH_FOR_YEARS: usize = 100;
const GAP: usize = 2;

/// All that is kept of a run for the list.
pub struct Listing {
    pub trace: u128,
    pub start: Time,
    duration: Duration,
    state: State,
    outcome: &'static str,
    agent: Name,
    conversation: Name,
    project: Option<String>,
    prompt: Option<String>,
    subagents: usize,
    failed_subagents: usize,
    failure: Option<Failure>,
    spending: Spending,
}

/// Why the run failed, or else its first subagent that did.
struct Failure {
    subagent: Option<Name>,
    error_type: Option<&'static str>,
    reason: Option<String>,
    cause: String,
}

impl Listing {
    pub fn of(outline: &Outline) -> Self {
        let root = outline.root();
        let failed = [root].into_iter().chain(outline.subagents()).find(|agent| agent.state.is_failure());
        let failure = failed.map(|agent| agent.span).map(|span| Failure {
            subagent: span.is_subagent().then(|| span.subject.clone()),
            error_type: span.ending.error_type(),
            reason: span.attributes.text(Attribute::ErrorReason).map(str::to_owned),
            cause: words::gist(span.ending.cause().unwrap_or_default()).chars().take(MAX_CAUSE_CHARS).collect(),
        });
        Self {
            trace: root.span.trace,
            start: root.span.start,
            duration: root.duration(),
            state: root.state,
            outcome: root.span.ending.outcome(),
            agent: root.span.subject.clone(),
            conversation: root.span.conversation.clone(),
            project: root.span.attributes.text(Attribute::Project).map(str::to_owned),
            prompt: root.span.summary().map(str::to_owned),
            subagents: outline.subagents().count(),
            failed_subagents: outline.subagents().filter(|agent| agent.state.is_failure()).count(),
            failure,
            spending: Spending::of_run(outline),
        }
    }

    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    /// The largest come first, and among equals the oldest.
    pub fn sort(runs: &mut [Self], key: SortKey) {
        let size = |run: &Self| match key {
            SortKey::Start | SortKey::Name => 0.0,
            SortKey::Duration | SortKey::Longest => run.duration.as_secs_f64(),
            SortKey::Cost => run.spending.cost.known,
            SortKey::Tokens => run.spending.tokens(),
            SortKey::Count => run.subagents as f64,
            SortKey::Failed => (run.failed_subagents + usize::from(run.state.is_failure())) as f64,
        };
        runs.sort_by(|a, b| {
            let order = if key == SortKey::Name { a.project.cmp(&b.project) } else { size(b).total_cmp(&size(a)) };
            order.then((a.start, a.trace).cmp(&(b.start, b.trace)))
        });
    }

    pub fn json(&self) -> Value {
        let failure = self.failure.as_ref();
        let mut object = json!({
            "trace_id": format!("{:032x}", self.trace),
            "conversation_id": self.conversation,
            "agent": self.agent,
            "project": self.project,
            "prompt": self.prompt,
            "start": self.start.timestamp().to_string(),
            "seconds": self.duration.as_secs_f64(),
            "outcome": self.outcome,
            "subagents": self.subagents,
            "failed_subagents": self.failed_subagents,
            "failed_agent": failure.map(|failure| failure.subagent.as_ref().unwrap_or(&self.agent)),
            "error_type": failure.and_then(|failure| failure.error_type),
            "reason": failure.and_then(|failure| failure.reason.as_ref()),
            "cause": failure.map(|failure| &failure.cause),
        });
        self.spending.write_json(&mut object);
        object
    }

    fn cell(&self, column: Column, view: &View) -> Line {
        match column {
            Column::Id => Line::of(NOTICE, &words::short_id(self.trace)),
            Column::Time => Line::of(FAINT, &view.local(self.start, "%Y-%m-%d %H:%M")),
            Column::TimeInYear => Line::of(FAINT, &view.local(self.start, "%b %d %H:%M")),
            Column::Agent => Line::of(PLAIN, &self.agent),
            Column::Project => Line::of(STRONG, self.project.as_deref().unwrap_or_default())
                .clipped(MAX_PROJECT_WIDTH.min(view.width / 6)),
            Column::Outcome => Line::of(self.state.style(), &format!("{} {}", self.state.mark(), self.state.word())),
            Column::Subagents => match (self.subagents, self.failed_subagents) {
                (0, _) => Line::default(),
                (all, 0) => Line::of(PLAIN, &all.to_string()),
                (all, failed) => Line::of(BAD, &format!("{failed}/{all} failed")),
            },
            Column::Duration => Line::of(FAINT, &words::duration(self.duration)),
            Column::Cost => Line::of(PLAIN, &self.spending.dollars()),
            Column::Prompt => prose::flat(PLAIN, self.prompt.as_deref().unwrap_or_default(), MAX_PROMPT_WIDTH)
                .clipped(MAX_PROMPT_WIDTH),
        }
    }

    fn cause(&self, view: &View) -> Option<Line> {
        let Failure { subagent, cause, .. } = self.failure.as_ref()?;
        let name = subagent.as_ref().map(|name| Line::of(BAD.bold(), name)).unwrap_or_default();
        let cause = name.beside(BAD, ": ", Line::flat(BAD, cause, view.width));
        Some(Line::of(BAD, "  ↳ ").then(cause).clipped(view.width))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Column {
    Id,
    Time,
    TimeInYear,
    Agent,
    Project,
    Outcome,
    Subagents,
    Duration,
    Cost,
    Prompt,
}

impl Column {
    fn title(self) -> &'static str {
        match self {
            Self::Id => "RUN",
            Self::Time | Self::TimeInYear => "STARTED",
            Self::Agent => "AGENT",
            Self::Project => "PROJECT",
            Self::Outcome => "OUTCOME",
            Self::Subagents => "SUBAGENTS",
            Self::Duration => "TOOK",
            Self::Cost => "COST",
            Self::Prompt => "PROMPT",
        }
    }
}

/// The columns that have something to show and fit, with their widths.
fn columns(runs: &[Listing], sort: SortKey, view: &View) -> Vec<(Column, usize)> {
    use Column::{Agent, Cost, Duration, Id, Outcome, Project, Prompt, Subagents, Time, TimeInYear};
    let year = |start: Option<_>| start.map(|start| view.local(start, "%Y"));
    let starts = || runs.iter().map(|run| run.start);
    let time = if view.width < MIN_WIDTH_FOR_YEARS && year(starts().min()) == year(starts().max()) {
        TimeInYear
    } else {
        Time
    };
    let has_several_agents = runs.iter().any(|run| run.agent != runs[0].agent);
    let measure = |column: Column| {
        let widest = runs.iter().map(|run| run.cell(column, view).width()).max().filter(|widest| *widest > 0)?;
        Some((column, if column == Prompt { 0 } else { widest.max(column.title().len()) }))
    };
    let all = [Id, time, Agent, Project, Outcome, Subagents, Duration, Cost, Prompt];
    let mut columns: Vec<_> =
        all.into_iter().filter(|column| *column != Agent || has_several_agents).filter_map(measure).collect();
    let sorted_by = match sort {
        SortKey::Duration | SortKey::Longest => Duration,
        SortKey::Count | SortKey::Failed => Subagents,
        SortKey::Cost => Cost,
        _ => Id,
    };
    let prompt = if columns.iter().any(|(column, _)| *column == Prompt) { MIN_PROMPT_WIDTH } else { 0 };
    for (spare, needed) in [
        (Subagents, 3 * prompt / 2),
        (Duration, prompt),
        (Agent, prompt),
        (Cost, prompt / 2),
        (Project, prompt / 2),
        (time, prompt / 2),
    ] {
        if columns.iter().map(|(_, width)| width + GAP).sum::<usize>() + needed > view.width + GAP {
            columns.retain(|(column, _)| *column != spare || spare == sorted_by);
        }
    }
    columns
}

/// A heading, the runs and their total. The lines are made as they are asked for.
pub fn list<'a>(runs: &'a [Listing], sort: SortKey, view: &'a View) -> impl Iterator<Item = Line> + 'a {
    let columns = columns(runs, sort, view);
    let row = move |run: Option<&Listing>| {
        let cells = columns.iter().map(|(column, width)| {
            let cell = run.map_or_else(|| Line::of(FAINT, column.title()), |run| run.cell(*column, view));
            let is_figure = matches!(column, Column::Duration | Column::Cost);
            if is_figure { cell.right_aligned(*width) } else { cell }.padded(width + GAP)
        });
        cells.fold(Line::default(), Line::then).trimmed().clipped(view.width)
    };
    let mut total = Spending::default();
    runs.iter().for_each(|run| total.add(run.spending));
    let cost = Some(total.dollars()).filter(|cost| !cost.is_empty()).map(|cost| format!(", {cost}"));
    let count = counted(runs.len() as u64, "run");
    let legend = if cost.is_some() { total.legend(false, view) } else { Vec::new() };
    let footing = view.remark(&format!("{count}{}. Pick with --run ID, --last or --failed.", cost.unwrap_or_default()));
    let heading = row(None);
    let body = runs.iter().flat_map(move |run| [row(Some(run))].into_iter().chain(run.cause(view)));
    [heading].into_iter().chain(body).chain([Line::default()]).chain(footing).chain(legend)
}
