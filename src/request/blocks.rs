//! One hot key, spent by many threads that each take its units a block at a time.
//!
//! A unit is charged to the key before it goes into a block, and leaves a block by CAS, so none is
//! spent twice. Only the holder of a block's lock fills it, and only up to its size. No check waits
//! for that lock: without it, a thread pays for its own request alone.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use crossbeam_utils::CachePadded;

use super::{Charge, Claim};
use crate::decision::{Balance, Known};
use crate::engine::Host;
use crate::platform::hint::unlikely;
use crate::setup::Capability;
// A block's count stands for nothing else in memory, so nothing needs ordering.
use crate::platform::sync::{AtomicU64, Ordering::Relaxed};
use crate::platform::thread_number;
use crate::{Decision, Error, GlobalLimiter, Key, Limiter, Outcome};

/// Spends one key's budget from many threads at once, without their contending for it.
///
/// Each thread takes a block of units from the key, and spends it alone. Units can thus be spent
/// later than they were charged: **in any span of time, up to [`bound`](Self::bound) more pass than
/// the quota allows.** They also outlast a reset, a pause or a lower quota. When the key has no
/// whole block left, threads take single units, and then those in each other's blocks.
///
/// ```
/// use ratecell::{GlobalLimiter, Quota};
///
/// let service = GlobalLimiter::new(Quota::per_second(1_000_000))?.in_blocks(64)?;
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         scope.spawn(|| assert!(service.check().is_allowed()));
///     }
/// });
/// # Ok::<(), ratecell::Error>(())
/// ```
///
/// Blocks can be one of a request's [`Limits`](crate::Limits).
///
/// Clones share the blocks, and the last one gives them back when it is dropped. Make the handle
/// after a `fork`, or both processes will spend what it holds.
#[derive(Clone)]
pub struct Blocks(Arc<Stock>);

struct Stock {
    /// The key that fills the blocks.
    budget: Claim,
    size: u64,
    /// As many as a power of two.
    blocks: Box<[CachePadded<Block>]>,
}

#[derive(Default)]
struct Block {
    units: AtomicU64,
    last_fill: Mutex<Option<Fill>>,
}

/// A charge of `cost`, of which `stocked` went into a block.
struct Fill {
    charge: Charge,
    cost: u64,
    stocked: u64,
}

impl Limiter {
    /// A handle on one key, for threads that take its units `size` at a time.
    ///
    /// # Errors
    /// If the limiter is not [adjustable](crate::Builder::adjustable), has a lockout, or is a leaky
    /// bucket or a log; or if `size` is 0, or not below the burst.
    pub fn in_blocks(&self, key: impl Key, size: u64) -> Result<Blocks, Error> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Blocks::new(self, self.hasher.hash(&key), size, cores.next_power_of_two())
    }
}

impl GlobalLimiter {
    /// As [`Limiter::in_blocks`].
    ///
    /// # Errors
    /// For a leaky bucket or a log, or if `size` is 0, or not below the burst.
    pub fn in_blocks(&self, size: u64) -> Result<Blocks, Error> {
        self.0.in_blocks((), size)
    }
}

impl Blocks {
    pub(crate) fn new(limiter: &Limiter, tag: u64, size: u64, count: usize) -> Result<Self, Error> {
        limiter.algorithm().require(Capability::Blocks)?;
        limiter.ledger()?;
        let burst = limiter.quota().burst_size();
        let mistake = if limiter.config().strikes.is_some() {
            "a lockout cannot reach the units of a block; build the limiter without one".into()
        } else if !(1..burst).contains(&size) {
            format!(
                "the block size is {size}; it must be at least 1, and below the burst of {burst}"
            )
        } else {
            let blocks = (0..count).map(|_| CachePadded::default()).collect();
            let budget = Claim { limiter: Arc::new(limiter.clone()), tag, cost: 0 };
            return Ok(Self(Arc::new(Stock { budget, size, blocks })));
        };
        Err(Error::new(mistake))
    }

    /// Spends one unit, if there is one.
    #[inline]
    pub fn check(&self) -> Decision {
        self.check_n(1)
    }

