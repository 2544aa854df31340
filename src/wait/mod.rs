//! Waiting for a budget: lines, reservations, pacers and pauses.
//!
//! Each key that has sleepers has a [line](line), kept beside the table and behind a lock. Only the
//! front of a line is charged in advance. That holds plain checks off its units, and leaves nothing
//! to undo when anyone further back gives up or the quota changes.
//!
//! No task runs the lines. Whoever wakes [serves](serve) all whose turn has come, so a sleeper that
//! nobody polls holds up nobody.

mod arrival;
mod booking;
#[cfg(feature = "tokio")]
mod bytes;
mod estimate;
mod global;
mod joint;
mod line;
mod lines;
mod pace;
mod pause;
mod place;
mod reservation;
mod serve;
mod sleeper;
mod turns;
mod waiter;

#[cfg(feature = "tokio")]
pub use bytes::PacedIo;
pub use global::GlobalWaiter;
pub use joint::{JointReservation, JointWaiter};
pub use pace::Paced;
#[cfg(feature = "tokio")]
pub use pace::PacedStream;
pub use pause::Pauser;
pub use place::{Place, Polled};
pub use reservation::Reservation;
pub use waiter::Waiter;
#[cfg(feature = "tower")]
pub(crate) use {
    arrival::Wait,
    sleeper::{Rank, Stay},
};
