//! The variables that other programs read too: OpenTelemetry's and `RUST_LOG`.
//!
//! They are often set for someone else, so one that tailspan cannot use is ignored with a warning, as OpenTelemetry's
//! specification asks.

use std::collections::BTreeMap;

use clap::Arg;
use http::{HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use tracing::level_filters::LevelFilter;

use super::Environment;
use super::delivery::{pem, web_url};
use super::setting::{self, Setting};

/// Options, and the ends of their `OTEL_EXPORTER_OTLP_*` variables.
const EXPORTER_VARIABLES: [(&str, &str); 8] = [
    ("protocol", "PROTOCOL"),
    ("endpoint", "ENDPOINT"),
    ("header", "HEADERS"),
    ("timeout", "TIMEOUT"),
    ("compression", "COMPRESSION"),
    ("certificate", "CERTIFICATE"),
    ("client_certificate", "CLIENT_CERTIFICATE"),
    ("client_key", "CLIENT_KEY"),
];
const OTHER_VARIABLES: [(&str, &str); 2] = [("service_name", "OTEL_SERVICE_NAME"), ("log_level", "RUST_LOG")];
const RESOURCE: &str = "OTEL_RESOURCE_ATTRIBUTES";
pub const DISABLED: &str = "OTEL_SDK_DISABLED";
const EXPORTER: &str = "OTEL_TRACES_EXPORTER";

/// Options with their variables. Of two for one option, the later one wins.
fn variables() -> impl Iterator<Item = (&'static str, String)> {
    let both = |(key, end)| ["", "TRACES_"].map(|signal| (key, format!("OTEL_EXPORTER_OTLP_{signal}{end}")));
    EXPORTER_VARIABLES.into_iter().flat_map(both).chain(OTHER_VARIABLES.map(|(key, name)| (key, name.to_owned())))
}

pub fn settings(environment: &Environment) -> BTreeMap<String, Setting> {
    let setting = |(key, source): (&str, String)| {
        Some((key.to_owned(), Setting { values: values(key, environment.get(&source)?), source }))
    };
    variables().filter_map(setting).collect()
}

/// The variable that says that no spans are to be sent, if one does.
pub fn off_switch(environment: &Environment) -> Option<&'static str> {
    let value = |name| environment.get(name).map(|value| value.trim().to_ascii_lowercase());
    if value(DISABLED).is_some_and(|value| value == "true") {
        return Some(DISABLED);
    }
    value(EXPORTER).filter(|list| !list.contains("otlp")).map(|_| EXPORTER)
}

/// Takes out the variables for `options` that cannot be used, and gives a warning for each.
pub fn remove_invalid(options: &[Arg], environment: &mut Environment) -> Vec<String> {
    let unranked = [("resource_attribute", RESOURCE), ("output", DISABLED), ("output", EXPORTER)];
    let mut warnings = Vec::new();
    for (key, name) in variables().chain(unranked.map(|(key, name)| (key, name.to_owned()))) {
        let option = options.iter().find(|option| option.get_id() == key);
        let Some((option, value)) = option.zip(environment.get(&name)) else { continue };
        if let Err(why) = check(option, &name, value.trim(), environment) {
            warnings.push(format!("{name} is ignored: {why}"));
            environment.0.remove(&name);
        }
    }
    warnings
}

/// The reason never repeats a header or an endpoint, which can hold a secret.
fn check(option: &Arg, name: &str, value: &str, environment: &Environment) -> Result<(), String> {
    let key = option.get_id().as_str();
    let require = |is_valid: bool, why: &str| if is_valid { Ok(()) } else { Err(why.to_owned()) };
    let is_among = |value: &str, words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(value.trim()));
    let is_header = |(name, value): (&str, &str)| {
        HeaderName::try_from(name.trim()).is_ok() && HeaderValue::try_from(value.trim()).is_ok()
    };
    match (name, key) {
        (DISABLED, _) => require(is_among(value, &["true", "false"]), "it is neither true nor false"),
        (EXPORTER, _) => {
            let is_known = |exporter| is_among(exporter, &["otlp", "none", "console", "logging", "zipkin", "jaeger"]);
            require(value.split(',').any(is_known), "it names no known exporter, such as otlp or none")
        }
        (RESOURCE, _) => require(pairs(value).iter().all(|pair| pair.contains('=')), "it is not a list of KEY=VALUE"),
        (_, "header") => require(
            pairs(value).iter().all(|pair| pair.split_once('=').is_some_and(is_header)),
            "it is not a list of NAME=VALUE",
        ),
        // Only gRPC takes an address with no scheme, which is known once the layers are ranked.
        (_, "endpoint") => require(
            web_url(&if value.contains("://") { value.to_owned() } else { format!("http://{value}") }).is_some(),
            "it is not an http or https URL",
        ),
        (_, "certificate" | "client_certificate" | "client_key") => {
            pem(&Some(super::layers::from_home(value, environment).into())).map(drop).map_err(|error| error.0)
        }
        _ => setting::checked(option, values(key, value)).map(drop),
    }
}

/// A variable's value, as the flag would be given it.
fn values(key: &str, value: &str) -> Vec<String> {
    let value = value.trim();
    match key {
        "header" => pairs(value),
        "timeout" if value.parse::<u64>().is_ok() => vec![format!("{value}ms")],
        "protocol" | "compression" => vec![value.to_ascii_lowercase()],
        // In `RUST_LOG`, a module's name alone means all its logs.
        "log_level" => {
            let is_whole = |part: &str| part.contains('=') || part.parse::<LevelFilter>().is_ok();
            let parts = value.split(',').map(|part| format!("{part}{}", if is_whole(part) { "" } else { "=trace" }));
            vec![parts.collect::<Vec<_>>().join(",")]
        }
        _ => vec![value.to_owned()],
    }
}

/// The items of a `key=value,key=value` variable, percent-decoded.
pub fn pairs(list: &str) -> Vec<String> {
    list.split(',')
        .filter(|pair| !pair.trim().is_empty())
        .map(|pair| percent_decode_str(pair).decode_utf8_lossy().into_owned())
        .collect()
}
