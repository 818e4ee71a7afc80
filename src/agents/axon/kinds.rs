//! The kinds of entry that Axon is known to write. Any other kind shows that the format has changed.

use crate::agents::Step;
use crate::model::attribute::name;

/// From Axon's documentation. A name that ends in a colon stands for all that begin with it.
pub const THREAD: &str = "thread:start thread:end pathway:start pathway:complete pathway:abort pathway:error \
    user:message axon:agent:message axon:agent:message:delta axon:agent:thinking axon:agent:thinking:delta \
    axon:agent:error engine:retry capsule:stdin capsule:stdout capsule:stderr capsule:calls capsule:error \
    capsule:escalating capsule:denied capsule:manifest capsule:module: capsule:proc: subagent:start subagent:entry \
    subagent:complete subagent:error";
/// From the runtime's logs.
pub const LOG: &str = "session:header axon:boot: axon:session: axon:shutdown: axon:log: axon:error axon:interrupt \
    kernel:run:start kernel:run:complete kernel:run:failed kernel:run:interrupted kernel:engine:start \
    kernel:engine:input kernel:engine:retry kernel:engine:firstToken kernel:engine:complete kernel:engine:failed \
    cognet:stimulus:text cognet:output:text cognet:action:typescript cognet:action:result cognet:load: \
    cognet:unload: cognet:log: cognet:phase: cognet:tick: capsule:attach capsule:detach capsule:exit capsule:ready \
    capsule:shutdown capsule:boot: capsule:cmd: capsule:fn: capsule:tool: capsule:proc: capsule:policy:";

/// For an entry that the reader had no use for.
pub fn unused(kind: &str, known: &str) -> Step {
    // Later builds say `process:` for `capsule:`.
    let older = kind.strip_prefix("process:").map(|rest| format!("capsule:{rest}"));
    let usual = older.as_deref().unwrap_or(kind);
    let is_listed = known.split(' ').any(|known| usual == known || known.ends_with(':') && usual.starts_with(known));
    if is_listed || kind.is_empty() { Step::Ignored } else { Step::Unknown(name(kind)) }
}
