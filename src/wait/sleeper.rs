//! A request that stands in line, until it is answered or gives up.

use std::ops::ControlFlow::{self, Break, Continue};
#[cfg(feature = "tokio")]
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
#[cfg(feature = "tokio")]
use std::task::Context;
use std::task::Waker;
use std::time::Duration;

use super::estimate::{admit, refused_by, slowest};
use super::lines::Locked;
use super::serve::{RETRY, Round, serve};
use crate::Decision;
use crate::clock::{Alarm, Timeline};
use crate::platform::fork;
use crate::platform::sync::serial_number;
use crate::request::{Claim, Ticket};
use crate::time::{self, Ticks};

/// A ticket for each claim, or the denial. The tickets are refunded if their request never learns of
/// them.
pub(super) type Served = Result<Vec<Ticket>, Decision>;

/// Which part of a line a request joins. It is added to the sleeper's number, by which lines are sorted.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "tower"), allow(dead_code))]
#[repr(u64)]
pub(crate) enum Rank {
    /// Its turn went stale, and it can use another at once.
    Ready = 0,
    /// Its turn went stale, and so may the next. Ahead of those that are ready, such requests could
    /// pass one turn among themselves for ever.
    Again = 1 << 62,
    New = 1 << 63,
}

/// What the lines know of a request. Its times are on the clock of its first claim.
pub(super) struct Sleeper {
    pub(super) number: u64,
    pub(super) claims: Box<[Claim]>,
    pub(super) arrived: Ticks,
    pub(super) deadline: Ticks,
    /// Another like it will follow as soon as it is served.
    pub(super) is_pacer: bool,
    /// The [`fork::count`] of the process in whose lines it stands.
    forks: u64,
    /// Set under the locks of its lines, as it leaves them.
    answer: Mutex<Option<Served>>,
}

impl Sleeper {
    /// A new sleeper, behind all others of its rank.
    fn line_up(
        lines: &mut Locked<'_>,
        claims: &[Claim],
        (arrived, deadline): (Ticks, Ticks),
        (is_pacer, rank): (bool, Rank),
    ) -> Arc<Self> {
        let sleeper = Arc::new(Self {
            // The locks order the numbers of any two sleepers that share a line.
            number: serial_number() + rank as u64,
            claims: claims.into(),
            arrived,
            deadline,
            is_pacer,
            forks: fork::count(),
            answer: Mutex::new(None),
        });
        sleeper.standing().for_each(|claim| lines.open(claim).join(&sleeper, claim.cost));
        sleeper
    }

    /// Whether it is a copy that a `fork` made. Its place and its answer are then the parent's.
    fn is_inherited(&self) -> bool {
        self.forks != fork::count()
    }

    /// The claims that it stands in line for.
    pub(super) fn standing(&self) -> impl Iterator<Item = &Claim> {
        self.claims.iter().filter(|claim| claim.cost > 0)
    }

    pub(super) fn joint_number(&self) -> Option<u64> {
        (self.claims.len() > 1).then_some(self.number)
    }

    pub(super) fn answer(&self) -> MutexGuard<'_, Option<Served>> {
        self.answer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How long a request will wait.
#[derive(Clone, Copy)]
pub(crate) enum Stay {
    UpTo(Duration),
    /// A pacer's item, which outwaits even a lockout or a full table.
    Pacing,
}

pub(super) struct InLine {
    sleeper: Arc<Sleeper>,
    /// When it last meant to wake.
    alarm: Option<Ticks>,
    #[cfg(feature = "tokio")]
    timer: Option<crate::clock::Sleep>,
}

pub(super) fn join(claims: &[Claim], stay: Stay, rank: Rank) -> Result<Arc<Sleeper>, Decision> {
    let mut lines = Locked::new(claims);
    let arrived = claims[0].now();
    let mut deadline = Ticks::MAX;
    if let Stay::UpTo(max_wait) = stay {
        if rank == Rank::New {
            let waits = claims.iter().map(|claim| wait_of(&mut lines, claim, None));
            admit(claims, waits, time::ticks(max_wait))?;
        }
        // A turn that was in time must not be refused because a timer was late.
        deadline = (arrived + claims[0].timer_slack()).saturating_add(time::ticks(max_wait));
    }
    let is_pacer = matches!(stay, Stay::Pacing);
    Ok(Sleeper::line_up(&mut lines, claims, (arrived, deadline), (is_pacer, rank)))
}

fn wait_of(lines: &mut Locked<'_>, claim: &Claim, number: Option<u64>) -> Ticks {
    match lines.get(claim) {
        Some(line) if claim.cost > 0 => line.wait_of(claim, number),
        _ => claim.wait(),
    }
}

impl InLine {
    pub(super) fn of(sleeper: Arc<Sleeper>) -> Self {
        serve(Arc::clone(&sleeper));
        Self {
            sleeper,
            alarm: None,
            #[cfg(feature = "tokio")]
            timer: None,
        }
    }

