//! One time for all threads, from a quick clock that may jump and a steady one that does not.
//!
//! Time is cut into *spans* of 10 ms. Within one, the time is the quick clock plus `offset`. A result
//! outside the span is never used: the caller opens the next span where the steady clock plus `lead`
//! says that time has got to. That one rule also absorbs a reset, a leap or a wrong rate of the quick
//! clock, none of which can put time out by more than a span. Each opening moves `lead` a little
//! towards the wall clock, or a lot if fixed windows are out of step with it.
//!
//! Time does not go back, because each span begins at or after the end of the last and has one
//! offset. Only a quick clock that itself steps back by less than a span shows through.
//!
//! An opening writes `lead`, `offset` and `end`, in that order. The low bits of each count the
//! openings, so any thread can tell which writes are done and do the rest. Nobody waits for a thread
//! that has stopped, and when that resumes its compare-and-swap fails. A reader that meets the new
//! offset with the old end gets a time past that end, and helps.

use crate::platform::sync::{AtomicU64, Ordering};
use crate::time::{END_OF_LIFE, TICKS_PER_NANO, Ticks};

const MICROSECOND: Ticks = 1_000 * TICKS_PER_NANO;

/// The most that a jump can refill or withhold. An opening reads the OS's clocks four times.
pub(crate) const SPAN: Ticks = 10_000 * MICROSECOND;

/// The pull towards the wall clock is at most one part in this many: 244 in a million, which is more
/// than twice the error of an ordinary crystal.
pub(crate) const STEERING: u64 = 4_096;

/// Fixed windows that are further than this from the wall clock's are brought back quickly.
const OUT_OF_STEP: Ticks = crate::time::SECOND;

/// A sample that took longer than this was interrupted, and its clocks do not belong together.
pub(crate) const WIDEST_SAMPLE: Ticks = 20 * MICROSECOND;

/// A steady clock that is further behind than this has been set back, and is not waited for.
const LONGEST_PAUSE: Ticks = 100 * SPAN;

/// The bits of each word that count openings. As time, they are under 2 ns.
const COUNT: u64 = 0xf;
const _: () = assert!(SPAN & COUNT == 0);

/// The first two are in ticks from any zero, and wrap.
pub(crate) trait Clocks {
    /// Read after all earlier loads.
    fn quick(&self) -> u64;
    fn steady(&self) -> u64;
    /// Nanoseconds since the Unix epoch.
    fn wall(&self) -> u64;
}

/// All loads are Acquire and later writes Release: whoever sees one write of an opening sees those
/// before it, and reads the clocks after their writer did.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Spans {
    /// The last tick of the current span.
    end: AtomicU64,
    /// The time, less the quick clock.
    offset: AtomicU64,
    /// The time, less the steady clock.
    lead: AtomicU64,
}

/// What a reader has loaded of [`Spans`].
#[derive(Clone, Copy)]
pub(crate) struct Span {
    end: Ticks,
    offset: u64,
}

impl Span {
    /// `None` if that reading of the quick clock lies outside the span.
    #[inline(always)]
    pub(crate) fn time_at(self, quick: u64) -> Option<Ticks> {
        let time = quick.wrapping_add(self.offset);
        (self.end.wrapping_sub(time) <= SPAN).then_some(time)
    }
}

struct Sample {
    quick: u64,
    steady: u64,
    wall: u64,
}

impl Spans {
    /// Makes the present `time`, and returns the Unix time of tick 0, in nanoseconds. Nobody else may
    /// be using `self`.
    pub(crate) fn begin(&self, clocks: &impl Clocks, time: Ticks) -> i64 {
        let Sample { quick, steady, wall } = Sample::take(clocks);
        let time = counted(time, 0);
        // Relaxed: whoever hands `self` on orders them.
        self.lead.store(counted(time.wrapping_sub(steady), 0), Ordering::Relaxed);
        self.offset.store(counted(time.wrapping_sub(quick), 0), Ordering::Relaxed);
        self.end.store(time + SPAN, Ordering::Relaxed);
        wall.wrapping_sub(time / TICKS_PER_NANO) as i64
    }

    /// The time at a reading of the quick clock, if that is in the current span.
    #[inline(always)]
    pub(crate) fn within_span(&self, quick: impl FnOnce() -> u64) -> Option<Ticks> {
        self.current().time_at(quick())
    }

    /// Call it before reading the quick clock: a reading from before an opening must not meet the
    /// offset from after it, or the time could be early by as much as that clock has leapt. A
    /// caller that only admits can do without that order, since an early time is stricter.
    #[inline(always)]
    pub(crate) fn current(&self) -> Span {
        let end = self.end.load(Ordering::Acquire);
        Span { end, offset: self.offset() }
    }

    #[inline(always)]
    pub(crate) fn offset(&self) -> u64 {
        self.offset.load(Ordering::Acquire)
    }

    /// Whether the limiter's life ends within the current span, so that no other will be opened.
    #[inline]
    pub(crate) fn have_ended(&self) -> bool {
        self.end.load(Ordering::Acquire) >= END_OF_LIFE
    }

    /// The time, in a new span if need be. `origin` is what [`begin`](Self::begin) returned, and
    /// `period` is that of the limiter's fixed windows, or zero.
    #[cold]
    #[inline(never)]
    pub(crate) fn renew(&self, clocks: &impl Clocks, origin: i64, period: Ticks) -> Ticks {
        loop {
            if let Some(time) = self.try_renew(clocks, origin, period) {
                return time;
            }
        }
    }

