//! Several limits on one request, all or none.

use std::array::from_fn;
use std::sync::Arc;

use super::buckets::try_buckets;
use super::charge::{Extras, charge_all};
use super::members::{IntoLimits, Member};
use super::order::require_joinable;
use super::{Blocks, Claim, JointReceipt, Judged, Order, Receipt, Ticket};
use crate::decision::ranking::combined;
use crate::platform::hint::unlikely;
use crate::setup::Capability;
use crate::{Decision, Error, Key, Limiter};

/// Up to eight limits that a request must pass together. If one denies it, none is charged.
///
/// A denial is that of the limit with the longest wait, and
/// [`refused_by`](Decision::refused_by) gives its index. An admission has the figures of the limit
/// with the least remaining, and the longest delay. A budget that is named twice is charged twice.
///
/// ```
/// use ratecell::{GlobalLimiter, Limiter, Limits, Quota};
///
/// let users = Limiter::builder(Quota::per_hour(10), 10_000).adjustable().build()?;
/// let companies = Limiter::builder(Quota::per_day(1), 100).adjustable().build()?;
/// let limits = Limits::new([users.clone(), companies])?;
/// assert!(limits.check_each([(&"ann", 1), (&"acme", 1)]).is_allowed());
/// assert_eq!(limits.check_each([(&"bob", 1), (&"acme", 1)]).refused_by(), Some(1));
///
/// // A limit without keys ignores the key that it is given.
/// let limits = Limits::new((users, GlobalLimiter::new(Quota::per_hour(1))?))?;
/// assert!(limits.check("ann").is_allowed());
/// assert_eq!(limits.check("bob").refused_by(), Some(1));
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Limits<const N: usize> {
    pub(crate) members: [Member; N],
    /// `None` if it depends on the keys, or one of the limits is blocks.
    order: Option<Order>,
}

type Claims<'a, const N: usize> = [Claim<&'a Arc<Limiter>>; N];

impl<const N: usize> Limits<N> {
    /// Joins an array of limiters or plans, or a tuple that may also have a
    /// [`GlobalLimiter`](crate::GlobalLimiter) or [`Blocks`] in it. Each can still be used alone.
    ///
    /// # Errors
    /// If there are none or more than eight, or a limiter is not
    /// [adjustable](crate::Builder::adjustable). Also if more than one is a sliding window log or
    /// blocks, whose charges cannot be undone.
    pub fn new(limits: impl IntoLimits<N>) -> Result<Self, Error> {
        let members = limits.into_members();
        let limiters = members.each_ref().map(|member| &*member.limiter);
        require_joinable(limiters.iter().map(|limiter| limiter.algorithm()))?;
        for limiter in limiters.iter().filter(|limiter| limiter.can(Capability::Refunds)) {
            limiter.require_adjustable("a check of several limits")?;
        }
        let is_final = |it: &&Member| it.blocks.is_some() || !it.limiter.can(Capability::Refunds);
        if members.iter().filter(is_final).count() > 1 {
            return Err(Error::new(
                "units from blocks cannot be undone, so they cannot share a request with a \
                 sliding-window-log or other blocks; join their limiter in their place",
            ));
        }
        let has_blocks = members.iter().any(|member| member.blocks.is_some());
        let order = Order::for_any_keys(&limiters).filter(|_| !has_blocks);
        Ok(Self { members, order })
    }

    /// Spends one unit of `key` in each.
    #[inline(always)]
    pub fn check(&self, key: impl Key) -> Decision {
        self.check_n(key, 1)
    }

    /// Spends `cost` units of `key` in each.
    #[inline(always)]
    pub fn check_n(&self, key: impl Key, cost: u64) -> Decision {
        self.check_claims(from_fn(
            #[inline(always)]
            |index| self.members[index].claim(&key, cost),
        ))
    }

    /// Spends in each limit the key and cost at its index.
    #[inline(always)]
    pub fn check_each(&self, requests: [(&dyn Key, u64); N]) -> Decision {
        self.check_claims(self.claims(requests))
    }

    /// [`check_each`](Self::check_each), with a receipt. Blocks give none, so the budget behind
    /// them is charged in their place.
    ///
    /// # Errors
    /// The decision, if it is a denial.
    pub fn charge(&self, requests: [(&dyn Key, u64); N]) -> Result<JointReceipt<N>, Decision> {
        let claims = self.claims(requests);
        let (is_admitted, judged) = self.charge_claims(&claims, None);
        if !is_admitted {
            return Err(combined(N, |index| judged[index].decision));
        }
        Ok(JointReceipt(from_fn(|index| {
            Receipt(Ticket::new(claims[index].owned(), judged[index]))
        })))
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
        let mut claims = self.claims(requests);
        self.order_of(&claims).merge(&mut claims);
        self.conclude(from_fn(|index| match &self.members[index].blocks {
            Some(blocks) => blocks.peek_n(claims[index].cost),
            None => claims[index].peek(),
        }))
    }

    #[inline(always)]
    pub(crate) fn claims(&self, requests: [(&dyn Key, u64); N]) -> Claims<'_, N> {
        from_fn(
            #[inline(always)]
            |index| self.members[index].claim(requests[index].0, requests[index].1),
        )
    }

    #[inline(always)]
    fn check_claims(&self, claims: Claims<'_, N>) -> Decision {
        if let Some(order) = &self.order
            && let Some(decision) = try_buckets(claims, order)
        {
            return decision;
        }
        unlikely();
        self.check_any(claims).copied()
    }

    #[inline(never)]
    fn check_any(&self, claims: Claims<'_, N>) -> Decision {
        self.conclude(self.charge_claims(&claims, self.blocks()).1.map(|judged| judged.decision))
    }

    fn charge_claims(
        &self,
        claims: &Claims<'_, N>,
        blocks: Option<(usize, &Blocks)>,
    ) -> (bool, [Judged; N]) {
        let order =
            blocks.iter().fold(self.order_of(claims), |it, (last, _)| it.ending_with(*last));
        let mut judged = [None; N];
        let is_admitted = charge_all(claims, &order, Extras { blocks, bans: None }, &mut judged);
        (is_admitted, judged.map(|judged| judged.expect("every claim was judged")))
    }

    fn order_of(&self, claims: &Claims<'_, N>) -> Order {
        self.order.unwrap_or_else(|| Order::of(claims))
    }

    fn blocks(&self) -> Option<(usize, &Blocks)> {
        self.members.iter().enumerate().find_map(|(index, it)| Some((index, it.blocks.as_ref()?)))
    }

    fn conclude(&self, mut decisions: [Decision; N]) -> Decision {
        // What is left of one thread's block says nothing of any budget, so another limit speaks.
        if let Some((index, _)) = self.blocks()
            && decisions.iter().all(Decision::is_allowed)
        {
            decisions[index] = decisions[(index + 1) % N];
        }
        combined(N, |index| decisions[index])
    }
}
