//! What the keys without a slot may owe.
//!
//! Each home line has a *floor*: a debt that covers that of every key which the line has lost to
//! another. A new key starts from its floor, since it may be one of those. Floors only rise, by CAS,
//! and time pays them off as it does any debt.
//!
//! A limiter's own keys and its plans' keys are two *classes*, whose bursts can be far apart. Each
//! class has one *ceiling* for the whole table, which covers every key that the class has lost. A key
//! starts from the lower of its floor and its ceiling. So a flood of anonymous clients costs the keys
//! of a paid plan nothing, though they share the floors.
//!
//! Floors and the limiter's own ceiling have epochs, as cells do, and a quota change converts them.
//! Until it has, whoever reads one converts it for itself.

use super::algorithm::{Debt, Rule};
use super::rules::Rules;
use super::table::{AtomicCell, Cell, Epoch};
use super::{Engine, Host};
use crate::platform::sync::{AtomicU64, Ordering, fence};
use crate::platform::words::words;
use crate::time::Ticks;

words! {
    /// What holds for all of a table's floors.
    pub(crate) struct Overflow {
        /// A time by which every floor is paid off, and every veil is needless.
        paid_at: AtomicU64,
        /// A time by which every slot that was taken early would have been free.
        displaced_until: AtomicU64,
        /// The least `half_burst` of any plan, with its bits inverted so that zero means no plan.
        strictest_plan: AtomicU64,
        /// By class.
        pub(super) ceilings: [AtomicCell; 2],
    }
}

/// Each access is Relaxed. A time is raised before the CAS of the cell that needs it, and read after
/// a load that has seen that CAS, so the cell orders them. A plan that is seen late only costs its
/// new keys a refusal.
impl Overflow {
    #[inline(always)]
    pub(crate) fn paid_at(&self) -> Ticks {
        self.paid_at.load(Ordering::Relaxed)
    }

    pub(super) fn displaced_until(&self) -> Ticks {
        self.displaced_until.load(Ordering::Relaxed)
    }

    pub(super) fn note_unpaid(&self, until: Ticks) {
        raise(&self.paid_at, until);
    }

    pub(super) fn note_displaced(&self, free_at: Ticks) {
        self.note_unpaid(free_at);
        raise(&self.displaced_until, free_at);
    }

    pub(crate) fn note_plan(&self, rule: &Rule) {
        raise(&self.strictest_plan, !rule.half_burst());
    }

    pub(super) fn half_burst_of_plans(&self) -> Option<u64> {
        Some(self.strictest_plan.load(Ordering::Relaxed)).filter(|&it| it != 0).map(|it| !it)
    }
}

/// Reads first, so that a flood seldom writes the line that every new key reads.
fn raise(word: &AtomicU64, value: u64) {
    if word.load(Ordering::Relaxed) < value {
        word.fetch_max(value, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    Own,
    Plans,
}

impl Class {
    pub(crate) fn of(epoch: Epoch) -> Self {
        if epoch == Epoch::PLAN { Self::Plans } else { Self::Own }
    }
}

/// A floor or a ceiling, and the debt that was read from it.
#[derive(Clone, Copy)]
pub(super) struct Level<'a> {
    cell: &'a AtomicCell,
    seen: Cell,
    pub(super) debt: Debt,
}

/// One line's floor and the ceilings, under one quota and at one time.
pub(crate) struct Floor<'a> {
    overflow: &'a Overflow,
    rules: &'a Rules,
    line: Level<'a>,
    ceilings: [Level<'a>; 2],
    own_epoch: Epoch,
    cached_rule: &'a Rule,
    /// The limiter's own rule, if the handle's cached one is a plan's or out of date.
    uncached_rule: Option<Rule>,
    first_rule: &'a Rule,
    /// A quota change can give the limiter's windows another period, while its plans keep theirs.
    /// The floors then say nothing of plans, whose keys start from their ceiling.
    covers_plans: bool,
    /// Read after the floor, and after any cell that the caller had read.
    pub(crate) now: Ticks,
}

impl Floor<'_> {
    /// Of the class's new words.
    #[inline]
    pub(crate) fn epoch(&self, class: Class) -> Epoch {
        if class == Class::Own { self.own_epoch } else { Epoch::PLAN }
    }

    /// What the class's debts are read by.
    #[inline]
    pub(crate) fn rule(&self, class: Class) -> &Rule {
        match class {
            Class::Own => self.uncached_rule.as_ref().unwrap_or(self.cached_rule),
            Class::Plans => self.first_rule,
        }
    }

    #[inline]
    fn can_cover(&self, class: Class) -> bool {
        class == Class::Own || self.covers_plans
    }

    /// The most that an absent key of this line and class owes.
    #[inline]
    pub(crate) fn debt(&self, class: Class) -> Debt {
        let ceiling = self.ceilings[class as usize].debt;
        if self.can_cover(class) { ceiling.within(self.line.debt) } else { ceiling }
    }

    /// Makes `debt(class)` cover `debt`. `None` if another thread has changed what was read.
    pub(crate) fn raise(&self, class: Class, debt: Debt) -> Option<()> {
        if debt == Debt::NONE {
            return Some(());
        }
        self.raise_level(self.ceilings[class as usize], class, debt)?;
        if self.can_cover(class) {
            return self.raise_level(self.line, Class::Own, debt);
        }
        // With the fence in `carry_line`: a change back to the plans' period reads this ceiling, or is
        // seen here.
        fence(Ordering::SeqCst);
        (Epoch::after(self.rules.changes()) == self.own_epoch).then_some(())
    }

    pub(super) fn raise_level(&self, level: Level<'_>, class: Class, debt: Debt) -> Option<()> {
        let (epoch, rule, raised) =
            (self.epoch(class), self.rule(class), level.debt.covering(debt));
        // A word of the last quota is paid off at that quota's pace until it is stored again.
        if raised == level.debt && level.seen.epoch() == epoch {
            return Some(());
        }
        let word = rule.write_floor(raised, self.now);
        self.overflow.store(level.cell, level.seen, (epoch, rule), word)
    }
}

