//! OTLP on the wire, and what each answer of a receiver leads to.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use opentelemetry_proto::tonic::collector::trace::v1::{ExportTracePartialSuccess, ExportTraceServiceResponse};
use prost::Message;
use serde_json::json;
use tonic::Status;

use crate::forest::{assert_says, only};
use crate::process;
use crate::script::*;
use crate::servers::{Certificates, ClosedPort, Grpc};
use crate::support::daemon::Daemon;
use crate::support::receiver::{Answer, Receiver};
use crate::support::spans::{self, Span};
use crate::support::{self, Outcome, Scratch, run};

fn export(scratch: &Scratch, flags: &[&str]) -> Command {
    let mut command = scratch.tailspan(["export"]);
    command.arg(support::stream("nested")).args(flags);
    command
}

fn send(url: &str, flags: &[&str]) -> Outcome {
    run(export(&Scratch::new(), flags).args(["--endpoint", url]))
}

#[track_caller]
fn assert_whole(received: Vec<Span>) {
    let expected = support::export(&support::stream("nested"), &[]);
    assert_eq!(received.len(), expected.len());
    assert_eq!(spans::by_id(received), spans::by_id(expected));
}

#[test]
fn both_http_protocols_carry_the_same_spans_with_headers_and_gzip() {
    for (protocol, kind) in [("http/protobuf", "application/x-protobuf"), ("http/json", "application/json")] {
        for compression in ["none", "gzip"] {
            let receiver = Receiver::start();
            let flags = ["--protocol", protocol, "--compression", compression, "--header", "X-Team=a=b c"];
            send(&receiver.url(), &flags).expect_code(0);
            let request = only(receiver.received());
            let header = |name: &str| request.headers.get(name).map_or("none", String::as_str);
            assert_eq!(["content-type", "content-encoding", "x-team"].map(header), [kind, compression, "a=b c"]);
            assert_eq!(request.path, "/v1/traces");
            assert_whole(request.spans());
        }
    }
}

#[test]
fn grpc_carries_the_same_spans_with_headers_and_gzip() {
    for compression in ["none", "gzip"] {
        let server = Grpc::start(Vec::new());
        let flags = ["--protocol", "grpc", "--compression", compression, "--header", "X-Team=a=b c"];
        send(&server.address.to_string(), &flags).expect_code(0);
        assert_eq!(server.header("x-team").unwrap(), "a=b c");
        assert_eq!(server.header("grpc-encoding").as_deref().unwrap_or("none"), compression);
        assert_whole(server.spans());
    }
}

#[test]
fn the_standard_variables_work() {
    for compression in ["gzip", "none"] {
        let (scratch, receiver) = (Scratch::new(), Receiver::start());
        let variables = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("{}/otlp/", receiver.url())),
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", ""),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Basic%20YQ==, x-list=a%2Cb"),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", compression),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", if compression == "gzip" { "60000" } else { "1m" }),
            ("OTEL_SERVICE_NAME", "reviewer"),
            ("OTEL_RESOURCE_ATTRIBUTES", "service.name=other,team=tax%20rules,stage=ci"),
        ];
        run(export(&scratch, &["--resource-attribute", "stage=test"]).envs(variables)).expect_code(0);
        let request = only(receiver.received());
        let header = |name: &str| request.headers.get(name).map_or("none", String::as_str);
        let headers = ["content-type", "content-encoding", "authorization", "x-list"].map(header);
        assert_eq!(headers, ["application/json", compression, "Basic YQ==", "a,b"]);
        assert_eq!(request.path, "/otlp/v1/traces");
        let resource = json!({"service.name": "reviewer", "team": "tax rules", "stage": "test"});
        assert_eq!(json!(request.spans()[0].resource), resource);
    }
}

