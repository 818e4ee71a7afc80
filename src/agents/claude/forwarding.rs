//! What to tell a user whose stream lacks a subagent's words. That depends on the CLI's version.

use super::stream::StreamReader;
use crate::agents::{Advice, Emitter};
use crate::model::content::Kind;
use crate::model::event::NodeId;

pub type Version = [u64; 3];

const FORWARDS: Version = [2, 1, 211];
const FORWARDS_NESTED: Version = [2, 1, 219];
const FORWARDS_SKILLS: Version = [2, 1, 265];

const PASS_FLAG: Advice =
    "subagents' thinking and text are not in this stream; pass `--forward-subagent-text` to claude to trace them";
const UPGRADE: Advice =
    "subagents' thinking and text are not in this stream; use Claude Code 2.1.211 or later, or trace the transcripts";
const UPGRADE_FOR_NESTED: Advice = "nested subagents' thinking and text are not in this stream; \
    use Claude Code 2.1.219 or later, or trace the transcripts";
const UPGRADE_FOR_SKILLS: Advice =
    "skills' thinking and text are not in this stream; use Claude Code 2.1.265 or later, or trace the transcripts";

pub fn parse_version(text: &str) -> Option<Version> {
    let mut numbers = text.split(['.', '-']).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

impl StreamReader {
    /// For the result of a call that succeeded. By then a subagent that is forwarded has said something.
    pub(super) fn check_forwarding(&self, caller: NodeId, call: NodeId, out: &mut Emitter) {
        let Some(call) = self.session.calls.get(&call) else { return };
        let is_skill = &*call.tool == "Skill";
        let silent = match call.subagent.and_then(|subagent| self.session.agents.get(&subagent)) {
            Some(agent) => {
                (agent.message.is_some() || agent.told.is_some()) && !agent.all_calls_visible && agent.own.is_none()
            }
            None => call.delegates(),
        };
        if !silent || !(call.delegates() || is_skill) || !out.policy.allows(Kind::Text) {
            return;
        }
        let is_before = |needed: Version| self.version.is_some_and(|version| version < needed);
        out.advise(if is_skill && is_before(FORWARDS_SKILLS) {
            UPGRADE_FOR_SKILLS
        } else if is_before(FORWARDS) {
            UPGRADE
        } else if self.session.spawn(caller).is_some() && is_before(FORWARDS_NESTED) {
            UPGRADE_FOR_NESTED
        } else {
            PASS_FLAG
        });
    }
}
