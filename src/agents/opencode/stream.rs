//! Reads `opencode run --format json`: the finished parts of the main agent's replies. It has no prompts.

use serde::{Deserialize, Serialize};

use super::line::{Failure, Part};
use super::replies::Reply;
use super::sessions::{At, Sessions};
use crate::agents::lenient::{Count, Object, Str, object};
use crate::agents::{Context, Emitter, Extent, Line as _, Marks, Reader, Step, Timeout};
use crate::model::attribute::{Attributes, Name, name};
use crate::model::event::{Ending, Event, Note};
use crate::model::table::Tables;
use crate::model::time::Time;

const KINDS: &[&str] = &["step_start", "reasoning", "text", "tool_use", "step_finish", "error"];

object!(Line<'a> {
    kind: Str<'a> = "type",
    timestamp: Count = "timestamp",
    session: Str<'a> = "sessionID",
    part: Object<Part<'a>> = "part",
    error: Object<Failure<'a>> = "error",
});

impl crate::agents::Line for Line<'_> {
    fn conversation(&self) -> Option<&str> {
        self.session.get()
    }

    fn time(&self) -> Option<Time> {
        Time::from_millis(self.timestamp.0?)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamReader {
    sessions: Sessions,
    /// When the latest run failed. One failure can be printed more than once.
    failed: Option<Time>,
}

impl Reader for StreamReader {
    const FORMAT: &str = "opencode-stream";
    const EXTENT: Extent = Extent::AnyFile;

    type Line<'a> = Line<'a>;

    fn detect(marks: &Marks) -> bool {
        marks.has("sessionID") && KINDS.contains(&&*marks.text("type")) && (marks.has("part") || marks.has("error"))
    }

    fn handle_line(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        if !KINDS.contains(&line.kind.text()) {
            return Step::Unknown(name(line.kind.text()));
        }
        let session = name(context.conversation);
        let at = At { session: &session, time: line.time().unwrap_or_default() };
        match (line.part.get(), line.error.get()) {
            (Some(part), _) if part.synthetic.is_set() => return self.continuation(at, out),
            (Some(part), _) => {
                self.open_reply(at, part.message.name(), out);
                let step = self.sessions.part(at, part, false, out);
                if line.kind.text() == "step_finish" {
                    self.sessions.end_reply(at, part.reason.get().unwrap_or("stop"), None, out);
                }
                return step;
            }
            (_, Some(failure)) if self.failed.is_none_or(|failed| at.time.since(failed).as_secs() > 0) => {
                self.open_reply(at, None, out);
                self.sessions.end_reply(at, "", Some(failure), out);
                self.failed = Some(at.time);
            }
            _ => return Step::Ignored,
        }
        Step::Used
    }

    fn tables(&mut self) -> Tables<'_> {
        self.sessions.tables()
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        // The next reply shows only when its first token comes, so silence ends only what is sure to be over.
        let may_go_on = self.sessions.turns.values().any(|turn| !turn.is_final);
        if may_go_on { Some(Timeout::Final) } else { self.sessions.poll_timeout() }
    }

    fn handle_timeout(&mut self, timeout: Timeout, _: &Context, out: &mut Emitter) {
        self.sessions.handle_timeout(timeout, out);
    }
}

impl StreamReader {
    /// A reply begins a new run unless the one before it asked for more. One that follows an unfinished reply is
    /// from a new process.
    fn open_reply(&mut self, at: At, message: Option<Name>, out: &mut Emitter) {
        let sessions = &mut self.sessions;
        let open = sessions.replies.get(at.session);
        if open.is_some_and(|reply| message.as_ref().is_none_or(|id| *id == reply.id)) {
            return;
        }
        let id = message.unwrap_or_else(|| name(&at.time.0.to_string()));
        let going_on = sessions.latest_turn(at.session).filter(|(_, turn)| !turn.is_final && open.is_none());
        let agent = going_on.map(|(agent, _)| agent);
        sessions.drop_reply(at.session, &Ending::Interrupted, out);
        let agent = agent.unwrap_or_else(|| sessions.start_run(at.session, &id, &Attributes::default(), false, out));
        sessions.replies.insert(at.session.clone(), Reply { id, ..Reply::default() });
        sessions.answer(at, agent, out);
        self.failed = None;
    }

    /// A compaction's summary looks like an answer. Only the prompt that OpenCode writes after it tells.
    fn continuation(&mut self, at: At, out: &mut Emitter) -> Step {
        let Some((agent, _)) = self.sessions.latest_turn(at.session) else { return Step::Ignored };
        self.sessions.turn_mut(at.session, agent).into_iter().for_each(|turn| turn.is_final = false);
        out.emit(Event::Noted { agent, note: Note::Compaction, attributes: Attributes::default() });
        Step::Used
    }
}
