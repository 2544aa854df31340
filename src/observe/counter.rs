//! Exact counts of decisions, with a cache line for each thread.
//!
//! The thread with [number](thread_number) `n` is the only writer of owned lane `n`, and needs no
//! read-modify-write. Threads numbered past the last owned lane add atomically to the shared lanes.
//! A count is the sum over all lanes. Every access is Relaxed: a count publishes nothing but itself.

use std::fmt;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::platform::sync::{AtomicU64, Ordering::Relaxed};
use crate::platform::thread_number;
use crate::{Decision, Limiter, Outcome};

/// The one thing that each request is counted as.
#[derive(Clone, Copy)]
enum Kind {
    Allowed,
    Limited,
    CostTooLarge,
    TableFull,
    Untracked,
    LockedOut,
    Unavailable,
    ShadowDenied,
    Blocked,
}

const KINDS: usize = Kind::Blocked as usize + 1;

type Lane = CachePadded<[AtomicU64; KINDS]>;

/// Counts the decisions of one limit, tier or route.
///
/// Get it once from [`Observer::limit`](super::Observer::limit), [`tier`](super::Observer::tier)
/// or [`route`](super::Observer::route) and keep it. Clones add to the same counts. Recording
/// waits for no other thread and loses nothing.
#[derive(Clone)]
pub struct Counter {
    owned: Arc<[Lane]>,
    shared: Arc<[Lane]>,
    /// The registry reports this limiter's occupancy for as long as a counter holds it.
    _table: Option<Arc<Limiter>>,
}

impl Counter {
    /// Twice the CPUs covers a runtime's workers and as many other threads again.
    pub(super) fn lanes_for_this_machine() -> usize {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        (2 * cpus).clamp(16, thread_number::EXCLUSIVE).next_power_of_two()
    }

    pub(super) fn new(count: usize) -> Self {
        debug_assert!(count.is_power_of_two() && count <= thread_number::EXCLUSIVE);
        let lanes = |count| (0..count).map(|_| Lane::default()).collect();
        Self { owned: lanes(count), shared: lanes(count / 2), _table: None }
    }

    pub(super) fn holding(&self, table: Option<Arc<Limiter>>) -> Self {
        Self { _table: table, ..self.clone() }
    }

    pub(super) fn has_clones(&self) -> bool {
        Arc::strong_count(&self.owned) > 1
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of_val(&*self.owned) + size_of_val(&*self.shared)
    }

    /// Counts one request by its outcome.
    #[inline(always)]
    pub fn record(&self, decision: &Decision) {
        // The usual outcomes branch to fixed addresses. Indexing by the outcome instead added 50 to
        // 65% to a check on an AMD EPYC: it was compiled to a wide load of the byte just stored.
        match decision.outcome() {
            Outcome::Allowed => self.add(Kind::Allowed),
            Outcome::Limited => self.add(Kind::Limited),
            outcome => self.add_unusual(outcome),
        }
    }

    /// Counts a decision that is not enforced: a denial counts as
    /// [`shadow_denied`](Counts::shadow_denied), and so as allowed.
    #[inline]
    pub fn record_shadow(&self, decision: &Decision) {
        if decision.is_allowed() {
            self.record(decision);
        } else {
            self.add(Kind::ShadowDenied);
        }
    }

    /// Counts a request that passed with no limit asked, as in an unlimited tier.
    #[inline]
    pub fn record_allowed(&self) {
        self.add(Kind::Allowed);
    }

    /// Counts a request that a deny list refused.
    #[inline]
    pub fn record_blocked(&self) {
        self.add(Kind::Blocked);
    }

    #[cold]
    #[inline(never)]
    fn add_unusual(&self, outcome: Outcome) {
        self.add(match outcome {
            Outcome::Allowed => Kind::Allowed,
            Outcome::Limited => Kind::Limited,
            Outcome::CostTooLarge => Kind::CostTooLarge,
            Outcome::TableFull => Kind::TableFull,
            Outcome::Untracked => Kind::Untracked,
            Outcome::LockedOut => Kind::LockedOut,
            Outcome::Unavailable | Outcome::ClockOutOfRange => Kind::Unavailable,
        });
    }

    #[inline(always)]
    fn add(&self, kind: Kind) {
        match self.owned.get(thread_number::current()) {
            Some(lane) => {
                let count = &lane[kind as usize];
                count.store(count.load(Relaxed) + 1, Relaxed);
            }
            None => self.add_shared(kind),
        }
    }

    #[cold]
    fn add_shared(&self, kind: Kind) {
        let lane = &self.shared[thread_number::draw() & (self.shared.len() - 1)];
        lane[kind as usize].fetch_add(1, Relaxed);
    }

    /// The counts so far. Unlike a snapshot, this scans no table.
    pub fn counts(&self) -> Counts {
        let mut sums = [0; KINDS];
        for lane in self.owned.iter().chain(&*self.shared) {
            for (sum, count) in sums.iter_mut().zip(lane.iter()) {
                *sum += count.load(Relaxed);
            }
        }
        let sum = |kind: Kind| sums[kind as usize];
        let allowed = sum(Kind::Allowed) + sum(Kind::Untracked) + sum(Kind::ShadowDenied);
        Counts {
            allowed,
            denied: sums.iter().sum::<u64>() - allowed,
            untracked: sum(Kind::Untracked),
            shadow_denied: sum(Kind::ShadowDenied),
            limited: sum(Kind::Limited),
            cost_too_large: sum(Kind::CostTooLarge),
            table_full: sum(Kind::TableFull),
            locked_out: sum(Kind::LockedOut),
            unavailable: sum(Kind::Unavailable),
            blocked: sum(Kind::Blocked),
        }
    }
}

impl fmt::Debug for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Counter").field(&self.counts()).finish()
    }
}

/// Exact numbers of requests, whatever their cost. They only grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// All that passed.
    pub allowed: u64,
    /// All that were refused.
    pub denied: u64,
    /// Of `allowed`: admitted by a full table or in an outage, as [`Outcome::Untracked`].
    pub untracked: u64,
    /// Of `allowed`: would have been denied, had the limit been enforced.
    pub shadow_denied: u64,
    /// Of `denied`: [`Outcome::Limited`].
    pub limited: u64,
    /// Of `denied`: [`Outcome::CostTooLarge`].
    pub cost_too_large: u64,
    /// Of `denied`: [`Outcome::TableFull`].
    pub table_full: u64,
    /// Of `denied`: [`Outcome::LockedOut`].
    pub locked_out: u64,
    /// Of `denied`: [`Outcome::Unavailable`] and [`Outcome::ClockOutOfRange`].
    pub unavailable: u64,
    /// Of `denied`: refused by a deny list or a block.
    pub blocked: u64,
}
