//! OpenCode: the event log in its database, and the stream of `opencode run --format json`. Both carry the same
//! parts, so both readers drive one [`sessions::Sessions`].

mod database;
mod line;
mod replies;
mod sessions;
mod stream;
mod tools;

use super::{Agent, DefaultFolder, Format, Launch};

const NAME: &str = "opencode";

pub static AGENT: Agent = Agent {
    name: NAME,
    formats: &[Format::of::<database::DatabaseReader>(), Format::of::<stream::StreamReader>()],
    layout: Some(&database::Database),
    // The folder around the database has snapshots and checkouts of whole projects.
    default_folder: Some(DefaultFolder {
        variables: &[("OPENCODE_DB", ""), ("XDG_DATA_HOME", "opencode/opencode.db")],
        below_home: ".local/share/opencode/opencode.db",
    }),
    launch: Some(Launch { program: "opencode", variables: &[], flags: &[&["run"], &["--format json"]] }),
    inputs: "the output of `opencode run --format json` and the database ~/.local/share/opencode/opencode.db",
    spawning_tools: &["task"],
};
