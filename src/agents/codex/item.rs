//! What really ran: an item of a rollout or of the stream, or the `…_end` event that older rollouts have instead.

use std::time::Duration;

use super::line::text_of;
use super::output;
use crate::agents::lenient::{Flag, Lenient, Number, Object, Raw, Str, decode, object};
use crate::agents::{Emitter, Marks};
use crate::model::attribute::{Name, name};
use crate::model::event::{Ending, ErrorType, NodeId};

object!(Item<'a> {
    kind: Str<'a> = "type" | "item_type",
    id: Str<'a> = "id" | "call_id" | "event_id",
    status: Str<'a> = "status",
    success: Flag = "success",
    text: Raw<'a> = "text" | "content" | "message",
    command: Raw<'a> = "command",
    output: Raw<'a> = "aggregated_output",
    stdout: Raw<'a> = "stdout",
    stderr: Raw<'a> = "stderr",
    exit_code: Number = "exit_code",
    duration: Raw<'a> = "duration",
    changes: Raw<'a> = "changes",
    server: Str<'a> = "server",
    tool: Str<'a> = "tool",
    arguments: Raw<'a> = "arguments",
    invocation: Object<Item<'a>> = "invocation",
    result: Raw<'a> = "result",
    error: Raw<'a> = "error",
    query: Str<'a> = "query",
    path: Str<'a> = "path",
    prompt: Str<'a> = "prompt",
    activity: Str<'a> = "kind",
    child: Str<'a> = "agent_thread_id" | "new_thread_id" | "receiver_thread_id",
    children: Lenient<Vec<Str<'a>>> = "receiver_thread_ids",
    agents_states: Raw<'a> = "agents_states",
});

impl<'a> Item<'a> {
    /// The name of the tool that it stands for.
    pub fn tool(&self) -> Option<Name> {
        Some(name(match self.kind.text() {
            "CommandExecution" | "command_execution" | "exec_command_end" => "exec_command",
            "FileChange" | "file_change" | "patch_apply_end" => "apply_patch",
            "WebSearch" | "web_search" | "web_search_end" => "web_search",
            "ImageView" | "view_image_tool_call" => "view_image",
            "ImageGeneration" | "image_generation_end" => "image_generation",
            "Extension" => self.activity.get().unwrap_or("extension"),
            "todo_list" => "update_plan",
            "collab_agent_spawn_end" => "spawn_agent",
            "collab_agent_interaction_end" => "send_input",
            "CollabAgentToolCall" | "collab_tool_call" if self.tool.text() == "wait" => "wait_agent",
            "CollabAgentToolCall" | "collab_tool_call" | "DynamicToolCall" => self.tool.get()?,
            "McpToolCall" | "mcp_tool_call" | "mcp_tool_call_end" => {
                let call = self.invocation.get().unwrap_or(self);
                return Some(name(&format!("mcp__{}__{}", call.server.text(), call.tool.text())));
            }
            _ => return None,
        }))
    }

    /// The thread that a call to an agent tool went to.
    pub fn receiver(&self) -> Option<Name> {
        self.child.name().or_else(|| self.children.as_ref()?.first()?.name())
    }

    pub fn lasted(&self) -> Option<Duration> {
        let duration = Marks::of_value(self.duration);
        let nanos = Duration::from_nanos(duration.get("nanos").0?);
        Some(Duration::from_secs(duration.get("secs").0?).saturating_add(nanos))
    }

    /// Gives the item's own span its summary and its arguments.
    pub fn describe_input(&self, call: NodeId, out: &mut Emitter) {
        let inputs = [
            ("cmd", command_line(self.command)),
            ("files", changed_files(self.changes).join(" ")),
            ("query", self.query.text().into()),
            ("path", self.path.text().into()),
            ("message", self.prompt.text().into()),
        ];
        let own = inputs.iter().find(|(_, value)| !value.is_empty());
        let own = own.map(|(key, value)| serde_json::json!({ *key: value }).to_string());
        let stated = self.invocation.get().unwrap_or(self).arguments;
        if let Some(arguments) = stated.or(own.as_deref()) {
            // Two patches to the same files differ only here.
            self.changes.inspect(|changes| out.fingerprint(call, changes));
            out.describe_input(call, arguments, self.prompt.get().is_some(), output::gist);
        }
    }

    pub fn describe_result(&self, call: NodeId, ending: &Ending, out: &mut Emitter) {
        out.describe_result(call, ending, &self.result_text());
    }

    pub fn ending(&self, out: &Emitter) -> Ending {
        let result = Marks::of_value(self.result);
        let failed = self.status.text() == "failed"
            || self.success.0 == Some(false)
            || self.exit_code.is_some_and(|code| code != 0.0)
            || result.has("Err")
            || result.object("Ok").get::<bool>("isError").is_set();
        match (self.status.text(), self.exit_code.0) {
            ("declined", _) => out.error(ErrorType::PermissionDenied, &self.result_text()),
            // Waiting for a child, or closing it, is `failed` when the child is.
            _ if !failed || matches!(self.tool.text(), "wait" | "close_agent") && self.server.is_none() => Ending::Ok,
            (_, Some(code)) => out.error(ErrorType::Tool, &format!("Exit code {code}\n{}", self.result_text())),
            (_, None) => out.error(ErrorType::Tool, &self.result_text()),
        }
    }

    fn result_text(&self) -> String {
        let result = Marks::of_value(self.result);
        let content = text_of(result.raw("content").or(result.object("Ok").raw("content")));
        let stated = [content, result.text("Err").into(), Marks::of_value(self.error).text("message").into()];
        let texts = [self.output, self.stderr, self.stdout].into_iter().map(text_of).chain(stated);
        texts.into_iter().find(|text| !text.is_empty()).unwrap_or_default()
    }
}

/// A command as one line, without the shell that a list of words begins with.
pub fn command_line(command: Raw) -> String {
    let Some(words) = decode::<Vec<Str>>(command).0 else { return text_of(command) };
    match &words.iter().map(Str::text).collect::<Vec<_>>()[..] {
        [_, "-lc" | "-c", script] => (*script).into(),
        words => words.join(" "),
    }
}

/// A rollout has the changes by path, and the stream has a list.
fn changed_files(changes: Raw) -> Vec<String> {
    if let Some(list) = decode::<Vec<Object<Item>>>(changes).0 {
        return list.iter().filter_map(|change| Some(change.get()?.path.get()?.into())).collect();
    }
    Marks::of_value(changes).entries().map(|(path, _)| path.into()).collect()
}
