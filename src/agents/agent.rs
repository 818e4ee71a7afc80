//! All that the rest of the program knows of an agent.

use super::{ALL, Format};
use crate::source::Layout;

pub struct Agent {
    /// The value of `--agent`.
    pub name: &'static str,
    pub formats: &'static [Format],
    pub layout: Option<&'static dyn Layout>,
    pub default_folder: Option<DefaultFolder>,
    pub launch: Option<Launch>,
    /// Its inputs, for the message that says what tailspan reads.
    pub inputs: &'static str,
    /// Tools whose name says no more than that they run a subagent.
    pub spawning_tools: &'static [&'static str],
}

/// Where an agent keeps its logs.
pub struct DefaultFolder {
    /// The agent's own variables for moving it, each with the path below that variable's folder.
    pub variables: &'static [(&'static str, &'static str)],
    pub below_home: &'static str,
}

/// How `exec` gets a full stream from an agent.
pub struct Launch {
    pub program: &'static str,
    /// Variables that are set unless the user has set them.
    pub variables: &'static [(&'static str, &'static str)],
    /// The flags that the stream needs, each in all its spellings.
    pub flags: &'static [&'static [&'static str]],
}

pub fn formats() -> impl Iterator<Item = &'static Format> {
    ALL.iter().flat_map(|agent| agent.formats)
}

pub fn format(name: &str) -> Option<&'static Format> {
    formats().find(|format| format.name == name)
}

pub fn layouts() -> Vec<&'static dyn Layout> {
    ALL.iter().filter_map(|agent| agent.layout).collect()
}

pub fn is_spawning_tool(name: &str) -> bool {
    ALL.iter().any(|agent| agent.spawning_tools.contains(&name))
}

pub fn how_to_produce() -> String {
    let inputs: Vec<&str> = ALL.iter().rev().map(|agent| agent.inputs).collect();
    format!("tailspan reads {}", inputs.join("; "))
}
