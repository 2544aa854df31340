//! One way to charge a request, whoever asks.
//!
//! A request is a few [claims](Claim), each a limiter, a key's tag and a cost. [`charge_all`] charges
//! them all or none, in the [`Order`] that every thread agrees on. Whoever may have to put a charge
//! right later holds a [`Ticket`] for it.
//!
//! `Limits`, waiting, pacing, policies, the HTTP layer and Redis are all ways to make claims and to
//! hold tickets.

mod attempt;
#[cfg_attr(not(feature = "std"), path = "no_blocks.rs")]
mod blocks;
mod charge;
mod claim;
mod handle;
#[cfg(any(feature = "file", feature = "tower"))]
mod keeper;
mod ledger;
mod limits;
mod members;
mod order;
mod permit;
mod receipt;
mod refund;
#[cfg(feature = "policy")]
mod shared;
mod step;
mod ticket;

pub use blocks::Blocks;
pub(crate) use charge::Charging;
#[cfg(any(feature = "policy", feature = "redis"))]
pub(crate) use charge::{Extras, charge_all};
pub(crate) use claim::{Charge, Claim, Judged};
#[cfg(feature = "policy")]
pub(crate) use handle::Billed;
pub(crate) use handle::Handle;
pub use ledger::Ledger;
pub use limits::Limits;
pub use members::IntoLimits;
#[cfg(feature = "tower")]
pub(crate) use members::Member;
#[cfg(any(feature = "policy", feature = "redis"))]
pub(crate) use order::require_joinable;
pub(crate) use order::{MAX_LIMITS, Order, PerLimit};
pub use receipt::{JointReceipt, Receipt};
#[cfg(feature = "policy")]
pub(crate) use shared::SharedTickets;
#[cfg(feature = "redis")]
pub(crate) use ticket::RemoteCharge;
pub use ticket::Settlement;
#[cfg(any(feature = "policy", feature = "redis"))]
pub(crate) use ticket::{Confirmation, Settled};
pub(crate) use ticket::{OnDrop, Ticket};
