//! The engine's unit of time, and how much of it a word can hold.

pub(crate) mod rate;

use core::time::Duration;

/// Eighths of a nanosecond; as a point in time, counted from the start of a limiter's life.
pub(crate) type Ticks = u64;

pub(crate) const TICKS_PER_NANO: u64 = 8;
pub(crate) const SECOND: Ticks = 1_000_000_000 * TICKS_PER_NANO;
pub(crate) const DAY: Ticks = 86_400 * SECOND;

/// The bits of a cell that belong to the algorithm. As ticks, they last 18 years.
pub(crate) const WORD_BITS: u32 = 62;
pub(crate) const MAX_WORD: u64 = (1 << WORD_BITS) - 1;

/// A limiter's life begins this long before it is built, for manual clocks that are set back.
pub(crate) const LEAD: Ticks = 366 * DAY;
/// Time stops here, just over ten years after the limiter was built.
pub(crate) const END_OF_LIFE: Ticks = LEAD + 3_660 * DAY;
/// The longest period, and the longest time that a burst may take to refill.
pub(crate) const MAX_SPAN: Ticks = 7 * 366 * DAY;

/// A bound on how far an unordered read of the CPU's counter can precede the loads before it. The
/// CPU runs ahead only until its oldest load returns, which takes about a microsecond at worst, and
/// an interrupt makes it start over. This is 100 µs.
pub(crate) const CLOCK_SLACK: Ticks = 100_000 * TICKS_PER_NANO;

/// How long after its own time a request may be dated, before the present decides. Queues of packets
/// lag behind each other by far less. It bounds what a key can gain by times that are out of order.
pub(crate) const MOST_DISORDER: Ticks = SECOND;

const _: () = assert!(END_OF_LIFE + MAX_SPAN + DAY < MAX_WORD);

/// Saturates.
pub(crate) fn ticks(duration: Duration) -> Ticks {
    Ticks::try_from(duration.as_nanos() * u128::from(TICKS_PER_NANO)).unwrap_or(Ticks::MAX)
}

/// Saturates.
pub(crate) fn nanos_in(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// Rounds up, so that a wait is never too short.
#[inline]
pub(crate) fn nanos(ticks: Ticks) -> u64 {
    ticks.div_ceil(TICKS_PER_NANO)
}

#[inline]
pub(crate) fn duration(ticks: Ticks) -> Duration {
    Duration::from_nanos(nanos(ticks))
}
