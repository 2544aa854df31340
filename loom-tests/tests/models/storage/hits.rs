//! Hits of one key against each other: of any two that are admitted, one has counted the other.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ratecell::Outcome::Allowed;
use ratecell::{CachedClock, Limiter, ManualClock};

use super::budget::Budget;
use super::earlier::Inherited;
use super::notices::Notices;
use super::overflow::{CLASSES, Overflow, Share};
use super::roll::Roll;
use super::tally::{Pool, Tallies};
use super::windows::Layout::{self, Fixed, Log, Sliding, SubBuckets};
use super::windows::{Name, Window};
use super::{PERIOD, ann, fence, model, on_heap};
use crate::model::Answer::{self, Count, Done};
use crate::model::{History, Model, Step};

const COUNTS: usize = 0;
const DETAILS: usize = 1;

/// Ann's budget, at the start of a period.
struct Key {
    name: Name<'static>,
    clock: ManualClock,
    notices: Notices,
    /// Counts and details have a pool each, since three slots are too few for both.
    pools: [Limiter; 2],
    tallies: [Arc<Tallies>; 2],
    overflows: [Overflow; 3],
    roll: Roll,
}

impl Key {
    fn new(layout: Layout, limit: u64) -> Self {
        let (name, clock) = (ann(layout, limit), ManualClock::new());
        let table = |builder| on_heap(builder, &CachedClock::following(&clock).into());
        let pools = [(); 2].map(|()| table(Pool::builder(Duration::from_secs(1), 3)));
        let lives = layout.lives(name.terms);
        let tallies = [COUNTS, DETAILS].map(|it| Tallies::new(&pools[it], lives[it]).unwrap());
        // The period's class is the third, and no hit reads the others.
        let overflow = table(Overflow::builder(CLASSES[2], 3));
        let notices = Notices::new(table(Notices::builder())).unwrap();
        assert_eq!(notices.now().as_secs() % PERIOD, 0);
        Self {
            name,
            notices,
            pools,
            tallies: tallies.map(Arc::new),
            overflows: [(); 3].map(|()| Overflow::new(overflow.clone()).unwrap()),
            roll: Roll(overflow),
            clock,
        }
    }

    fn after<T>(self, steps: impl FnOnce(&Self) -> T) -> Self {
        steps(&self);
        self
    }

    /// Takes every slot of a pool for two seconds.
    fn crowded(self, pool: usize) -> Self {
        let others = Tallies::new(&self.pools[pool], 1).unwrap();
        (0..3).for_each(|key| assert!(others.start(key, 1).is_ok()));
        self
    }

    fn budget(&self) -> Budget<'_> {
        let (name, [counts, details]) = (self.name, self.tallies.clone());
        Budget {
            now: self.notices.now(),
            window: Window { name, counts, details },
            share: Share::new(&self.overflows, name, name.terms),
            inherited: Inherited::default(),
            notices: &self.notices,
            roll: &self.roll,
            met_full_pool: Cell::new(false),
        }
    }

    fn hit(&self) -> Answer {
        super::hit(&self.budget())
    }

    fn hit_as_of_a_second_ago(&self) -> Answer {
        let budget = self.budget();
        super::hit(&Budget { now: budget.now - Duration::from_secs(1), ..budget })
    }

    /// As a hit does that stops for ever before its fence, but with no units.
    fn start_count_and_stop(&self) -> Answer {
        let Budget { window, now, .. } = self.budget();
        let _ = window.counts.start(window.read(now).entry, 0);
        Done
    }

    fn used(&self) -> Answer {
        super::used(&self.budget())
    }

    fn advance(&self, seconds: u64) -> Answer {
        self.clock.advance(Duration::from_secs(seconds));
        Done
    }

    /// Time is the same for every thread, which a word in memory is only with a fence.
    fn tick(&self) -> Answer {
        self.advance(1);
        fence(Ordering::SeqCst);
        Done
    }
}

/// Two hits race for the last unit: of a new key, and of one that has its entries.
fn two_hits_in_one_place(layout: Layout) {
    for earlier in [0, 1] {
        let set_up = move || Key::new(layout, earlier + 1);
        model(move || set_up().after(|key| (0..earlier).for_each(|_| _ = key.hit())))
            .threads(2, &[Key::hit])
            .afterwards(&[Key::used])
            .check();
    }
}