    /// `None` if another thread has made a step first.
    fn try_renew(&self, clocks: &impl Clocks, origin: i64, period: Ticks) -> Option<Ticks> {
        let end = self.end.load(Ordering::Acquire);
        let (offset, mut lead) = (self.offset(), self.lead.load(Ordering::Acquire));
        let sample = Sample::take(clocks);
        // Sixteen openings later, the counts would match again.
        if self.end.load(Ordering::Acquire) != end {
            return None;
        }
        let (start, by_quick) = (end.wrapping_sub(SPAN), sample.quick.wrapping_add(offset));
        if end.wrapping_sub(by_quick) <= SPAN {
            return Some(by_quick);
        }
        // Two cores' counters can differ by a few cycles.
        if start.wrapping_sub(by_quick) <= SPAN {
            return Some(start);
        }
        if end >= END_OF_LIFE {
            // Only damage puts it further.
            return Some(end.min(END_OF_LIFE + 2 * SPAN));
        }
        let is_written = |word: u64| (word ^ end) & COUNT != 0;
        let for_next_span = |value: u64| counted(value, end + 1);
        let by_steady = |lead: u64| sample.steady.wrapping_add(lead);
        let from_end_on = |time: u64| (time as i64).clamp(end as i64, END_OF_LIFE as i64) as u64;

        if !is_written(lead) {
            // The quick clock has run ahead or jumped. Stand still until the span is really over.
            if end.wrapping_sub(by_steady(lead)) <= LONGEST_PAUSE {
                return Some(end);
            }
            let time = from_end_on(by_steady(lead));
            let steered =
                towards_wall(time, time.saturating_sub(start), sample.wall, origin, period);
            lead = replace(&self.lead, lead, for_next_span(steered.wrapping_sub(sample.steady)))?;
        }
        let mut time = from_end_on(by_steady(lead));
        if is_written(offset) {
            time = by_quick.clamp(end, time);
        } else {
            replace(&self.offset, offset, for_next_span(time.wrapping_sub(sample.quick)))?;
        }
        replace(&self.end, end, for_next_span(time + SPAN))?;
        Some(time)
    }
}

/// For those who find the words in a file.
#[cfg(all(feature = "file", any(target_os = "linux", target_os = "macos")))]
impl Spans {
    /// Where the current span began.
    pub(super) fn start(&self) -> Ticks {
        self.end.load(Ordering::Acquire).saturating_sub(SPAN)
    }

    /// The steady clock, and the time by it.
    pub(super) fn bearing(&self, clocks: &impl Clocks) -> [u64; 2] {
        let (lead, steady) = (self.lead.load(Ordering::Acquire), clocks.steady());
        [steady, steady.wrapping_add(lead)]
    }

    /// Whether steering can have led from an earlier bearing to the present words. A wrong `offset`
    /// needs no test, since it is like a jump of the quick clock.
    pub(super) fn follows_from(
        &self,
        clocks: &impl Clocks,
        [steady_then, then]: [u64; 2],
        period: Ticks,
    ) -> bool {
        let (start, [steady, time]) = (self.start(), self.bearing(clocks));
        let elapsed = (steady.wrapping_sub(steady_then) as i64).max(0) as u64;
        let (expected, leeway) = (then.saturating_add(elapsed), elapsed / (STEERING / 2));
        let [time, expected] = [time, expected].map(|it| it.min(END_OF_LIFE));
        let (back, forward) = if period == 0 { (0, 0) } else { quick_steering(elapsed) };
        let leeway = leeway + if time < expected { back } else { forward };
        time.abs_diff(expected) <= leeway + LONGEST_PAUSE && start <= time + LONGEST_PAUSE
    }
}

impl Sample {
    /// The tightest of up to three tries.
    fn take(clocks: &impl Clocks) -> Self {
        let attempt = || {
            let (before, wall, steady) = (clocks.quick(), clocks.wall(), clocks.steady());
            let quick = clocks.quick();
            (quick.wrapping_sub(before), Self { quick, steady, wall })
        };
        let mut best = attempt();
        for _ in 0..2 {
            if best.0 > WIDEST_SAMPLE {
                best = core::cmp::min_by_key(best, attempt(), |(width, _)| *width);
            }
        }
        best.1
    }
}

/// `time`, moved as far towards the wall clock as `elapsed` allows.
///
/// Fixed windows turn at the right moments from any whole number of periods away, so they make for
/// the nearest such time. They may also hurry there: that stretches or shortens a window, but each
/// still comes only once.
fn towards_wall(time: Ticks, elapsed: Ticks, wall: u64, origin: i64, period: Ticks) -> Ticks {
    let wall = (i128::from(wall) - i128::from(origin)) * i128::from(TICKS_PER_NANO);
    let mut gap = wall - i128::from(time);
    let (mut back, mut forward) = (elapsed / STEERING, elapsed / STEERING);
    if period != 0 {
        let half = i128::from(period / 2);
        gap = (gap + half).rem_euclid(period.into()) - half;
        if gap.abs() > OUT_OF_STEP.into() {
            (back, forward) = quick_steering(elapsed);
        }
    }
    (i128::from(time) + gap.clamp(-i128::from(back), forward.into())) as Ticks
}

/// How far back and forward time may be moved in `elapsed`: it runs at half to double speed.
fn quick_steering(elapsed: Ticks) -> (Ticks, Ticks) {
    (elapsed / 2, elapsed)
}

/// The first number from `value` up that has the low bits of `count`.
fn counted(value: u64, count: u64) -> u64 {
    value.wrapping_add(count.wrapping_sub(value) & COUNT)
}

fn replace(word: &AtomicU64, seen: u64, next: u64) -> Option<u64> {
    // On failure the caller loads everything again.
    word.compare_exchange(seen, next, Ordering::Release, Ordering::Relaxed).ok().map(|_| next)
}
