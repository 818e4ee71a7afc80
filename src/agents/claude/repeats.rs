//! Notices lines that a stream has twice, as when a log shipper sends a stretch again.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::line::Line;
use crate::model::table::{Queue, Rows};

/// The longest stretch that is noticed. The hashes are saved with the reader, so they must be few.
const MAX_REMEMBERED: usize = 256;
const GROUP_SIZE: usize = 8;
const UUID_BYTES: usize = 36;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Repeats {
    /// Hashes of the latest lines that were used, in groups so that a commit writes only the newest.
    groups: Queue<Vec<u64>>,
    /// The last two bytes of at least those hashes, which are much quicker to search.
    #[serde(skip)]
    endings: Vec<u16>,
}

impl Repeats {
    /// `None` for a line with no id. Someone may have put one placeholder in all ids, so more than the id counts.
    pub fn hash(line: &Line) -> Option<u64> {
        let uuid = line.uuid.get().filter(|uuid| uuid.len() == UUID_BYTES)?;
        let message = line.message().map(|message| &message.id);
        let block = line.blocks().next().into_iter().flat_map(|block| [&block.kind, &block.id, &block.tool_use_id]);
        let fields = [&line.kind, &line.subtype, &line.task_id].into_iter().chain(message).chain(block);
        let parts = fields.map(|field| field.text()).chain([uuid]);
        Some(parts.fold(line.timestamp.unwrap_or_default().0, |hash, part| xxh3_64_with_seed(part.as_bytes(), hash)))
    }

    pub fn contains(&mut self, hash: u64) -> bool {
        if self.endings.is_empty() || self.endings.len() > 2 * MAX_REMEMBERED {
            self.endings.clear();
            self.endings.extend(self.groups.iter().flatten().map(|hash| *hash as u16));
        }
        self.endings.contains(&(hash as u16)) && self.groups.iter().any(|group| group.contains(&hash))
    }

    /// For a hash that [`Self::contains`] has just not found.
    pub fn remember(&mut self, hash: u64) {
        if self.groups.iter().next_back().is_none_or(|group| group.len() == GROUP_SIZE) {
            self.groups.push(Vec::with_capacity(GROUP_SIZE), MAX_REMEMBERED / GROUP_SIZE + 1);
        }
        self.groups.last_mut().into_iter().for_each(|group| group.push(hash));
        self.endings.push(hash as u16);
    }

    pub fn rows(&mut self) -> &mut dyn Rows {
        self.groups.rows()
    }
}
