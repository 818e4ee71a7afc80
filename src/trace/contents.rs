//! The content of open spans: an append-only list for each node and model call, beside the tree.
//! Saving it costs only what was added since the last save.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::SpanEvent;
use crate::model::attribute::{Attribute, Value};
use crate::model::content::{Part, Text};
use crate::model::event::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Item {
    Attribute(Attribute, Value),
    Event(SpanEvent),
    /// On a call: what its subagent inherits.
    Brief {
        description: Option<Text>,
        prompt: Option<Text>,
    },
    /// The agent's final answer, as reported.
    Answer(Text),
    /// On a model call: a part of its reply. A tool call has its node, whose arguments may follow.
    Part(Part, Option<NodeId>),
    Arguments(NodeId, Text),
}

#[derive(Clone, Debug, Default)]
pub struct Contents {
    lists: BTreeMap<NodeId, List>,
    /// Nodes whose saved items are no longer wanted.
    discarded: Vec<NodeId>,
    /// Nodes with unsaved items, or `None` before the first save, when that is all of them.
    grown: Option<BTreeSet<NodeId>>,
}

#[derive(Clone, Debug, Default)]
struct List {
    items: Vec<Item>,
    saved: usize,
}

impl Contents {
    pub(super) fn push(&mut self, node: NodeId, item: Item) {
        self.lists.entry(node).or_default().items.push(item);
        if let Some(grown) = &mut self.grown {
            grown.insert(node);
        }
    }

    pub(super) fn get(&self, node: NodeId) -> &[Item] {
        self.lists.get(&node).map_or(&[], |list| &list.items)
    }

    pub(super) fn take(&mut self, node: NodeId) -> Vec<Item> {
        let list = self.lists.remove(&node).unwrap_or_default();
        if list.saved > 0 {
            self.discarded.push(node);
        }
        list.items
    }

    /// To be applied before [`Self::unsaved`]: a node can be in both.
    pub fn discarded(&self) -> &[NodeId] {
        &self.discarded
    }

    pub fn unsaved(&self) -> impl Iterator<Item = (NodeId, &[Item])> {
        let lists = self.grown().into_iter().filter_map(|node| Some((node, self.lists.get(&node)?)));
        lists.map(|(node, list)| (node, &list.items[list.saved..])).filter(|(_, items)| !items.is_empty())
    }

    pub fn mark_saved(&mut self) {
        self.discarded.clear();
        for node in self.grown() {
            self.lists.entry(node).and_modify(|list| list.saved = list.items.len());
        }
        self.grown = Some(BTreeSet::new());
    }

    fn grown(&self) -> Vec<NodeId> {
        self.grown
            .as_ref()
            .map_or_else(|| self.lists.keys().copied().collect(), |grown| grown.iter().copied().collect())
    }

    pub fn restore(&mut self, node: NodeId, items: Vec<Item>) {
        let list = self.lists.entry(node).or_default();
        list.items.extend(items);
        list.saved = list.items.len();
    }
}
