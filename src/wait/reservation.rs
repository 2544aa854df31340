//! A fixed turn in a bucket.
//!
//! A reservation is charged at once, into debt, and its turn is when the bucket would have held its
//! cost. Whoever comes later finds that debt, and gets a later turn.

use std::ops::RangeInclusive;
use std::time::Duration;

#[cfg(feature = "tokio")]
use crate::clock::Sleep;
use crate::decision::Figures;
use crate::engine::algorithm::{Debt, Meter, Rule, State, with_meter};
use crate::engine::{Snapshot, Timing, denial};
use crate::request::{Charge, Claim, Judged, Ticket};
use crate::time::{self, MAX_WORD, Ticks};
use crate::{Decision, Receipt};

/// A fixed turn, already charged. Dropping it cancels it, and gives the turn back if no later one
/// has been taken.
#[derive(Debug)]
#[must_use = "dropping a reservation cancels it"]
pub struct Reservation(pub(crate) Ticket);

impl Claim {
    /// How far off a turn for `cost` would be in the key's bucket, if it were booked now.
    pub(super) fn wait_for_turn(&self, cost: u64) -> Ticks {
        let turn = |snapshot: Snapshot<'_>, rule: &Rule| {
            snapshot.confirm(own_turn(rule, snapshot.state, cost))
        };
        let engine = self.limiter.engine();
        engine.update_if_present(self.tag, turn).unwrap_or_else(|| {
            let start =
                engine.has_unpaid_floors(self.now()).then(|| engine.start_of(self.tag, Debt::NONE));
            start.flatten().map_or(0, |start| own_turn(&start.rule, start.state(), cost))
        })
    }

    /// Charges for the earliest turn in `patience`, a span that counts from now. A window has no
    /// turn to give but the present.
    pub(super) fn reserve(&self, patience: RangeInclusive<Ticks>) -> Judged {
        if !self.takes_turns() {
            return self.charge();
        }
        let (Self { limiter, tag, cost }, mut charge) = (self, None);
        let decision = limiter.engine().decide(*tag, *cost, None, |mut snapshot, rule| {
            // A turn is a promise, so it is worked out from a reading that cannot be early.
            (snapshot.state.now, snapshot.timing) = (self.now(), Timing::After);
            let (state, cost) = (snapshot.state, *cost);
            if cost > rule.limit() {
                return with_meter!(rule, |meter| snapshot.deny(meter, cost));
            }
            let delay = own_turn(rule, state, cost).max(*patience.start());
            let at = state.now + delay;
            // As of its turn: what arrives until then and overflows the bucket must not pay for it.
            let next = rule.overdraw(State { now: at, ..state }, cost);
            let never_comes = delay > 0 && self.timeline().stands_still();
            if delay > *patience.end() || next > MAX_WORD || never_comes {
                let figures = with_meter!(rule, |meter| denial(meter, state, cost)).figures();
                let retry_after = Some(time::duration(delay));
                return snapshot.confirm(Decision::known(Figures { retry_after, ..figures }));
            }
            let notes = limiter.table().notes(snapshot.slot);
            let latest =
                (delay > 0).then(|| limiter.engine().add_turn(snapshot.slot, at, state.now));
            let Some(judged) = self.commit(&snapshot, rule, next) else {
                latest.inspect(|&latest| notes.remove_turn(latest));
                return None;
            };
            charge = judged.charge.map(|charge| charge.for_turn(at, latest.unwrap_or_default()));
            Some(judged.decision.with_delay(0))
        });
        Judged { decision, charge }
    }
}

/// The wait until the bucket holds `cost`, and a leaky one has let out all that is ahead of it.
fn own_turn(rule: &Rule, state: State<'_>, cost: u64) -> Ticks {
    if !(1..=rule.limit()).contains(&cost) {
        return 0;
    }
    with_meter!(rule, |meter| meter.balance(state, cost).retry_after(cost).max(meter.delay(state)))
}

impl Reservation {
    /// How long after it was made its turn comes.
    pub fn delay(&self) -> Duration {
        time::duration(self.turn().map_or(0, |(_, charge)| charge.delay()))
    }

    /// Blocks the thread until its turn.
    pub fn wait(self) -> Receipt {
        self.block();
        self.keep()
    }

    /// Waits on tokio's timer until its turn. Dropping the future cancels the reservation.
    #[cfg(feature = "tokio")]
    pub async fn wait_async(self) -> Receipt {
        self.sleep().await;
        self.keep()
    }

    /// Keeps the charge without waiting, for a caller that sleeps for [`delay`](Self::delay) in its
    /// own way, as on another async runtime.
    pub fn keep(self) -> Receipt {
        Receipt(self.0.going_ahead())
    }

    /// `None` if the turn was due when it was booked.
    fn turn(&self) -> Option<(&Claim, &Charge)> {
        let (claim, charge) = self.0.in_table()?;
        Some((claim, charge.filter(|charge| charge.delay() > 0)?))
    }

    pub(super) fn block(&self) {
        if let Some((claim, charge)) = self.turn() {
            claim.timeline().block_until(charge.at);
        }
    }

    #[cfg(feature = "tokio")]
    pub(super) fn sleep(&self) -> Sleep {
        self.turn().map_or(Sleep::Over, |(claim, charge)| claim.timeline().sleep_until(charge.at))
    }
}
