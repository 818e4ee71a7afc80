//! `tailspan status`: what a state directory holds.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;

use crate::config::{Environment, StatusArgs};
use crate::export::{DeadLetterFile, ExporterKind, Signal};
use crate::log::{counted, printable, printable_json, shell_word};
use crate::model::attribute::Attribute;
use crate::model::span::TOOL_NAME;
use crate::model::time::Time;
use crate::source::Role;
use crate::store::{self, LAST_ERROR, LAST_ERROR_TIME, Store};
use crate::trace::Activity;

const MAX_FILES_LISTED: usize = 10;
const MAX_RUNS_LISTED: usize = 20;

#[derive(Debug, Default, Serialize)]
struct Status {
    state_dir: String,
    running: bool,
    files: Vec<FileStatus>,
    unread_bytes: u64,
    open_runs: usize,
    open_subagents: usize,
    /// The open runs, the oldest first.
    runs: Vec<RunStatus>,
    outbox_spans: u64,
    outbox_bytes: u64,
    outbox_alerts: u64,
    set_aside_spans: u64,
    set_aside_alerts: u64,
    undelivered_files: u64,
    damaged_rows: usize,
    last_error: Option<String>,
    last_error_time: Option<String>,
}

#[derive(Debug, Serialize)]
struct FileStatus {
    path: String,
    format: Option<String>,
    read_bytes: u64,
    unread_bytes: u64,
}

#[derive(Debug, Serialize)]
struct RunStatus {
    trace_id: String,
    age_seconds: u64,
    silent_seconds: u64,
    project: Option<String>,
    agent_type: String,
    tool: Option<String>,
}

impl RunStatus {
    fn new(Activity { run_start, agent, .. }: Activity, last_write: Time, now: Time) -> Self {
        Self {
            trace_id: format!("{:032x}", agent.trace),
            age_seconds: now.since(run_start).as_secs(),
            silent_seconds: now.since(last_write).as_secs(),
            project: agent.context.text(Attribute::Project).map(Into::into),
            agent_type: agent.subject.to_string(),
            tool: agent.context.text(TOOL_NAME).map(Into::into),
        }
    }

    fn line(&self) -> String {
        let [age, silence] =
            [self.age_seconds, self.silent_seconds].map(Duration::from_secs).map(humantime::format_duration);
        let project = self.project.as_ref().map(|project| format!(" {project}")).unwrap_or_default();
        let tool = self.tool.as_ref().map(|tool| format!(" in {tool}")).unwrap_or_default();
        format!("  {:.8}{project}: {age} old, {}{tool}, silent for {silence}", self.trace_id, self.agent_type)
    }
}

