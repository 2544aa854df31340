//! Interleaved rounds, so that a change in the machine's speed falls on every contender alike.

use std::fmt;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use super::keys::{BenchKey, Popularity, Traffic};
use super::load::{LONGEST_STEP, Load, Regime, Worker};
use super::threads::on_pinned_threads;
use crate::Options;
use crate::contenders::Entrant;

/// One batch.
const SHORTEST_STEP: usize = 64;
/// Steps double in length while they take less than this. Under heavy contention they thus stay
/// short, and a turn ends on time with any number of threads.
const BRIEF: Duration = Duration::from_micros(100);

#[derive(Clone, Copy)]
pub struct Schedule {
    rounds: u32,
    /// The time over which checks are counted. A quarter as much goes before it, to warm up.
    turn: Duration,
    /// Whether another quarter follows, in which single checks are timed.
    takes_latencies: bool,
}

impl Schedule {
    pub fn new(options: &Options) -> Self {
        let (rounds, millis) = if options.quick { (3, 8) } else { (options.rounds, 20) };
        Self { rounds, turn: Duration::from_millis(millis), takes_latencies: false }
    }

    /// Large tables get longer turns: each has to win the cache back from the contender before it.
    pub fn for_keys(self, keys: usize) -> Self {
        let factor = match keys {
            ..10_000 => 1,
            10_000..1_000_000 => 2,
            _ => 4,
        };
        Self { turn: self.turn * factor, ..self }
    }

    pub fn with_latencies(self) -> Self {
        Self { takes_latencies: true, ..self }
    }

    /// Races the entrants on uniform traffic.
    pub fn known_keys<K: BenchKey>(
        self,
        entrants: &[Entrant<K>],
        keys: usize,
        regime: Regime,
        threads: usize,
    ) -> Race {
        let traffic = Traffic::new(keys, Popularity::Uniform);
        self.for_keys(keys).race(&Load::of_each(entrants, &traffic, regime), threads)
    }

    /// Gives each load one turn a round.
    pub fn race(self, loads: &[Load<'_>], threads: usize) -> Race {
        let mut race = Race::default();
        (0..self.rounds).for_each(|_| self.round(loads, threads, &mut race));
        race
    }

    /// Like `race`, with new limiters for each round. However many threads there are, a quota then
    /// has to last for one turn only, and a peer that forgets nothing holds one turn's keys.
    pub fn race_afresh<'a>(self, loads: impl Fn() -> Vec<Load<'a>>, threads: usize) -> Race {
        let mut race = Race::default();
        (0..self.rounds).for_each(|_| self.round(&loads(), threads, &mut race));
        race
    }

    fn round(self, loads: &[Load<'_>], threads: usize, race: &mut Race) {
        if race.0.is_empty() {
            race.0.extend(loads.iter().map(|load| Timings::new(load.name)));
        }
        let mut turns = Vec::from_iter(loads.iter().zip(&mut race.0));
        fastrand::shuffle(&mut turns);
        for (load, timings) in turns {
            let origin = OnceLock::new();
            let results = on_pinned_threads(threads, |index| {
                self.take_turn(load, Worker::new(index), *origin.get_or_init(Instant::now))
            });
            let checks: f64 = results.iter().map(|(checks, _)| checks).sum();
            timings.nanos.0.push(self.turn.as_nanos() as f64 * threads as f64 / checks);
            results.iter().flat_map(|(_, it)| it).for_each(|it| timings.latencies += it);
        }
    }

    /// One thread's checks in the turn, and its latencies. All threads count over the same span of
    /// time, and a step that is partly inside that span counts in proportion.
    fn take_turn(
        self,
        load: &Load<'_>,
        mut worker: Worker,
        origin: Instant,
    ) -> (f64, Option<Histogram<u64>>) {
        let start = origin + self.turn / 4;
        let end = start + self.turn;
        let (mut checks, mut step, mut before) = (0.0, SHORTEST_STEP, origin);
        while before < end {
            load.step(&mut worker, step);
            let now = Instant::now();
            let inside = now.min(end).saturating_duration_since(before.max(start));
            if !inside.is_zero() {
                checks += step as f64 * inside.div_duration_f64(now - before);
            }
            if now - before < BRIEF {
                step = LONGEST_STEP.min(2 * step);
            }
            before = now;
        }
        if self.takes_latencies {
            worker.latencies = Some(no_latencies());
            load.step(&mut worker, step);
            while Instant::now() < end + self.turn / 4 {
                load.step(&mut worker, step);
            }
        }
        (checks, worker.latencies)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "medians of {} interleaved rounds", self.rounds)
    }
}

/// Good to 1%, and small enough to stay out of the limiter's way in the cache.
fn no_latencies() -> Histogram<u64> {
    let minute = 60_000_000_000;
    Histogram::new_with_bounds(1, minute, 2).expect("valid bounds")
}

/// Each load's timings, in the order of the loads.
#[derive(Default)]
pub struct Race(pub Vec<Timings>);

impl Race {
    pub fn get(&self, name: &str) -> Option<&Timings> {
        self.0.iter().find(|timings| timings.name == name)
    }
}

#[derive(Clone)]
pub struct Timings {
    pub name: &'static str,
    /// For a check on one thread.
    pub nanos: Rounds,
    /// Of single checks, from all threads and rounds.
    pub latencies: Histogram<u64>,
}

impl Timings {
    fn new(name: &'static str) -> Self {
        Self { name, nanos: Rounds(Vec::new()), latencies: no_latencies() }
    }
}

/// One figure for each round.
#[derive(Clone)]
pub struct Rounds(pub Vec<f64>);

impl Rounds {
    /// The lowest figure, the median and the highest.
    pub fn spread(&self) -> [f64; 3] {
        let mut values = self.0.clone();
        values.sort_by(f64::total_cmp);
        [0, values.len() / 2, values.len() - 1].map(|rank| values[rank])
    }

    pub fn median(&self) -> f64 {
        self.spread()[1]
    }

    /// Each round's figure divided by `other`'s in the same round.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect())
    }
}
