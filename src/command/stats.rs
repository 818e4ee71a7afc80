//! `tailspan stats`: counts, failures, time, tokens and cost of many runs.

use std::process::ExitCode;

use super::runs;
use super::show::Screen;
use crate::config::{Environment, StatsArgs};
use crate::model::content::Kinds;
use crate::model::span::Span;
use crate::render::{Grouping, Outline, Stats};

pub fn run(arguments: &StatsArgs, environment: &Environment) -> anyhow::Result<ExitCode> {
    let mut input = arguments.selection.input_to_view(&arguments.paths, &arguments.common, environment)?;
    let since = arguments.selection.since.map(|since| since.time()).unwrap_or_default();
    (input.options.since, input.options.omits_events) = (since, true);
    // Words take time to redact, so the least is read that still gives what is printed. Any kind gives the project.
    let needed = match arguments.by {
        Grouping::Project => "errors",
        Grouping::Tool if !arguments.json => "prompts,tool-input",
        _ => "none",
    };
    if let Some(needed) = needed.parse::<Kinds>().ok().filter(|needed| input.options.policy.kinds.covers(*needed)) {
        input.options.policy.kinds = needed;
    }

    let mut screen = Screen::new(environment);
    let view = screen.view();
    let mut stats = Stats::new(arguments.by, view.zone.clone());
    let tally = runs::read(
        input,
        &arguments.filter,
        |root: &Span| root.start >= since,
        |spans| {
            Outline::finished(&spans).inspect(|run| stats.add(run));
        },
    )?;
    if !tally.check(&arguments.filter) {
        return Ok(ExitCode::FAILURE);
    }
    if arguments.json {
        screen.print_json(&stats.json(arguments.sort))?;
    } else if tally.candidates == 0 || arguments.filter.failed && stats.runs == 0 {
        screen.print(view.remark(&tally.nothing_picked()))?;
    } else {
        screen.print(stats.table(arguments.sort, &view))?;
    }
    Ok(if tally.all_read { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