pub fn run(arguments: &StatusArgs, environment: &Environment) -> anyhow::Result<ExitCode> {
    let folder = arguments.state.path(environment);
    let set_aside = DeadLetterFile::set_aside(&folder);
    let mut status = Status {
        state_dir: folder.display().to_string(),
        running: store::is_in_use(&folder),
        set_aside_spans: count_lines(&set_aside.path(Signal::Spans)),
        set_aside_alerts: count_lines(&set_aside.path(Signal::Alerts)),
        undelivered_files: fs::read_dir(DeadLetterFile::undelivered_folder(&folder))
            .map_or(0, |files| files.count() as u64),
        ..Status::default()
    };
    match Store::inspect(&folder)? {
        Some(store) => status.read(&store).map_err(|error| store::explain(error, &folder))?,
        None if status.running || status.undelivered_files > 0 => {}
        None => anyhow::bail!(
            "there is no state in {}; `tailspan watch` makes it, or name another with --state-dir",
            folder.display()
        ),
    }
    let text = if arguments.json {
        printable_json(&serde_json::to_string_pretty(&status)?)
    } else {
        status.lines(&set_aside, DeadLetterFile::undelivered_folder(&folder)).join("\n")
    };
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

/// Each line of a set-aside file holds one span or alert.
fn count_lines(path: &Path) -> u64 {
    File::open(path).map_or(0, |file| BufReader::new(file).split(b'\n').map_while(Result::ok).count() as u64)
}

impl Status {
    fn read(&mut self, store: &Store) -> anyhow::Result<()> {
        store.each_file(|_, file| {
            let is_followed = file.role != Role::Foreign && file.missing_since.is_none() && !file.passed_over;
            if let Some(metadata) = fs::metadata(&file.path).ok().filter(|_| is_followed) {
                // A database is read by its rows, so no bytes are owed.
                let read_bytes = if file.role == Role::Database { metadata.len() } else { file.position.offset };
                self.files.push(FileStatus {
                    path: file.path.display().to_string(),
                    format: file.decoder.format.map(|format| format.to_string()),
                    read_bytes,
                    unread_bytes: metadata.len().saturating_sub(read_bytes),
                });
            }
        })?;
        self.files.sort_by(|a, b| (b.unread_bytes, &a.path).cmp(&(a.unread_bytes, &b.path)));
        self.unread_bytes = self.files.iter().map(|file| file.unread_bytes).sum();
        for conversation in store.open_conversations()?.values() {
            self.open_runs += conversation.tree.open_runs().max(usize::from(conversation.is_waiting_for_time()));
            self.open_subagents += conversation.tree.open_subagents().count();
            let activities = conversation.tree.activities(conversation.format.is_headless()).into_iter();
            self.runs.extend(activities.map(|activity| RunStatus::new(activity, conversation.last_write, Time::now())));
        }
        self.runs.sort_by_key(|run| Reverse(run.age_seconds));
        let (endpoint, output) = (store.backlog(ExporterKind::Endpoint)?, store.backlog(ExporterKind::Output)?);
        (self.outbox_spans, self.outbox_bytes) = (endpoint.0.max(output.0), endpoint.1 + output.1);
        self.outbox_alerts = store.backlog(ExporterKind::Webhook)?.0;
        self.damaged_rows = store.known_damage()?.len();
        (self.last_error, self.last_error_time) = (store.note(LAST_ERROR)?, store.note(LAST_ERROR_TIME)?);
        Ok(())
    }

    fn lines(&self, set_aside: &DeadLetterFile, undelivered: PathBuf) -> Vec<String> {
        let resend = |count: u64, files: String| {
            if count > 0 { format!("; to send: tailspan export {files}") } else { String::new() }
        };
        let error =
            self.last_error.as_ref().zip(self.last_error_time.as_ref()).map(|(error, time)| format!("{time} {error}"));
        let mut lines = vec![
            format!("state:        {}", self.state_dir),
            format!("daemon:       {}", if self.running { "running" } else { "not running" }),
            format!("files:        {}", self.files.len()),
        ];
        for file in self.files.iter().take(MAX_FILES_LISTED) {
            lines.push(format!(
                "  {} ({}): {} bytes read, {} unread",
                file.path,
                file.format.as_deref().unwrap_or("no events yet"),
                file.read_bytes,
                file.unread_bytes
            ));
        }
        lines.extend(
            self.files
                .len()
                .checked_sub(MAX_FILES_LISTED + 1)
                .map(|more| format!("  and {} more; --json lists them all", more + 1)),
        );
        lines.extend([
            format!("unread bytes: {}", self.unread_bytes),
            format!(
                "open runs:    {}, with {} at work",
                self.open_runs,
                counted(self.open_subagents as u64, "subagent")
            ),
        ]);
        lines.extend(self.runs.iter().take(MAX_RUNS_LISTED).map(RunStatus::line));
        let unlisted = self.runs.len().saturating_sub(MAX_RUNS_LISTED);
        lines.extend((unlisted > 0).then(|| format!("  and {unlisted} more; --json lists them all")));
        lines.extend([
            format!(
                "outbox:       {} ({} bytes), {}",
                counted(self.outbox_spans, "span"),
                self.outbox_bytes,
                counted(self.outbox_alerts, "alert")
            ),
            format!(
                "set aside:    {}{}",
                counted(self.set_aside_spans, "span"),
                resend(self.set_aside_spans, shell_word(&set_aside.path(Signal::Spans)))
            ),
        ]);
        lines.extend((self.set_aside_alerts > 0).then(|| {
            let files = shell_word(&set_aside.path(Signal::Alerts)) + " --alert-webhook URL";
            format!("              {}{}", counted(self.set_aside_alerts, "alert"), resend(self.set_aside_alerts, files))
        }));
        lines.extend([
            format!(
                "left by exec: {}{}",
                counted(self.undelivered_files, "file"),
                resend(self.undelivered_files, shell_word(&undelivered) + "/*")
            ),
            format!("last error:   {}", error.as_deref().unwrap_or("none")),
        ]);
        if self.damaged_rows > 0 {
            let rows = counted(self.damaged_rows as u64, "row");
            lines.push(format!("damaged:      {rows}; `tailspan check` lists them"));
        }
        lines.iter().map(|line| printable(line)).collect()
    }
}
