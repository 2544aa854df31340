//! Merges a key's state into another table exactly, with each unit's time, where the two count alike.

use super::meter::State;
use super::windows::low_bits;
use super::{Counter, Debt, Fixed, Rule, SubBuckets};
use crate::time::{MAX_WORD, Ticks};

impl Rule {
    /// A word that owes at all times the more of `new`, and of what `old` means under `from`. The ring
    /// is raised to match. `shift` turns a time of the old table into one of this. `None` if the two
    /// rules count differently.
    ///
    /// A bucket's word is taken as a time, whatever the rates. A log keeps the newest units that fit.
    pub(crate) fn redated(
        &self,
        (from, old): (&Self, State<'_>),
        new: State<'_>,
        shift: impl Fn(Ticks) -> Ticks,
    ) -> Option<u64> {
        let (old_windows, windows) = match (from, self) {
            _ if from.refills() && self.refills() => return Some(shift(old.word).max(new.word)),
            (Self::Log(from), Self::Log(log)) => return log.raised_to((from, old), new, shift),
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
        let word = renumbered(old.word);
        if let Self::SubBuckets(sub_buckets) = self {
            let entries = (0..old.ring.0.len()).map(|index| old.ring.get(index));
            return Some(sub_buckets.raised_to(word, entries.map(renumbered), new));
        }
        if new.word == 0 {
            return Some(word);
        }
        let [listed, had] = [word, new.word].map(|word| self.read_floor(word, new.now));
        // Only the key's own word knows its billing day.
        let until = if self.has_calendar() { listed.until } else { listed.covering(had).until };
        Some(match listed {
            Debt::NONE => new.word,
            _ => self.write_floor(Debt { until, ..listed.covering(had) }, new.now),
        })
    }
}
