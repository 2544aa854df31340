//! Where a hit is counted when the pool has no room for it.
//!
//! The pool knows nothing of half a limit, and so cannot bend. These tables can. There is one for
//! each class of period, and a limit uses the shortest that covers its own period. Each is a strict
//! window, which counts a hit in full for one to two periods, and so holds every strategy's limit.
//!
//! All limits of a class share the table's one quota: a unit of a limit costs about the quota's count
//! divided by that limit. So a floor of half the count is half of every limit.

use std::time::Duration;

use ratecell::{
    Algorithm, Builder, Control, Decision, Error, Key, Ledger, Limiter, Outcome, Quota, Receipt,
};

use super::terms::{MOST, Terms};

const DAY: u64 = 24 * 3600;

#[derive(Clone, Copy)]
pub(super) struct Class {
    pub(super) seconds: u64,
    count: u64,
}

impl Class {
    /// A floor is a word of a sliding window counter, whose counts have `bits` at this period. The
    /// table's count is the largest whose half fits them, so that a floor can rise that far.
    const fn new(seconds: u64, bits: u32) -> Self {
        Self { seconds, count: 2 * ((1 << bits) - 2) }
    }
}

pub(super) const CLASSES: [Class; 10] = [
    Class::new(1, 16),
    Class::new(10, 18),
    Class::new(60, 19),
    Class::new(600, 21),
    Class::new(3600, 22),
    Class::new(6 * 3600, 24),
    Class::new(DAY, 25),
    Class::new(7 * DAY, 26),
    Class::new(31 * DAY, 27),
    Class::new(366 * DAY, 29),
];

pub(super) struct Overflow {
    pub(super) table: Limiter,
    ledger: Ledger,
    control: Control,
}

impl Overflow {
    pub(super) fn builder(Class { seconds, count }: Class, capacity: usize) -> Builder {
        let quota = Quota::new(count, Duration::from_secs(seconds));
        Limiter::builder(quota, capacity).algorithm(Algorithm::StrictWindow).sub_buckets(1)
    }

    pub(super) fn new(table: Limiter) -> Result<Self, Error> {
        Ok(Self { ledger: table.ledger()?, control: table.control()?, table })
    }
}

/// One key's part of an overflow table.
pub(super) struct Share<'a, K> {
    overflow: &'a Overflow,
    key: K,
    limit: u64,
    scale: Scale,
}

/// Converts between a limit's units and a table's.
#[derive(Clone, Copy)]
enum Scale {
    /// Each unit has this price, so exactly the limit passes. The table's count pays for nearly one
    /// unit more, which is room for the fraction of a unit that another limit's floor can leave.
    Price(u64),
    /// For a limit so large that a whole price would be far off. Both ways round up.
    Ratio { count: u64, limit: u64 },
}

impl Scale {
    fn new(count: u64, limit: u64) -> Self {
        match count / (limit + 1) + 1 {
            price if price > limit => Self::Price(price),
            _ => Self::Ratio { count, limit },
        }
    }

    /// `units` are at most the limit.
    fn cost_of(self, units: u64) -> u64 {
        match self {
            Self::Price(price) => units * price,
            Self::Ratio { count, limit } => (units * count).div_ceil(limit),
        }
    }

    /// The most units that cost no more than `budget`.
    fn units_for(self, budget: u64) -> u64 {
        match self {
            Self::Price(price) => budget / price,
            Self::Ratio { count, limit } => budget * limit / count,
        }
    }

    fn units_in(self, cost: u64) -> u64 {
        match self {
            Self::Price(price) => cost / price,
            Self::Ratio { count, limit } => (cost * limit).div_ceil(count),
        }
    }
}

impl<'a, K: Key> Share<'a, K> {
    /// `tables` are in the order of [`CLASSES`]. `None` for a plain counter, and for a period that is
    /// longer than all of theirs.
    pub(super) fn new(tables: &'a [Overflow], key: K, terms: Terms) -> Option<Self> {
        let limit = Some(terms.limit).filter(|limit| (1..MOST).contains(limit))?;
        let covers = |(class, _): &(Class, _)| Duration::from_secs(class.seconds) >= terms.period;
        let (Class { count, .. }, overflow) = CLASSES.into_iter().zip(tables).find(covers)?;
        Some(Self { overflow, key, limit, scale: Scale::new(count, limit) })
    }

    fn used_in(&self, decision: &Decision) -> u64 {
        self.scale.units_in(decision.limit() - decision.remaining())
    }

    /// What the key has used here, or may have used before it was displaced.
    pub(super) fn used(&self) -> u64 {
        self.used_in(&self.overflow.table.peek_n(&self.key, 0))
    }

    /// The time until [`used`](Self::used) is zero.
    pub(super) fn left(&self) -> Duration {
        self.overflow.table.peek_n(&self.key, 0).reset_after()
    }

    /// The limit, less the largest amount that a hit which came here could be charged.
    pub(super) fn used_before_a_hit(&self) -> u64 {
        let decision = self.overflow.table.peek_n(&self.key, self.scale.cost_of(1));
        match decision.outcome() {
            Outcome::Allowed => self
                .limit
                .saturating_sub(self.scale.units_for(decision.remaining()))
                .max(self.used_in(&decision)),
            _ => self.limit,
        }
    }

    /// Gives what the key has used with an amount up to the limit. `None` if it is refused.
    pub(super) fn charge(&self, amount: u64) -> Option<(u64, Receipt)> {
        let cost = self.scale.cost_of(amount);
        let receipt = self.overflow.ledger.charge(&self.key, cost).ok()?;
        // The earlier cost alone is converted. Rounding the sum could add a unit that no test has shown.
        let before = receipt.decision().limit() - receipt.decision().remaining() - cost;
        Some((self.scale.units_in(before) + amount, receipt))
    }

    pub(super) fn forget(&self) {
        self.overflow.control.reset(&self.key);
    }
}
