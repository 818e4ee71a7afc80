//! Conversations at rest, whose subagents' files are known only to the state directory.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use walkdir::WalkDir;

use crate::rig::{Rig, age, assert_same_spans};
use crate::support::daemon::Daemon;
use crate::support::receiver::Receiver;
use crate::support::{export, transcripts, wait_until};

const MINUTE: Duration = Duration::from_secs(60);

/// Copies a recording to `logs/projects`, and gives its subagents' files.
fn lay_out(rig: &Rig, recording: &str, old: Duration) -> Vec<PathBuf> {
    let source = transcripts(recording);
    let files = WalkDir::new(&source).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file());
    let copy = |entry: walkdir::DirEntry| {
        let name = format!("logs/projects/{}", entry.path().strip_prefix(&source).unwrap().display());
        let path = rig.scratch.write(&name, fs::read(entry.path()).unwrap());
        age(&path, old);
        (name.contains("/subagents/") && name.ends_with(".jsonl")).then_some(path)
    };
    files.filter_map(copy).collect()
}

fn at_rest(rig: &Rig, flags: &[&str]) -> Daemon {
    let daemon = rig.watch(&[&["logs"], flags].concat());
    wait_until("the run has ended", || !rig.runs().is_empty() && rig.status()["outbox_spans"] == 0);
    daemon
}

#[test]
fn touching_moving_or_linking_to_them_resends_nothing() {
    let changes: [fn(&Rig, &[PathBuf]); 4] = [
        |_, subagents| subagents.iter().for_each(|path| age(path, Duration::ZERO)),
        |_, subagents| fs::remove_file(&subagents[0]).unwrap(),
        |rig, _| rig.rename("logs/projects", "logs/archive"),
        |rig, _| std::os::unix::fs::symlink(rig.scratch.path("logs/projects"), rig.scratch.path("logs/link")).unwrap(),
    ];
    for (change, restart) in changes.into_iter().flat_map(|change| [(change, false), (change, true)]) {
        let rig = Rig::new();
        let subagents = lay_out(&rig, "showcase", MINUTE);
        let running = Some(at_rest(&rig, &[])).filter(|_| !restart);
        change(&rig, &subagents);
        running.map(Daemon::stop);
        rig.watch(&["logs", "--close-on-exit"]).stop();
        let expected = export(&transcripts("showcase"), &[]);
        assert_eq!(rig.receiver.spans().len(), expected.len());
        assert_same_spans(rig.receiver.spans(), expected);
    }
}

#[test]
fn lines_that_reach_only_a_subagents_file_are_read_once() {
    for flags in [&[][..], &["--poll"]] {
        let rig = Rig::new();
        let subagent = lay_out(&rig, "foreground", MINUTE).remove(0);
        let daemon = at_rest(&rig, flags);
        let lines = fs::read_to_string(&subagent).unwrap();
        let mut late: serde_json::Value =
            serde_json::from_str(lines.lines().rfind(|line| line.contains(r#""type":"assistant""#)).unwrap()).unwrap();
        (late["uuid"], late["message"]["id"]) = ("late".into(), "late".into());
        late["message"]["content"] = serde_json::json!([{"type": "text", "text": "One more thing"}]);
        rig.scratch.append(subagent.to_str().unwrap(), format!("{late}\n"));
        wait_until("the line is read", || rig.status()["unread_bytes"] == 0);
        daemon.stop();
        rig.watch(&["logs", "--close-on-exit"]).stop();

        let texts = |spans: &[crate::support::spans::Span]| -> Vec<String> {
            let mut texts: Vec<String> = spans.iter().flat_map(|span| span.blocks("text")).map(Into::into).collect();
            texts.sort();
            texts
        };
        let mut expected = texts(&export(&transcripts("foreground"), &[]));
        expected.push("One more thing".into());
        expected.sort();
        assert_eq!(texts(&rig.receiver.spans()), expected);
    }
}

#[test]
fn a_failure_in_an_old_subagents_file_is_history() {
    for (old, alerts) in [(10 * MINUTE, 0), (MINUTE, 1)] {
        let (rig, webhook) = (Rig::new(), Receiver::start());
        lay_out(&rig, "background-fails", old);
        at_rest(&rig, &["--alert-webhook", &webhook.url()]).stop();
        assert_eq!(webhook.received().len(), alerts);
    }
}
