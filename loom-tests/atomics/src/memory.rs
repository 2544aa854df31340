//! Every word of a model. Loom's threads are coroutines, so they share one thread-local memory.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::{Arc, Mutex};

use loom::sync::atomic::AtomicU64;
use loom::thread::{JoinHandle, ThreadId};

/// No model comes near this unless a thread spins, waiting for one that is stopped.
const MAX_STEPS: usize = 1_000;
/// Four times loom's default. It slows a search by a few percent.
const LARGE_STACK_WORDS: usize = 0x4000;

#[derive(Default)]
struct Memory {
    /// The last value written to each word.
    latest: Vec<u64>,
    race: Option<Rc<Race>>,
}

struct Race {
    /// A word made during the race has no place here. Its accesses interleave, but are never stale.
    words: Vec<AtomicU64>,
    dummy: AtomicU64,
    steps: Cell<usize>,
    stale_loads_left: Cell<usize>,
    is_mid_step: Cell<bool>,
    /// A thread that is to be killed, and the steps that it has left.
    doomed: Cell<Option<(ThreadId, usize)>>,
}

thread_local!(static MEMORY: RefCell<Memory> = RefCell::default());
thread_local!(static HAS_LARGE_STACKS: Cell<bool> = const { Cell::new(false) });

/// Frees all words. Nothing made before the call may be used after it.
pub fn clear() {
    MEMORY.set(Memory::default());
}

/// Runs `model` for each schedule with at most so many preemptions, and returns how many that was.
///
/// Loom counts it as a preemption when any thread but the first begins. So each of `threads` has a
/// search in which it goes first, and `model` passes its number on to [`race`].
pub fn explore(
    preemptions: usize,
    threads: usize,
    model: impl Fn(usize) + Send + Sync + 'static,
) -> u64 {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 8 * MAX_STEPS;
    let search = Arc::new((model, Mutex::new(0)));
    for first in 0..threads {
        let search = search.clone();
        builder.check(move || {
            search.0(first);
            *search.1.lock().unwrap() += 1;
        });
    }
    *search.1.lock().unwrap()
}

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    match HAS_LARGE_STACKS.get() {
        true => loom::thread::Builder::new().stack_size(LARGE_STACK_WORDS).spawn(work).unwrap(),
        false => loom::thread::spawn(work),
    }
}

/// The stack on which [`explore`] runs a model is small, and its size cannot be set. The threads of a
/// [`race`] within `work` get large stacks too.
pub fn on_a_large_stack<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    HAS_LARGE_STACKS.set(true);
    let result = spawn(work).join().unwrap();
    HAS_LARGE_STACKS.set(false);
    result
}

/// Runs each of `threads` as a loom thread, and returns their results. Call it within [`explore`].
///
/// Up to `stale_loads` loads return an outdated value, in every way that the memory model allows.
pub fn race<T: Send + 'static>(
    first: usize,
    stale_loads: usize,
    threads: impl IntoIterator<Item = impl FnOnce() -> T + Send + 'static>,
) -> Vec<T> {
    MEMORY.with_borrow_mut(|memory| {
        memory.race = Some(Rc::new(Race {
            words: memory.latest.iter().copied().map(AtomicU64::new).collect(),
            dummy: AtomicU64::new(0),
            steps: Cell::new(0),
            stale_loads_left: Cell::new(stale_loads),
            is_mid_step: Cell::new(false),
            doomed: Cell::new(None),
        }));
    });
    let mut threads: Vec<_> = threads.into_iter().collect();
    threads.rotate_left(first);
    let running: Vec<_> = threads.into_iter().map(spawn).collect();
    let mut results: Vec<T> = running.into_iter().map(|thread| thread.join().unwrap()).collect();
    results.rotate_right(first);
    MEMORY.with_borrow_mut(|memory| memory.race = None);
    results
}

/// Whether the caller is one of the racing threads.
pub fn is_racing() -> bool {
    current_race().is_some()
}

