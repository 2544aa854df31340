//! Puts a list of debts into a table, which may be in use.
//!
//! A key's state is copied exactly where the two tables count alike. Otherwise it becomes so many
//! units, spent now, and what the table's quota cannot show becomes the key's arrears.

use std::collections::HashSet;

use super::{Debts, Entry};
use crate::engine::algorithm::{Carried, Debt, Due, Meter, Owed, Rule, State, with_meter};
use crate::engine::table::{Cell, Epoch, Lookup, Slot};
use crate::engine::{CachedRule, Class, Holder, Host, Need, Snapshot, Timing, until_some};
use crate::platform::sync::{Ordering, fence};
use crate::time::{MAX_WORD, TICKS_PER_NANO, Ticks};
use crate::{Limiter, Lockout};

/// How many keys ahead the table's lines are fetched.
const LOOK_AHEAD: usize = 8;

/// What becomes of a debt that a key has in the table already.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Merge {
    /// There are none: the table is new, and nobody else can see it yet.
    Fill,
    /// It may be the listed debt itself, so the key owes the greater. This can be repeated.
    Max,
}

impl Limiter {
    /// Makes every key of `heir` owe what it does here, while checks charge this table and then that
    /// one. Returns whether there was room for all.
    #[cfg(any(feature = "policy", ratecell_loom))]
    pub(crate) fn pass_debts_to(&self, heir: &Self) -> bool {
        self.debts().transfer(heir, Merge::Max, Some(self))
    }

    /// All that a key of the limiter's own owes now.
    fn due_from(&self, tag: u64) -> Due {
        let engine = self.engine();
        until_some(|| {
            let in_slot = engine.update_if_present(tag, |it, rule| {
                it.confirm(Due {
                    shown: rule.owed(it.state),
                    arrears: engine.arrears_in(it.slot, it.state.now),
                })
            });
            in_slot.or_else(|| Some(Due::shown(engine.start_of(tag, Debt::NONE)?.owed())))
        })
    }
}

impl Debts {
    /// Makes every key of `limiter` owe what it does here. Returns whether the table has taken all of it,
    /// as a new one does that was built [with room for it](crate::Builder::with_room_for).
    pub(crate) fn raise(&self, limiter: &Limiter, merge: Merge) -> bool {
        self.transfer(limiter, merge, None)
    }

    fn transfer(&self, limiter: &Limiter, merge: Merge, live: Option<&Limiter>) -> bool {
        // Without the turn, a change of quota could convert a key's word before its arrears are noted.
        // If a stopped process keeps the turn, the debts are still raised, but the caller is told to
        // keep its copy.
        let turn = limiter.turn();
        Transfer::new(self, limiter, merge, live).run(turn.is_ok())
    }
}

struct Transfer<'a> {
    debts: &'a Debts,
    merge: Merge,
    /// The table that the list is of, if checks that charge it go on to charge this one.
    live: Option<&'a Limiter>,
    /// By class: a handle on the table, and the rule that the listed words are read by.
    handles: [Limiter; 2],
    old_rules: [Rule; 2],
    /// Whether the listed words of the limiter's own keys can be copied, given the same algorithm.
    is_alike: bool,
    /// Set if some key's arrears had no place, since the table is not adjustable.
    has_lost_arrears: std::cell::Cell<bool>,
    /// A time in the table, less the same moment in the source.
    shift: i128,
    /// When the transfer began, in the table's time. Every listed charge was made by then.
    start: Ticks,
}

/// A listed debt, at the present time.
#[derive(Clone, Copy)]
struct Listed<'a> {
    class: Class,
    rule: &'a Rule,
    state: State<'a>,
    /// In the table's time.
    arrears: Owed,
}

