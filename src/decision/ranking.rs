//! Which of several limits' decisions answers the request.

use super::{Decision, Outcome};
use crate::time::nanos;

impl Decision {
    /// A cost that can never fit is worst for the client, then the denial with the longest wait,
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

    /// Of a denial: whether its cost can never fit, and its wait.
    #[inline(always)]
    fn severity(&self) -> (bool, Option<u64>) {
        (self.outcome == Outcome::CostTooLarge, self.wait().map(nanos))
    }
}

/// Of decisions with their indices, the one that is worst for the client; of equals, the first.
#[cfg(feature = "policy")]
#[inline]
pub(crate) fn binding<'a>(
    decisions: impl Iterator<Item = (usize, &'a Decision)>,
) -> Option<(usize, &'a Decision)> {
    decisions.reduce(|worst, next| if next.1.is_worse_than(worst.1) { next } else { worst })
}

/// The decision that stands for those of `count` limits, which is at least one. A denial names its
/// limit's index, and an admission has the longest delay.
#[inline(always)]
pub(crate) fn combined(count: usize, decision_of: impl Fn(usize) -> Decision) -> Decision {
    let (mut worst, mut worst_index) = (decision_of(0), 0);
    for index in 1..count {
        let next = decision_of(index);
        if next.is_worse_than(&worst) {
            (worst, worst_index) = (next.together_with(&worst), index);
        } else {
            worst = worst.together_with(&next);
        }
    }
    if worst.is_allowed() { worst } else { worst.with_delay(0).with_refused_by(worst_index) }
}
