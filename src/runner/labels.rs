//! The resource attributes that an input has by its path.

use std::collections::BTreeMap;
use std::path::Path;

use crate::model::span::Resource;
use crate::source::{MatchKind, Pod, Roots};

/// Paths, and the attributes of the files under them. A later rule wins over an earlier one.
#[derive(Default)]
pub struct Labels(pub Vec<(Roots, BTreeMap<String, String>)>);

impl Labels {
    pub(super) fn of(&self, path: &Path) -> Resource {
        let mut labels = BTreeMap::new();
        if let Some(Pod { namespace, name, uid, container }) = Pod::of(path) {
            let keys = ["k8s.namespace.name", "k8s.pod.name", "k8s.pod.uid", "k8s.container.name"].map(String::from);
            labels.extend(keys.into_iter().zip([namespace, name, uid, container].map(String::from)));
        }
        for (_, own) in self.0.iter().filter(|(roots, _)| roots.match_kind(path) != MatchKind::Outside) {
            labels.extend(own.clone());
        }
        (!labels.is_empty()).then(|| labels.into())
    }
}
