//! A bucket's refill, in arithmetic that neither divides nor drifts.
//!
//! A bucket's state is the time at which it is full again. Debts are counted in *steps*:
//!
//! - If a unit takes a whole number of ticks, a step is a tick.
//! - If it takes a fraction more, adding a rounded interval would drift. A step is then the
//!   interval halved until it is between one and two ticks. A unit is a whole number of steps, and
//!   every step holds a tick, so a stored time converts back to exactly the step it was made from.
//! - If it takes less than a tick, a step is a tick and each call's cost is rounded up.

use core::hint::select_unpredictable;

use crate::time::{CLOCK_SLACK, END_OF_LIFE, MAX_SPAN, MAX_WORD, Ticks};

/// More than all the rounding in a charge comes to.
const ROUNDING: Ticks = 8;

/// What is needed to read a balance.
#[derive(Clone, Copy, Default)]
pub(crate) struct Gauge {
    pub(crate) burst: u64,
    /// The burst in steps.
    span: u64,
    /// Steps in a unit; zero if a unit is less than a step.
    unit: u64,
    /// Out of 2^64: steps in a tick, or, if `unit` is zero, in a unit. Zero if all is whole.
    fraction: u64,
}

/// What is needed to charge as well.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rate {
    pub(crate) gauge: Gauge,
    /// Whole ticks in a unit, and the rest out of 2^64 where steps are not ticks.
    interval: (u64, u64),
    /// The ticks in which the burst refills, and `ROUNDING` more.
    reach: Ticks,
}

#[inline(always)]
fn times_fraction(value: u64, fraction: u64) -> u64 {
    ((u128::from(value) * u128::from(fraction)) >> 64) as u64
}

/// `part / whole` out of 2^64, rounded up. Needs `part < whole`.
fn fraction_of(part: u64, whole: u64) -> u64 {
    (u128::from(part) << 64).div_ceil(whole.into()) as u64
}

fn saturate(value: u128) -> u64 {
    u64::try_from(value).unwrap_or(u64::MAX)
}

impl Gauge {
    #[inline(always)]
    fn has_grid(&self) -> bool {
        self.fraction != 0 && self.unit != 0
    }

    #[inline(always)]
    fn step_at(&self, time: Ticks) -> u64 {
        if self.has_grid() { times_fraction(time, self.fraction) } else { time }
    }

    /// The first tick of `step`.
    #[inline]
    fn start_of(&self, step: u64) -> Ticks {
        if !self.has_grid() {
            return step;
        }
        saturate((u128::from(step) << 64).div_ceil(self.fraction.into()))
    }

    /// Rounds up, and saturates.
    #[inline]
    pub(crate) fn steps_in(&self, units: u64) -> u64 {
        match self.unit {
            0 => (u128::from(units) * u128::from(self.fraction)).div_ceil(1 << 64) as u64,
            unit => units.saturating_mul(unit),
        }
    }

    /// Rounds down, and saturates.
    pub(crate) fn whole_steps_in(&self, units: u64) -> u64 {
        if self.unit == 0 { times_fraction(units, self.fraction) } else { self.steps_in(units) }
    }

    /// Rounds down.
    #[inline]
    fn units_in(&self, steps: u64) -> u64 {
        match self.unit {
            // A division that cannot panic is dropped by the compiler if nobody reads its result.
            0 => (u128::from(steps) << 64).checked_div(self.fraction.into()).map_or(0, saturate),
            unit => steps / unit,
        }
    }

    #[inline(always)]
    pub(crate) fn debt(&self, full_at: Ticks, now: Ticks) -> u64 {
        self.step_at(full_at).saturating_sub(self.step_at(now))
    }

    #[inline]
    pub(crate) fn remaining(&self, full_at: Ticks, now: Ticks) -> u64 {
        match self.debt(full_at, now) {
            0 => self.burst,
            debt => self.units_in(self.span.saturating_sub(debt)),
        }
    }

