//! Several limits on one request, all or none.

use alloc::sync::Arc;
use core::array::from_fn;

use super::attempt::{Dates, Sorted, Stored, attempt, finish_after_a_race, unrolled};
use super::charge::{Extras, charge_all};
use super::members::{IntoLimits, Member};
use super::order::require_joinable;
use super::{Blocks, Claim, JointReceipt, Order, Receipt, Ticket};
use crate::clock::CounterReading;
use crate::decision::ranking::combined;
use crate::platform::hint::unlikely;
use crate::setup::Capability;
use crate::{Decision, Error, Key, Limiter, Timestamp};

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
    /// `None` if it depends on the keys.
    order: Option<Order>,
    /// Set if a check can begin with an [`attempt`]: the order is fixed, and no limit has a ring,
    /// blocks or permits.
    sorted: Option<[Sorted; N]>,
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
        let order = Order::for_any_keys(&limiters);
        let is_word = |Member { limiter, blocks, .. }: &Member| {
            let rule = &limiter.cached.rule;
            blocks.is_none() && rule.ring_words() == 0 && !rule.has_permits()
        };
        let sorted = order.filter(|_| members.iter().all(is_word)).map(|order| {
            from_fn(|position| {
                let index = order.index_at(position);
                let Member { limiter, keying, .. } = &members[index];
                Sorted { limiter: Limiter::clone(limiter), keying: *keying, index }
            })
        });
        Ok(Self { members, order, sorted })
    }

    /// Spends one unit of `key` in each. A [permit](crate::Quota::at_once) must be free, but only
    /// [`charge`](Self::charge) takes it.
    #[inline(always)]
    pub fn check(&self, key: impl Key) -> Decision {
        self.check_n(key, 1)
    }

    /// Spends `cost` units of `key` in each.
    #[inline(always)]
    pub fn check_n(&self, key: impl Key, cost: u64) -> Decision {
        self.check_key(&key, cost, None)
    }

    /// Spends in each limit the key and cost at its index.
    #[inline(always)]
    pub fn check_each(&self, requests: [(&dyn Key, u64); N]) -> Decision {
        self.check_keys(requests, None)
    }

    /// [`check_n`](Self::check_n) as of the request's own time, as in [`Limiter::check_at`].
    #[inline(always)]
    pub fn check_at(&self, key: impl Key, cost: u64, time: impl Timestamp) -> Decision {
        self.check_key(&key, cost, self.dates(time))
    }

    /// [`check_each`](Self::check_each) as of the request's own time, as in [`Limiter::check_at`].
    /// Blocks take no notice of that time, since their units were charged beforehand.
    #[inline(always)]
    pub fn check_each_at(&self, requests: [(&dyn Key, u64); N], time: impl Timestamp) -> Decision {
        self.check_keys(requests, self.dates(time))
    }

    /// [`check_each`](Self::check_each), with a receipt. Blocks give none, so the budget behind
    /// them is charged in their place.
    ///
    /// # Errors
    /// The decision, if it is a denial.
    pub fn charge(&self, requests: [(&dyn Key, u64); N]) -> Result<JointReceipt<N>, Decision> {
        let (claims, mut judged) = (self.claims(requests).map(Claim::into_estimate), [None; N]);
        if !charge_all(&claims, &self.order_of(&claims), Extras::default(), &mut judged) {
            return Err(combined(judged.iter().flatten().map(|judged| &judged.decision)));
        }
        Ok(JointReceipt(from_fn(|index| {
            Receipt(Ticket::new(claims[index].owned(), judged[index].expect("it was charged")))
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
        self.conclude(self.peek_merged(&claims).each_ref())
    }

    fn peek_merged(&self, claims: &Claims<'_, N>) -> [Decision; N] {
        from_fn(|index| match &self.members[index].blocks {
            Some(blocks) => blocks.peek_n(claims[index].cost),
            None => claims[index].peek(),
        })
    }

    #[inline(always)]
    pub(crate) fn claims(&self, requests: [(&dyn Key, u64); N]) -> Claims<'_, N> {
        let mut claims = [Claim { limiter: &self.members[0].limiter, tag: 0, cost: 0 }; N];
        unrolled!(for index in 0..N => {
            claims[index] = self.members[index].claim(requests[index].0, requests[index].1);
        });
        claims
    }

    #[inline(always)]
    fn dates(&self, time: impl Timestamp) -> Dates<N> {
        let (stamp, mut reading, mut dates) =
            (time.into_stamp(), CounterReading::default(), [0; N]);
        unrolled!(for index in 0..N => {
            dates[index] = self.members[index].limiter.shared.timeline.date(stamp, &mut reading);
        });
        Some(dates)
    }

    #[inline(always)]
    fn check_key(&self, key: &impl Key, cost: u64, dates: Dates<N>) -> Decision {
        self.check_claims(
            #[inline(always)]
            |limit| (limit.keying.tag(&limit.limiter, key), cost),
            #[inline(always)]
            || self.claims([(key, cost); N]),
            dates,
        )
    }

    #[inline(always)]
    fn check_keys(&self, requests: [(&dyn Key, u64); N], dates: Dates<N>) -> Decision {
        // Hashed first, while the compiler still knows each key's type.
        let claims = self.claims(requests);
        self.check_claims(
            #[inline(always)]
            |limit| asked_of(&claims, limit),
            #[inline(always)]
            || claims,
            dates,
        )
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn check_claims<'a>(
        &'a self,
        asked_of: impl Fn(&Sorted) -> (u64, u64),
        claims: impl FnOnce() -> Claims<'a, N>,
        dates: Dates<N>,
    ) -> Decision {
        let stored = match &self.sorted {
            Some(sorted) => match attempt::<N, true>(sorted, asked_of, dates) {
                Ok(decision) => return decision,
                Err(stored) => stored,
            },
            None => [None; N],
        };
        unlikely();
        self.check_any(claims(), stored, dates).copied()
    }

    #[inline(never)]
    fn check_any<'a>(
        &'a self,
        claims: Claims<'a, N>,
        mut stored: Stored<'a, N>,
        dates: Dates<N>,
    ) -> Decision {
        if let (None, Some(sorted)) = (&stored[0], &self.sorted) {
            match attempt::<N, false>(sorted, |limit| asked_of(&claims, limit), dates) {
                Ok(decision) => return decision,
                Err(steps) => stored = steps,
            }
        }
        if stored[0].is_some() {
            return finish_after_a_race(claims, &self.order_of(&claims), &stored, dates);
        }
        self.check_in_order(claims, dates)
    }

    #[inline(never)]
    fn check_in_order(&self, mut claims: Claims<'_, N>, dates: Dates<N>) -> Decision {
        if !claims.iter().any(|claim| claim.limiter.can(Capability::Permits)) {
            return self.conclude(self.charge_each(claims, dates).each_ref());
        }
        // A check returns nothing that could give a permit back, so it only looks whether one is free.
        self.order_of(&claims).merge(&mut claims);
        let looks = claims.map(|it| it.limiter.can(Capability::Permits).then(|| it.check()));
        let rates =
            from_fn(|at| Claim { cost: looks[at].map_or(claims[at].cost, |_| 0), ..claims[at] });
        let decisions = match looks.iter().flatten().all(Decision::is_allowed) {
            true => self.charge_each(rates, dates),
            false => self.peek_merged(&rates),
        };
        self.conclude(from_fn(|at| looks[at].as_ref().unwrap_or(&decisions[at])))
    }

    fn charge_each(&self, claims: Claims<'_, N>, dates: Dates<N>) -> [Decision; N] {
        let (blocks, mut judged) = (self.blocks(), [None; N]);
        let mut order = self.order_of(&claims);
        if let Some((last, _)) = blocks {
            order = order.ending_with(last);
        }
        let dates = dates.as_ref().map(|dates| &dates[..]);
        charge_all(&claims, &order, Extras { blocks, bans: None, dates }, &mut judged);
        judged.map(|it| it.expect("it was judged").decision)
    }

    #[inline]
    fn order_of(&self, claims: &Claims<'_, N>) -> Order {
        self.order.unwrap_or_else(|| Order::of(claims))
    }

    fn blocks(&self) -> Option<(usize, &Blocks)> {
        self.members.iter().enumerate().find_map(|(index, it)| Some((index, it.blocks.as_ref()?)))
    }

    #[inline]
    fn conclude(&self, mut decisions: [&Decision; N]) -> Decision {
        // What is left of one thread's block says nothing of any budget, so another limit speaks.
        if let Some((index, _)) = self.blocks()
            && decisions.iter().all(|decision| decision.is_allowed())
        {
            decisions[index] = decisions[(index + 1) % N];
        }
        combined(decisions.into_iter())
    }
}

#[inline(always)]
fn asked_of<const N: usize>(claims: &Claims<'_, N>, limit: &Sorted) -> (u64, u64) {
    // The remainder changes nothing, and spares a bounds check.
    let Claim { tag, cost, .. } = claims[limit.index % N];
    (tag, cost)
}
