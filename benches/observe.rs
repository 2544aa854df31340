//! What observing adds to a check, on two pinned threads.
//!
//! `cargo bench --features observe --bench observe`
//!
//! The set-ups take turns within each round, and each figure is the median over the rounds, so a
//! slow moment of the machine falls on all alike.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use ratecell::observe::{Client, Counter, Observer};
use ratecell::{Decision, Limiter, Quota};

const THREADS: usize = 2;
const MOST_LANES: usize = 256;
const ROUNDS: usize = 41;
const CHECKS_A_TURN: u64 = 100_000;
const SETUPS: [&str; 4] = ["no observer", "1 counter", "3 counters", "1 counter and clients"];

struct Workload {
    name: &'static str,
    /// A power of two.
    keys: u64,
    /// Whether both threads use the same keys, or each has half.
    shared: bool,
    allowed: bool,
}

const WORKLOADS: [Workload; 5] = [
    Workload { name: "a key for each thread, allowed", keys: 2, shared: false, allowed: true },
    Workload {
        name: "1,024 keys, half for each, allowed",
        keys: 1 << 10,
        shared: false,
        allowed: true,
    },
    Workload { name: "65,536 shared keys, allowed", keys: 1 << 16, shared: true, allowed: true },
    Workload { name: "one shared key, denied", keys: 1, shared: true, allowed: false },
    Workload { name: "65,536 shared keys, denied", keys: 1 << 16, shared: true, allowed: false },
];

struct Bench {
    workload: &'static Workload,
    limiter: Limiter,
    observer: Observer,
    counters: [Counter; 3],
}

impl Bench {
    fn new(workload: &'static Workload) -> Self {
        // The burst outlasts the run, and the slow refill keeps every key in its slot.
        let quota = if workload.allowed {
            Quota::per_second(100).burst(1_000_000_000)
        } else {
            Quota::per_day(1)
        };
        let keys = workload.keys.max(1_024) as usize;
        let limiter = Limiter::new(quota, keys).unwrap();
        (0..workload.keys).for_each(|key| assert!(limiter.check(key).is_allowed()));
        let observer = Observer::builder().clients(keys).build().unwrap();
        let counters =
            [observer.limit("api", &limiter), observer.tier("free"), observer.route("/")];
        Self { workload, limiter, observer, counters }
    }

    fn turn(&self, setup: usize, thread: usize) -> Duration {
        let [limit, tier, route] = &self.counters;
        match setup {
            0 => self.time(thread, |_, _| {}),
            1 => self.time(thread, |_, decision| limit.record(decision)),
            2 => self.time(thread, |_, decision| {
                limit.record(decision);
                tier.record(decision);
                route.record(decision);
            }),
            _ => self.time(thread, |key, decision| {
                limit.record(decision);
                self.observer.record_client(Client::named(&key), decision);
            }),
        }
    }

    #[inline(never)]
    fn time(&self, thread: usize, record: impl Fn(u64, &Decision)) -> Duration {
        let Workload { keys, shared, allowed, .. } = *self.workload;
        let (first, mask) =
            if shared { (0, keys - 1) } else { (thread as u64 * keys / 2, keys / 2 - 1) };
        // Odd, so it visits every key, and different, so the threads do not move in step.
        let stride = [0x9e37_79b9, 0x85eb_ca6b][thread];
        let mut passed = 0;
        let start = Instant::now();
        for check in 0..CHECKS_A_TURN {
            let key = black_box(first + ((check * stride) & mask));
            let decision = self.limiter.check(key);
            record(key, &decision);
            passed += u64::from(decision.is_allowed());
        }
        let elapsed = start.elapsed();
        assert_eq!(passed, if allowed { CHECKS_A_TURN } else { 0 });
        elapsed
    }

    fn assert_nothing_lost(&self) {
        let turn = (2 * ROUNDS * THREADS) as u64 * CHECKS_A_TURN;
        let totals = self.counters.each_ref().map(Counter::counts).map(|c| c.allowed + c.denied);
        assert_eq!(totals, [3 * turn, turn, turn]);
    }
}

/// Nanoseconds a check, by workload, round and set-up.
type Times = Vec<Vec<[f64; SETUPS.len()]>>;

/// One pair of threads runs every workload, as a server's workers would.
fn measure(title: &str) {
    let benches = WORKLOADS.each_ref().map(Bench::new);
    let cores = core_affinity::get_core_ids().expect("the CPUs can be listed");
    assert!(cores.len() >= THREADS, "this benchmark needs {THREADS} CPUs");
    let together = Barrier::new(THREADS);
    let run = |thread: usize| -> Times {
        core_affinity::set_for_current(cores[thread]);
        let turn = |bench: &Bench, setup| {
            // Untimed, or each set-up would pay for what the one before pushed out of the caches.
            bench.turn(setup, thread);
            together.wait();
            bench.turn(setup, thread).as_nanos() as f64 / CHECKS_A_TURN as f64
        };
        let rounds =
            |bench| (0..ROUNDS).map(|_| std::array::from_fn(|setup| turn(bench, setup))).collect();
        benches.iter().map(rounds).collect()
    };
    let threads: [Times; THREADS] = thread::scope(|scope| {
        std::array::from_fn(|thread| scope.spawn(move || run(thread))).map(|t| t.join().unwrap())
    });

    println!("\n{title}\n\n| Workload | {} |\n|---|---|---|---|---|", SETUPS.join(" | "));
    for (index, bench) in benches.iter().enumerate() {
        bench.assert_nothing_lost();
        let time = |round: usize, setup: usize| {
            threads.iter().map(|times| times[index][round][setup]).sum::<f64>() / THREADS as f64
        };
        print!("| {} | {:.1} ns |", bench.workload.name, median(|round| time(round, 0)));
        for setup in 1..SETUPS.len() {
            let ratio = median(|round| time(round, setup) / time(round, 0));
            print!(
                " {:.1} ns, {:+.0}% |",
                median(|round| time(round, setup)),
                (ratio - 1.0) * 100.0
            );
        }
        println!();
    }
}

fn median(of_round: impl Fn(usize) -> f64) -> f64 {
    let mut values: [f64; ROUNDS] = std::array::from_fn(of_round);
    values.sort_by(f64::total_cmp);
    values[ROUNDS / 2]
}

fn time_snapshots() {
    let limiter = Limiter::new(Quota::per_day(1), 1_000_000).unwrap();
    let observer = Observer::builder().clients(10_000).build().unwrap();
    let _api = observer.limit("api", &limiter);
    for key in (0..1_000_000u64).flat_map(|key| [key, key]) {
        observer.record_client(Client::named(&key), &limiter.check(key));
    }
    let millis = median(|_| {
        let start = Instant::now();
        black_box(observer.snapshot());
        start.elapsed().as_secs_f64() * 1e3
    });
    let bytes = observer.memory_bytes();
    println!("\nA snapshot of 1,000,000 keys and 10,000 clients ({bytes} bytes): {millis:.1} ms");
}

fn main() {
    let counter = Observer::new().tier("other threads");
    for _ in 0..1_000 {
        thread::scope(|scope| scope.spawn(|| counter.record_allowed()).join().unwrap());
    }
    measure("After 1,000 threads have come and gone");

    time_snapshots();

    let meeting = Barrier::new(MOST_LANES + 1);
    thread::scope(|scope| {
        for _ in 0..MOST_LANES {
            scope.spawn(|| {
                counter.record_allowed();
                meeting.wait();
                meeting.wait();
            });
        }
        meeting.wait();
        measure("While sleeping threads hold every lane");
        meeting.wait();
    });
}
