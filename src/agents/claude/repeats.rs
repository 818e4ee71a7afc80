//! Notices lines that a stream has twice, as when a log shipper sends a stretch again.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::line::Line;
use crate::model::table::{Queue, Rows};

/// The longest stretch that is noticed. The hashes are saved with the reader, so they must be few.
const MAX_REMEMBERED: usize = 256;
const GROUP_SIZE: usize = 8;
const UUID_BYTES: usize = 36;

/// Hashes of the latest lines that were used, in groups so that a commit writes only the newest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Repeats(Queue<Vec<u64>>);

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

    pub fn contains(&self, hash: u64) -> bool {
        self.0.iter().any(|group| group.contains(&hash))
    }

    pub fn remember(&mut self, hash: u64) {
        if self.0.iter().next_back().is_none_or(|group| group.len() == GROUP_SIZE) {
            self.0.push(Vec::with_capacity(GROUP_SIZE), MAX_REMEMBERED / GROUP_SIZE + 1);
        }
        self.0.last_mut().into_iter().for_each(|group| group.push(hash));
    }

    pub fn rows(&mut self) -> &mut dyn Rows {
        self.0.rows()
    }
}
