//! Reads the table `event` of OpenCode's database, which logs the new value at each write to a session, a message
//! or a part.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::line::{Info, Part};
use super::replies::Reply;
use super::sessions::{At, Sessions};
use crate::agents::lenient::{Count, Object, Str, object};
use crate::agents::reader::LOG_IDLE_TIMEOUT;
use crate::agents::{Context, Emitter, Extent, Line as _, Marks, Reader, Step, Timeout};
use crate::model::attribute::{Attribute, Attributes, Name, name};
use crate::model::content::Kind;
use crate::model::event::{Ending, Event, ModelCall, NodeId, Note, Voice};
use crate::model::table::{Table, Tables};
use crate::model::time::Time;
use crate::source::database::RowLog;
use crate::source::{Layout, file_name};

/// The table can have many gigabytes, so a first read with `:since` begins at the oldest session that is wanted, or
/// else at the last row.
const ROWS: &str = "
    SELECT rowid, id, aggregate_id, type, iif(octet_length(data) <= :max_bytes, data, NULL) FROM event
    WHERE rowid > iif(:after >= 0 OR :since = 0, :after, coalesce(
        (SELECT min((SELECT rowid FROM event WHERE aggregate_id = session.id ORDER BY seq LIMIT 1))
         FROM session WHERE time_updated >= :since),
        (SELECT max(rowid) FROM event)
    ) - 1)
    ORDER BY rowid";

/// Where the session's row is gone, its first event tells.
const PARENT: &str = "
    SELECT CAST(coalesce(
        (SELECT coalesce(parent_id, '') FROM session WHERE id = :group),
        (SELECT data ->> '$.info.parentID' FROM event
         WHERE aggregate_id = :group AND seq = 0 AND octet_length(data) < 100000 AND json_valid(data))
    ) AS TEXT)";

/// Each record carries its session and that session's root, so that it can be read although earlier events are pruned.
const HEADER: &str = "
    SELECT iif(coalesce((SELECT time_updated FROM session WHERE id = :root), s.time_updated, 0) >= :since, json_object(
        'root', :root, 'sessionID', :group,
        'session', json_object('parentID', s.parent_id, 'directory', s.directory, 'version', s.version,
                               'time', json_object('created', s.time_created))
    ), NULL)
    FROM (SELECT 1) LEFT JOIN session s ON s.id = :group WHERE :group <> ''";

static EVENTS: RowLog = RowLog {
    table: "event",
    key: "id",
    value: "data",
    rows: ROWS,
    kind_field: "opencodeEvent",
    parent: PARENT,
    header: HEADER,
    order_of_key,
    expected: "OpenCode's tables `event` and `session`, as version 1.19 has them",
};

/// An id is `evt_`, 12 hex digits that count up with the time and wrap around, and random letters.
fn order_of_key(id: &str) -> Option<u64> {
    Some(u64::from_str_radix(id.split_once('_')?.1.get(..12)?, 16).ok()? << 16)
}

pub struct Database;

impl Layout for Database {
    fn is_auxiliary(&self, path: &Path) -> bool {
        let name = file_name(path);
        name.starts_with("opencode") && (name.ends_with(".db-wal") || name.ends_with(".db-shm"))
    }

    /// Other release channels have names such as `opencode-beta.db`.
    fn row_log(&self, path: &Path, is_named: bool) -> Option<&'static RowLog> {
        let name = file_name(path);
        (is_named || name.starts_with("opencode") && name.ends_with(".db")).then_some(&EVENTS)
    }
}

object!(Record<'a> {
    kind: Str<'a> = "opencodeEvent",
    root: Str<'a> = "root",
    session_id: Str<'a> = "sessionID",
    session: Object<Info<'a>> = "session",
    data: Object<Data<'a>> = "data",
});

object!(Data<'a> {
    info: Object<Info<'a>> = "info",
    part: Object<Part<'a>> = "part",
    time: Count = "time",
});

impl crate::agents::Line for Record<'_> {
    fn conversation(&self) -> Option<&str> {
        self.root.get()
    }

    fn time(&self) -> Option<Time> {
        let data = self.data.get()?;
        let period = data.info.get().map(|info| info.time.period()).unwrap_or_default();
        data.time.and_then(Time::from_millis).or(period.end).or(period.start)
    }

    fn version(&self) -> Option<&str> {
        self.session.get()?.version.get()
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DatabaseReader {
    sessions: Sessions,
    seen: Table<Name, Seen>,
}

/// What is known of a session. Old messages are written again, and these tell them from new ones.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Seen {
    created: Time,
    parent: Option<Name>,
    /// For the root span of a run.
    about: Attributes,
    /// The time and id of the newest message of each role.
    user: (Time, Name),
    assistant: (Time, Name),
    /// The turn that the newest user message has begun, and the type of its agent.
    prompted: Option<NodeId>,
    role: Option<Name>,
    last_prompt_part: Option<Name>,
}

