//! Writes a Claude Code stream line by line, for the cases that no recording has.

use serde_json::{Value, json};

/// Stands for the main agent where a subagent would be named by the id of its call.
pub const MAIN: &str = "";

/// Each line is one second after the last.
pub struct Script {
    session: String,
    time: jiff::Timestamp,
    count: u64,
    lines: String,
}

impl Script {
    /// A run in `/home/demo/shop` that begins at noon on 2026-01-02.
    pub fn new(session: &str) -> Self {
        Self::at(session, "2026-01-02T12:00:00Z".parse().unwrap())
    }

    pub fn at(session: &str, time: jiff::Timestamp) -> Self {
        let mut script = Self { session: session.to_owned(), time, count: 0, lines: String::new() };
        script.line(json!({ "type": "system", "subtype": "init", "cwd": "/home/demo/shop", "model": "opus" }));
        script
    }

    /// The lines since the last call.
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.lines)
    }

    pub fn think(&mut self, agent: &str, words: &str) -> &mut Self {
        self.block(agent, "opus", json!({ "type": "thinking", "thinking": words }))
    }

    pub fn say(&mut self, agent: &str, words: &str) -> &mut Self {
        self.say_with(agent, "opus", words)
    }

    pub fn say_with(&mut self, agent: &str, model: &str, words: &str) -> &mut Self {
        self.block(agent, model, json!({ "type": "text", "text": words }))
    }

    pub fn call(&mut self, agent: &str, id: &str, tool: &str, input: Value) -> &mut Self {
        self.block(agent, "opus", json!({ "type": "tool_use", "id": id, "name": tool, "input": input }))
    }

    pub fn result(&mut self, agent: &str, id: &str, result: Result<&str, &str>) -> &mut Self {
        let (Ok(content) | Err(content)) = result;
        let block =
            json!({ "type": "tool_result", "tool_use_id": id, "content": content, "is_error": result.is_err() });
        let message = json!({ "role": "user", "content": [block] });
        self.line(json!({ "type": "user", "message": message, "parent_tool_use_id": parent(agent) }))
    }

    pub fn spawn(&mut self, agent: &str, id: &str, kind: &str, description: &str) -> &mut Self {
        self.call(agent, id, "Agent", json!({ "subagent_type": kind, "description": description, "prompt": "Go." }));
        self.line(json!({
            "type": "system", "subtype": "task_started", "task_type": "local_agent", "task_id": format!("task-{id}"),
            "tool_use_id": id, "subagent_type": kind, "description": description,
        }))
    }

    /// Ends a subagent with its report, or with the cause of its failure.
    pub fn finish(&mut self, agent: &str, id: &str, result: Result<&str, &str>) -> &mut Self {
        let (Ok(summary) | Err(summary)) = result;
        self.line(json!({
            "type": "system", "subtype": "task_notification", "task_id": format!("task-{id}"), "tool_use_id": id,
            "status": if result.is_ok() { "completed" } else { "failed" }, "summary": summary,
        }));
        self.result(agent, id, result)
    }

    /// A subagent of the main agent that fails at once.
    pub fn failure(&mut self, id: &str, kind: &str, description: &str, cause: &str) -> &mut Self {
        self.spawn(MAIN, id, kind, description).finish(MAIN, id, Err(cause))
    }

    pub fn end(&mut self, answer: &str) -> &mut Self {
        self.say(MAIN, answer)
            .line(json!({ "type": "result", "subtype": "success", "is_error": false, "result": answer }))
    }

    fn block(&mut self, agent: &str, model: &str, block: Value) -> &mut Self {
        let usage = json!({ "input_tokens": 10, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0 });
        let id = format!("message-{}", self.count);
        let message = json!({ "id": id, "role": "assistant", "model": model, "content": [block], "usage": usage });
        self.line(json!({ "type": "assistant", "message": message, "parent_tool_use_id": parent(agent) }))
    }

    fn line(&mut self, mut line: Value) -> &mut Self {
        line["session_id"] = self.session.clone().into();
        line["uuid"] = format!("{}-{}", self.session, self.count).into();
        line["timestamp"] = (self.time + std::time::Duration::from_secs(self.count)).to_string().into();
        self.count += 1;
        self.lines += &format!("{line}\n");
        self
    }
}

fn parent(agent: &str) -> Option<&str> {
    Some(agent).filter(|agent| *agent != MAIN)
}
