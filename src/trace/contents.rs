//! The content of open spans: an append-only list for each node and model call, beside the tree.
//! Saving it costs only what was added since the last save.

use std::collections::BTreeMap;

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
}

#[derive(Clone, Debug, Default)]
struct List {
    items: Vec<Item>,
    saved: usize,
}

impl Contents {
    pub(super) fn push(&mut self, node: NodeId, item: Item) {
        self.lists.entry(node).or_default().items.push(item);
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
        self.lists.iter().map(|(node, list)| (*node, &list.items[list.saved..])).filter(|(_, items)| !items.is_empty())
    }

    pub fn mark_saved(&mut self) {
        self.discarded.clear();
        for list in self.lists.values_mut() {
            list.saved = list.items.len();
        }
    }

    pub fn restore(&mut self, node: NodeId, items: Vec<Item>) {
        let list = self.lists.entry(node).or_default();
        list.items.extend(items);
        list.saved = list.items.len();
    }
}
