//! The kinds of line and block that a stream is known to have. Any other kind shows that the format has changed.

use super::line::Line;
use crate::agents::{Emitter, Step};
use crate::model::attribute::name;

/// From the Agent SDK's types and from published streams. Those that are read are here too, since a line of such a
/// kind may hold nothing of use.
const LINES: &str = "active_goal assistant auth_status control_cancel_request control_request control_response \
    conversation_reset keep_alive prompt_suggestion rate_limit_event result stream_event tool_progress \
    tool_use_summary user";
const SYSTEM_LINES: &str = "api_retry background_tasks_changed commands_changed compact_boundary \
    control_request_progress elicitation_complete files_persisted hook_progress hook_response hook_started \
    informational init local_command_output memory_recall mirror_error model_fallback model_refusal_fallback \
    model_refusal_no_fallback notification permission_denied plugin_install post_turn_summary session_state_changed \
    session_writes_lost status task_notification task_progress task_started task_updated thinking_tokens \
    worker_shutting_down";
const USER_BLOCKS: &str = "tool_result text image document search_result";

pub fn lists(kinds: &str, kind: &str) -> bool {
    let mut start = 0;
    let mut ends = memchr::memchr_iter(b' ', kinds.as_bytes()).chain([kinds.len()]);
    ends.any(|end| kinds.as_bytes()[std::mem::replace(&mut start, end + 1)..end] == *kind.as_bytes())
}

/// For a line that the reader had no use for.
pub fn unused(line: &Line) -> Step {
    match (line.kind.text(), line.subtype.text()) {
        // A shortcut for the two most frequent kinds, and for JSON with no `type`, which another program printed.
        ("stream_event" | "", _) | ("system", "thinking_tokens") => Step::Ignored,
        ("system", subtype) if lists(SYSTEM_LINES, subtype) => Step::Ignored,
        ("system", subtype) => Step::Unknown(name(&format!("system/{subtype}"))),
        (kind, _) if lists(LINES, kind) => Step::Ignored,
        (kind, _) => Step::Unknown(name(kind)),
    }
}

pub fn check_user_blocks(line: &Line, out: &mut Emitter) {
    for kind in line.blocks().filter_map(|block| block.kind.get()).filter(|kind| !lists(USER_BLOCKS, kind)) {
        out.unknown_block(kind);
    }
}
