//! Claude Code. Its stream and its transcripts share their messages, so both readers drive one [`session::Session`].

mod calls;
mod inline;
mod layout;
mod line;
mod link;
mod message;
mod notes;
mod notifications;
mod prompts;
mod provider;
mod result;
mod server_tools;
mod session;
mod stream;
mod tasks;
mod totals;
mod transcript;
mod wording;

pub use layout::{Layout, Lead};
pub use line::Line;
pub use stream::StreamReader;
pub use transcript::TranscriptReader;
