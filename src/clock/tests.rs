//! The shipped logic on a stand-in machine, whose clocks behave as Linux documents them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::shared::SharedTime;
use super::spans::{Clocks, SPAN, STEERING, Spans};
use super::system::{Machine, OsClock, System, calibrate, scaled};
use super::{Clock, ManualClock, Timeline};
use crate::time::{self, END_OF_LIFE, LEAD, Ticks};
use crate::{Algorithm, Limiter, Quota};

const MILLI: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3_600);
const DAY: Duration = Duration::from_secs(86_400);
/// A midnight.
const BOOTED: Duration = Duration::from_secs(1_767_225_600);
const HERTZ: u64 = 3_000_000_000;

#[derive(Default)]
struct Hardware {
    counter: u64,
    hertz: u64,
    raw: Duration,
    monotonic: Duration,
    asleep: Duration,
    wall: Duration,
    /// How much faster the time daemon runs the clocks that it disciplines.
    slew: f64,
}

#[derive(Clone)]
struct StandIn(Arc<Mutex<Hardware>>);

impl StandIn {
    fn up_for(uptime: Duration) -> Self {
        let hardware = Hardware { hertz: HERTZ, wall: BOOTED, ..Hardware::default() };
        let machine = Self(Arc::new(Mutex::new(hardware)));
        machine.sleep(uptime);
        machine
    }

    fn with<T>(&self, act: impl FnOnce(&mut Hardware) -> T) -> T {
        act(&mut self.0.lock().unwrap())
    }
}

impl Machine for StandIn {
    fn counter(&self) -> u64 {
        self.with(|it| it.counter)
    }

    fn nanos(&self, clock: OsClock) -> u64 {
        let time = self.with(|it| match clock {
            OsClock::Monotonic => it.monotonic,
            OsClock::Raw => it.raw,
            OsClock::Boot => it.monotonic + it.asleep,
        });
        time.as_nanos() as u64
    }

    fn wall(&self) -> Duration {
        self.with(|it| it.wall)
    }

    fn sleep(&self, duration: Duration) {
        self.with(|it| {
            let counts = duration.as_nanos() * u128::from(it.hertz) / SECOND.as_nanos();
            it.counter = it.counter.wrapping_add(counts as u64);
            it.raw += duration;
            it.monotonic += duration.mul_f64(1.0 + it.slew);
            it.wall += duration.mul_f64(1.0 + it.slew);
        });
    }
}

#[derive(Clone, Copy, Debug)]
enum Quick {
    Counter,
    Os,
}

struct Rig {
    system: System<StandIn>,
    spans: Spans,
    origin: i64,
    period: Ticks,
}

impl Rig {
    fn on(machine: &StandIn, quick: Quick) -> Arc<Self> {
        Self::for_windows(machine, quick, Duration::ZERO)
    }

    fn for_windows(machine: &StandIn, quick: Quick, period: Duration) -> Arc<Self> {
        let scale = match quick {
            Quick::Counter => calibrate(machine, None).unwrap(),
            Quick::Os => 0,
        };
        let (system, spans) = (System { machine: machine.clone(), scale }, Spans::default());
        Arc::new(Self {
            origin: spans.begin(&system, LEAD),
            system,
            spans,
            period: time::ticks(period),
        })
    }

    fn now(&self) -> Ticks {
        let usual = self.spans.within_span(|| self.system.quick());
        usual.unwrap_or_else(|| self.spans.renew(&self.system, self.origin, self.period))
    }

    fn unix_time(&self) -> Duration {
        Duration::from_nanos(self.origin as u64 + time::nanos(self.now()))
    }

    fn limiter(self: &Arc<Self>, algorithm: Algorithm, quota: Quota) -> Limiter {
        let rig = self.clone();
        let clock = Clock::from_fn(move || rig.unix_time());
        Limiter::builder(quota, 1).algorithm(algorithm).clock(clock).build().unwrap()
    }

    /// How many requests pass, of one at every `step`.
    fn admitted(&self, limiter: &Limiter, steps: usize, step: Duration) -> usize {
        let passes = |_: &usize| {
            self.system.machine.sleep(step);
            limiter.check(1).is_allowed()
        };
        (0..steps).filter(passes).count()
    }
}

#[test]
fn a_counter_that_is_reset_or_leaps_neither_freezes_nor_refills() {
    let jumps: [fn(u64) -> u64; 5] = [
        |_| 0,
        |count| count - HERTZ,
        |count| count + HERTZ,
        |count| count + 86_400 * HERTZ,
        |_| u64::MAX - HERTZ,
    ];
    for jump in jumps {
        let machine = StandIn::up_for(678 * SECOND);
        let rig = Rig::on(&machine, Quick::Counter);
        let limiter = rig.limiter(Algorithm::Gcra, Quota::per_second(1));
        assert!(limiter.check(1).is_allowed());
        machine.with(|it| it.counter = jump(it.counter));
        assert_eq!(rig.admitted(&limiter, 999, MILLI), 0);
        assert_eq!(rig.admitted(&limiter, 2, MILLI), 1);
        assert_eq!(rig.admitted(&limiter, 5_500, MILLI), 5);
    }
}