impl<'a> Transfer<'a> {
    fn new(debts: &'a Debts, limiter: &Limiter, merge: Merge, live: Option<&'a Limiter>) -> Self {
        let (old, shape) = (&debts.source.shape, &limiter.shared.shape);
        let then = debts.time_by(limiter.clock()).max(debts.taken_at);
        let now = Host::now(limiter);
        let by_origins = (old.origin - shape.origin) * i128::from(TICKS_PER_NANO);
        let measured = i128::from(now) - i128::from(then);
        let is_in_step = by_origins.abs_diff(measured) < super::CLOCK_SLACK.into();
        let shift = if is_in_step { by_origins } else { measured };
        let (own, config) = (limiter.caught_up(), limiter.config());
        let plans =
            Limiter { cached: CachedRule::plan(config.first_rule.widest(), config), ..own.clone() };
        let is_alike = match debts.rule.refills() {
            // Batches come by the wall clock, so a time that is shifted would meet other ones.
            true => {
                (debts.quota, old.settings.refill_every) == (own.quota, shape.settings.refill_every)
                    && (is_in_step || shape.settings.refill_every.is_none())
            }
            false => debts.quota.has_periods_of(own.quota),
        };
        let start = now.max((i128::from(debts.taken_at) + shift).max(0) as Ticks);
        Self {
            debts,
            merge,
            live,
            handles: [own, plans],
            old_rules: debts.rules(),
            is_alike,
            has_lost_arrears: false.into(),
            shift,
            start,
        }
    }

    fn run(self, has_turn: bool) -> bool {
        let has_room = self.lockouts() & self.budgets() && has_turn && !self.has_lost_arrears.get();
        if has_room {
            // A new table goes on from the saves of the old. Relaxed: saves take turns on a lock.
            let (last_save, name) =
                (&self.limiter().region().header.last_save, self.debts.last_save);
            let _ = last_save.compare_exchange(0, name, Ordering::Relaxed, Ordering::Relaxed);
        }
        has_room
    }

    /// Returns whether there was room for all.
    fn budgets(&self) -> bool {
        let (debts, limiter) = (self.debts, self.limiter());
        // Their holders are dead, or will give them back to the old table.
        if debts.rule.has_permits() || limiter.cached.rule.has_permits() {
            return true;
        }
        if !limiter.engine().arrears().has_ever_had_any() {
            limiter.engine().arrears().count_from(limiter.cached.epoch, self.start);
        }
        self.shared_cell();
        // Keys first, so that none of them starts from a floor that was never its own.
        self.keys() & self.floors()
    }

    fn limiter(&self) -> &Limiter {
        &self.handles[Class::Own as usize]
    }

    fn shifted(&self, time: Ticks) -> Ticks {
        (i128::from(time) + self.shift).clamp(0, MAX_WORD.into()) as Ticks
    }

    /// The source's time at `now`.
    fn then(&self, now: Ticks) -> Ticks {
        (i128::from(now.max(self.start)) - self.shift).clamp(0, MAX_WORD.into()) as Ticks
    }

    fn in_new_time(&self, owed: Owed) -> Owed {
        if owed.is_nothing() { owed } else { Owed { until: self.shifted(owed.until), ..owed } }
    }

    fn arrears_at(&self, listed: Owed, now: Ticks) -> Owed {
        self.in_new_time(listed.moved(self.debts.taken_at, self.then(now)))
    }

    /// The listed debt, for a table that has `rule`.
    fn due(
        &self,
        Listed { class, rule: old_rule, state, arrears }: Listed<'_>,
        rule: &Rule,
    ) -> Due {
        // A plan's rate is not known, so its time has to stay the time that it is.
        let shown = match class == Class::Plans && rule.refills() {
            true => rule.owed(State::of_word(self.shifted(state.word), self.shifted(state.now))),
            false => self.in_new_time(old_rule.owed(state)),
        };
        Due { shown, arrears }
    }

