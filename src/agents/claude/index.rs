//! Finds open agents and calls by what the input calls them, without a search through them all.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::mem::discriminant;
use std::ops::Bound::{Excluded, Included};
use std::ops::Deref;

use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use crate::model::event::NodeId;
use crate::model::table::Table;

/// Up to this many entries are searched faster than they are indexed.
const MAX_UNINDEXED: usize = if cfg!(test) { 2 } else { 24 };

/// What an agent or a call can be looked up by. Several may have the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key<'a> {
    /// An agent with this id.
    Id(&'a str),
    InRun(NodeId),
    /// A subagent that the call with this id started.
    StartedBy(&'a str),
    /// A subagent whose stream lines name this call.
    Label(&'a str),
    /// A workflow's agent under this call.
    Under(NodeId),
    /// A teammate with this name.
    Teammate(&'a str),
    /// A subagent with this line in its inline chain.
    Chained(u64),
    /// A subagent whose notification has not come.
    Working {
        has_spoken: bool,
    },

    /// A call of this agent.
    CallOf(NodeId),
    /// The same, if its own line was seen.
    SeenCallOf(NodeId),
    /// A call of this agent with this id.
    Call(NodeId, Option<&'a str>),
    Inferred(&'a str),
    /// A call with this id and no subagent.
    Unclaimed(&'a str),
    /// A call of this tool that may start a subagent and has not.
    Waiting(&'a str),
    /// The same, by the fingerprint of its prompt.
    WaitingWith(u64),
    /// A `Workflow` call.
    Workflow,
}

pub trait Keyed {
    /// Shows `visit` each of its keys. An iterator of them takes several times as long to search.
    fn each_key(&self, visit: impl FnMut(Option<Key>));

    fn has_key(&self, key: Key) -> bool {
        let mut is_found = false;
        self.each_key(|own| is_found |= own.is_some_and(|own| discriminant(&own) == discriminant(&key) && own == key));
        is_found
    }
}

/// A table whose entries can also be found by their keys. The index follows every change, and is not saved.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Indexed<V> {
    table: Table<NodeId, V>,
    #[serde(skip)]
    index: Option<Index>,
}

#[derive(Clone, Debug, Default)]
struct Index {
    by_hash: BTreeSet<(u64, NodeId)>,
    hashes: FxHashMap<NodeId, Vec<u64>>,
    /// The entry that was changed last. It is indexed at the next change, when its keys are settled.
    changing: NodeId,
}

impl<V> Deref for Indexed<V> {
    type Target = Table<NodeId, V>;

    fn deref(&self) -> &Self::Target {
        &self.table
    }
}

impl<V: Keyed> Indexed<V> {
    /// The entries with this key, oldest first.
    pub fn find<'a>(&'a self, key: Key<'a>) -> impl DoubleEndedIterator<Item = (NodeId, &'a V)> {
        let indexed = self.index.iter().flat_map(move |index| index.candidates(key));
        let indexed = indexed.filter_map(|node| self.table.get_key_value(&node));
        let unindexed = self.index.is_none().then(|| self.table.iter()).into_iter().flatten();
        let found = indexed.chain(unindexed).filter(move |(_, value)| value.has_key(key));
        found.map(|(node, value)| (*node, value))
    }

    pub fn newest(&self, key: Key) -> Option<NodeId> {
        self.find(key).next_back().map(|(node, _)| node)
    }

    pub fn insert(&mut self, node: NodeId, value: V) {
        self.begin_change(node);
        self.table.insert(node, value);
    }

    pub fn get_mut(&mut self, node: &NodeId) -> Option<&mut V> {
        self.begin_change(*node);
        self.table.get_mut(node)
    }

    pub fn remove(&mut self, node: &NodeId) -> Option<V> {
        self.begin_change(*node);
        self.table.remove(node)
    }

    /// For the store, which adds entries only before the first change.
    pub fn rows(&mut self) -> &mut Table<NodeId, V> {
        &mut self.table
    }

    fn begin_change(&mut self, node: NodeId) {
        match &mut self.index {
            Some(index) if index.changing == node => {}
            Some(_) if self.table.is_empty() => self.index = None,
            Some(index) => {
                let settled = std::mem::replace(&mut index.changing, node);
                index.update(settled, self.table.get(&settled));
            }
            None if self.table.len() > MAX_UNINDEXED => {
                let index = self.index.insert(Index { changing: node, ..Index::default() });
                self.table.iter().for_each(|(node, value)| index.update(*node, Some(value)));
            }
            None => {}
        }
    }
}

impl Index {
    fn update(&mut self, node: NodeId, value: Option<&impl Keyed>) {
        for hash in self.hashes.remove(&node).unwrap_or_default() {
            self.by_hash.remove(&(hash, node));
        }
        if let Some(value) = value {
            let mut hashes = Vec::new();
            value.each_key(|key| hashes.extend(key.map(|key| FxBuildHasher.hash_one(key))));
            self.by_hash.extend(hashes.iter().map(|hash| (*hash, node)));
            self.hashes.insert(node, hashes);
        }
    }

    /// The entries that may have this key, in order.
    fn candidates(&self, key: Key) -> impl DoubleEndedIterator<Item = NodeId> + use<'_> {
        let hash = FxBuildHasher.hash_one(key);
        let older = self.by_hash.range((hash, NodeId(0))..(hash, self.changing));
        let newer = self.by_hash.range((Excluded((hash, self.changing)), Included((hash, NodeId(u64::MAX)))));
        older.map(|(_, node)| *node).chain([self.changing]).chain(newer.map(|(_, node)| *node))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Keyed for u64 {
        fn each_key(&self, visit: impl FnMut(Option<Key>)) {
            [Some(Key::Chained(self % 3)), None, Some(Key::WaitingWith(*self))].into_iter().for_each(visit);
        }
    }

    #[test]
    fn it_finds_what_a_search_would() {
        let (mut random, mut indexed) = (fastrand::Rng::with_seed(1), Indexed::<u64>::default());
        for step in 0..5000 {
            let (node, value) = (NodeId(random.u64(..10)), random.u64(..6));
            match random.u8(..if step % 200 < 100 { 3 } else { 30 }) {
                0 => indexed.insert(node, value),
                1 => indexed.get_mut(&node).into_iter().for_each(|old| *old = value),
                _ => _ = indexed.remove(&node),
            }
            let found: Vec<NodeId> = indexed.find(Key::Chained(value % 3)).map(|(node, _)| node).collect();
            let searched = indexed.iter().filter(|(_, own)| *own % 3 == value % 3).map(|(node, _)| *node);
            assert_eq!(found, searched.collect::<Vec<_>>());
        }
    }
}