impl Overflow {
    fn store(
        &self,
        cell: &AtomicCell,
        seen: Cell,
        (epoch, rule): Era<'_>,
        word: u64,
    ) -> Option<()> {
        if word != 0 {
            raise(&self.paid_at, rule.floor_paid_at(word));
        }
        cell.replace(seen, Cell::live(epoch, word)).then_some(())
    }
}

pub(super) type Era<'a> = (Epoch, &'a Rule);

impl<'a, H: Host> Engine<'a, H> {
    pub(crate) fn bends(self) -> bool {
        self.0.config().bends
    }

    pub(crate) fn class(self) -> Class {
        Class::of(self.0.cached_rule().epoch)
    }

    /// The floor of the key's home line. `None` if a quota change got in the way.
    pub(crate) fn floor_of(self, tag: u64) -> Option<Floor<'a>> {
        self.read_floor(self.0.region().table.geometry.home(tag))
    }

    /// In a table without floors, nothing is owed.
    pub(crate) fn read_floor(self, home: usize) -> Option<Floor<'a>> {
        let (region, cached) = (self.0.region(), self.0.cached_rule());
        let (overflow, first_rule) = (&region.header.overflow, &self.0.config().first_rule);
        let level = |cell: &'a AtomicCell| Level { cell, seen: cell.load(), debt: Debt::NONE };
        let [own, plans] = &overflow.ceilings;
        let mut line = level(region.floors.get(home).unwrap_or(own));
        let (mut own, mut plans) = (level(own), level(plans));
        // Read after the cells, so that none of them has a later epoch.
        let changes = region.header.rules.changes();
        let own_epoch = Epoch::after(changes);
        let uncached_rule = match cached.is_plan() || changes >= cached.outdated_at {
            true => Some(self.rule_of_cell(line.cell, line.seen, own_epoch)?),
            false => None,
        };
        let (now, rule) = (self.0.now(), uncached_rule.as_ref().unwrap_or(&cached.rule));
        plans.debt = first_rule.read_floor(plans.seen.word(), now);
        own.debt = self.read_under(own, (own_epoch, rule), now, |word, old| {
            self.carry_floor(word, old, rule, now)
        })?;
        line.debt = self.read_under(line, (own_epoch, rule), now, |word, old| {
            self.carry_line(word, old, rule, now)
        })?;
        let (covers_plans, cached_rule) = (rule.has_windows_of(first_rule), &cached.rule);
        let ceilings = [own, plans];
        (region.header.rules.changes() == changes).then_some(Floor {
            overflow,
            rules: &region.header.rules,
            line,
            ceilings,
            own_epoch,
            cached_rule,
            uncached_rule,
            first_rule,
            covers_plans,
            now,
        })
    }

    /// The debt that was seen in a cell. If that is of the last quota, `carry` gets its word and era.
    #[inline(always)]
    fn read_under(
        self,
        Level { cell, seen, .. }: Level<'_>,
        (epoch, rule): Era<'_>,
        now: Ticks,
        carry: impl FnOnce(u64, Era<'_>) -> Debt,
    ) -> Option<Debt> {
        // A file of version 1 has zeros where the ceilings are.
        if seen.epoch() == epoch || !seen.is_plain() {
            return Some(rule.read_floor(seen.word(), now));
        }
        Some(carry(seen.word(), (seen.epoch(), &self.rule_of_cell(cell, seen, seen.epoch())?)))
    }

    /// The debt of a floor's `word` from the `old` quota, with the arrears that `new` can show.
    fn carry_floor(self, word: u64, (epoch, old): Era<'_>, new: &Rule, now: Ticks) -> Debt {
        let arrears = self.arrears().of_floors(epoch, now);
        new.read_floor(new.carry_floor(old, word, arrears, now).word, now)
    }

    /// The same for a line's floor. That also covers plans' keys, whose debts stay as they are.
    fn carry_line(self, word: u64, old: Era<'_>, new: &Rule, now: Ticks) -> Debt {
        let ceiling_of_plans = &self.0.region().header.overflow.ceilings[Class::Plans as usize];
        let of_plans = match new.has_windows_of(&self.0.config().first_rule) {
            true if old.1.has_windows_of(new) => word,
            true => {
                // With the fence in `Floor::raise`.
                fence(Ordering::SeqCst);
                ceiling_of_plans.load().word()
            }
            false => 0,
        };
        self.carry_floor(word, old, new, now).covering(new.read_floor(of_plans, now))
    }

    /// Before a change: notes what the `new` quota will not be able to show of any floor.
    pub(super) fn note_arrears_of_floors(self, old: Era<'_>, new: Era<'_>, now: Ticks) {
        let region = self.0.region();
        if !self.has_unpaid_floors(now) {
            return;
        }
        let ceiling = &region.header.overflow.ceilings[Class::Own as usize];
        for word in region.spilled.iter().chain([ceiling]).filter_map(|it| it.load().word_in(old.0))
        {
            self.note_arrears_of_floor(word, old, new, now);
        }
    }

    fn note_arrears_of_floor(self, word: u64, old: Era<'_>, new: Era<'_>, now: Ticks) {
        let carried = new.1.carry_floor(old.1, word, self.arrears().of_floors(old.0, now), now);
        self.raise_arrears_of_floors(carried.arrears, new.0, now);
    }

    /// Leaves nothing of the old epoch among the floors.
    pub(super) fn convert_floors(self, old: Era<'_>, new: Era<'_>) {
        let (region, overflow) = (self.0.region(), &self.0.region().header.overflow);
        let keeps_zeros = old.1.has_windows_of(new.1) && !self.arrears().has_ever_had_any();
        let convert = |cell: &AtomicCell, carry: &dyn Fn(u64, Ticks) -> Debt| {
            while let seen = cell.load()
                && let Some(word) = seen.word_in(old.0)
            {
                // Most floors have never been raised, and need no clock.
                let is_empty = word == 0 && keeps_zeros;
                let now = (!is_empty).then(|| self.0.now());
                let word = now.map_or(0, |now| new.1.write_floor(carry(word, now), now));
                overflow.store(cell, seen, new, word);
            }
        };
        for cell in region.spilled.iter().chain([&overflow.ceilings[Class::Own as usize]]) {
            convert(cell, &|word, now| {
                // It may have risen since the change began.
                self.note_arrears_of_floor(word, old, new, now);
                self.carry_floor(word, old, new.1, now)
            });
        }
        for cell in region.floors {
            convert(cell, &|word, now| self.carry_line(word, old, new.1, now));
        }
    }

    /// Forgets what every key without a slot owes.
    pub(crate) fn clear_floors(self) {
        let (region, header) = (self.0.region(), self.0.region().header);
        self.arrears().clear_floors();
        let in_header = header.overflow.ceilings.iter().chain([&*header.shared_cell]);
        for cell in in_header.chain(region.floors).chain(region.spilled) {
            // A quota change may be giving the cell another epoch.
            while let seen = cell.load()
                && seen.word() != 0
                && !cell.replace(seen, Cell::live(seen.epoch(), 0))
            {}
        }
    }

    /// What the key owes in a table that was filled from a file of version 1: see `Region::spilled`.
    pub(super) fn spilled_debt(self, tag: u64, floor: &Floor<'_>) -> Option<Debt> {
        let region = self.0.region();
        // That version let no plan spill where the quota could change.
        let could_spill = self.class() == Class::Own || !region.table.is_adjustable();
        let index = (u128::from(tag.swap_bytes()) * region.spilled.len() as u128) >> 64;
        match region.spilled.get(index as usize).filter(|_| could_spill) {
            Some(cell) => Some(self.read_spilled(cell, floor)?.debt),
            None => Some(Debt::NONE),
        }
    }

    pub(super) fn read_spilled(self, cell: &'a AtomicCell, floor: &Floor<'_>) -> Option<Level<'a>> {
        let level = Level { cell, seen: cell.load(), debt: Debt::NONE };
        let (epoch, rule, now) = (floor.epoch(Class::Own), floor.rule(Class::Own), floor.now);
        let debt = self.read_under(level, (epoch, rule), now, |word, old| {
            self.carry_floor(word, old, rule, now)
        })?;
        let is_same_quota = Epoch::after(self.0.region().header.rules.changes()) == epoch;
        is_same_quota.then_some(Level { debt, ..level })
    }
}
