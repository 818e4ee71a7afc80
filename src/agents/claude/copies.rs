//! Notices lines that a conversation has twice. An editor appends earlier turns again under new line ids, and a side
//! question's file opens with a copy of the conversation. A copy keeps its time, so only an old line can be one.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::line::{Block, Line};
use crate::model::table::{Queue, Rows};
use crate::model::time::Time;

/// Hashes are kept in groups, so that a commit writes only the newest and a search skips most.
const GROUP_SIZE: usize = 24;
const MAX_GROUPS: usize = 1024;
/// How much of a text's opening is compared.
const TEXT_BYTES: usize = 200;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Copies {
    groups: Queue<Group>,
    /// The time of the latest line.
    pub latest: Time,
}

/// The earliest and the latest time of some lines, and their hashes.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Group(Time, Time, Vec<u32>);

impl Copies {
    /// Whether `owner`, a subagent, or else the main agent has had this line.
    pub fn has(&self, owner: Option<&str>, line: &Line, json: &str) -> bool {
        let time = line.time();
        if time > Some(self.latest) {
            return false;
        }
        let Some(hash) = hashes(line, json).next() else { return false };
        let (own, main) = (owned(hash, owner), owned(hash, None));
        let covers = |Group(from, to, _): &&Group| time.is_none_or(|time| (*from..=*to).contains(&time));
        self.groups.iter().filter(covers).any(|Group(.., hashes)| hashes.contains(&own) || hashes.contains(&main))
    }

    pub fn remember(&mut self, owner: Option<&str>, line: &Line, json: &str) {
        let time = line.time().unwrap_or(self.latest);
        for hash in hashes(line, json) {
            self.latest = self.latest.max(time);
            if self.groups.iter().next_back().is_none_or(|Group(.., hashes)| hashes.len() == GROUP_SIZE) {
                self.groups.push(Group(time, time, Vec::new()), MAX_GROUPS);
            }
            if let Some(Group(from, to, hashes)) = self.groups.last_mut() {
                (*from, *to) = (time.min(*from), time.max(*to));
                hashes.push(owned(hash, owner));
            }
        }
    }

    pub fn rows(&mut self) -> &mut dyn Rows {
        self.groups.rows()
    }
}

fn owned(hash: u64, owner: Option<&str>) -> u32 {
    xxh3_64_with_seed(owner.unwrap_or_default().as_bytes(), hash) as u32
}

fn mix(seed: u64, parts: &[&str]) -> u64 {
    let opening = |part: &str| part.len().min(TEXT_BYTES);
    parts.iter().fold(seed, |hash, part| xxh3_64_with_seed(&part.as_bytes()[..opening(part)], hash ^ part.len() as u64))
}

/// A line's hashes: one for each block of a message, since a copy may have each block on a line of its own. A line that
/// does no harm twice has none.
fn hashes<'a>(line: &'a Line, json: &str) -> impl Iterator<Item = u64> + use<'a> {
    let (kind, time) = (line.kind.text(), line.time().map(|time| time.0));
    let content = line.content.unwrap_or_default();
    let whole = match (kind, time) {
        ("cost-state", _) => Some(xxh3_64_with_seed(json.as_bytes(), 0)),
        ("system" | "queue-operation", Some(time)) => {
            Some(mix(time, &[line.subtype.text(), line.operation.text(), content]))
        }
        // Hooks that run together differ in little else.
        ("attachment", Some(time)) => Some(mix(time, &[line.uuid.text()])),
        _ => None,
    };
    let message = line.message().map_or("", |message| message.id.text());
    let of_block = move |block: &Block| {
        let words = block.text.get().unwrap_or(block.thinking.text());
        let id = block.id.get().unwrap_or(block.tool_use_id.text());
        Some(mix(time?, &[message, block.kind.text(), id, words]))
    };
    whole.into_iter().chain(line.blocks().filter_map(of_block))
}
