//! Several limits on one request, all or nothing.
//!
//! All are peeked first, so an ordinary denial writes nothing and knows the longest wait. They are
//! then charged in an order that every thread agrees on, so two racing requests meet at the same
//! limit first. If one denies after all, the charges before it are undone.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Limiter;
use crate::time;
use crate::{Algorithm, Decision, Error, Key, Outcome};

pub(crate) const MAX_LIMITS: usize = 8;

/// Up to eight limiters that a request must pass together. If one denies it, none is charged.
///
/// A denial is that of the limit with the longest wait, and
/// [`refused_by`](Decision::refused_by) gives its index. An admission has the figures of the limit
/// with the least remaining, and the longest delay.
///
/// ```
/// use ratecell::{Limiter, Limits, Quota};
///
/// let users = Limiter::builder(Quota::per_hour(10), 10_000).adjustable().build()?;
/// let companies = Limiter::builder(Quota::per_day(1), 100).adjustable().build()?;
/// let limits = Limits::new([users, companies])?;
///
/// assert!(limits.check_each([(&"ann", 1), (&"acme", 1)]).is_allowed());
/// assert_eq!(limits.check_each([(&"bob", 1), (&"acme", 1)]).refused_by(), Some(1));
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Limits<const N: usize>(pub(super) [Limiter; N]);

impl<const N: usize> Limits<N> {
    /// Joins limiters or plans. They can still be used alone.
    ///
    /// # Errors
    /// If there are none or more than eight, one is not [adjustable](crate::Builder::adjustable),
    /// or more than one is a sliding window log.
    pub fn new(limiters: [Limiter; N]) -> Result<Self, Error> {
        validate(limiters.iter().map(Limiter::algorithm))?;
        for limiter in limiters.iter().filter(|limiter| limiter.rule.reversible().is_some()) {
            limiter.require_adjustable("a check of several limits")?;
        }
        Ok(Self(limiters))
    }

    /// Spends one unit of `key` in each.
    pub fn check(&self, key: impl Key) -> Decision {
        self.check_n(key, 1)
    }

    /// Spends `cost` units of `key` in each.
    pub fn check_n(&self, key: impl Key, cost: u64) -> Decision {
        self.check_each([(&key, cost); N])
    }

    /// Spends in each limiter the key and cost at its index.
    pub fn check_each(&self, requests: [(&dyn Key, u64); N]) -> Decision {
        check_all(&self.parts(requests), |_, _| {})
    }

    pub(super) fn parts<'a>(&'a self, requests: [(&'a dyn Key, u64); N]) -> [Part<'a>; N] {
        std::array::from_fn(|index| {
            let (key, cost) = requests[index];
            Part { limiter: &self.0[index], key, cost }
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub(crate) limiter: &'a Limiter,
    pub(crate) key: &'a dyn Key,
    pub(crate) cost: u64,
}

impl Part<'_> {
    pub(super) fn tag(&self) -> u64 {
        self.limiter.hasher.hash(self.key)
    }
}

pub(crate) fn validate(algorithms: impl IntoIterator<Item = Algorithm>) -> Result<(), Error> {
    let algorithms: Vec<Algorithm> = algorithms.into_iter().collect();
    if !(1..=MAX_LIMITS).contains(&algorithms.len()) {
        let count = algorithms.len();
        return Err(Error::new(format!(
            "a request has {count} limits; it may have from 1 to {MAX_LIMITS}"
        )));
    }
    if algorithms.iter().filter(|&&algorithm| algorithm == Algorithm::SlidingWindowLog).count() > 1
    {
        return Err(Error::new(
            "only one limit on a request can be a sliding-window-log, since a log's charge cannot be undone",
        ));
    }
    Ok(())
}

/// `parts` have passed [`validate`]. After a denial, `each` sees the others' uncharged balances.
pub(crate) fn check_all(parts: &[Part<'_>], mut each: impl FnMut(usize, Decision)) -> Decision {
    let (mut tags, mut decisions) = ([0; MAX_LIMITS], [None; MAX_LIMITS]);
    for (index, part) in parts.iter().enumerate() {
        tags[index] = part.tag();
        let peeked = part.limiter.peek_tag(tags[index], part.cost);
        decisions[index] = Some(part.limiter.count_if_denied(tags[index], peeked));
    }
    let decisions = &mut decisions[..parts.len()];
    if decisions.iter().flatten().all(Decision::is_allowed) {
        charge_all(parts, &tags, decisions);
    }
    decisions.iter().flatten().enumerate().for_each(|(index, decision)| each(index, *decision));
    combined(decisions.iter().flatten().copied())
}

fn charge_all(parts: &[Part<'_>], tags: &[u64], decisions: &mut [Option<Decision>]) {
    let mut order: [usize; MAX_LIMITS] = std::array::from_fn(|index| index);
    let order = &mut order[..parts.len()];
    // A log goes last, so that it never has to be undone.
    order.sort_unstable_by_key(|&index| {
        let Limiter { rule, shared, .. } = parts[index].limiter;
        (rule.reversible().is_none(), Arc::as_ptr(shared), tags[index])
    });
    let mut charged_at = [None; MAX_LIMITS];
    for (done, &index) in order.iter().enumerate() {
        let (decision, time) =
            parts[index].limiter.spend_unless_locked_out(tags[index], parts[index].cost);
        (decisions[index], charged_at[index]) = (Some(decision), time);
        if decision.is_allowed() {
            continue;
        }
        for &earlier in &order[..done] {
            let Part { limiter, cost, .. } = parts[earlier];
            if let (Some(time), Some(admission)) = (charged_at[earlier], decisions[earlier]) {
                limiter.undo(tags[earlier], cost, time, admission);
                decisions[earlier] = Some(limiter.look(tags[earlier], 0));
            }
        }
        return;
    }
}

/// The decision that stands for them all.
pub(crate) fn combined(decisions: impl Iterator<Item = Decision> + Clone) -> Decision {
    let denials = decisions.clone().enumerate().filter(|(_, decision)| !decision.is_allowed());
    let severity = |(_, denial): &(usize, Decision)| {
        Reverse((denial.outcome() == Outcome::CostTooLarge, denial.retry_after()))
    };
    if let Some((index, denial)) = denials.min_by_key(severity) {
        let began_lockout = decisions.clone().any(|decision| decision.began_lockout());
        return if began_lockout { denial.beginning_lockout() } else { denial }
            .with_refused_by(index);
    }
    let delay = decisions.clone().map(|decision| decision.delay()).max().unwrap_or_default();
    let tightest = decisions.min_by_key(Decision::remaining).expect("there is at least one limit");
    tightest.with_delay(time::ticks(delay))
}
