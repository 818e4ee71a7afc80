//! Writes what has changed to the store.

use std::time::{Duration, Instant};

use super::Runner;
use crate::engine::Engine;
use crate::model::time::Time;
use crate::store::{Changes, Outgoing};

/// How many ended conversations a command with no state directory keeps in memory.
const MAX_CLOSED_CONVERSATIONS: usize = 64;
/// How long progress that changed no run may wait for a commit. Losing it only means reading those lines again.
const MAX_COMMIT_DELAY: Duration = Duration::from_secs(2);

impl Runner {
    /// Keeps memory flat where nothing is saved: the records of ended conversations go to a temporary store.
    pub fn evict_idle(&mut self) -> anyhow::Result<()> {
        self.files.unsaved.clear();
        if self.engine.input_is_whole {
            self.discard_read_children();
        }
        if self.engine.conversations.count_closed() > MAX_CLOSED_CONVERSATIONS {
            self.commit(&Outgoing::default(), true)?;
        }
        Ok(())
    }

    /// Moves read positions, open runs and the outbox in one transaction. If it fails, nothing is forgotten,
    /// and it can be tried again.
    pub fn save(&mut self, outgoing: &Outgoing) -> anyhow::Result<()> {
        let used = self.engine.stats.lines.used;
        let can_wait = |(time, used_then): (Instant, u64)| used_then == used && time.elapsed() < MAX_COMMIT_DELAY;
        if outgoing.is_empty() && self.last_commit.is_some_and(can_wait) {
            return Ok(());
        }
        self.expect_commit();
        self.commit(outgoing, false)?;
        self.last_commit = Some((Instant::now(), self.engine.stats.lines.used));
        self.evict_children();
        Ok(())
    }

    fn commit(&mut self, outgoing: &Outgoing, closed_only: bool) -> anyhow::Result<()> {
        let Engine { conversations, policy, claims, .. } = &mut self.engine;
        conversations.save(closed_only, |mut changed| {
            changed.iter_mut().for_each(|(_, conversation)| conversation.reader.seal(policy));
            let changes = Changes {
                files: self.files.unsaved.iter().map(|id| (*id, self.files.get(*id))).collect(),
                conversations: changed,
                claims,
                outgoing,
            };
            self.store.commit(changes, Time::now())
        })?;
        self.files.unsaved.clear();
        claims.clear();
        Ok(())
    }
}
