//! A process that starts with a larger capacity, against a change in one that has the old tables.

use std::path::PathBuf;
use std::sync::Mutex;

use ratecell::{CachedClock, Clock, ManualClock};

use super::store::Store;
use super::tables::Settings;
use super::windows::{Layout, Name};
use super::{ann, directory, hit, model, used};
use crate::model::Answer::{self, Count, Done};

struct Host {
    name: Name<'static>,
    clock: Clock,
    /// Only one thread takes this lock.
    running: Mutex<Store>,
}

fn open(capacity: usize, clock: &Clock) -> Store {
    Store::open(Settings { directory: PathBuf::new(), capacity, clock: clock.clone() }, || 0)
        .unwrap()
}

impl Host {
    fn after_one_hit() -> Self {
        directory::empty();
        let clock = CachedClock::following(&ManualClock::new()).into();
        let host = Self { name: ann(Layout::Sliding, 9), running: open(1, &clock).into(), clock };
        host.hit();
        host
    }

    fn hit(&self) -> Answer {
        self.running.lock().unwrap().change(self.name, hit).unwrap()
    }

    fn forget(&self) -> Answer {
        self.running.lock().unwrap().change(self.name, |budget| budget.forget()).unwrap();
        Done
    }

    fn grow(&self) -> Answer {
        open(2, &self.clock);
        Done
    }

    fn used_in_the_new_pool(&self) -> Answer {
        open(2, &self.clock).read(self.name, used).unwrap()
    }
}

/// The hit may count twice, but must count.
#[test]
fn a_larger_pool_has_every_hit() {
    model(Host::after_one_hit)
        .thread(&[Host::hit])
        .thread(&[Host::grow])
        .afterwards(&[Host::used_in_the_new_pool])
        .tolerating(|history| history.afterwards == [Count(3)])
        .requiring(|history| matches!(history.afterwards[..], [Count(2 | 3)]))
        .check();
}

/// Unlike a hit, this change has no fence of its own.
#[test]
fn a_larger_pool_has_no_key_that_was_cleared() {
    model(Host::after_one_hit)
        .thread(&[Host::forget])
        .thread(&[Host::grow])
        .afterwards(&[Host::used_in_the_new_pool])
        .requiring(|history| history.afterwards == [Count(0)])
        .check();
}
