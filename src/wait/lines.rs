//! All the lines of one table, and their locks.

use std::any::Any;
use std::cell::Cell;
use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Waker;

use super::line::Line;
use super::serve::serve;
use super::sleeper::Sleeper;
use crate::Limiter;
use crate::limiter::listener::Listener;
use crate::platform::fork;
use crate::platform::sync::{AtomicBool, Ordering, fence};
use crate::request::Claim;

const SHARDS: usize = 16;

thread_local! {
    /// A line that takes back a charge of its own must not be told of it: it holds the lock.
    static HOLDS_A_LOCK: Cell<bool> = const { Cell::new(false) };
}

/// Made when a table gets its first sleeper.
///
/// The child of a `fork` never touches its copy, whose sleepers are the parent's to serve and whose
/// locks may be held by threads that the child lacks. It chains lines of its own to it.
struct Lines {
    shards: [Shard; SHARDS],
    /// The [`fork::count`] of the process that made them.
    forks: u64,
    in_child: OnceLock<Box<Lines>>,
}

#[derive(Default)]
struct Shard {
    /// By tag.
    lines: Mutex<HashMap<u64, Box<Line>>>,
    /// Spares the lock to refunds, and to waits that are over at once.
    is_in_use: AtomicBool,
}

impl Lines {
    fn new() -> Box<Self> {
        let (shards, forks) = (Default::default(), fork::count());
        Box::new(Self { shards, forks, in_child: OnceLock::new() })
    }

    /// This process's lines if it has any, and otherwise those of the nearest ancestor that had.
    fn latest(&self) -> &Self {
        self.in_child.get().map_or(self, |lines| lines.latest())
    }

    fn own(&self) -> Option<&Self> {
        Some(self.latest()).filter(|lines| lines.forks == fork::count())
    }

    /// The first of the chain.
    fn of(limiter: &Limiter) -> Option<&Self> {
        let listener: &dyn Any = &**limiter.shared.listener.get()?;
        listener.downcast_ref()
    }

    fn shard(&self, tag: u64) -> &Shard {
        &self.shards[(tag >> 32) as usize % SHARDS]
    }

    /// Runs `act` on the line of `tag`, or with `None` on every line.
    fn each(&self, tag: Option<u64>, mut act: impl FnMut(&mut Line)) {
        let Some(own) = self.own() else { return };
        let shards = tag.map_or(&own.shards[..], |tag| std::slice::from_ref(own.shard(tag)));
        // Relaxed: the lock guards the lines, and `amended` has the fence that it needs.
        for shard in shards.iter().filter(|shard| shard.is_in_use.load(Ordering::Relaxed)) {
            if HOLDS_A_LOCK.get() {
                return;
            }
            let mut guard = Guard::new(shard);
            match tag {
                Some(tag) => guard.lines.get_mut(&tag).into_iter().for_each(|line| act(line)),
                None => guard.lines.values_mut().for_each(|line| act(line)),
            }
        }
    }
}

/// The turns are given back before an amendment and booked again after it, so that it applies to
/// those who sleep as it would to a newcomer.
impl Listener for Lines {
    fn amending(&self, tag: Option<u64>) {
        self.each(tag, |line| {
            if line.turns.are_last(&line.budget) {
                line.turns.give_back();
            }
        });
    }

    fn amended(&self, tag: Option<u64>) {
        // SeqCst: with the fence in `open`. Either this finds a new line, or that line's first look
        // at the table finds the amendment.
        fence(Ordering::SeqCst);
        let (mut fronts, mut woken) = (Vec::new(), Vec::new());
        self.each(tag, |line| {
            // Turns that could not be given back stand, unless a new one would be sooner.
            let (budget, first) = (&line.budget, line.turns.first());
            if first.is_some_and(|turn| budget.now() + budget.wait_for(turn.cost) < turn.at) {
                line.turns.give_back();
            }
            line.forget_due();
            fronts.extend(line.front().cloned());
            if tag.is_none() {
                line.wake_all(&mut woken);
            }
        });
        fronts.into_iter().for_each(serve);
        woken.into_iter().for_each(Waker::wake);
    }
}

