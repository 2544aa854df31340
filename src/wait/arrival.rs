//! One request, from its arrival to its answer.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;
#[cfg(feature = "tokio")]
use std::{
    pin::Pin,
    task::{Context, Poll},
};

use arrayvec::ArrayVec;

use super::booking::book;
use super::lines::with_line;
use super::serve::serve;
use super::sleeper::{InLine, Rank, Served, Sleeper, Stay, join};
use crate::Decision;
use crate::request::{Claim, Order, Ticket};
use crate::time::{self, Ticks};

/// How long an answer may wait for its task to be polled. A busy runtime takes less, so anything
/// longer is a stall, after which all whose turns came meanwhile would go at once.
const GRACE: Duration = Duration::from_millis(100);

/// A ticket for each claim, or the denial.
pub(super) type Answer<const MOST: usize> = Result<ArrayVec<Ticket, MOST>, Decision>;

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
        let mut tickets = ArrayVec::from_iter(tickets.into_iter().map(Ticket::going_ahead));
        Ticket::split(&mut tickets, &self.order, &self.costs);
        tickets
    }
}

/// A request of up to `MOST` claims that has been answered or has its place. Dropping it costs the
/// others nothing.
pub(crate) struct Wait<const MOST: usize> {
    stage: Stage<MOST>,
    merger: Merger<MOST>,
    stay: Stay,
    /// Doubled for each turn that is taken again, so that even a task that is always late gets through.
    grace: Ticks,
}

enum Stage<const MOST: usize> {
    Answered(Option<Answer<MOST>>),
    InLine(InLine),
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
        let stage = match is_first.then(|| charge_at_once(&claims)).flatten() {
            Some(tickets) => Stage::Answered(Some(Ok(tickets))),
            None => Stage::of(join(&claims, stay, Rank::New)),
        };
        Self::at(stage, merger, stay)
    }

    /// Waits for another turn, ahead of the line. `unused` has the tickets of one that went stale.
    #[cfg(feature = "tower")]
    pub(crate) fn again(
        claims: &[Claim],
        unused: ArrayVec<Ticket, MOST>,
        stay: Stay,
        rank: Rank,
    ) -> Self {
        let mut claims = ArrayVec::<_, MOST>::from_iter(claims.iter().cloned());
        let merger = Merger::merge(&mut claims);
        Self::at(Stage::again(&claims, unused, stay, rank), merger, stay)
    }

    fn at(stage: Stage<MOST>, merger: Merger<MOST>, stay: Stay) -> Self {
        Self { stage, merger, stay, grace: time::ticks(GRACE) }
    }

    pub(super) fn block(mut self) -> Answer<MOST> {
        match &mut self.stage {
            Stage::Answered(answer) => Ok(self.merger.keep(take_once(answer)?)),
            Stage::InLine(place) => Ok(self.merger.keep(place.block()?)),
        }
    }

    /// Gives the answer, or the sleep that `look` asks for. A turn that has gone stale since the last
    /// call is given back and taken again.
    pub(super) fn advance<Sleep>(
        &mut self,
        mut look: impl FnMut(&mut InLine) -> ControlFlow<Served, Sleep>,
    ) -> ControlFlow<Answer<MOST>, Sleep> {
        let Self { stage, merger, stay, grace } = self;
        loop {
            let answer = match stage {
                Stage::Answered(answer) => take_once(answer),
                Stage::InLine(place) => match look(place) {
                    Break(served) => served.map(ArrayVec::from_iter),
                    Continue(sleep) => return Continue(sleep),
                },
            };
            let Ok(tickets) = answer else { return Break(answer) };
            let claims = tickets.iter().filter_map(|ticket| Some(ticket.in_table()?.0));
            // One long step of a manual clock stands for many short ones, in which nobody was late.
            let is_stepped =
                matches!(stay, Stay::UpTo(_)) && claims.clone().any(Claim::has_manual_clock);
            if is_stepped || !Ticket::are_stale(&tickets, *grace) {
                return Break(Ok(merger.keep(tickets)));
            }
            let claims = ArrayVec::<_, MOST>::from_iter(claims.cloned());
            (*stage, *grace) =
                (Stage::again(&claims, tickets, *stay, Rank::Ready), grace.saturating_mul(2));
        }
    }
}

fn take_once<T>(answer: &mut Option<T>) -> T {
    answer.take().expect("a wait is answered once")
}

impl<const MOST: usize> Stage<MOST> {
    fn of(joined: Result<Arc<Sleeper>, Decision>) -> Self {
        match joined {
            Ok(sleeper) => Self::InLine(InLine::of(sleeper)),
            Err(denial) => Self::Answered(Some(Err(denial))),
        }
    }

    fn again(claims: &[Claim], unused: ArrayVec<Ticket, MOST>, stay: Stay, rank: Rank) -> Self {
        // The place comes first, so that the refund goes to this request and not to the next in line.
        let joined = join(claims, stay, rank);
        unused.into_iter().for_each(|mut ticket| _ = ticket.settle_here(0));
        Self::of(joined)
    }
}

#[cfg(feature = "tokio")]
impl<const MOST: usize> Future for Wait<MOST> {
    type Output = Answer<MOST>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = self.get_mut().advance(|place| place.look_on_tokio(context));
        answer.break_value().map_or(Poll::Pending, Poll::Ready)
    }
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
    (delay == 0).then(|| tickets.into_iter().map(Ticket::due).collect())
}
