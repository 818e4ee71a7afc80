//! Every file that is being followed, found by inode and by path.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::file::{FileId, Inode, Role, TrackedFile, path_hash};
use super::parts::Listing;
use super::queue::Queue;
use super::{MatchKind, Roots};
use crate::model::time::Time;

/// The files that stay open, so that they can be read to their end after a rename or deletion.
static MAX_HANDLES: LazyLock<usize> =
    LazyLock::new(|| getrlimit(Resource::Nofile).current.map_or(256, |limit| (limit / 2).clamp(1, 256) as usize));
/// A table from [`Files::copy_of`] keeps only this part of that number, since each thread can have one.
const COPY_SHARE: usize = 16;
/// How long a position is kept for a file that is gone, and for one whose whole folder is, as with a volume.
const FORGET_FILE: Duration = Duration::from_secs(3600);
const FORGET_FOLDER: Duration = Duration::from_secs(7 * 24 * 3600);
/// A file is forgotten sooner once this many others have gone after it. Files that go together, as when a volume is
/// unmounted, do not push each other out.
const MAX_GONE_LATER: usize = 1024;
/// A file that was renamed just as it was looked for is looked for again, for this long.
const SEARCH_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Files {
    pub(super) files: BTreeMap<FileId, Box<TrackedFile>>,
    pub(super) by_inode: FxHashMap<Inode, FileId>,
    pub(super) by_path: FxHashMap<u64, FileId>,
    pub(super) by_group: BTreeSet<(u64, FileId)>,
    /// Parts that are left unread while they only repeat their original, and that original.
    pub(super) copies: BTreeMap<FileId, FileId>,
    /// By group: parts that are read to their end, each with whether it ends inside a line.
    pub(super) part_ends: FxHashMap<u64, Vec<(FileId, bool)>>,
    /// By the hash of the folder's path, until the next sweep.
    pub(super) listings: FxHashMap<u64, Listing>,
    /// Rotated parts that were written since then are read, also outside the watched paths. `None` unless files
    /// are being followed.
    pub parts_since: Option<Time>,
    /// Most recently used last.
    pub(super) handles: VecDeque<(FileId, Arc<File>)>,
    /// Files that are not where they were, and have not been looked for yet.
    pub(super) lost: BTreeSet<FileId>,
    /// Files that changed since the caller last asked.
    pub(super) changed: Vec<FileId>,
    /// Files that were forgotten since the caller last asked.
    pub(super) removed: Vec<FileId>,
    /// Set while notifications are being handled: the untracked or unread paths that they named lately. A file that is
    /// gone can only have been renamed to one of those, so its folder need not be listed.
    pub notified: Option<Vec<PathBuf>>,
    pub queue: Queue,
    /// Files whose saved state is out of date, removed ones too.
    pub unsaved: BTreeSet<FileId>,
    /// Shared with the tables from [`Self::copy_of`].
    pub(super) last_id: Arc<AtomicU32>,
    pub(super) sweep: u8,
    /// It is from [`Self::copy_of`], so all its files are about to be read.
    pub(super) is_copy: bool,
}

impl Files {
    /// Keeps new files from taking the id of a saved one.
    pub fn reserve_id(&mut self, id: FileId) {
        self.last_id.fetch_max(id.0, Ordering::Relaxed);
    }

    pub fn restore(&mut self, id: FileId, mut file: TrackedFile, roots: &Roots) {
        file.match_kind = if file.rotated_out { MatchKind::Walked } else { roots.match_kind(&file.path) };
        if file.rotated_out && file.missing_since.is_none() {
            // Looking for it also finds the parts that were rotated after it.
            self.lost.insert(id);
        }
        self.insert(id, file);
    }

    /// Drops a file from memory, and leaves its saved state as it is.
    pub fn unload(&mut self, id: FileId) {
        self.remove(id);
        self.removed.pop();
        self.unsaved.remove(&id);
    }

    pub(super) fn insert(&mut self, id: FileId, file: TrackedFile) {
        if file.missing_since.is_none() || !self.by_inode.contains_key(&file.inode) {
            self.by_inode.insert(file.inode, id);
        }
        if file.missing_since.is_none() || !self.by_path.contains_key(&path_hash(&file.path)) {
            self.by_path.insert(path_hash(&file.path), id);
        }
        self.by_group.insert((file.group, id));
        self.files.insert(id, file.into());
    }

    pub(super) fn group(&self, group: u64) -> impl Iterator<Item = FileId> {
        self.by_group.range((group, FileId(0))..=(group, FileId(u32::MAX))).map(|(_, id)| *id)
    }

    /// Moves a file to a group that is read in the order in which its files began.
    pub fn join_fork_group(&mut self, id: FileId, group: u64, began: Time) {
        let Some(file) = self.get_mut(id) else { return };
        file.began = Some(began);
        let before = std::mem::replace(&mut file.group, group);
        self.by_group.remove(&(before, id));
        self.by_group.insert((group, id));
    }

    pub fn get(&self, id: FileId) -> Option<&TrackedFile> {
        self.files.get(&id).map(|file| &**file)
    }

