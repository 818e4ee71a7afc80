//! Where a reader puts what it finds.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use crate::model::attribute::{Attribute, Attributes, Name, Value, name};
use crate::model::content::{Kind, Policy};
use crate::model::event::{Ending, ErrorType, Event, NodeId};
use crate::model::time::Time;

/// Something that the user could do to get better traces. Each is said once.
pub type Advice = &'static str;

pub struct Emitter<'a> {
    pub policy: &'a Policy,
    pub events: &'a mut Vec<Event>,
    pub advice: &'a mut Vec<Advice>,
    pub unknown_blocks: &'a mut Vec<Name>,
}

impl Emitter<'_> {
    pub(super) fn emit(&mut self, event: Event) {
        self.events.push(event);
    }

    /// The events that follow from this line happened at `time`.
    pub(super) fn at(&mut self, time: Time) {
        self.emit(Event::At(time));
    }

    pub(super) fn advise(&mut self, advice: Advice) {
        if !self.advice.contains(&advice) {
            self.advice.push(advice);
        }
    }

    /// Reports a kind of block that the reader does not know, in a line that it does know.
    pub(super) fn unknown_block(&mut self, kind: &str) {
        self.unknown_blocks.push(name(kind));
    }

    pub(super) fn describe(&mut self, node: NodeId, attribute: Attribute, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.emit(Event::Described { node, attribute, value: value.into() });
        }
    }

    /// `arguments` is the part of a call's input that says what it does.
    pub(super) fn fingerprint(&mut self, call: NodeId, arguments: &str) {
        self.emit(Event::Fingerprinted { call, hash: xxh3_64(arguments.as_bytes()) });
    }

    pub(super) fn describe_all(&mut self, node: NodeId, attributes: &Attributes) {
        for (attribute, value) in attributes.iter() {
            self.describe(node, *attribute, Some(value.clone()));
        }
    }

    /// What a root span says of the agent's version and its working directory.
    pub(super) fn about_run(&self, version: Option<Name>, cwd: &str) -> Attributes {
        let project = cwd.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or_default();
        Attributes::default()
            .with(Attribute::Version, version)
            .with(Attribute::Cwd, self.policy.place(cwd))
            .with(Attribute::Project, self.policy.place(project))
    }

    /// Says how a node ends, and that it lasted until now.
    pub(super) fn settle(&mut self, node: NodeId, ending: Ending) {
        self.emit(Event::Active { node });
        self.emit(Event::OutcomeSet { node, ending: Some(ending) });
    }

    pub(super) fn finish(&mut self, node: NodeId, ending: Ending) {
        self.settle(node, ending);
        self.emit(Event::Ended { node });
    }

    pub(super) fn lasted(&mut self, node: NodeId, millis: Option<u64>) {
        if let Some(millis) = millis {
            self.emit(Event::Lasted { node, duration: Duration::from_millis(millis) });
        }
    }

    pub(super) fn error(&self, kind: ErrorType, message: &str) -> Ending {
        Ending::Error(kind, self.policy.text(Kind::Errors, message.trim()))
    }
}