    /// The units owed beyond the burst, rounded up.
    pub(crate) fn overdraft(&self, full_at: Ticks, now: Ticks) -> u64 {
        let beyond = self.debt(full_at, now).saturating_sub(self.span);
        let whole = self.units_in(beyond);
        whole.saturating_add((self.steps_in(whole) < beyond).into())
    }

    /// When the bucket holds `units`, which are at most the burst.
    #[inline]
    pub(crate) fn time_of_holding(&self, full_at: Ticks, units: u64) -> Ticks {
        let debt_allowed = self.span.saturating_sub(self.steps_in(units));
        self.start_of(self.step_at(full_at).saturating_sub(debt_allowed))
    }
}

impl Rate {
    /// Needs non-zero arguments, and a burst that refills within `MAX_SPAN`.
    pub(crate) fn new(count: u64, period: Ticks, burst: u64) -> Self {
        let (unit, fraction, interval) = match (period / count, period % count) {
            (whole, 0) => (whole, 0, (whole, 0)),
            (0, _) => (0, fraction_of(period, count), (0, 0)),
            (whole, _) => {
                let unit = 1 << whole.ilog2();
                // Rounded up, so that a whole period never holds too few steps.
                let fraction = fraction_of(count * unit, period);
                let (scaled, divisor) = (u128::from(unit) << 64, u128::from(fraction));
                let rest = fraction_of((scaled % divisor) as u64, fraction);
                (unit, fraction, ((scaled / divisor) as u64, rest))
            }
        };
        let refill = (u128::from(burst) * u128::from(period) / u128::from(count)) as u64;
        let span = if unit == 0 { refill } else { burst * unit };
        Self { gauge: Gauge { burst, span, unit, fraction }, interval, reach: refill + ROUNDING }
    }

    /// The ticks in which half the burst refills. Both the units and the ticks are rounded down.
    pub(crate) fn time_for_half_burst(&self) -> Ticks {
        let (refill, burst) = (self.reach - ROUNDING, self.gauge.burst);
        (refill - if burst % 2 == 1 { refill.div_ceil(burst) } else { 0 }) / 2
    }

    pub(crate) fn is_in_whole_ticks(&self) -> bool {
        self.gauge.fraction == 0
    }

    /// The same rate, for a caller who knows that of it. The compiler can then drop the other cases.
    #[inline(always)]
    pub(crate) fn in_whole_ticks(&self) -> Self {
        Self { gauge: Gauge { fraction: 0, ..self.gauge }, ..*self }
    }

    /// The new time at which the bucket is full, if it holds `cost`, which is at most the burst.
    /// `full_at` can be any number.
    #[inline(always)]
    pub(crate) fn charge(&self, full_at: Ticks, now: Ticks, cost: u64) -> Option<Ticks> {
        let gauge = &self.gauge;
        if gauge.fraction == 0 {
            // No CPU can guess which keys are in debt, and given a plain 0 the compiler branches.
            let ((ahead, is_paid), zero) = (full_at.overflowing_sub(now), self.interval.1);
            let (debt, steps) = (select_unpredictable(is_paid, zero, ahead), cost * gauge.unit);
            return (debt <= gauge.span - steps).then(|| debt + steps + now);
        }
        let start = full_at.max(now);
        if gauge.unit == 0 {
            let steps = gauge.steps_in(cost);
            return (start - now <= gauge.span.saturating_sub(steps)).then(|| start + steps);
        }
        let (step, steps) = (times_fraction(start, gauge.fraction), cost * gauge.unit);
        if step - times_fraction(now, gauge.fraction) > gauge.span - steps {
            return None;
        }
        let target = step + steps;
        // This falls in the target step or on the last tick before it.
        let next = start + cost * self.interval.0 + times_fraction(cost, self.interval.1);
        Some(next + u64::from(times_fraction(next, gauge.fraction) < target))
    }

