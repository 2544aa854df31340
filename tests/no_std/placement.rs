//! Where a seed places keys, as it shows from outside: in which of them a full table has room for.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use ratecell::{Limiter, ManualClock, Quota, WhenFull};

pub fn describe() -> String {
    let [first, second] = [1, 2].map(keys_without_room);
    assert_ne!(first, second, "the seed must decide");
    format!("{first:?}\n{second:?}")
}

/// The first ten, of the limiter's own keys and then of a plan's.
fn keys_without_room(seed: u64) -> [Vec<u64>; 2] {
    [None, Some(Quota::per_hour(2))].map(|plan| {
        let builder = Limiter::builder(Quota::per_hour(1), 100).when_full(WhenFull::Deny);
        let table = builder.clock(ManualClock::new()).seed(seed).build().unwrap();
        let limiter = plan.map_or(table.clone(), |quota| table.plan(quota).unwrap());
        (0..).filter(|key| !limiter.check(key).is_allowed()).take(10).collect()
    })
}
