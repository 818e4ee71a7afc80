//! Which words are exported, and how they are redacted and cut.

use serde_json::{Value, json};

use crate::forest::{Forest, assert_has, export_bytes, only};
use crate::script::*;
use crate::support::receiver::Receiver;
use crate::support::{self, Scratch, run};
use crate::truth::Truth;

const ARGUMENTS: &str = "gen_ai.tool.call.arguments";

/// A run in which each kind of content holds `words` after the kind's name in capitals.
fn every_kind(words: &str) -> String {
    let of = |kind: &str| format!("{kind} {words}");
    let hook = json!({"type": "system", "subtype": "hook_response", "output": of("ERRORS")});
    stream([
        init(),
        user(&of("PROMPTS")),
        hook,
        think(&of("THINKING")),
        call("a", "Bash", json!({"command": of("TOOL-INPUT")})),
        returns("a", of("TOOL-OUTPUT")),
        call("b", "Agent", json!({"description": of("PROMPTS"), "prompt": of("PROMPTS")})),
        inside("b", answer(&of("TEXT"))),
        fails("b", &of("ERRORS")),
        answer(&of("TEXT")),
        merged(result(), json!({"result": of("TEXT")})),
    ])
}

#[test]
fn each_kind_of_content_is_exported_just_when_it_is_chosen() {
    let kinds = ["prompts", "thinking", "text", "tool-input", "tool-output", "errors"];
    let exported = |flags: &[&str]| {
        let outcome = export_bytes(every_kind("words"), flags).expect_code(0);
        assert_eq!(
            Forest::of_output(&outcome).outline(),
            ["claude-code:ok[Bash:ok Agent:error[general-purpose:error]]"]
        );
        assert!(!outcome.stderr.contains("words") && !outcome.stdout.contains("signature-of"));
        kinds.into_iter().filter(|kind| outcome.stdout.contains(&kind.to_uppercase())).collect::<Vec<_>>()
    };
    for kind in kinds {
        assert_eq!(exported(&["--content", kind]), [kind]);
    }
    assert_eq!(exported(&[]), ["prompts", "thinking", "text", "tool-input", "errors"]);
    assert_eq!(exported(&["--content", "text,errors"]), ["text", "errors"]);
    assert_eq!(exported(&["--content", "all"]), kinds);
    assert_eq!(exported(&["--content", "none"]), [""; 0]);
}

#[test]
fn without_content_only_names_ids_and_numbers_leave() {
    let recordings = support::fixture("recordings");
    let others = [support::fixture("axon"), "--content=none".into(), "--span-names=detailed".into()];
    let forest = support::export(&recordings, &others.each_ref().map(|it| it.to_str().unwrap()));
    assert!(forest.len() > 1_000);
    for span in &forest {
        assert_eq!(span.name.split(' ').count().min(3), span.name.split(' ').count().min(2), "{}", span.name);
        let attributes = span.attributes.iter().chain(span.events.iter().flat_map(|event| &event.attributes));
        for (key, text) in attributes.filter_map(|(key, value)| Some((key, value.as_str()?))) {
            assert!(!text.contains([' ', '/']) && text != "demo", "{key} is {text}");
        }
    }
    let mut causes: Vec<&str> = forest.iter().filter_map(|span| span.error.as_deref()).collect();
    causes.sort_unstable();
    causes.dedup();
    let ours = [
        "failed",
        "permission was denied",
        "stopped at its turn limit",
        "the input ended while this was still at work",
        "the model call failed",
        "the tool failed",
    ];
    assert!(causes.iter().all(|cause| ours.contains(cause)), "{causes:?}");
}

