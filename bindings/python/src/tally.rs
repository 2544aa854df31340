//! A number for each key that is forgotten after a set time, which is what `limits` stores.
//!
//! A bucket that is refilled in batches keeps two numbers in one debt: the whole batches owed, which
//! time pays off, and the rest, which time leaves alone until the last batch. The first is the
//! tally's life and the second its number. The burst is one life and a rest, so a charge of a whole
//! life fits only an idle key: of all who race to start a tally, one succeeds.

use std::path::PathBuf;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use ratecell::{Algorithm, Control, Decision, Ledger, Limiter, Outcome, Quota, WhenFull};

use crate::arguments::{Key, exception, whole_number};
use crate::clock::{self, ManualClock};

/// The most that a bucket counts exactly: eight units a nanosecond.
const UNITS_PER_MILLISECOND: u64 = 8_000_000;

/// The tallies of one lifetime. Those of other lifetimes can share its table.
#[pyclass(frozen, module = "ratecell._native")]
pub(crate) struct Tally {
    limiter: Limiter,
    ledger: Ledger,
    control: Control,
    /// Every number is below this.
    batch: u64,
    /// Whole batches, in units.
    life: u64,
}

impl Tally {
    fn around(limiter: Limiter, life: u64) -> PyResult<Self> {
        Ok(Self {
            ledger: limiter.ledger().map_err(exception)?,
            control: limiter.control().map_err(exception)?,
            batch: limiter.quota().count(),
            life,
            limiter,
        })
    }

    fn number_in(&self, decision: &Decision) -> u64 {
        (decision.limit() - decision.remaining()) % self.batch
    }

    /// The key's number, and whether this call started it at `first`. `None` if the table is full.
    fn find_or_start(
        &self,
        key: &impl ratecell::Key,
        first: impl FnOnce() -> u64,
    ) -> Option<(u64, bool)> {
        let mut decision = self.limiter.peek_n(key, 0);
        let is_idle = decision.remaining() == decision.limit();
        if is_idle {
            decision = self.limiter.check_n(key, self.life + first());
        }
        let has_started = is_idle && decision.is_allowed();
        (decision.outcome() != Outcome::TableFull).then(|| (self.number_in(&decision), has_started))
    }

    /// From the time, so that it differs from the key's last few. It is never zero.
    fn new_mark(&self) -> u64 {
        self.limiter.clock().unix_time().as_millis() as u64 % (self.batch - 1) + 1
    }

    /// A sum that racing callers take too high is taken back at once. `most` must leave room in a
    /// batch for all their amounts.
    fn add_to(&self, key: &impl ratecell::Key, amount: u64, most: u64) -> Option<u64> {
        if amount > most {
            return Some(amount);
        }
        match self.find_or_start(key, || amount)? {
            (number, true) => Some(number),
            (number, false) if number + amount > most => Some(number + amount),
            _ => Some(self.ledger.charge(key, amount).map_or(u64::MAX, |receipt| {
                let sum = self.number_in(&receipt.decision());
                if sum > most {
                    receipt.refund();
                }
                sum
            })),
        }
    }
}

#[pymethods]
impl Tally {
    /// A table whose tallies end on whole steps of time. A longer step holds larger numbers.
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        #[pyo3(from_py_with = whole_number)] capacity: u64,
        step_ms: u16,
        clock: Option<&ManualClock>,
    ) -> PyResult<Self> {
        let step = Duration::from_millis(step_ms.into());
        let quota = Quota::new(u64::from(step_ms) * UNITS_PER_MILLISECOND, step);
        let builder = Limiter::builder(quota, capacity.try_into().unwrap_or(usize::MAX))
            .algorithm(Algorithm::TokenBucket)
            .refill_every(step)
            // A floor is a time, and would mix one tally's life with another's number.
            .when_full(WhenFull::Deny)
            .clock(clock::or_system(clock))
            .mapped(&path)
            .inherit_from(&path);
        Self::around(py.detach(|| builder.build()).map_err(exception)?, 0)
    }

    /// A table that bends, for the clients of one limit who find no room for a tally. Unless it
    /// `fades` as a sliding window counter, it counts each hit in full for at least `expiry` seconds,
    /// and so holds the limit wherever a fixed window begins.
    #[staticmethod]
    fn overflow(
        py: Python<'_>,
        path: PathBuf,
        capacity: usize,
        limit: u64,
        expiry: u64,
        fades: bool,
        clock: Option<&ManualClock>,
    ) -> PyResult<crate::limiter::Limiter> {
        // The newest of three sub-buckets may have only just begun, which leaves two.
        let (parts, halves) = if fades { (1, 2) } else { (3, 3) };
        let quota = Quota::new(limit, Duration::from_millis(expiry.saturating_mul(500 * halves)));
        let builder = Limiter::builder(quota, capacity)
            .algorithm(Algorithm::SlidingWindowCounter)
            .sub_buckets(parts)
            .clock(clock::or_system(clock))
            .mapped(&path)
            .inherit_from(&path);
        crate::limiter::Limiter::around(
            py,
            py.detach(|| builder.build()).map_err(exception)?,
            Some(path),
        )
    }

    /// Tallies in the same table that last for `steps`, and at most one step more.
    fn lasting(&self, steps: u64) -> PyResult<Self> {
        let life = steps.saturating_mul(self.batch);
        let quota = self.limiter.quota().burst(life.saturating_add(self.batch - 1));
        let too_long = |_| PyValueError::new_err("a count cannot be kept for over 7 years");
        Self::around(self.limiter.plan(quota).map_err(too_long)?, life)
    }

    /// The key's number and the seconds until it is forgotten, or zeros.
    fn get(&self, key: &Bound<'_, PyAny>) -> PyResult<(u64, f64)> {
        let decision = self.limiter.peek_n(Key::new(key)?, 0);
        Ok((self.number_in(&decision), decision.reset_after().as_secs_f64()))
    }

    /// Adds `amount` and returns the sum, but keeps no sum above `most`. `None` if the table is full.
    fn add(&self, key: &Bound<'_, PyAny>, amount: u64, most: u64) -> PyResult<Option<u64>> {
        Ok(self.add_to(&Key::new(key)?, amount, most))
    }

    /// As `add`, to the tally of `(key, mark)`, where the mark is the key's number in `marks`. A key
    /// that has none gets one, and so starts from zero again.
    fn add_under(
        &self,
        marks: &Self,
        key: &Bound<'_, PyAny>,
        amount: u64,
        most: u64,
    ) -> PyResult<Option<u64>> {
        let key = Key::new(key)?;
        let mark = || marks.find_or_start(&key, || marks.new_mark()).map(|(mark, _)| mark);
        let mut found = mark();
        while let Some(used) = found {
            let sum = self.add_to(&(&key, used), amount, most);
            // If the mark has ended meanwhile, the amount belongs under the next.
            found = mark();
            if found == Some(used) {
                return Ok(sum);
            }
        }
        Ok(None)
    }

    fn forget(&self, key: &Bound<'_, PyAny>) -> PyResult<()> {
        Key::new(key).map(|key| self.control.reset(key))
    }

    /// Forgets the tallies of every lifetime.
    fn clear(&self, py: Python<'_>) {
        py.detach(|| self.control.clear());
    }
}
