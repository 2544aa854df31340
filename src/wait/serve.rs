//! Moving lines forward.
//!
//! A sleeper is served when it is at the front of all its lines. Every line is in the order of one
//! series of numbers, so the sleeper with the lowest is never waiting for another.

use std::sync::Arc;
use std::task::Waker;

use super::booking::{book, can_book_ahead};
use super::estimate::{is_barred, refused_by, slowest, worst_of};
use super::lines::Locked;
use super::sleeper::{Served, Sleeper};
use super::turns::Turn;
use crate::request::{Claim, MAX_LIMITS, Ticket};
use crate::setup::Capability;
use crate::time::{self, TICKS_PER_NANO, Ticks};
use crate::{Decision, Outcome};

/// The shortest sleep that rests on a guess: 1 ms.
pub(super) const RETRY: Ticks = 1_000_000 * TICKS_PER_NANO;

/// Serves all whose turn has come in the lines that `sleeper` stands in.
pub(super) fn serve(sleeper: Arc<Sleeper>) {
    serve_quietly(sleeper).into_iter().for_each(Waker::wake);
}

/// The same, leaving the caller to wake them.
pub(super) fn serve_quietly(sleeper: Arc<Sleeper>) -> Vec<Waker> {
    Round { fronts: vec![sleeper], woken: Vec::new() }.run()
}

/// What is left to do once the locks are let go.
#[derive(Default)]
pub(super) struct Round {
    fronts: Vec<Arc<Sleeper>>,
    woken: Vec<Waker>,
}

enum Step {
    /// If the sleeper `awaits_permit`, a permit that comes back ends the sleep early.
    Sleep {
        wait: Ticks,
        awaits_permit: bool,
    },
    Answer(Served),
    /// A manual clock moved, so the time of the turn just booked is not known.
    Again,
}

impl Round {
    pub(super) fn finish(self) {
        self.run().into_iter().for_each(Waker::wake);
    }

    fn run(mut self) -> Vec<Waker> {
        while let Some(sleeper) = self.fronts.pop() {
            self.attend(&sleeper);
        }
        self.woken
    }

    /// Takes `sleeper` out of its lines.
    pub(super) fn dismiss(&mut self, lines: &mut Locked<'_>, sleeper: &Sleeper, comes_back: bool) {
        for claim in sleeper.standing() {
            let line = lines.open(claim);
            let was_front = line.is_led_by(sleeper.number);
            let waker = line.leave(sleeper.number, &mut self.woken);
            self.woken.extend(waker);
            self.fronts.extend(line.front().filter(|_| was_front).cloned());
            if !comes_back || line.turns.first().is_none() {
                lines.close_if_empty(claim);
            }
        }
    }

    fn attend(&mut self, sleeper: &Arc<Sleeper>) {
        let mut lines = Locked::new(&sleeper.claims);
        if !lines.holds(sleeper) {
            return;
        }
        let (mut is_behind, mut is_early, mut is_planned) = (false, false, true);
        for claim in sleeper.standing() {
            let line = lines.open(claim);
            if let Some(front) = line.front().filter(|front| front.number != sleeper.number) {
                is_behind = true;
                if !self.fronts.iter().any(|listed| listed.number == front.number) {
                    self.fronts.push(Arc::clone(front));
                }
            }
            is_early |= line.due().is_some_and(|due| due > claim.now());
            is_planned &= line.due().is_some();
        }
        if is_behind || is_planned && is_early {
            return;
        }
        let nows: Vec<Ticks> = sleeper.claims.iter().map(Claim::now).collect();
        match step(&mut lines, sleeper, &nows) {
            Step::Sleep { wait, awaits_permit } => {
                for (claim, now) in sleeper.claims.iter().zip(nows).filter(|(c, _)| c.cost > 0) {
                    let line = lines.open(claim);
                    line.book_ahead();
                    line.set_due(now.saturating_add(wait), awaits_permit, &mut self.woken);
                }
            }
            Step::Answer(answer) => {
                self.dismiss(&mut lines, sleeper, sleeper.is_pacer && answer.is_ok());
                *sleeper.answer() = Some(answer);
            }
            Step::Again => self.fronts.push(Arc::clone(sleeper)),
        }
    }
}

