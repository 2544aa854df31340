//! Charging for a fixed turn, on one limit or on several.
//!
//! Every limit is charged as of the latest of their turns. Charged at its own turn, a limit could
//! see many requests that another had held back all run together. If a racing thread makes one turn
//! later than it looked, the charges that are now too early are undone and made again.

use arrayvec::ArrayVec;

use super::estimate::{refused_by, slowest};
use crate::Decision;
use crate::request::{Charge, Charging, Claim, OnDrop, Order, Ticket};
use crate::time::Ticks;

/// Whether a turn later than the present can be booked for all of `claims`.
pub(super) fn can_book_ahead(claims: &[Claim]) -> bool {
    claims.iter().all(|claim| claim.cost == 0 || claim.takes_turns())
}

/// How far off the turn is, and a ticket for each claim whose drop cancels it. There are up to
/// `MOST` claims, which are merged already.
pub(super) fn book<const MOST: usize>(
    claims: &[Claim],
    mut at_most: Ticks,
) -> Result<(Ticks, ArrayVec<Ticket, MOST>), Decision> {
    let mut order = Order::of(claims);
    if !can_book_ahead(claims) {
        at_most = 0;
    } else if claims.len() > 1 {
        // The slowest is the one to refuse, and the one whose turn the others need.
        order = order.starting_with(slowest(claims.iter().map(Claim::wait)).0);
    }
    let (mut judged, mut delay) = ([None; MOST], 0);
    let mut charging = Charging::begin(claims, &mut judged);
    charging.raise_doubts();
    loop {
        let booked = charging.charge(&order, |_, claim, judged| {
            let judged = judged.insert(claim.reserve(delay..=at_most));
            delay = judged.charge.map_or(delay, |charge| charge.delay().max(delay));
        });
        booked.map_err(|(index, denial)| refused_by(claims, index, denial))?;
        if !charging.undo_where(|charge| !holds_for(charge, delay)) {
            break;
        }
    }
    drop(charging);
    let tickets = (claims.iter().zip(judged.into_iter().flatten()))
        .map(|(claim, judged)| Ticket::new(claim.clone(), judged).dropping_as(OnDrop::Undo));
    Ok((delay, tickets.collect()))
}

/// Whether the charge would have been the same for a turn as late as `delay`.
fn holds_for(charge: &Charge, delay: Ticks) -> bool {
    delay <= charge.delay() || charge.made_at + delay <= charge.found
}
