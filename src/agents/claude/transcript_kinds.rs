//! The kinds of line that a transcript is known to have. Any other kind shows that the format has changed.

use super::line::Line;
use super::stream_kinds::lists;
use crate::agents::Step;
use crate::model::attribute::name;

/// From recordings and published transcripts, the most frequent first. Those that are read are here too, since a line
/// of such a kind may hold nothing of use.
const LINES: &str = "api-request-blob api-request-route api-request-shape last-prompt atis-latch tools-used mode \
    permission-mode file-history-snapshot ai-title user assistant api-request call-started queue-operation cost-state \
    agent-color agent-name agent-setting attribution-snapshot bridge-session content-replacement custom-title \
    declined-call file-history-delta fork-context-ref marble-origami-commit marble-origami-snapshot pr-link \
    speculation-accept summary tag task-summary worktree-state";
const SYSTEM_LINES: &str = "turn_duration stop_hook_summary agents_killed api_error api_metrics away_summary \
    bridge_status compact_boundary informational local_command memory_saved microcompact_boundary model_fallback \
    model_refusal_fallback model_refusal_no_fallback permission_retry scheduled_task_fire";
const PROGRESS_LINES: &str = "hook_progress bash_progress agent_progress mcp_progress powershell_progress \
    query_update search_results_received skill_progress waiting_for_task";
const ATTACHMENTS: &str = "prompt_snapshot skill_listing date environment model session_context \
    remote_session_change deferred_tools_delta agent_listing_delta task_reminder agent_mention already_read_file \
    async_hook_response auto_mode auto_mode_exit budget_usd command_permissions compact_file_reference \
    compaction_reminder companion_intro context_efficiency critical_system_reminder current_session_memory \
    date_change deferred_tools_record diagnostics directory dynamic_skill edited_image_file edited_text_file file \
    fork_briefing goal_status invoked_skills max_turns_reached mcp_instructions_delta mcp_resource model_call nested_memory \
    opened_file_in_ide output_style output_token_usage pdf_reference plan_file_reference plan_mode plan_mode_exit \
    plan_mode_reentry queued_command relevant_memories selected_lines_in_ide skill_discovery structured_output \
    task_status team_context teammate_mailbox teammate_shutdown_batch todo todo_reminder token_usage \
    total_tokens_reminder ultra_effort_enter ultrathink_effort verify_plan_reminder";

/// For a line that the reader had no use for.
pub fn unused(line: &Line) -> Step {
    let kind = line.kind.text();
    let (known, subtype) = match kind {
        "system" => (SYSTEM_LINES, line.subtype.get()),
        "progress" => (PROGRESS_LINES, line.data.get().and_then(|data| data.kind.get())),
        "attachment" => (ATTACHMENTS, line.attachment.get().and_then(|attachment| attachment.kind.get())),
        _ if kind.is_empty() || lists(LINES, kind) => return Step::Ignored,
        _ => return Step::Unknown(name(kind)),
    };
    // Every kind of hook is an event.
    match subtype.filter(|subtype| !(kind == "attachment" && subtype.starts_with("hook_") || lists(known, subtype))) {
        Some(subtype) => Step::Unknown(name(&format!("{kind}/{subtype}"))),
        None => Step::Ignored,
    }
}
