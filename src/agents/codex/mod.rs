//! Codex CLI: the rollouts that it keeps, one file for each thread, and the stream of `codex exec --json`.

mod calls;
mod item;
mod layout;
mod line;
mod links;
mod output;
mod replies;
mod rollout;
mod stream;
mod turns;

use super::{Agent, DefaultFolder, Format, Launch};

const NAME: &str = "codex";
/// The type of a subagent that was given no role.
const DEFAULT_ROLE: &str = "default";

pub static AGENT: Agent = Agent {
    name: NAME,
    formats: &[Format::of::<rollout::RolloutReader>(), Format::of::<stream::StreamReader>()],
    layout: Some(&layout::Rollouts),
    default_folder: Some(DefaultFolder { variables: &[("CODEX_HOME", "sessions")], below_home: ".codex/sessions" }),
    launch: Some(Launch {
        program: "codex",
        variables: &[],
        flags: &[&["exec", "e"], &["--json", "--experimental-json"]],
    }),
    inputs: "the output of `codex exec --json` and the rollouts in ~/.codex/sessions",
    spawning_tools: &["spawn_agent"],
};
