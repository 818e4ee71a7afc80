//! The subagents' files whose next line has been put off, since it is not yet clear which call they belong to.

use std::collections::{BTreeMap, BTreeSet};

use super::link::ChildInfo;
use crate::model::attribute::Name;
use crate::model::time::Time;

#[derive(Clone, Debug, Default)]
pub struct Unlinked {
    by_id: BTreeMap<Name, ChildInfo>,
    by_time: BTreeSet<(Time, Name)>,
    /// How many open with each prompt.
    prompts: BTreeMap<Option<u64>, usize>,
}

impl Unlinked {
    pub fn get(&self, id: &str) -> Option<&ChildInfo> {
        self.by_id.get(id)
    }

    pub fn insert(&mut self, child: ChildInfo) {
        self.remove(&child.id);
        self.by_time.insert((child.time, child.id.clone()));
        *self.prompts.entry(child.prompt).or_default() += 1;
        self.by_id.insert(child.id.clone(), child);
    }

    pub fn remove(&mut self, id: &str) -> Option<ChildInfo> {
        let child = self.by_id.remove(id)?;
        self.by_time.remove(&(child.time, child.id.clone()));
        if let Some(count @ 2..) = self.prompts.remove(&child.prompt) {
            self.prompts.insert(child.prompt, count - 1);
        }
        Some(child)
    }

    pub fn shares_prompt(&self, child: &ChildInfo) -> bool {
        self.prompts.get(&child.prompt).is_some_and(|count| *count > 1)
    }

    /// The oldest that began before `time` and is wanted.
    pub fn oldest(&self, before: Time, wanted: impl Fn(&ChildInfo) -> bool) -> Option<Name> {
        let mut earlier = self.by_time.iter().take_while(|(time, _)| *time < before).map(|(_, id)| id);
        earlier.find(|id| self.by_id.get(*id).is_some_and(&wanted)).cloned()
    }
}
