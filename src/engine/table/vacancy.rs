//! Chooses a free slot for a new key. The choice is only advice: `Table::reserve` reads that slot again.

use core::array;
use core::hint::select_unpredictable;

use super::geometry::GROUP_LINES;
use super::{Cell, Expiry, Found, Group, LANES, Line, Slot, Table, Window};
use crate::platform::sync::Ordering;
use crate::time::{END_OF_LIFE, MAX_WORD, Ticks, WORD_BITS};

/// A new key takes its named lane if that has been free for at least a 64th as long as the oldest slot at
/// home. If being free were enough, two keys that go idle between their checks would evict each
/// other for ever.
const NAMED_LANE_BONUS: u64 = 64;

/// The time from which a slot is free, above its lane, so that one minimum finds both.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Vacancy(u64);

impl Vacancy {
    const LANE_BITS: u32 = u64::BITS - WORD_BITS;

    #[inline(always)]
    fn new(free_at: Ticks, lane: usize) -> Self {
        const { assert!(LANES <= 1 << Self::LANE_BITS) };
        Self(free_at.min(MAX_WORD) << Self::LANE_BITS | lane as u64)
    }

    /// The slot that has been free longest, which spares keys that come back soon, and seldom moves
    /// the horizon.
    #[inline(always)]
    fn oldest(line: [Self; LANES]) -> Self {
        line.into_iter().fold(line[0], Self::min)
    }

    #[inline(always)]
    fn free_at(self) -> Ticks {
        self.0 >> Self::LANE_BITS
    }

    #[inline(always)]
    fn lane(self) -> usize {
        self.0 as usize % LANES
    }
}

#[cold]
fn idle_at_unless_plain(cell: Cell, slot: Slot, expiry: impl Expiry) -> Ticks {
    match cell.is_veiled() {
        true => expiry.unveil(cell, slot).map_or(Ticks::MAX, |plain| expiry.idle_at(plain, slot)),
        false => cell.word(),
    }
}

impl Table<'_> {
    /// A free slot at home, or the time from which there is one.
    #[inline(always)]
    pub(super) fn choose_at_home(
        &self,
        (window, tag): (&Window<'_>, u64),
        now: Ticks,
        expiry: impl Expiry,
    ) -> Result<Slot, Ticks> {
        let (home, line) = window.home;
        let oldest = Vacancy::oldest(self.survey(home, line, expiry));
        let longest_free = now.checked_sub(oldest.free_at()).ok_or(oldest.free_at())?;
        let oldest = Slot::new(home, oldest.lane());
        let Some(named) = self.geometry.named_lane(tag).map(|lane| Slot::new(home, lane)) else {
            return Ok(oldest);
        };
        let is_stale = self.inspect(named, line, expiry).1 <= now - longest_free / NAMED_LANE_BONUS;
        Ok(select_unpredictable(is_stale, named, oldest))
    }

    /// A free slot in the emptier group, or how long until the window has one.
    #[inline(always)]
    pub(super) fn choose_in_groups(
        &self,
        &Window { groups, .. }: &Window<'_>,
        free_at_home: Ticks,
        now: Ticks,
        expiry: impl Expiry,
    ) -> Result<Slot, Ticks> {
        let [first, second] =
            [self.survey_group(groups[0], expiry), self.survey_group(groups[1], expiry)];
        let in_groups =
            first.into_iter().chain(second).map(Vacancy::oldest).fold(first[0][0], Vacancy::min);
        let soonest = free_at_home.min(in_groups.free_at());
        if soonest > now {
            // Past the end of life, every slot is changing hands, so there is nothing to go by.
            return Err(if soonest > END_OF_LIFE { 1 } else { soonest - now });
        }
        let free = |group: &[[Vacancy; LANES]]| {
            group.as_flattened().iter().filter(|it| it.free_at() <= now).count()
        };
        let (start, emptier) =
            if free(&second) > free(&first) { (groups[1].0, second) } else { (groups[0].0, first) };
        let (oldest, line) =
            emptier.into_iter().map(Vacancy::oldest).zip(start..).min().expect("a group has lines");
        Ok(Slot::new(line, oldest.lane()))
    }

    #[inline(always)]
    fn survey_group(
        &self,
        (start, lines): (usize, &Group),
        expiry: impl Expiry,
    ) -> [[Vacancy; LANES]; GROUP_LINES] {
        // Not `array::from_fn`, whose wrapper around the closure the compiler may leave out of line.
        let mut vacancies = [[Vacancy::new(0, 0); LANES]; GROUP_LINES];
        for (offset, (vacancies, line)) in vacancies.iter_mut().zip(lines).enumerate() {
            *vacancies = self.survey(start + offset, line, expiry);
        }
        vacancies
    }

    #[inline(always)]
    fn survey(&self, index: usize, line: &Line, expiry: impl Expiry) -> [Vacancy; LANES] {
        match expiry.words_are_times() {
            true => array::from_fn(|lane| Vacancy::new(line.cells[lane].load().word(), lane)),
            false => self.survey_by_call(index, line, expiry),
        }
    }

    #[inline(never)]
    fn survey_by_call(&self, index: usize, line: &Line, expiry: impl Expiry) -> [Vacancy; LANES] {
        let mut vacancies = [Vacancy::new(0, 0); LANES];
        for (lane, vacancy) in vacancies.iter_mut().enumerate() {
            *vacancy = Vacancy::new(self.inspect(Slot::new(index, lane), line, expiry).1, lane);
        }
        vacancies
    }

    /// A slot of `line` as it is now, and the time from which it is free.
    #[inline(always)]
    pub(super) fn inspect<'l>(
        &self,
        slot: Slot,
        line: &'l Line,
        expiry: impl Expiry,
    ) -> (Found<'l>, Ticks) {
        let cell = &line.cells[slot.lane()];
        let found @ Found { seen, .. } = Found { slot, cell, seen: cell.load() };
        if expiry.words_are_times() {
            return (found, seen.word());
        }
        let idle_at = match seen.is_plain() {
            true => expiry.idle_at(seen, slot),
            false if seen == Cell::VACANT => 0,
            false => idle_at_unless_plain(seen, slot, expiry),
        };
        (found, idle_at.max(self.mark(slot)))
    }

    #[inline(always)]
    pub(crate) fn mark(&self, Slot(index): Slot) -> Ticks {
        // Relaxed: read after the cell, whose Acquire brings it.
        self.marks
            .get(index / LANES)
            .map_or(0, |marks| marks[index % LANES].load(Ordering::Relaxed))
    }
}
