//! The settings that shape spans.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::model::span;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Envelope {
    /// With `service.name` only if the user set one.
    pub resource: Vec<(String, String)>,
    pub parent: Option<Parent>,
    pub detailed_names: bool,
    pub version: String,
}

/// The span in `TRACEPARENT`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Parent {
    pub trace: u128,
    pub span: u64,
    pub state: String,
    pub sampled: bool,
}

impl Envelope {
    /// The span that runs are put under. One that is not sampled will never reach the backend, and is only linked to.
    pub fn nesting(&self) -> Option<&Parent> {
        self.parent.as_ref().filter(|parent| parent.sampled)
    }

    /// The trace that a run's spans are sent in.
    pub fn trace_of(&self, run: u128) -> u128 {
        self.nesting().map_or(run, |parent| parent.trace)
    }

    /// With an input's own attributes, which win over those for all inputs.
    pub fn with(&self, own: &span::Resource) -> Self {
        let mut resource: BTreeMap<String, String> = self.resource.iter().cloned().collect();
        resource.extend(own.as_deref().cloned().unwrap_or_default());
        Self { resource: resource.into_iter().collect(), ..self.clone() }
    }

    pub fn resource_of(&self, service: &str) -> Vec<(String, String)> {
        let named = self.resource.iter().any(|(key, _)| key == "service.name");
        let default = (!named).then(|| ("service.name".to_owned(), service.to_owned()));
        let mut resource: Vec<_> = self.resource.iter().cloned().chain(default).collect();
        resource.sort();
        resource
    }
}
