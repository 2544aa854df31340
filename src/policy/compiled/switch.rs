//! The switch that holds a limit's mode, which an operator can flip while checks read it.

use atomic::Atomic;
use bytemuck::NoUninit;

use crate::platform::sync::Ordering;
use crate::policy::config::Mode;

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
pub(crate) struct ModeSwitch(Atomic<Setting>);

impl ModeSwitch {
    pub(crate) fn new(mode: Mode) -> Self {
        Self(Atomic::new(Self::setting(mode)))
    }

    pub(crate) fn set(&self, mode: Mode) {
        self.0.store(Self::setting(mode), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> Mode {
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
