//! Keeps `--output` from destroying an input.

use std::path::{Path, PathBuf};

use crate::config::UsageError;
use crate::export::otlp::FileWriter;
use crate::source::{Inode, MatchKind, Roots, pipe};

pub fn check(output: Option<&Path>, paths: &[PathBuf]) -> Result<(), UsageError> {
    match output.filter(|output| output.is_file()) {
        Some(output) if is_among(output, paths) || is_piped_in(output, paths) => {
            Err(UsageError("--output would overwrite an input".into()))
        }
        _ => Ok(()),
    }
}

/// The spans of an earlier export may lie in a folder that is read, and are no input unless they are named.
fn is_among(output: &Path, paths: &[PathBuf]) -> bool {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let paths: Vec<PathBuf> = paths.iter().map(|path| real(path)).collect();
    match Roots::new(&paths, &[], &[]).map(|roots| roots.match_kind(&real(output))) {
        Ok(MatchKind::Named) => true,
        Ok(MatchKind::Walked | MatchKind::Companion) => !FileWriter::could_have_written(output),
        Ok(MatchKind::Outside) | Err(_) => false,
    }
}

fn is_piped_in(output: &Path, paths: &[PathBuf]) -> bool {
    let Some(dash) = paths.iter().find(|path| path.as_os_str() == "-") else { return false };
    let input = pipe::open(dash).and_then(|file| file.metadata());
    input.is_ok_and(|input| output.metadata().is_ok_and(|output| Inode::of(&output) == Inode::of(&input)))
}
