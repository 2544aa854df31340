//! A number for each key that is forgotten after a set time, which is what `limits` stores.
//!
//! A bucket that is refilled in batches keeps two numbers in one debt: the whole batches owed, which
//! time pays off, and the rest, which time leaves alone until the last batch. The first is the
//! tally's life and the second its number. The burst is one life and a rest, so a charge of a whole
//! life does not fit a tally that has a batch of its life left: of all who race to start a tally,
//! one succeeds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ratecell::{
    Algorithm, Builder, Control, Decision, Error, Key, Ledger, Limiter, Outcome, Quota, Receipt,
    WhenFull,
};

/// The most that a bucket counts exactly: eight units a nanosecond.
const UNITS_PER_MILLISECOND: u64 = 8_000_000;
/// An app whose periods come from its users can have any number of them.
const MOST_CACHED_LIVES: usize = 1_000;

/// A table of tallies with any lives.
pub(super) struct Pool {
    pub(super) table: Limiter,
    by_life: BTreeMap<u64, Arc<Tallies>>,
}

impl Pool {
    /// A table whose tallies end on whole steps of time. A step of a second holds numbers below
    /// eight billion.
    pub(super) fn builder(step: Duration, capacity: usize) -> Builder {
        let quota = Quota::new(step.as_millis() as u64 * UNITS_PER_MILLISECOND, step);
        Limiter::builder(quota, capacity)
            .algorithm(Algorithm::TokenBucket)
            .refill_every(step)
            // A floor is a time, and would mix one tally's life with another's number.
            .when_full(WhenFull::Deny)
    }

    pub(super) fn new(table: Limiter) -> Self {
        Self { table, by_life: BTreeMap::new() }
    }

    /// The tallies that last for `steps`, and at most one step more.
    pub(super) fn lasting(&mut self, steps: u64) -> Result<Arc<Tallies>, Error> {
        if let Some(tallies) = self.by_life.get(&steps) {
            return Ok(tallies.clone());
        }
        if self.by_life.len() >= MOST_CACHED_LIVES {
            self.by_life.clear();
        }
        let tallies = Arc::new(Tallies::new(&self.table, steps)?);
        self.by_life.insert(steps, tallies.clone());
        Ok(tallies)
    }
}

/// The tallies of one life.
pub(super) struct Tallies {
    plan: Limiter,
    ledger: Ledger,
    control: Control,
    /// Every number is below this.
    batch: u64,
    /// Whole batches, in units.
    life: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Tally {
    pub(super) number: u64,
    /// The time until it is forgotten.
    pub(super) left: Duration,
}

pub(super) enum NotStarted {
    /// Somebody else has started the tally.
    Taken,
    NoRoom,
}

impl Tallies {
    pub(super) fn new(table: &Limiter, steps: u64) -> Result<Self, Error> {
        let batch = table.quota().count();
        let life = steps.saturating_mul(batch);
        let plan = table.plan(table.quota().burst(life.saturating_add(batch - 1)))?;
        Ok(Self { ledger: plan.ledger()?, control: plan.control()?, plan, batch, life })
    }

    fn debt_in(decision: &Decision) -> u64 {
        decision.limit() - decision.remaining()
    }

    #[inline]
    pub(super) fn number(&self, key: impl Key) -> Option<u64> {
        let debt = Self::debt_in(&self.plan.peek_n(key, 0));
        (debt > 0).then(|| debt % self.batch)
    }

    pub(super) fn get(&self, key: impl Key) -> Option<Tally> {
        let decision = self.plan.peek_n(key, 0);
        let debt = Self::debt_in(&decision);
        (debt > 0).then(|| Tally { number: debt % self.batch, left: decision.reset_after() })
    }

    pub(super) fn has_room_for(&self, key: impl Key) -> bool {
        self.plan.peek(key).outcome() != Outcome::TableFull
    }

    /// For a tally that was absent when the caller looked.
    pub(super) fn start(&self, key: impl Key, number: u64) -> Result<Receipt, NotStarted> {
        match self.ledger.charge(key, self.life + number) {
            Ok(receipt) if Self::debt_in(&receipt.decision()) == receipt.cost() => Ok(receipt),
            // The caller has stalled until somebody else's tally was in its last step.
            Ok(receipt) => {
                receipt.refund();
                Err(NotStarted::Taken)
            }
            Err(denial) if denial.outcome() == Outcome::Limited => Err(NotStarted::Taken),
            Err(_) => Err(NotStarted::NoRoom),
        }
    }

    /// For a tally that was there when the caller looked. Gives the sum, or `None` and adds nothing
    /// if the sum would be too large for a tally.
    pub(super) fn add(&self, key: impl Key, amount: u64) -> Option<(u64, Receipt)> {
        let receipt = self.ledger.charge(key, amount).ok()?;
        let sum = Self::debt_in(&receipt.decision()) % self.batch;
        if sum < amount {
            receipt.refund();
            return None;
        }
        Some((sum, receipt))
    }

    pub(super) fn forget(&self, key: impl Key) {
        self.control.reset(key);
    }
}