impl Reader for DatabaseReader {
    const FORMAT: &str = "opencode-db";
    const EXTENT: Extent = Extent::OneFile;
    const IDLE_TIMEOUT: Duration = LOG_IDLE_TIMEOUT;

    type Line<'a> = Record<'a>;

    fn detect(marks: &Marks) -> bool {
        marks.has("opencodeEvent")
    }

    fn handle_line(&mut self, record: &Record, _: &Context, out: &mut Emitter) -> Step {
        let Some((session, data)) = record.session_id.name().zip(record.data.get()) else { return Step::Ignored };
        let (kind, at) = (record.kind.text(), At { session: &session, time: record.time().unwrap_or_default() });
        if !self.seen.contains_key(&session) {
            let own = data.info.get().filter(|_| kind.starts_with("session."));
            let seen = own.or(record.session.get()).map(|info| Seen {
                created: info.time.period().start.unwrap_or_default(),
                parent: info.parent.name(),
                about: out.about_run(info.version.name(), info.directory.text()),
                ..Seen::default()
            });
            self.seen.insert(session.clone(), seen.unwrap_or_default());
        }
        match (kind, data.info.get(), data.part.get()) {
            ("message.updated.1", Some(info), _) if info.role.text() == "user" => self.user_message(at, info, out),
            ("message.updated.1", Some(info), _) => self.assistant_message(at, info, out),
            ("message.part.updated.1", _, Some(part)) => self.part(at, part, out),
            ("session.created.1" | "session.updated.1" | "session.deleted.1", ..) => Step::Ignored,
            ("message.removed.1" | "message.part.removed.1", ..) => Step::Ignored,
            _ => Step::Unknown(name(kind)),
        }
    }

    fn tables(&mut self) -> Tables<'_> {
        let mut tables = self.sessions.tables();
        tables.push(("seen", &mut self.seen));
        tables
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        self.sessions.poll_timeout()
    }

    fn handle_timeout(&mut self, timeout: Timeout, _: &Context, out: &mut Emitter) {
        self.sessions.handle_timeout(timeout, out);
    }
}

impl Seen {
    /// A message's time and id, if it is newer than `latest`. A fork's copies are older than their session.
    fn if_new(&self, info: &Info, latest: &(Time, Name)) -> Option<(Time, Name)> {
        info.time.period().start.zip(info.id.name()).filter(|message| message.0 >= self.created && message > latest)
    }
}

impl DatabaseReader {
    fn user_message(&mut self, at: At, info: &Info, out: &mut Emitter) -> Step {
        let new = self.seen.get(at.session).and_then(|seen| seen.if_new(info, &seen.user));
        let Some((new, seen)) = new.zip(self.seen.get_mut(at.session)) else { return Step::Ignored };
        (seen.user, seen.prompted, seen.role) = (new, None, info.agent.name());
        if seen.parent.is_none() {
            self.sessions.end_paused_turns(at.time, out);
        }
        Step::Used
    }

    fn assistant_message(&mut self, at: At, info: &Info, out: &mut Emitter) -> Step {
        let new = self.seen.get(at.session).and_then(|seen| seen.if_new(info, &seen.assistant));
        if let Some((new, seen)) = new.zip(self.seen.get_mut(at.session)) {
            let (created, id) = new.clone();
            seen.assistant = new;
            let (model, provider, is_summary) = (info.model.name(), info.provider.name(), info.is_summary.is_set());
            self.sessions.drop_reply(at.session, &Ending::Interrupted, out);
            self.sessions
                .replies
                .insert(at.session.clone(), Reply { id, model, provider, is_summary, ..Reply::default() });
            if let Some((agent, _)) = self.sessions.latest_turn(at.session) {
                self.request(at, agent, created, out);
            }
        }
        let period = info.time.period();
        let is_open = self.sessions.replies.get(at.session).is_some_and(|reply| Some(&*reply.id) == info.id.id());
        if !is_open || period.end.is_none() {
            return Step::used_if(is_open);
        }
        if info.error.is_some() {
            self.adopt_reply(at, out);
        }
        // Its `step-finish` part may have been pruned.
        let usage = info.tokens.get().and_then(|tokens| tokens.usage());
        if let Some(reply) =
            self.sessions.replies.get_mut(at.session).filter(|reply| reply.steps == 0 && usage.is_some())
        {
            reply.count(usage, info.cost.0, info.finish.name(), out);
        }
        self.sessions.end_reply(at, info.finish.text(), info.error.get(), out);
        if self.seen.get(at.session).is_some_and(|seen| seen.user.0 <= seen.assistant.0) {
            self.sessions.end_run_if_final(at.session, out);
        }
        Step::Used
    }

