//! What a user asks for at set-up, and the error for what cannot be had.

mod algorithm;
mod capabilities;
mod error;
pub(crate) mod quota;
#[cfg(feature = "serde")]
mod serialize;
mod settings;

pub use algorithm::Algorithm;
pub(crate) use capabilities::Capability;
pub use error::{Error, ErrorKind};
pub use quota::Quota;
pub use settings::Settings;
