//! The shipped hand-over between a policy's tables, without the policy.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::adjust::succession::Generation;
use crate::limiter::debts::Merge;
use crate::{Builder, Decision, Limiter};

pub struct Succession {
    /// What a check that began before any reload holds.
    first: Generation,
    /// The table in force, and then those to come. The lock is never held across a step.
    tables: Mutex<VecDeque<Generation>>,
}

impl Succession {
    pub fn new(first: &Limiter, heirs: impl Iterator<Item = Builder>) -> Self {
        let heirs = heirs.map(|heir| Generation::new(heir.with_room_for(&first.debts(), Merge::Max).build().unwrap()));
        let first = Generation::new(first.clone());
        Self { tables: Mutex::new([first.clone()].into_iter().chain(heirs).collect()), first }
    }

    pub fn check_first(&self, key: &str) -> Decision {
        let limiter = &self.first.limiter;
        self.first.pass_on(limiter.hasher.hash(&key), 1, None, limiter.check(key))
    }

    pub fn reload(&self) {
        let old = self.tables.lock().unwrap().pop_front().unwrap();
        let heir = self.tables.lock().unwrap()[0].clone();
        old.hand_over_to(&heir);
    }

    pub fn in_force(&self) -> Limiter {
        Limiter::clone(&self.tables.lock().unwrap()[0].limiter)
    }
}
