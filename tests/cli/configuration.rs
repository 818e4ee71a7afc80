//! Flags, variables, the config file and help.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use crate::forest::{Forest, assert_says, only, recorded};
use crate::support::daemon::Daemon;
use crate::support::receiver::Receiver;
use crate::support::script::Script;
use crate::support::{Outcome, Scratch, run, wait_until};

const COMMANDS: [&str; 7] = ["show", "stats", "watch", "export", "exec", "status", "check"];

fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn output(arguments: &[&str]) -> String {
    run(&mut Scratch::new().tailspan(arguments)).expect_code(0).stdout
}

fn captures(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

fn listed_options(help: &str) -> BTreeSet<String> {
    captures(r"(?m)^  (?:-., |    )--([a-z-]+)", help)
}

/// The long options of all commands.
fn options() -> BTreeSet<String> {
    let help: String = COMMANDS.map(|command| output(&[command, "--help"])).concat();
    &listed_options(&help) - &BTreeSet::from(["help".to_owned()])
}

fn export(config: &str, variables: &[(&str, &str)], flags: &[&str]) -> Outcome {
    let scratch = Scratch::new();
    scratch.write("run.jsonl", recorded("parallel-one-fails"));
    scratch.write("t.toml", config);
    let mut command = scratch.tailspan(["export", "run.jsonl", "-o", "-", "--config", "t.toml"]);
    run(command.args(flags).envs(variables.iter().copied()))
}

#[test]
fn the_example_file_has_every_key_and_each_is_valid() {
    let example = std::fs::read_to_string(project_file("config/tailspan.toml")).unwrap();
    let keys = options().into_iter().map(|name| if name == "config" { "paths".into() } else { name.replace('-', "_") });
    assert_eq!(captures(r"(?m)^#([a-z_]+) = ", &example), keys.collect());

    assert_eq!(export(&example, &[], &[]).expect_code(0).stdout, export("", &[], &[]).stdout);
    // Any command checks the whole file, and this one acts on none of it.
    let scratch = Scratch::new();
    scratch.write("t.toml", Regex::new(r"(?m)^#([a-z_]+ = )").unwrap().replace_all(&example, "$1").as_bytes());
    let outcome = run(&mut scratch.tailspan(["status", "--config", "t.toml", "--state-dir", "state"]));
    assert!(outcome.code != Some(2) && !outcome.stderr.contains("t.toml"), "{}", outcome.stderr);
}

#[test]
fn the_manual_names_every_option() {
    let manual = std::fs::read_to_string(project_file("docs/configuration.md")).unwrap();
    assert_eq!(captures(r"[`\[]--([a-z][a-z-]+)", &manual), options());
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let variables = [("OTEL_SERVICE_NAME", "standard"), ("TAILSPAN_SERVICE_NAME", "own")];
    let service = |variables: &[(&str, &str)], flags: &[&str]| {
        let outcome = export("service_name = 'file'", variables, flags).expect_code(0);
        Forest::of_output(&outcome).root().resource["service.name"].clone()
    };
    assert_eq!(service(&variables, &["--service-name", "flag"]), "flag");
    assert_eq!(service(&variables, &[]), "own");
    assert_eq!(service(&variables[..1], &[]), "standard");
    assert_eq!(service(&[("TAILSPAN_SERVICE_NAME", "")], &[]), "file");
}

#[test]
fn a_switch_can_be_set_and_unset_by_a_variable() {
    let name = "TAILSPAN_FAIL_ON_SUBAGENT_ERROR";
    export("fail_on_subagent_error = true", &[], &[]).expect_code(3);
    export("fail_on_subagent_error = true", &[(name, "false")], &[]).expect_code(0);
    export("", &[(name, "1")], &[]).expect_code(3);
    export("", &[(name, "0")], &["--fail-on-subagent-error"]).expect_code(3);
}

#[test]
fn a_list_comes_whole_from_its_strongest_source() {
    let resource = |variables: &[(&str, &str)], flags: &[&str]| {
        let outcome = export("[resource_attribute]\n'service.name' = 'a'\nk8s.pod = 7", variables, flags);
        json!(Forest::of_output(&outcome.expect_code(0)).root().resource)
    };
    let variables = [("TAILSPAN_RESOURCE_ATTRIBUTE", "service.name=b\nlist=x,y")];
    assert_eq!(resource(&[], &[]), json!({"service.name": "a", "k8s.pod": "7"}));
    assert_eq!(resource(&variables, &[]), json!({"service.name": "b", "list": "x,y"}));
    assert_eq!(resource(&variables, &["--resource-attribute=service.name=c"]), json!({"service.name": "c"}));
}

#[test]
fn kinds_are_a_list_in_the_file_and_have_commas_in_a_variable() {
    let by_flag = export("", &[], &["--content", "text,errors"]).stdout;
    assert_eq!(export("content = ['text', 'errors']", &[], &[]).expect_code(0).stdout, by_flag);
    assert_eq!(export("", &[("TAILSPAN_CONTENT", "text, errors")], &[]).expect_code(0).stdout, by_flag);
    assert_eq!(export("content = []", &[], &[]).expect_code(0).stdout, export("", &[], &["--content=none"]).stdout);

    let webhook = Receiver::start();
    for kinds in ["run-error,incomplete", "run-error,subagent-error"] {
        export("", &[("TAILSPAN_ALERT_ON", kinds)], &["--alert-webhook", &webhook.url()]).expect_code(0);
    }
    assert_eq!(only(webhook.received()).json()["kind"], "subagent-error");
}

#[test]
fn a_file_that_windows_saved_is_found_by_its_variable_and_its_paths_can_start_at_home() {
    let scratch = Scratch::new();
    scratch.write("run.jsonl", recorded("nested"));
    scratch.write("home/t.toml", "\u{feff}# Mine\r\noutput = '~/spans.jsonl'\r\nspan-names = 'detailed'\r\n");
    let receiver = Receiver::start();
    let mut command = scratch.tailspan(["export", "run.jsonl", "--endpoint", &receiver.url()]);
    run(command.env("TAILSPAN_CONFIG", "~/t.toml")).expect_code(0);
    assert_says(&std::fs::read_to_string(scratch.path("home/spans.jsonl")).unwrap(), "execute_tool Agent: ");
}

#[test]
fn every_mistake_in_the_file_is_named_with_its_line() {
    let log = export("endpont = 'x'\n\nprotocol = 'udp'\nidle_timeout = 30\n", &[], &[]).expect_code(2).stderr;
    for words in ["t.toml:1: unknown key `endpont`", "t.toml:3: `protocol`", "http/json", "t.toml:4: `idle_timeout`"] {
        assert_says(&log, words);
    }
    let log = export("\nheader = [\"authorization=hidden\n", &[], &[]).expect_code(2).stderr;
    assert!(log.contains("t.toml:2") && !log.contains("hidden"), "{log}");
    assert_says(&export("service_name = ['a', 'b']", &[], &[]).expect_code(2).stderr, "takes one value");
}

#[test]
fn a_wrong_variable_is_named() {
    for variable in [
        ("TAILSPAN_SINCE", "soon"),
        ("TAILSPAN_TEE", "maybe"),
        ("TAILSPAN_PROTOCOL", "udp"),
        ("TAILSPAN_LOG_LEVEL", "loud"),
    ] {
        assert_says(&export("", &[variable], &[]).expect_code(2).stderr, variable.0);
    }
}

#[test]
fn the_standard_off_switches_hold_unless_tailspan_has_its_own_endpoint() {
    for switch in [("OTEL_SDK_DISABLED", "True"), ("OTEL_TRACES_EXPORTER", "none"), ("OTEL_TRACES_EXPORTER", "console")]
    {
        let (scratch, inherited, own) = (Scratch::new(), Receiver::start(), Receiver::start());
        scratch.write("run.jsonl", recorded("parallel-one-fails"));
        scratch.write("t.toml", format!("endpoint = '{}'", own.url()));
        let command = |arguments: &[&str]| {
            let mut command = scratch.tailspan(arguments);
            command.envs([switch, ("OTEL_EXPORTER_OTLP_ENDPOINT", &inherited.url())]);
            command
        };
        assert_says(&run(&mut command(&["export", "run.jsonl"])).expect_code(0).stderr, switch.0);
        assert!(run(&mut command(&["exec", "--", "cat", "run.jsonl"])).expect_code(0).stdout.contains("result"));
        let webhook = Receiver::start();
        let daemon = Daemon::start(&mut command(&["watch", "run.jsonl", "--alert-webhook", &webhook.url()]));
        wait_until("the alert is posted", || webhook.attempts() == 1);
        daemon.stop();
        for flags in [["--endpoint", &own.url()], ["--config", "t.toml"]] {
            run(command(&["export", "run.jsonl"]).args(flags)).expect_code(0);
        }
        assert_eq!((inherited.attempts(), own.spans().iter().filter(|span| span.is_root()).count()), (0, 2));
    }
}

#[test]
fn a_disabled_sdk_pushes_no_metrics() {
    let (scratch, inherited) = (Scratch::new(), Receiver::start());
    scratch.write("run.jsonl", recorded("foreground"));
    let mut command = scratch.tailspan(["watch", "run.jsonl", "--otlp-metrics"]);
    command.envs([("OTEL_SDK_DISABLED", "true"), ("OTEL_EXPORTER_OTLP_ENDPOINT", &inherited.url())]);
    let log = Daemon::start(&mut command).stop();
    assert!(inherited.attempts() == 0 && !log.contains("pushing metrics"), "{log}");
}

#[test]
fn an_output_file_beats_an_inherited_endpoint() {
    let inherited = Receiver::start();
    for name in ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] {
        assert_says(&export("", &[(name, &inherited.url())], &[]).expect_code(0).stdout, "resourceSpans");
    }
    assert_eq!(inherited.attempts(), 0);
}