    pub(super) fn block(&mut self) -> Served {
        let waker = Timeline::unparker();
        loop {
            match self.look(&waker) {
                Break(served) => return served,
                Continue(alarm) => self.timeline().park_until(alarm, &waker),
            }
        }
    }

    /// Gives the answer, or how long the caller may sleep on a timer of its own. A manual clock
    /// wakes `waker` instead, for as long as the alarm is kept.
    pub(super) fn look_on_any_timer(
        &mut self,
        waker: &Waker,
    ) -> ControlFlow<Served, (Duration, Option<Alarm>)> {
        let alarm = self.look(waker)?;
        Continue(self.timeline().plan_sleep(alarm, waker))
    }

    /// Gives the answer, or sets tokio's timer for the next look.
    #[cfg(feature = "tokio")]
    pub(super) fn look_on_tokio(&mut self, context: &mut Context<'_>) -> ControlFlow<Served> {
        loop {
            let last_alarm = self.alarm;
            let alarm = self.look(context.waker())?;
            let timer = self.timer.take().filter(|_| last_alarm == Some(alarm));
            let timer = timer.unwrap_or_else(|| self.timeline().sleep_until(alarm));
            if Pin::new(self.timer.insert(timer)).poll(context).is_pending() {
                return Continue(());
            }
            self.timer = None;
        }
    }

    fn timeline(&self) -> &Timeline {
        self.sleeper.claims[0].timeline()
    }

    /// Serves the lines. Gives the answer, or the time to look again unless `waker` is woken.
    fn look(&mut self, waker: &Waker) -> ControlFlow<Served, Ticks> {
        if self.sleeper.is_inherited() {
            let Sleeper { ref claims, arrived, deadline, is_pacer, .. } = *self.sleeper;
            let times = (arrived, deadline);
            let own =
                Sleeper::line_up(&mut Locked::new(claims), claims, times, (is_pacer, Rank::New));
            (self.sleeper, self.alarm) = (own, None);
        }
        let sleeper = &self.sleeper;
        if let Some(answer) = sleeper.answer().take() {
            return Break(answer);
        }
        serve(Arc::clone(sleeper));
        // Declared before the locks, so that it is dropped after them.
        let mut replaced = Vec::new();
        let mut lines = Locked::new(&sleeper.claims);
        if let Some(answer) = sleeper.answer().take() {
            return Break(answer);
        }
        let (claims, number, now) = (&*sleeper.claims, sleeper.number, self.timeline().now());
        let (index, wait) = slowest(claims.iter().map(|c| wait_of(&mut lines, c, Some(number))));
        let is_front = sleeper.standing().all(|claim| lines.open(claim).is_led_by(number));
        if now >= sleeper.deadline && !is_front {
            let mut round = Round::default();
            round.dismiss(&mut lines, sleeper, false);
            drop(lines);
            round.finish();
            return Break(Err(refused_by(claims, index, claims[index].too_late(wait))));
        }
        let wait = sleeper.standing().map(|claim| lines.open(claim).rest()).fold(wait, Ticks::max);
        let mut alarm = match self.alarm {
            Some(alarm) if alarm > now => alarm.min(now.saturating_add(wait.max(RETRY))),
            // Ever longer, or a line that stands still would keep waking all who are in it.
            _ => now.saturating_add(wait.max(now.saturating_sub(sleeper.arrived) / 8).max(RETRY)),
        };
        for (index, claim) in claims.iter().enumerate().filter(|(_, claim)| claim.cost > 0) {
            let line = lines.open(claim);
            replaced.extend(line.set_waker(number, waker));
            if let Some(due) = line.due()
                && (line.enlists(number) || self.alarm.is_none())
            {
                let own_now = if index == 0 { now } else { claim.now() };
                // A joint front that is due here may still be waiting for another limit's clock.
                let is_joint = line.front().is_some_and(|front| front.claims.len() > 1);
                let least = if is_joint && due <= own_now { RETRY } else { 0 };
                alarm = alarm.min(now.saturating_add(due.saturating_sub(own_now).max(least)));
            }
        }
        if !is_front {
            alarm = alarm.min(sleeper.deadline);
        }
        self.alarm = Some(alarm);
        Continue(alarm)
    }
}

impl Drop for InLine {
    fn drop(&mut self) {
        if self.sleeper.is_inherited() {
            return;
        }
        let (mut round, mut lines) = (Round::default(), Locked::new(&self.sleeper.claims));
        if lines.holds(&self.sleeper) {
            round.dismiss(&mut lines, &self.sleeper, false);
        }
        drop(lines);
        // If it was served and never knew, this refunds it.
        let answer = self.sleeper.answer().take();
        drop(answer);
        round.finish();
    }
}
