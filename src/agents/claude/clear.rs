//! `/clear` begins a new conversation and stops no background work. What that work writes from then on is in the new
//! conversation's files, and is handed to the old one.

use serde::{Deserialize, Serialize};

use super::layout::workflow_of;
use super::line::{Line, text_of};
use super::transcript::TranscriptReader;
use super::wording;
use crate::agents::{Context, Step};
use crate::model::attribute::{Name, name};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Clear {
    /// This conversation began with `/clear`.
    pub is_successor: bool,
    /// The old conversation's task whose notification began the main agent's turn.
    woken_by: Option<Name>,
}

/// Whether a line was handed over by the conversation that followed this one.
pub fn is_forwarded(line: &Line, context: &Context) -> bool {
    context.child.is_none() && line.transcript_session.id().is_some_and(|session| session != context.conversation)
}

impl TranscriptReader {
    /// Whether a subagent, a task or a workflow with this id belongs to an open run.
    pub(super) fn has_work(&self, id: &str) -> bool {
        self.run_of(id).is_some() || self.workflow_in(id).is_some()
    }

    /// The step that hands a line to the old conversation, if it may belong there.
    pub(super) fn forward(&mut self, line: &Line, context: &Context) -> Option<Step> {
        if !self.clear.is_successor || is_forwarded(line, context) {
            return None;
        }
        let is_foreign = |id: &&str| !self.has_work(id) && self.session.past(id).is_none();
        let id = match context.child {
            Some(child) if self.unlinked.get(child).is_some() || !is_foreign(&&**child) => None,
            Some(child) => match workflow_of(context.path) {
                Some(workflow) => Some(workflow).filter(is_foreign).map(name),
                // The first line of a subagent that began here follows no other.
                None => line.parent_uuid.get().map(|_| child.clone()),
            },
            None => {
                let is_user = line.kind.text() == "user" && line.tool_results().next().is_none();
                let text = match line.kind.text() {
                    "queue-operation" => text_of(line.content).into(),
                    "attachment" => text_of(line.attachment.get().and_then(|queued| queued.prompt)).into(),
                    _ => line.text(),
                };
                let notified = wording::is_notification(&text).then(|| wording::tag(&text, "task-id")).flatten();
                let foreign = notified.filter(is_foreign).map(name);
                if is_user && !line.is_meta.is_set() && !wording::is_interruption(&text) {
                    self.clear.woken_by = foreign.clone().filter(|_| !line.starts_no_turn.is_set());
                }
                let is_of_turn = !matches!(line.kind.text(), "queue-operation" | "cost-state") && notified.is_none();
                foreign.or(self.clear.woken_by.clone().filter(|_| is_of_turn))
            }
        }?;
        let step = context.forward(&id);
        match step {
            // This conversation's totals will cover the other's work too.
            Some(_) => self.session.totals.runs = self.session.totals.runs.max(2),
            None if context.child.is_none() && self.clear.woken_by == Some(id) => self.clear.woken_by = None,
            None => {}
        }
        step
    }
}
