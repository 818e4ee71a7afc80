//! What is known of one input file.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::MatchKind;
use super::database::{RowPosition, wal_of};
use crate::framing::DecoderState;
use crate::model::attribute::Name;
use crate::model::time::Time;

/// How many bytes each of a position's two hashes covers. JSON lines tend to begin and end alike.
pub const FINGERPRINT_BYTES: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId(pub u32);

/// A device, an inode and, where the file system keeps one, a time of birth. Only a hint to a file's identity:
/// inodes are reused, and devices are renumbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inode(u64, u64, u64);

impl Inode {
    pub fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino(), metadata.created().map_or(0, |birth| Time::from(birth).0))
    }
}

/// How far a file has been read, with enough of what was read to know it again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub offset: u64,
    /// The hashes of the first bytes, and of the bytes before `offset`.
    pub head: u64,
    pub tail: u64,
}

impl Position {
    /// As if all of `file` had been read.
    pub fn at_end_of(file: &File) -> io::Result<Self> {
        Self::at(file, file.metadata()?.len())
    }

    pub fn at(file: &File, offset: u64) -> io::Result<Self> {
        let mut bytes = vec![0; offset.min(FINGERPRINT_BYTES) as usize];
        let last = offset - bytes.len() as u64;
        let mut hash = |at| file.read_exact_at(&mut bytes, at).map(|()| xxh3_64(&bytes));
        Ok(Self { offset, head: hash(0)?, tail: hash(last)? })
    }

    /// Whether `file` holds what was read so far.
    pub fn is_in(&self, file: &File) -> io::Result<bool> {
        let length = self.offset.min(FINGERPRINT_BYTES);
        Ok(length == 0 || holds(file, 0, length, self.head)? && holds(file, self.offset - length, length, self.tail)?)
    }
}

/// How far a file has been read whose records are not its own bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum InnerPosition {
    /// An offset in the text of a compressed file.
    Text(u64),
    Row(RowPosition),
}

pub fn holds(file: &File, at: u64, length: u64, hash: u64) -> io::Result<bool> {
    let mut bytes = [0; FINGERPRINT_BYTES as usize];
    let bytes = &mut bytes[..length as usize];
    match file.read_exact_at(bytes, at) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        read => read.map(|()| xxh3_64(bytes) == hash),
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Undecided,
    /// Read from start to end.
    Main,
    /// Read together with its conversation's main file.
    #[serde(rename = "Subagent")]
    Child,
    /// No agent's, and not read.
    Foreign,
    /// Read by its rows.
    Database,
}

/// Ties a file to the other files of its conversation. The keys are hashes of names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Membership {
    /// A main file's own key, or the key of a child's parent.
    pub key: u64,
    /// A further key by which children can name this file.
    pub alias: Option<u64>,
    /// The child's id, or `None` for a main file.
    pub child: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrackedFile {
    #[serde(with = "any_path")]
    pub path: Box<Path>,
    pub inode: Inode,
    /// Shared by the files that must be read in order: a log and its rotated parts, or a session and its forks.
    #[serde(rename = "family")]
    pub group: u64,
    /// When its first line was written, where that orders a group.
    pub began: Option<Time>,
    pub role: Role,
    pub position: Position,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inner: Option<Box<InnerPosition>>,
    #[serde(rename = "bookmark")]
    pub decoder: DecoderState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub membership: Option<Box<Membership>>,
    /// What lies before this offset is history, and raises no alert.
    pub history_until: u64,
    pub modified: Time,
    /// It was followed out of the watched paths by a rotation.
    #[serde(rename = "strayed")]
    pub rotated_out: bool,
    pub missing_since: Option<Time>,
    /// It is too old, or outside the paths of the latest daemon, so `status` does not count its bytes as unread.
    pub passed_over: bool,
    #[serde(skip)]
    pub size: u64,
    /// When its inode last changed, which a writer cannot set back.
    #[serde(skip)]
    pub changed: i64,
    #[serde(skip)]
    pub match_kind: MatchKind,
    /// It has been read to its end, so what comes now is live.
    #[serde(skip)]
    pub caught_up: bool,
    /// The sweep that last saw it.
    #[serde(skip)]
    pub sweep: u8,
}

