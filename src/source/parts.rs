//! Decides whether a file may be read from its start. A position shows a rotation that comes after it, but a file
//! with no position yet may be a copy of what was read, or may follow a part that has not been seen.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;

use super::file::{FileId, Inode, Position, TrackedFile, path_hash, rotation_group_of};
use super::{Files, MatchKind};
use crate::model::time::Time;

/// Two changes to a folder that are this close can have the same modification time.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// The rotated parts in a folder, by group.
#[derive(Debug, Default)]
pub(super) struct Listing {
    /// The folder's modification time, if any later change is sure to move that.
    valid_for: Option<SystemTime>,
    parts: Vec<(u64, PathBuf)>,
    /// When all parts of a group were last found in order, since the folder last changed.
    verified: FxHashMap<u64, Time>,
}

impl Files {
    /// Whether a file may be read from its start. Call it after reading the file's first bytes, so that no rotation can
    /// come between the answer and the read. After `false`, the file is reported as changed once it can be read.
    pub fn may_begin(&mut self, id: FileId, handle: &File) -> bool {
        let Some(file) = self.get(id).filter(|file| self.parts_since.is_some() && file.began.is_none()).cloned() else {
            return true;
        };
        if let Some(original) = self.original_of_copy(&file, handle) {
            self.copies.insert(id, original);
            return false;
        }
        if !self.is_verified(&file) && !self.verify_group(id, &file) {
            self.changed.push(id);
            return false;
        }
        !self.skip_if_overtaken(id, handle) && !self.inherit(&file, handle)
    }

    /// A rotated part needs no new check of its group if neither it nor its folder has changed since the last check.
    fn is_verified(&mut self, part: &TrackedFile) -> bool {
        let listing = part.path.parent().filter(|_| part.is_rotated()).and_then(|folder| {
            let listing = self.listings.get_mut(&path_hash(folder))?;
            listing.refresh(folder);
            listing.verified.get(&part.group)
        });
        listing.is_some_and(|verified| part.changed < (*verified - CLOCK_TICK).0.cast_signed())
    }

    /// Checks the other files of the group. Gives whether no earlier part turned up and none has changed.
    fn verify_group(&mut self, id: FileId, file: &TrackedFile) -> bool {
        let (began, changed) = (Time::now(), self.changed.len());
        let is_stable = self.observe_parts(file);
        for other in self.group(file.group).filter(|other| *other != id).collect::<Vec<FileId>>() {
            self.verify(other, file);
        }
        let is_part = |id: &FileId| self.get(*id).is_none_or(|file| file.is_rotated() || file.missing_since.is_some());
        let is_in_order = is_stable && self.lost.is_empty() && !self.changed[changed..].iter().any(is_part);
        let listing = file.path.parent().and_then(|folder| self.listings.get_mut(&path_hash(folder)));
        if let Some(listing) = listing.filter(|_| is_in_order && file.is_rotated()) {
            listing.verified.insert(file.group, began);
        }
        is_in_order
    }

    /// Notes that a file is read as far as it goes. `is_torn` says that it ends inside a line.
    pub fn mark_caught_up(&mut self, id: FileId, is_torn: bool) {
        let Some(file) = self.files.get_mut(&id) else { return };
        file.caught_up = true;
        if (file.is_rotated() || file.missing_since.is_some()) && !self.copies.contains_key(&id) {
            let ends = self.part_ends.entry(file.group).or_default();
            ends.retain(|(part, is_torn)| *part != id && *is_torn);
            ends.push((id, is_torn));
        }
    }

    /// The rotated parts that a file goes on from, oldest first: the last one read, and those that end inside a line.
    pub fn earlier_parts(&self, id: FileId) -> Vec<FileId> {
        let Some(file) = self.get(id) else { return Vec::new() };
        let parts = self.part_ends.get(&file.group).into_iter().flatten().map(|(part, _)| *part);
        parts.filter(|part| *part != id && self.get(*part).is_some_and(|part| part.rank() <= file.rank())).collect()
    }

    pub fn has_unread_later_part(&self, id: FileId) -> bool {
        let Some(file) = self.get(id).filter(|file| file.is_rotated() || file.missing_since.is_some()) else {
            return false;
        };
        let mut others = self.group(file.group).filter(|part| *part != id).filter_map(|part| self.get(part));
        others.any(|part| part.position.offset == 0 && part.size > 0 && !part.passed_over && part.rank() >= file.rank())
    }

