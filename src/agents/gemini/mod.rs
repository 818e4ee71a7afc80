//! Gemini CLI. Its log shows what subagents did, and its stream shows how a run ended.

mod layout;
mod line;
mod log;
mod stream;

use log::LogReader;
use stream::StreamReader;

use super::runs::{Request, Runs, Task};
use super::{Agent, DefaultFolder, Emitter, Format, Launch};
use crate::model::attribute::{Attribute, name};
use crate::model::event::NodeId;

const NAME: &str = "gemini-cli";
const SPAWNING_TOOL: &str = "invoke_agent";

pub static AGENT: Agent = Agent {
    name: NAME,
    formats: &[Format::of::<LogReader>(), Format::of::<StreamReader>()],
    layout: Some(&layout::Chats),
    default_folder: Some(DefaultFolder { variables: &[("GEMINI_CLI_HOME", ".gemini/tmp")], below_home: ".gemini/tmp" }),
    launch: Some(Launch {
        program: "gemini",
        variables: &[],
        flags: &[&["-p", "--prompt"], &["--output-format stream-json", "-o stream-json"]],
    }),
    inputs: "the output of `gemini -p PROMPT --output-format stream-json` and the logs in ~/.gemini/tmp",
    spawning_tools: &[SPAWNING_TOOL],
};

/// No line says which of Google's APIs is in use, and the conventions have this name for that case.
fn name_provider(agent: NodeId, out: &mut Emitter) {
    out.describe(agent, Attribute::Provider, Some(name("gcp.gen_ai")));
}

fn start_call<S: Default>(runs: &mut Runs<S>, agent: NodeId, request: &Request, out: &mut Emitter) {
    if request.tool != SPAWNING_TOOL {
        return runs.start_call(agent, request, None, out);
    }
    let fields = request.fields();
    let (prompt, agent_type) = (fields.text("prompt"), fields.text("agent_name"));
    runs.start_call(agent, request, Some(Task { prompt: &prompt, agent_type: &agent_type, ..Task::default() }), out);
}