    pub fn get_mut(&mut self, id: FileId) -> Option<&mut TrackedFile> {
        self.unsaved.insert(id);
        self.files.get_mut(&id).map(|file| &mut **file)
    }

    pub fn iter(&self) -> impl Iterator<Item = (FileId, &TrackedFile)> {
        self.files.iter().map(|(id, file)| (*id, &**file))
    }

    pub fn at_path(&self, path: &Path) -> Option<FileId> {
        self.at_path_hash(path_hash(path))
    }

    pub fn at_path_hash(&self, hash: u64) -> Option<FileId> {
        self.by_path.get(&hash).copied()
    }

    pub fn at_inode(&self, metadata: &Metadata) -> Option<FileId> {
        self.by_inode.get(&Inode::of(metadata)).copied()
    }

    /// Notes what is at `path` now.
    pub fn observe(&mut self, path: &Path, metadata: &Metadata, match_kind: MatchKind) {
        let (inode, replaced) = (Inode::of(metadata), self.at_path(path));
        let known = self.by_inode.get(&inode).copied();
        if replaced != known {
            self.lost.extend(replaced);
        }
        let id = match known.filter(|id| Some(*id) == replaced || self.is_same(*id, path)) {
            Some(id) => id,
            None => {
                self.lost.extend(known);
                self.add(TrackedFile::new(path, metadata, match_kind))
            }
        };
        let Some(file) = self.files.get_mut(&id) else { return };
        let is_taken_up = file.match_kind == MatchKind::Outside && match_kind != MatchKind::Outside;
        (file.match_kind, file.sweep) = (file.match_kind.max(match_kind), self.sweep);
        let is_back = file.missing_since.take().is_some();
        if file.refresh(metadata) || is_back || is_taken_up {
            self.changed.push(id);
        }
        if is_back {
            self.unsaved.insert(id);
        }
    }

    /// For a known inode under another path: a link, a rename, or a new file that reuses it.
    fn is_same(&mut self, id: FileId, path: &Path) -> bool {
        let Some(file) = self.files.get(&id) else { return false };
        let is_link = fs::metadata(&file.path).is_ok_and(|there| Inode::of(&there) == file.inode);
        if is_link && file.missing_since.is_none() {
            return true;
        }
        let renamed = File::open(path).and_then(|handle| file.position.is_in(&handle)).unwrap_or(false);
        if renamed {
            self.move_to(id, path, file.inode);
        }
        renamed
    }

