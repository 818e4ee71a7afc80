//! Qwen Code. Its stream and its log imitate Claude Code's, and neither can be read as if it were that.

mod layout;
mod line;
mod log;
mod stream;

use log::LogReader;
use stream::StreamReader;

use super::runs::{Request, Runs, Task};
use super::{Agent, DefaultFolder, Emitter, Format, Launch};
use crate::model::event::{Ending, ErrorType, NodeId};

const NAME: &str = "qwen-code";
const SPAWNING_TOOL: &str = "agent";

// What a call returns, as a success, for a subagent that has not answered.
const LAUNCHED: &str = "Background agent launched";
const FAILED: &str = "Subagent execution failed";
const NO_OUTPUT: &str = "(subagent produced no model-visible output)";

pub static AGENT: Agent = Agent {
    name: NAME,
    formats: &[Format::of::<LogReader>(), Format::of::<StreamReader>()],
    layout: Some(&layout::Projects),
    default_folder: Some(DefaultFolder {
        variables: &[("QWEN_RUNTIME_DIR", "projects"), ("QWEN_HOME", "projects")],
        below_home: ".qwen/projects",
    }),
    launch: Some(Launch {
        program: "qwen",
        variables: &[],
        flags: &[&["--output-format stream-json", "-o stream-json"]],
    }),
    inputs: "the output of `qwen -p PROMPT --output-format stream-json` and the logs in ~/.qwen/projects",
    spawning_tools: &[SPAWNING_TOOL],
};

fn start_call<S: Default>(runs: &mut Runs<S>, agent: NodeId, request: &Request, out: &mut Emitter) {
    // `task` is the older name of the spawning tool, and `tool_call` wraps a tool that is loaded on demand.
    if !matches!(request.tool, SPAWNING_TOOL | "task" | "send_message" | "tool_call") {
        return runs.start_call(agent, request, None, out);
    }
    let outer = request.fields();
    let (tool, fields) = match request.tool {
        "tool_call" => (outer.text("name"), outer.object("arguments")),
        tool => (tool.into(), outer),
    };
    let [prompt, description, agent_type, message, recipient] =
        ["prompt", "description", "subagent_type", "message", "task_id"].map(|key| fields.text(key));
    let task = match &*tool {
        SPAWNING_TOOL | "task" => {
            let agent_type = if agent_type.is_empty() { "general-purpose" } else { &agent_type };
            Some(Task { prompt: &prompt, description: &description, agent_type, recipient: None })
        }
        "send_message" => Some(Task { prompt: &message, recipient: Some(&recipient), ..Task::default() }),
        _ => None,
    };
    runs.start_call(agent, request, task, out);
}

fn is_cancellation(error: &str) -> bool {
    error.starts_with("[Operation Cancelled]") || error.starts_with("Tool call cancelled")
}

/// How a subagent ended, from its status and the reason that goes with a failure.
fn ending_of(status: &str, reason: &str, out: &Emitter) -> Option<Ending> {
    let reason = reason.strip_prefix("Failed to run subagent: ").unwrap_or(reason);
    Some(match status {
        "completed" => Ending::Ok,
        "cancelled" => Ending::Interrupted,
        "failed" if reason.contains("MAX_TURNS") => Ending::Error(ErrorType::MaxTurns, None),
        "failed" => out.error(if http_status(reason).is_some() { ErrorType::Api } else { ErrorType::Other }, reason),
        _ => return None,
    })
}

/// The status that an API's error message begins with.
fn http_status(message: &str) -> Option<u64> {
    let message = message.strip_prefix("[API Error: ").unwrap_or(message);
    message.split(' ').next()?.parse().ok().filter(|status| (400..600).contains(status))
}
