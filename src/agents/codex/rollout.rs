//! Reads the rollouts of a thread and of all threads below it. A run is a turn of the root thread, and each turn of
//! a child is a subagent.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calls::Call;
use super::item::Item;
use super::line::{Line, Payload, text_of};
use super::links::Link;
use super::turns::{Run, Turn};
use super::{DEFAULT_ROLE, layout};
use crate::agents::reader::LOG_IDLE_TIMEOUT;
use crate::agents::{Context, Emitter, Extent, Line as _, Marks, Placement, Reader, Step, Timeout};
use crate::model::attribute::{Attribute, Attributes, Name, name};
use crate::model::event::{NodeId, Tokens};
use crate::model::table::{Table, Tables};
use crate::model::time::Time;

/// Kinds that repeat another line, or hold settings.
const USELESS: &[&str] = &[
    "world_state",
    "inter_agent_communication_metadata",
    "additional_tools",
    "ghost_snapshot",
    "compaction",
    "compaction_summary",
    "context_compaction",
    "context_compacted",
    "agent_message",
    "agent_reasoning",
    "agent_reasoning_raw_content",
    "raw_response_completed",
    "thread_settings_applied",
    "thread_name_updated",
    "thread_goal_updated",
    "thread_rolled_back",
    "undo_completed",
    "entered_review_mode",
    "exited_review_mode",
    "guardian_assessment",
    "collab_waiting_end",
    "collab_close_end",
    "collab_resume_end",
    "dynamic_tool_call_request",
    "dynamic_tool_call_response",
    "item_started",
    "AgentMessage",
    "Reasoning",
    "ContextCompaction",
    "EnteredReviewMode",
    "ExitedReviewMode",
    "HookPrompt",
    "Sleep",
];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RolloutReader {
    pub(super) last_node: NodeId,
    /// By thread id, which is empty for the main file's thread.
    pub(super) threads: Table<Name, Thread>,
    /// The open turn of each thread.
    pub(super) turns: Table<Name, Turn>,
    pub(super) runs: Table<NodeId, Run>,
    /// Calls that have no output yet, by thread and call id.
    pub(super) calls: Table<(Name, Name), Call>,
    /// When each of those began that may give a child a turn.
    pub(super) delegating: Table<NodeId, Time>,
    /// Calls that wait for the turn that they gave to a child, by that child.
    pub(super) links: Table<(Name, NodeId), Link>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub id: Name,
    /// The parent's key in `threads`.
    pub parent: Option<Name>,
    pub role: Name,
    /// Codex starts its turns by itself, with no call.
    pub has_no_call: bool,
    pub model: Option<Name>,
    pub provider: Option<Name>,
    pub approvals: Approvals,
    /// For the root span of a run.
    pub about: Attributes,
    pub created: Time,
    pub last_turn: Option<Name>,
    /// Turns up to this id are copied history, until one that is not.
    pub copied_until: Option<Name>,
    pub is_copying: bool,
    /// What its version writes: lines that open and close a turn, a usage record for each model call, and the
    /// error of a failed turn.
    pub has_turn_lines: bool,
    pub has_usage_records: bool,
    pub states_errors: bool,
    /// The running total of the latest `token_count`.
    pub total: Option<Tokens>,
}

/// When a call waits for a person's approval. No line says that one does.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Approvals {
    Never,
    #[default]
    OnRequest,
    Always,
}

/// The line at hand.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub thread: &'a Name,
    pub time: Time,
    pub context: &'a Context<'a>,
}

impl Reader for RolloutReader {
    const FORMAT: &str = "codex-log";
    const EXTENT: Extent = Extent::AnyFolder;
    const IDLE_TIMEOUT: Duration = LOG_IDLE_TIMEOUT;

    type Line<'a> = Line<'a>;

    fn detect(marks: &Marks) -> bool {
        let is_known = matches!(&*marks.text("type"), "session_meta" | "response_item" | "event_msg" | "turn_context");
        is_known && marks.has("payload")
    }

    fn place(_: &Path, line: &Line) -> Option<Placement> {
        layout::place(line)
    }

