//! The delivery options, checked and put together.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_otlp as otlp;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use reqwest::Url;

use super::cli::{Common, Compression, Delivery, SpanNames};
use super::standard::{DISABLED, off_switch, pairs};
use super::{Environment, UsageError};
use crate::engine::Thresholds;
use crate::export::alert::{AlertKind, TraceUrl};
use crate::export::otlp::{Endpoint, Envelope, Parent, Protocol};
use crate::export::{Batcher, Destinations, Filter, Tls};

const DEFAULT_TIMEOUT: Duration = otlp::OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT;
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

impl Delivery {
    pub fn has_webhook(&self) -> bool {
        self.alert_webhook.is_some()
    }

    /// Whether `OTEL_SDK_DISABLED` turns off every signal, which it does unless tailspan has an endpoint of its own.
    pub fn is_disabled(&self, environment: &Environment) -> bool {
        self.endpoint.is_none() && off_switch(environment) == Some(DISABLED)
    }

    pub fn destinations(&self, environment: &Environment) -> Result<Destinations, UsageError> {
        let by_default = self.endpoint.is_none() && self.output.is_none();
        let switch = off_switch(environment).filter(|_| by_default);
        if let Some(variable) = switch {
            tracing::warn!("{variable} turns export off, so no spans are sent or kept; --endpoint overrides it");
        }
        let sends = self.endpoint.is_some() || by_default && switch.is_none();
        let endpoint = sends.then(|| self.endpoint(environment)).transpose()?;
        // The webhook's URL is a secret, so the message does not repeat it.
        let webhook = self
            .alert_webhook
            .as_deref()
            .map(|url| web_url(url).ok_or_else(|| UsageError("--alert-webhook is not an http or https URL".into())));
        Ok(Destinations {
            endpoint,
            output: self.output.clone(),
            append: false,
            webhook: webhook.transpose()?.map(|url| (url, self.alert_format)),
            filter: Filter { content: None, max_value_chars: max_value_chars(environment) },
            open_spans: self.open_spans.filter(|interval| !interval.is_zero()),
        })
    }

    /// A daemon is not `nested`: under `TRACEPARENT`, all its runs would be one trace.
    pub fn batcher(&self, common: &Common, nested: bool, environment: &Environment) -> Result<Batcher, UsageError> {
        // Alertmanager refuses an alert whose link has no scheme.
        let is_link = |template: &String| template.contains("{trace_id}") && template.contains("://");
        if !self.trace_url.as_ref().is_none_or(is_link) {
            return Err(UsageError(
                "--trace-url needs {trace_id} in it and a scheme before it, as in http://localhost:16686/trace/{trace_id}".into(),
            ));
        }
        let standard = environment.get("OTEL_RESOURCE_ATTRIBUTES").map(pairs).unwrap_or_default();
        let mut resource = BTreeMap::new();
        for (pair, source) in standard
            .iter()
            .map(|pair| (pair, "OTEL_RESOURCE_ATTRIBUTES"))
            .chain(self.resource_attribute.iter().map(|pair| (pair, "--resource-attribute")))
        {
            let (key, value) =
                pair.split_once('=').ok_or_else(|| UsageError(format!("{source}: `{pair}` is not KEY=VALUE")))?;
            resource.insert(key.trim().to_owned(), value.trim().to_owned());
        }
        resource.extend(self.service_name.clone().map(|name| ("service.name".to_owned(), name)));
        let envelope = Envelope {
            resource: resource.into_iter().filter(|(key, value)| !key.is_empty() && !value.is_empty()).collect(),
            parent: nested.then(|| parent(environment)).flatten(),
            detailed_names: common.span_names == SpanNames::Detailed,
            version: env!("CARGO_PKG_VERSION").to_owned(),
        };
        let alert_on = match &self.alert_on[..] {
            _ if !self.has_webhook() => Vec::new(),
            [] => AlertKind::DEFAULT.into(),
            names if names.iter().any(|name| name == "all") => AlertKind::value_variants().into(),
            names => names.iter().filter_map(|name| AlertKind::from_str(name, false).ok()).collect(),
        };
        Ok(Batcher::new(envelope, TraceUrl(self.trace_url.clone()), alert_on))
    }

    pub fn thresholds(&self) -> Thresholds {
        Thresholds { stall_after: self.stall_after, loop_after: self.loop_after }
    }

    fn endpoint(&self, environment: &Environment) -> Result<Endpoint, UsageError> {
        let identity = match (pem(&self.client_certificate)?, pem(&self.client_key)?) {
            (None, None) => None,
            (certificate, key) => Some(
                certificate
                    .zip(key)
                    .ok_or_else(|| UsageError("mutual TLS needs both --client-certificate and --client-key".into()))?,
            ),
        };
        Ok(Endpoint {
            url: url(self.endpoint.as_deref(), self.protocol, "TRACES", environment)?,
            protocol: self.protocol,
            headers: headers(&self.header)?,
            timeout: self.timeout.map_or(DEFAULT_TIMEOUT, time_limit),
            gzip: self.compression == Compression::Gzip,
            tls: Tls { authority: pem(&self.certificate)?, identity },
        })
    }