#[test]
fn a_suspend_counts_for_as_long_as_it_lasted() {
    for quick in [Quick::Counter, Quick::Os] {
        let machine = StandIn::up_for(678 * SECOND);
        let rig = Rig::on(&machine, quick);
        machine.with(|it| (it.counter, it.asleep, it.wall) = (0, 8 * HOUR, it.wall + 8 * HOUR));
        machine.sleep(11 * MILLI);
        assert!(rig.unix_time().abs_diff(machine.wall()) < MILLI, "{quick:?}");
    }
}

#[test]
fn the_counter_is_calibrated_on_the_raw_clock() {
    let machine = StandIn::up_for(HOUR);
    machine.with(|it| it.slew = 0.08);
    let second = scaled(HERTZ, calibrate(&machine, None).unwrap());
    assert!(second.abs_diff(time::ticks(SECOND)) < 8, "{second}");
}

#[test]
fn a_stated_rate_is_believed_only_if_it_is_about_right() {
    let machine = StandIn::up_for(HOUR);
    let measured = calibrate(&machine, None);
    assert_ne!(calibrate(&machine, Some(HERTZ + HERTZ / 1_000)), measured);
    for wrong in [0, 24_000_000, 2 * HERTZ] {
        assert_eq!(calibrate(&machine, Some(wrong)), measured);
    }
    machine.with(|it| it.hertz = 0);
    assert_eq!(calibrate(&machine, Some(HERTZ)), None);
}

#[test]
fn a_limiter_built_during_a_slew_has_the_right_rate() {
    for (quick, slew) in [(Quick::Counter, 0.08), (Quick::Os, 0.08), (Quick::Os, -0.08)] {
        let machine = StandIn::up_for(HOUR);
        machine.with(|it| it.slew = slew);
        let rig = Rig::on(&machine, quick);
        let limiter = rig.limiter(Algorithm::Gcra, Quota::per_second(100));
        assert!(limiter.check_n(1, 100).is_allowed());
        for phase in ["during", "after"] {
            let admitted = rig.admitted(&limiter, 10_000, MILLI);
            assert!(admitted.abs_diff(1_000) <= 1, "{quick:?}, {phase} {slew}: {admitted}");
            machine.with(|it| it.slew = 0.0);
        }
    }
}

#[test]
fn windows_follow_the_wall_clock_for_a_year() {
    for crystal_error in [-100e-6, 100e-6] {
        let machine = StandIn::up_for(SECOND);
        machine.with(|it| it.slew = crystal_error);
        let rig = Rig::on(&machine, Quick::Counter);
        let limiter = rig.limiter(Algorithm::FixedWindow, Quota::per_day(1));
        assert!(limiter.check(1).is_allowed());
        for day in 1..=365 {
            let until_midnight = (BOOTED + day * DAY - machine.wall()).div_f64(1.0 + crystal_error);
            assert_eq!(rig.admitted(&limiter, 7, (until_midnight - MILLI) / 7), 0, "day {day}");
            assert_eq!(rig.admitted(&limiter, 1, 2 * MILLI), 1, "day {day}");
        }
    }
}

#[test]
fn a_stepped_wall_clock_is_followed_slowly_and_refills_nobody() {
    for forwards in [true, false] {
        let machine = StandIn::up_for(HOUR);
        let rig = Rig::on(&machine, Quick::Counter);
        machine.with(|it| it.wall = if forwards { it.wall + HOUR } else { it.wall - HOUR });
        for step in [MILLI, 50 * MILLI, HOUR] {
            let before = rig.now();
            for _ in 0..1_000 {
                machine.sleep(step);
                rig.now();
            }
            let (counted, real) = (rig.now() - before, time::ticks(1_000 * step));
            // Each opening may also round up by 2 ns.
            let most = (real + SPAN) / STEERING + time::ticks(Duration::from_nanos(2 * 1_000));
            assert!(counted.abs_diff(real) <= most, "{step:?}");
        }
        machine.sleep(171 * DAY);
        assert!(rig.unix_time().abs_diff(machine.wall()) < MILLI);
    }
}

fn step_wall(machine: &StandIn, hours: i32) {
    let step = hours.unsigned_abs() * HOUR;
    machine.with(|it| it.wall = if hours > 0 { it.wall + step } else { it.wall - step });
}

