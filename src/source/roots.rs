//! The files, directories and globs that the user named, and the files that they stand for.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use globset::{Glob, GlobBuilder, GlobMatcher, GlobSet};
use rustix::io::Errno;
use walkdir::WalkDir;

use super::Layout;
use super::path::below;

/// How a file came to be read, from the weakest claim to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum MatchKind {
    /// Outside the paths of this run.
    #[default]
    Outside,
    /// Near a main file that the user named, so read only if it is one of that file's children.
    Companion,
    /// In a folder or matched by a glob, so passed over quietly if it is no agent's.
    Walked,
    Named,
}

pub enum Found<'a> {
    File(&'a Path, &'a Metadata, MatchKind),
    /// A folder in which files of interest can appear. Setting the flag skips what is in it.
    Folder(&'a Path, &'a mut bool),
    Unreadable(&'a Path, &'a io::Error),
}

#[derive(Debug)]
struct Root {
    /// The path itself, or the part of a glob before its first wildcard.
    base: PathBuf,
    glob: Option<GlobMatcher>,
    /// How far below `base` a glob can match.
    depth: usize,
}

#[derive(Default)]
pub struct Roots {
    roots: Vec<Root>,
    excluded: GlobSet,
    /// What tailspan itself writes.
    own: Vec<PathBuf>,
    layouts: Vec<&'static dyn Layout>,
}

impl Roots {
    pub fn new(paths: &[PathBuf], excluded: &[Glob], own: &[&Path]) -> anyhow::Result<Self> {
        Ok(Self {
            roots: paths.iter().map(|path| Root::new(path)).collect::<anyhow::Result<_>>()?,
            excluded: GlobSet::new(excluded)?,
            own: own.iter().filter_map(|path| std::path::absolute(path).ok()).collect(),
            layouts: Vec::new(),
        })
    }

    pub fn with_layouts(self, layouts: Vec<&'static dyn Layout>) -> Self {
        Self { layouts, ..self }
    }

    /// The paths that are no globs and do not exist.
    pub fn missing(&self) -> impl Iterator<Item = &Path> {
        self.roots.iter().filter(|root| root.glob.is_none() && !root.base.exists()).map(|root| &*root.base)
    }

    pub fn match_kind(&self, path: &Path) -> MatchKind {
        let strongest = self.roots.iter().map(|root| root.match_kind(path)).max().unwrap_or_default();
        if strongest == MatchKind::Outside || self.excludes(path) { MatchKind::Outside } else { strongest }
    }

    pub fn layout(&self) -> &dyn Layout {
        &self.layouts
    }

    pub fn walk(&self, mut visit: impl FnMut(Found)) {
        let (mut own_folders, mut shared_folders) = (Vec::new(), BTreeSet::new());
        for root in &self.roots {
            if !root.base.is_dir()
                && let Some(folder) = root.base.ancestors().skip(1).find(|folder| folder.is_dir())
            {
                visit(Found::Folder(folder, &mut false));
            }
            let match_kind = |path: &Path| root.match_kind(path);
            let descend = |folder: &Path, depth| depth < root.depth || root.match_kind(folder) >= MatchKind::Walked;
            self.walk_from(&root.base, match_kind, descend, &mut |found| {
                if let Found::File(path, ..) = found
                    && (root.glob.is_some() || path == root.base)
                {
                    own_folders.extend(self.layouts.own_folder(path));
                    shared_folders.extend(self.layouts.shared_folder(path));
                }
                visit(found);
            });
        }
        for folder in &own_folders {
            self.walk_children(folder, &mut visit);
        }
        for (folder, levels) in shared_folders {
            let companion =
                |path: &Path| if self.layouts.may_be_child(path) { MatchKind::Companion } else { MatchKind::Outside };
            self.walk_from(&folder, companion, |_, depth| depth <= levels, &mut visit);
        }
    }

    /// Walks a main file's own folder.
    pub fn walk_children(&self, folder: &Path, visit: &mut impl FnMut(Found)) {
        self.walk_from(folder, |_| MatchKind::Companion, |_, _| true, visit);
    }

