//! Many checks at once, so that their cache misses overlap and they share a reading of the clock.
//!
//! An early reading may admit, but it may deny only a word that was read before it. So at the first
//! key that is not simply admitted, a chunk of buckets reads its later cells, and then the clock again.

use super::algorithm::{Bucket, Meter, Rule, State};
use super::table::{Cell, Found, Ring};
use super::{Engine, Host};
use crate::hint::unlikely;
use crate::time::Ticks;
use crate::{Decision, Outcome};

/// Keys hashed and prefetched ahead of their decisions.
pub(crate) const CHUNK: usize = 64;

impl<H: Host> Engine<'_, H> {
    #[inline(always)]
    pub(crate) fn prefetch(self, tag: u64) {
        self.0.region().table.prefetch_home(tag);
    }

    /// Decides up to [`CHUNK`] tags with their costs, in order.
    #[inline(always)]
    pub(crate) fn check_chunk(
        self,
        requests: &[(u64, impl Into<u64> + Copy)],
        mut each: impl FnMut(Decision),
    ) {
        let cached = self.0.cached_rule();
        if cached.whole_bucket_until > 0 {
            self.check_chunk_of(cached.whole_bucket.in_whole_ticks(), requests, each);
        } else if let Rule::Bucket(bucket) = cached.rule {
            self.check_chunk_of(bucket, requests, each);
        } else {
            let now = Some(self.0.loose_now());
            for &(tag, cost) in requests {
                each(self.check_by_call(tag, cost.into(), now));
            }
        }
    }

    #[inline(always)]
    fn check_chunk_of(
        self,
        bucket: Bucket,
        requests: &[(u64, impl Into<u64> + Copy)],
        mut each: impl FnMut(Decision),
    ) {
        let (table, epoch) = (&self.0.region().table, self.0.cached_rule().epoch);
        let (mut now, mut read_earlier) = (self.0.loose_now(), None::<[Cell; CHUNK]>);
        for (index, &(tag, cost)) in requests.iter().enumerate() {
            let cost = cost.into();
            if let Some(Found { cell, seen, .. }) = table.likely_at_home(tag)
                && bucket.can_hold(cost)
                && self.may_take_usual_path()
            {
                let state = State { word: seen.unchecked_word_in(epoch), ring: Ring::EMPTY, now };
                let was_read_before_now =
                    || read_earlier.as_ref().is_some_and(|cells| cells[index % CHUNK] == seen);
                match bucket.charge(state, cost) {
                    Some((next, balance)) if cell.replace(seen, Cell::live(epoch, next)) => {
                        let delay = bucket.delay(state);
                        each(Decision::new(Outcome::Allowed, cost, balance).with_delay(delay));
                        continue;
                    }
                    None if was_read_before_now()
                        && bucket.denies_despite_clock_slack(state, cost) =>
                    {
                        each(Decision::new(Outcome::Limited, cost, bucket.balance(state, cost)));
                        continue;
                    }
                    _ => {}
                }
            }
            unlikely();
            // `each` may move a manual clock, which costs nothing to read again.
            if read_earlier.is_none() && !self.0.can_step_back() {
                read_earlier = Some(self.read_ahead(requests, index));
                now = self.0.loose_now();
            }
            each(self.check_by_call(tag, cost, Some(now)));
        }
    }

    /// The cells of the keys at home, from `first` on. For the others, it starts to load their groups.
    #[inline(never)]
    fn read_ahead<C>(self, requests: &[(u64, C)], first: usize) -> [Cell; CHUNK] {
        let (table, mut cells) = (&self.0.region().table, [Cell::VACANT; CHUNK]);
        for (seen, &(tag, _)) in cells[first..].iter_mut().zip(&requests[first..]) {
            match table.likely_at_home(tag) {
                Some(found) => *seen = found.seen,
                None => table.prefetch_groups(tag),
            }
        }
        cells
    }

    #[inline(never)]
    fn check_by_call(self, tag: u64, cost: u64, early: Option<Ticks>) -> Decision {
        self.check(tag, cost, early)
    }
}
