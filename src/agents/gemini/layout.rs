//! Where Gemini CLI keeps its logs: `<project>/chats/session-*.jsonl`, and `<project>/chats/<session>/<agent>.jsonl`
//! for each subagent.

use std::path::{Path, PathBuf};

use super::line::Entry;
use crate::agents::Placement;
use crate::model::attribute::name;
use crate::source::{Layout, file_name, folders_above};

pub struct Chats;

impl Layout for Chats {
    /// A project's folder also holds checkpoints, tool output and a history of prompts.
    fn is_auxiliary(&self, path: &Path) -> bool {
        let mut folders = folders_above(path).take(6).take_while(|folder| file_name(folder) != "chats");
        file_name(path) == ".project_root"
            || folders.any(|folder| file_name(folder) == "tmp" && folder.ends_with(".gemini/tmp"))
    }

    /// A main file's name has only the start of the id that names its children's folder.
    fn shared_folder(&self, main: &Path) -> Option<(PathBuf, usize)> {
        let chats = main.parent().filter(|folder| folder.ends_with("chats"))?;
        file_name(main).starts_with("session-").then(|| (chats.into(), 1))
    }

    fn may_be_child(&self, path: &Path) -> bool {
        folders_above(path).nth(1).is_some_and(|folder| file_name(folder) == "chats")
    }
}

pub fn place(path: &Path, header: &Entry) -> Option<Placement> {
    let id = header.session_id.name()?;
    let session = path.parent().filter(|folder| header.role.text() == "subagent" && !folder.ends_with("chats"));
    let (parent, folder) = (session.map(file_name).map(name), session.and_then(Path::parent).map(Into::into));
    Some(Placement { id, parent, folder, ..Placement::default() })
}

/// The name of a main file's project. Older versions use a hash, which says nothing.
pub fn project(main: &Path) -> Option<&str> {
    let project = main.parent().filter(|folder| folder.ends_with("chats"))?.parent()?;
    Some(file_name(project)).filter(|name| name.len() != 64)
}