#[test]
fn without_content_the_tree_and_its_counts_remain() {
    let [full, bare] =
        ["all", "none"].map(|kinds| Forest::of(&support::transcripts("showcase"), &["--content", kinds]));
    let shape = |forest: &Forest| -> Vec<Value> {
        let spans = forest.0.iter();
        spans
            .map(|it| json!([it.id, it.name, it.end, it.events.len(), it.number("tailspan.usage.input_tokens")]))
            .collect()
    };
    assert_eq!((shape(&bare), bare.outline()), (shape(&full), full.outline()));
    assert_eq!(full.root().blocks("text"), Truth::of("showcase").main.text);
}

#[test]
fn without_content_an_alert_has_no_words_either() {
    let (scratch, webhook) = (Scratch::new(), Receiver::start());
    scratch.write("run.jsonl", every_kind("words"));
    let flags = ["export", "run.jsonl", "-o", "-", "--content", "none", "--alert-webhook", &webhook.url()];
    run(&mut scratch.tailspan(flags)).expect_code(0);
    let alert = only(webhook.received()).json().to_string();
    assert!(alert.contains("general-purpose") && !alert.contains("words") && !alert.contains("shop"), "{alert}");
}

#[test]
fn credentials_of_well_known_shapes_are_redacted_everywhere() {
    // Put together here, so that no scanner takes this file for a leak.
    let filler = "Zq7Zq7Zq7Zq7Zq7Zq7Zq7Zq7Zq7Zq7Zq7Zq7Zq7Z";
    let prefixes = [
        "sk-ant-api03-",
        "sk-proj-",
        "sk-",
        "sk_live_",
        "ghp_",
        "github_pat_",
        "glpat-",
        "xoxb-",
        "xapp-1-",
        "ya29.",
        "hf_",
        "npm_",
    ];
    let mut secrets: Vec<(String, &str)> = prefixes.map(|prefix| (format!("{prefix}{filler}"), "[REDACTED]")).into();
    secrets.extend([
        (format!("AKIA{}", &filler[..16].to_uppercase()), "[REDACTED]"),
        (format!("AIza{}", &filler[..35]), "[REDACTED]"),
        (format!("eyJ{filler}.eyJ{filler}.{filler}"), "[REDACTED]"),
        (format!("Authorization: Bearer {filler}"), "Authorization: Bearer [REDACTED]"),
        (format!("aws_secret_access_key = {filler}"), "aws_secret_access_key = [REDACTED]"),
        (format!("postgres://shop:p@{filler}@db/shop"), "postgres://shop:[REDACTED]@db/shop"),
        (format!("-----BEGIN RSA {0}-----\n{filler}\n-----END RSA {0}-----", "PRIVATE KEY"), "[REDACTED]"),
    ]);
    let (words, masked): (Vec<String>, Vec<&str>) = secrets.into_iter().unzip();
    let outcome = export_bytes(every_kind(&words.join(" and ")), &["--content", "all"]).expect_code(0);
    assert!(!outcome.stdout.to_lowercase().contains("zq7"), "{}", outcome.stdout);
    assert_eq!(Forest::of_output(&outcome).root().blocks("text"), [format!("TEXT {}", masked.join(" and "))]);
}

#[test]
fn a_value_under_a_secrets_name_is_masked_at_any_depth_of_the_arguments() {
    let input = |secret: &str, number: Value| {
        json!({
            "password": secret,
            "options": [{"db": {"Client-Secret": secret, "pin_password": number, "user": "bob"}}, {"secret": null}, "x"],
            "headers": {"Authorization": format!("Basic {secret}"), "X-API-Key": [secret, secret], "Accept": "*/*"},
            "env": [{"name": "DB_PASSWORD", "value": secret}, {"name": "MODE", "value": "test"}],
            "args": ["--token", secret, "deploy", "--password-stdin", "now"],
            "command": format!("API_KEY={secret} make"),
            "schema": {"password": {"type": "string"}, "max_tokens": 100, "api_key": "$API_KEY", "key": "Enter"},
        })
    };
    let secrets = input("swordfish", 1234.into());
    assert_eq!(exported_arguments(&secrets, &[]).0, input("[REDACTED]", "[REDACTED]".into()));
    assert_eq!(exported_arguments(&secrets, &["--no-redact"]).0, secrets);
}

