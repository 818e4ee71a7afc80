//! `tailspan check`: what `watch` would do with the same settings, without doing it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use super::watch;
use crate::config::{CheckArgs, Environment, UsageError};
use crate::export::{DeadLetterFile, Destinations, ExportRuntime, FailureKind};
use crate::log::{counted, printable};
use crate::model::content::Policy;
use crate::runner::{Next, Options, Runner};
use crate::store::Store;

const MAX_FILES_LISTED: usize = 10;

pub fn run(CheckArgs { watch: arguments }: &CheckArgs, environment: &Environment) -> anyhow::Result<ExitCode> {
    let state = arguments.state.path(environment);
    let input = watch::input(arguments, &state, environment)?;
    let destinations = arguments.delivery.destinations(environment)?;
    arguments.delivery.batcher(&arguments.common, false, environment)?;
    // The output file is not opened, since that would create it.
    let output = destinations.output.clone();
    let destinations = Destinations { output: None, ..destinations };
    let runtime =
        ExportRuntime::start(&destinations, DeadLetterFile::set_aside(&state), false).map_err(UsageError::from)?;

    let say = |topic: &str, finding: &str| writeln!(io::stdout(), "{topic:15}{}", printable(finding));
    let mut sound = true;
    say("configuration:", &format!("ok; content: {}", input.options.policy))?;
    for (agent, folder) in environment.installed_agents() {
        let advice = if input.paths.contains(&folder) { "" } else { "; not read, unless --agent or a path names it" };
        say("agent:", &format!("{agent}: {}{advice}", folder.display()))?;
    }
    for path in input.roots.missing() {
        say("input:", &format!("{} does not exist yet; watch would wait for it", path.display()))?;
    }
    let policy = Policy { kinds: "none".parse().map_err(anyhow::Error::msg)?, ..Policy::default() };
    let options = Options { policy, ..input.options };
    let mut runner = Runner::new(input.roots, options, Store::temporary()?)?;
    runner.scan();
    let mut by_format: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (path, format) in runner.survey() {
        by_format.entry(format).or_default().push(path.display().to_string());
    }
    if by_format.is_empty() {
        say("input:", "no files yet")?;
    }
    for (format, paths) in by_format {
        say("input:", &format!("{}: {format}", counted(paths.len() as u64, "file")))?;
        paths.iter().take(MAX_FILES_LISTED).try_for_each(|path| say("", &format!("  {path}")))?;
    }
    for finding in unknown_kinds(&mut runner)? {
        say("unknown:", &finding)?;
    }
    sound &= runner.engine.stats.unreadable == 0;

    let (is_sound, findings) =
        state_findings(&state).unwrap_or_else(|error| (false, vec![("state:", format!("{error:#}"))]));
    sound &= is_sound;
    findings.iter().try_for_each(|(topic, finding)| say(topic, finding))?;
    if let Some(output) = output {
        let has_folder = output.parent().is_none_or(|folder| folder.as_os_str().is_empty() || folder.is_dir());
        sound &= has_folder;
        say(
            "output:",
            &format!("{}: {}", output.display(), if has_folder { "ok" } else { "its folder does not exist" }),
        )?;
    }
    if let Some(endpoint) = &destinations.endpoint {
        let reply = runtime.try_endpoint();
        sound &= reply.is_ok();
        let finding = match reply {
            Ok(()) => "ok".to_owned(),
            Err(failure) if matches!(failure.kind, FailureKind::Transient { .. } | FailureKind::TimedOut) => {
                format!("{}. Start a receiver there, or name another with --endpoint", failure.why)
            }
            Err(failure) => failure.why,
        };
        say("endpoint:", &format!("{}: {finding}", endpoint.shown()))?;
    }
    if destinations.webhook.is_some() {
        say("alerts:", "a webhook is set; it was not tried, since that would alert someone")?;
    }
    Ok(if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Whether the state is sound, and what there is to say of it by topic.
fn state_findings(folder: &Path) -> anyhow::Result<(bool, Vec<(&'static str, String)>)> {
    let state = |finding: &str| ("state:", format!("{}: {finding}", folder.display()));
    let Some(store) = Store::dry_run(folder)? else { return Ok((true, vec![state("none yet")])) };
    let (damage, outbox) = (store.find_damage()?, store.damaged_rows()?);
    let mut findings = vec![match damage.len() as u64 {
        0 => state("ok"),
        count => {
            state(&format!("{}; such a row is kept for 30 days, and the others go on", counted(count, "damaged row")))
        }
    }];
    findings.extend(damage.iter().take(MAX_FILES_LISTED).map(|report| ("", format!("  {report}"))));
    if let Some(first) = outbox.first() {
        let rows = counted(outbox.len() as u64, "damaged row");
        findings
            .push(("outbox:", format!("{rows}, from row {first}; such a row is kept, and the others are delivered")));
    }
    Ok((damage.is_empty() && outbox.is_empty(), findings))
}

/// Reads all input, for the kinds of line and block that no reader knows.
fn unknown_kinds(runner: &mut Runner) -> anyhow::Result<Vec<String>> {
    runner.expect_no_more();
    runner.run(Next::Read, |runner, _| {
        runner.take_finished();
        runner.evict_idle().map(|()| Next::Read)
    })?;
    let findings = runner.engine.stats.unknown_kinds.iter().map(|((format, unit, kind), unknown)| {
        let versions: Vec<&str> = unknown.versions.iter().map(|version| &**version).collect();
        let versions = if versions.is_empty() { "not stated".into() } else { versions.join(", ") };
        format!("{format}: {} of the kind {kind}; agent version {versions}", counted(unknown.count, unit))
    });
    Ok(findings.collect())
}
