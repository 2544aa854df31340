//! Sleeping on a manual clock. Moving it costs in proportion to the alarms that go off.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::ManualClock;
use crate::clock::{Choice, Timeline};
use crate::time::Ticks;

/// Runs with the clock standing at its time, and returns whom to wake once the move is over.
type Errand = Box<dyn FnOnce() -> Vec<Waker> + Send>;

/// A time, and a serial number.
type Entry = (Duration, u64);

#[derive(Default)]
pub(super) struct Alarms(Mutex<Lists>);

#[derive(Default)]
struct Lists {
    entries_made: u64,
    wakers: BTreeMap<Entry, Waker>,
    errands: BTreeMap<Entry, Errand>,
}

impl Alarms {
    fn lock(&self) -> MutexGuard<'_, Lists> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Alarms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Alarms").finish_non_exhaustive()
    }
}

/// Dropping it takes the alarm off the clock.
#[derive(Debug)]
pub(crate) struct Alarm(Arc<Alarms>, Entry);

impl Drop for Alarm {
    fn drop(&mut self) {
        let mut lists = self.0.lock();
        let removed = (lists.wakers.remove(&self.1), lists.errands.remove(&self.1));
        // The last waker of a task takes the task with it, and so perhaps another alarm.
        drop(lists);
        drop(removed);
    }
}

impl ManualClock {
    /// `None` if the time has come.
    pub(in crate::clock) fn wake_at(&self, time: Duration, waker: &Waker) -> Option<Alarm> {
        self.list(time, |lists, entry| _ = lists.wakers.insert(entry, waker.clone()))
    }

    fn list(&self, time: Duration, add: impl FnOnce(&mut Lists, Entry)) -> Option<Alarm> {
        // Reading the time under the lock means that no move can slip in before the entry is made.
        let mut lists = self.alarms.lock();
        if self.now() >= time {
            return None;
        }
        lists.entries_made += 1;
        let entry = (time, lists.entries_made);
        add(&mut lists, entry);
        Some(Alarm(Arc::clone(&self.alarms), entry))
    }

    /// Moves the clock to each errand within `span`, and takes the way gone off `span`.
    pub(super) fn run_errands(&self, span: &mut Duration) -> Vec<Waker> {
        let mut woken = Vec::new();
        loop {
            let (mut lists, now) = (self.alarms.lock(), self.now());
            let next = lists.errands.first_entry();
            let Some(next) = next.filter(|next| next.key().0.saturating_sub(now) <= *span) else {
                return woken;
            };
            let ((time, _), errand) = next.remove_entry();
            let step = time.saturating_sub(now);
            self.dial.advance(step);
            *span -= step;
            drop(lists);
            woken.extend(errand());
        }
    }

    pub(super) fn wake_sleepers(&self, mut woken: Vec<Waker>) {
        let (mut lists, now) = (self.alarms.lock(), self.now());
        while let Some(next) = lists.wakers.first_entry().filter(|next| next.key().0 <= now) {
            woken.push(next.remove());
        }
        drop(lists);
        woken.into_iter().for_each(Waker::wake);
    }
}

impl Timeline {
    /// A manual clock runs `errand` as it passes `time`, unless the result has been dropped. No
    /// other clock can.
    pub(crate) fn run_at(
        &self,
        time: Ticks,
        errand: impl FnOnce() -> Vec<Waker> + Send + 'static,
    ) -> Option<Box<dyn Send>> {
        let (clock, time) = self.on_manual_clock(time)?;
        let add = |lists: &mut Lists, entry| _ = lists.errands.insert(entry, Box::new(errand));
        Some(Box::new(clock.list(time, add)?))
    }

    pub(crate) fn block_until(&self, time: Ticks) {
        match self.on_manual_clock(time) {
            Some((clock, unix_time)) if time > self.now() => {
                let waker = Self::unparker();
                while let Some(_alarm) = clock.wake_at(unix_time, &waker) {
                    thread::park();
                }
            }
            _ => thread::sleep(self.time_until(time)),
        }
    }

    /// Parks the thread, which `waker` must unpark, until `time` or until it is woken.
    pub(crate) fn park_until(&self, time: Ticks, waker: &Waker) {
        match self.on_manual_clock(time) {
            Some((clock, time)) => {
                if let Some(_alarm) = clock.wake_at(time, waker) {
                    thread::park();
                }
            }
            None => thread::park_timeout(self.time_until(time)),
        }
    }

    /// How long to sleep on the system's timers so as to wake at `time`. Those timers say nothing of a
    /// manual clock, so there the sleep has no end, and the alarm wakes `waker`.
    pub(crate) fn plan_sleep(&self, time: Ticks, waker: &Waker) -> (Duration, Option<Alarm>) {
        match self.on_manual_clock(time).map(|(clock, time)| clock.wake_at(time, waker)) {
            Some(Some(alarm)) => (Duration::MAX, Some(alarm)),
            Some(None) => (Duration::ZERO, None),
            None => (self.time_until(time), None),
        }
    }

    /// A waker for [`park_until`](Self::park_until).
    pub(crate) fn unparker() -> Waker {
        Waker::from(Arc::new(Unpark(thread::current())))
    }

    /// `None` past the limiter's life too, where the clock is beyond every alarm that could be set.
    pub(in crate::clock) fn on_manual_clock(
        &self,
        time: Ticks,
    ) -> Option<(&ManualClock, Duration)> {
        let Choice::Manual(clock) = &self.clock().0 else { return None };
        (self.now() < crate::time::END_OF_LIFE).then(|| (clock, self.unix_time_of(time)))
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
