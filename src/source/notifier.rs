//! File system notifications. They only make polling prompt, so any failure here is passed over.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use rustc_hash::FxHashSet;

use super::path_hash;

/// Past this many changed paths, a sweep is cheaper than a look at each.
const MAX_PENDING: usize = 4096;

#[derive(Debug, Default)]
pub struct Changes {
    pub paths: BTreeSet<PathBuf>,
    /// Some were missed.
    pub overflowed: bool,
}

pub struct Notifier {
    watcher: Option<RecommendedWatcher>,
    folders: FxHashSet<u64>,
    changes: Arc<Mutex<Changes>>,
}

impl Notifier {
    /// `wake` is called when [`Self::take`] has something new to give.
    pub fn new(enabled: bool, wake: impl Fn() + Send + 'static) -> Self {
        let changes = Arc::new(Mutex::new(Changes::default()));
        let shared = changes.clone();
        let handler = move |event: notify::Result<Event>| {
            let mut changes = shared.lock().unwrap_or_else(PoisonError::into_inner);
            let was_quiet = changes.paths.is_empty() && !changes.overflowed;
            match event {
                Ok(event) if !event.need_rescan() && changes.paths.len() < MAX_PENDING => {
                    changes.paths.extend(event.paths)
                }
                _ => changes.overflowed = true,
            }
            if was_quiet {
                wake();
            }
        };
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = enabled.then(|| RecommendedWatcher::new(handler, config).ok()).flatten();
        Self { watcher, folders: FxHashSet::default(), changes }
    }

    pub fn watch(&mut self, folder: &Path) {
        if let Some(watcher) = &mut self.watcher
            && self.folders.insert(path_hash(folder))
        {
            _ = watcher.watch(folder, RecursiveMode::NonRecursive);
        }
    }

    pub fn unwatch(&mut self, folder: &Path) {
        if let Some(watcher) = &mut self.watcher
            && self.folders.remove(&path_hash(folder))
        {
            _ = watcher.unwatch(folder);
        }
    }

    pub fn take(&mut self) -> Changes {
        let changes = std::mem::take(&mut *self.changes.lock().unwrap_or_else(PoisonError::into_inner));
        // A folder that was removed and made again needs a new watch.
        for path in &changes.paths {
            self.folders.remove(&path_hash(path));
        }
        changes
    }
}
