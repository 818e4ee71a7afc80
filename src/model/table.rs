//! A map that knows which of its entries changed, so that saving it costs only those.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Deref;

use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Reads like a `BTreeMap`. Use it for saved state that grows with the input, such as open calls, and hand it to
/// the store as [`Rows`]. A table that the store is not given is saved whole with its struct.
#[derive(Clone, Debug)]
pub struct Table<K, V> {
    entries: BTreeMap<K, V>,
    /// The keys whose rows are out of date, or `None` while the table is saved with its struct.
    changed: Option<BTreeSet<K>>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), changed: None }
    }
}

impl<K, V> Deref for Table<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<K: Ord + Clone, V> Table<K, V> {
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.note_change(&key);
        self.entries.insert(key, value)
    }

    /// Counts as a change, so look with `get` first where most calls would change nothing.
    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        if let Some(changed) = &mut self.changed {
            changed.insert(self.entries.get_key_value(key)?.0.clone());
        }
        self.entries.get_mut(key)
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (key, value) = self.entries.remove_entry(key)?;
        self.note_change(&key);
        Some(value)
    }

    pub fn pop_first(&mut self) -> Option<(K, V)> {
        self.entries.pop_first().inspect(|(key, _)| self.note_change(key))
    }

    fn note_change(&mut self, key: &K) {
        if let Some(changed) = &mut self.changed {
            changed.insert(key.clone());
        }
    }
}

/// A [`Table`] that reads like a list, oldest first, and is saved like one while it is short.
#[derive(Clone, Debug)]
pub struct Queue<V>(Table<u64, V>);

impl<V> Default for Queue<V> {
    fn default() -> Self {
        Self(Table::default())
    }
}

impl<V> Queue<V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &V> {
        self.0.values()
    }

    /// Drops the oldest entry rather than grow past `limit`.
    pub fn push(&mut self, value: V, limit: usize) {
        self.0.insert(self.0.last_key_value().map_or(0, |(last, _)| last + 1), value);
        if self.0.len() > limit {
            self.0.pop_first();
        }
    }

    pub fn last_mut(&mut self) -> Option<&mut V> {
        let last = *self.0.last_key_value()?.0;
        self.0.get_mut(&last)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = V> {
        std::iter::from_fn(|| self.0.pop_first().map(|(_, value)| value))
    }

    pub fn rows(&mut self) -> &mut Table<u64, V> {
        &mut self.0
    }
}

impl<V: Serialize> Serialize for Queue<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().take_while(|_| self.0.changed.is_none()))
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Queue<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Table { entries: (0..).zip(Vec::deserialize(deserializer)?).collect(), changed: None }))
    }
}

/// A struct's tables, each under the name that its rows are stored by.
pub type Tables<'a> = Vec<(&'static str, &'a mut dyn Rows)>;

/// A [`Table`] as the store sees it: keys and values in JSON.
pub trait Rows {
    /// The rows to write, where a removed entry has no value. Call it before the table's struct is serialized.
    /// A table stays with its struct until it has had more than `max_inline` entries.
    fn changes(&mut self, max_inline: usize) -> serde_json::Result<Vec<(String, Option<String>)>>;
    fn mark_saved(&mut self);
    fn restore(&mut self, key: &str, value: &str) -> serde_json::Result<()>;
}

impl<K, V> Rows for Table<K, V>
where
    K: Ord + Clone + Serialize + DeserializeOwned,
    V: Serialize + DeserializeOwned,
{
    fn changes(&mut self, max_inline: usize) -> serde_json::Result<Vec<(String, Option<String>)>> {
        if self.changed.is_none() && self.len() > max_inline {
            self.changed = Some(self.keys().cloned().collect());
        }
        let row = |key: &K| Ok((serde_json::to_string(key)?, self.get(key).map(serde_json::to_string).transpose()?));
        self.changed.iter().flatten().map(row).collect()
    }

    fn mark_saved(&mut self) {
        self.changed = self.changed.take().filter(|_| !self.is_empty()).map(|_| BTreeSet::new());
    }

    fn restore(&mut self, key: &str, value: &str) -> serde_json::Result<()> {
        self.entries.insert(serde_json::from_str(key)?, serde_json::from_str(value)?);
        self.changed.get_or_insert_default();
        Ok(())
    }
}

/// A list of pairs, since a JSON object cannot have a tuple as a key. It is empty if the entries are in rows.
impl<K: Serialize, V: Serialize> Serialize for Table<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.entries.iter().take_while(|_| self.changed.is_none()))
    }
}

/// Also reads an object, so that a saved `BTreeMap` can become a table.
impl<'de, K: Ord + Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for Table<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, K: Ord + Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for Table<K, V> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a table")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut pairs: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = pairs.next_element()? {
            self.entries.insert(key, value);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry()? {
            self.entries.insert(key, value);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_saved_gives_the_table_back() {
        for seed in 0..50 {
            let (mut random, mut table) = (fastrand::Rng::with_seed(seed), Table::<(u8, bool), u32>::default());
            let mut rows = BTreeMap::new();
            for step in 0..300 {
                let key = (random.u8(..12), random.bool());
                match random.u8(..if step % 100 < 50 { 4 } else { 12 }) {
                    0 | 1 => _ = table.insert(key, step),
                    2 => table.get_mut(&key).into_iter().for_each(|value| *value += 1),
                    3 => _ = table.remove(&key),
                    _ => _ = table.pop_first(),
                }
                let changes = table.changes(8).unwrap();
                if random.u8(..4) == 0 {
                    continue; // The commit failed.
                }
                rows.extend(changes);
                let mut restored: Table<_, _> = serde_json::from_value(serde_json::json!(table)).unwrap();
                table.mark_saved();
                for (key, value) in rows.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))) {
                    restored.restore(key, value).unwrap();
                }
                assert_eq!(*restored, *table, "seed {seed}");
                if random.bool() {
                    table = restored;
                }
            }
        }
    }

    #[test]
    fn a_large_table_saves_only_what_changed() {
        let mut table = Queue::default();
        (0..1000).for_each(|value| table.push(value, 1000));
        assert_eq!(table.rows().changes(8).unwrap().len(), 1000);
        table.rows().mark_saved();
        table.push(7, 1000);
        assert_eq!(table.rows().changes(8).unwrap(), [("0".into(), None), ("1000".into(), Some("7".into()))]);
        assert_eq!(serde_json::to_string(&table).unwrap(), "[]");
    }
}
