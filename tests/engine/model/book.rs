//! The accounts of one limiter or plan, and the judging of its decisions.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use ratecell::{Decision, Outcome};

use super::Shape;
use super::account::{Account, Rule};

pub fn nanos(duration: Duration) -> i128 {
    duration.as_nanos() as i128
}

/// The least and the most that a key may owe. They are equal, and so every figure is exact, except
/// for a while after a step where the contract leaves a choice.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub least: Account,
    pub most: Account,
    /// Until then the key counts against capacity, whatever was refunded.
    pub held_until: i128,
    /// The reservations that nothing but other reservations has followed, the last in line last.
    pub line: Vec<usize>,
    /// At most so many units have been refunded, and the limiter has noted no turn after `latest_turn`.
    pub refunded: i128,
    pub latest_turn: i128,
    pub resets: usize,
}

/// A charge, with its key's entry just afterwards.
#[derive(Clone, Debug)]
pub struct Charge {
    pub at: i128,
    pub entry: Entry,
    changes: usize,
}

impl Entry {
    pub fn both(&mut self, change: impl Fn(&mut Account)) {
        change(&mut self.least);
        change(&mut self.most);
    }

    /// Arrears and a turn that is still to come share one end, which is the later of the two.
    fn share_end(&mut self, now: i128, changed_at: i128) {
        if now < self.latest_turn.min(self.most.arrears_lapse_at()) {
            self.most.keep_arrears_until(self.latest_turn, changed_at);
            self.latest_turn = self.most.arrears_lapse_at();
        }
    }
}

#[derive(Debug)]
pub struct Book {
    pub rule: Rule,
    pub entries: BTreeMap<u16, Entry>,
    changes: usize,
    changed_at: i128,
}

impl Book {
    pub fn new(rule: Rule) -> Book {
        Book { rule, entries: BTreeMap::new(), changes: 0, changed_at: 0 }
    }

    pub fn entry(&mut self, key: u16) -> &mut Entry {
        self.entries.entry(key).or_default()
    }

    pub fn balance(&self, key: u16, now: i128) -> RangeInclusive<i128> {
        let (rule, slack) = (&self.rule, self.rule.slack());
        match self.entries.get(&key) {
            Some(entry) => {
                entry.most.balance(rule, now - slack)..=entry.least.balance(rule, now + slack)
            }
            None => rule.burst..=rule.burst,
        }
    }

    pub fn is_exact(&self, key: u16) -> bool {
        self.rule.slack() == 0
            && self.entries.get(&key).is_none_or(|entry| entry.least == entry.most)
    }

    pub fn units_on_record(&self, key: u16) -> i128 {
        self.entries.get(&key).map_or(0, |entry| entry.most.units_on_record())
    }

    pub fn may_admit(&self, key: u16, now: i128, cost: i128) -> bool {
        cost == 0 || cost <= *self.balance(key, now).end()
    }

    pub fn must_admit(&self, key: u16, now: i128, cost: i128) -> bool {
        cost == 0 || cost <= *self.balance(key, now).start()
    }

    pub fn charge(&mut self, key: u16, now: i128, cost: i128) {
        if cost > 0 {
            let rule = self.rule;
            self.hold(key, now, cost);
            self.entry(key).both(|account| account.charge(&rule, now, cost));
        }
    }

    /// Notes a charge that takes up a slot even if it is undone.
    pub fn hold(&mut self, key: u16, now: i128, cost: i128) {
        let rule = self.rule;
        let entry = self.entry(key);
        let mut charged = entry.most.clone();
        charged.charge(&rule, now, cost);
        entry.held_until = entry.held_until.max(charged.paid_by(&rule));
        entry.line.clear();
    }

    /// A turn that is not after the latest is noted just after it, so that each can be told apart.
    pub fn note_turn(&mut self, key: u16, now: i128, turn: i128) {
        let (changed_at, entry) = (self.changed_at, self.entry(key));
        if turn > now {
            entry.latest_turn = turn.max(entry.latest_turn + 1);
            entry.share_end(now, changed_at);
        }
    }

    /// Describes the charge that was made last.
    pub fn last_charge(&mut self, key: u16, at: i128) -> Charge {
        Charge { at, entry: self.entry(key).clone(), changes: self.changes }
    }