#[test]
fn what_only_resembles_a_credential_stays() {
    let words = "task-list-with-a-very-long-name http://localhost:8080/a@b \
        git@host:repo.git the bearer of bad news";
    assert_eq!(Forest::of_text(&every_kind(words), &[]).root().blocks("text"), [format!("TEXT {words}")]);
}

#[test]
fn secret_variables_and_added_patterns_are_redacted_unless_that_is_turned_off() {
    let words = "correct \"horse\" (1), short, plain-value, TICKET-42";
    let export = |flag: &str| {
        let scratch = Scratch::new();
        scratch.write("run.jsonl", every_kind(words));
        let variables = [("DB_PASSWORD", "correct \"horse\" (1)"), ("PIN_KEY", "short"), ("COLOUR", "plain-value")];
        Forest::of_output(
            &run(scratch.tailspan(["export", "-o", "-", "run.jsonl", flag]).envs(variables)).expect_code(0),
        )
    };
    let (forest, masked) = (export(r"--redact=TICKET-\d+"), "[REDACTED], short, plain-value, [REDACTED]");
    assert_eq!(forest.root().blocks("text"), [format!("TEXT {masked}")]);
    let arguments = json!({"command": format!("TOOL-INPUT {masked}")});
    assert_eq!(forest.call("a").text(ARGUMENTS).unwrap(), arguments.to_string());
    assert_eq!(export("--no-redact").root().blocks("text"), [format!("TEXT {words}")]);
}

#[test]
fn a_pattern_beats_no_redact_of_a_lower_rank() {
    let scratch = Scratch::new();
    scratch.write("run.jsonl", every_kind("TICKET-1"));
    scratch.write("off.toml", "no_redact = true");
    let leaks = |flags: &[&str], variables: &[(&str, &str)]| {
        let mut command = scratch.tailspan(["export", "run.jsonl", "-o", "-", "--config", "off.toml"]);
        run(command.args(flags).envs(variables.iter().copied())).expect_code(0).stdout.contains("TICKET")
    };
    assert!(!leaks(&["--redact=TICKET"], &[("TAILSPAN_NO_REDACT", "1")]));
    assert!(!leaks(&[], &[("TAILSPAN_REDACT", "TICKET")]));
    assert!(leaks(&["--no-redact"], &[("TAILSPAN_REDACT", "TICKET")]));
    let check = run(&mut scratch.tailspan(["check", "run.jsonl", "-o", "-", "--config", "off.toml"]));
    assert!(check.stdout.contains("(not redacted)"), "{}", check.stdout);
}

#[test]
fn filters_are_said_not_to_reach_otlp_input() {
    let otlp = export_bytes(every_kind("words"), &[]).stdout;
    let warns = |flags: &[&str]| export_bytes(&otlp, flags).expect_code(0).stderr.contains("sent on unchanged");
    assert_eq!([warns(&["--content=none"]), warns(&["--redact=words"]), warns(&[])], [true, true, false]);
}

#[test]
fn a_secret_is_redacted_before_a_cut_could_halve_it() {
    for limit in [120, 2_000, 60_000] {
        let words = format!("{} ghp_{}", "x".repeat(limit - 28), "Zq7".repeat(12));
        assert!(!export_bytes(every_kind(&words), &[]).expect_code(0).stdout.contains("ghp_"), "{limit}");
    }
}

#[test]
fn long_text_is_cut_between_characters_and_says_how_long_it_was() {
    let words = format!("a{}", "語\"\u{1}".repeat(20_000));
    let forest = Forest::of_text(&stream([init(), user(&words), answer(&words), result()]), &[]);
    let kept = only(forest.root().blocks("text"));
    assert_eq!(kept, &words[..words.floor_char_boundary(60_000)]);
    assert_has(&forest.root().events[1].attributes, json!({"tailspan.truncated.content": words.len()}));
    for key in ["gen_ai.input.messages", "gen_ai.output.messages"] {
        let messages: Value = serde_json::from_str(forest.root().text(key).unwrap()).unwrap();
        let kept = messages[0]["parts"][0]["content"].as_str().unwrap();
        assert!(kept.len() > 20_000 && words.starts_with(kept));
        assert_eq!(forest.root().number(&format!("tailspan.truncated.{key}")), Some(words.len() as u64));
    }
}

