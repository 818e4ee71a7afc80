//! Takes up the files and folders that a walk finds.

use std::io;
use std::path::{Path, PathBuf};

use super::Runner;
use crate::model::time::Time;
use crate::source::{FileId, Found, MatchKind, path_hash};

/// One walk. It hands `watch` each folder in which a change is to be noticed at once.
pub(super) struct Walk<Watch> {
    watch: Watch,
    /// It covers all files, so it only sums up the children of idle conversations.
    is_sweep: bool,
    /// The main file that was looked up last. A folder's files come together.
    main: (PathBuf, Option<FileId>),
}

impl<Watch: FnMut(&Path)> Walk<Watch> {
    pub fn partial(watch: Watch) -> Self {
        Self { watch, is_sweep: false, main: Default::default() }
    }

    pub fn note(&mut self, found: Found, runner: &mut Runner) {
        match found {
            Found::File(path, metadata, match_kind) => {
                let main = runner.settings.roots.layout().main_of_child(path).filter(|_| match_kind < MatchKind::Named);
                match main.and_then(|main| self.find(main, runner)) {
                    Some(main) if self.is_sweep => {
                        runner.idle_files.count(main, metadata);
                        if !runner.idle_files.is_loaded(main) {
                            return;
                        }
                    }
                    Some(main) => _ = runner.load_children(main),
                    None => {}
                }
                runner.files.observe(path, metadata, match_kind);
            }
            Found::Folder(folder, is_skipped) => {
                let main = runner.settings.roots.layout().main_of_folder(folder).filter(|_| self.is_sweep);
                // An idle conversation's folder needs no watch: when it goes on, its main file changes first.
                match main.and_then(|main| self.find(main, runner)).filter(|main| !runner.idle_files.is_loaded(*main)) {
                    Some(main) if runner.will_list(main, folder) => {
                        runner.idle_files.skip_folder(main);
                        *is_skipped = true;
                    }
                    Some(_) => {}
                    None => (self.watch)(folder),
                }
            }
            Found::Unreadable(path, cause) => runner.report_unreadable(path, cause),
        }
    }

    fn find(&mut self, main: PathBuf, runner: &mut Runner) -> Option<FileId> {
        if self.main.0.as_os_str() != main.as_os_str() {
            self.main = (main.clone(), runner.find_main(&main));
        }
        self.main.1
    }
}

impl Runner {
    /// Looks at every file under the roots, and queues those with something new.
    pub fn scan(&mut self) {
        self.scan_watching(|_| {});
    }

    /// Whether this folder will be listed anyway, when its main file is read.
    fn will_list(&self, main: FileId, folder: &Path) -> bool {
        let file =
            self.files.get(main).filter(|file| self.engine.input_is_whole && file.modified >= self.settings.since);
        file.and_then(|file| self.settings.roots.layout().own_folder(&file.path)).is_some_and(|own| own == folder)
    }

    pub(super) fn scan_watching(&mut self, watch: impl FnMut(&Path)) {
        let (now, was_idle) = (Time::now(), self.files.queue.is_empty());
        let mut walk = Walk { is_sweep: true, ..Walk::partial(watch) };
        self.files.begin_sweep();
        self.settings.clone().roots.walk(|found| walk.note(found, self));
        let mains = self.mains_with_changed_children();
        self.files.end_sweep(now);
        self.take_changes(now);
        for main in mains {
            self.files.enqueue(main);
        }
        if was_idle {
            self.files.sort_backlog();
        }
    }
}

impl<S> Runner<S> {
    /// Each path is named once.
    pub(super) fn report_unreadable(&mut self, path: &Path, cause: &io::Error) {
        if self.reported.insert(path_hash(path)) {
            self.engine.stats.unreadable(path, cause);
        }
    }
}
