//! The readers and the commands that read an input once, tested through the binary.

#[path = "../support/mod.rs"]
mod support;

mod disturb;
mod forest;
mod process;
mod script;
mod servers;
mod truth;

mod axon;
mod background;
mod causes;
mod configuration;
mod content;
mod disturbed_streams;
mod disturbed_transcripts;
mod exec;
mod export;
mod interactive;
mod irregular;
mod layouts;
mod leaving;
mod limits;
mod protocols;
mod recordings;
mod spans;
mod streams;
mod structure;
mod threads;
mod times;
mod unknown_kinds;
mod wrappings;
