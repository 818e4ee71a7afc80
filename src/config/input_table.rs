//! The config file's `[[input]]` tables, which give paths resource attributes of their own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use toml::Value;

use super::file::flattened;
use super::{Environment, layers};

#[derive(Clone, Debug, Default)]
pub struct InputTable {
    paths: Vec<String>,
    pub attributes: BTreeMap<String, String>,
}

impl InputTable {
    pub fn paths(&self, environment: &Environment) -> Vec<PathBuf> {
        self.paths.iter().map(|path| layers::from_home(path, environment).into()).collect()
    }
}

impl FromStr for InputTable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Ok(Value::Table(table)) = text.parse() else {
            return Err("give a table, as in { paths = \"logs\", resource_attribute = { team = \"web\" } }".into());
        };
        let mut input = Self::default();
        for (key, value) in &table {
            match &*key.replace('-', "_") {
                "paths" | "path" => input.paths.extend(flattened(value)),
                "service_name" => _ = input.attributes.insert("service.name".into(), flattened(value).concat()),
                "resource_attribute" | "resource_attributes" => {
                    for pair in flattened(value) {
                        let (key, value) = pair.split_once('=').ok_or_else(|| format!("`{pair}` is not KEY=VALUE"))?;
                        input.attributes.insert(key.trim().into(), value.trim().into());
                    }
                }
                _ => {
                    return Err(format!(
                        "unknown key `{key}`; the keys are paths, resource_attribute and service_name"
                    ));
                }
            }
        }
        if input.paths.is_empty() { Err("it has no `paths`".into()) } else { Ok(input) }
    }
}