    /// Gives back `units` of a charge of `cost`. Returns the least and the most whole units that
    /// this can have been.
    pub fn refund(
        &mut self,
        key: u16,
        now: i128,
        charge: &Charge,
        cost: i128,
        units: i128,
    ) -> RangeInclusive<i128> {
        let (rule, has_changed) = (self.rule, self.changes != charge.changes);
        let entry = self.entry(key);
        entry.line.clear();
        if entry.resets != charge.entry.resets {
            return 0..=0;
        }
        let slack = rule.slack() * rule.count;
        let until = rule.refilled(now.max(entry.latest_turn));
        let of_own_cost = cost * rule.period - (until - rule.refilled(charge.at)).max(0);
        let refunded_since = (entry.refunded - charge.entry.refunded) * rule.period;
        let of_whole_debt = charge.entry.least.full_at - until - refunded_since;
        let surely_unpaid = of_own_cost.max(of_whole_debt) - slack;
        let maybe_unpaid = charge.entry.most.full_at - rule.refilled(now) + slack;
        // A quota change leaves it open how much of a receipt is still good.
        let (sure_units, maybe_unpaid) =
            if has_changed { (0, i128::MAX) } else { (units, maybe_unpaid) };
        let least =
            entry.least.clone().refund(&rule, now, charge.at, sure_units, surely_unpaid) - slack;
        let most = entry.most.clone().refund(&rule, now, charge.at, units, maybe_unpaid) + slack;
        entry.least.refund(&rule, now, charge.at, units, maybe_unpaid);
        entry.most.refund(&rule, now, charge.at, sure_units, surely_unpaid);
        let most = units.min((most + rule.period - 1) / rule.period);
        entry.refunded += most;
        least.max(0) / rule.period..=most
    }

    pub fn change(&mut self, new: Rule, now: i128) {
        let old = std::mem::replace(&mut self.rule, new);
        if old == new {
            return;
        }
        self.changes += 1;
        self.changed_at = now;
        for entry in self.entries.values_mut() {
            let was_in_debt = entry.most.debt(&old, now - old.slack()) > 0;
            let had_arrears = now < entry.most.arrears_lapse_at();
            entry.least.carry_over(&old, &new, now, false);
            entry.most.carry_over(&old, &new, now, true);
            // A key that still has its slot gets a word of the new window, even if it owes nothing.
            if was_in_debt || had_arrears || now <= entry.held_until {
                let mut restated = entry.most.clone();
                restated.charge(&new, now, 0);
                entry.held_until = entry.held_until.max(restated.paid_by(&new));
            }
            entry.share_end(now, now);
            entry.held_until = entry.held_until.max(entry.most.arrears_lapse_at());
            entry.line.clear();
        }
    }

    /// `wait` must be the shortest after which the key has `units`.
    #[track_caller]
    pub fn assert_wait(&self, key: u16, now: i128, units: i128, wait: Duration, name: &str) {
        let then = now + nanos(wait);
        let state = (&self.rule, self.entries.get(&key));
        assert!(self.may_admit(key, then, units), "{name} {wait:?} is short at {now}: {state:?}");
        let is_long = then > now && self.must_admit(key, then - 1, units);
        assert!(!is_long, "{name} {wait:?} is long at {now}: {state:?}");
    }

    /// Judges the verdict on a request, before it is charged here.
    pub fn assert_verdict(&self, key: u16, now: i128, cost: i128, decision: Decision) {
        let state = (&self.rule, self.entries.get(&key), now, cost);
        assert_eq!(decision.retry_after().is_some(), decision.outcome() == Outcome::Limited);
        match decision.outcome() {
            Outcome::Allowed => {
                assert!(self.may_admit(key, now, cost), "over the limit: {state:?}")
            }
            Outcome::CostTooLarge => assert!(cost > self.rule.burst, "it could fit: {state:?}"),
            Outcome::Limited => {
                assert!(!self.must_admit(key, now, cost), "a false denial: {state:?}");
                self.assert_wait(key, now, cost, decision.retry_after().unwrap(), "retry_after");
            }
            other => panic!("{other:?}: {state:?}"),
        }
        if decision.is_allowed() && self.rule.shape == Shape::Leaky && cost > 0 {
            self.assert_wait(key, now, self.rule.burst, decision.delay(), "delay");
        } else if cost > 0 {
            assert_eq!(decision.delay(), Duration::ZERO, "{state:?}");
        }
    }

    /// Judges what a decision says of the key's balance, after it is charged here.
    pub fn assert_figures(&self, key: u16, now: i128, decision: Decision) {
        let (balance, burst) = (self.balance(key, now), self.rule.burst);
        let remaining = i128::from(decision.remaining());
        assert_eq!(i128::from(decision.limit()), burst);
        assert!(
            (*balance.start().max(&0)..=*balance.end().max(&0)).contains(&remaining),
            "{remaining} remain, not {balance:?}, at {now}: {:?}",
            (&self.rule, self.entries.get(&key)),
        );
        self.assert_wait(key, now, burst, decision.reset_after(), "reset_after");
        let next = burst.min(remaining + 1);
        self.assert_wait(key, now, next, decision.next_unit_after(), "next_unit_after");
    }
}
