//! Several limits on one request, all or nothing.
//!
//! All are peeked first, so an ordinary denial writes nothing and knows the longest wait. They are
//! then charged in an order that every thread and process agrees on, so two racing requests meet at
//! the same limit first. If one denies after all, the charges before it are undone.

use super::Charge;
use super::ranking::combined;
use crate::Limiter;
use crate::engine::Snapshot;
use crate::engine::algorithm::{Rule, with_meter};
use crate::{Algorithm, Decision, Error, Key};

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
pub struct Limits<const N: usize>(pub(crate) [Limiter; N]);

impl<const N: usize> Limits<N> {
    /// Joins limiters or plans. They can still be used alone.
    ///
    /// # Errors
    /// If there are none or more than eight, one is not [adjustable](crate::Builder::adjustable),
    /// or more than one is a sliding window log.
    pub fn new(limiters: [Limiter; N]) -> Result<Self, Error> {
        if !(1..=MAX_LIMITS).contains(&N) {
            return Err(Error::new(format!(
                "a request has {N} limits; it may have from 1 to {MAX_LIMITS}"
            )));
        }
        if limiters.iter().filter(|it| it.algorithm() == Algorithm::SlidingWindowLog).count() > 1 {
            return Err(Error::new(
                "only one limit on a request can be a sliding-window-log, since a log's charge cannot be undone",
            ));
        }
        for limiter in limiters.iter().filter(|limiter| limiter.cached.rule.reversible().is_some())
        {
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
    #[inline]
    pub fn check_each(&self, requests: [(&dyn Key, u64); N]) -> Decision {
        decide_all::<N>(&self.parts(requests), |_, _, _| {})
    }

    /// What [`check`](Self::check) would answer. Nothing is spent.
    pub fn peek(&self, key: impl Key) -> Decision {
        self.peek_n(key, 1)
    }

    /// What [`check_n`](Self::check_n) would answer.
    pub fn peek_n(&self, key: impl Key, cost: u64) -> Decision {
        self.peek_each([(&key, cost); N])
    }

    /// What [`check_each`](Self::check_each) would answer.
    pub fn peek_each(&self, requests: [(&dyn Key, u64); N]) -> Decision {
        let parts = self.parts(requests).map(|part| (part, part.tag()));
        let decisions: [Decision; N] = std::array::from_fn(|index| {
            let (Part { limiter, .. }, tag) = parts[index];
            // A budget that is named twice must hold the sum.
            let same = parts[..=index].iter().filter(|(other, other_tag)| {
                *other_tag == tag && other.limiter.shares_table_with(limiter)
            });
            limiter.peek_tag(tag, same.map(|(part, _)| part.cost).fold(0, u64::saturating_add))
        });
        combined(decisions.into_iter())
    }

    pub(crate) fn parts<'a>(&'a self, requests: [(&'a dyn Key, u64); N]) -> [Part<'a>; N] {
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
    #[inline(always)]
    pub(crate) fn tag(&self) -> u64 {
        self.limiter.hasher.hash(self.key)
    }
}

/// `parts` would pass [`Limits::new`]. After a denial, `each` sees the others' uncharged balances.
#[cfg(feature = "policy")]
pub(crate) fn check_all(parts: &[Part<'_>], mut each: impl FnMut(usize, Decision)) -> Decision {
    decide_all::<MAX_LIMITS>(parts, |index, decision, _| each(index, decision))
}

/// If the request is admitted, `each` also gets the part's tag and what a refund needs.
#[inline(always)]
pub(super) fn decide_all<const MOST: usize>(
    parts: &[Part<'_>],
    mut each: impl FnMut(usize, Decision, Option<(u64, Option<Charge>)>),
) -> Decision {
    // A constant would be copied whole, though only the tags of its options matter.
    let mut progress: [Progress<'_>; MOST] = std::array::from_fn(|_| Progress::default());
    let progress = &mut progress[..parts.len()];
    for (it, part) in progress.iter_mut().zip(parts) {
        it.tag = part.tag();
        it.planned = part.limiter.engine().quick_peek(it.tag, part.cost);
    }
    let mut is_admitted = true;
    if progress.iter().any(|it| it.planned.is_none()) {
        for (it, part) in progress.iter_mut().zip(parts) {
            let peeked = it.decision.insert(part.limiter.peek_tag(it.tag, part.cost));
            part.limiter.engine().count_if_denied(it.tag, peeked);
            is_admitted &= peeked.is_allowed();
        }
    }
    is_admitted = is_admitted && charge_all(parts, progress);
    for (index, (it, part)) in progress.iter_mut().zip(parts).enumerate() {
        let decision = it.decision.get_or_insert_with(|| part.limiter.peek_tag(it.tag, 0));
        each(index, *decision, is_admitted.then_some((it.tag, it.charge)));
    }
    combined(progress.iter().filter_map(|it| it.decision.as_ref()))
}

/// How far one part of a request has come.
#[derive(Default)]
struct Progress<'a> {
    tag: u64,
    /// What a quick peek read, and the word that would charge it.
    planned: Option<(Snapshot<'a>, u64)>,
    decision: Option<Decision>,
    charge: Option<Charge>,
}

/// Returns whether all were charged.
#[inline(always)]
fn charge_all(parts: &[Part<'_>], progress: &mut [Progress<'_>]) -> bool {
    let mut order: [usize; MAX_LIMITS] = std::array::from_fn(|index| index);
    let order = &mut order[..parts.len()];
    // A log goes last, so that it never has to be undone.
    let rank = |&index: &usize| {
        let Limiter { cached, shared, .. } = parts[index].limiter;
        (matches!(cached.rule, Rule::Log(_)), shared.storage.rank(), progress[index].tag)
    };
    order.sort_unstable_by_key(rank);
    for (done, &index) in order.iter().enumerate() {
        let (Part { limiter, cost, .. }, it) = (parts[index], &mut progress[index]);
        if let Some((snapshot, next)) = &it.planned {
            it.charge = Some(limiter.charge_to_be(snapshot, snapshot.state.now, *next));
            // Each arm writes in place, since a decision is slow to copy.
            with_meter!(&limiter.cached.rule, |meter| {
                if let Some(decision) = snapshot.admit(meter, cost, *next) {
                    it.decision = Some(decision);
                    continue;
                }
            });
        }
        let (decision, charge) = limiter.check_refundably(it.tag, cost);
        (it.decision, it.charge) = (Some(decision), charge);
        if decision.is_allowed() {
            continue;
        }
        for &earlier in &order[..done] {
            let (Part { limiter, cost, .. }, it) = (parts[earlier], &mut progress[earlier]);
            if let Some(charge) = &it.charge {
                limiter.refund(it.tag, charge, cost, cost);
                it.decision = None;
            }
        }
        return false;
    }
    true
}