/// Runs `act` on the line for the budget of `claim`, if there is one.
pub(super) fn with_line<T>(claim: &Claim, mut act: impl FnMut(&mut Line) -> T) -> Option<T> {
    let mut result = None;
    Lines::of(&claim.limiter)?.each(Some(claim.tag), |line| result = Some(act(line)));
    result
}

struct Guard<'a> {
    shard: &'a Shard,
    lines: MutexGuard<'a, HashMap<u64, Box<Line>>>,
}

impl<'a> Guard<'a> {
    fn new(shard: &'a Shard) -> Self {
        let lines = shard.lines.lock().unwrap_or_else(PoisonError::into_inner);
        HOLDS_A_LOCK.set(true);
        Self { shard, lines }
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        HOLDS_A_LOCK.set(false);
    }
}

/// The lines that one request stands in. No waker may be woken or dropped while this is held.
pub(super) struct Locked<'a>(Vec<Guard<'a>>);

impl<'a> Locked<'a> {
    pub(super) fn new(claims: &'a [Claim]) -> Self {
        let mut shards: Vec<_> = claims.iter().map(shard_of).collect();
        // In an order that all threads agree on.
        shards.sort_unstable_by_key(|&shard| ptr::from_ref(shard));
        shards.dedup_by_key(|shard| ptr::from_ref(*shard));
        Self(shards.into_iter().map(Guard::new).collect())
    }

    fn guard(&mut self, claim: &Claim) -> &mut Guard<'a> {
        let shard = shard_of(claim);
        let guard = self.0.iter_mut().find(|guard| ptr::eq(guard.shard, shard));
        guard.expect("the claim is one of those locked")
    }

    pub(super) fn get(&mut self, claim: &Claim) -> Option<&mut Line> {
        self.guard(claim).lines.get_mut(&claim.tag).map(|line| &mut **line)
    }

    /// The line, which is made if there is none.
    pub(super) fn open(&mut self, claim: &Claim) -> &mut Line {
        let Guard { shard, lines } = self.guard(claim);
        lines.entry(claim.tag).or_insert_with(|| {
            // Relaxed, then SeqCst: with the fence in `amended`.
            shard.is_in_use.store(true, Ordering::Relaxed);
            fence(Ordering::SeqCst);
            Box::new(Line::new(claim.clone()))
        })
    }

    /// Removes the line if nobody is in it, and so gives back its turns.
    pub(super) fn close_if_empty(&mut self, claim: &Claim) {
        let Guard { shard, lines } = self.guard(claim);
        if lines.get(&claim.tag).is_some_and(|line| line.front().is_none()) {
            lines.remove(&claim.tag);
            if lines.len() < lines.capacity() / 8 {
                lines.shrink_to_fit();
            }
            // Relaxed: the lock orders the stores.
            shard.is_in_use.store(!lines.is_empty(), Ordering::Relaxed);
        }
    }

    pub(super) fn holds(&mut self, sleeper: &Arc<Sleeper>) -> bool {
        sleeper.standing().any(|claim| self.get(claim).is_some_and(|line| line.has(sleeper.number)))
    }
}

fn shard_of(claim: &Claim) -> &Shard {
    let limiter = &claim.limiter;
    Lines::of(limiter).and_then(Lines::own).unwrap_or_else(|| make_lines(limiter)).shard(claim.tag)
}

/// A fork in the middle would leave its child a `OnceLock` that is never set.
#[cold]
fn make_lines(limiter: &Limiter) -> &Lines {
    fork::hold_off(|| {
        limiter.shared.listener.get_or_init(|| Lines::new());
        let first = Lines::of(limiter).expect("lines are a table's only listener");
        first.own().unwrap_or_else(|| first.latest().in_child.get_or_init(Lines::new))
    })
}
