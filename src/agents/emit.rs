//! Where a reader puts what it finds.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::Marks;
use crate::model::attribute::{Attribute, Attributes, Name, Value, name};
use crate::model::content::{Kind, Policy};
use crate::model::event::{Ending, ErrorType, Event, NodeId, Voice};
use crate::model::time::Time;

/// Something that the user could do to get better traces. Each is said once.
pub type Advice = &'static str;

/// The arguments that say most about a call, best first.
const GIST_KEYS: &str =
    "command file_path filePath absolute_path pattern url query description path dir_path prompt name";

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

    /// Gives a call its fingerprint, its summary and its arguments, from valid JSON. `is_task` says that they hold a
    /// prompt for a subagent.
    pub(super) fn describe_input(&mut self, call: NodeId, json: &str, is_task: bool, gist: fn(&Marks) -> String) {
        let fields = Marks::of(json);
        // What stands beside a command, such as its description, is worded anew each time.
        self.fingerprint(call, fields.raw("command").or(fields.raw("cmd")).unwrap_or(json));
        if !json.is_empty() && self.policy.allows(Kind::ToolInput) && (!is_task || self.policy.allows(Kind::Prompts)) {
            let gist = Some(gist(&fields)).filter(|gist| !gist.is_empty());
            self.describe(call, Attribute::Summary, gist.and_then(|gist| self.policy.summary(Kind::ToolInput, &gist)));
            self.describe(call, Attribute::Arguments, self.policy.arguments(json));
        }
    }

    /// The output of a call that did not go well is an error's text too.
    pub(super) fn describe_result(&mut self, call: NodeId, ending: &Ending, output: &str) {
        if self.policy.allows(Kind::ToolOutput) && (*ending == Ending::Ok || self.policy.allows(Kind::Errors)) {
            self.describe(call, Attribute::Result, self.policy.text(Kind::ToolOutput, output));
        } else if let Ending::Error(_, message) = ending {
            self.describe(call, Attribute::Result, message.clone());
        }
    }

    /// Emits a prompt, a thought or a text, unless it is blank.
    pub(super) fn say(&mut self, agent: NodeId, voice: Voice, words: &str, response: Option<Name>) {
        let kind = match voice {
            Voice::Prompt => Kind::Prompts,
            Voice::Thinking | Voice::WithheldThinking => Kind::Thinking,
            Voice::Text => Kind::Text,
        };
        if !words.trim().is_empty() {
            self.emit(Event::ContentBlock { agent, voice, content: self.policy.text(kind, words), response });
        }
    }

    /// For a format in which a thought with no words is one that the provider withheld.
    pub(super) fn think(&mut self, agent: NodeId, words: &str) {
        if words.trim().is_empty() {
            self.emit(Event::ContentBlock { agent, voice: Voice::WithheldThinking, content: None, response: None });
        }
        self.say(agent, Voice::Thinking, words, None);
    }

    /// Keeps the cause of a failure for the agent's span.
    pub(super) fn describe_failure(&mut self, agent: NodeId, reason: Option<Name>, status: Option<u64>) {
        self.describe(agent, Attribute::ErrorReason, reason);
        self.describe(agent, Attribute::HttpStatus, status);
    }

    /// Emits a model call that got no answer.
    pub(super) fn fail_model_call(&mut self, agent: NodeId, ending: Ending, reason: Option<Name>, status: Option<u64>) {
        self.describe_failure(agent, reason, status);
        self.emit(Event::ModelCallEnded { agent, ending });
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

/// The gist of a call whose arguments have the usual names.
pub(super) fn usual_gist(arguments: &Marks) -> String {
    GIST_KEYS.split(' ').map(|key| arguments.text(key)).find(|text| !text.is_empty()).unwrap_or_default().into()
}
