//! Copies a key's state into another table exactly, with each unit's time, where the two count alike.

use super::meter::State;
use super::windows::low_bits;
use super::{Counter, Fixed, Rule, SubBuckets};
use crate::engine::table::Ring;
use crate::time::{MAX_WORD, Ticks};

impl Rule {
    /// The word that means here what `old` means under `from`, with `ring` filled to match. `shift`
    /// turns a time of the old table into one of this. `None` if the two rules count differently.
    ///
    /// A bucket's word is taken as a time, whatever the rates. A log keeps the newest units that fit.
    pub(crate) fn redated(
        &self,
        from: &Self,
        old: State<'_>,
        ring: Ring<'_>,
        shift: impl Fn(Ticks) -> Ticks,
    ) -> Option<u64> {
        let (old_windows, windows) = match (from, self) {
            _ if from.refills() && self.refills() => return Some(shift(old.word)),
            (Self::Log(from), Self::Log(log)) => return log.copy_of(from, old, ring, shift),
            (Self::Fixed(Fixed { windows: old, .. }), Self::Fixed(Fixed { windows, .. }))
            | (
                Self::Counter(Counter { windows: old, .. }),
                Self::Counter(Counter { windows, .. }),
            ) => (old, windows),
            (Self::SubBuckets(old), Self::SubBuckets(SubBuckets { windows, parts, .. }))
                if old.parts == *parts =>
            {
                (&old.windows, windows)
            }
            _ => return None,
        };
        if old_windows.width != windows.width || from.has_calendar() != self.has_calendar() {
            return None;
        }
        let bits = self.bits_below_number();
        // Where the two tables' windows do not coincide, a count lasts to the next end.
        let renumbered = |word: u64| {
            let last_tick = shift(old_windows.end_of(word >> bits)).saturating_sub(1);
            (windows.number_at(last_tick) << bits | word & low_bits(bits)) & MAX_WORD
        };
        let entries = (0..old.ring.0.len()).map(|index| old.ring.get(index));
        for entry in entries.filter(|&entry| entry != 0).map(renumbered) {
            ring.raise((entry >> bits) as usize & (self.ring_words() - 1), entry);
        }
        Some(renumbered(old.word))
    }
}
