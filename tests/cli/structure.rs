//! Holds the source to its architecture.

use std::fs;
use std::path::Path;

/// A module may use only those before it.
const LAYERS: [&str; 15] = [
    "model", "log", "framing", "source", "agents", "trace", "engine", "export", "store", "runner", "render", "metrics",
    "config", "command", "main",
];
const WITHOUT_IO: [&str; 4] = ["framing", "agents", "trace", "engine"];

/// Each source file's path below `src`, and its text without its tests.
fn sources() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    let files = files.filter(|path| {
        path.extension().is_some_and(|end| end == "rs")
            && !path.ends_with("properties.rs")
            && !path.ends_with("tests.rs")
    });
    let read = |path: &Path| fs::read_to_string(path).unwrap().split("#[cfg(test)]\nmod tests").next().unwrap().into();
    files.map(|path| (path.strip_prefix(&root).unwrap().display().to_string(), read(&path))).collect()
}

fn module(path: &str) -> &str {
    path.split(['/', '.']).next().unwrap()
}

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|layer| *layer == module).unwrap_or_else(|| panic!("{module} has no place in LAYERS"))
}

#[test]
fn imports_point_one_way() {
    let mut wrong = Vec::new();
    for (path, text) in sources() {
        for used in text.split("crate::").skip(1).filter_map(|rest| rest.split(|c: char| !c.is_alphabetic()).next()) {
            if layer(used) > layer(module(&path)) {
                wrong.push(format!("{path} uses {used}"));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn the_core_does_no_io_and_reads_no_clock() {
    let forbidden = ["std::fs", "std::io", "std::net", "std::env", "::now()", ".elapsed()", ".exists()", ".is_dir()"];
    let core = sources().into_iter().filter(|(path, _)| WITHOUT_IO.contains(&module(path)));
    let uses = |(path, text): (String, String)| {
        forbidden.iter().filter(move |call| text.contains(**call)).map(move |call| format!("{path} has {call}"))
    };
    assert_eq!(core.flat_map(uses).collect::<Vec<_>>(), [""; 0]);
}

/// Comments may name an agent, and so may the examples in `--help`.
#[test]
fn an_agents_name_stays_in_its_folder() {
    let sources = sources();
    let described = sources.iter().filter(|(_, text)| text.contains("pub static AGENT"));
    let folders = described.filter_map(|(path, _)| path.strip_prefix("agents/")?.strip_suffix("/mod.rs"));
    let mut wrong = Vec::new();
    for agent in folders {
        let is_outside = |path: &str| {
            !path.starts_with(&format!("agents/{agent}/")) && !["agents/mod.rs", "config/cli.rs"].contains(&path)
        };
        for (path, text) in sources.iter().filter(|(path, _)| is_outside(path) && !path.starts_with("store/v1")) {
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            wrong.extend(code.filter(|line| line.to_lowercase().contains(agent)).map(|line| format!("{path}: {line}")));
        }
    }
    assert_eq!(wrong, [""; 0]);
}
