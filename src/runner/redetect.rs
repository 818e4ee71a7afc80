//! Corrects a state in which a version that knew fewer formats took a file for another agent's.

use std::collections::BTreeSet;
use std::fs::File;

use super::Runner;
use super::file_source::{Decoded, Place, decode};
use crate::agents::{self, Decoder};
use crate::engine::Amount;
use crate::source::{FileId, Position, TrackedFile};

/// The note that lists the formats against which the saved files have been checked.
const CHECKED_FORMATS: &str = "checked_formats";

impl Runner {
    /// The saved files whose format is now seen to be another. It looks only after the known formats have changed.
    pub(super) fn find_mistaken_files(&mut self) -> anyhow::Result<BTreeSet<FileId>> {
        let formats = agents::formats().map(|format| format.name).collect::<Vec<_>>().join(" ");
        if self.settings.forced_format.is_some() || self.store.note(CHECKED_FORMATS)?.as_ref() == Some(&formats) {
            return Ok(BTreeSet::new());
        }
        let mut mistaken = BTreeSet::new();
        self.store.each_file(|id, file| mistaken.extend(is_mistaken(&file).then_some(id)))?;
        // Corrections are saved later, so only a start that finds none can say that all is well.
        if mistaken.is_empty() {
            _ = self.store.set_note(CHECKED_FORMATS, &formats);
        }
        Ok(mistaken)
    }

    /// Restores such a file to be read from its start, and drops its open runs unsent.
    pub(super) fn read_anew(&mut self, id: FileId, file: TrackedFile) {
        file.decoder.conversation.into_iter().for_each(|key| self.engine.conversations.discard(key));
        self.files.restore(id, file.unread_again(), &self.settings.roots);
        self.files.unsaved.insert(id);
    }
}

fn is_mistaken(file: &TrackedFile) -> bool {
    let detect = || {
        let handle = File::open(&file.path).ok().filter(|handle| file.position.is_in(handle).unwrap_or(false))?;
        let start = Place { file: &handle, size: file.position.offset, position: Position::default(), carried: &[] };
        let Decoded::Frames(batch, _) = decode(start, Amount::FirstRecord, Decoder::default()).ok()? else {
            return None;
        };
        batch.records().next().map(|parsed| parsed.format.name)
    };
    file.decoder.format.as_deref().is_some_and(|saved| file.path.is_file() && detect().is_some_and(|now| now != saved))
}
