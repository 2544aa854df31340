//! Keeps a charge that may yet be undone from locking anybody out.
//!
//! A request of several limits charges one after another, and undoes its charges if a later limit
//! refuses. Meanwhile such a charge can deny another request of that key, which is no evidence
//! against the key. So the first request *raises a doubt* before its first swap and ends it after
//! its last, and a denial counts towards a lockout only if no doubt can have caused it:
//!
//! 1. The check reads the key's *stripe*, which counts the open doubts and the undone requests.
//! 2. It reads the key's cell, and denies.
//! 3. It reads the stripe again. The denial counts if no doubt is open, and nothing has been undone
//!    since step 1.
//!
//! If step 2 saw a doubtful charge, step 3 sees its doubt open or ended. If it ended in an undo, that
//! came after step 1, or step 2 would have seen the undo. Keys share stripes, so a denial that
//! overlaps another key's request can go uncounted too, which only puts a lockout off by one denial.

use crate::platform::sync::{AtomicU64, Ordering};
use crate::platform::words::{WORDS_APART, words};
use crate::time::Ticks;

/// As many as fit between two words of the region's header that lie [`WORDS_APART`].
const STRIPES: usize = if WORDS_APART > 1 { WORDS_APART - 1 } else { 1 };

words! {
    pub(crate) struct Doubts {
        stripes: [AtomicU64; STRIPES],
    }
}

/// The word of a stripe.
#[derive(Clone, Copy)]
struct Stripe {
    /// The beat in which `open` last rose from zero.
    since: u32,
    /// How many requests have been undone. It wraps.
    undone: u16,
    open: u16,
}

impl Stripe {
    fn unpack(word: u64) -> Self {
        Self { since: (word >> 32) as u32, undone: (word >> 16) as u16, open: word as u16 }
    }

    fn pack(self) -> u64 {
        u64::from(self.since) << 32 | u64::from(self.undone) << 16 | u64::from(self.open)
    }

    /// A process that is killed never ends its doubt, so doubts lapse after two or three beats.
    fn is_open(self, now: Ticks) -> bool {
        self.open > 0 && beat(now).abs_diff(self.since) <= 2
    }

    /// Whether a new doubt would have a whole beat before it lapses with the open ones.
    fn can_be_joined(self, now: Ticks) -> bool {
        self.open > 0 && beat(now).abs_diff(self.since) <= 1
    }
}

/// The time in steps of 1.07 s.
fn beat(time: Ticks) -> u32 {
    (time >> 33) as u32
}

/// Says that a charge to some key may yet be undone, until it is dropped.
pub(crate) struct Doubt<'a> {
    stripe: &'a AtomicU64,
    since: u32,
    pub(crate) has_undone: bool,
}

/// A key's stripe as a check found it, before it read the key's cell.
pub(crate) struct Watch<'a> {
    stripe: &'a AtomicU64,
    undone: u16,
}

impl Doubts {
    fn stripe(&self, tag: u64) -> &AtomicU64 {
        &self.stripes[(tag % STRIPES as u64) as usize]
    }

    pub(super) fn raise(&self, tag: u64, now: Ticks) -> Doubt<'_> {
        let raised = |word: u64| match Stripe::unpack(word) {
            stripe if stripe.can_be_joined(now) => {
                Stripe { open: stripe.open.saturating_add(1), ..stripe }
            }
            stripe => Stripe { since: beat(now), open: 1, ..stripe },
        };
        let stripe = self.stripe(tag);
        // Relaxed: the swap that charges the key's cell publishes it.
        let (Ok(before) | Err(before)) =
            stripe.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |it| Some(raised(it).pack()));
        Doubt { stripe, since: raised(before).since, has_undone: false }
    }

    pub(super) fn watch(&self, tag: u64) -> Watch<'_> {
        let stripe = self.stripe(tag);
        // Acquire: with the end of a doubt, so that the cell is then read without the undone charge.
        Watch { stripe, undone: Stripe::unpack(stripe.load(Ordering::Acquire)).undone }
    }
}

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        let ended = |word: u64| {
            let Stripe { since, undone, open } = Stripe::unpack(word);
            // A doubt that has lapsed is no longer among the open ones.
            let open = open.saturating_sub((since == self.since).into());
            Some(Stripe { since, undone: undone.wrapping_add(self.has_undone.into()), open }.pack())
        };
        // Release: with `Doubts::watch`.
        let _ = self.stripe.fetch_update(Ordering::Release, Ordering::Relaxed, ended);
    }
}

impl Watch<'_> {
    /// Whether a denial since the watch began may have come from a charge that is undone.
    pub(super) fn has_doubt(&self, now: Ticks) -> bool {
        // Relaxed: the load of the cell that denied the request orders it.
        let stripe = Stripe::unpack(self.stripe.load(Ordering::Relaxed));
        stripe.is_open(now) || stripe.undone != self.undone
    }
}

#[cfg(all(test, not(ratecell_loom)))]
mod tests {
    use super::*;

    const BEAT: Ticks = 1 << 33;

    #[test]
    fn the_doubt_of_a_process_that_died_lapses_and_spares_later_ones() {
        let doubts = Doubts { stripes: Default::default() };
        let stalled = doubts.raise(7, 10 * BEAT);
        assert!(doubts.watch(7).has_doubt(12 * BEAT));
        assert!(!doubts.watch(7).has_doubt(13 * BEAT));

        let later = doubts.raise(7, 13 * BEAT);
        drop(stalled);
        assert!(doubts.watch(7).has_doubt(13 * BEAT));
        drop(later);
        assert!(!doubts.watch(7).has_doubt(13 * BEAT));
    }

    #[test]
    fn a_doubt_that_joins_an_old_one_lasts_a_beat() {
        let doubts = Doubts { stripes: Default::default() };
        let _stalled = doubts.raise(7, 10 * BEAT);
        let _joined = doubts.raise(7, 12 * BEAT - 1);
        assert!(doubts.watch(7).has_doubt(13 * BEAT - 1));
    }
}