    /// A cheap test that `charge` would fail even `CLOCK_SLACK` later. It may miss a narrow failure,
    /// and says no to a debt so long that `full_at` may not be a word at all.
    #[inline(always)]
    pub(crate) fn surely_lacks(&self, full_at: Ticks, now: Ticks, cost: u64) -> bool {
        const LONGEST_DEBT: Ticks = MAX_SPAN + 2 * CLOCK_SLACK;
        const _: () = assert!(END_OF_LIFE + LONGEST_DEBT <= MAX_WORD);

        let least = self.reach + CLOCK_SLACK - cost * self.interval.0;
        full_at.wrapping_sub(now + least) < LONGEST_DEBT - least
    }

    /// Charges any cost, whatever the bucket holds. The result may be past `MAX_WORD`.
    pub(crate) fn overdraw(&self, full_at: Ticks, now: Ticks, cost: u64) -> Ticks {
        let gauge = &self.gauge;
        gauge.start_of(gauge.step_at(full_at.max(now)).saturating_add(gauge.steps_in(cost)))
    }

    /// Gives back `units`, or `at_most` steps if that is less. Returns the new time, never before
    /// `now`, and the units given, rounded up.
    pub(crate) fn refund(
        &self,
        full_at: Ticks,
        now: Ticks,
        units: u64,
        at_most: u64,
    ) -> (Ticks, u64) {
        let gauge = &self.gauge;
        let (debt, asked) = (gauge.debt(full_at, now), gauge.whole_steps_in(units));
        let steps = asked.min(at_most).min(debt);
        let given = match steps {
            0 => return (full_at, 0),
            _ if steps == asked => units,
            _ => gauge.units_in(steps - 1).saturating_add(1).min(units),
        };
        (if steps < debt { gauge.start_of(gauge.step_at(full_at) - steps) } else { now }, given)
    }

    /// The debt in 2^-64 of a unit, rounded down. Units of less than a tick are whole, and rounded up.
    pub(crate) fn parts_owed(&self, full_at: Ticks, now: Ticks) -> u128 {
        match (self.gauge.debt(full_at, now), self.gauge.unit) {
            (0, _) => 0,
            (debt, 0) => u128::from(self.gauge.units_in(debt - 1).saturating_add(1)) << 64,
            (debt, unit) => (u128::from(debt) << 64) / u128::from(unit),
        }
    }

    /// As [`overdraw`](Self::overdraw), for a cost in 2^-64 of a unit. It is rounded up to a step.
    pub(crate) fn overdraw_parts(&self, full_at: Ticks, now: Ticks, parts: u128) -> Ticks {
        let (gauge, whole, fraction) = (&self.gauge, (parts >> 64) as u64, parts as u64);
        let steps = match gauge.unit {
            0 => gauge.steps_in(whole.saturating_add((fraction > 0).into())),
            unit => {
                // The last bits are what rounding left in sums of such costs, and not worth a step.
                let of_fraction =
                    (u128::from(fraction.saturating_sub(16)) * u128::from(unit)).div_ceil(1 << 64);
                gauge.steps_in(whole).saturating_add(of_fraction as u64)
            }
        };
        gauge.start_of(gauge.step_at(full_at.max(now)).saturating_add(steps))
    }

    /// The first tick that means the same as `time`.
    #[inline]
    pub(crate) fn earliest(&self, time: Ticks) -> Ticks {
        let before = time.saturating_sub(1);
        if self.gauge.step_at(before) == self.gauge.step_at(time) { before } else { time }
    }

    pub(crate) fn to_words(self) -> [u64; 7] {
        let Gauge { burst, span, unit, fraction } = self.gauge;
        [burst, span, unit, fraction, self.interval.0, self.interval.1, self.reach]
    }

    #[inline]
    pub(crate) fn from_words([burst, span, unit, fraction, whole, rest, reach]: [u64; 7]) -> Self {
        Self { gauge: Gauge { burst, span, unit, fraction }, interval: (whole, rest), reach }
    }
}
