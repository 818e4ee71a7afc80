//! Sorts changed files into main files, which are queued, and children's files, which are read with those.

use xxhash_rust::xxh3::xxh3_64;

use super::Runner;
use super::file_source::{Decoded, Place, compressed, database, decode};
use crate::agents::{self, Batch, Decoder, Extent};
use crate::engine::{Amount, Key, conversation_key};
use crate::model::time::Time;
use crate::source::{
    FileId, Files, MatchKind, Membership, Pod, Position, Role, TrackedFile, Unpacker, is_compressed, path_hash,
};

/// How many frames are looked at for what a file is, before it is left to its reading to find out.
const MAX_PEEKED: usize = 200;

pub(super) fn needs_placement(file: &TrackedFile) -> bool {
    let format = file.decoder.format.as_deref().and_then(agents::format);
    file.membership.is_none()
        && !matches!(file.role, Role::Foreign | Role::Database)
        && format.is_none_or(|format| format.extent.has_children())
}

/// Gives a file its place among its conversation's files, if one of these records shows it.
pub(super) fn apply_placement(files: &mut Files, id: FileId, batch: &Batch) -> bool {
    let Some(path) = files.get(id).map(|file| &file.path) else { return false };
    let placed = batch.records().find_map(|parsed| Some((parsed.record().place(path)?, parsed)));
    let Some((placement, parsed)) = placed else { return false };
    let folder = placement.folder.as_deref().or(path.parent()).filter(|_| parsed.format.extent == Extent::Folder);
    let key = |name: &str| conversation_key(parsed.format, name, folder.map_or(0, path_hash));
    let membership = Membership {
        key: key(placement.parent.as_ref().unwrap_or(&placement.id)),
        alias: placement.alias.as_deref().map(key),
        child: placement.parent.is_some().then_some(placement.id),
    };
    let Some(file) = files.get_mut(id) else { return false };
    file.role = if membership.child.is_some() { Role::Child } else { Role::Main };
    file.membership = Some(membership.into());
    if let Some(group) = placement.fork_group.filter(|_| file.began.is_none() && file.position.offset == 0) {
        let began = parsed.time.unwrap_or(file.modified);
        files.join_fork_group(id, xxh3_64(group.as_bytes()), began);
    }
    true
}

impl<S> Runner<S> {
    /// Queues what changed since the last call.
    pub(super) fn take_changes(&mut self, now: Time) {
        let mut changed = self.files.take_changed(now);
        for id in self.files.take_removed() {
            self.engine.families.remove(id);
        }
        changed.retain(|id| self.note_if_passed_over(*id));
        // A main file must be known before its children look for it.
        for id in &changed {
            self.place(*id);
            self.join_family(*id);
        }
        for id in changed {
            self.queue_changed(id);
        }
    }

    /// `false` for a file outside the paths of this run, and for a compressed one whose original is read.
    fn note_if_passed_over(&mut self, id: FileId) -> bool {
        let Some(file) = self.files.get(id) else { return false };
        let original = is_compressed(&file.path).then(|| file.path.with_extension(""));
        let is_copy = original.is_some_and(|original| self.files.at_path(&original).is_some() && original.exists());
        let is_outside = file.match_kind == MatchKind::Outside || is_copy;
        let passed_over = is_outside || file.modified < self.settings.since && file.position.offset == 0;
        if file.passed_over != passed_over
            && let Some(file) = self.files.get_mut(id)
        {
            file.passed_over = passed_over;
        }
        !is_outside
    }

    fn place(&mut self, id: FileId) {
        let Some(file) = self.files.get(id).filter(|file| needs_placement(file)) else { return };
        let may_be_needed = !file.passed_over || self.settings.roots.layout().may_be_child(&file.path);
        if may_be_needed && (file.position.offset == 0 || file.decoder.format.is_some()) {
            self.peek(id, |files, batch| {
                let is_alone = batch.records().any(|parsed| !parsed.format.extent.has_children());
                (is_alone || apply_placement(files, id, batch)).then_some(())
            });
        }
    }

    pub(super) fn join_family(&mut self, id: FileId) -> Option<Key> {
        let file = self.files.get(id)?;
        Some(self.engine.families.add(id, file.membership.as_ref()?, file.modified, file.unread() > 0))
    }

    pub(super) fn queue_changed(&mut self, id: FileId) {
        let family = self.join_family(id);
        let Some(file) = self.files.get(id).filter(|file| file.modified >= self.settings.since || !file.passed_over)
        else {
            return;
        };
        if file.missing_since.is_some() && file.decoder.format.is_some() && Pod::of(&file.path).is_some() {
            self.deleted_pod_logs.insert(id);
        }
        let is_wanted = file.match_kind > MatchKind::Companion;
        let Some(family) = family.filter(|_| file.role == Role::Child) else {
            if is_wanted {
                self.files.enqueue(id);
            }
            return;
        };
        let is_readable = |main: &TrackedFile| main.size > 0 && main.match_kind > MatchKind::Companion;
        match self.engine.families.main(family).filter(|main| self.files.get(*main).is_some_and(is_readable)) {
            _ if file.modified < self.settings.since || file.unread() == 0 => {}
            Some(main) => self.files.enqueue(main),
            None if is_wanted => self.engine.families.note_orphans(family, file.modified),
            None => {}
        }
    }

    /// Shows `look` a file's opening records, batch by batch, until it returns a value. The file's position stays.
    pub(super) fn peek<T>(&mut self, id: FileId, mut look: impl FnMut(&mut Files, &Batch) -> Option<T>) -> Option<T> {
        let handle = self.files.open_briefly(id)?;
        let file = self.files.get(id)?;
        let (size, mut position, mut peeked) = (file.size, Position::default(), 0);
        let format = file.decoder.format.as_deref().and_then(agents::format);
        let mut decoder = Decoder { format, forced: self.settings.forced_format, at_end: true, ..Decoder::default() };
        if let Some(log) = database::row_log(&self.settings.roots, file, &handle) {
            let batch = database::first_row(log, file, &handle, decoder)?;
            return look(&mut self.files, &batch);
        } else if is_compressed(&file.path) {
            let batch = compressed::unpack(&mut Unpacker::new(handle), 0, Amount::FirstRecord, decoder).ok()??;
            return look(&mut self.files, &batch);
        }
        while peeked < MAX_PEEKED
            && let Ok(Decoded::Frames(batch, _)) =
                decode(Place { file: &handle, size, position, carried: &[] }, Amount::FirstRecord, decoder)
        {
            if let Some(seen) = look(&mut self.files, &batch) {
                return Some(seen);
            }
            let last = batch.frames().last()?;
            (position, peeked) = (position.after(&batch.bytes()[..last.end]), peeked + batch.frames().len());
            decoder.framer = last.after;
            decoder.format = decoder.format.or(batch.records().next().map(|parsed| parsed.format));
        }
        None
    }
}
