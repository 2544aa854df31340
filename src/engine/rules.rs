//! A limiter's own rule, which can change while checks run.
//!
//! There are two banks, and each live cell's epoch names the one that it was written under. A change
//! fills the idle bank, makes it current, and converts every cell before the next change may begin.
//! So a bank is only rewritten when no cell names it. A reader that finds one being rewritten holds
//! an outdated cell, and reads the cell again instead of waiting.

use super::algorithm::{Rule, Terms};
use super::table::{AtomicCell, Cell, Epoch, Expiry, Slot};
use super::{Engine, Host};
use crate::Quota;
use crate::platform::sync::{AtomicU64, Ordering, fence};
use crate::platform::words::words;
use crate::time::{self, Ticks};

words! {
    pub(crate) struct Rules {
        changes: AtomicU64,
        /// The least time that a unit has taken to refill, under any quota so far.
        shortest_unit: AtomicU64,
        /// How many changes have reached every cell.
        converted: AtomicU64,
        /// Where processes share the region, the one whose turn it is to change it, or zero.
        pub(super) changer: AtomicU64,
        banks: [Bank; 2],
    }
}

words! {
    /// A sequence lock.
    struct Bank {
        /// Odd while the bank is being written.
        sequence: AtomicU64,
        terms: [AtomicU64; 7],
        quota: [AtomicU64; 3],
        /// Of the terms and of the quota. Where processes share the bank, they tell if it is damaged.
        seals: [AtomicU64; 2],
    }
}

fn seal_of(words: &[u64]) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    words.iter().fold(1, |seal, word| (seal ^ word).wrapping_mul(GOLDEN_RATIO).rotate_left(32))
}

impl Bank {
    #[inline(always)]
    fn terms(&self, is_shared: bool) -> Option<Terms> {
        self.read(&self.terms, is_shared.then_some(&self.seals[0]))
    }

    fn quota(&self, is_shared: bool) -> Option<[u64; 3]> {
        self.read(&self.quota, is_shared.then_some(&self.seals[1]))
    }

    #[inline(always)]
    fn read<const N: usize>(
        &self,
        words: &[AtomicU64; N],
        seal: Option<&AtomicU64>,
    ) -> Option<[u64; N]> {
        // Acquire: with the last store in `write`.
        let sequence = self.sequence.load(Ordering::Acquire);
        // Relaxed: the sequence vouches for them.
        let words = core::array::from_fn(|index| words[index].load(Ordering::Relaxed));
        let is_intact = seal.is_none_or(|seal| seal.load(Ordering::Relaxed) == seal_of(&words));
        // With the fence in `write`: having seen a new word, the load below sees a new sequence.
        fence(Ordering::Acquire);
        (sequence.is_multiple_of(2)
            && self.sequence.load(Ordering::Relaxed) == sequence
            && is_intact)
            .then_some(words)
    }

    fn write(&self, quota: Quota, rule: &Rule) {
        let quota = quota.numbers();
        // Release: a reader turned away by this also sees that its cell has been converted. A writer
        // that died has left the sequence odd already.
        self.sequence.store(self.sequence.load(Ordering::Relaxed) | 1, Ordering::Release);
        // With the fence in `read`.
        fence(Ordering::Release);
        let (terms, words) =
            (rule.terms(), self.terms.iter().chain(&self.quota).chain(&self.seals));
        let values = terms.into_iter().chain(quota).chain([seal_of(&terms), seal_of(&quota)]);
        for (word, value) in words.zip(values) {
            // Relaxed: the sequence vouches for them.
            word.store(value, Ordering::Relaxed);
        }
        // Release: with the first load in `read`.
        self.sequence.fetch_add(1, Ordering::Release);
    }
}

fn unit_time(quota: Quota) -> Ticks {
    time::ticks(quota.period()) / quota.count()
}

impl Rules {
    pub(super) fn start(&self, quota: Quota, rule: &Rule) {
        self.banks.iter().for_each(|bank| bank.write(quota, rule));
        // Relaxed: nobody else uses the region yet.
        self.shortest_unit.store(unit_time(quota), Ordering::Relaxed);
    }

    #[inline(always)]
    pub(crate) fn changes(&self) -> u64 {
        // Acquire: with `publish`, which brings the bank.
        self.changes.load(Ordering::Acquire)
    }

    pub(crate) fn shortest_unit(&self) -> Ticks {
        // Relaxed: read after `changes`.
        self.shortest_unit.load(Ordering::Relaxed)
    }

    /// Makes `rule` current, but converts no cell. Changes must take turns, and the last one
    /// must be converted.
    pub(super) fn publish(&self, quota: Quota, rule: &Rule) {
        let new = Epoch::after(self.changes().wrapping_add(1));
        self.banks[new.parity()].write(quota, rule);
        // Relaxed: the addition below publishes it.
        self.shortest_unit.store(self.shortest_unit().min(unit_time(quota)), Ordering::Relaxed);
        // Release: with `changes`.
        self.changes.fetch_add(1, Ordering::Release);
    }

    /// Whether the last change has reached every cell.
    pub(crate) fn is_converted(&self) -> bool {
        // Relaxed, here and below: the turn orders it, and to others it is only a hint.
        self.converted.load(Ordering::Relaxed) == self.changes()
    }

    pub(super) fn note_converted(&self) {
        self.converted.store(self.changes(), Ordering::Relaxed);
    }
}

