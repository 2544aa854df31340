//! How far a limit is enforced, and the switch that holds it.

use std::fmt;

use atomic::Atomic;
use bytemuck::NoUninit;

use crate::platform::sync::Ordering;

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

/// A [`Mode`] without the padding that an atomic cannot hold.
#[derive(Clone, Copy, NoUninit)]
#[repr(C, align(2))]
struct Setting(Kind, u8);

#[derive(Clone, Copy, NoUninit)]
#[repr(u8)]
enum Kind {
    Enforce,
    Shadow,
    Off,
    Percent,
}

const _: () = assert!(Atomic::<Setting>::is_lock_free());

/// Every access is Relaxed: the setting is the whole message and publishes no other memory.
pub(super) struct ModeSwitch(Atomic<Setting>);

impl ModeSwitch {
    pub(super) fn new(mode: Mode) -> Self {
        Self(Atomic::new(Self::setting(mode)))
    }

    pub(super) fn set(&self, mode: Mode) {
        self.0.store(Self::setting(mode), Ordering::Relaxed);
    }

    pub(super) fn get(&self) -> Mode {
        match self.0.load(Ordering::Relaxed) {
            Setting(Kind::Enforce, _) => Mode::Enforce,
            Setting(Kind::Shadow, _) => Mode::Shadow,
            Setting(Kind::Off, _) => Mode::Off,
            Setting(Kind::Percent, percent) => Mode::EnforcePercent(percent),
        }
    }

    fn setting(mode: Mode) -> Setting {
        match mode {
            Mode::Enforce => Setting(Kind::Enforce, 0),
            Mode::Shadow => Setting(Kind::Shadow, 0),
            Mode::Off => Setting(Kind::Off, 0),
            Mode::EnforcePercent(percent) => Setting(Kind::Percent, percent),
        }
    }
}