struct Killed;

/// Runs `work` in a thread of a [`race`], but stops it for ever after so many steps. `None` if it
/// came to that. Its destructors run, but write nothing.
pub fn killed_after<T>(steps: usize, work: impl FnOnce() -> T) -> Option<T> {
    let race = current_race().expect("only a thread of a race can be killed");
    race.doomed.set(Some((loom::thread::current().id(), steps)));
    let result = catch_unwind(AssertUnwindSafe(work));
    race.doomed.set(None);
    match result {
        Err(cause) if !cause.is::<Killed>() => resume_unwind(cause),
        result => result.ok(),
    }
}

fn current_race() -> Option<Rc<Race>> {
    MEMORY.with_borrow(|memory| memory.race.clone()).filter(|_| !std::thread::panicking())
}

/// Reads the last value, and counts as a write when loom looks for conflicts.
fn failing_cas(word: &AtomicU64, order: Ordering) -> u64 {
    const NEVER_STORED: u64 = 0xfeed_face_dead_beef;
    word.compare_exchange(NEVER_STORED, NEVER_STORED, Relaxed, order).unwrap_err()
}

/// Lets loom switch threads, and then runs `access`. `None` outside a race.
fn step<T>(access: impl FnOnce(&Race) -> T) -> Option<T> {
    let race = current_race()?;
    if let Some((thread, left)) = race.doomed.get()
        && thread == loom::thread::current().id()
    {
        let left = left.checked_sub(1).unwrap_or_else(|| resume_unwind(Box::new(Killed)));
        race.doomed.set(Some((thread, left)));
    }
    race.steps.set(race.steps.get() + 1);
    assert!(race.steps.get() <= MAX_STEPS, "a thread spins while the others are stopped");
    failing_cas(&race.dummy, Relaxed);
    if race.is_mid_step.replace(true) {
        // A switch just after the dummy only repeats the switch just before it.
        loom::skip_branch();
    }
    let result = access(&race);
    race.is_mid_step.set(false);
    Some(result)
}

/// For an access that has only one result, and whose switch the dummy has already offered.
fn unexplored<T>(access: impl FnOnce() -> T) -> T {
    loom::stop_exploring();
    let result = access();
    loom::explore();
    result
}

pub fn fence(order: Ordering) {
    if order == Ordering::SeqCst {
        // The order of these fences among the threads matters.
        step(|_| loom::sync::atomic::fence(order));
    } else if is_racing() {
        loom::sync::atomic::fence(order);
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Word(usize);

impl Word {
    pub(crate) fn new(value: u64) -> Self {
        MEMORY.with_borrow_mut(|memory| {
            memory.latest.push(value);
            Self(memory.latest.len() - 1)
        })
    }

    fn latest(self) -> u64 {
        MEMORY.with_borrow(|memory| memory.latest[self.0])
    }

    pub(crate) fn load(self, order: Ordering) -> u64 {
        let in_race = step(|Race { words, stale_loads_left: left, .. }| {
            let word = words.get(self.0)?;
            if left.get() == 0 {
                return Some(unexplored(|| failing_cas(word, order)));
            }
            let seen = word.load(order);
            left.set(left.get().saturating_sub((seen != self.latest()).into()));
            Some(seen)
        });
        in_race.flatten().unwrap_or_else(|| self.latest())
    }

    /// A read-modify-write: `shared` does it in loom, and `change` says what it does to a value.
    pub(crate) fn modify(
        self,
        shared: impl FnOnce(&AtomicU64) -> u64,
        change: impl FnOnce(u64) -> u64,
    ) -> u64 {
        let in_race = step(|race| race.words.get(self.0).map(|word| unexplored(|| shared(word))));
        let seen = in_race.flatten().unwrap_or_else(|| self.latest());
        if !std::thread::panicking() {
            MEMORY.with_borrow_mut(|memory| memory.latest[self.0] = change(seen));
        }
        seen
    }
}