    /// An assistant message is written just before its request is sent.
    fn request(&mut self, at: At, agent: NodeId, created: Time, out: &mut Emitter) {
        out.at(created);
        self.sessions.answer(at, agent, out);
        out.emit(Event::OutcomeSet { node: agent, ending: None });
        out.emit(Event::Ready { agent });
        if let Some(reply) = self.sessions.replies.get_mut(at.session) {
            reply.note(ModelCall { pending: true, ..ModelCall::default() }, out);
        }
        out.at(at.time);
    }

    /// Begins a turn for a reply that has none, as after a command or where its prompt is pruned.
    fn adopt_reply(&mut self, at: At, out: &mut Emitter) {
        if self.sessions.replies.get(at.session).is_some_and(|reply| reply.agent.is_none()) {
            let (created, message) = self.seen.get(at.session).map(|seen| seen.assistant.clone()).unwrap_or_default();
            let agent = self.start_turn(at, &message, created, true, out);
            self.request(at, agent, created, out);
        }
    }

    /// Begins a turn that no `task` call is known for. A child's goes under its parent if that is at work.
    fn start_turn(&mut self, at: At, message: &Name, time: Time, mid_run: bool, out: &mut Emitter) -> NodeId {
        let Seen { parent, about, role, .. } = self.seen.get(at.session).cloned().unwrap_or_default();
        let caller =
            parent.and_then(|parent| self.sessions.latest_turn(&parent)).filter(|(_, turn)| turn.ending.is_none());
        out.at(time);
        let Some((caller, run)) = caller.map(|(caller, turn)| (caller, turn.run)) else {
            return self.sessions.start_run(at.session, message, &about, mid_run, out);
        };
        let call = self.sessions.last_node.advance();
        out.emit(Event::CallInferred { call, agent: caller, tool: "task".into(), seed: message.clone() });
        let agent = self.sessions.start_subagent(at.session, call, run, role.unwrap_or_else(|| "general".into()), out);
        out.emit(Event::Backgrounded { agent });
        out.emit(Event::Ended { node: call });
        agent
    }

    fn part(&mut self, at: At, part: &Part, out: &mut Emitter) -> Step {
        if self.sessions.replies.get(at.session).is_some_and(|reply| Some(&*reply.id) == part.message.id()) {
            if part.kind.text() == "step-start" {
                self.adopt_reply(at, out);
            }
            return self.sessions.part(at, part, true, out);
        }
        if self.seen.get(at.session).is_none_or(|seen| Some(&*seen.user.1) != part.message.id()) {
            return Step::Ignored;
        }
        match (part.kind.text(), self.sessions.latest_turn(at.session)) {
            ("text" | "subtask", _) if !part.synthetic.is_set() && !part.ignored.is_set() => self.prompt(at, part, out),
            ("compaction", Some((agent, _))) => {
                let trigger = name(if part.auto.is_set() { "auto" } else { "manual" });
                let attributes = Attributes::default().with(Attribute::Trigger, Some(trigger));
                out.emit(Event::Noted { agent, note: Note::Compaction, attributes });
                Step::Used
            }
            _ => Step::Ignored,
        }
    }

    fn prompt(&mut self, at: At, part: &Part, out: &mut Emitter) -> Step {
        let Some(seen) = self.seen.get(at.session).filter(|seen| seen.last_prompt_part != part.id.name()) else {
            return Step::Ignored;
        };
        let ((created, message), prompted) = (seen.user.clone(), seen.prompted);
        let called = self.sessions.latest_turn(at.session).filter(|(_, turn)| !turn.has_prompt && !turn.has_reply);
        let agent = prompted.or(called.map(|(agent, _)| agent)).unwrap_or_else(|| {
            self.sessions.end_settled_turns(at.session, out);
            self.start_turn(at, &message, created, false, out)
        });
        if let Some(seen) = self.seen.get_mut(at.session) {
            (seen.prompted, seen.last_prompt_part) = (Some(agent), part.id.name());
        }
        self.sessions.turn_mut(at.session, agent).into_iter().for_each(|turn| turn.has_prompt = true);
        let content = out.policy.text(Kind::Prompts, part.text.text());
        out.emit(Event::AllCallsVisible { agent });
        out.emit(Event::ContentBlock { agent, voice: Voice::Prompt, content, response: None });
        Step::Used
    }
}
