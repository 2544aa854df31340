//! One request, from its arrival to its answer.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::booking::book;
use super::estimate::{admit, refused_by, slowest};
use super::lines::{Locked, with_line};
use super::serve::{RETRY, Round, serve};
use crate::Decision;
use crate::clock::Timeline;
use crate::platform::fork;
use crate::platform::sync::serial_number;
use crate::request::{Claim, OnDrop, Order, Ticket};
use crate::time::{self, Ticks};

/// A ticket for each claim, or the denial. The tickets are refunded if their request never learns of
/// them.
pub(super) type Served = Result<Vec<Ticket>, Decision>;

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
    /// A new sleeper, at the back of its lines.
    fn line_up(
        lines: &mut Locked<'_>,
        claims: &[Claim],
        (arrived, deadline): (Ticks, Ticks),
        is_pacer: bool,
    ) -> Arc<Self> {
        let sleeper = Arc::new(Self {
            // The locks order the numbers of any two sleepers that share a line.
            number: serial_number(),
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

/// How a request's claims were merged, so that each can get a ticket for its own cost in the end.
#[derive(Debug)]
pub(super) struct Merger<const MOST: usize> {
    order: Order,
    costs: ArrayVec<u64, MOST>,
}

impl<const MOST: usize> Merger<MOST> {
    /// A budget that is named twice takes one place, since two places in one line never share a turn.
    pub(super) fn merge(claims: &mut [Claim]) -> Self {
        let (order, costs) = (Order::of(claims), claims.iter().map(|claim| claim.cost).collect());
        order.merge(claims);
        Self { order, costs }
    }

    /// Turns the tickets of the merged claims into those of a request that goes ahead.
    pub(super) fn keep(&self, tickets: impl IntoIterator<Item = Ticket>) -> ArrayVec<Ticket, MOST> {
        let mut tickets = ArrayVec::from_iter(tickets.into_iter().map(Ticket::kept));
        Ticket::split(&mut tickets, &self.order, &self.costs);
        tickets
    }
}

/// A request of up to `MOST` claims that has been answered or has its place. Dropping it costs the
/// others nothing.
pub(crate) struct Wait<const MOST: usize> {
    stage: Stage<MOST>,
    merger: Merger<MOST>,
}

enum Stage<const MOST: usize> {
    Answered(Option<Result<ArrayVec<Ticket, MOST>, Decision>>),
    InLine(InLine),
}

struct InLine {
    sleeper: Arc<Sleeper>,
    /// When it last meant to wake.
    alarm: Option<Ticks>,
    #[cfg(feature = "tokio")]
    timer: Option<crate::clock::Sleep>,
}

impl<const MOST: usize> Wait<MOST> {
    pub(crate) fn begin(claims: impl IntoIterator<Item = Claim>, stay: Stay) -> Self {
        let mut claims = ArrayVec::<_, MOST>::from_iter(claims);
        let merger = Merger::merge(&mut claims);
        let mut is_first = true;
        for claim in claims.iter().filter(|claim| claim.cost > 0) {
            if let Some(front) = with_line(claim, |line| line.front().cloned()) {
                front.into_iter().for_each(serve);
                is_first &= with_line(claim, |_| ()).is_none();
            }
        }
        if is_first && let Some(tickets) = charge_at_once(&claims) {
            return Self { stage: Stage::Answered(Some(Ok(tickets))), merger };
        }
        let stage = match join(&claims, stay) {
            Ok(sleeper) => {
                serve(Arc::clone(&sleeper));
                Stage::InLine(InLine {
                    sleeper,
                    alarm: None,
                    #[cfg(feature = "tokio")]
                    timer: None,
                })
            }
            Err(denial) => Stage::Answered(Some(Err(denial))),
        };
        Self { stage, merger }
    }

    /// Gives a ticket for each claim, or the denial.
    pub(super) fn block(mut self) -> Result<ArrayVec<Ticket, MOST>, Decision> {
        let place = match &mut self.stage {
            Stage::Answered(answer) => return Ok(self.merger.keep(take_once(answer)?)),
            Stage::InLine(place) => place,
        };
        let waker = Timeline::unparker();
        loop {
            match place.look(&waker) {
                Break(served) => return Ok(self.merger.keep(served?)),
                Continue(alarm) => place.timeline().park_until(alarm, &waker),
            }
        }
    }
}

fn take_once<T>(answer: &mut Option<T>) -> T {
    answer.take().expect("a wait is answered once")
}

#[cfg(feature = "tokio")]
impl<const MOST: usize> Future for Wait<MOST> {
    type Output = Result<ArrayVec<Ticket, MOST>, Decision>;

    fn poll(
        self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Self::Output> {
        use std::task::{Poll, ready};

        let Self { stage, merger } = self.get_mut();
        let place = match stage {
            Stage::Answered(answer) => return Poll::Ready(Ok(merger.keep(take_once(answer)?))),
            Stage::InLine(place) => place,
        };
        loop {
            let last_alarm = place.alarm;
            let alarm = match place.look(context.waker()) {
                Break(served) => return Poll::Ready(Ok(merger.keep(served?))),
                Continue(alarm) => alarm,
            };
            let timer = place.timer.take().filter(|_| last_alarm == Some(alarm));
            let timer = timer.unwrap_or_else(|| place.timeline().sleep_until(alarm));
            ready!(std::pin::Pin::new(place.timer.insert(timer)).poll(context));
            place.timer = None;
        }
    }
}

/// The ticket of a turn that has come. If its request never learns of it, it is refunded.
pub(super) fn due(ticket: Ticket) -> Ticket {
    ticket.dropping_as(OnDrop::Settle(0))
}

/// Takes no lock and does not allocate.
fn charge_at_once<const MOST: usize>(claims: &[Claim]) -> Option<ArrayVec<Ticket, MOST>> {
    let is_ready = |claim: &Claim| {
        let peeked = claim.peek();
        claim.cost == 0 || peeked.is_allowed() && peeked.delay().is_zero()
    };
    if !claims.iter().all(is_ready) {
        return None;
    }
    let (delay, tickets) = book::<MOST>(claims, Ticks::MAX).ok()?;
    (delay == 0).then(|| tickets.into_iter().map(due).collect())
}

fn join(claims: &[Claim], stay: Stay) -> Result<Arc<Sleeper>, Decision> {
    let mut lines = Locked::new(claims);
    let arrived = claims[0].now();
    let mut deadline = Ticks::MAX;
    if let Stay::UpTo(max_wait) = stay {
        let waits = claims.iter().map(|claim| wait_of(&mut lines, claim, None));
        admit(claims, waits, time::ticks(max_wait))?;
        // A turn that was in time must not be refused because a timer was late.
        deadline = (arrived + claims[0].timer_slack()).saturating_add(time::ticks(max_wait));
    }
    Ok(Sleeper::line_up(&mut lines, claims, (arrived, deadline), matches!(stay, Stay::Pacing)))
}

fn wait_of(lines: &mut Locked<'_>, claim: &Claim, number: Option<u64>) -> Ticks {
    match lines.get(claim) {
        Some(line) if claim.cost > 0 => line.wait_of(claim, number),
        _ => claim.wait(),
    }
}

impl InLine {
    fn timeline(&self) -> &Timeline {
        self.sleeper.claims[0].timeline()
    }

    /// Serves the lines. Gives the answer, or the time to look again unless `waker` is woken.
    fn look(&mut self, waker: &Waker) -> ControlFlow<Served, Ticks> {
        if self.sleeper.is_inherited() {
            let Sleeper { ref claims, arrived, deadline, is_pacer, .. } = *self.sleeper;
            let own =
                Sleeper::line_up(&mut Locked::new(claims), claims, (arrived, deadline), is_pacer);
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