#[test]
fn after_a_step_of_the_wall_clock_a_day_soon_turns_at_midnight_and_refills_nobody_twice() {
    const STEP: Duration = Duration::from_secs(30);
    let quotas = [
        Quota::per_day(1),
        #[cfg(feature = "calendar")]
        Quota::per_day(1).in_zone("UTC").unwrap(),
    ];
    for quota in quotas {
        for (hours, uptime) in [3, -3, 11, -11, 27, -21].map(|it| [(it, 1), (it, 23)]).concat() {
            let machine = StandIn::up_for(uptime * HOUR);
            let rig = Rig::for_windows(&machine, Quick::Counter, DAY);
            let limiter = rig.limiter(Algorithm::FixedWindow, quota);
            assert!(limiter.check(1).is_allowed());
            step_wall(&machine, hours);
            let turns = [(); 3].map(|()| {
                while rig.admitted(&limiter, 1, STEP) == 0 {}
                machine.wall()
            });
            let case = format!("{quota}, stepped by {hours} h at {uptime}:00: {turns:?}");
            assert!(turns[1].as_secs() % DAY.as_secs() <= STEP.as_secs(), "{case}");
            assert!(turns[1] - turns[0] > DAY / 2, "{case}");
            assert!((turns[2] - turns[1]).abs_diff(DAY) <= STEP, "{case}");
        }
    }
}

#[test]
fn windows_get_back_in_step_at_half_to_double_speed_and_time_never_goes_back() {
    for (hours, step) in [3, -3].map(|it| [(it, MILLI), (it, 15 * MILLI), (it, SECOND)]).concat() {
        let machine = StandIn::up_for(HOUR);
        let rig = Rig::for_windows(&machine, Quick::Counter, DAY);
        #[cfg(all(feature = "file", any(target_os = "linux", target_os = "macos")))]
        let bearing = rig.spans.bearing(&rig.system);
        step_wall(&machine, hours);
        let before = rig.now();
        let times = (0..6_000).map(|_| {
            machine.sleep(step);
            rig.now()
        });
        assert!(times.is_sorted());
        let speed = (rig.now() - before) as f64 / time::ticks(6_000 * step) as f64;
        let expected = if hours > 0 { 1.9..2.001 } else { 0.499..0.7 };
        assert!(expected.contains(&speed), "{hours} h, every {step:?}: {speed}");
        #[cfg(all(feature = "file", any(target_os = "linux", target_os = "macos")))]
        {
            assert!(rig.spans.follows_from(&rig.system, bearing, rig.period));
            assert!(!rig.spans.follows_from(&rig.system, bearing, 0));
        }
    }
}

#[test]
fn windows_ignore_a_step_of_whole_periods() {
    for hours in [3, -3] {
        let machine = StandIn::up_for(HOUR);
        let rig = Rig::for_windows(&machine, Quick::Counter, HOUR);
        step_wall(&machine, hours);
        let before = rig.now();
        machine.sleep(DAY);
        assert!((rig.now() - before).abs_diff(time::ticks(DAY)) < time::ticks(MILLI));
    }
}

#[test]
fn whatever_the_counter_does_time_goes_forwards_within_a_span_of_the_truth() {
    let mut random = fastrand::Rng::with_seed(1);
    let machine = StandIn::up_for(HOUR);
    let rig = Rig::on(&machine, Quick::Counter);
    let (mut last, started) = (rig.now(), machine.wall());
    for _ in 0..50_000 {
        match random.u8(..50) {
            0 => machine.with(|it| it.counter = random.u64(..)),
            1 => machine.with(|it| it.hertz = random.u64(HERTZ..3 * HERTZ)),
            2 => machine.sleep(random.u32(..100) * SECOND),
            _ => machine.sleep(Duration::from_micros(random.u64(..3_000))),
        }
        let (now, truth) = (rig.now(), LEAD + time::ticks(machine.wall() - started));
        assert!(now >= last, "{now} after {last}");
        assert!(now.abs_diff(truth) <= SPAN + 100, "{now} at {truth}");
        last = now;
    }
}

#[test]
fn time_goes_on_after_even_the_steady_clock_is_set_back() {
    let machine = StandIn::up_for(HOUR);
    let rig = Rig::on(&machine, Quick::Counter);
    let limiter = rig.limiter(Algorithm::Gcra, Quota::per_second(1));
    assert!(limiter.check(1).is_allowed());
    machine.with(|it| (it.counter, it.raw, it.monotonic) = Default::default());
    assert_eq!(rig.admitted(&limiter, 3_500, MILLI), 3);
}

#[test]
fn the_system_clock_stops_at_the_end_of_life() {
    let machine = StandIn::up_for(HOUR);
    let rig = Rig::on(&machine, Quick::Counter);
    for _ in 0..3 {
        machine.sleep(4_000 * DAY);
        assert!((END_OF_LIFE..END_OF_LIFE + 2 * SPAN).contains(&rig.now()));
    }
}

#[test]
fn timelines_that_share_a_life_tell_one_time() {
    for first in [Clock::default(), Clock::os()] {
        let home = Arc::new(CachePadded::new(SharedTime::default()));
        home.begin(&first).unwrap();
        let both = [first, Clock::default()].map(|it| Timeline::join(it, home.clone()).unwrap());
        assert_eq!(both[0].origin(), both[1].origin());
        let times = both.iter().cycle().map(Timeline::now);
        assert!(times.take_while(|&time| time < LEAD + 3 * SPAN).is_sorted());

        let refusal = Timeline::join(ManualClock::new().into(), home).err().unwrap();
        assert!(refusal.to_string().contains("the same kind"), "{refusal}");
    }
}
