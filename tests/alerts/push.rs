//! What `--otlp-metrics` pushes.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use prost::Message;

use crate::site::Site;
use crate::support::daemon::Daemon;
use crate::support::receiver::{Answer, Receiver, Request};
use crate::support::wait_until;

fn pushes(receiver: &Receiver) -> Vec<Request> {
    receiver.received().into_iter().filter(|request| request.path != "/v1/traces").collect()
}

/// The sum of each metric's values, or of a histogram's counts.
fn totals(push: &Request) -> BTreeMap<String, f64> {
    let request = ExportMetricsServiceRequest::decode(&push.body[..]).unwrap();
    let metrics = request.resource_metrics.into_iter().flat_map(|all| all.scope_metrics).flat_map(|all| all.metrics);
    let number = |value| if let Some(Value::AsDouble(number)) = value { number } else { panic!("{value:?}") };
    let total = |data| match data {
        Some(Data::Sum(sum)) => sum.data_points.iter().map(|point| number(point.value)).sum(),
        Some(Data::Gauge(gauge)) => gauge.data_points.iter().map(|point| number(point.value)).sum(),
        Some(Data::Histogram(histogram)) => histogram.data_points.iter().map(|point| point.count as f64).sum(),
        other => panic!("{other:?}"),
    };
    metrics.map(|metric| (metric.name, total(metric.data))).collect()
}

#[test]
fn the_last_push_has_all_that_is_scraped() {
    let site = Site::new();
    let daemon = site.watch(&["--otlp-metrics"]);
    site.replay("subagent-api-400");
    daemon.wait_for(r#"runs_total{outcome="ok"}"#, 1);
    site.wait_for_runs(1);
    daemon.wait_for("alerts_sent_total", 1);
    daemon.wait_for("spans_exported_total", site.backend.received().iter().flat_map(Request::spans).count());
    daemon.wait_for("outbox_spans", 0);
    let mut scraped = BTreeMap::new();
    for (series, value) in daemon.metrics() {
        let name = series.split('{').next().unwrap();
        if !name.ends_with("_bucket") && !name.ends_with("_sum") {
            *scraped.entry(format!("tailspan_{}", name.trim_end_matches("_count"))).or_default() += value;
        }
    }
    daemon.stop();
    let [push] = pushes(&site.backend).try_into().unwrap();
    assert_eq!(push.path, "/v1/metrics");
    assert_eq!(totals(&push), scraped);
    assert_eq!(scraped["tailspan_tool_duration_seconds"], scraped["tailspan_tool_calls_total"]);
}

#[test]
fn nothing_is_pushed_unasked() {
    let site = Site::new();
    site.watch(&[]).stop();
    assert_eq!(site.backend.attempts(), 0);
}

#[test]
fn the_variables_for_metrics_are_read_and_a_failure_is_logged() {
    let (site, receiver) = (Site::new(), Receiver::start());
    receiver.behave(|_| Answer::status(401));
    let variables = [
        ("OTEL_METRIC_EXPORT_INTERVAL", "100"),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", &format!("{}/own", receiver.url())),
        ("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_METRICS_COMPRESSION", "gzip"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=shop"),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "authorization=traces"),
        ("OTEL_RESOURCE_ATTRIBUTES", "k8s.node.name=n1"),
    ];
    let daemon = Daemon::start(site.command("watch").args(["in", "--otlp-metrics"]).envs(variables));
    daemon.wait_for_log("/own: HTTP 401");
    receiver.behave(|_| Answer::status(200));
    wait_until("it pushes again and again", || pushes(&receiver).len() >= 2);
    let push = &pushes(&receiver)[0];
    let header = |name: &str| push.headers.get(name).map_or("none", String::as_str);
    assert_eq!(["x-team", "authorization", "content-encoding"].map(header), ["shop", "none", "gzip"]);
    assert_eq!(push.path, "/own");
    let resource = push.json()["resourceMetrics"][0]["resource"].to_string();
    assert!(["service.instance.id", "tailspan", "n1"].iter().all(|word| resource.contains(word)), "{resource}");
}
