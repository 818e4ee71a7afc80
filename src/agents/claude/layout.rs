//! Where transcripts keep their files, and what a subagent's file says of the call that it belongs to.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::calls::fingerprint;
use crate::agents::lenient::{Flag, Str};
use crate::agents::{Format, Record};
use crate::model::attribute::Name;
use crate::model::content::{Kind, Policy, Text};
use crate::model::time::Time;

/// What a file is, going by its path alone.
#[derive(Debug, PartialEq, Eq)]
pub enum Layout<'a> {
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
    /// A meta file, a stored tool result or a side call: none is a conversation.
    Aside,
    Other,
}

impl<'a> Layout<'a> {
    /// The format of the files that are laid out so.
    pub const FORMAT: Format = Format::ClaudeTranscript;

    pub fn of(path: &'a Path) -> Self {
        let name_of = |path: &'a Path| path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let (name, folder) = (name_of(path), path.parent().unwrap_or(path));
        if name.ends_with(".meta.json") || name_of(folder) == "tool-results" {
            return Self::Aside;
        }
        let Some(stem) = name.strip_suffix(".jsonl") else { return Self::Other };
        let Some(id) = stem.strip_prefix("agent-") else {
            return if is_uuid(stem) { Self::Session { id: stem } } else { Self::Other };
        };
        if ["acompact-", "aprompt_suggestion-"].iter().any(|side_call| id.starts_with(side_call)) {
            return Self::Aside;
        }
        let session = folder.ancestors().take(3).find(|folder| name_of(folder) == "subagents").and_then(Path::parent);
        let project = session.and_then(Path::parent).unwrap_or(folder);
        Self::Subagent { id, project, session: session.map(name_of).filter(|name| is_uuid(name)) }
    }

    /// A session's file may have been renamed, so the name does not settle it.
    pub fn may_have_subagents(path: &Path) -> bool {
        matches!(Layout::of(path), Layout::Session { .. }) || Self::subagent_folder(path).is_dir()
    }

    /// The folder with the subagents of the session in `path`.
    pub fn subagent_folder(path: &Path) -> PathBuf {
        path.with_extension("").join("subagents")
    }

    /// Where the session's file is, for a subagent's file in its session's own folder.
    pub fn main_of_subagent(path: &Path) -> Option<PathBuf> {
        let Layout::Subagent { project, session: Some(session), .. } = Layout::of(path) else { return None };
        Some(project.join(session).with_extension("jsonl"))
    }

    /// The same for a session's own folder, and for those in it.
    pub fn main_of_folder(folder: &Path) -> Option<PathBuf> {
        let is_own = |folder: &&Path| folder.file_name().and_then(|name| name.to_str()).is_some_and(is_uuid);
        Some(folder.ancestors().take(4).find(is_own)?.with_extension("jsonl"))
    }

    pub fn meta_file(subagent: &Path) -> PathBuf {
        subagent.with_extension("meta.json")
    }

    /// What a fork shares with its original: the id of its first message.
    pub fn lineage<'r>(record: &'r Record) -> Option<&'r str> {
        match record {
            Record::Claude(line, _) if line.message().is_some() => line.uuid.get(),
            _ => None,
        }
    }

    /// The session that a line of a subagent's own file belongs to.
    pub fn owner<'r>(record: &'r Record) -> Option<&'r str> {
        match record {
            Record::Claude(line, _) if line.is_sidechain.is_set() || line.agent_id.is_some() => {
                line.transcript_session.get()
            }
            _ => None,
        }
    }
}

fn is_uuid(text: &str) -> bool {
    text.len() == 36 && text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Meta<'a> {
    agent_type: Str<'a>,
    description: Str<'a>,
    tool_use_id: Str<'a>,
    parent_agent_id: Str<'a>,
    is_whole_turn: Flag,
}

/// A subagent's file with unread messages, and the clues to its call.
#[derive(Clone, Debug)]
pub struct Lead {
    pub(super) id: Name,
    pub(super) kind: Option<Name>,
    pub(super) description: Option<Text>,
    pub(super) call_id: Option<Name>,
    pub(super) parent: Option<Name>,
    pub(super) prompt: Option<u64>,
    /// The id and time of its first unread message.
    pub(super) first_line: Option<Name>,
    pub(super) time: Time,
    /// The tool to infer, for a subagent that no call will ever name.
    pub(super) standalone: Option<&'static str>,
    /// Older versions warm caches with agents that belong to no call.
    pub(super) may_be_warm_up: bool,
    /// When its file was last written.
    pub(super) written: Time,
}

impl Lead {
    /// `None` if `record` is no message, and the next one should be tried.
    pub fn new(
        path: &Path,
        record: &Record,
        meta: impl FnOnce() -> String,
        written: Time,
        policy: &Policy,
    ) -> Option<Self> {
        let (Record::Claude(line, _), Layout::Subagent { id, project, .. }) = (record, Layout::of(path)) else {
            return None;
        };
        let is_user = line.kind.text() == "user";
        if !is_user && line.kind.text() != "assistant" {
            return None;
        }
        let meta = meta();
        let meta: Meta = serde_json::from_str(meta.trim_start_matches('\u{feff}')).unwrap_or_default();
        let prompt = Some(line.text()).filter(|text| is_user && !text.is_empty());
        let in_workflow = path.ancestors().nth(2).is_some_and(|folder| folder.ends_with("subagents/workflows"));
        let is_first = line.parent_uuid.is_none();
        Some(Self {
            id: id.into(),
            kind: meta.agent_type.name(),
            description: policy.text(Kind::Prompts, meta.description.text()),
            call_id: meta.tool_use_id.name().filter(|_| is_first || line.origin() != "coordinator"),
            parent: meta.parent_agent_id.name(),
            prompt: prompt.as_deref().map(fingerprint),
            first_line: line.uuid.name(),
            time: line.time().unwrap_or_default(),
            standalone: in_workflow
                .then_some("Workflow")
                .or((meta.is_whole_turn.is_set() && is_first).then_some("Skill")),
            may_be_warm_up: prompt.map_or(path.parent() == Some(project), |prompt| prompt == "Warmup"),
            written,
        })
    }
}
