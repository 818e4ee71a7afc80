//! Where transcripts keep their files.

use std::path::{Path, PathBuf};

use super::line::Line;
use crate::agents::Placement;
use crate::model::attribute::name;
use crate::source::{Layout, file_name, folders_above};

const TEAM_PREFIX: &str = "session-";

/// What a file is, going by its path alone.
#[derive(Debug, PartialEq, Eq)]
pub enum FileKind<'a> {
    /// `<session>.jsonl`
    Session {
        id: &'a str,
    },
    /// `agent-<id>.jsonl`, under `<session>/subagents/` or, in older versions, beside its session's file.
    Subagent {
        id: &'a str,
        project: &'a Path,
        session: Option<&'a str>,
    },
    /// A meta file, a stored tool result, a workflow's journal or a side call: none is a conversation.
    Auxiliary,
    Other,
}

impl<'a> FileKind<'a> {
    pub fn of(path: &'a Path) -> Self {
        let (name, folder) = (file_name(path), folders_above(path).next().unwrap_or(path));
        if name.ends_with(".meta.json") || matches!(file_name(folder), "tool-results" | "model-calls") {
            return Self::Auxiliary;
        }
        if name == "journal.jsonl" && workflow_of(path).is_some() {
            return Self::Auxiliary;
        }
        let Some(stem) = name.strip_suffix(".jsonl") else { return Self::Other };
        let Some(id) = stem.strip_prefix("agent-") else {
            return if is_uuid(stem) { Self::Session { id: stem } } else { Self::Other };
        };
        if ["acompact-", "aprompt_suggestion-"].iter().any(|side_call| id.starts_with(side_call)) {
            return Self::Auxiliary;
        }
        let mut above = folders_above(path);
        let session = above.by_ref().take(3).find(|folder| file_name(folder) == "subagents").and_then(|_| above.next());
        let project = session.and_then(|_| above.next()).unwrap_or(folder);
        Self::Subagent { id, project, session: session.map(file_name).filter(|name| is_uuid(name)) }
    }
}

pub struct Transcripts;

impl Layout for Transcripts {
    fn is_auxiliary(&self, path: &Path) -> bool {
        FileKind::of(path) == FileKind::Auxiliary
    }

    fn sidecar(&self, child: &Path) -> Option<PathBuf> {
        self.may_be_child(child).then(|| child.with_extension("meta.json"))
    }

    fn shared_folder(&self, main: &Path) -> Option<(PathBuf, usize)> {
        let project = main.parent().filter(|_| matches!(FileKind::of(main), FileKind::Session { .. }))?;
        Some((project.into(), 0))
    }

    fn may_be_child(&self, path: &Path) -> bool {
        matches!(FileKind::of(path), FileKind::Subagent { .. })
    }

    /// A session's file may have been renamed together with its folder, so its name need not be an id.
    fn own_folder(&self, main: &Path) -> Option<PathBuf> {
        let may_be_session = main.extension().is_some_and(|end| end == "jsonl") && !self.may_be_child(main);
        may_be_session.then(|| main.with_extension("").join("subagents"))
    }

    fn main_of_child(&self, child: &Path) -> Option<PathBuf> {
        let FileKind::Subagent { project, session: Some(session), .. } = FileKind::of(child) else { return None };
        Some(project.join([session, ".jsonl"].concat()))
    }

    fn main_of_folder(&self, folder: &Path) -> Option<PathBuf> {
        let mut folders = [folder].into_iter().chain(folders_above(folder)).take(4);
        Some(folders.find(|folder| is_uuid(file_name(folder)))?.with_extension("jsonl"))
    }
}

pub fn place(path: &Path, line: &Line) -> Option<Placement> {
    let kind = FileKind::of(path);
    if let FileKind::Subagent { id, project, session } = kind {
        let is_subagents = line.is_sidechain.is_set() || line.agent_id.is_some();
        if let Some(session) = session.or(line.transcript_session.get().filter(|_| is_subagents)) {
            let (parent, folder) = (Some(name(session)), Some(project.into()));
            return Some(Placement { id: name(id), parent, folder, ..Placement::default() });
        }
    }
    // A teammate in a pane of its own has a session of its own, and its team is named after the lead's.
    if let (FileKind::Session { id: session }, Some(team), Some(teammate)) =
        (&kind, line.team.get(), line.teammate.get())
        && team.starts_with(TEAM_PREFIX)
        && team != team_of(session)
        && line.uuid.is_some()
    {
        let (id, parent) = (name(&format!("{teammate}@{team}")), Some(name(team)));
        return Some(Placement { id, parent, alias: Some(name(session)), ..Placement::default() });
    }
    line.message()?;
    // A fork opens with its original's first message.
    let (id, fork_group) = match kind {
        FileKind::Session { id } => (id, line.uuid.name()),
        _ => (line.transcript_session.text(), None),
    };
    Some(Placement { id: name(id), alias: Some(name(&team_of(id))), fork_group, ..Placement::default() })
}

fn team_of(session: &str) -> String {
    format!("{TEAM_PREFIX}{session:.8}")
}

/// The id of the workflow that a subagent's file belongs to.
pub fn workflow_of(child: &Path) -> Option<&str> {
    let mut names = folders_above(child).map(file_name);
    names.next().filter(|_| names.take(2).eq(["workflows", "subagents"]))
}

fn is_uuid(text: &str) -> bool {
    text.len() == 36 && memchr::memchr_iter(b'-', text.as_bytes()).eq([8, 13, 18, 23])
}
