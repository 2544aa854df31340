//! Limiters that share one region as processes share a mapped file. A flag stands in for the lock
//! that the kernel frees.

use std::sync::Arc;

use crate::engine::{CachedRule, Host};
use crate::storage::{SharedMemory, Storage};
use crate::platform::sync::{AtomicBool, AtomicU64, Ordering};
use crate::{Builder, Limiter, Quota};

struct Machine {
    words: Vec<AtomicU64>,
    deaths: Vec<AtomicBool>,
}

struct Seat(Arc<Machine>, u64);

impl SharedMemory for Seat {
    fn words(&self) -> &[AtomicU64] {
        &self.0.words
    }

    fn id(&self) -> [u64; 3] {
        [0; 3]
    }

    fn seat(&self) -> u64 {
        self.1
    }

    fn has_died(&self, seat: u64) -> bool {
        self.0.deaths[seat as usize].load(Ordering::Acquire)
    }
}

pub struct Process {
    pub limiter: Limiter,
    seat: Arc<Seat>,
}

impl Process {
    pub fn start(count: u64, builder: &Builder) -> Vec<Self> {
        let mut machine = None;
        let start = |number| {
            let mut seat = None;
            let limiter = builder.build_in(number == 1, |layout| {
                let machine = machine.get_or_insert_with(|| {
                    Arc::new(Machine {
                        words: (0..layout.words()).map(|_| AtomicU64::new(0)).collect(),
                        deaths: (0..=count).map(|_| AtomicBool::new(false)).collect(),
                    })
                });
                Storage::shared(
                    seat.insert(Arc::new(Seat(machine.clone(), number))).clone(),
                    layout,
                )
            });
            Self { limiter: limiter.unwrap(), seat: seat.unwrap() }
        };
        (1..=count).map(start).collect()
    }

    /// A handle such as a process gets that opens the file now.
    pub fn join(&self) -> Limiter {
        let mut joined = self.limiter.clone();
        let changes = joined.region().header.rules.changes();
        joined.cached = CachedRule::own(joined.engine().own_rule(), changes, joined.config());
        joined
    }

    /// Call it once the process's thread has stopped for ever.
    pub fn report_death(&self) {
        let Seat(machine, number) = &*self.seat;
        machine.deaths[*number as usize].store(true, Ordering::Release);
    }

    /// `set_quota`, which gives up at once where that would sleep.
    pub fn try_set_quota(&self, quota: Quota) -> bool {
        let Self { limiter, .. } = self;
        let Some(_turn) = limiter.engine().try_right_to_change() else { return false };
        limiter.change_quota(quota, &limiter.shared.shape.later_rule(quota).unwrap());
        true
    }
}