    /// The word of `new` with the listed debt merged into it as far as the two rules count alike, and
    /// what a key with that word and so many `arrears` still lacks.
    fn merged(&self, listed: Listed<'_>, rule: &Rule, new: State<'_>, arrears: Owed) -> (u64, Due) {
        let exact = (listed.class == Class::Plans || self.is_alike)
            .then(|| rule.redated((listed.rule, listed.state), new, |time| self.shifted(time)))
            .flatten();
        let is_whole = listed.arrears.is_nothing() && rule.ring_words() >= listed.rule.ring_words();
        match exact.unwrap_or(new.word) {
            word if exact.is_some() && is_whole => (word, Due::shown(Owed::NOTHING)),
            0 if arrears.is_nothing() => (0, self.due(listed, rule)),
            word => {
                let had = Due { shown: rule.owed(State { word, ..new }), arrears };
                (word, self.due(listed, rule).beyond(had))
            }
        }
    }

    fn take_on(&self, rule: &Rule, state: State<'_>, due: Due) -> Carried {
        rule.take_on(state, due, self.debts.quota.burst_size())
    }

    /// Returns whether there was room for all.
    fn keys(&self) -> bool {
        let (debts, table, mut has_room) = (self.debts, self.limiter().table(), true);
        let (scratch, mut ahead) = (debts.scratch_ring(), debts.entries().skip(LOOK_AHEAD));
        for (entry @ Entry { tag, class, .. }, arrears) in debts.entries_with_arrears() {
            ahead.next().inspect(|it| table.prefetch_groups(it.tag));
            let listed_at = |now| Listed {
                class,
                rule: &self.old_rules[class as usize],
                state: entry.state(&scratch, self.then(now)),
                arrears: self.arrears_at(arrears, now),
            };
            let listed @ Listed { rule, state, .. } = listed_at(self.start);
            if rule.idle_at(state.word, state.ring) <= state.now && listed.arrears.is_nothing() {
                continue;
            }
            let has_slot = match self.merge {
                Merge::Fill => self.fill_key(tag, listed),
                Merge::Max => self.raise_key(tag, class, |rule, state, arrears| {
                    self.merged(listed_at(state.now), rule, state, arrears)
                }),
            };
            if !has_slot {
                let holder = Holder::Floor(table.geometry.home(tag), class);
                let floors = self.limiter().region().floors.len();
                has_room &= self
                    .raise_floor((holder, floors), class, |rule, _| (0, self.due(listed, rule)));
            }
        }
        has_room
    }

    fn fill_key(&self, tag: u64, listed: Listed<'_>) -> bool {
        let Some(slot) = self.slot_to_fill(tag) else { return false };
        let handle = &self.handles[listed.class as usize];
        let (table, CachedRule { rule, epoch, .. }) = (handle.table(), &handle.cached);
        let new = State { word: 0, ring: table.ring(slot), now: self.start };
        let (word, rest) = self.merged(listed, rule, new, Owed::NOTHING);
        let new = State { word, ..new };
        let Carried { mut word, arrears } = self.take_on(rule, new, rest);
        if word != new.word {
            word = with_meter!(rule, |meter| {
                meter.prepare(new, word);
                let next = State { word, ..new };
                meter.finish(next, &meter.balance(next, 0))
            });
        }
        table.cell(slot).publish(Cell::live(*epoch, word & MAX_WORD));
        self.add_arrears(slot, *epoch, arrears, self.start);
        true
    }

    fn slot_to_fill(&self, tag: u64) -> Option<Slot> {
        let (limiter, table) = (self.limiter(), self.limiter().table());
        // Keys are listed in the order of their slots. In a table of the same size, each then gets
        // its old slot or an earlier one, so all fit however full it was.
        let free = match self.debts.entries().len() > limiter.capacity() {
            true => table.find(tag).map(|it| it.slot).or_else(|| table.take_earliest(tag)),
            false => match table.find_or_claim(tag, limiter.engine())? {
                Lookup::Live(found) | Lookup::New(found, _) => Some(found.slot),
                Lookup::Full(_) => None,
            },
        };
        // The line's lightest debt goes to the floor, and not this one, which may be far heavier.
        free.or_else(|| {
            limiter.engine().make_room(tag, Need::Record, Ticks::MAX);
            table.find_anywhere(tag).map(|it| it.slot)
        })
    }