#[cfg(all(feature = "file", any(target_os = "linux", target_os = "macos")))]
impl Rules {
    /// Whether each bank holds a valid quota and its rule. The idle one may be half written.
    pub(crate) fn is_sound(&self, rule_for: impl Fn([u64; 3]) -> Option<Rule>) -> bool {
        loop {
            let (changes, is_converted) = (self.changes(), self.is_converted());
            let is_sound = |changes: u64, may_be_torn: bool| {
                let bank = &self.banks[Epoch::after(changes).parity()];
                let sequence = bank.sequence.load(Ordering::Acquire);
                let rule = bank.quota(true).and_then(&rule_for);
                rule.is_some_and(|rule| Some(rule.terms()) == bank.terms(true))
                    // Acquire, here and above: as in `Bank::read`.
                    || may_be_torn && bank.sequence.load(Ordering::Acquire) != sequence & !1
            };
            if changes < 1 << 60 && is_sound(changes, false) && is_sound(changes ^ 1, is_converted)
            {
                return true;
            }
            if (changes, is_converted) == (self.changes(), self.is_converted()) {
                return false;
            }
        }
    }

    /// The seat that has the turn, or zero.
    pub(crate) fn changer(&self) -> u64 {
        // Acquire: with `try_right_to_change`, so that the seat has been counted.
        self.changer.load(Ordering::Acquire)
    }
}

impl<H: Host> Engine<'_, H> {
    /// Whether the handle's own copy of its rule is still in force.
    #[inline(always)]
    pub(crate) fn is_up_to_date(self) -> bool {
        self.0.region().header.rules.changes() < self.0.cached_rule().outdated_at
    }

    /// How often this handle's quota has changed.
    pub(crate) fn own_changes(self) -> u64 {
        if self.0.cached_rule().is_plan() { 0 } else { self.0.region().header.rules.changes() }
    }

    /// The limiter's own rule in that epoch. `None` if no cell has the epoch any more.
    #[inline]
    pub(crate) fn rule_of(self, epoch: Epoch) -> Option<Rule> {
        let bank = &self.0.region().header.rules.banks[epoch.parity()];
        bank.terms(self.is_shared()).map(|terms| self.0.cached_rule().rule.with_terms(terms))
    }

    /// The rule for a cell that was `seen` in that epoch. `None` if the cell has moved on.
    #[inline]
    pub(super) fn rule_of_cell(self, cell: &AtomicCell, seen: Cell, epoch: Epoch) -> Option<Rule> {
        if self.is_shared() && epoch != Epoch::after(self.0.region().header.rules.changes()) {
            self.finish_abandoned_change();
        }
        self.rule_of(epoch).or_else(|| self.rule_despite_damage(cell, seen, epoch))
    }

    /// Reads the bank that is in force. `None` if it is damaged.
    #[inline]
    fn read_current<T>(self, read: impl Fn(Epoch) -> Option<T>) -> Option<T> {
        loop {
            let changes = self.0.region().header.rules.changes();
            let result = read(Epoch::after(changes));
            if result.is_some() || self.is_damaged_at(changes) {
                return result;
            }
        }
    }

    /// The limiter's quota, and not its plans'. `None` if it is damaged.
    pub(crate) fn current_quota(self) -> Option<Quota> {
        let banks = &self.0.region().header.rules.banks;
        let numbers = self.read_current(|epoch| banks[epoch.parity()].quota(self.is_shared()))?;
        Some(self.0.config().first_quota.with_numbers(numbers))
    }

    /// The rule in force for the limiter, and not for its plans.
    pub(crate) fn own_rule(self) -> Rule {
        self.read_current(|epoch| self.rule_of(epoch)).unwrap_or(self.0.config().first_rule)
    }

    #[inline]
    pub(crate) fn current_rule(self) -> Rule {
        if self.is_up_to_date() { self.0.cached_rule().rule } else { self.own_rule() }
    }

    #[inline]
    pub(crate) fn current_limit(self) -> u64 {
        match self.is_up_to_date() {
            true => self.0.cached_rule().rule.limit(),
            false => self.current_quota().map_or(1, |quota| quota.burst_size()),
        }
    }
}

impl<H: Host> Expiry for Engine<'_, H> {
    #[inline(always)]
    fn now(self) -> Ticks {
        self.0.loose_now()
    }

    #[inline(always)]
    fn ticket(self) -> u64 {
        self.0.draw_ticket(&self.0.region().header.tickets)
    }

    #[inline(always)]
    fn seat(self) -> u64 {
        self.0.seat()
    }

    fn has_died(self, seat: u64) -> bool {
        self.0.has_died(seat)
    }

    #[inline]
    fn idle_at(self, cell: Cell, slot: Slot) -> Ticks {
        let (region, first) = (self.0.region(), &self.0.config().first_rule);
        let (word, ring) = (cell.word(), region.table.ring(slot));
        if first.changeable_windows().is_none()
            || region.header.rules.changes() == 0
            || cell.epoch() == Epoch::PLAN
        {
            return first.idle_at(word, ring);
        }
        self.rule_of(cell.epoch()).map_or(Ticks::MAX, |rule| rule.idle_at(word, ring))
    }

    fn unveil(self, cell: Cell, slot: Slot) -> Option<Cell> {
        self.plain(cell, slot)
    }

    #[inline(always)]
    fn words_are_times(self) -> bool {
        self.0.cached_rule().words_are_times
    }
}
