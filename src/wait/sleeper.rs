//! One request, from its arrival to its answer.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use super::booking::book;
use super::claim::{Claim, admit, refused_by, slowest};
use super::lines::{Locked, with_line};
use super::serve::{RETRY, Round, serve};
use crate::adjust::joint::MAX_LIMITS;
use crate::clock::Timeline;
use crate::platform::sync::{Ordering, SerialNumbers};
use crate::time::{self, Ticks};
use crate::{Decision, Receipt, Reservation};

/// A charge for each claim, or the denial.
pub(super) type Answer = Result<Vec<Reservation>, Decision>;

/// What the lines know of a request. Its times are on the clock of its first claim.
pub(super) struct Sleeper {
    pub(super) number: u64,
    pub(super) claims: Box<[Claim]>,
    pub(super) arrived: Ticks,
    pub(super) deadline: Ticks,
    /// Another like it will follow as soon as it is served.
    pub(super) is_pacer: bool,
    /// Set under the locks of its lines, as it leaves them.
    answer: Mutex<Option<Answer>>,
}

impl Sleeper {
    /// The claims that it stands in line for.
    pub(super) fn standing(&self) -> impl Iterator<Item = &Claim> {
        self.claims.iter().filter(|claim| claim.cost > 0)
    }

    pub(super) fn joint_number(&self) -> Option<u64> {
        (self.claims.len() > 1).then_some(self.number)
    }

    pub(super) fn answer(&self) -> MutexGuard<'_, Option<Answer>> {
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

/// A request that has been answered or has its place. Dropping it costs the others nothing.
pub(crate) enum Wait<const N: usize> {
    Answered(Option<Result<[Reservation; N], Decision>>),
    InLine(InLine),
}

pub(crate) struct InLine {
    sleeper: Arc<Sleeper>,
    /// When it last meant to wake.
    alarm: Option<Ticks>,
    #[cfg(feature = "tokio")]
    timer: Option<crate::clock::Sleep>,
}

impl<const N: usize> Wait<N> {
    /// The claims must be on different budgets, or cost nothing.
    pub(super) fn begin(claims: [Claim; N], stay: Stay) -> Self {
        let mut is_first = true;
        for claim in claims.iter().filter(|claim| claim.cost > 0) {
            if let Some(front) = with_line(claim, |line| line.front().cloned()) {
                front.into_iter().for_each(serve);
                is_first &= with_line(claim, |_| ()).is_none();
            }
        }
        if is_first && let Some(charges) = charge_at_once(&claims) {
            return Self::Answered(Some(Ok(charges)));
        }
        match join(&claims, stay) {
            Ok(sleeper) => {
                serve(Arc::clone(&sleeper));
                Self::InLine(InLine {
                    sleeper,
                    alarm: None,
                    #[cfg(feature = "tokio")]
                    timer: None,
                })
            }
            Err(denial) => Self::Answered(Some(Err(denial))),
        }
    }

    pub(super) fn block(mut self) -> Result<[Receipt; N], Decision> {
        if let Self::InLine(place) = &mut self {
            let waker = Timeline::unparker();
            loop {
                match place.look(&waker) {
                    Break(answer) => return keep(answer),
                    Continue(alarm) => place.timeline().park_until(alarm, &waker),
                }
            }
        }
        self.take_answer()
    }

    fn take_answer(&mut self) -> Result<[Receipt; N], Decision> {
        let Self::Answered(answer) = self else { unreachable!("the request is in line") };
        Ok(answer.take().expect("a wait is answered once")?.map(Reservation::keep))
    }
}

#[cfg(feature = "tokio")]
impl<const N: usize> Future for Wait<N> {
    type Output = Result<[Receipt; N], Decision>;

