//! Whether a silent run may be waiting for a person. A transcript has no line for an open permission prompt.

use serde::{Deserialize, Serialize};

use super::line::Line;
use super::session::Session;
use crate::agents::Emitter;
use crate::model::event::Event;

/// These tools run for as long as a person takes to answer.
pub fn asks_person(tool: &str) -> bool {
    matches!(tool, "AskUserQuestion" | "ExitPlanMode" | "EnterPlanMode")
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attendance {
    /// The permission mode is one that shows no prompts.
    never_prompts: bool,
}

impl Attendance {
    /// For a transcript's line that has been applied.
    pub fn note(&mut self, line: &Line, session: &mut Session, out: &mut Emitter) {
        if let Some(mode) = line.permission_mode.get() {
            self.never_prompts = matches!(mode, "bypassPermissions" | "dontAsk");
        }
        match (line.kind.text(), session.turn) {
            ("call-started", _) => {
                let call = session.unclaimed_call_where(line.started_call.text(), |call| !asks_person(&call.tool));
                if let Some(call) = call.and_then(|(_, node)| session.calls.get_mut(&node)) {
                    call.started = line.time();
                    out.emit(Event::MayAskPerson { node: call.node, may_ask: false });
                }
            }
            ("system", Some(agent)) if line.subtype.text() == "turn_duration" => out.emit(Event::Idle { agent }),
            ("user" | "assistant", Some(run)) => {
                // Even where nothing prompts, a person can take back a prompt that has no reply yet.
                let never_prompts = self.never_prompts && line.kind.text() == "assistant";
                if line.entrypoint.text() == "sdk-cli" || never_prompts {
                    out.emit(Event::MayAskPerson { node: run, may_ask: false });
                }
            }
            _ => {}
        }
    }
}

/// An SDK host is asked to allow a call, and may ask a person in turn. Gives whether the line is such a request.
pub fn permission_request(line: &Line, session: &Session, out: &mut Emitter) -> bool {
    let Some(request) = line.request.get().filter(|request| request.subtype.text() == "can_use_tool") else {
        return false;
    };
    let node = session.unclaimed_call(request.tool_use_id.text()).map(|(_, call)| call).or(session.turn);
    out.events.extend(node.map(|node| Event::MayAskPerson { node, may_ask: true }));
    true
}
