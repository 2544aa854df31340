//! A fixed turn in a bucket.
//!
//! A reservation is charged at once, into debt, and its turn is when the bucket would have held its
//! cost. Whoever comes later finds that debt, and gets a later turn.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::decision::Figures;
use crate::engine::algorithm::{Meter, Rule, State, with_meter};
use crate::engine::{Host, Snapshot, Timing, denial};
use crate::time::{self, MAX_WORD, Ticks};
use crate::{Decision, Limiter, Receipt};

/// A fixed turn, already charged. Dropping it cancels it, and gives the turn back if no later one
/// has been taken.
#[derive(Debug)]
#[must_use = "dropping a reservation cancels it"]
pub struct Reservation {
    /// Taken when the wait is over.
    receipt: Option<Receipt>,
    /// `None` if it is due, and holds no place before later ones.
    turn: Option<Turn>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Turn {
    at: Ticks,
    delay: Ticks,
    /// The slot's latest turn before and after it.
    latest: Option<(Ticks, Ticks)>,
}

impl Limiter {
    /// How far off the key's turn would be if it joined the line now.
    pub(crate) fn wait_for_turn(&self, tag: u64, cost: u64) -> Ticks {
        let turn = |snapshot: Snapshot<'_>, rule: &Rule| {
            snapshot.confirm(own_turn(rule, snapshot.state, cost))
        };
        self.engine().update_if_present(tag, turn).unwrap_or(0)
    }

    /// `patience` is the span from now in which the turn may fall.
    pub(crate) fn reserve(
        &self,
        tag: u64,
        cost: u64,
        patience: RangeInclusive<Ticks>,
    ) -> Result<Reservation, Decision> {
        let (mut turn, mut charge) = (Turn::default(), None);
        let decision = self.engine().decide(tag, cost, None, |mut snapshot, rule| {
            // A turn is a promise, so it is worked out from a reading that cannot be early.
            (snapshot.state.now, snapshot.timing) = (self.shared.timeline.now(), Timing::After);
            let state = snapshot.state;
            if cost > rule.limit() {
                return with_meter!(rule, |meter| snapshot.deny(meter, cost));
            }
            let delay = own_turn(rule, state, cost).max(*patience.start());
            let (meter, at) =
                (rule.reversible().expect("a bucket is reversible"), state.now + delay);
            // As of its turn: what arrives until then and overflows the bucket must not pay for it.
            let next = meter.overdraw(State { now: at, ..state }, cost);
            if delay > *patience.end() || next > MAX_WORD {
                let figures = with_meter!(rule, |meter| denial(meter, state, cost)).figures();
                let retry_after = Some(time::duration(delay));
                return snapshot.confirm(Decision::known(Figures { retry_after, ..figures }));
            }
            let notes = self.table().notes(snapshot.slot);
            let latest = (delay > 0).then(|| notes.add_turn(at));
            let Some((decision, made)) = self.commit_charge((snapshot, rule), (cost, at), next)
            else {
                latest.inspect(|&latest| notes.remove_turn(latest));
                return None;
            };
            (turn, charge) = (Turn { at, delay, latest }, Some(made));
            Some(decision.with_delay(0))
        });
        if !decision.is_allowed() {
            return Err(decision);
        }
        Ok(Reservation {
            receipt: Some(Receipt::new(self, tag, cost, (decision, charge))),
            turn: Some(turn),
        })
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
    /// A charge that is refunded unless its request goes ahead.
    pub(super) fn due_now(receipt: Receipt) -> Self {
        Self { receipt: Some(receipt), turn: None }
    }

    /// How long after it was made its turn comes.
    pub fn delay(&self) -> Duration {
        time::duration(self.delay_in_ticks())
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
    pub fn keep(mut self) -> Receipt {
        self.receipt.take().expect("only `keep` and `drop` take the receipt")
    }

    pub(crate) fn delay_in_ticks(&self) -> Ticks {
        self.turn.map_or(0, |turn| turn.delay)
    }

    /// Whether the charge would have been the same for a turn as late as `delay`.
    pub(super) fn holds_for(&self, delay: Ticks) -> bool {
        let Turn { at, delay: own, .. } = self.turn.unwrap_or_default();
        let charge = self.receipt.as_ref().and_then(|receipt| receipt.charge);
        delay <= own || charge.is_none_or(|charge| at + (delay - own) <= charge.found)
    }

    pub(super) fn block(&self) {
        if let (Some(receipt), Some(turn)) = (&self.receipt, self.turn) {
            receipt.limiter.shared.timeline.block_until(turn.at);
        }
    }

    #[cfg(feature = "tokio")]
    pub(super) fn sleep(&self) -> crate::clock::Sleep {
        match (&self.receipt, self.turn) {
            (Some(receipt), Some(turn)) => receipt.limiter.shared.timeline.sleep_until(turn.at),
            _ => crate::clock::Sleep::Over,
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Some(turn) = self.turn else {
            self.receipt.take().map(Receipt::refund);
            return;
        };
        if let Some(receipt @ Receipt { limiter, tag, charge: Some(charge), .. }) = &self.receipt
            && charge.seat == limiter.seat()
        {
            limiter.cancel(*tag, charge, receipt.cost());
            turn.latest.inspect(|&turn| limiter.table().notes(charge.slot).remove_turn(turn));
        }
    }
}
