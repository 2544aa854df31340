//! Keys that share a reading of the clock. A cost of zero stores nothing, and makes a batch read ahead.

use ratecell::Outcome::Allowed;

use crate::model::{Model, Step};
use crate::world::World;

const BATCHES: [&[Step]; 2] =
    [&[|w| w.check_batch(&[("ann", 1)])], &[|w| w.check_batch(&[("bob", 0), ("ann", 1)])]];

#[test]
fn a_batch_denies_no_word_from_after_its_reading() {
    for batch in BATCHES {
        Model::new(|| World::new("2/2s").after(|w| w.check("ann")))
            .thread(batch)
            .thread(&[|w| w.advance(2), |w| w.check("ann")])
            .requiring(|history| history.count(Allowed) == 2)
            .afterwards(&[|w| w.peek("ann")])
            .check();
    }
}

#[test]
fn a_batch_races_for_the_last_unit() {
    for batch in BATCHES {
        Model::new(|| World::new("2/min").after(|w| w.check("ann")))
            .threads(2, batch)
            .requiring(|history| history.count(Allowed) == 1)
            .check();
    }
}

/// A pending cell can be read twice alike, and is still no debt.
#[test]
fn a_batch_meets_its_key_pending() {
    Model::new(|| World::new("2/min"))
        .thread(BATCHES[1])
        .thread(&[|w| w.check("ann")])
        .requiring(|history| history.count(Allowed) == 2)
        .check();
}

/// After two changes a cell has the epoch of the handle's first rule again.
#[test]
fn a_batch_against_a_second_quota_change() {
    for batch in BATCHES {
        Model::new(|| World::adjustable("2/min").after(|w| [w.check("ann"), w.set_quota("3/min")]))
            .thread(batch)
            .thread(&[|w| w.set_quota("6/min")])
            .afterwards(&[|w| w.peek("ann")])
            .check();
    }
}