    fn poll(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Self::Output> {
        use std::task::{Poll, ready};

        let Self::InLine(place) = &mut *self else { return Poll::Ready(self.take_answer()) };
        loop {
            let last_alarm = place.alarm;
            let alarm = match place.look(context.waker()) {
                Break(answer) => return Poll::Ready(keep(answer)),
                Continue(alarm) => alarm,
            };
            let timer = place.timer.take().filter(|_| last_alarm == Some(alarm));
            let timer = timer.unwrap_or_else(|| place.timeline().sleep_until(alarm));
            ready!(std::pin::Pin::new(place.timer.insert(timer)).poll(context));
            place.timer = None;
        }
    }
}

/// A wait for so many claims as are known only at run time. It gives a receipt for each, and more.
#[allow(clippy::large_enum_variant, reason = "the usual wait should not allocate")]
pub(crate) enum AnyWait {
    One(Wait<1>),
    Several(Box<Wait<MAX_LIMITS>>),
}

impl AnyWait {
    /// A budget that is named twice is charged once.
    pub(crate) fn begin(claims: &[Claim], stay: Stay) -> Self {
        if let [only] = claims {
            return Self::One(Wait::begin([only.clone()], stay));
        }
        let padded = std::array::from_fn(|index| match claims.get(index) {
            Some(claim) if !claims[..index].iter().any(|it| it.has_budget_of(claim)) => {
                claim.clone()
            }
            _ => Claim { cost: 0, ..claims[0].clone() },
        });
        Self::Several(Box::new(Wait::begin(padded, stay)))
    }

    pub(super) fn block(self) -> Result<(), Decision> {
        match self {
            Self::One(wait) => wait.block().map(drop),
            Self::Several(wait) => wait.block().map(drop),
        }
    }
}

#[cfg(feature = "tokio")]
impl Future for AnyWait {
    type Output = Result<Vec<Receipt>, Decision>;

    fn poll(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Self::Output> {
        match &mut *self {
            Self::One(wait) => std::pin::Pin::new(wait).poll(context).map_ok(Vec::from),
            Self::Several(wait) => std::pin::Pin::new(wait).poll(context).map_ok(Vec::from),
        }
    }
}

fn keep<const N: usize>(answer: Answer) -> Result<[Receipt; N], Decision> {
    let mut charges = answer?.into_iter();
    Ok(std::array::from_fn(|_| charges.next().expect("each claim has a charge").keep()))
}

/// Takes no lock and does not allocate.
fn charge_at_once<const N: usize>(claims: &[Claim; N]) -> Option<[Reservation; N]> {
    let is_ready = |claim: &Claim| {
        let peeked = claim.peek();
        claim.cost == 0 || peeked.is_allowed() && peeked.delay().is_zero()
    };
    let mut booked = [const { None }; N];
    (claims.iter().all(is_ready) && book(claims, Ticks::MAX, &mut booked).ok()? == 0)
        .then(|| booked.map(|turn| Reservation::due_now(turn.expect("all were booked").keep())))
}

fn join<const N: usize>(claims: &[Claim; N], stay: Stay) -> Result<Arc<Sleeper>, Decision> {
    static NUMBERS: SerialNumbers = SerialNumbers::new(1);
    let mut lines = Locked::new(claims);
    let arrived = claims[0].now();
    let mut deadline = Ticks::MAX;
    if let Stay::UpTo(max_wait) = stay {
        let waits = claims.each_ref().map(|claim| wait_of(&mut lines, claim, None));
        admit(claims, waits, time::ticks(max_wait))?;
        // A turn that was in time must not be refused because a timer was late.
        deadline = (arrived + claims[0].timer_slack()).saturating_add(time::ticks(max_wait));
    }
    let sleeper = Arc::new(Sleeper {
        // Relaxed: the locks order the numbers of any two sleepers that share a line.
        number: NUMBERS.fetch_add(1, Ordering::Relaxed),
        claims: claims[..].into(),
        arrived,
        deadline,
        is_pacer: matches!(stay, Stay::Pacing),
        answer: Mutex::new(None),
    });
    sleeper.standing().for_each(|claim| lines.open(claim).join(&sleeper, claim.cost));
    Ok(sleeper)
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
    fn look(&mut self, waker: &Waker) -> ControlFlow<Answer, Ticks> {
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