#[test]
fn an_invalid_standard_variable_is_ignored_with_a_warning() {
    for (name, value) in [
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "2.5"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization: hidden"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "unix:///hidden"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "127.0.0.1:0"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "gone.pem"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "half.pem"),
        ("OTEL_RESOURCE_ATTRIBUTES", "team=a,b"),
        ("OTEL_SDK_DISABLED", "1"),
        ("OTEL_TRACES_EXPORTER", "oltp"),
        ("RUST_LOG", "tailspan=loud"),
    ] {
        let (scratch, receiver) = (Scratch::new(), Receiver::start());
        scratch.write("run.jsonl", recorded("foreground"));
        scratch.write("half.pem", "-----BEGIN ");
        scratch.write("t.toml", format!("endpoint = '{}'", receiver.url()));
        let mut command = scratch.tailspan(["exec", "--config", "t.toml", "--", "cat", "run.jsonl"]);
        let log = run(command.env(name, value)).expect_code(0).stderr;
        assert!(log.contains(&format!("warning: {name} is ignored: ")) && !log.contains("hidden"), "{log}");
        assert_eq!(json!(Forest::new(receiver.spans()).root().resource), json!({"service.name": "claude-code"}));
    }
}

#[test]
fn the_log_has_levels_and_keeps_its_fields() {
    let log =
        |variables: &[(&str, &str)], flags: &[&str]| export("since = '999y'", variables, flags).expect_code(0).stderr;
    let setting = "tailspan: debug: read a setting key=\"since\" source=\"t.toml:1: `since`\"\n";
    assert_says(&log(&[("RUST_LOG", "tailspan=debug")], &[]), setting);
    assert_says(&log(&[("RUST_LOG", "off")], &["--log-level=debug"]), setting);

    let json = |variables: &[(&str, &str)]| -> Vec<Value> {
        log(variables, &["--log-format=json"]).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let mut line = json(&[("TAILSPAN_LOG_LEVEL", "debug")]).into_iter().find(|line| line["key"] == "since").unwrap();
    line["timestamp"].take().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let source = "t.toml:1: `since`";
    assert_eq!(
        line,
        json!({"timestamp": null, "level": "DEBUG", "message": "read a setting", "key": "since", "source": source})
    );
    // Another program's levels leave tailspan's as they are.
    let other = json(&[("RUST_LOG", "shop,shop::cart=warn")]);
    assert!(!other.is_empty() && other.iter().all(|line| line["level"] == "INFO"), "{other:?}");
    assert_eq!(json(&[("RUST_LOG", "warn")]), [Value::Null; 0]);
}

/// A shell reads single quotes as systemd does.
#[test]
fn the_manuals_patterns_for_systemd_keep_their_backslashes() {
    let manual = std::fs::read_to_string(project_file("docs/deployment.md")).unwrap();
    let assignment = only(captures(r"(?s)```sh\n(TAILSPAN_REDACT=.*?)```", &manual).into_iter().collect());
    let scratch = Scratch::new();
    scratch.write("run.jsonl", Script::new("s").end("acme_a1b2c3d4 of ticket-42").take());
    let script = format!("set -a; {assignment}\"$0\" export run.jsonl -o -");
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_tailspan")]).env_clear().current_dir(scratch.path(""));
    assert_says(&run(&mut shell).expect_code(0).stdout, "[REDACTED] of [REDACTED]");
}

#[test]
fn help_opens_with_the_few_options_that_matter() {
    for (command, needed) in [("show", "failed"), ("watch", "endpoint"), ("exec", "output"), ("status", "state-dir")] {
        let help = output(&[command, "--help"]);
        let first = captures(r"(?s)\nOptions:\n(.*?)\n\n[A-Z]", &help).pop_first().unwrap();
        let first = listed_options(&first);
        assert!(first.len() <= 10 && first.contains(needed), "{help}");
        assert_eq!(listed_options(&output(&[command, "-h"])), first);
    }
}

#[test]
fn the_long_help_of_each_command_lists_the_options_that_all_accept() {
    for command in COMMANDS {
        let listed = listed_options(&output(&[command, "--help"]));
        for option in ["format", "content", "redact", "no-redact", "prices", "span-names", "log-format", "config"] {
            assert!(listed.contains(option), "{command} does not list --{option}");
        }
    }
    assert_says(output(&["status", "--help"]).split_once("with no effect").unwrap().1, "--redact");
}

#[test]
fn wrong_usage_exits_with_2_and_says_what_to_give() {
    let receiver = Receiver::start();
    let endpoint = format!("--endpoint={}", receiver.url());
    for (flags, advice) in [
        (&["--content=secrets"][..], "tool-output"),
        (&["--redact=("], "unclosed group"),
        (&["--run=last"], "trace id"),
        (&["--tee"], "give - as the path"),
        (&["--trace-url=http://ui.test/"], "{trace_id}"),
        (&["--resource-attribute=team"], "KEY=VALUE"),
        (&["--alert-webhook=hidden"], "http or https"),
        (&["--endpoint=hidden"], "http or https"),
        (&[&endpoint, "--header=authorization: hidden"], "NAME=VALUE"),
        (&[&endpoint, "--certificate=run.jsonl"], "not a PEM file"),
        (&[&endpoint, "--client-key=gone.pem"], "cannot read gone.pem"),
    ] {
        let outcome = export("", &[], flags).expect_code(2);
        assert_says(&outcome.stderr, advice);
        assert!(outcome.stdout.is_empty() && !outcome.stderr.contains("hidden"), "{}", outcome.stderr);
    }
    assert_eq!(receiver.attempts(), 0);
}

#[test]
fn the_help_of_each_command_has_an_example() {
    let listed = captures(r"(?m)^  ([a-z]+)  ", &output(&["--help"]));
    assert_eq!(listed, COMMANDS.into_iter().chain(["completions", "help"]).map(Into::into).collect());
    for command in COMMANDS.into_iter().chain(["completions"]) {
        assert_says(output(&[command, "--help"]).split_once("\nExample").unwrap().1, &format!("tailspan {command}"));
    }
}

#[test]
fn completions_know_the_options() {
    for shell in ["bash", "zsh", "fish"] {
        assert_says(&output(&["completions", shell]), "fail-on-subagent-error");
    }
}