impl TrackedFile {
    pub fn new(path: &Path, metadata: &Metadata, match_kind: MatchKind) -> Self {
        Self {
            path: path.into(),
            inode: Inode::of(metadata),
            group: rotation_group_of(path),
            began: None,
            role: Role::default(),
            position: Position::default(),
            inner: None,
            decoder: DecoderState::default(),
            membership: None,
            history_until: 0,
            modified: Time::default(),
            rotated_out: false,
            missing_since: None,
            passed_over: false,
            size: 0,
            changed: 0,
            match_kind,
            caught_up: false,
            sweep: 0,
        }
    }

    /// As it was before its first read, except that what was read is history.
    pub fn unread_again(self) -> Self {
        Self {
            group: rotation_group_of(&self.path),
            began: None,
            role: Role::default(),
            position: Position::default(),
            decoder: DecoderState::default(),
            membership: None,
            history_until: self.history_until.max(self.position.offset),
            ..self
        }
    }

    /// Whether anything differs from when it was last looked at.
    pub fn refresh(&mut self, metadata: &Metadata) -> bool {
        let may_have_wal = self.role == Role::Database || self.path.extension().is_some_and(|end| end == "db");
        let wal =
            may_have_wal.then(|| wal_of(&self.path.canonicalize().ok()?).metadata().ok()?.modified().ok()).flatten();
        let modified = metadata.modified().ok().max(wal).map(Time::from).unwrap_or_default();
        let now = (
            metadata.len(),
            modified,
            metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec()),
        );
        let before = (self.size, self.modified, self.changed);
        (self.size, self.modified, self.changed) = now;
        now != before
    }

    pub fn unread(&self) -> u64 {
        if matches!(self.role, Role::Foreign | Role::Database) {
            0
        } else {
            self.size.saturating_sub(self.position.offset)
        }
    }

    /// The order within a group: oldest first, and the file that has not been rotated last.
    pub fn rank(&self) -> impl Ord + use<> {
        // Two parts can be written within one tick of the file system's clock, and then the higher number is older.
        let number = self.path.extension().and_then(|number| number.to_str()?.parse::<u32>().ok());
        (!self.is_rotated() && self.missing_since.is_none(), self.began, self.modified, std::cmp::Reverse(number))
    }

    /// A newer file has taken its name.
    pub fn is_rotated(&self) -> bool {
        self.began.is_none() && self.group != path_hash(&self.path)
    }
}

/// A hash that changes whenever the file does.
pub fn version_of(metadata: &Metadata) -> u64 {
    let times = [metadata.ctime(), metadata.ctime_nsec(), metadata.mtime(), metadata.mtime_nsec()];
    let seed = metadata.ino().rotate_left(32) ^ metadata.len();
    xxh3_64_with_seed(times.map(i64::to_le_bytes).as_flattened(), seed)
}

pub fn path_hash(path: &Path) -> u64 {
    xxh3_64(path.as_os_str().as_bytes())
}

/// `run.jsonl.1` and `run.jsonl-20261225` are earlier parts of `run.jsonl`.
pub fn rotation_group_of(path: &Path) -> u64 {
    let bytes = path.as_os_str().as_bytes();
    let bytes = bytes.strip_suffix(b".old").unwrap_or(bytes);
    let numbering = bytes.iter().rev().take_while(|byte| byte.is_ascii_digit() || b".-_".contains(byte)).count();
    let original = Path::new(OsStr::from_bytes(&bytes[..bytes.len() - numbering]));
    let is_numbered = matches!(bytes.get(bytes.len() - numbering), Some(b'.' | b'-')) && original.extension().is_some();
    path_hash(if is_numbered { original } else { Path::new(OsStr::from_bytes(bytes)) })
}

/// A path as text where it is text, and as bytes where it is not.
mod any_path {
    use super::*;

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Text(String),
        Bytes(Vec<u8>),
    }

    pub fn serialize<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        match path.to_str() {
            Some(text) => text.serialize(serializer),
            None => path.as_os_str().as_bytes().serialize(serializer),
        }
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Box<Path>, D::Error> {
        Ok(match Stored::deserialize(deserializer)? {
            Stored::Text(text) => Path::new(&text).into(),
            Stored::Bytes(bytes) => Path::new(OsStr::from_bytes(&bytes)).into(),
        })
    }
}
