//! Who serves the model, and under which name it was asked for. A response names only Anthropic's own model id.

use serde::{Deserialize, Serialize};

use super::line::{Line, Message};
use crate::model::attribute::{Name, name};

const ANTHROPIC: &str = "anthropic";
const BEDROCK: &str = "aws.bedrock";
const VERTEX: &str = "gcp.vertex_ai";
const FOUNDRY: &str = "azure.ai.inference";

/// The best knowledge so far. Only a `result` states the provider, and by then most spans have been sent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Provider {
    name: Option<Name>,
    /// The model that the process was told to use.
    model: Option<Name>,
}

impl Provider {
    pub fn name(&self) -> Name {
        self.name.clone().unwrap_or_else(|| ANTHROPIC.into())
    }

    pub fn read_init(&mut self, line: &Line) {
        // `[1m]` asks the CLI for a long context, and is not sent.
        let model = line.model.get().map(|model| name(model.strip_suffix("[1m]").unwrap_or(model)));
        if model != self.model {
            self.name = model.as_deref().and_then(of_model).map(name);
            self.model = model;
        }
    }

    /// Whether this changed the provider.
    pub fn read_message(&mut self, message: &Message) -> bool {
        let by_id = match message.id.text().get(..9) {
            Some("msg_bdrk_") => Some(BEDROCK),
            Some("msg_vrtx_") => Some(VERTEX),
            _ => None,
        };
        self.set(by_id.or_else(|| of_model(message.model.text())))
    }

    /// Whether this changed the provider.
    pub fn read_totals(&mut self, line: &Line) -> bool {
        let mut models = line.model_usage.as_ref().into_iter().flat_map(|models| models.values());
        self.set(models.find_map(|model| match model.get()?.provider.text() {
            "bedrock" | "mantle" => Some(BEDROCK),
            "vertex" => Some(VERTEX),
            "foundry" => Some(FOUNDRY),
            _ => None,
        }))
    }

    fn set(&mut self, provider: Option<&str>) -> bool {
        let changed = provider.filter(|provider| self.name.as_deref() != Some(provider));
        changed.map(|provider| self.name = Some(name(provider))).is_some()
    }

    /// The configured model, if it is another name for the one that answered.
    pub fn request_model(&self, answered_by: &str, is_main_agent: bool) -> Option<Name> {
        let asked = self.model.as_ref().filter(|asked| ***asked != *answered_by && !answered_by.is_empty())?;
        // An inference profile's ARN does not say which model it stands for.
        let is_profile = is_main_agent && asked.contains(":application-inference-profile/");
        let is_undated = answered_by.strip_prefix(&**asked).is_some_and(|date| date.starts_with("-20"));
        (is_profile || is_undated || asked.replace('@', "-").contains(answered_by)).then(|| asked.clone())
    }
}

fn of_model(model: &str) -> Option<&'static str> {
    if model.starts_with("arn:aws") || model.contains("anthropic.claude") {
        Some(BEDROCK)
    } else {
        (model.starts_with("claude") && model.contains('@')).then_some(VERTEX)
    }
}
