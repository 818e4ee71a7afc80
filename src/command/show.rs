use crate::config::{Environment, ShowArgs};
pub fn run(_: &ShowArgs, _: &Environment) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("not built yet")
}
