//! Transcripts whose lines are out of order, repeated, late or missing, as real ones are.

use serde_json::{Value, json};

use crate::forest::{CHAT, Forest, assert_has};
use crate::script::*;
use crate::support;

fn traces(name: &str) -> Forest {
    Forest::of(&support::fixture(&format!("irregular/{name}")), &[])
}

fn bash(id: &str) -> Value {
    call(id, "Bash", json!({"command": "make"}))
}

fn outline(lines: impl IntoIterator<Item = Value>) -> Vec<String> {
    Project::new((0..).zip(lines)).traces().outline()
}

#[test]
fn each_call_is_one_span_with_its_true_outcome() {
    for (name, runs, model_calls) in [
        ("structured-output-end", &["ok[Read:ok StructuredOutput:ok]"][..], 2),
        ("result-before-call", &["ok[Edit:error]"], 2),
        (
            "resumed-agent-hang",
            &["incomplete[Agent:unknown[Explore:unknown] SendMessage:incomplete[Explore:incomplete]]"],
            3,
        ),
        ("notice-unknown-call-id", &["ok[Agent:ok[Explore:ok]]"], 3),
        ("late-progress-lines", &["ok[Agent:ok[Explore:ok] Agent?:ok[Explore:ok[Read:ok]]]", "ok"], 4),
        ("lone-agent-file", &["ok[Agent?:ok[general-purpose:ok[Read:ok]]]"], 2),
        ("history-written-twice", &["ok[Read:ok]", "ok"], 3),
        ("split-message", &["ok[Read:ok]"], 3),
        ("call-outlives-interruption", &["ok[Agent:ok[Explore:ok[Read:ok]]]"], 3),
        ("advisor-call", &["ok[advisor:ok]"], 2),
        ("side-question-replay", &["ok[Bash:ok Agent?:ok[general-purpose:ok]]", "ok"], 4),
        ("workflow-notice-splits-run", &["ok[Workflow:ok[workflow-subagent:ok]]"], 4),
    ] {
        let (forest, runs) = (traces(name), runs.iter().map(|run| format!("claude-code:{run}")));
        assert_eq!((forest.outline(), forest.all(CHAT).len()), (runs.collect(), model_calls), "{name}");
    }
}

#[test]
fn a_subagent_that_its_sibling_continues_stands_under_that_call() {
    let forest = traces("sibling-message");
    assert_eq!((forest.root().outcome(), forest.subagents().len()), (Some("ok"), 4));
    assert!(forest.outline()[0].contains("SendMessage:ok[general-purpose:ok[Bash:ok]]"));
}

#[test]
fn a_message_that_only_the_queue_shows_is_a_prompt_and_one_with_both_lines_is_one() {
    assert_eq!(traces("absorbed-message").root().blocks("prompt"), ["List the files.", "Sort them too."]);
    let queued = Forest::of(&support::fixture("interactive/queued/transcripts"), &[]);
    assert_eq!(queued.roots()[0].blocks("prompt").len(), 2);
}

#[test]
fn the_summary_opens_with_the_persons_words() {
    assert_has(&traces("editor-context-title").root().attributes, json!({"tailspan.summary": "Explain the rounding."}));
    let context = "<system-reminder>Be brief</system-reminder>\n<ide_selection>x = 1</ide_selection>";
    let apart = [(0, user(context)), (0, user("Why?")), (0, user("Thanks")), (1, answer("Because"))];
    assert_has(&Project::new(apart).traces().root().attributes, json!({"tailspan.summary": "Why?"}));
}

#[test]
fn no_span_lasts_until_a_resume_or_through_a_sleep() {
    let is_brief = |span: &support::spans::Span| span.end - span.start < nanos(10) - nanos(0);
    assert!(traces("restamped-history").0.iter().all(is_brief));
    let lines = [(0, user("Go")), (18_000, bash("a")), (18_000, returns("a", "")), (18_001, answer("Done"))];
    let old = Project::new(lines.clone().map(|(second, line)| (second, merged(line, json!({"version": "1.0.120"})))));
    assert!(old.traces().0.iter().all(is_brief));
    assert!(Project::new(lines).traces().all(CHAT).into_iter().all(is_brief));
    // A reply with no prompt, a day after the last answer.
    let forest = Project::new([(0, user("Go")), (1, answer("Done")), (86_400, answer("More"))]).traces();
    assert!(forest.roots().len() == 2 && forest.0.iter().all(is_brief));
}