    /// Walks a folder that appeared under a root.
    pub fn walk_below(&self, folder: &Path, visit: &mut impl FnMut(Found)) {
        self.walk_from(folder, |path| self.match_kind(path), |_, _| true, visit);
    }

    fn walk_from(
        &self,
        base: &Path,
        match_kind: impl Fn(&Path) -> MatchKind,
        descend: impl Fn(&Path, usize) -> bool,
        visit: &mut impl FnMut(Found),
    ) {
        let wanted = |entry: &walkdir::DirEntry| {
            let hidden_store = entry.depth() > 0 && matches!(entry.file_name().to_str(), Some(".git" | "node_modules"));
            !hidden_store
                && !self.excludes(entry.path())
                && (!entry.file_type().is_dir() || descend(entry.path(), entry.depth()))
        };
        let mut entries = WalkDir::new(base).follow_links(true).max_open(8).into_iter().filter_entry(wanted);
        while let Some(entry) = entries.next() {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {
                    let mut is_skipped = false;
                    visit(Found::Folder(entry.path(), &mut is_skipped));
                    if is_skipped {
                        entries.skip_current_dir();
                    }
                }
                Ok(entry) => {
                    let (path, match_kind) = (entry.path(), match_kind(entry.path()));
                    let is_auxiliary = match_kind < MatchKind::Named
                        && (self.layouts.is_auxiliary(path) || path.extension().is_some_and(|end| end == "tmp"));
                    if match_kind != MatchKind::Outside
                        && !is_auxiliary
                        && let Ok(metadata) = fs::metadata(path)
                        && metadata.is_file()
                    {
                        visit(Found::File(path, &metadata, match_kind));
                    }
                }
                // What is not there, a broken link and a loop of links hold nothing to read.
                Err(error) => {
                    if let (Some(path), Some(cause)) = (error.path(), error.io_error())
                        && !matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
                        && Errno::from_io_error(cause) != Some(Errno::LOOP)
                    {
                        visit(Found::Unreadable(path, cause));
                    }
                }
            }
        }
    }

    /// A pattern can name the whole path or any of its endings, of the file or of a folder above it.
    fn excludes(&self, path: &Path) -> bool {
        let matches = |path: &Path| {
            let mut rest = path.components();
            std::iter::from_fn(|| Some(rest.as_path()).filter(|_| rest.next().is_some()))
                .any(|ending| self.excluded.is_match(ending))
        };
        self.own.iter().any(|own| path.starts_with(own)) || !self.excluded.is_empty() && path.ancestors().any(matches)
    }
}

impl Root {
    fn new(path: &Path) -> anyhow::Result<Self> {
        let is_pattern =
            |part: &std::path::Component| part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{']);
        let absolute = |path: &Path| -> anyhow::Result<PathBuf> {
            let path = std::path::absolute(Path::new(".").join(path))
                .with_context(|| format!("cannot resolve {}", path.display()))?;
            Ok(path.components().collect())
        };
        if path.exists() || !path.components().any(|part| is_pattern(&part)) {
            return Ok(Self { base: absolute(path)?, glob: None, depth: usize::MAX });
        }
        let base = absolute(&path.components().take_while(|part| !is_pattern(part)).collect::<PathBuf>())?;
        let rest: PathBuf = path.components().skip_while(|part| !is_pattern(part)).collect();
        let pattern = rest.to_string_lossy();
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build()?.compile_matcher();
        let depth = if pattern.contains("**") { usize::MAX } else { rest.components().count() };
        Ok(Self { base, glob: Some(glob), depth })
    }

    fn match_kind(&self, path: &Path) -> MatchKind {
        match (below(&self.base, path), &self.glob) {
            (Some(rest), None) if rest.as_os_str().is_empty() => MatchKind::Named,
            (Some(_), None) => MatchKind::Walked,
            (Some(rest), Some(glob))
                if rest.ancestors().any(|part| !part.as_os_str().is_empty() && glob.is_match(part)) =>
            {
                MatchKind::Walked
            }
            _ => MatchKind::Outside,
        }
    }
}