/// The arguments as they are exported, and their stated full length.
fn exported_arguments(input: &Value, flags: &[&str]) -> (Value, Option<u64>) {
    let forest = Forest::of_text(&stream([init(), call("a", "Write", input.clone()), result()]), flags);
    let arguments = serde_json::from_str(forest.call("a").text(ARGUMENTS).unwrap()).unwrap();
    (arguments, forest.call("a").number(&format!("tailspan.truncated.{ARGUMENTS}")))
}

#[test]
fn long_arguments_are_shortened_inside_their_strings() {
    let input = json!({"content": "é\n".repeat(40_000), "file_path": "a.txt", "mode": [6, true, null]});
    let (excerpt, length) = exported_arguments(&input, &[]);
    assert_eq!(excerpt, merged(input.clone(), json!({"content": "é\n".repeat(666) + "é"})));
    assert_eq!(length, Some(input.to_string().len() as u64));

    let (most, length) = exported_arguments(&input, &["--content", "all"]);
    assert!(most.to_string().len() > 50_000 && most["file_path"] == "a.txt" && most["mode"] == input["mode"]);
    assert_eq!(length, Some(input.to_string().len() as u64));
}

#[test]
fn arguments_with_too_many_values_are_still_json() {
    let input = json!({"rows": vec![json!({"id": "\"x\""}); 20_000]});
    let (opening, length) = exported_arguments(&input, &[]);
    assert!(input.to_string().starts_with(opening.as_str().unwrap()));
    assert_eq!(length, Some(input.to_string().len() as u64));
}

#[test]
fn an_error_is_an_excerpt_unless_tool_output_is_exported() {
    let lines = stream([init(), call("a", "Bash", json!({})), fails("a", &"x".repeat(5_000)), result()]);
    let length = |flags| Forest::of_text(&lines, flags).call("a").error.as_ref().unwrap().len();
    assert_eq!([length(&[]), length(&["--content", "all"])], [2_000, 5_000]);
}

#[test]
fn image_data_is_never_exported() {
    let image = json!({"type": "image", "source": {"type": "base64", "data": "PIXELS"}});
    let content = json!([{"type": "text", "text": "A chart"}, image]);
    let prompt = json!({"type": "user", "message": {"content": content}});
    let lines = stream([init(), prompt, call("a", "Read", json!({})), returns("a", content), result()]);
    let outcome = export_bytes(lines, &["--content", "all"]).expect_code(0);
    assert!(!outcome.stdout.contains("PIXELS"));
    assert_has(&Forest::of_output(&outcome).call("a").attributes, json!({"gen_ai.tool.call.result": "A chart"}));
}

#[test]
fn no_escape_sequence_reaches_a_log_a_summary_or_a_span_name() {
    let scratch = Scratch::new();
    scratch.write("logs/\x1b[2Jrun\n.jsonl", every_kind("\x1b[31m\nred") + "oops\n");
    let flags = ["export", "logs", "-o", "\x1b[2Jspans", "--span-names", "detailed"];
    let outcome = run(&mut scratch.tailspan(flags)).expect_code(0);
    assert!(outcome.stderr.contains("skipped") && !(outcome.stderr + &outcome.stdout).contains('\x1b'));
    let spans = support::spans::from_lines(&std::fs::read_to_string(scratch.path("\x1b[2Jspans")).unwrap());
    assert!(spans.iter().any(|span| span.name == "execute_tool Bash: TOOL-INPUT [31m red"));
}