#[test]
fn a_receipt_or_a_last_result_may_come_before_its_call() {
    let receipt = json!({"toolUseResult": {"status": "async_launched", "agentId": "x1"}});
    let notice = user("<task-notification><task-id>x1</task-id><status>failed</status></task-notification>");
    let lines = [user("Go"), merged(returns("a", ""), receipt), delegate("a", "Look"), answer("Started"), notice];
    assert_eq!(outline(lines), ["claude-code:ok[Agent:error[general-purpose:error]]"]);
    let last = merged(returns("a", ""), json!({"toolEndsTurn": true}));
    assert_eq!(outline([user("Go"), last, call("a", "Finish", json!({}))]), ["claude-code:ok[Finish:ok]"]);
}

#[test]
fn a_result_that_was_never_written_fails_nothing() {
    assert_eq!(outline([user("Go"), bash("a"), answer("Done")]), ["claude-code:ok[Bash:unknown]"]);
}

#[test]
fn a_reply_that_ends_with_a_thought_is_an_answer() {
    let thought = assistant(json!({"type": "thinking", "thinking": "Nothing to add"}), "end_turn");
    assert_eq!(outline([user("Go"), thought]), ["claude-code:ok"]);
}

#[test]
fn a_prompt_whose_blocks_come_back_as_a_line_each_is_no_new_run() {
    let blocks = json!([{"type": "text", "text": "Look"}, {"type": "text", "text": "at this"}]);
    let prompt = json!({"type": "user", "message": {"content": blocks}});
    let reply = answer("Done");
    let lines = [(0, prompt), (5, reply.clone()), (0, user("Look")), (0, user("at this")), (5, reply)];
    let forest = Project::new(lines.into_iter().chain([(60, user("Look")), (61, answer("Done"))])).traces();
    assert_eq!((forest.roots().len(), forest.all(CHAT).len()), (2, 2));
}

#[test]
fn a_call_that_goes_on_after_the_next_prompt_is_one_span_and_its_subagents_calls_are_kept() {
    let progress = |second, line| {
        let message = chain(Some("x1"), [(second, line)]).remove(0);
        let data = json!({"type": "agent_progress", "agentId": "x1", "message": message});
        (second, json!({"type": "progress", "parentToolUseID": "a", "data": data}))
    };
    let lines = [
        (0, user("Count")),
        (1, delegate("a", "Count them")),
        (2, user("[Request interrupted by user]")),
        (5, user("Never mind")),
        progress(6, bash("b")),
        progress(7, returns("b", "12")),
        (8, returns_from("a", "x1", "Twelve")),
        (9, answer("Fine")),
    ];
    let late = "claude-code:ok[Agent?:unknown[Explore:unknown[Bash:ok]]]";
    assert_eq!(
        Project::new(lines).traces().outline(),
        ["claude-code:interrupted[Agent:interrupted]", "claude-code:ok", late]
    );
}

#[test]
fn a_notification_for_an_earlier_call_of_a_subagent_ends_nothing() {
    let notice = |call: &str| {
        let tags = format!("<task-id>x1</task-id><tool-use-id>{call}</tool-use-id><status>completed</status>");
        user(&format!("<task-notification>{tags}</task-notification>"))
    };
    let receipt = |id, details| merged(returns(id, ""), json!({"toolUseResult": details}));
    for (named, outcome) in [("a", "incomplete"), ("b", "ok"), ("REDACTED", "ok")] {
        let lines = [
            user("Go"),
            delegate("a", "Look"),
            receipt("a", json!({"status": "async_launched", "agentId": "x1"})),
            notice("a"),
            call("b", "SendMessage", json!({"to": "x1", "message": "Again"})),
            receipt("b", json!({"resumedAgentId": "x1"})),
            notice(named),
            answer("Done"),
        ];
        let continued = format!("SendMessage:{outcome}[Explore:{outcome}]");
        assert_eq!(outline(lines), [format!("claude-code:{outcome}[Agent:ok[Explore:ok] {continued}]")]);
    }
}

#[test]
fn a_warm_up_agent_that_is_refused_its_tools_has_not_failed() {
    let project = Project::new([]).subagent("w1", Value::Null, [(0, bash("a")), (1, fails("a", "Warmup"))]);
    let project = project.subagent("x1", Value::Null, [(86_400, user("Look")), (86_401, answer("Done"))]);
    std::fs::remove_file(project.session_file()).unwrap();
    let warm_up = "claude-code:ok[Agent?:unknown[general-purpose:unknown[Bash:error]]]";
    assert_eq!(project.traces().outline(), [warm_up, "claude-code:ok[Agent?:ok[general-purpose:ok]]"]);
}
