//! Where keys land in a table that is large enough to name their lanes.

use core::time::Duration;

use super::Slot;
use crate::{Limiter, ManualClock, Quota};

const CAPACITY: u64 = 300_000;
const HOUR: Duration = Duration::from_secs(3_600);

fn large_table() -> (Limiter, ManualClock) {
    let (builder, clock) =
        (Limiter::builder(Quota::per_hour(1), CAPACITY as usize), ManualClock::new());
    (builder.seed(1).clock(clock.clone()).build().unwrap(), clock)
}

fn slot_of(limiter: &Limiter, key: u64) -> Option<Slot> {
    limiter.table().find(limiter.hasher.hash(&key)).map(|found| found.slot)
}

fn named_slot(limiter: &Limiter, key: u64) -> Slot {
    let (tag, geometry) = (limiter.hasher.hash(&key), limiter.table().geometry);
    Slot::new(geometry.home(tag), geometry.named_lane(tag).unwrap())
}

/// At capacity, half of the slots at home are taken when a key comes, and a quarter on average while
/// the table fills. In between, lanes that were never used go first. Without the preference, under a
/// quarter of the keys would be in their named lanes.
#[test]
fn most_keys_get_their_named_lane_and_the_others_are_limited_all_the_same() {
    let (limiter, clock) = large_table();
    for (generation, least_share) in [(0, 0.74), (1, 0.45), (2, 0.45), (3, 0.50)] {
        let keys = generation * CAPACITY..(generation + 1) * CAPACITY;
        for key in keys.clone() {
            assert!(limiter.check(key).is_allowed());
            clock.advance(HOUR / CAPACITY as u32);
        }
        let is_named = |&key: &u64| slot_of(&limiter, key) == Some(named_slot(&limiter, key));
        let share = keys.clone().filter(is_named).count() as f64 / CAPACITY as f64;
        assert!(share >= least_share, "{share} in generation {generation}");
        assert!(keys.skip(1).all(|key| !limiter.check(key).is_allowed()));
    }
}

#[test]
fn two_keys_that_go_idle_do_not_evict_each_other_from_one_named_lane() {
    let (limiter, clock) = large_table();
    let mut rivals = (0..).filter(|&key| named_slot(&limiter, key) == named_slot(&limiter, 0));
    let mut rival = || rivals.next().unwrap();
    // No slot of the line is left vacant, and all have been free for a week.
    (0..4).for_each(|_| assert!(limiter.check(rival()).is_allowed()));
    clock.advance(7 * 24 * HOUR);
    let keys = [rival(), rival()];
    for key in keys {
        assert!(limiter.check(key).is_allowed());
        clock.advance(2 * HOUR);
    }
    assert_eq!(slot_of(&limiter, keys[0]), Some(named_slot(&limiter, 0)));
    assert!(slot_of(&limiter, keys[1]).is_some());
}
