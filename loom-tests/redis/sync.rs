//! Stands in for the clock and for the slots of `src/redis/slots.rs`, so that using one can be a
//! step of a model.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use loom_atomics::AtomicU64;

use crate::platform::sync::Ordering;

thread_local!(static ARE_STEPS: Cell<bool> = const { Cell::new(false) });

/// For the rest of this test. Models of a lease's own words search deeper without these steps.
pub fn interleave_slots_and_clock() {
    ARE_STEPS.set(true);
}

/// A value that is read and written whole, and is never seen outdated.
pub struct Register<T> {
    step: AtomicU64,
    value: Mutex<T>,
}

pub type ArcSwapOption<T> = Register<Option<Arc<T>>>;

impl<T: Clone + Default> Register<T> {
    pub fn empty() -> Self {
        Self { step: AtomicU64::new(0), value: Mutex::default() }
    }

    /// Boxed, as `arc_swap` gives a guard.
    pub fn load(&self) -> Box<T> {
        self.step();
        Box::new(self.value.lock().unwrap().clone())
    }

    pub fn store(&self, value: T) {
        self.step();
        *self.value.lock().unwrap() = value;
    }

    fn step(&self) {
        if ARE_STEPS.get() {
            self.step.swap(0, Ordering::Relaxed);
        }
    }
}