    fn handle_line(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        let Some(payload) = line.payload.get() else { return Step::Unknown(name(line.kind.text())) };
        let thread = context.child.cloned().unwrap_or_default();
        let at = At { thread: &thread, time: line.time().unwrap_or_default(), context };
        if line.session_meta().is_some() {
            return self.session_meta(at, payload, out);
        }
        if !self.threads.contains_key(&thread) {
            let id = name(context.conversation);
            self.threads.insert(thread.clone(), Thread { id, role: DEFAULT_ROLE.into(), ..Thread::default() });
        }
        let kind = payload.kind.get().unwrap_or(line.kind.text());
        match kind {
            "task_started" | "turn_started" => return self.turn_started(at, payload.turn_id.name(), out),
            "token_count" => return self.token_count(at, payload, out),
            "turn_context" => return self.turn_context(at, payload),
            "user_message" => return self.user_message(at, &text_of(payload.message), out),
            _ if self.threads[&thread].is_copying => return Step::Ignored,
            _ => {}
        }
        match (line.kind.text(), kind) {
            ("event_msg", "task_complete" | "turn_complete") => self.turn_complete(at, payload, out),
            ("event_msg", "turn_aborted") => self.turn_aborted(at, out),
            ("event_msg", "error") => self.error(at, out),
            ("event_msg", "item_completed") => match payload.item.get() {
                Some(item) => self.item(at, item, payload.started_at_ms.and_then(Time::from_millis), out),
                None => Step::Ignored,
            },
            ("token_usage_record", _) => self.usage_record(at, payload, out),
            ("compacted", _) => self.compacted(at, out),
            ("response_item", "reasoning") => self.reasoning(at, payload, out),
            ("response_item", "message") => self.message(at, payload, out),
            ("response_item", "agent_message") => self.mail(at, payload, out),
            ("response_item", _) if kind.ends_with("_call") => self.call(at, payload, line.ordinal.is_some(), out),
            ("response_item", _) if kind.ends_with("_output") => self.output(at, payload, out),
            _ if USELESS.contains(&kind) => Step::Ignored,
            ("event_msg", _) => match Marks::of(context.json).get::<Box<Item>>("payload").get() {
                Some(event) => self.item(at, event, None, out),
                None => Step::Ignored,
            },
            _ => Step::Unknown(name(kind)),
        }
    }

    fn tables(&mut self) -> Tables<'_> {
        vec![
            ("threads", &mut self.threads),
            ("turns", &mut self.turns),
            ("runs", &mut self.runs),
            ("calls", &mut self.calls),
            ("delegating", &mut self.delegating),
            ("links", &mut self.links),
        ]
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        let is_brief =
            self.turns.values().any(|turn| turn.aborted.is_some()) || self.stale_links(Time::MAX).next().is_some();
        if is_brief { Some(Timeout::Brief) } else { (!self.runs.is_empty()).then_some(Timeout::Final) }
    }

    fn handle_timeout(&mut self, timeout: Timeout, _: &Context, out: &mut Emitter) {
        self.end_aborted_turns(out);
        self.drop_stale_links(Time::MAX, out);
        if timeout == Timeout::Final {
            self.cut_off(out);
        }
    }
}

impl RolloutReader {
    fn session_meta(&mut self, at: At, meta: &Payload, out: &mut Emitter) -> Step {
        if let Some(thread) = self.threads.get_mut(at.thread) {
            // A file that takes the place of this thread's may repeat its turns.
            if meta.id.id() == Some(&thread.id) {
                thread.copied_until = thread.last_turn.clone().or(thread.copied_until.take());
            }
            return Step::Ignored;
        }
        let (id, origin, version) = (meta.id.name().unwrap_or_default(), meta.origin(), meta.cli_version.name());
        let is_main = |parent: &Name| self.threads.get("").is_some_and(|main| main.id == *parent);
        let minor: Option<u32> =
            version.as_deref().and_then(|version| version.strip_prefix("0.")?.split('.').next()?.parse().ok());
        let branch = out.policy.place(&Marks::of_value(meta.git).text("branch"));
        let thread = Thread {
            parent: origin.parent.map(|parent| if is_main(&parent) { Name::default() } else { parent }),
            has_no_call: origin.purpose.is_some(),
            role: origin.purpose.or(meta.agent_role.name()).unwrap_or_else(|| DEFAULT_ROLE.into()),
            provider: meta.model_provider.name(),
            about: out.about_run(version, meta.cwd.text()).with(Attribute::Branch, branch),
            created: at.time,
            copied_until: meta.forked_from_id.get().map(|_| id.clone()),
            states_errors: minor.is_none_or(|minor| minor >= 145),
            id,
            ..Thread::default()
        };
        self.threads.insert(at.thread.clone(), thread);
        Step::Used
    }

    fn turn_context(&mut self, at: At, payload: &Payload) -> Step {
        let Some(thread) = self.threads.get_mut(at.thread) else { return Step::Ignored };
        thread.model = payload.model.name().or(thread.model.take());
        thread.approvals = match payload.approval_policy.text() {
            "never" => Approvals::Never,
            "untrusted" => Approvals::Always,
            _ => Approvals::OnRequest,
        };
        Step::Used
    }

    fn item(&mut self, at: At, item: &Item, started: Option<Time>, out: &mut Emitter) -> Step {
        match (item.kind.text(), item.tool()) {
            ("UserMessage", _) => self.user_message(at, &text_of(item.text), out),
            ("Plan", _) => self.plan(at, out),
            ("SubAgentActivity" | "sub_agent_activity", _) => self.activity(at, item, out),
            (_, Some(tool)) => self.ran(at, item, tool, started, out),
            (kind, None) if USELESS.contains(&kind) => Step::Ignored,
            (kind, None) => Step::Unknown(name(kind)),
        }
    }
}
