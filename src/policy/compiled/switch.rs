//! The switch that holds a limit's mode, which an operator can flip while checks read it.

use crate::platform::sync::{AtomicU64, Ordering};
use crate::policy::config::Mode;

// The numbers up to 100 stand for percentages.
const ENFORCE: u64 = 101;
const SHADOW: u64 = 102;
const OFF: u64 = 103;

/// Every access is Relaxed: the mode is the whole message and publishes no other memory.
pub(crate) struct ModeSwitch(AtomicU64);

impl ModeSwitch {
    pub(crate) fn new(mode: Mode) -> Self {
        Self(AtomicU64::new(number_of(mode)))
    }

    pub(crate) fn set(&self, mode: Mode) {
        self.0.store(number_of(mode), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> Mode {
        match self.0.load(Ordering::Relaxed) {
            ENFORCE => Mode::Enforce,
            SHADOW => Mode::Shadow,
            OFF => Mode::Off,
            percent => Mode::EnforcePercent(percent as u8),
        }
    }
}

/// `mode` is valid.
fn number_of(mode: Mode) -> u64 {
    match mode {
        Mode::Enforce => ENFORCE,
        Mode::Shadow => SHADOW,
        Mode::Off => OFF,
        Mode::EnforcePercent(percent) => percent.into(),
    }
}
