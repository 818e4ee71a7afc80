//! Large inputs, made by copying the fixtures under fresh ids.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};

use rusqlite::Connection;
use serde::de::IgnoredAny;
use walkdir::WalkDir;

use crate::process::tailspan;
use crate::template::Template;

const RECORDINGS: [&str; 6] = ["mix-1", "mix-2", "mix-3", "mix-4", "mix-late-turn", "showcase"];
/// Old enough that no run waits for silence, and too young to count as history.
const AGE: Duration = Duration::from_secs(60);
/// Container runtimes split longer lines.
const CRI_FRAGMENT_BYTES: usize = 16 << 10;
const CRI_PREFIX: &[u8] = b"2026-01-01T00:00:00.000000000Z stdout ";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Streams,
    Transcripts,
    CriStreams,
    /// An agent's own logs: its name, and the recordings in which every run ends.
    Logs(&'static str, &'static [&'static str]),
    /// OpenCode's.
    Database,
}

impl Kind {
    pub const CLAUDE_CODE: [Self; 2] = [Self::Streams, Self::Transcripts];
    pub const OTHERS: [Self; 6] = [
        Self::CriStreams,
        Self::Logs("codex", &["followup", "showcase"]),
        Self::Logs("copilot", &["continued", "nested"]),
        Self::Logs("gemini", &["resume", "subagent-api-error"]),
        Self::Logs("qwen", &["background", "continued", "nested"]),
        Self::Database,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Streams => "streams",
            Self::Transcripts => "transcripts",
            Self::CriStreams => "cri-streams",
            Self::Logs(agent, _) => agent,
            Self::Database => "opencode",
        }
    }

    /// The files and folders that are copied.
    fn sources(self) -> Vec<PathBuf> {
        match self {
            Self::Streams | Self::CriStreams => RECORDINGS.map(|name| recording(name).join("stream.jsonl")).into(),
            Self::Transcripts => RECORDINGS.map(|name| recording(name).join("transcripts")).into(),
            Self::Logs(agent, names) => names.iter().map(|name| logs(agent, name)).collect(),
            Self::Database => vec![logs("opencode", "showcase").join("opencode.sql")],
        }
    }
}

pub struct Input {
    pub folder: PathBuf,
    pub bytes: u64,
    /// How many spans a receiver must get.
    pub spans: u64,
}

pub fn recording(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings").join(name)
}

fn logs(agent: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/agents/recordings").join(agent).join(name).join("transcripts")
}

pub fn files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
        .map(|entry| entry.into_path())
}

pub fn write_aged(path: &Path, bytes: &[u8], age: Duration) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut file = File::create(path).unwrap();
    file.write_all(bytes).unwrap();
    file.set_modified(SystemTime::now() - age).unwrap();
}

impl Input {
    pub fn given(folder: &Path) -> Self {
        let bytes = files(folder).map(|path| path.metadata().unwrap().len()).sum();
        Self { folder: folder.into(), bytes, spans: count_spans(folder) }
    }

    pub fn build(kind: Kind, megabytes: u64, folder: &Path) -> Self {
        let build = if kind == Kind::Database { Self::copy_events } else { Self::copy_files };
        let input = build(kind, megabytes * 1_000_000, folder);
        // Writing all this back to disk would otherwise go on during the measurements.
        rustix::fs::sync();
        input
    }

