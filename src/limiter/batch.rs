//! Many checks in one call, so that their cache misses overlap.

use super::Limiter;
use super::quick::Given;
use crate::algorithm::Rule;
use crate::{Decision, Key};

/// Keys hashed and prefetched ahead of their decisions.
const CHUNK: usize = 64;

impl Limiter {
    /// Checks each key in order, and passes its index and decision to `each`.
    ///
    /// On a table too large for the CPU's caches this is several times as fast as single checks. Up
    /// to 64 keys are taken from `keys` at a time, and share a reading of the clock as in
    /// [`check_at`](Self::check_at).
    ///
    /// ```
    /// # let limiter = ratecell::Limiter::new(ratecell::Quota::per_hour(1), 100)?;
    /// let mut passed = [false; 3];
    /// limiter.check_batch([7, 8, 7], |index, decision| passed[index] = decision.is_allowed());
    /// assert_eq!(passed, [true, true, false]);
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    #[inline]
    pub fn check_batch<K: Key>(
        &self,
        keys: impl IntoIterator<Item = K>,
        each: impl FnMut(usize, Decision),
    ) {
        self.check_batch_n(keys.into_iter().map(|key| (key, 1)), each);
    }

    /// [`check_batch`](Self::check_batch) with a cost for each key.
    #[inline]
    pub fn check_batch_n<K: Key>(
        &self,
        requests: impl IntoIterator<Item = (K, u64)>,
        mut each: impl FnMut(usize, Decision),
    ) {
        let (mut requests, mut chunk) = (requests.into_iter(), [(0, 0); CHUNK]);
        for first in (0..).step_by(CHUNK) {
            let mut length = 0;
            for (place, (key, cost)) in chunk.iter_mut().zip(&mut requests) {
                *place = (self.hasher.hash(&key), cost);
                self.shared.table.prefetch_home(place.0);
                length += 1;
            }
            if length == 0 {
                return;
            }
            let now = self.shared.timeline.loose_now();
            let requests = (first..).zip(&chunk[..length]);
            // In a loop of its own, the default algorithm builds only what `each` reads of a decision.
            if let Rule::Bucket(_) = self.rule {
                for (index, &(tag, cost)) in requests {
                    each(index, self.check_tag(tag, cost, Given(now)));
                }
            } else {
                for (index, &(tag, cost)) in requests {
                    each(index, self.check_out_of_line(tag, cost, Given(now)));
                }
            }
            if length < CHUNK {
                return;
            }
        }
    }

    #[inline(never)]
    fn check_out_of_line(&self, tag: u64, cost: u64, given: Given) -> Decision {
        self.check_tag(tag, cost, given)
    }
}
