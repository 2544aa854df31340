//! Renewing a permit. `engine::algorithm::in_flight` has the arithmetic, and giving a permit back is
//! a refund.

use super::{Charge, Claim};
use crate::engine::Host;
use crate::engine::algorithm::{InFlight, Rule};

impl Claim {
    /// Keeps the permit in `held` from lapsing, or takes it anew if it has lapsed. Returns false if
    /// there is no room for that. Any other charge needs no renewal.
    pub(super) fn renew(&self, held: &mut Option<Charge>) -> bool {
        let limiter = self.limiter();
        // A permit without a charge was never counted, or counts until it lapses.
        let (Rule::InFlight(meter), Some(charge)) = (&limiter.cached.rule, &*held) else {
            return true;
        };
        if limiter.shared.timeline.now() < meter.renewable_at(charge.left.word()) {
            return true;
        }
        if let Some(renewed) = self.move_to_present_window(meter, charge) {
            *held = Some(renewed);
            return true;
        }
        // A peek first, so that trying again does not count towards a lockout.
        if !self.peek().is_allowed() {
            return false;
        }
        let taken = self.charge();
        if taken.decision.is_allowed() {
            *held = taken.charge;
        }
        taken.decision.is_allowed()
    }

    /// It takes one swap, so the permit is never uncounted. `None` if it has lapsed or is void.
    fn move_to_present_window(&self, meter: &InFlight, charge: &Charge) -> Option<Charge> {
        let limiter = self.limiter();
        let renewed = limiter.engine().update_if_present(self.tag, |snapshot, rule| {
            let total = limiter.table().notes(snapshot.slot).refunded();
            let is_good = (snapshot.slot, limiter.seat()) == (charge.slot, charge.seat)
                && charge.noted.refunded_since(limiter, total).is_some();
            match meter.renew(snapshot.state, charge.left.word(), self.cost).filter(|_| is_good) {
                // The word goes idle no sooner than it did, so it needs no mark.
                Some(next) => self.commit(&snapshot, rule, next).map(|judged| judged.charge),
                None => snapshot.confirm(None),
            }
        });
        renewed.flatten()
    }
}
