//! Which of several limits' decisions answers the request.

use super::{Decision, Outcome};
use crate::time::nanos;

impl Decision {
    /// A denial that no wait would end is worst for the client, then the denial with the longest wait,
    /// whatever its reason. After that comes the budget with the least left, and then the one that
    /// is whole again last.
    #[inline(always)]
    fn is_worse_than(&self, other: &Self) -> bool {
        if self.is_allowed() != other.is_allowed() {
            return other.is_allowed();
        }
        // Each figure may take a division, so it is only worked out if those before it are equal.
        if !self.is_allowed() {
            let [own, others] = [self.severity(), other.severity()];
            if own != others {
                return own > others;
            }
        }
        let [own, others] = [self.balance.remaining(), other.balance.remaining()];
        if own != others {
            return own < others;
        }
        nanos(self.balance.reset_after()) > nanos(other.balance.reset_after())
    }

    /// Of a denial: whether no wait would help, and its wait.
    #[inline(always)]
    fn severity(&self) -> (bool, Option<u64>) {
        (
            matches!(self.outcome, Outcome::CostTooLarge | Outcome::ClockOutOfRange),
            self.wait().map(nanos),
        )
    }
}

/// Of decisions with their indices, the one that is worst for the client; of equals, the first.
#[inline]
pub(crate) fn binding<'a>(
    decisions: impl Iterator<Item = (usize, &'a Decision)>,
) -> Option<(usize, &'a Decision)> {
    decisions.reduce(|worst, next| if next.1.is_worse_than(worst.1) { next } else { worst })
}

/// The decision that stands for those of a request's limits, of which there is at least one.
#[inline]
pub(crate) fn combined<'a>(decisions: impl Iterator<Item = &'a Decision> + Clone) -> Decision {
    let (index, worst) = binding(decisions.clone().enumerate()).expect("a request has a limit");
    Worst::of(index, decisions.fold(*worst, Decision::together_with)).decision()
}

/// [`combined`] for decisions that come one by one, and need never be in memory.
#[derive(Clone, Copy)]
pub(crate) struct Worst {
    index: usize,
    decision: Decision,
}

impl Worst {
    #[inline(always)]
    pub(crate) fn of(index: usize, decision: Decision) -> Self {
        Self { index, decision }
    }

    #[inline(always)]
    pub(crate) fn or(self, other: Self) -> Self {
        let [first, second] = if self.index < other.index { [self, other] } else { [other, self] };
        let is_second = second.decision.is_worse_than(&first.decision);
        let [worse, better] = if is_second { [second, first] } else { [first, second] };
        Self::of(worse.index, worse.decision.together_with(&better.decision))
    }

    /// An admission has the longest of the delays. A denial has none, and names its limit.
    #[inline(always)]
    pub(crate) fn decision(self) -> Decision {
        let Self { index, decision } = self;
        if decision.is_allowed() { decision } else { decision.with_delay(0).with_refused_by(index) }
    }
}
