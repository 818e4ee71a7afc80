//! Reads `codex exec --json`. It has no times, prompts or model calls, and of a subagent little more than its id.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::item::Item;
use super::line::{Tokens, text_of};
use super::{DEFAULT_ROLE, NAME, output};
use crate::agents::lenient::{Object, Raw, Str, object};
use crate::agents::{Advice, Context, Emitter, Extent, Marks, Reader, Step, Timeout};
use crate::model::attribute::{Attribute, Attributes, Name, name};
use crate::model::content::Kind;
use crate::model::event::{self, Ending, Event, NodeId, Note, Voice};
use crate::model::table::{Table, Tables};
use crate::model::time::Time;

const USE_ROLLOUTS: Advice =
    "Codex's stream does not say how a subagent ended or what it did; the rollouts in ~/.codex/sessions do";

object!(Line<'a> {
    kind: Str<'a> = "type",
    thread_id: Str<'a> = "thread_id",
    item: Object<Item<'a>> = "item",
    usage: Object<Tokens> = "usage",
    error: Raw<'a> = "error",
    message: Str<'a> = "message",
});

impl crate::agents::Line for Line<'_> {
    fn conversation(&self) -> Option<&str> {
        self.thread_id.get()
    }

    fn time(&self) -> Option<Time> {
        None
    }

    fn opens_output(&self) -> bool {
        self.kind.text() == "thread.started"
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamReader {
    last_node: NodeId,
    run: Option<NodeId>,
    /// A turn has started, and none of its lines has come yet.
    is_announced: bool,
    /// By item id.
    calls: Table<Name, NodeId>,
    /// The children that are at work, by thread id.
    children: Table<Name, NodeId>,
    has_subagents: bool,
    /// The thread's total after its last turn.
    total: event::Tokens,
    /// A turn has ended without a total, so the next total covers more than one.
    missed_total: bool,
}

impl Reader for StreamReader {
    const FORMAT: &str = "codex-stream";
    const EXTENT: Extent = Extent::AnyFile;

    type Line<'a> = Line<'a>;

    fn detect(marks: &Marks) -> bool {
        match &*marks.text("type") {
            "thread.started" => marks.has("thread_id"),
            "item.started" | "item.completed" => ["id", "type"].into_iter().all(|key| marks.object("item").has(key)),
            _ => false,
        }
    }

    fn handle_line(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        if self.is_announced && !matches!(line.kind.text(), "thread.started" | "turn.started") {
            // A resumed thread's output opens just like its first, so only this line can tell their traces apart.
            let seed = format!("{}\0{}\0{}", context.conversation, self.last_node.0, xxh3_64(context.json.as_bytes()));
            self.start_run(Some(seed.into()), out);
        }
        match (line.kind.text(), line.item.get()) {
            ("thread.started", _) => self.end_run(None, out),
            ("turn.started", _) => {
                self.end_run(Some(Ending::Interrupted), out);
                self.is_announced = true;
                out.emit(Event::RunAnnounced);
            }
            ("turn.completed", _) => self.turn_completed(line.usage.get().map(Tokens::sum), out),
            ("turn.failed", _) => {
                let ending = output::failure(self.run(out), line.error.unwrap_or_default(), out);
                self.end_run(Some(ending), out);
            }
            ("error", _) => {
                let attempts = line.message.text().strip_prefix("Reconnecting... ");
                let Some((agent, attempts)) = self.run.zip(attempts) else { return Step::Ignored };
                let mut numbers = attempts.split(['/', ' ']).map(|number| number.parse::<u64>().ok());
                let attributes = Attributes::default()
                    .with(Attribute::Attempt, numbers.next().flatten())
                    .with(Attribute::MaxRetries, numbers.next().flatten());
                out.emit(Event::Noted { agent, note: Note::ApiRetry, attributes });
            }
            ("item.started", Some(item)) => return self.item(item, false, out),
            ("item.completed", Some(item)) => return self.item(item, true, out),
            ("item.updated", _) => return Step::Ignored,
            (kind, _) => return Step::Unknown(name(kind)),
        }
        Step::Used
    }

    fn tables(&mut self) -> Tables<'_> {
        vec![("calls", &mut self.calls), ("children", &mut self.children)]
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        (self.run.is_some() || self.is_announced).then_some(Timeout::Final)
    }

    fn handle_timeout(&mut self, timeout: Timeout, _: &Context, out: &mut Emitter) {
        if timeout == Timeout::Final {
            self.end_run(None, out);
        }
    }
}

impl StreamReader {
    fn run(&mut self, out: &mut Emitter) -> NodeId {
        self.run.unwrap_or_else(|| self.start_run(None, out))
    }