    fn copy_files(kind: Kind, wanted_bytes: u64, folder: &Path) -> Self {
        let (mut templates, mut spans_in_copy) = (Vec::new(), 0);
        for (number, source) in kind.sources().iter().enumerate() {
            spans_in_copy += count_spans(source);
            for path in files(source) {
                let inside = path.strip_prefix(source).unwrap().to_str().unwrap();
                let target = if source.is_file() { format!("{number}.jsonl") } else { inside.to_owned() };
                templates.push((Template::new(target.as_bytes()), Template::new(&fs::read(&path).unwrap())));
            }
        }
        let (mut bytes, mut copies) = (0, 0);
        while bytes < wanted_bytes {
            for (name, body) in &templates {
                let (name, body) = (String::from_utf8(name.copy(copies)).unwrap(), body.copy(copies));
                let body = if kind == Kind::CriStreams { as_cri_log(&body) } else { body };
                write_aged(&folder.join(format!("{copies:05}-{name}")), &body, AGE);
                bytes += body.len() as u64;
            }
            copies += 1;
        }
        Self { folder: folder.into(), bytes, spans: spans_in_copy * copies }
    }

    /// One database, whose recorded rows are repeated under fresh ids.
    fn copy_events(kind: Kind, wanted_bytes: u64, folder: &Path) -> Self {
        fs::create_dir_all(folder).unwrap();
        let (path, dump) = (folder.join("opencode.db"), fs::read_to_string(&kind.sources()[0]).unwrap());
        let database = Connection::open(&path).unwrap();
        // The dump lacks the tables that its rows refer to.
        database.execute_batch(&format!("PRAGMA foreign_keys = OFF; {dump}")).unwrap();
        let spans_in_copy = count_spans(folder);
        let tables = ["INSERT INTO session ", "INSERT INTO event_sequence ", "INSERT INTO event "];
        let rows: Vec<&str> = dump.lines().filter(|line| tables.iter().any(|table| line.starts_with(table))).collect();
        let (template, mut bytes, mut copies) = (Template::new(rows.concat().as_bytes()), 0, 1);
        database.execute_batch("BEGIN").unwrap();
        while bytes < wanted_bytes {
            let rows = String::from_utf8(template.copy(copies)).unwrap();
            database.execute_batch(&rows).unwrap();
            (bytes, copies) = (bytes + rows.len() as u64, copies + 1);
        }
        database.execute_batch("COMMIT").unwrap();
        Self { folder: folder.into(), bytes, spans: spans_in_copy * copies }
    }

    /// Reads each line, or each event of a database, and checks it as JSON.
    pub fn floor(&self) -> Duration {
        let (began, mut line) = (Instant::now(), Vec::new());
        let check = |json: &[u8]| _ = std::hint::black_box(serde_json::from_slice::<IgnoredAny>(json));
        for path in files(&self.folder) {
            if path.extension().is_some_and(|extension| extension == "db") {
                let database = Connection::open(path).unwrap();
                let mut query = database.prepare("SELECT data FROM event").unwrap();
                let mut rows = query.query([]).unwrap();
                while let Some(row) = rows.next().unwrap() {
                    check(row.get_ref(0).unwrap().as_bytes().unwrap());
                }
            } else if path.extension().is_some_and(|extension| extension == "jsonl") {
                let mut file = BufReader::with_capacity(256 << 10, File::open(path).unwrap());
                while file.read_until(b'\n', &mut line).unwrap() > 0 {
                    check(line.strip_prefix(CRI_PREFIX).map_or(&line, |flag_and_json| &flag_and_json[2..]));
                    line.clear();
                }
            }
        }
        began.elapsed()
    }
}

fn as_cri_log(stream: &[u8]) -> Vec<u8> {
    let mut log = Vec::new();
    for line in stream.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        let mut fragments = line.chunks(CRI_FRAGMENT_BYTES).peekable();
        while let Some(fragment) = fragments.next() {
            let flag = if fragments.peek().is_some() { b"P " } else { b"F " };
            log.extend([CRI_PREFIX, flag, fragment, b"\n"].concat());
        }
    }
    log
}

fn count_spans(input: &Path) -> u64 {
    let home = tempfile::tempdir().unwrap();
    let mut child =
        tailspan(home.path()).args(["export", "--output", "-"]).arg(input).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let spans = lines.map(|line| line.unwrap().matches(r#""startTimeUnixNano":"#).count() as u64).sum();
    assert!(child.wait().unwrap().success());
    spans
}
