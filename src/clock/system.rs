//! The machine's monotonic clocks.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::raw;
use crate::time::TICKS_PER_NANO;

/// A scale is the ticks in 2^32 units of a clock's reading.
pub(super) const SCALE_BITS: u32 = 32;
pub(super) const NANOSECOND_SCALE: u64 = TICKS_PER_NANO << SCALE_BITS;

/// Each end is known to within about 50 ns, so the rate is known to about 10 parts in a million.
const CALIBRATION: Duration = Duration::from_millis(10);

/// The scale of the CPU's counter, if it can be trusted. The first call measures it.
pub(super) fn counter_scale() -> Option<u64> {
    static SCALE: OnceLock<Option<u64>> = OnceLock::new();
    *SCALE.get_or_init(|| if kernel_trusts_counter() { calibrate() } else { None })
}

/// Linux keeps time with the counter only while it runs steadily and all cores agree on it.
fn kernel_trusts_counter() -> bool {
    const SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    raw::HAS_COUNTER && std::fs::read_to_string(SOURCE).is_ok_and(|name| name.trim() == "tsc")
}

fn calibrate() -> Option<u64> {
    let (started, first) = read_both()?;
    std::thread::sleep(CALIBRATION);
    let (ended, last) = read_both()?;
    let scaled = (ended - started).as_nanos() * u128::from(NANOSECOND_SCALE);
    let scale = scaled.checked_div(last.checked_sub(first)?.into())?;
    u64::try_from(scale).ok().filter(|&scale| scale > 0)
}

/// Both clocks at one instant: the tightest of many tries, since any one may be interrupted.
fn read_both() -> Option<(Instant, u64)> {
    let attempt = |_| {
        let (before, instant) = (raw::ordered_counter(), Instant::now());
        let width = raw::ordered_counter().wrapping_sub(before);
        (width, instant, before.wrapping_add(width / 2))
    };
    (0..32).map(attempt).min().map(|(_, instant, counter)| (instant, counter))
}

/// The instant that OS readings count from, the same for all limiters.
pub(super) fn origin() -> Instant {
    static ORIGIN: OnceLock<Instant> = OnceLock::new();
    *ORIGIN.get_or_init(Instant::now)
}