    /// Where `--otlp-metrics` pushes: as for traces, but with OpenTelemetry's variables for metrics in place of those
    /// for traces.
    pub fn metrics_endpoint(&self, environment: &Environment) -> Result<Endpoint, UsageError> {
        let variable = |name: &str| environment.get(&format!("OTEL_EXPORTER_OTLP_{name}")).map(str::trim);
        let own = |name: &str| variable(&format!("METRICS_{name}"));
        let mut endpoint = self.endpoint(environment)?;
        let protocol = |name| Protocol::from_str(name, true).ok();
        if variable("TRACES_PROTOCOL").and_then(protocol) == Some(self.protocol) {
            endpoint.protocol = variable("PROTOCOL").and_then(protocol).unwrap_or(Protocol::HttpProtobuf);
        }
        endpoint.protocol = own("PROTOCOL").and_then(protocol).unwrap_or(endpoint.protocol);
        let shared = self.endpoint.as_deref().filter(|written| variable("TRACES_ENDPOINT") != Some(written));
        let base = shared.or(variable("ENDPOINT")).or(self.endpoint.as_deref());
        let written = own("ENDPOINT").or(base.map(|base| base.trim_end_matches("/v1/traces")));
        endpoint.url = url(written, endpoint.protocol, "METRICS", environment)?;
        let is_for_traces = variable("TRACES_HEADERS").is_some_and(|list| pairs(list) == self.header);
        if let Some(list) = own("HEADERS").or(is_for_traces.then(|| variable("HEADERS").unwrap_or_default())) {
            endpoint.headers = headers(&pairs(list))?;
        }
        let millis = own("TIMEOUT").and_then(|millis| millis.parse().ok());
        endpoint.timeout = millis.map(Duration::from_millis).map_or(endpoint.timeout, time_limit);
        endpoint.gzip = own("COMPRESSION").map_or(endpoint.gzip, |kind| kind.eq_ignore_ascii_case("gzip"));
        let file = |name| pem(&own(name).map(PathBuf::from));
        endpoint.tls.authority = file("CERTIFICATE")?.or(endpoint.tls.authority);
        endpoint.tls.identity = file("CLIENT_CERTIFICATE")?.zip(file("CLIENT_KEY")?).or(endpoint.tls.identity);
        Ok(endpoint)
    }
}

/// Zero means none.
fn time_limit(timeout: Duration) -> Duration {
    if timeout.is_zero() { NO_TIMEOUT } else { timeout.min(NO_TIMEOUT) }
}

fn headers(pairs: &[String]) -> Result<HeaderMap, UsageError> {
    let header = |pair: &String| {
        let (name, value) = pair.split_once('=')?;
        let mut value = HeaderValue::try_from(value.trim()).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name.trim()).ok()?, value))
    };
    let invalid = || UsageError("a header (--header or OTEL_EXPORTER_OTLP_HEADERS) is not a valid NAME=VALUE".into());
    pairs.iter().map(header).collect::<Option<_>>().ok_or_else(invalid)
}

/// `signal` is `TRACES` or `METRICS`, as in the names of the variables.
fn url(written: Option<&str>, protocol: Protocol, signal: &str, environment: &Environment) -> Result<Url, UsageError> {
    let (is_grpc, path) = (protocol == Protocol::Grpc, format!("/v1/{}", signal.to_lowercase()));
    let own = |name| environment.get(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}"));
    let written = written.unwrap_or(if is_grpc { "http://localhost:4317" } else { "http://localhost:4318" });
    let url = if is_grpc && !written.contains("://") {
        let insecure = own("INSECURE").or(environment.get(otlp::OTEL_EXPORTER_OTLP_INSECURE));
        let plain = web_url(&format!("http://{written}"));
        let is_plain = insecure.map_or_else(
            || plain.as_ref().is_some_and(Endpoint::is_loopback),
            |flag| flag.eq_ignore_ascii_case("true"),
        );
        if is_plain { plain } else { web_url(&format!("https://{written}")) }
    } else {
        web_url(written)
    };
    let mut url =
        url.ok_or_else(|| UsageError("--endpoint is not an http or https URL, such as http://localhost:4318".into()))?;
    let is_whole = own("ENDPOINT").map(str::trim) == Some(written) || url.path().ends_with(&path);
    if !is_grpc && !is_whole {
        url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

fn max_value_chars(environment: &Environment) -> Option<usize> {
    ["OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"].into_iter().find_map(|name| {
        let limit = environment.get(name)?.trim().parse();
        limit.inspect_err(|_| tracing::warn!("{name} is not a whole number, and is ignored")).ok()
    })
}

pub(super) fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host())
}

pub(super) fn pem(path: &Option<PathBuf>) -> Result<Option<Vec<u8>>, UsageError> {
    let read = |path: &PathBuf| match std::fs::read(path) {
        Ok(bytes) if memchr::memmem::find(&bytes, b"-----BEGIN ").is_some() => Ok(bytes),
        Ok(_) => Err(UsageError(format!("{} is not a PEM file", path.display()))),
        Err(error) => Err(UsageError(format!("cannot read {}: {error}", path.display()))),
    };
    path.as_ref().map(read).transpose()
}

fn parent(environment: &Environment) -> Option<Parent> {
    environment.get("TRACEPARENT")?;
    let field = |name: &str| Some((name.to_lowercase(), environment.get(name)?.to_owned()));
    let carrier: HashMap<String, String> = ["TRACEPARENT", "TRACESTATE"].into_iter().filter_map(field).collect();
    let context = TraceContextPropagator::new().extract(&carrier).span().span_context().clone();
    if !context.is_valid() {
        tracing::warn!("TRACEPARENT is not a W3C trace context, so each run is a trace of its own");
        return None;
    }
    Some(Parent {
        trace: u128::from_be_bytes(context.trace_id().to_bytes()),
        span: u64::from_be_bytes(context.span_id().to_bytes()),
        state: context.trace_state().header(),
        sampled: context.is_sampled(),
    })
}
