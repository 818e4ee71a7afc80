//! Tools that the API runs in the course of a model call. Both call and result are blocks of the assistant's message.

use serde::{Deserialize, Serialize};

use super::calls::describe_input;
use super::line::{ApiUsage, Block, Line, text_of};
use super::message::usage;
use super::session::Session;
use crate::agents::Emitter;
use crate::agents::lenient::{Object, Str, decode, object};
use crate::model::attribute::{Attribute, Attributes, Name};
use crate::model::content::Kind;
use crate::model::event::{Ending, ErrorType, Event, ModelCall, NodeId, Note};
use crate::model::time::Time;

/// One agent's server tools.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerTools {
    open: Vec<ServerCall>,
    /// The start and end of each advisor call of the current message.
    advised: Vec<Option<(Time, Time)>>,
    /// How many of those have their `chat` span.
    counted: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct ServerCall {
    node: NodeId,
    id: Option<Name>,
    start: Option<Time>,
}

impl ServerTools {
    pub fn begin_message(&mut self) {
        self.advised.clear();
        self.counted = 0;
    }

    /// For when no result can follow.
    pub fn abandon(&mut self, out: &mut Emitter) {
        for call in self.open.drain(..) {
            out.finish(call.node, Ending::Interrupted);
        }
    }
}

object! {
    Details<'a> {
        text: Str<'a> = "text",
        query: Str<'a> = "query",
        error_code: Str<'a> = "error_code",
    }
}

impl Session {
    pub fn start_server_call(&mut self, agent: NodeId, block: &Block, line: &Line, out: &mut Emitter) {
        // The provider's search is a step of the reply, and is billed with it.
        if block.name.text() == "web_search" {
            let input = decode::<Box<Details>>(block.input);
            let query = input.get().and_then(|input| out.policy.text(Kind::ToolInput, input.query.text()));
            let attributes =
                Attributes::default().with(Attribute::CallId, block.id.name()).with(Attribute::Content, query);
            return out.emit(Event::Noted { agent, note: Note::WebSearch, attributes });
        }
        let Some(caller) = self.agents.get_mut(&agent) else { return };
        let (node, id) = (self.next.advance(), block.id.name());
        let tool = block.name.name().unwrap_or_else(|| "unknown".into());
        // A call that begins as inferred takes no place among its siblings, so their span ids do not depend on it.
        let seed = format!("{}\0{}", block.id.text(), node.0).into();
        out.emit(Event::CallInferred { call: node, agent, tool: tool.clone(), seed });
        out.emit(Event::CallConfirmed { call: node, tool });
        out.events.extend(id.clone().map(|id| Event::Identified { node, id }));
        describe_input(node, block, out);
        caller.server_tools.open.push(ServerCall { node, id, start: line.time() });
    }

    pub fn end_server_call(&mut self, agent: NodeId, block: &Block, line: &Line, out: &mut Emitter) {
        let Some(tools) = self.agents.get_mut(&agent).map(|agent| &mut agent.server_tools) else { return };
        let details = decode::<Box<Details>>(block.content);
        let error_code = details.get().and_then(|details| details.error_code.get());
        let Some(place) = tools.open.iter().rposition(|call| call.id.as_deref() == block.tool_use_id.id()) else {
            if let Some(code) = error_code.filter(|_| block.kind.text() == "web_search_tool_result") {
                let attributes = Attributes::default()
                    .with(Attribute::CallId, block.tool_use_id.name())
                    .with(Attribute::Content, out.policy.text(Kind::Errors, &format!("failed: {code}")));
                out.emit(Event::Noted { agent, note: Note::WebSearch, attributes });
            }
            return;
        };
        let call = tools.open.remove(place);
        let text = details.get().map_or_else(|| text_of(block.content), |details| details.text.text().to_owned());
        let ending = match error_code.or(block.is_error.is_set().then_some(&text)) {
            Some(cause) => out.error(ErrorType::Tool, cause),
            None => Ending::Ok,
        };
        let result = match &ending {
            Ending::Error(_, message) => message.clone(),
            _ => out.policy.text(Kind::ToolOutput, &text),
        };
        if block.kind.text() == "advisor_tool_result" && ending == Ending::Ok {
            tools.advised.push(call.start.zip(line.time()));
        }
        out.describe(call.node, Attribute::Result, result);
        out.finish(call.node, ending);
    }

    /// The advisor's tokens are not in the message's counts, only among its `iterations`, which each line may repeat.
    pub fn count_advisor(&mut self, node: NodeId, counts: &ApiUsage, line: &Line, out: &mut Emitter) {
        let Some(agent) = self.agents.get_mut(&node) else { return };
        let tools = &mut agent.server_tools;
        if tools.counted == tools.advised.len() {
            return;
        }
        let iterations = decode::<Vec<Object<ApiUsage>>>(counts.iterations);
        let iterations = iterations.iter().flatten().filter_map(Object::get);
        let advisors = iterations.filter(|iteration| iteration.kind.text() == "advisor_message");
        for (advisor, times) in advisors.zip(&tools.advised).skip(tools.counted) {
            tools.counted += 1;
            let call = ModelCall {
                key: Some(format!("advisor\0{}\0{}", self.next.0, tools.counted).into()),
                model: advisor.model.name(),
                usage: usage(advisor, advisor.output_tokens.0),
                duration: times.map(|(start, end)| end.since(start)),
                nested: true,
                ..ModelCall::default()
            };
            out.events.extend(times.map(|(_, end)| Event::At(end)));
            out.emit(Event::ModelCall { agent: node, call });
            out.events.extend(line.time().map(Event::At));
        }
    }
}
