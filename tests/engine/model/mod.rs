//! A plain model of the limiter, and a driver that holds a real one to it.
//!
//! The model is a map of exact integers with no bound on its size. It defines only how many units
//! a key has at a given time. A wait is never computed, only verified: the units must be there at
//! that time and not a nanosecond before. So it shares no formula for waits with the limiter.
//!
//! The property tests and the fuzz targets both compile this directory, and both feed it bytes.

mod account;
mod book;
mod line;
mod operations;
mod script;
mod world;

pub use script::{Setup, Shape, Step};
pub use world::Tally;

/// Panics where the limiter and the model disagree. Returns what the steps got to exercise.
pub fn run(setup: Setup, steps: impl IntoIterator<Item = Step>) -> Tally {
    let mut world = world::World::new(setup);
    steps.into_iter().for_each(|step| world.take(step));
    world.audit()
}
