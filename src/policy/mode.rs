//! How far a limit is enforced, and the switch that holds it.

use std::fmt;

use crate::sync::{AtomicU8, Ordering};

/// How far a limit is enforced. Switch it with [`Policy::set_mode`](super::Policy::set_mode).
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
    pub(super) fn validate(self) -> Result<(), String> {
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

/// A valid [`Mode`] in one byte; 0 to 100 are percentages.
///
/// Every access is Relaxed: the byte is the whole message and publishes no other memory.
pub(super) struct ModeSwitch(AtomicU8);

impl ModeSwitch {
    const ENFORCE: u8 = 101;
    const SHADOW: u8 = 102;
    const OFF: u8 = 103;

    pub(super) fn new(mode: Mode) -> Self {
        Self(AtomicU8::new(Self::pack(mode)))
    }

    pub(super) fn set(&self, mode: Mode) {
        self.0.store(Self::pack(mode), Ordering::Relaxed);
    }

    pub(super) fn get(&self) -> Mode {
        match self.0.load(Ordering::Relaxed) {
            Self::ENFORCE => Mode::Enforce,
            Self::SHADOW => Mode::Shadow,
            Self::OFF => Mode::Off,
            percent => Mode::EnforcePercent(percent),
        }
    }

    fn pack(mode: Mode) -> u8 {
        match mode {
            Mode::Enforce => Self::ENFORCE,
            Mode::Shadow => Self::SHADOW,
            Mode::Off => Self::OFF,
            Mode::EnforcePercent(percent) => percent,
        }
    }
}