    /// Spends `cost` units, or none.
    ///
    /// A decision that was paid from a block tells of that block alone: its limit is the block's
    /// size, and its durations are zero. A denial tells of the key.
    #[inline]
    pub fn check_n(&self, cost: u64) -> Decision {
        if let Some(decision) = self.spend(self.0.block(thread_number::current()), cost) {
            return decision;
        }
        unlikely();
        self.check_as(thread_number::draw(), cost).rebuilt(cost)
    }

    /// The most units that the blocks hold together: their size times the number of cores, rounded
    /// up to a power of two.
    pub fn bound(&self) -> u64 {
        self.0.size.saturating_mul(self.0.blocks.len() as u64)
    }

    /// Empties the blocks into the key, as [a refund](crate::Receipt::refund) does, so that plain
    /// checks and other processes can spend them. Returns how many units went back.
    pub fn give_back(&self) -> u64 {
        self.0.give_back()
    }

    pub(super) fn budget(&self) -> &Claim {
        &self.0.budget
    }

    /// What [`check_n`](Self::check_n) would answer.
    pub(super) fn peek_n(&self, cost: u64) -> Decision {
        let pays = |block: &Block| {
            let units = block.units.load(Relaxed);
            (units >= cost).then(|| self.paid_from_a_block(cost, units))
        };
        pays(self.0.block(thread_number::current())).unwrap_or_else(|| {
            match self.0.budget.costing(cost).peek() {
                denial if !denial.is_allowed() => {
                    self.0.blocks.iter().find_map(|it| pays(it)).unwrap_or(denial)
                }
                admission => admission,
            }
        })
    }

    #[inline]
    fn spend(&self, block: &Block, cost: u64) -> Option<Decision> {
        let before = block.units.fetch_update(Relaxed, Relaxed, |units| units.checked_sub(cost));
        Some(self.paid_from_a_block(cost, before.ok()? - cost))
    }

    #[inline]
    fn paid_from_a_block(&self, cost: u64, remaining: u64) -> Decision {
        let known = Known {
            limit: self.0.size,
            remaining,
            overdraft: 0,
            retry_after: 0,
            next_unit_after: 0,
            reset_after: 0,
        };
        Decision::new(Outcome::Allowed, cost, Balance::Known(known))
    }

    /// The whole check, for the thread with that number.
    #[inline(never)]
    pub(crate) fn check_as(&self, thread: usize, cost: u64) -> Decision {
        let (Stock { budget, size, blocks }, own) = (&*self.0, self.0.block(thread));
        if let Some(decision) = self.spend(own, cost) {
            return decision;
        }
        let decision = match own.last_fill.try_lock() {
            Ok(mut last_fill) => {
                let room = size - own.units.load(Relaxed);
                let (judged, stocked) = budget.costing(cost).charge_with_spare(room, None);
                if let (Some(charge), 1..) = (judged.charge, stocked) {
                    own.units.fetch_add(stocked, Relaxed);
                    *last_fill = Some(Fill { charge, cost: cost + stocked, stocked });
                }
                judged.decision
            }
            Err(_) => budget.costing(cost).check(),
        };
        if decision.is_allowed() {
            return decision;
        }
        blocks.iter().find_map(|block| self.spend(block, cost)).unwrap_or(decision)
    }
}

impl Stock {
    #[inline]
    fn block(&self, thread: usize) -> &Block {
        &self.blocks[thread & (self.blocks.len() - 1)]
    }

    fn give_back(&self) -> u64 {
        let give_back = |block: &Block| {
            let mut last_fill = block.last_fill.lock().unwrap_or_else(PoisonError::into_inner);
            let Fill { charge, cost, stocked } = last_fill.take()?;
            let units = block.units.swap(0, Relaxed).min(stocked);
            Some(self.budget.amend(|| self.budget.costing(cost).refund(&charge, units)))
        };
        self.blocks.iter().filter_map(|block| give_back(block)).sum()
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        self.give_back();
    }
}

impl fmt::Debug for Blocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blocks").field("size", &self.0.size).finish_non_exhaustive()
    }
}