    pub(super) fn add(&mut self, file: TrackedFile) -> FileId {
        let id = FileId(self.last_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1));
        self.insert(id, file);
        self.unsaved.insert(id);
        id
    }

    pub(super) fn move_to(&mut self, id: FileId, path: &Path, inode: Inode) {
        let Some(mut file) = self.unlist(id) else { return };
        if file.inode != inode {
            self.close(id);
        }
        if file.position.offset == 0 && *file.path != *path {
            // With nothing read, only its path has said what it is.
            (file.role, file.decoder) = (Role::Undecided, Default::default());
        }
        if *file.path != *path {
            // Its folder can be a part of its keys.
            file.membership = None;
        }
        (file.path, file.inode, file.missing_since) = (path.into(), inode, None);
        self.insert(id, *file);
        self.changed.push(id);
    }

    pub(super) fn remove(&mut self, id: FileId) -> Option<Box<TrackedFile>> {
        self.close(id);
        self.copies.remove(&id);
        self.removed.push(id);
        let file = self.unlist(id)?;
        if self.group(file.group).next().is_none() {
            self.part_ends.remove(&file.group);
        }
        Some(file)
    }

    pub(super) fn unlist(&mut self, id: FileId) -> Option<Box<TrackedFile>> {
        let file = self.files.remove(&id)?;
        self.by_group.remove(&(file.group, id));
        if self.by_inode.get(&file.inode) == Some(&id) {
            self.by_inode.remove(&file.inode);
        }
        if self.at_path(&file.path) == Some(id) {
            self.by_path.remove(&path_hash(&file.path));
        }
        self.unsaved.insert(id);
        Some(file)
    }

    /// Looks at one file again.
    pub fn check(&mut self, id: FileId) {
        let Some(file) = self.files.get(&id) else { return };
        if file.missing_since.is_some() {
            let open = self.handle(id).and_then(|handle| handle.metadata().ok());
            if open.zip(self.files.get_mut(&id)).is_some_and(|(metadata, file)| file.refresh(&metadata)) {
                self.changed.push(id);
            }
            return;
        }
        match fs::metadata(&file.path) {
            Ok(metadata) if metadata.is_file() => self.observe(&file.path.clone(), &metadata, file.match_kind),
            _ => _ = self.lost.insert(id),
        }
    }

    /// Every file of interest is to be observed between this and [`Self::end_sweep`].
    pub fn begin_sweep(&mut self) {
        self.sweep = self.sweep.checked_add(1).unwrap_or(1);
        self.listings.clear();
    }

    pub fn end_sweep(&mut self, now: Time) {
        let unseen: Vec<FileId> = self.iter().filter(|(_, file)| file.sweep != self.sweep).map(|(id, _)| id).collect();
        let mut gone: Vec<Time> = unseen.iter().filter_map(|id| self.files.get(id)?.missing_since).collect();
        gone.sort_unstable();
        let pushed_out = gone.iter().nth_back(MAX_GONE_LATER - 1).map_or(Time::default(), |time| *time - SEARCH_TIME);
        for id in unseen {
            let Some(file) = self.files.get(&id) else { continue };
            let kept_for = || if file.path.parent().is_some_and(Path::exists) { FORGET_FILE } else { FORGET_FOLDER };
            match file.missing_since {
                Some(since) if since < pushed_out => _ = self.remove(id),
                Some(since) if now.since(since) > FORGET_FILE && now.since(since) > kept_for() => _ = self.remove(id),
                Some(since) if now.since(since) < SEARCH_TIME && self.handle(id).is_none() => _ = self.lost.insert(id),
                _ => self.check(id),
            }
        }
    }

    /// The files that changed, once those that moved have been found.
    pub fn take_changed(&mut self, now: Time) -> Vec<FileId> {
        self.recover(now);
        std::mem::take(&mut self.changed)
    }

    pub fn take_removed(&mut self) -> Vec<FileId> {
        std::mem::take(&mut self.removed)
    }

    pub fn mark_changed(&mut self, id: FileId) {
        self.changed.push(id);
    }

    /// For a look at a file, which need not keep it open. A failure shows when the file is read.
    pub fn open_briefly(&mut self, id: FileId) -> Option<Arc<File>> {
        if self.is_copy && self.handles.len() < self.max_handles() {
            return self.open(id).ok()?;
        }
        let open = self.handles.iter().find(|(open, _)| *open == id).map(|(_, handle)| handle.clone());
        open.or_else(|| File::open(&self.get(id)?.path).ok().map(Arc::new))
    }

    /// `None` if the file is not where it was. It is then looked for.
    pub fn open(&mut self, id: FileId) -> io::Result<Option<Arc<File>>> {
        let Some(file) = self.files.get_mut(&id) else { return Ok(None) };
        let cached =
            self.handles.iter().rposition(|(open, _)| *open == id).and_then(|place| self.handles.remove(place));
        let handle = match cached {
            // A change to a copy's file is found after the merge.
            Some((_, handle)) if self.is_copy => {
                self.handles.push_back((id, handle.clone()));
                return Ok(Some(handle));
            }
            Some((_, handle)) => handle,
            None if file.missing_since.is_some() => return Ok(None),
            None => match File::open(&file.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    self.lost.insert(id);
                    return Ok(None);
                }
                Err(error) => {
                    // Descriptors have run out, so ours are given back for the next try.
                    if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
                        self.handles.clear();
                    }
                    return Err(error);
                }
                Ok(opened) => opened.into(),
            },
        };
        let metadata = handle.metadata()?;
        if Inode::of(&metadata) != file.inode {
            self.lost.insert(id);
            return Ok(None);
        }
        file.refresh(&metadata);
        if self.handles.len() == self.max_handles() {
            self.handles.pop_front();
        }
        self.handles.push_back((id, handle.clone()));
        Ok(Some(handle))
    }

    fn max_handles(&self) -> usize {
        if self.is_copy { MAX_HANDLES.div_ceil(COPY_SHARE) } else { *MAX_HANDLES }
    }

    pub(super) fn handle(&self, id: FileId) -> Option<&File> {
        self.handles.iter().find(|(open, _)| *open == id).map(|(_, handle)| &**handle)
    }

    pub fn close(&mut self, id: FileId) {
        self.handles.retain(|(open, _)| *open != id);
    }

    pub fn close_all(&mut self) {
        self.handles.clear();
    }

    /// The files that were read lately, which are worth polling often. The others are closed.
    pub fn recent(&mut self, written_after: Time) -> Vec<FileId> {
        self.handles.retain(|(id, _)| {
            self.files.get(id).is_some_and(|file| {
                file.modified > written_after || file.unread() > 0 && file.missing_since.is_some() && !file.caught_up
            })
        });
        self.handles.iter().map(|(id, _)| *id).collect()
    }

    /// The file no longer holds what was read from it.
    pub fn report_changed(&mut self, id: FileId) {
        self.close(id);
        self.lost.insert(id);
    }

    pub fn enqueue(&mut self, id: FileId) {
        if let Some(file) = self.files.get(&id) {
            self.queue.push(file.group, id, file.caught_up || file.size < 1 << 16 && self.sweep > 1);
        }
    }

    pub fn withdraw(&mut self, id: FileId) {
        if let Some(file) = self.files.get(&id) {
            self.queue.withdraw(file.group, id);
        }
    }

    pub fn sort_backlog(&mut self) {
        self.queue.sort_backlog(|id| self.files.get(&id).map(|file| (file.began.unwrap_or(file.modified), &file.path)));
    }

    pub fn dequeue(&mut self) -> Option<FileId> {
        self.queue.pop(|id| self.files.get(&id).map(|file| file.rank()))
    }
}
