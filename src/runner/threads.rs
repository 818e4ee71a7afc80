//! Threads for work that is done ahead of need. The thread that needs a result does the work itself if none has begun it.

use std::num::NonZero;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, TryLockError, Weak};
use std::thread;

/// With more, the main thread is the limit.
const MAX_THREADS: usize = 3;

/// One for each further core that the process may use.
static COUNT: LazyLock<usize> =
    LazyLock::new(|| (thread::available_parallelism().map_or(1, NonZero::get) - 1).min(MAX_THREADS));

pub trait Work: Send + 'static {
    const THREAD_NAME: &'static str;

    /// It is called at most once.
    fn run(&mut self);
}

/// They start with the first task, and end when this is dropped.
pub struct Threads<W>(Option<Sender<Weak<Mutex<Slot<W>>>>>);

/// Dropping a task that has not begun withdraws it.
pub struct Task<W>(Arc<Mutex<Slot<W>>>);

/// Whoever holds its lock runs it.
struct Slot<W> {
    work: Option<W>,
    is_done: bool,
}

pub fn count() -> usize {
    *COUNT
}

impl<W> Default for Threads<W> {
    fn default() -> Self {
        Self(None)
    }
}

impl<W: Work> Threads<W> {
    pub fn start(&mut self, work: W) -> Task<W> {
        let sender = self.0.get_or_insert_with(|| {
            let (sender, receiver) = channel();
            for receiver in std::iter::repeat_n(Arc::new(Mutex::new(receiver)), count()) {
                // If a thread cannot start, its tasks are run when they are needed.
                _ = thread::Builder::new().name(W::THREAD_NAME.into()).spawn(move || run_all(&receiver));
            }
            sender
        });
        let task = Task(Arc::new(Mutex::new(Slot { work: Some(work), is_done: false })));
        _ = sender.send(Arc::downgrade(&task.0));
        task
    }
}

fn run_all<W: Work>(receiver: &Mutex<Receiver<Weak<Mutex<Slot<W>>>>>) {
    while let Some(slot) = receiver.lock().ok().and_then(|receiver| receiver.recv().ok()) {
        slot.upgrade().map(|slot| Task(slot).try_run());
    }
}

impl<W: Work> Task<W> {
    /// Runs it here, unless it is done or another thread is at it. Gives whether it did.
    pub fn try_run(&self) -> bool {
        self.0.try_lock().is_ok_and(|mut slot| slot.run())
    }

    pub fn is_running(&self) -> bool {
        matches!(self.0.try_lock(), Err(TryLockError::WouldBlock))
    }

    /// Waits for the thread that is at it, or else runs it.
    pub fn finish(self) -> Option<W> {
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        slot.run();
        slot.work.take()
    }
}

impl<W: Work> Slot<W> {
    fn run(&mut self) -> bool {
        let is_due = !std::mem::replace(&mut self.is_done, true);
        self.work.as_mut().filter(|_| is_due).map(W::run).is_some()
    }
}
