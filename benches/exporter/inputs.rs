//! Large inputs, made by copying the fixtures under fresh ids.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};

use serde::de::IgnoredAny;
use walkdir::WalkDir;

use crate::process::tailspan;
use crate::template::Template;

const RECORDINGS: [&str; 6] = ["mix-1", "mix-2", "mix-3", "mix-4", "mix-late-turn", "showcase"];
/// Old enough that no run waits for silence, and too young to count as history.
const AGE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Streams,
    Transcripts,
}

impl Kind {
    pub fn name(self) -> &'static str {
        if self == Self::Streams { "streams" } else { "transcripts" }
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
        let (mut templates, mut spans_in_copy) = (Vec::new(), 0);
        for name in RECORDINGS {
            let source = recording(name).join(if kind == Kind::Streams { "stream.jsonl" } else { "transcripts" });
            spans_in_copy += count_spans(&source);
            for path in files(&source) {
                let inside = path.strip_prefix(&source).unwrap().to_str().unwrap();
                let target = if kind == Kind::Streams { format!("{name}.jsonl") } else { inside.to_owned() };
                templates.push((Template::new(target.as_bytes()), Template::new(&fs::read(&path).unwrap())));
            }
        }
        let (mut bytes, mut copies) = (0, 0);
        while bytes < megabytes * 1_000_000 {
            for (name, body) in &templates {
                let (name, body) = (String::from_utf8(name.copy(copies)).unwrap(), body.copy(copies));
                write_aged(&folder.join(format!("{copies:05}-{name}")), &body, AGE);
                bytes += body.len() as u64;
            }
            copies += 1;
        }
        // Writing all this back to disk would otherwise go on during the measurements.
        rustix::fs::sync();
        Self { folder: folder.into(), bytes, spans: spans_in_copy * copies }
    }

    pub fn floor(&self) -> Duration {
        let (began, mut line) = (Instant::now(), Vec::new());
        for path in files(&self.folder).filter(|path| path.extension().is_some_and(|extension| extension == "jsonl")) {
            let mut file = BufReader::with_capacity(256 << 10, File::open(path).unwrap());
            while file.read_until(b'\n', &mut line).unwrap() > 0 {
                _ = std::hint::black_box(serde_json::from_slice::<IgnoredAny>(&line));
                line.clear();
            }
        }
        began.elapsed()
    }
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