    /// The file that a part is only a copy of, for as long as that is not truncated.
    fn original_of_copy(&self, part: &TrackedFile, handle: &File) -> Option<FileId> {
        let id = *self.by_path.get(&part.group).filter(|_| part.is_rotated())?;
        let original = self.get(id).filter(|original| original.match_kind != MatchKind::Outside)?;
        let whole = Position::at_end_of(handle).ok().filter(|whole| whole.offset > 0)?;
        let original = File::open(&original.path).ok()?;
        (Inode::of(&original.metadata().ok()?) != part.inode && whole.is_in(&original).ok()?).then_some(id)
    }

    /// Checks that another file of the group still holds what was read from it, or is still only a copy.
    fn verify(&mut self, id: FileId, unread: &TrackedFile) {
        self.check(id);
        let Some(file) = self.get(id).filter(|file| file.missing_since.is_none()) else { return };
        let Ok(handle) = File::open(&file.path) else { return };
        if !file.position.is_in(&handle).unwrap_or(true) {
            self.lost.insert(id);
        } else if self.copies.contains_key(&id)
            && file.rank() < unread.rank()
            && self.original_of_copy(file, &handle).is_none()
        {
            self.changed.push(id);
        }
    }

    /// After a rotation by copy and truncation, the original may have been read past the end of its copy. The copy then
    /// has nothing new, and is marked as read.
    fn skip_if_overtaken(&mut self, id: FileId, handle: &File) -> bool {
        let original = self.copies.remove(&id).and_then(|original| self.get(original));
        let Some(original) = original.filter(|original| original.missing_since.is_some()) else { return false };
        let (read, decoder) = (original.position.offset, original.decoder.clone());
        let whole = Position::at_end_of(handle).ok().filter(|whole| whole.offset < read);
        let Some((whole, copy)) = whole.zip(self.get_mut(id)) else { return false };
        (copy.position, copy.decoder) = (whole, decoder);
        true
    }

    /// Takes over the position of a missing file of the group, if this file holds what was read from that one.
    fn inherit(&mut self, file: &TrackedFile, handle: &File) -> bool {
        let gone = self.group(file.group).filter_map(|other| Some((other, self.get(other)?)));
        let ancestor = gone
            .filter(|(_, other)| other.missing_since.is_some() && other.position.offset > 0)
            .filter(|(_, other)| other.position.is_in(handle).unwrap_or(false))
            .max_by_key(|(_, other)| other.position.offset);
        let Some(((ancestor, _), metadata)) = ancestor.zip(handle.metadata().ok()) else { return false };
        self.resume_in(ancestor, &file.path, &metadata);
        true
    }

    /// Takes up a file's rotated parts, also outside the watched paths. `false` if they are being renamed just now.
    pub(super) fn observe_parts(&mut self, file: &TrackedFile) -> bool {
        let Some((since, folder)) = self.parts_since.zip(file.path.parent()) else { return true };
        let listing = self.listings.entry(path_hash(folder)).or_default();
        listing.refresh(folder);
        let parts = listing.parts.iter().filter(|(group, _)| *group == file.group);
        let mut is_stable = true;
        for path in parts.map(|(_, path)| path.clone()).collect::<Vec<PathBuf>>() {
            let Ok(metadata) = fs::metadata(&path) else {
                is_stable = false;
                self.listings.remove(&path_hash(folder));
                continue;
            };
            let is_new = metadata.modified().is_ok_and(|time| Time::from(time) >= since);
            if is_new || self.by_inode.contains_key(&Inode::of(&metadata)) {
                self.observe(&path, &metadata, file.match_kind);
                let part = self.at_path(&path).filter(|part| self.get(*part).is_some_and(|part| !part.rotated_out));
                if let Some(part) = part.and_then(|part| self.get_mut(part)) {
                    part.rotated_out = true;
                }
            }
        }
        is_stable
    }
}

impl Listing {
    fn refresh(&mut self, folder: &Path) {
        let modified = fs::metadata(folder).and_then(|metadata| metadata.modified()).ok();
        if modified.is_some() && modified == self.valid_for {
            return;
        }
        self.verified.clear();
        self.valid_for = modified.filter(|time| time.elapsed().is_ok_and(|age| age > CLOCK_TICK));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let paths =
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file())).map(|entry| entry.path());
        self.parts =
            paths.map(|path| (rotation_group_of(&path), path)).filter(|(of, path)| *of != path_hash(path)).collect();
    }
}
