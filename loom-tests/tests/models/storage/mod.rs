//! The Python binding's storage for `limits`, as shipped but for three stand-ins.

#[path = "../../../../bindings/python/src/storage/budget.rs"]
mod budget;
#[path = "../../../../bindings/python/src/storage/notices.rs"]
mod notices;
#[path = "../../../../bindings/python/src/storage/overflow.rs"]
mod overflow;
#[path = "../../../../bindings/python/src/storage/store.rs"]
mod store;
#[path = "../../../../bindings/python/src/storage/tables.rs"]
mod tables;
#[path = "../../../../bindings/python/src/storage/tally.rs"]
mod tally;
#[path = "../../../../bindings/python/src/storage/terms.rs"]
mod terms;
#[path = "../../../../bindings/python/src/storage/windows.rs"]
mod windows;

mod growth;
mod hits;
mod stand_ins;

use std::time::Duration;

use loom_atomics::fence;
use ratecell::{Builder, Clock, Limiter, Outcome};

use self::budget::Budget;
use self::stand_ins::{directory, earlier, roll};
use self::terms::Terms;
use self::windows::{Layout, Name};
use crate::model::{Answer, Model};
use crate::world::SEED;

/// A sub-bucket then lasts a second.
const PERIOD: u64 = 15;

fn ann(layout: Layout, limit: u64) -> Name<'static> {
    Name { key: b"ann", layout, terms: Terms { limit, period: Duration::from_secs(PERIOD) } }
}

/// Adjustable, as a mapped table is.
fn on_heap(builder: Builder, clock: &Clock) -> Limiter {
    builder.seed(SEED).clock(clock.clone()).adjustable().build().unwrap()
}

/// A hit takes many times the steps of a check, so these bounds are lower than the default.
fn model<W: Send + Sync>(set_up: impl Fn() -> W + Send + Sync + 'static) -> Model<W> {
    Model::new(set_up).on_a_large_stack().preemptions(1).stale_loads(1)
}

fn hit(budget: &Budget<'_>) -> Answer {
    let is_admitted = budget.hit(1) <= budget.window.name.terms.limit;
    Answer::Decided(if is_admitted { Outcome::Allowed } else { Outcome::Limited }, 0)
}

fn used(budget: &Budget<'_>) -> Answer {
    Answer::Count(match budget.window.name.layout {
        Layout::Sliding => budget.counter().previous + budget.counter().current,
        _ => budget.usage().used,
    })
}
