//! A limiter's own rule, which can change while checks run.
//!
//! There are two banks, and each live cell's epoch names the one that it was written under. A change
//! fills the idle bank, makes it current, and converts every cell before the next change may begin.
//! So a bank is only rewritten when no cell names it. A reader that finds one being rewritten holds
//! an outdated cell, and reads the cell again instead of waiting.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::Quota;
use crate::algorithm::Rule;
use crate::sync::{AtomicU64, Ordering, fence};
use crate::table::Epoch;

pub(super) struct Rules {
    changes: AtomicU64,
    first_rule: Rule,
    first_quota: Quota,
    banks: [Bank; 2],
    /// Taken by changes, never by checks.
    changing: Mutex<()>,
}

/// A sequence lock.
#[derive(Default)]
struct Bank {
    /// Odd while the bank is being written.
    sequence: AtomicU64,
    terms: [AtomicU64; 7],
    quota: [AtomicU64; 3],
}

impl Bank {
    #[inline(always)]
    fn read<const N: usize>(&self, words: &[AtomicU64; N]) -> Option<[u64; N]> {
        // Acquire: with the last store in `write`.
        let sequence = self.sequence.load(Ordering::Acquire);
        // Relaxed: the sequence vouches for them.
        let words = std::array::from_fn(|index| words[index].load(Ordering::Relaxed));
        // With the fence in `write`: having seen a new word, the load below sees a new sequence.
        fence(Ordering::Acquire);
        (sequence.is_multiple_of(2) && self.sequence.load(Ordering::Relaxed) == sequence)
            .then_some(words)
    }

    fn write(&self, quota: Quota, rule: &Rule) {
        let quota = [quota.count(), quota.period().as_nanos() as u64, quota.burst_size()];
        // Release: a reader turned away by this also sees that its cell has been converted.
        self.sequence.fetch_add(1, Ordering::Release);
        // With the fence in `read`.
        fence(Ordering::Release);
        for (word, value) in self.terms.iter().zip(rule.terms()).chain(self.quota.iter().zip(quota))
        {
            // Relaxed: the sequence vouches for them.
            word.store(value, Ordering::Relaxed);
        }
        // Release: with the first load in `read`.
        self.sequence.fetch_add(1, Ordering::Release);
    }
}

/// The right to change the rule. Hold it until every cell is converted.
pub(super) struct Change<'a> {
    rules: &'a Rules,
    _turn: MutexGuard<'a, ()>,
}

impl Rules {
    pub(super) fn new(first_quota: Quota, first_rule: Rule) -> Self {
        let banks: [Bank; 2] = Default::default();
        banks.iter().for_each(|bank| bank.write(first_quota, &first_rule));
        Self {
            changes: AtomicU64::new(0),
            first_rule,
            first_quota,
            banks,
            changing: Mutex::new(()),
        }
    }

    #[inline(always)]
    pub(super) fn changes(&self) -> u64 {
        // Acquire: with `Change::publish`, which brings the bank.
        self.changes.load(Ordering::Acquire)
    }

    #[inline(always)]
    pub(super) fn first_rule(&self) -> &Rule {
        &self.first_rule
    }

    pub(super) fn first_quota(&self) -> Quota {
        self.first_quota
    }

    /// `None` if no cell has that epoch any more.
    #[inline]
    pub(super) fn rule_of(&self, epoch: Epoch) -> Option<Rule> {
        let bank = &self.banks[epoch.parity()];
        bank.read(&bank.terms).map(|terms| self.first_rule.with_terms(terms))
    }

    pub(super) fn current_rule(&self) -> Rule {
        loop {
            if let Some(rule) = self.rule_of(Epoch::after(self.changes())) {
                return rule;
            }
        }
    }

    pub(super) fn current_quota(&self) -> Quota {
        loop {
            let bank = &self.banks[Epoch::after(self.changes()).parity()];
            if let Some([count, nanos, burst]) = bank.read(&bank.quota) {
                return Quota::new(count, Duration::from_nanos(nanos)).burst(burst);
            }
        }
    }

    pub(super) fn begin_change(&self) -> Change<'_> {
        Change { rules: self, _turn: self.changing.lock().unwrap_or_else(PoisonError::into_inner) }
    }
}

impl Change<'_> {
    /// Makes `rule` current, and returns the old epoch and the new.
    pub(super) fn publish(&self, quota: Quota, rule: &Rule) -> (Epoch, Epoch) {
        let Rules { changes, banks, .. } = self.rules;
        let (old, new) =
            (Epoch::after(self.rules.changes()), Epoch::after(self.rules.changes() + 1));
        banks[new.parity()].write(quota, rule);
        // Release: with `Rules::changes`.
        changes.fetch_add(1, Ordering::Release);
        // With the fence in `Table::settle`. Either a new key's thread sees this change, or the
        // sweep that follows sees its pending cell.
        fence(Ordering::SeqCst);
        (old, new)
    }
}
