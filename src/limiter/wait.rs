//! Waiting for a turn.
//!
//! There is no queue. A waiter is charged at once, into debt, and sleeps until the bucket would have
//! held its cost. Whoever comes later finds that debt, which makes the line first come, first served.

use std::time::Duration;

use super::site::denial;
use super::visit::{FirstTime, Visit};
use super::{Limiter, Receipt};
use crate::algorithm::{Meter, Rule, State, with_meter};
use crate::decision::Figures;
use crate::table::Cell;
use crate::time::{self, MAX_WORD, Ticks};
use crate::{Decision, Error, Key};

/// Waits for units of the limiter that it came from, first come, first served.
///
/// A call whose turn is further off than its `max_wait` is refused at once, and charges nothing.
///
/// ```
/// use ratecell::{Limiter, Quota};
/// use std::time::Duration;
///
/// let limiter = Limiter::builder(Quota::per_second(100).burst(1), 10).adjustable().build()?;
/// let waiter = limiter.waiter()?;
/// for _ in 0..3 {
///     waiter.wait("example.com", 1, Duration::from_secs(5)).expect("a turn within 5 s");
/// }
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Waiter(pub(super) Limiter);

/// A place in line. Dropping it cancels it, and gives the place back if it is still the last.
#[derive(Debug)]
#[must_use = "dropping a reservation cancels it"]
pub struct Reservation {
    /// Taken when the wait is over.
    receipt: Option<Receipt>,
    turn: Turn,
    /// Quota changes before it was made. Under a later quota, an equal word is another debt.
    changes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Turn {
    at: Ticks,
    delay: Ticks,
    /// The key's word before the reservation, and its cell after.
    change: Option<(u64, Cell)>,
}

/// The span from now in which a turn may fall.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub(super) at_least: Ticks,
    pub(super) at_most: Ticks,
}

impl Patience {
    pub(super) fn up_to(max_wait: Duration) -> Self {
        Self { at_least: 0, at_most: time::ticks(max_wait) }
    }
}

impl Limiter {
    /// The handle for reserving, waiting and pacing.
    ///
    /// # Errors
    /// If the limiter is not [adjustable](crate::Builder::adjustable), or not one of the buckets.
    pub fn waiter(&self) -> Result<Waiter, Error> {
        self.require_adjustable("a cancelled wait")?;
        if !self.algorithm().is_bucket() {
            return Err(Error::new(format!(
                "{} has no line to wait in; use gcra, token-bucket or leaky-bucket",
                self.algorithm()
            )));
        }
        Ok(Waiter(self.clone()))
    }

    /// How far off the key's turn would be if it joined the line now.
    pub(super) fn wait_for_turn(&self, tag: u64, cost: u64) -> Ticks {
        let turn =
            |Visit { site, rule, .. }: Visit<'_>| site.leave(own_turn(rule, site.state, cost));
        self.visit_if_present(tag, FirstTime::After, turn).unwrap_or(0)
    }

    pub(super) fn reserve(
        &self,
        tag: u64,
        cost: u64,
        patience: Patience,
    ) -> Result<Reservation, Decision> {
        if let Some(refusal) = self.locked_out(tag, cost) {
            return Err(refusal);
        }
        let changes = self.own_changes();
        let needs_no_slot = !(1..=self.current_limit()).contains(&cost);
        let (decision, turn) =
            match needs_no_slot.then(|| self.decide_without_slot(tag, cost)).flatten() {
                Some(decision) => (decision, Turn::default()),
                None => self
                    .visit(tag, FirstTime::After, |visit| join_line(visit, cost, patience))
                    .unwrap_or_else(|why| (self.decide_unplaced(why, cost, true), Turn::default())),
            };
        if !decision.is_allowed() {
            return Err(self.count_if_denied(tag, decision));
        }
        let charged_at = turn.change.map(|_| turn.at);
        Ok(Reservation {
            receipt: Some(Receipt::new(self, tag, cost, (decision, charged_at))),
            turn,
            changes,
        })
    }

    fn own_changes(&self) -> u64 {
        if self.keeps_its_rule() { 0 } else { self.shared.rules.changes() }
    }
}

