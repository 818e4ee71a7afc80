//! What the engine tells the user. An engine whose work may be thrown away holds its messages back.

use std::collections::BTreeSet;

/// Advice can name what is in the input, so only this much is given.
const MAX_ADVICE: usize = 256;

#[derive(Debug)]
pub enum Message {
    Error(String),
    Warning(String),
    /// Each is given once.
    Advice(String),
}

#[derive(Debug, Default)]
pub struct Messages {
    held: Option<Vec<Message>>,
    advised: BTreeSet<String>,
}

impl Messages {
    pub fn holding() -> Self {
        Self { held: Some(Vec::new()), ..Self::default() }
    }

    pub fn warn(&mut self, text: String) {
        self.say(Message::Warning(text));
    }

    pub fn say(&mut self, message: Message) {
        match (&mut self.held, message) {
            (Some(held), message) => held.push(message),
            (None, Message::Error(text)) => tracing::error!("{text}"),
            (None, Message::Warning(text)) => tracing::warn!("{text}"),
            (None, Message::Advice(text)) => {
                if self.advised.len() < MAX_ADVICE && self.advised.insert(text.clone()) {
                    tracing::info!("{text}");
                }
            }
        }
    }

    /// Says what `other` has held back.
    pub fn merge(&mut self, other: Self) {
        other.held.into_iter().flatten().for_each(|message| self.say(message));
    }
}
