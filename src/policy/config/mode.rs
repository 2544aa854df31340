//! How far a limit is enforced.

use std::fmt;

/// How far a limit is enforced. Switch it with [`Policy::set_mode`](crate::policy::Policy::set_mode).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Deny what is over the limit.
    #[default]
    Enforce,
    /// Count what would be denied, and deny nothing.
    Shadow,
    /// Neither check nor charge.
    Off,
    /// Enforce for this percentage of clients, 0 to 100, and shadow the rest.
    ///
    /// Every process picks the same clients, and raising the percentage only adds to them.
    EnforcePercent(u8),
}

impl Mode {
    pub(crate) fn validate(self) -> Result<(), String> {
        match self {
            Self::EnforcePercent(percent @ 101..) => {
                Err(format!("cannot enforce for {percent}% of clients; use 0 to 100"))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Enforce => f.write_str("enforced"),
            Self::Shadow => f.write_str("shadow"),
            Self::Off => f.write_str("off"),
            Self::EnforcePercent(percent) => write!(f, "enforced for {percent}% of clients"),
        }
    }
}
