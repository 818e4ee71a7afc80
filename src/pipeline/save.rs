//! Writes what has changed in the pipeline to its store.

use super::tracer::Tracer;
use super::{Conversation, Pipeline};
use crate::model::time::Time;
use crate::store::{Checkpoint, Outgoing};

/// How many ended conversations a command with no state directory keeps in memory before it sets them aside.
const MAX_IDLE_CONVERSATIONS: usize = 64;

impl Pipeline {
    /// Keeps memory flat where nothing is saved: the records of ended conversations go to a temporary store.
    pub fn shed(&mut self) -> anyhow::Result<()> {
        self.files.unsaved.clear();
        if self.ending {
            self.discard_read_files();
        }
        let idle = self.tracer.conversations.values().filter(|conversation| !conversation.is_open());
        if self.tracer.conversations.len() > MAX_IDLE_CONVERSATIONS && idle.count() > MAX_IDLE_CONVERSATIONS / 2 {
            self.save_where(&Outgoing::default(), Time::now(), |conversation| !conversation.is_open())?;
        }
        Ok(())
    }

    /// Moves read positions, open runs and the outbox in one transaction. If it fails, nothing is forgotten,
    /// and it can be tried again.
    pub fn save(&mut self, outgoing: &Outgoing, now: Time) -> anyhow::Result<()> {
        self.save_where(outgoing, now, |_| true)?;
        self.shelve();
        Ok(())
    }

    fn save_where(
        &mut self,
        outgoing: &Outgoing,
        now: Time,
        wanted: impl Fn(&Conversation) -> bool,
    ) -> anyhow::Result<()> {
        let Tracer { conversations, store, policy, claims, .. } = &mut self.tracer;
        let is_due = |conversation: &Conversation| conversation.unsaved && wanted(conversation);
        for conversation in conversations.values_mut().filter(|conversation| is_due(conversation)) {
            conversation.reader.seal(policy);
        }
        let checkpoint = Checkpoint {
            files: self.files.unsaved.iter().map(|id| (*id, self.files.get(*id))).collect(),
            conversations: conversations
                .iter()
                .filter(|(_, conversation)| is_due(conversation))
                .map(|(key, conversation)| (*key, &**conversation))
                .collect(),
            claims,
            outgoing,
        };
        store.commit(&checkpoint, now)?;
        self.files.unsaved.clear();
        claims.clear();
        conversations.retain(|_, conversation| {
            if is_due(conversation) {
                conversation.unsaved = false;
                conversation.tree.contents.mark_saved();
            }
            conversation.is_open()
        });
        Ok(())
    }
}
