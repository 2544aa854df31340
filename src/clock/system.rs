//! The machine's clocks as the quick, the steady and the wall clock that [`super::spans`] needs.

use core::time::Duration;

use super::os::{self, Os};
use super::spans::Clocks;
use super::{clamp, counter};
use crate::platform::sync::Ordering;
use crate::time::TICKS_PER_NANO;

/// A scale is the ticks in 2^32 counts of the CPU's counter.
const SCALE_BITS: u32 = 32;

/// Each end is known to within about 50 ns, so the rate is known to about 50 parts in a million.
/// That error builds up only within a span.
const CALIBRATION: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub(super) enum OsClock {
    /// The cheapest to read. A time daemon may slew it, and it may stop while the machine sleeps.
    Monotonic,
    /// Never slewed, where the OS has such a clock.
    Raw,
    /// `Monotonic` and the time asleep, unless `Raw` counts that.
    Boot,
}

/// Everything that is asked of the machine, so that tests can stand in for it.
pub(super) trait Machine {
    /// Read after all earlier loads.
    fn counter(&self) -> u64;
    fn nanos(&self, clock: OsClock) -> u64;
    fn wall(&self) -> Duration;
    fn sleep(&self, duration: Duration);
}

impl Machine for Os {
    #[inline(always)]
    fn counter(&self) -> u64 {
        counter::ordered_read()
    }

    #[inline(always)]
    fn nanos(&self, clock: OsClock) -> u64 {
        Os::nanos(self, clock)
    }

    fn wall(&self) -> Duration {
        os::wall()
    }

    fn sleep(&self, duration: Duration) {
        os::sleep(duration);
    }
}

#[derive(Clone)]
pub(super) struct System<M = Os> {
    pub(super) machine: M,
    /// The counter's, or 0 if the quick clock is the OS's.
    pub(super) scale: u64,
}

impl<M: Machine> Clocks for System<M> {
    #[inline(always)]
    fn quick(&self) -> u64 {
        match self.scale {
            0 => self.machine.nanos(OsClock::Monotonic).wrapping_mul(TICKS_PER_NANO),
            scale => scaled(self.machine.counter(), scale),
        }
    }

    /// No clock of Linux both ignores a slew and counts the time asleep, so this is made of three.
    fn steady(&self) -> u64 {
        let [boot, awake, raw] = [OsClock::Boot, OsClock::Monotonic, OsClock::Raw]
            .map(|clock| self.machine.nanos(clock));
        raw.wrapping_add(boot.wrapping_sub(awake)).wrapping_mul(TICKS_PER_NANO)
    }

    fn wall(&self) -> u64 {
        clamp(self.machine.wall())
    }
}

/// A count in ticks, which wrap.
#[inline(always)]
pub(super) fn scaled(count: u64, scale: u64) -> u64 {
    // By halves, as x86 reads its counter. A shift of the whole product is slow on AMD's cores.
    let of_low_half = (u128::from(count << SCALE_BITS) * u128::from(scale)) >> u64::BITS;
    (count >> SCALE_BITS).wrapping_mul(scale).wrapping_add(of_low_half as u64)
}

/// The scale of the CPU's counter, if it can be trusted. The first call measures it.
///
/// Threads that race each measure, and all take the first result. None waits for another, since in
/// the child of a `fork` that wait would never end.
pub(super) fn counter_scale() -> Option<u64> {
    const UNMEASURED: u64 = 0;
    const DISTRUSTED: u64 = u64::MAX;
    // Relaxed, throughout: it publishes nothing else, so no model needs to see it either.
    static SCALE: core::sync::atomic::AtomicU64 = core::sync::atomic::AtomicU64::new(UNMEASURED);
    let mut scale = SCALE.load(Ordering::Relaxed);
    if scale == UNMEASURED {
        let is_trusted = os::HAS_CLOCKS && counter::is_trusted();
        let measured = is_trusted.then(|| calibrate(&Os::new(), counter::stated_hertz()));
        let own = measured.flatten().unwrap_or(DISTRUSTED);
        let swap = SCALE.compare_exchange(UNMEASURED, own, Ordering::Relaxed, Ordering::Relaxed);
        scale = swap.err().unwrap_or(own);
    }
    (scale != DISTRUSTED).then_some(scale)
}

/// A stated rate is exact, but firmware can get it wrong. It counts if the measurement is within 1%.
pub(super) fn calibrate(machine: &impl Machine, stated_hertz: Option<u64>) -> Option<u64> {
    let (started, first) = read_both(machine)?;
    machine.sleep(CALIBRATION);
    let (ended, last) = read_both(machine)?;
    let measured = scale_of(last.checked_sub(first)?, ended.wrapping_sub(started))?;
    let stated = stated_hertz.and_then(|hertz| scale_of(hertz, 1_000_000_000));
    Some(stated.filter(|stated| stated.abs_diff(measured) < measured / 100).unwrap_or(measured))
}

fn scale_of(counts: u64, nanos: u64) -> Option<u64> {
    let ticks = u128::from(nanos) * u128::from(TICKS_PER_NANO);
    u64::try_from((ticks << SCALE_BITS).checked_div(counts.into())?).ok().filter(|&scale| scale > 0)
}

/// The raw clock and the counter at one instant: the tightest of many tries, since any one may be
/// interrupted.
fn read_both(machine: &impl Machine) -> Option<(u64, u64)> {
    let attempt = |_| {
        let (before, nanos) = (machine.counter(), machine.nanos(OsClock::Raw));
        let width = machine.counter().wrapping_sub(before);
        (width, nanos, before.wrapping_add(width / 2))
    };
    (0..32).map(attempt).min().map(|(_, nanos, count)| (nanos, count))
}
