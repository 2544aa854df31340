//! A wait that its caller drives, on any runtime's timers.

use std::fmt;
use std::ops::ControlFlow::{Break, Continue};
use std::task::Waker;
use std::time::Duration;

use super::arrival::{Answer, Wait};
use super::sleeper::Stay;
use crate::Decision;
use crate::clock::Alarm;
use crate::request::{Claim, MAX_LIMITS};

/// Some timers refuse a longer sleep, or overflow on it.
const LONGEST_SLEEP: Duration = Duration::from_secs(86_400);

/// A place in line, from [`Waiter::line_up`](crate::Waiter::line_up) or
/// [`JointWaiter::line_up`](crate::JointWaiter::line_up). `R` is the receipt that it leads to.
///
/// Dropping it leaves the line and charges nothing, even if its turn has come meanwhile.
#[must_use = "dropping a place leaves the line"]
pub struct Place<R> {
    wait: Box<Wait<MAX_LIMITS>>,
    conclude: fn(Answer<MAX_LIMITS>) -> Result<R, Decision>,
    /// Set while it sleeps on a manual clock.
    alarm: Option<Alarm>,
}

/// What [`Place::poll`] found.
#[derive(Debug)]
#[must_use = "dropping a place leaves the line"]
pub enum Polled<R> {
    /// The wait is over, with the receipt or the denial.
    Answered(Result<R, Decision>),
    /// Poll the place again after this long, which is at most a day, or as soon as the waker is woken.
    Waiting(Place<R>, Duration),
}

impl<R> Place<R> {
    pub(super) fn new(
        claims: impl IntoIterator<Item = Claim>,
        max_wait: Duration,
        conclude: fn(Answer<MAX_LIMITS>) -> Result<R, Decision>,
    ) -> Self {
        Self { wait: Box::new(Wait::begin(claims, Stay::UpTo(max_wait))), conclude, alarm: None }
    }

    /// Serves the line, and tells whether this request has its answer. Polling early does no harm.
    ///
    /// `waker` is woken when the line moves or a [`ManualClock`](crate::ManualClock) reaches the end
    /// of the sleep. That happens on the thread which caused it, with no line locked.
    pub fn poll(mut self, waker: &Waker) -> Polled<R> {
        match self.wait.advance(|place| place.look_on_any_timer(waker)) {
            Break(answer) => Polled::Answered((self.conclude)(answer)),
            Continue((sleep, alarm)) => {
                self.alarm = alarm;
                Polled::Waiting(self, sleep.min(LONGEST_SLEEP))
            }
        }
    }
}

impl<R> fmt::Debug for Place<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Place").finish_non_exhaustive()
    }
}
