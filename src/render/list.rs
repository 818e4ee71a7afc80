//! Many runs, one to a line.

use std::time::Duration;

use super::line::Line;
use super::outline::{Outline, State};
use super::palette::{BAD, FAINT, NOTICE, PLAIN, STRONG};
use super::{View, prose, words};
use crate::model::attribute::Attribute;
use crate::model::span::EventName;
use crate::model::time::Time;

const MAX_PROJECT_WIDTH: usize = 20;
const MAX_PROMPT_WIDTH: usize = 120;
/// Columns are left out until the prompt has this much.
const MIN_PROMPT_WIDTH: usize = 20;
const MIN_WIDTH_FOR_YEARS: usize = 100;
const GAP: usize = 2;

/// All that is kept of a run for its line.
pub struct Listing {
    pub trace: u128,
    pub start: Time,
    pub cut_off_at: Option<Time>,
    duration: Duration,
    state: State,
    project: String,
    prompt: String,
    /// A stream does not repeat its prompt, so the agent's first words stand in.
    is_reply: bool,
    subagents: usize,
    failed_subagents: usize,
}

impl Listing {
    pub fn of(outline: &Outline) -> Self {
        let root = outline.root();
        let reply = root
            .events
            .iter()
            .filter(|event| event.name == EventName::Text)
            .find_map(|event| event.attributes.text(Attribute::Content));
        let prompt = root.span.summary().or(reply).unwrap_or_default();
        Self {
            trace: root.span.trace,
            start: root.span.start,
            cut_off_at: outline.cut_off_at(),
            duration: root.duration(),
            state: root.state,
            project: root.span.attributes.text(Attribute::Project).unwrap_or_default().to_owned(),
            prompt: prompt.chars().take(MAX_PROMPT_WIDTH + 1).collect(),
            is_reply: root.span.summary().is_none() && reply.is_some(),
            subagents: outline.subagents().count(),
            failed_subagents: outline.subagents().filter(|agent| agent.state.is_failure()).count(),
        }
    }

    fn cell(&self, column: Column, view: &View) -> Line {
        match column {
            Column::Id => Line::of(NOTICE, &words::short_id(self.trace)),
            Column::Time => Line::of(FAINT, &view.local(self.start, "%Y-%m-%d %H:%M")),
            Column::TimeInYear => Line::of(FAINT, &view.local(self.start, "%b %d %H:%M")),
            Column::Project => Line::of(STRONG, &self.project).clipped(MAX_PROJECT_WIDTH.min(view.width / 6)),
            Column::Outcome => Line::of(self.state.style(), &format!("{} {}", self.state.mark(), self.state.word())),
            Column::Subagents => match (self.subagents, self.failed_subagents) {
                (0, _) => Line::default(),
                (all, 0) => Line::of(PLAIN, &all.to_string()),
                (all, failed) => Line::of(BAD, &format!("{failed}/{all} failed")),
            },
            Column::Duration => Line::of(FAINT, &words::duration(self.duration)).right_aligned(6),
            Column::Prompt => Line::of(FAINT, if self.is_reply { "» " } else { "" })
                .then(prose::flat(PLAIN, &self.prompt, MAX_PROMPT_WIDTH))
                .clipped(MAX_PROMPT_WIDTH),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Column {
    Id,
    Time,
    TimeInYear,
    Project,
    Outcome,
    Subagents,
    Duration,
    Prompt,
}

const COLUMNS: [(Column, &str); 7] = [
    (Column::Id, "RUN"),
    (Column::Time, "STARTED"),
    (Column::Project, "PROJECT"),
    (Column::Outcome, "OUTCOME"),
    (Column::Subagents, "SUBAGENTS"),
    (Column::Duration, "  TOOK"),
    (Column::Prompt, "PROMPT"),
];

/// A heading and a line for each run, made as they are asked for.
pub fn list<'a>(runs: &'a [Listing], view: &'a View) -> impl Iterator<Item = Line> + 'a {
    let measure = |(column, title): (Column, &'static str)| {
        let widest = runs.iter().map(|run| run.cell(column, view).width()).max().filter(|widest| *widest > 0)?;
        Some((column, title, if column == Column::Prompt { 0 } else { widest.max(title.len()) + GAP }))
    };
    let year = |run: Option<&Listing>| run.map(|run| view.local(run.start, "%Y"));
    let omits_year = view.width < MIN_WIDTH_FOR_YEARS && year(runs.first()) == year(runs.last());
    let time = if omits_year { Column::TimeInYear } else { Column::Time };
    let columns = COLUMNS.map(|(column, title)| (if column == Column::Time { time } else { column }, title));
    let mut columns: Vec<(Column, &str, usize)> = columns.into_iter().filter_map(measure).collect();
    for (spare, needed) in [
        (Column::Duration, 2 * MIN_PROMPT_WIDTH),
        (Column::Project, MIN_PROMPT_WIDTH / 2),
        (time, MIN_PROMPT_WIDTH / 2),
    ] {
        if columns.iter().map(|(.., width)| width).sum::<usize>() + needed > view.width {
            columns.retain(|(column, ..)| *column != spare);
        }
    }
    [None].into_iter().chain(runs.iter().map(Some)).map(move |run| {
        let cells = columns.iter().map(|(column, title, width)| {
            run.map_or_else(|| Line::of(FAINT, title), |run| run.cell(*column, view)).padded(*width)
        });
        cells.fold(Line::default(), Line::then).clipped(view.width)
    })
}
