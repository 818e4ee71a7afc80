//! Flags, variables and the config file, checked once and turned into what the commands use.

mod cli;
mod delivery;
mod file;
mod filter;
mod help;
mod input_table;
mod layers;
mod setting;
mod standard;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use globset::Glob;
use input_table::InputTable;

pub use cli::{CheckArgs, Command, ExecArgs, ExportArgs, ShowArgs, StatsArgs, StatusArgs, WatchArgs};
use cli::{Common, Selection, StateDir};
pub use filter::{RunFilter, When};
pub use help::command;
pub use layers::{Parsed, parse};

use crate::agents::{self, Agent};
use crate::model::content::{Policy, Redactor};
use crate::model::price::Prices;
use crate::runner::{Labels, Options};
use crate::source::Roots;

/// With no path, only this much of an agent's history is read.
const DEFAULT_SINCE: Duration = Duration::from_secs(24 * 3600);

/// Wrong usage or configuration, which has an exit code of its own.
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

impl From<anyhow::Error> for UsageError {
    fn from(error: anyhow::Error) -> Self {
        Self(format!("{error:#}"))
    }
}

/// The process's variables. An empty one counts as unset.
#[derive(Debug, Default)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    pub fn of_process() -> Self {
        let text =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Self(text.filter(|(_, value)| !value.trim().is_empty()).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The names of the agents whose default folder exists, each with that folder.
    pub fn installed_agents(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        let folders = agents::ALL.iter().filter_map(|agent| Some((agent.name, self.folder_of(agent)?)));
        folders.filter(|(_, folder)| folder.exists())
    }

    fn folder_of(&self, agent: &Agent) -> Option<PathBuf> {
        let folder = agent.default_folder.as_ref()?;
        let moved = folder
            .variables
            .iter()
            .find_map(|(name, below)| Some(Path::new(self.get(name)?).join(below).components().collect()));
        moved.or_else(|| Some(self.home()?.join(folder.below_home)))
    }

    fn home(&self) -> Option<PathBuf> {
        self.get("HOME").map(PathBuf::from).or_else(std::env::home_dir)
    }
}

impl Common {
    pub fn filters_content(&self) -> bool {
        self.content.is_some() || !self.redact.is_empty()
    }

    /// What the runner needs, for a command that reads no files.
    pub fn options(&self, environment: &Environment) -> Result<Options, UsageError> {
        let variables = environment.0.iter().map(|(name, value)| (&**name, &**value));
        let redactor = if self.no_redact {
            Redactor::default()
        } else {
            Redactor::new(variables, self.redact.clone())
                .map_err(|_| UsageError("the secret variables are too large to redact".into()))?
        };
        Ok(Options {
            policy: Policy { kinds: self.content.unwrap_or_default(), redactor },
            prices: Prices::new(&self.prices).map_err(|why| UsageError(format!("prices: {why}")))?,
            format: self.format,
            ..Options::default()
        })
    }
}

/// What a command reads.
pub struct Input {
    pub paths: Vec<PathBuf>,
    pub roots: Roots,
    pub options: Options,
}

impl Selection {
    fn agents(&self) -> Vec<&'static Agent> {
        let is_named = |agent: &&Agent| self.agent.iter().any(|name| name == agent.name || name == "all");
        agents::ALL.iter().copied().filter(is_named).collect()
    }

    pub fn labelled_paths(&self, environment: &Environment) -> Vec<PathBuf> {
        self.input.iter().flat_map(|table| table.paths(environment)).collect()
    }

    /// The folders to read when no path is named: those of `--agent`, or else the default agent's.
    fn default_paths(&self, environment: &Environment) -> Result<Vec<PathBuf>, UsageError> {
        let agents = if self.agent.is_empty() { vec![agents::DEFAULT] } else { self.agents() };
        let paths: Vec<PathBuf> = agents.iter().filter_map(|agent| environment.folder_of(agent)).collect();
        let problem = "there is no home directory to find logs in, or the agent has no folder of its own; name a path";
        if paths.is_empty() { Err(UsageError(problem.into())) } else { Ok(paths) }
    }

    /// For a command that only looks: with no path, it reads the folder of every agent that has one here.
    pub fn input_to_view(
        &self,
        paths: &[PathBuf],
        common: &Common,
        environment: &Environment,
    ) -> Result<Input, UsageError> {
        let wanted = self.agents();
        let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|agent| agent.name == name);
        let found = environment.installed_agents().filter(|(name, _)| is_wanted(name)).map(|(_, folder)| folder);
        let found: Vec<PathBuf> = found.filter(|_| paths.is_empty() && self.input.is_empty()).collect();
        if found.is_empty() {
            if paths.is_empty() && self.input.is_empty() && environment.installed_agents().next().is_none() {
                tracing::info!("looked in the default folder of every agent, and none of them exists");
            }
            return self.input(paths, &[], common, environment);
        }
        Self { since: self.since.or(Some(When::Ago(DEFAULT_SINCE))), ..self.clone() }.input(
            &found,
            &[],
            common,
            environment,
        )
    }

    /// `own` is what the command itself writes.
    pub fn input(
        &self,
        paths: &[PathBuf],
        own: &[&Path],
        common: &Common,
        environment: &Environment,
    ) -> Result<Input, UsageError> {
        let rule =
            |table: &InputTable| Ok((Roots::new(&table.paths(environment), &[], &[])?, table.attributes.clone()));
        let labels = Labels(self.input.iter().map(rule).collect::<anyhow::Result<_>>()?);
        let (paths, since) = if paths.is_empty() && !self.input.is_empty() {
            (self.labelled_paths(environment), self.since)
        } else if paths.is_empty() {
            (self.default_paths(environment)?, self.since.or(Some(When::Ago(DEFAULT_SINCE))))
        } else {
            (paths.to_vec(), self.since)
        };
        let since = since.map(When::time).unwrap_or_default();
        let files: Vec<PathBuf> = paths.iter().filter(|path| !crate::source::pipe::is_pipe(path)).cloned().collect();
        let excluded = self.exclude.iter().map(|glob| plain(glob, environment)).collect::<Result<Vec<_>, _>>()?;
        Ok(Input {
            roots: Roots::new(&files, &excluded, own)?.with_layouts(agents::layouts()),
            paths,
            options: Options { since, labels, agents: self.agents(), ..common.options(environment)? },
        })
    }
}

/// A pattern as paths are compared with it: `~` expanded, and with no `./` or final `/`.
fn plain(glob: &Glob, environment: &Environment) -> Result<Glob, UsageError> {
    let path = PathBuf::from(layers::from_home(glob.glob(), environment));
    let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    Glob::new(&path.to_string_lossy()).map_err(|error| UsageError(format!("--exclude: {error}")))
}

impl StateDir {
    pub fn path(&self, environment: &Environment) -> PathBuf {
        self.state_dir.clone().unwrap_or_else(|| default_state_dir(environment))
    }
}

fn default_state_dir(environment: &Environment) -> PathBuf {
    let under_home = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/state" };
    let base =
        environment.get("XDG_STATE_HOME").map(PathBuf::from).or_else(|| Some(environment.home()?.join(under_home)));
    base.unwrap_or_default().join("tailspan")
}