#[test]
fn an_address_for_traces_is_used_as_it_is_written() {
    let (scratch, receiver) = (Scratch::new(), Receiver::start());
    let own = format!("{}/ingest?key=hidden", receiver.url());
    let outcome = run(export(&scratch, &[]).env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", own)).expect_code(0);
    assert!(!outcome.stdout.contains("hidden"), "{}", outcome.stdout);
    send(&format!("{}/v1/traces", receiver.url()), &[]).expect_code(0);
    let paths: Vec<String> = receiver.received().into_iter().map(|request| request.path).collect();
    assert_eq!(paths, ["/ingest?key=hidden", "/v1/traces"]);
}

#[test]
fn tls_and_mutual_tls_work_over_http_and_grpc() {
    let scratch = Scratch::new();
    let certificates = Certificates::new(&scratch);
    let identity = [("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "client.pem"), ("TAILSPAN_CLIENT_KEY", "client.key")];
    for mutual in [false, true] {
        let (http, grpc) = (certificates.https(mutual), certificates.grpc(mutual));
        for (protocol, address) in [("http/protobuf", http.address), ("grpc", grpc.address)] {
            let flags =
                ["--protocol", protocol, "--endpoint", &format!("https://{address}"), "--certificate", "ca.pem"];
            run(export(&scratch, &flags).envs(identity.into_iter().filter(|_| mutual))).expect_code(0);
        }
        assert_whole(http.spans());
        assert_whole(grpc.spans());
    }
}

#[test]
fn an_endpoint_that_cannot_be_reached_is_an_error_that_says_why() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let (certificates, _) = (Certificates::new(&scratch), Certificates::new(&other));
    let (http, grpc, closed) = (certificates.https(true), certificates.grpc(true), ClosedPort::new());
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut exports = Vec::new();
    for (protocol, address) in [("http/protobuf", http.address), ("grpc", grpc.address)] {
        let (secure, stranger) = (format!("https://{address}"), other.path("ca.pem"));
        for (url, flags, cause) in [
            (&secure, &["--certificate", stranger.to_str().unwrap()], "certificate"),
            (&secure, &["--certificate", "ca.pem"], "not delivered"),
            (&closed.url(), &["--timeout", "1m"], "refused"),
            (&format!("http://{}", silent.local_addr().unwrap()), &["--timeout", "200ms"], "no answer in time"),
        ] {
            let child = process::start(export(&scratch, flags).args(["--protocol", protocol, "--endpoint", url]));
            exports.push((child, cause));
        }
    }
    for (child, cause) in exports {
        let outcome = process::finish(child).expect_code(1);
        assert_says(&outcome.stderr, cause);
        assert_says(&outcome.stderr, "--endpoint");
        assert_eq!(outcome.stdout, "");
    }
    assert!(http.spans().is_empty() && grpc.spans().is_empty());
}

fn two_rejected() -> ExportTraceServiceResponse {
    let partial = ExportTracePartialSuccess { rejected_spans: 2, error_message: "too old".into() };
    ExportTraceServiceResponse { partial_success: Some(partial) }
}

#[test]
fn no_http_rejection_is_reported_as_success() {
    let reply = |status, header: (&'static str, &str), body: &[u8]| Answer::Reply {
        status,
        headers: vec![(header.0, header.1.to_owned())],
        body: body.to_vec(),
    };
    let (html, json) = (("Content-Type", "text/html"), ("Content-Type", "application/json"));
    let partial = br#"{"partialSuccess":{"rejectedSpans":"2","errorMessage":"too old"}}"#;
    for (answer, cause) in [
        (reply(200, ("Content-Type", "application/x-protobuf"), &two_rejected().encode_to_vec()), "too old"),
        (reply(200, json, partial), "2 spans not delivered"),
        (reply(200, html, b"<html>Sign in</html>"), "not from an OTLP receiver"),
        (reply(302, ("Location", "/login"), b""), "check the address"),
        (reply(401, json, br#"{"message":"bad\u001b token"}"#), "bad  token; check the credentials"),
        (reply(404, html, b"<html></html>"), "check the address"),
        (Answer::status(500), "HTTP 500"),
    ] {
        let receiver = Receiver::start();
        receiver.behave(move |_| answer.clone());
        assert_says(&send(&receiver.url(), &[]).expect_code(1).stderr, cause);
        assert!(receiver.received().len() <= 1, "what was partly taken must not be sent again");
    }
}

#[test]
fn no_grpc_rejection_is_reported_as_success() {
    for (answer, cause) in [
        (Ok(two_rejected()), "2 spans not delivered"),
        (Err(Status::unauthenticated("who?")), "who?; check the credentials"),
        (Err(Status::unimplemented("")), "check the address"),
    ] {
        let server = Grpc::start(vec![answer; 100]);
        assert_says(&send(&server.url(), &["--protocol", "grpc"]).expect_code(1).stderr, cause);
    }
}

#[test]
fn a_passing_failure_is_tried_again() {
    let (receiver, attempts) = (Receiver::start(), AtomicUsize::new(0));
    receiver.behave(move |_| match attempts.fetch_add(1, Ordering::Relaxed) {
        0 => Answer::HangUp { stored: false },
        1 => Answer::status(500),
        2 => Answer::Reply { status: 429, headers: vec![("Retry-After", "1".into())], body: Vec::new() },
        _ => Answer::status(200),
    });
    send(&receiver.url(), &[]).expect_code(0);
    assert_whole(receiver.spans());

    let server = Grpc::start(vec![Err(Status::unavailable("starting")), Err(Status::resource_exhausted("too large"))]);
    send(&server.url(), &["--protocol", "grpc"]).expect_code(0);
    assert_whole(server.spans());
}

#[test]
fn a_span_that_is_refused_is_set_aside_and_the_rest_is_delivered() {
    let (scratch, receiver) = (Scratch::new(), Receiver::start());
    receiver.behave(|request| Answer::status(if request.spans().iter().any(Span::is_root) { 400 } else { 200 }));
    let outcome = run(&mut export(&scratch, &["--endpoint", &receiver.url(), "--state-dir", "state"])).expect_code(1);
    let kept = only(std::fs::read_dir(scratch.path("state/undelivered")).unwrap().collect()).unwrap();
    assert_says(&outcome.stderr, "1 span not delivered");
    assert_says(&outcome.stderr, kept.file_name().to_str().unwrap());
    assert_whole([receiver.spans(), spans::from_lines(&std::fs::read_to_string(kept.path()).unwrap())].concat());
}

#[test]
fn batches_are_cut_by_bytes() {
    let (scratch, receiver) = (Scratch::new(), Receiver::start());
    let round = [call("a", "Read", json!({})), returns("a", "x".repeat(50_000))];
    scratch.write("run.jsonl", stream([init()].into_iter().chain(vec![round; 100].concat()).chain([result()])));
    run(&mut scratch.tailspan(["export", "run.jsonl", "--content=all", "--endpoint", &receiver.url()])).expect_code(0);
    let sizes: Vec<usize> = receiver.received().iter().map(|request| request.body.len()).collect();
    assert!(sizes.len() < 20 && sizes.iter().all(|size| *size < 1 << 20), "{sizes:?}");
    assert_eq!(spans::by_id(receiver.spans()).len(), 201);
}

#[test]
fn a_file_of_spans_is_sent_on_unchanged() {
    let (scratch, grpc) = (Scratch::new(), Grpc::start(Vec::new()));
    run(&mut export(&scratch, &["--output", "spans.jsonl"])).expect_code(0);
    let resend = |flags: &[&str]| run(scratch.tailspan(["export", "spans.jsonl", "--service-name=other"]).args(flags));
    for protocol in ["http/protobuf", "http/json"] {
        let receiver = Receiver::start();
        resend(&["--protocol", protocol, "--endpoint", &receiver.url()]).expect_code(0);
        assert_whole(receiver.spans());
    }
    resend(&["--protocol", "grpc", "--endpoint", &grpc.url()]).expect_code(0);
    assert_whole(grpc.spans());
    let written = std::fs::read_to_string(scratch.path("spans.jsonl")).unwrap();
    assert_eq!(resend(&["--output", "-"]).expect_code(0).stdout, written);
}

fn text_reply(status: u16, body: &str) -> Answer {
    Answer::Reply { status, headers: vec![("Content-Type", "text/plain".into())], body: body.into() }
}

#[test]
fn any_success_that_is_no_web_page_counts_and_its_warning_is_logged() {
    let warning = r#"{"partialSuccess":{"errorMessage":"use gzip"}}"#;
    for (body, logged) in [("OK", ""), (warning, "use gzip")] {
        let receiver = Receiver::start();
        receiver.behave(move |_| text_reply(200, body));
        assert_says(&send(&receiver.url(), &[]).expect_code(0).stderr, logged);
        assert_whole(receiver.spans());
    }
}

#[test]
fn a_receiver_that_refuses_everything_is_quoted_after_a_few_tries() {
    let receiver = Receiver::start();
    receiver.behave(|_| text_reply(422, "name an experiment"));
    let scratch = Scratch::new();
    let mut command = scratch.tailspan(["export", "--endpoint", &receiver.url()]);
    command.arg(support::stream("showcase"));
    let said = run(&mut command).expect_code(1).stderr;
    assert_says(&said, "49 spans not delivered");
    assert_says(&said, "name an experiment");
    assert!(receiver.attempts() <= 5, "{}", receiver.attempts());
    assert!(!scratch.path("home/.local/state/tailspan/undelivered").exists());

    // Here a request without spans tells nothing, and the first two spans are set aside.
    receiver.behave(|request| if request.spans().is_empty() { Answer::status(200) } else { text_reply(400, "no") });
    assert_says(&run(&mut command).expect_code(1).stderr, "49 spans not delivered");
    assert!(receiver.attempts() < 30, "{}", receiver.attempts());
}

#[test]
fn a_redirect_is_followed_only_with_its_body_and_on_its_host() {
    for (host, code) in [("127.0.0.1", 0), ("localhost", 1)] {
        let (old, new) = (Receiver::start(), Receiver::start());
        let headers = vec![("Location", format!("http://{host}:{}/moved", new.address.port()))];
        old.behave(move |_| Answer::Reply { status: 307, headers: headers.clone(), body: Vec::new() });
        send(&old.url(), &["--timeout", "0s"]).expect_code(code);
        assert_eq!(new.spans().is_empty(), code == 1);
    }
}

#[test]
fn a_run_links_to_a_parent_that_is_not_sampled() {
    let (scratch, receiver, trace) = (Scratch::new(), Receiver::start(), "0af7651916cd43dd8448eb211c80319c");
    let parent = format!("00-{trace}-b7ad6b7169203331-00");
    run(export(&scratch, &["--endpoint", &receiver.url()]).env("TRACEPARENT", parent)).expect_code(0);
    let root = only(receiver.spans().into_iter().filter(Span::is_root).collect());
    assert_ne!(root.trace, trace);
    assert_eq!(only(receiver.received()).json().to_string().matches(trace).count(), 1);
}

#[test]
fn the_standard_limit_on_the_length_of_values_holds() {
    let (scratch, receiver) = (Scratch::new(), Receiver::start());
    scratch.write("run.jsonl", stream([init(), call("a", "Read", json!({})), returns("a", "é".repeat(99)), result()]));
    let mut command = scratch.tailspan(["export", "run.jsonl", "--content=all", "--endpoint", &receiver.url()]);
    run(command.env("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "40")).expect_code(0);
    assert_eq!(only(receiver.received()).json().to_string().matches('é').count(), 40);
}

#[test]
fn metrics_are_pushed_over_grpc() {
    let (scratch, server) = (Scratch::new(), Grpc::start(Vec::new()));
    let flags = ["--otlp-metrics", "--protocol=grpc", "--header=x-team=shop", "--endpoint", &server.url()];
    Daemon::start(scratch.tailspan(["watch", "logs", "--state-dir", "state"]).args(flags)).stop();
    let (metadata, request) = only(server.pushes.lock().unwrap().clone());
    assert_eq!(metadata.get("x-team").unwrap(), "shop");
    assert!(
        request.resource_metrics[0].scope_metrics[0].metrics.iter().any(|metric| metric.name == "tailspan_runs_total")
    );
}