/// The wait until the bucket holds `cost`, and a leaky one has let out all that is ahead of it.
fn own_turn(rule: &Rule, state: State<'_>, cost: u64) -> Ticks {
    if !(1..=rule.limit()).contains(&cost) {
        return 0;
    }
    with_meter!(rule, |meter| meter.balance(state, cost).retry_after(cost).max(meter.delay(state)))
}

fn join_line(
    Visit { site, rule, .. }: Visit<'_>,
    cost: u64,
    patience: Patience,
) -> Option<(Decision, Turn)> {
    let state = site.state;
    if cost > rule.limit() {
        return Some((with_meter!(rule, |meter| site.deny(meter, cost))?, Turn::default()));
    }
    let delay = own_turn(rule, state, cost).max(patience.at_least);
    let meter = rule.reversible().expect("a bucket is reversible");
    // As of its turn: what arrives until then and overflows the bucket must not pay for it.
    let next = meter.overdraw(State { now: state.now + delay, ..state }, cost);
    if delay > patience.at_most || next > MAX_WORD {
        let figures = with_meter!(rule, |meter| denial(meter, state, cost)).figures();
        let refusal =
            Decision::known(Figures { retry_after: Some(time::duration(delay)), ..figures });
        return site.leave((refusal, Turn::default()));
    }
    let decision = with_meter!(rule, |meter| site.admit(meter, cost, next))?.with_delay(0);
    let change = Some((state.word, Cell::live(site.epoch, next)));
    Some((decision, Turn { at: state.now + delay, delay, change }))
}

impl Waiter {
    /// Takes a place in line without waiting for it.
    ///
    /// # Errors
    /// The denial, if the turn is further off than `max_wait` or waiting would not help.
    pub fn reserve(
        &self,
        key: impl Key,
        cost: u64,
        max_wait: Duration,
    ) -> Result<Reservation, Decision> {
        self.0.reserve(self.0.hasher.hash(&key), cost, Patience::up_to(max_wait))
    }

    /// Blocks the thread until `cost` units are the caller's.
    ///
    /// # Errors
    /// As for [`reserve`](Self::reserve).
    pub fn wait(&self, key: impl Key, cost: u64, max_wait: Duration) -> Result<Receipt, Decision> {
        self.reserve(key, cost, max_wait).map(Reservation::wait)
    }

    /// Waits on tokio's timer until `cost` units are the caller's. It takes its place in line when
    /// first polled, and is safe to cancel.
    ///
    /// # Errors
    /// As for [`reserve`](Self::reserve).
    #[cfg(feature = "tokio")]
    pub async fn wait_async(
        &self,
        key: impl Key,
        cost: u64,
        max_wait: Duration,
    ) -> Result<Receipt, Decision> {
        Ok(self.reserve(key, cost, max_wait)?.wait_async().await)
    }
}

impl Reservation {
    /// How long after it was made its turn comes.
    pub fn delay(&self) -> Duration {
        time::duration(self.turn.delay)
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

    pub(super) fn delay_in_ticks(&self) -> Ticks {
        self.turn.delay
    }

    /// Whether the charge would have been the same for a turn as late as `delay`.
    pub(super) fn holds_for(&self, delay: Ticks) -> bool {
        let Turn { at, delay: own, change } = self.turn;
        delay <= own || change.is_none_or(|(before, _)| at + (delay - own) <= before)
    }

    pub(super) fn block(&self) {
        if let Some(receipt) = &self.receipt {
            receipt.limiter.shared.timeline.block_until(self.turn.at);
        }
    }

    #[cfg(feature = "tokio")]
    pub(super) fn sleep(&self) -> crate::clock::Sleep {
        let sleep = |receipt: &Receipt| receipt.limiter.shared.timeline.sleep_until(self.turn.at);
        self.receipt.as_ref().map_or(crate::clock::Sleep::Over, sleep)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let (Some(Receipt { limiter, tag, .. }), Some((before, after))) =
            (&self.receipt, self.turn.change)
        else {
            return;
        };
        limiter.visit_if_present(*tag, FirstTime::After, |visit| {
            // Those behind have their turns already. Moving the line up would let two share one.
            if visit.site.seen != after || limiter.own_changes() != self.changes {
                return Some(());
            }
            let full = with_meter!(visit.rule, |meter| meter.reset(visit.site.state));
            limiter.lower(visit, before.max(full))
        });
    }
}
