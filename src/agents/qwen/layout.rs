//! Where Qwen Code keeps its logs: `<project>/chats/<session>.jsonl`, and
//! `<project>/subagents/<session>/agent-<id>.jsonl` with a `.meta.json` for each subagent at any depth.

use std::path::{Path, PathBuf};

use super::line::Entry;
use crate::agents::Placement;
use crate::source::{Layout, file_name, folders_above};

pub struct Projects;

impl Layout for Projects {
    fn is_auxiliary(&self, path: &Path) -> bool {
        let is_among_logs = self.main_of_child(path).is_some() || project_of(path, "chats").is_some();
        is_among_logs && [".stream", ".meta.json", ".runtime.json"].iter().any(|end| file_name(path).ends_with(end))
    }

    fn sidecar(&self, child: &Path) -> Option<PathBuf> {
        self.may_be_child(child).then(|| child.with_extension("meta.json"))
    }

    fn may_be_child(&self, path: &Path) -> bool {
        self.main_of_child(path).is_some()
    }

    fn own_folder(&self, main: &Path) -> Option<PathBuf> {
        let session = file_name(main).strip_suffix(".jsonl").filter(|session| is_session_id(session))?;
        Some(project_of(main, "chats")?.join("subagents").join(session))
    }

    fn main_of_child(&self, child: &Path) -> Option<PathBuf> {
        self.main_of_folder(folders_above(child).next().filter(|_| file_name(child).starts_with("agent-"))?)
    }

    fn main_of_folder(&self, folder: &Path) -> Option<PathBuf> {
        let project = project_of(folder, "subagents").filter(|_| is_session_id(file_name(folder)))?;
        Some(project.join("chats").join(file_name(folder)).with_extension("jsonl"))
    }
}

pub fn place(path: &Path, line: &Entry) -> Option<Placement> {
    let session = line.session_id.name()?;
    let Some(id) = line.agent_id.name() else {
        // A fork opens with its original's first line.
        return Some(Placement { id: session, fork_group: line.uuid.name(), ..Placement::default() });
    };
    let folder = Projects.main_of_child(path).and_then(|main| main.parent().map(Into::into));
    Some(Placement { id, parent: Some(session), folder, ..Placement::default() })
}

/// The folder above `path`'s own, if that has this name.
fn project_of<'a>(path: &'a Path, folder: &str) -> Option<&'a Path> {
    let mut above = folders_above(path);
    above.next().filter(|parent| file_name(parent) == folder).and(above.next())
}

fn is_session_id(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}