#[test]
fn two_hits_in_a_fixed_window() {
    two_hits_in_one_place(Fixed);
}

#[test]
fn two_hits_in_a_sliding_window() {
    two_hits_in_one_place(Sliding);
}

#[test]
fn two_hits_in_a_log() {
    two_hits_in_one_place(Log);
}

#[test]
fn two_hits_in_a_sub_bucket() {
    two_hits_in_one_place(SubBuckets);
}

/// The last unit goes to a hit that finds `pool` full, or to a later one that finds room there. The
/// key's first hit has found it full too, so no fence for a new key can stand in for the first thread's.
/// It takes two outdated loads to miss a new entry, since the engine looks twice.
fn two_hits_in_two_places(layout: Layout, pool: usize, later: &'static [Step<Key>]) -> Model<Key> {
    model(move || Key::new(layout, 2).crowded(pool).after(Key::hit))
        .thread(&[Key::hit])
        .thread(later)
        .afterwards(&[Key::used])
        .stale_loads(2)
}

const ONCE_THERE_IS_ROOM: &[Step<Key>] = &[|key| key.advance(2), Key::hit];

#[test]
fn the_overflow_races_the_start_of_the_count() {
    two_hits_in_two_places(Sliding, COUNTS, ONCE_THERE_IS_ROOM).check();
}

#[test]
fn the_overflow_races_a_count_whose_starter_has_stopped() {
    let later: &[Step<Key>] = &[|key| key.advance(2), Key::start_count_and_stop, Key::hit];
    two_hits_in_two_places(Sliding, COUNTS, later).check();
}

/// A stamp stays even if its hit is denied, and can then get the other hit denied too.
#[test]
fn the_reserve_races_a_stamp() {
    two_hits_in_two_places(Log, DETAILS, ONCE_THERE_IS_ROOM)
        .tolerating(|history| {
            matches!(
                (history.count(Allowed), &history.afterwards[..]),
                (0, [Count(2)]) | (1, [Count(3)])
            )
        })
        .check();
}

#[test]
fn the_reserve_races_a_sub_bucket() {
    two_hits_in_two_places(SubBuckets, DETAILS, ONCE_THERE_IS_ROOM).check();
}

/// The only unit goes to a hit that begins `seconds` into a period, or to one a second later.
fn two_hits_a_second_apart(layout: Layout, seconds: u64) -> Model<Key> {
    model(move || Key::new(layout, 1).after(|key| key.advance(seconds)))
        .thread(&[Key::hit])
        .thread(&[Key::tick, Key::hit])
        .afterwards(&[Key::used])
}

/// The charge to the earlier window can get the other hit denied before it is taken back.
fn denies_both(history: &History) -> bool {
    history.count(Allowed) == 0
}

#[test]
fn a_fixed_window_opens_in_each_of_two_periods() {
    two_hits_a_second_apart(Fixed, PERIOD - 1).tolerating(denies_both).check();
}

/// That hit has read the time before the race, which leaves the one preemption for the other.
#[test]
fn a_stalled_hit_opens_the_last_fixed_window() {
    model(|| Key::new(Fixed, 1).after(|key| key.advance(PERIOD)))
        .thread(&[Key::hit])
        .thread(&[Key::hit_as_of_a_second_ago])
        .afterwards(&[Key::used])
        .tolerating(denies_both)
        .requiring(|history| history.count(Allowed) <= 1)
        .check();
}

#[test]
fn a_hit_races_the_end_of_a_fixed_window() {
    let in_its_last_second = |key: &Key| [key.hit(), key.advance(PERIOD - 1)];
    model(move || Key::new(Fixed, 2).after(|key| key.advance(1)).after(in_its_last_second))
        .thread(&[Key::hit])
        .thread(&[Key::tick, Key::hit])
        .afterwards(&[Key::used])
        .check();
}

#[test]
fn a_hit_races_the_next_sliding_window() {
    two_hits_a_second_apart(Sliding, PERIOD - 1).check();
}

#[test]
fn a_hit_races_the_next_period_of_a_log() {
    two_hits_a_second_apart(Log, PERIOD - 1).check();
}

#[test]
fn a_hit_races_the_next_sub_bucket() {
    two_hits_a_second_apart(SubBuckets, 0).check();
}
