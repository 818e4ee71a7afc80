//! The engine on simulated files and simulated time, with a reader that does whatever each line tells it to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Serialize};

use super::{Amount, Cursor, Engine, Io, Key, NothingSaved, Origin, Progress, Source, conversation_key};
use crate::agents::{
    self, Context, Decoder, Emitter, Extent, Fields, Format, Marks, NotJson, Parser, Reader, Step, Timeout, Urgency,
};
use crate::framing::DecoderState;
use crate::model::attribute::Name;
use crate::model::event::{Event, NodeId};
use crate::model::time::Time;
use crate::source::{FileId, Membership};

static SCRIPTED: Format = Format::of::<Scripted>();
const MAIN: FileId = FileId(1);
const START: Time = Time(1_000_000_000_000);
/// Stands in for a deadline: no test here needs nearly as many.
const MAX_OFFERS: usize = 200_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Wish {
    #[default]
    Use,
    /// As a reader should: only while it may.
    Wait,
    Defer,
    After(u32),
    /// As a faulty reader would: always.
    WaitForEver,
    DeferForEver,
    AfterForEver(u32),
    ForwardForEver,
    OpenForEver,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
struct Line {
    millis: u64,
    wish: Wish,
}

thread_local! {
    /// The file and time of each line that was used, and how often lines were offered.
    static SEEN: RefCell<(Vec<(u32, u64)>, usize)> = RefCell::default();
}

#[derive(Default, Serialize, Deserialize)]
struct Scripted {
    is_open: bool,
    is_stuck: bool,
}

impl<'a> Fields<'a> for Line {
    fn read_field(&mut self, key: &[u8], parser: &mut Parser<'a>) -> Result<(), NotJson> {
        match key {
            b"millis" => self.millis = parser.raw()?.parse().unwrap(),
            _ => self.wish = serde_json::from_str(parser.raw()?).unwrap(),
        }
        Ok(())
    }
}

impl agents::Line for Line {
    fn conversation(&self) -> Option<&str> {
        Some("talk")
    }

    fn time(&self) -> Option<Time> {
        Time::from_millis(self.millis)
    }
}

impl Reader for Scripted {
    const FORMAT: &str = "scripted";
    const EXTENT: Extent = Extent::AnyFolder;

    type Line<'a> = Line;

    fn detect(_: &Marks) -> bool {
        false
    }

    fn handle_line(&mut self, line: &Line, context: &Context, out: &mut Emitter) -> Step {
        SEEN.with_borrow_mut(|(_, offers)| *offers += 1);
        assert!(SEEN.with_borrow(|(_, offers)| *offers < MAX_OFFERS), "reading does not end");
        let name = |file: u32| Name::from(file.to_string());
        let put_off = match line.wish {
            Wish::Use | Wish::OpenForEver => None,
            Wish::Wait => (!context.is_overdue()).then_some(Step::Wait),
            Wish::Defer => (context.child.is_some() && context.urgency < Urgency::LastChance).then_some(Step::Defer),
            Wish::After(file) => context.after(&name(file)),
            Wish::WaitForEver => Some(Step::Wait),
            Wish::DeferForEver => Some(Step::Defer),
            Wish::AfterForEver(file) => Some(Step::After(name(file))),
            Wish::ForwardForEver => Some(Step::Forward(name(2))),
        };
        put_off.unwrap_or_else(|| {
            if !std::mem::replace(&mut self.is_open, true) {
                out.events.push(Event::RunStarted {
                    agent: NodeId(1),
                    name: "agent".into(),
                    seed: None,
                    mid_run: false,
                });
            }
            self.is_stuck |= line.wish == Wish::OpenForEver;
            let file = context.child.map_or(MAIN.0, |id| id.parse().unwrap());
            SEEN.with_borrow_mut(|(used, _)| used.push((file, line.millis)));
            Step::Used
        })
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        self.is_open.then_some(Timeout::Long)
    }

    fn handle_timeout(&mut self, _: Timeout, _: &Context, out: &mut Emitter) {
        if !self.is_stuck && std::mem::take(&mut self.is_open) {
            out.events.push(Event::Ended { node: NodeId(1) });
        }
    }
}

/// Files in memory, each with its unread lines.
struct Memory {
    files: BTreeMap<FileId, (Vec<Line>, DecoderState)>,
    lines_per_batch: usize,
    written: Time,
}

impl Source for Memory {
    fn read(&mut self, input: FileId, _: Amount) -> Option<Cursor> {
        let (lines, state) = self.files.get(&input).filter(|(lines, _)| !lines.is_empty())?;
        let text: String =
            lines.iter().take(self.lines_per_batch).map(|line| serde_json::to_string(line).unwrap() + "\n").collect();
        let batch = Decoder { format: Some(&SCRIPTED), ..Decoder::default() }.decode(text.into(), 0);
        let (path, arrival) = (Path::new("memory").into(), self.written);
        let origin =
            Origin { path, group: 0, resource: None, arrival, live: true, history_until: 0, forwards_otlp: false };
        Some(Cursor::new(batch, 0, state.clone(), origin))
    }

    fn advance(&mut self, input: FileId, cursor: Cursor) {
        let (lines, state) = self.files.get_mut(&input).unwrap();
        lines.drain(..cursor.taken);
        *state = cursor.state;
    }
}

struct Simulation {
    engine: Engine,
    memory: Memory,
    key: Key,
    now: Time,
}

impl Simulation {
    /// The first file is the main one.
    fn new(files: &[Vec<Line>], lines_per_batch: usize) -> Self {
        SEEN.take();
        let memory = Memory { files: BTreeMap::new(), lines_per_batch, written: START };
        let key = conversation_key(&SCRIPTED, "talk", 0);
        let mut simulation = Self { engine: Engine::default(), memory, key, now: START };
        for (id, lines) in (MAIN.0..).zip(files) {
            simulation.write(FileId(id), (id != MAIN.0).then_some(id), lines);
        }
        simulation
    }

    fn write(&mut self, file: FileId, child: Option<u32>, lines: &[Line]) {
        self.memory.files.entry(file).or_default().0.extend(lines);
        self.memory.written = self.now;
        let membership = Membership { key: self.key, alias: None, child: child.map(|id| id.to_string().into()) };
        self.engine.families.add(file, &membership, self.now, true);
    }

    fn read(&mut self, main: FileId) -> Progress {
        let conversation = self.memory.files[&main].1.conversation;
        self.engine.read(Io { source: &mut self.memory, archive: &NothingSaved, now: self.now }, main, conversation)
    }

    /// Reads, with time passing, until nothing waits, and then ends the conversation.
    fn finish(&mut self) {
        while self.read(MAIN) != Progress::Finished {
            self.now = self.now + Duration::from_secs(1);
        }
        self.engine.input_is_whole = true;
        let io = Io { source: &mut self.memory, archive: &NothingSaved, now: self.now };
        assert_eq!(self.engine.expire(io, self.key, Timeout::Final), Progress::Finished);
    }
}

fn used() -> Vec<(u32, u64)> {
    SEEN.with_borrow(|(used, _)| used.clone())
}

fn lines(millis: &[u64], wish: Wish) -> Vec<Line> {
    millis.iter().map(|millis| Line { millis: *millis, wish }).collect()
}

/// Up to five files, each in the order of its times. The main one names the conversation first.
fn files(wish: impl Strategy<Value = Wish>) -> impl Strategy<Value = Vec<Vec<Line>>> {
    let line = (1..60u64, wish).prop_map(|(millis, wish)| Line { millis, wish });
    prop::collection::vec(prop::collection::vec(line, 0..12), 1..6).prop_map(|mut files| {
        files[0].push(Line { millis: 0, wish: Wish::Use });
        files.iter_mut().for_each(|lines| lines.sort_by_key(|line| line.millis));
        files
    })
}

fn fair_wish() -> impl Strategy<Value = Wish> {
    prop_oneof![Just(Wish::Use), Just(Wish::Wait), Just(Wish::Defer), (1..7u32).prop_map(Wish::After)]
}

fn any_wish() -> impl Strategy<Value = Wish> {
    let stubborn = [Wish::WaitForEver, Wish::DeferForEver, Wish::ForwardForEver, Wish::OpenForEver];
    prop_oneof![fair_wish(), prop::sample::select(stubborn.to_vec()), (1..7u32).prop_map(Wish::AfterForEver)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn files_are_merged_by_time_whatever_the_batches(files in files(Just(Wish::Use)), batch in 1..8usize) {
        Simulation::new(&files, batch).finish();
        prop_assert_eq!(used().len(), files.iter().map(Vec::len).sum::<usize>());
        prop_assert!(used().is_sorted_by_key(|(file, millis)| (*millis, *file != MAIN.0)), "{:?}", used());
    }

    #[test]
    fn lines_that_are_put_off_are_all_used_in_their_files_order(files in files(fair_wish()), batch in 1..8usize) {
        Simulation::new(&files, batch).finish();
        for (id, lines) in (MAIN.0..).zip(&files) {
            let own: Vec<u64> = used().iter().filter(|(file, _)| *file == id).map(|(_, millis)| *millis).collect();
            prop_assert_eq!(own, lines.iter().map(|line| line.millis).collect::<Vec<_>>());
        }
    }

    #[test]
    fn reading_ends_whatever_the_reader_asks_for(files in files(any_wish()), batch in 1..8usize) {
        let mut simulation = Simulation::new(&files, batch);
        simulation.finish();
        let (engine, total) = (&simulation.engine, files.iter().map(Vec::len).sum::<usize>());
        prop_assert_eq!(engine.stats.lines.used + engine.stats.lines.malformed, total as u64);
        prop_assert_eq!(engine.conversations.open().len(), 0);
        prop_assert_eq!(engine.finished.spans.len(), 1);
    }

    #[test]
    fn a_rewritten_file_gives_only_its_new_lines(files in files(Just(Wish::Use)), cut in 0..14usize) {
        let (main, cut) = (&files[0], cut.clamp(1, files[0].len()));
        let mut simulation = Simulation::new(&[main[..cut].to_vec()], 3);
        simulation.read(MAIN);
        simulation.write(FileId(9), None, main);
        simulation.read(FileId(9));
        prop_assert_eq!(used(), main.iter().map(|line| (MAIN.0, line.millis)).collect::<Vec<_>>());
    }
}

#[test]
fn a_line_waits_five_seconds_for_a_childs_file() {
    let mut simulation = Simulation::new(&[lines(&[5], Wish::Wait)], 1);
    simulation.now = START + Duration::from_millis(4_999);
    assert_eq!((simulation.read(MAIN), used()), (Progress::Waiting, Vec::new()));
    simulation.now = START + Duration::from_secs(5);
    assert_eq!((simulation.read(MAIN), used()), (Progress::Finished, vec![(MAIN.0, 5)]));
}

#[test]
fn a_child_that_is_asked_for_goes_ahead_of_its_time() {
    Simulation::new(&[lines(&[5], Wish::After(2)), lines(&[7, 8], Wish::Use)], 1).finish();
    assert_eq!(used(), [(2, 7), (2, 8), (MAIN.0, 5)]);
}

#[test]
fn silence_counts_from_the_last_write_and_not_across_a_clock_jump() {
    let mut simulation = Simulation::new(&[lines(&[1], Wish::Use)], 1);
    simulation.read(MAIN);
    let (deadline, hour) = (START + Duration::from_secs(600), Duration::from_secs(3600));
    assert!(simulation.engine.due(deadline - Duration::from_millis(1)).is_empty());
    assert_eq!(simulation.engine.conversations.timeout_at(simulation.key, deadline), Some(Timeout::Long));
    simulation.engine.conversations.postpone(hour);
    assert!(simulation.engine.due(START + hour).is_empty());
    assert_eq!(simulation.engine.due(deadline + hour), [simulation.key]);
}

#[test]
fn a_grandchild_that_is_seen_first_joins_the_main_file() {
    let mut families = super::Families::default();
    let member = |key, alias, child: Option<&str>| Membership { key, alias, child: child.map(Name::from) };
    let orphaned = families.add(FileId(3), &member(20, None, Some("grandchild")), START, true);
    families.note_orphans(orphaned, START);
    families.add(FileId(2), &member(10, Some(20), Some("child")), START, true);
    families.add(MAIN, &member(10, None, None), START, true);
    assert_eq!(families.children(MAIN).collect::<Vec<_>>(), [FileId(2), FileId(3)]);
    assert_eq!(families.orphans().count(), 0);
}