    /// `listed` is given the key's state and arrears, and answers as [`merged`](Self::merged) does.
    /// Returns whether the key has a slot.
    fn raise_key(
        &self,
        tag: u64,
        class: Class,
        listed: impl Fn(&Rule, State<'_>, Owed) -> (u64, Due),
    ) -> bool {
        let (handle, mut has_slot) = (&self.handles[class as usize], false);
        let live = self.live.filter(|_| class == Class::Own);
        let _ = handle.engine().update(tag, 0, None, |mut snapshot, rule| {
            let Snapshot { slot, epoch, .. } = snapshot;
            // The list may lack charges that the key has had here. Read between the cell's load and
            // its swap, the debt has them all, and later ones come on top.
            let latest = live.map(|old| old.due_from(tag));
            // A time from before the debt was read would count the refill since then twice.
            (snapshot.state.now, snapshot.timing) = (Host::now(handle), Timing::After);
            let state = snapshot.state;
            let had = handle.engine().arrears_in(slot, state.now);
            let mut rest;
            (snapshot.state.word, rest) = listed(rule, state, had);
            if let Some(Due { shown, arrears }) = latest {
                let due =
                    Due { shown: self.in_new_time(shown), arrears: self.in_new_time(arrears) };
                rest = due.beyond(Due { shown: rule.owed(snapshot.state), arrears: had });
            }
            let Carried { word, arrears } = self.take_on(rule, snapshot.state, rest);
            let decision = with_meter!(rule, |meter| snapshot.restate(meter, word))?;
            self.add_arrears(slot, epoch, arrears, state.now);
            has_slot = true;
            Some(decision)
        });
        has_slot
    }

    fn add_arrears(&self, slot: Slot, epoch: Epoch, arrears: Owed, now: Ticks) {
        let (engine, table) = (self.limiter().engine(), self.limiter().table());
        if arrears.is_nothing() || epoch == Epoch::PLAN {
            return;
        }
        if !table.is_adjustable() {
            return self.has_lost_arrears.set(true);
        }
        let all = engine.arrears_in(slot, now).plus(arrears);
        table.raise_mark(slot, engine.set_arrears(slot, all, epoch, now));
    }

    /// Returns whether there was room for all.
    fn floors(&self) -> bool {
        let (debts, engine, mut has_room) = (self.debts, self.limiter().engine(), true);
        let (source_floors, then) = (debts.source_floors(), self.then(self.start));
        let is_unpaid = |&(_, class, word): &(Holder, Class, u64)| {
            self.old_rules[class as usize].read_floor(word, then) != Debt::NONE
        };
        // The keys of every line have the floors' arrears, even if nothing else is left of their debts.
        let has_arrears = !self.arrears_at(debts.arrears_of_floors, self.start).is_nothing();
        let lines = (0..source_floors).filter(|_| has_arrears);
        let lines = lines.map(|home| (Holder::Floor(home, Class::Own), Class::Own, 0));
        let mut has_any = false;
        for (holder, class, word) in debts.floor_words().filter(is_unpaid).chain(lines) {
            has_any = true;
            has_room &= self.raise_floor((holder, source_floors), class, |rule, now| {
                let old_rule = &self.old_rules[class as usize].of_floors();
                let arrears =
                    if class == Class::Own { debts.arrears_of_floors } else { Owed::NOTHING };
                let (state, arrears) =
                    (State::of_word(word, self.then(now)), self.arrears_at(arrears, now));
                let listed = Listed { class, rule: old_rule, state, arrears };
                let (word, mut due) =
                    self.merged(listed, rule, State::of_word(0, now), Owed::NOTHING);
                if word == 0 && !due.shown.is_nothing() {
                    // A floor's count does not fade, though it is stored as a counter's.
                    let whole = Owed::units(old_rule.read_floor(state.word, state.now).units);
                    due.shown.parts = due.shown.parts.max(whole.parts);
                }
                (word, due)
            });
        }
        if has_any && self.merge != Merge::Fill {
            // With the fence in `Table::settle`: a key has started from those floors, or is seen here.
            fence(Ordering::SeqCst);
            let (table, listed) = (
                self.limiter().table(),
                HashSet::<u64>::from_iter(debts.entries().map(|it| it.tag)),
            );
            for slot in table.slots().filter(|&slot| table.cell(slot).load() != Cell::VACANT) {
                let is_plans =
                    engine.tenant(slot).is_some_and(|(.., cell)| cell.epoch() == Epoch::PLAN);
                let (tag, class) =
                    (table.tag(slot), if is_plans { Class::Plans } else { Class::Own });
                if !listed.contains(&tag) {
                    self.raise_to_floor(tag, class);
                }
            }
        }
        has_room
    }

    /// For a key that has a slot here, and in the source had only its floor.
    fn raise_to_floor(&self, tag: u64, class: Class) {
        let handle = &self.handles[class as usize];
        let engine = handle.engine();
        self.raise_key(tag, class, |rule, state, arrears| {
            let mut due = Due::shown(until_some(|| engine.start_of(tag, Debt::NONE)).owed());
            if class == Class::Own {
                due.arrears = engine.arrears().of_floors(handle.cached.epoch, state.now);
            }
            (state.word, due.beyond(Due { shown: rule.owed(state), arrears }))
        });
    }

    /// `charge` gives a floor's word and what to add to it. Returns whether the table has that floor.
    fn raise_floor(
        &self,
        source: (Holder, usize),
        class: Class,
        charge: impl Fn(&Rule, Ticks) -> (u64, Due),
    ) -> bool {
        let engine = self.limiter().engine();
        engine.take_over(source, |floor| {
            let rule = floor.rule(class).of_floors();
            let rule = if class == Class::Own { rule } else { rule.widest() };
            let (word, rest) = charge(&rule, floor.now);
            let Carried { word, arrears } =
                self.take_on(&rule, State::of_word(word, floor.now), rest);
            if class == Class::Own {
                engine.raise_arrears_of_floors(arrears, floor.epoch(class), floor.now);
            }
            rule.read_floor(word, floor.now)
        })
    }

    fn shared_cell(&self) {
        let (cell, word) = (&self.limiter().region().header.shared_cell, self.debts.shared_word);
        while self.debts.source.when_full == self.limiter().when_full()
            && word > self.debts.taken_at
            && let seen = cell.load()
            && seen.word() < self.shifted(word)
            && !cell.replace(seen, Cell::live(Epoch::PLAN, self.shifted(word)))
        {}
    }

    /// Under other terms, lockouts go on and the counts of denials start again. Returns whether there
    /// was room for every lockout.
    fn lockouts(&self) -> bool {
        let (terms, then) = (self.debts.source.lockout, self.then(self.start));
        let (Some(old), Some(new)) =
            (terms.map(Lockout::strikes), self.limiter().engine().lockouts())
        else {
            return true;
        };
        let mut has_room = true;
        let is_copied = self.shift == 0 && terms == self.limiter().lockout();
        for &[tag, word] in self.debts.lockouts.as_chunks().0 {
            let word = word & MAX_WORD;
            if let Some(left) = old.time_left(word, then) {
                has_room &= new.lock_until(tag, self.shifted(then) + left);
            } else if is_copied
                && old.idle_at(word) > then
                && let Some(Lookup::New(found, _)) = new.table.find_or_claim(tag, &new)
            {
                found.cell.replace(found.seen, Cell::live(Epoch::PLAN, word));
            }
        }
        has_room
    }
}
