//! Takes up the files and folders that a walk finds.

use std::io;
use std::path::{Path, PathBuf};

use super::Pipeline;
use crate::agents::Layout;
use crate::model::time::Time;
use crate::source::{FileId, Found, Reach, path_hash};

/// One walk. It hands `watch` each folder in which a change is to be noticed at once.
pub(super) struct Walk<Watch> {
    watch: Watch,
    /// It covers all files, so it can leave shelved ones where they are.
    is_sweep: bool,
    /// The main file that was looked up last. A folder's files come together.
    main: (PathBuf, Option<FileId>),
}

impl<Watch: FnMut(&Path)> Walk<Watch> {
    pub fn partial(watch: Watch) -> Self {
        Self { watch, is_sweep: false, main: Default::default() }
    }

    pub fn note(&mut self, found: Found, pipeline: &mut Pipeline) {
        match found {
            Found::File(path, metadata, reach) => {
                let main = Layout::main_of_subagent(path).filter(|_| reach < Reach::Named);
                match main.and_then(|main| self.find(main, pipeline)) {
                    Some(main) if self.is_sweep => {
                        pipeline.shelf.count(main, metadata);
                        if !pipeline.shelf.is_awake(main) {
                            return;
                        }
                    }
                    Some(main) => pipeline.wake(main),
                    None => {}
                }
                pipeline.files.observe(path, metadata, reach);
            }
            Found::Folder(folder) => {
                // Work in a shelved folder begins with a line in its main file.
                let main =
                    Layout::main_of_folder(folder).filter(|_| self.is_sweep).and_then(|main| self.find(main, pipeline));
                if main.is_none_or(|main| pipeline.shelf.is_awake(main)) {
                    (self.watch)(folder);
                }
            }
            Found::Unreadable(path, cause) => pipeline.report_unreadable(path, cause),
        }
    }

    fn find(&mut self, main: PathBuf, pipeline: &mut Pipeline) -> Option<FileId> {
        if self.main.0.as_os_str() != main.as_os_str() {
            self.main.1 = pipeline.find_main(&main);
            self.main.0 = main;
        }
        self.main.1
    }
}

impl Pipeline {
    /// Looks at every file under the roots, and queues those with something new. `watch` gets the folders.
    pub fn scan(&mut self, now: Time, watch: impl FnMut(&Path)) {
        let (was_idle, mut walk) = (self.files.queue.is_empty(), Walk { is_sweep: true, ..Walk::partial(watch) });
        self.files.begin_sweep();
        self.roots.clone().walk(|found| walk.note(found, self));
        let changed = self.changed_on_shelf();
        self.files.end_sweep(now);
        self.take_changes(now);
        for main in changed {
            self.queue_main(main);
        }
        if was_idle {
            self.files.sort_backlog();
        }
    }

    /// Each path is named once.
    pub(super) fn report_unreadable(&mut self, path: &Path, cause: &io::Error) {
        if self.reported.insert(path_hash(path)) {
            self.tracer.tally.unreadable(path, cause);
        }
    }
}
