//! Copies a few files' records for another thread to read them, and takes the records back afterwards.

use super::file::{FileId, TrackedFile, path_hash};
use super::files::Files;

impl Files {
    /// Whether nothing of a file has been read, and no other file has to be read before or after it.
    pub fn is_unread_and_alone(&self, id: FileId) -> bool {
        self.get(id).is_some_and(|file| {
            let is_unread = file.position.offset == 0 && file.inner.is_none() && !file.caught_up;
            is_unread && file.missing_since.is_none() && !file.is_rotated() && self.group(file.group).eq([id])
        })
    }

    /// A table with only these files. Those of a family are marked as changed, so that they join it there too.
    pub fn copy_of(&self, ids: &[FileId]) -> Self {
        let mut copy = Self { last_id: self.last_id.clone(), sweep: self.sweep, is_copy: true, ..Self::default() };
        for (id, file) in ids.iter().filter_map(|id| Some((*id, self.get(*id)?))) {
            copy.insert(id, file.clone());
            copy.changed.extend(file.membership.is_some().then_some(id));
        }
        copy
    }

    /// Whether `copy` saw these files as they are known here, and found only files that are not known here.
    pub fn can_merge(&self, copy: &Self, ids: &[FileId]) -> bool {
        let is_same = |own: &TrackedFile, copied: &TrackedFile| {
            (&own.path, own.inode, own.size, own.changed, own.match_kind, own.history_until)
                == (&copied.path, copied.inode, copied.size, copied.changed, copied.match_kind, copied.history_until)
        };
        let is_new = |found: &TrackedFile| {
            !self.by_inode.contains_key(&found.inode)
                && !self.by_path.contains_key(&path_hash(&found.path))
                && self.group(found.group).next().is_none()
        };
        let own: Vec<(FileId, &TrackedFile)> = ids.iter().filter_map(|id| Some((*id, self.get(*id)?))).collect();
        copy.iter().all(|(_, file)| file.missing_since.is_none())
            && own.iter().all(|(id, own)| copy.get(*id).is_some_and(|copied| is_same(own, copied)))
            && copy.iter().filter(|(_, file)| is_new(file)).count() + own.len() == copy.files.len()
    }

    pub fn merge(&mut self, copy: &Self) {
        for (id, file) in copy.iter() {
            self.unlist(id);
            // Taking the other thread's allocation would leave a hole in this thread's memory for each file.
            self.insert(id, file.clone());
            self.unsaved.insert(id);
        }
    }
}
