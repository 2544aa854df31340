//! Charging for a fixed turn, on one limit or on several.
//!
//! Every limit is charged as of the latest of their turns. Charged at its own turn, a limit could
//! see many requests that another had held back all run together. If a racing thread makes one turn
//! later than it looked, the charges that are now too early are cancelled and made again.

use super::claim::{Claim, refused_by, slowest};
use super::reservation::Reservation;
use crate::time::Ticks;
use crate::{Algorithm, Decision};

/// Whether a turn later than the present can be booked for all of `claims`.
pub(super) fn can_book_ahead(claims: &[Claim]) -> bool {
    claims.iter().all(|claim| claim.cost == 0 || claim.is_on_bucket())
}

/// Fills `booked` with a reservation for each claim, and returns how far off their turn is. After
/// a denial, the caller cancels those that were made by dropping them.
pub(super) fn book(
    claims: &[Claim],
    at_most: Ticks,
    booked: &mut [Option<Reservation>],
) -> Result<Ticks, Decision> {
    let at_most = if can_book_ahead(claims) { at_most } else { 0 };
    let take = |index: usize, at_least| {
        let turn = claims[index].reserve(at_least..=at_most);
        turn.map_err(|denial| refused_by(claims, index, denial))
    };
    let buckets = || (0..claims.len()).filter(|&index| claims[index].is_on_bucket());
    // The slowest goes first: it is the one to refuse, and the one whose turn the others need.
    let mut next = buckets().nth(slowest(buckets().map(|index| claims[index].wait())).0);
    let mut delay = 0;
    while let Some(index) = next {
        drop(booked[index].take());
        delay = delay.max(booked[index].insert(take(index, delay)?).delay_in_ticks());
        next = buckets().find(|&at| !booked[at].as_ref().is_some_and(|it| it.holds_for(delay)));
    }
    // A log goes last, since its charge cannot be taken back.
    for logs in [false, true] {
        for (index, claim) in claims.iter().enumerate() {
            let is_log = claim.limiter.algorithm() == Algorithm::SlidingWindowLog;
            if !claim.is_on_bucket() && is_log == logs {
                booked[index] = Some(take(index, 0)?);
            }
        }
    }
    Ok(delay)
}