/// Decides for a sleeper that is at the front of all its lines. `nows` has the time of each claim.
fn step(lines: &mut Locked<'_>, sleeper: &Sleeper, nows: &[Ticks]) -> Step {
    let (claims, patience) = (&*sleeper.claims, sleeper.deadline.saturating_sub(nows[0]));
    if !sleeper.standing().all(|claim| has_turn(lines, sleeper, claim)) {
        sleeper.standing().for_each(|claim| lines.open(claim).turns.give_back());
        if let Some(step) = book_turn(lines, sleeper, nows, patience) {
            return step;
        }
    }
    let (index, wait) = slowest(claims.iter().zip(nows).map(|(claim, &now)| {
        let line = lines.get(claim).filter(|_| claim.cost > 0);
        line.and_then(|line| line.turns.first()).map_or(0, |turn| turn.at.saturating_sub(now))
    }));
    if wait > patience {
        return Step::Answer(Err(refused_by(claims, index, claims[index].too_late(wait))));
    }
    if wait > 0 {
        return Step::Sleep { wait, awaits_permit: false };
    }
    let tickets = claims.iter().map(|claim| {
        let turn = lines.get(claim).filter(|_| claim.cost > 0).and_then(|line| line.turns.pop());
        turn.map_or_else(|| Ticket::if_admitted(claim, claim.charge()), |turn| Ok(turn.ticket))
            .map(Ticket::due)
    });
    Step::Answer(tickets.collect())
}

fn has_turn(lines: &mut Locked<'_>, sleeper: &Sleeper, claim: &Claim) -> bool {
    let turns = &lines.open(claim).turns;
    turns.first().is_some_and(|turn| {
        // A turn that a slow pacer left unused must not let its next items through in a rush.
        let is_stale = turn.at + claim.timer_slack() < sleeper.arrived && turn.joint.is_none();
        turn.cost == claim.cost && turn.joint == sleeper.joint_number() && !is_stale
    }) && turns.have_quota_of(claim)
}

/// `None` if each of the sleeper's lines now holds its turn.
fn book_turn(
    lines: &mut Locked<'_>,
    sleeper: &Sleeper,
    nows: &[Ticks],
    patience: Ticks,
) -> Option<Step> {
    let claims = &*sleeper.claims;
    let after = |denial: Decision| {
        let least = if denial.outcome() == Outcome::Limited { 1 } else { RETRY };
        match denial.retry_after().map(time::ticks) {
            Some(wait) if wait <= patience => {
                Some(Step::Sleep { wait: wait.max(least), awaits_permit: false })
            }
            // A pacer has no way to fail, so it waits until the clock is put right.
            None if sleeper.is_pacer && denial.outcome() == Outcome::ClockOutOfRange => {
                Some(Step::Sleep { wait: time::SECOND, awaits_permit: false })
            }
            _ => Some(Step::Answer(Err(denial))),
        }
    };
    // Peeking first keeps a sleeper's tries from counting towards a lockout.
    let peeked: Vec<Decision> = claims.iter().map(Claim::peek).collect();
    if peeked.iter().any(is_barred) {
        return after(worst_of(&peeked));
    }
    let (index, wait) = slowest(claims.iter().map(Claim::wait));
    let lacks_permit =
        |&at: &usize| claims[at].limiter.can(Capability::Permits) && !peeked[at].is_allowed();
    if let Some(at) = (0..claims.len()).find(lacks_permit)
        && wait <= patience
    {
        let sleep = claims[at].sleep_for_permit(nows[at], nows[0].saturating_sub(sleeper.arrived));
        return Some(Step::Sleep { wait: sleep.min(patience - wait + RETRY), awaits_permit: true });
    }
    if wait > patience || wait > 0 && !can_book_ahead(claims) {
        return after(refused_by(claims, index, claims[index].too_late(wait)));
    }
    let (delay, booked) = match book::<MAX_LIMITS>(claims, Ticks::MAX) {
        Ok(booked) => booked,
        Err(denial) => return after(denial),
    };
    if delay == 0 {
        return Some(Step::Answer(Ok(booked.into_iter().map(Ticket::due).collect())));
    }
    let later: Vec<Ticks> = claims.iter().map(Claim::now).collect();
    if (0..claims.len())
        .any(|index| claims[index].has_manual_clock() && later[index] != nows[index])
    {
        return Some(Step::Again);
    }
    for ((claim, ticket), now) in claims.iter().zip(booked).zip(later) {
        if claim.cost > 0 {
            let (at, joint) = (now + delay, sleeper.joint_number());
            let turn = Turn { ticket, at, cost: claim.cost, joint };
            lines.open(claim).keep_turn(sleeper.number, turn);
        }
    }
    None
}
