//! Recordings of the real programs, in `recordings/<agent>/<name>`, and invented lines.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use walkdir::WalkDir;

use crate::replay::open_database;
use crate::support::{Scratch, fixture};

pub fn folder(agent: &str, name: &str) -> PathBuf {
    fixture(&format!("agents/recordings/{agent}/{name}"))
}

pub fn all(agent: &str) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = fs::read_dir(folder(agent, "")).unwrap().map(|it| it.unwrap().path()).collect();
    folders.sort();
    assert!(folders.len() >= 2);
    folders
}

/// Copies a recording's logs to the folder `into`, each text through `edit`. A dump of SQL becomes its database.
pub fn copy_logs(recording: &Path, scratch: &Scratch, into: &str, edit: impl Fn(String) -> String) -> PathBuf {
    let logs = recording.join("transcripts");
    for file in WalkDir::new(&logs).into_iter().map(Result::unwrap).filter(|it| it.file_type().is_file()) {
        let name = format!("{into}/{}", file.path().strip_prefix(&logs).unwrap().display());
        let text = edit(fs::read_to_string(file.path()).unwrap());
        match name.strip_suffix(".sql") {
            Some(stem) => open_database(&scratch.path(&format!("{stem}.db"))).execute_batch(&text).unwrap(),
            None => _ = scratch.write(&name, text),
        }
    }
    scratch.path(into)
}

/// Copies of a recording's stream and of its logs.
pub fn inputs(recording: &Path, scratch: &Scratch, edit: impl Fn(String) -> String) -> [PathBuf; 2] {
    let stream = scratch.write("stream.jsonl", edit(fs::read_to_string(recording.join("stream.jsonl")).unwrap()));
    [stream, copy_logs(recording, scratch, "logs", edit)]
}

/// Lines, each a second after the one before unless it has a `timestamp`.
pub fn text_of(lines: impl IntoIterator<Item = Value>) -> String {
    let start: jiff::Timestamp = "2026-03-01T10:00:00Z".parse().unwrap();
    let stamp = |(place, mut line): (usize, Value)| {
        let time = start + jiff::SignedDuration::from_secs(place as i64);
        line.as_object_mut().unwrap().entry("timestamp").or_insert(time.to_string().into());
        format!("{line}\n")
    };
    lines.into_iter().enumerate().map(stamp).collect()
}