    fn start_run(&mut self, seed: Option<Name>, out: &mut Emitter) -> NodeId {
        let (agent, mid_run) = (self.last_node.advance(), !std::mem::take(&mut self.is_announced));
        out.emit(Event::RunStarted { agent, name: NAME.into(), seed, mid_run });
        *self.run.insert(agent)
    }

    /// The total leaves out subagents, so it is not a run's usage if the run had any.
    fn turn_completed(&mut self, total: Option<event::Tokens>, out: &mut Emitter) {
        let run = self.run(out);
        let own = total.filter(|_| !self.missed_total && !self.has_subagents).and_then(|total| total.since(self.total));
        out.emit(Event::UsageReported { run, tokens: own, cost: None });
        self.end_run(Some(Ending::Ok), out);
        (self.total, self.missed_total) = (total.unwrap_or_default(), total.is_none());
    }

    /// With no `ending`, the run was cut off.
    fn end_run(&mut self, ending: Option<Ending>, out: &mut Emitter) {
        if self.is_announced {
            self.start_run(None, out);
        }
        let Some(run) = self.run.take() else { return };
        while let Some((_, child)) = self.children.pop_first() {
            out.advise(USE_ROLLOUTS);
            out.finish(child, Ending::Unknown);
        }
        while let Some((_, call)) = self.calls.pop_first() {
            ending.as_ref().inspect(|_| out.finish(call, Ending::Unknown));
        }
        match ending {
            Some(ending) => out.finish(run, ending),
            None => out.emit(Event::Ended { node: run }),
        }
        (self.has_subagents, self.missed_total) = (false, true);
    }

    fn item(&mut self, item: &Item, is_complete: bool, out: &mut Emitter) -> Step {
        let voice = match (item.kind.text(), item.tool()) {
            (_, Some(tool)) => return self.tool(item, tool, is_complete, out),
            ("reasoning", _) if is_complete => Voice::Thinking,
            ("agent_message" | "assistant_message", _) if is_complete => Voice::Text,
            // An `error` item is a warning.
            ("reasoning" | "agent_message" | "assistant_message" | "error", _) => return Step::Ignored,
            (kind, _) => return Step::Unknown(name(kind)),
        };
        let agent = self.run(out);
        out.say(agent, voice, &text_of(item.text), None);
        Step::Used
    }

    fn tool(&mut self, item: &Item, tool: Name, is_complete: bool, out: &mut Emitter) -> Step {
        let (agent, id) = (self.run(out), item.id.name().unwrap_or_default());
        // The plan is one item from its first version to the end of the turn.
        if &*tool == "update_plan" && is_complete {
            return Step::Ignored;
        }
        let call = self.calls.remove(&id).unwrap_or_else(|| {
            let call = self.last_node.advance();
            out.emit(Event::CallStarted { call, agent, tool: tool.clone(), id: item.id.name() });
            call
        });
        item.describe_input(call, out);
        if !is_complete && &*tool != "update_plan" {
            self.calls.insert(id, call);
            return Step::Used;
        }
        let ending = item.ending(out);
        item.describe_result(call, &ending, out);
        let starts_turn = matches!(&*tool, "spawn_agent" | "send_input") && ending == Ending::Ok;
        out.settle(call, ending);
        match item.receiver().filter(|child| starts_turn && !self.children.contains_key(child)) {
            Some(child) => self.start_child(call, child, item, out),
            None => self.end_children(item, &tool, out),
        }
        out.emit(Event::Ended { node: call });
        Step::Used
    }

    fn start_child(&mut self, call: NodeId, child: Name, item: &Item, out: &mut Emitter) {
        let agent = self.last_node.advance();
        let prompt = out.policy.text(Kind::Prompts, output::readable(item.prompt.text()));
        out.emit(Event::Briefed { call, description: None, prompt });
        out.emit(Event::SubagentStarted { agent, call, name: DEFAULT_ROLE.into(), sole: true });
        out.emit(Event::Identified { node: agent, id: child.clone() });
        out.emit(Event::Backgrounded { agent });
        self.children.insert(child, agent);
        self.has_subagents = true;
    }

    /// Only the older agent tools state their children's outcomes.
    fn end_children(&mut self, item: &Item, tool: &str, out: &mut Emitter) {
        for (child, state) in Marks::of_value(item.agents_states).entries() {
            let Some(&agent) = self.children.get(&*child) else { continue };
            let state = Marks::of_value(state);
            let ending = output::reported_ending(agent, &state.text("status"), &state.text("message"), out);
            if let Some(ending) = ending.or((tool == "close_agent").then_some(Ending::Interrupted)) {
                self.children.remove(&*child);
                out.finish(agent, ending);
            }
        }
    }
}
