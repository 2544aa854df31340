//! What a file needs so that processes can share it. What differs between systems is in `system`.

mod draft;
mod locks;
mod mapping;
mod seat;
mod system;

pub(crate) use draft::{Draft, alone_beside};
pub(crate) use locks::{Claim, Usage};
pub(crate) use mapping::Mapping;
pub(crate) use seat::{Seat, Tenancy};
pub(crate) use system::boot_id;
#[cfg(feature = "policy")]
pub(crate) use system::flush_all;
