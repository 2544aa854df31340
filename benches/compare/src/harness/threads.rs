//! Threads: pinned ones that measure, and free ones that set up.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, Once, OnceLock};
use std::thread;

use core_affinity::CoreId;

/// The CPUs that this process may use, in the order of the chosen placement.
static CPUS: OnceLock<Vec<usize>> = OnceLock::new();

pub fn pin_in_order(cpus: Vec<usize>) {
    CPUS.set(cpus).expect("the placement is chosen once");
}

fn order() -> &'static [usize] {
    CPUS.get().expect("a placement")
}

pub fn cpus() -> usize {
    order().len()
}

/// Runs `work` on `threads` threads that start together, dealt out to the CPUs in the placement's
/// order. Each gets its index.
pub fn on_pinned_threads<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    static WARNING: Once = Once::new();
    let absent = AtomicUsize::new(threads);
    let run = |index: usize| {
        if !core_affinity::set_for_current(CoreId { id: order()[index % cpus()] }) {
            WARNING.call_once(|| eprintln!("warning: threads could not be pinned"));
        }
        // `Barrier` would put the threads to sleep and wake them one after another, from cores that
        // have slowed down meanwhile. Relaxed: the count publishes nothing.
        absent.fetch_sub(1, Ordering::Relaxed);
        while absent.load(Ordering::Relaxed) > 0 {
            thread::yield_now();
        }
        work(index)
    };
    thread::scope(|scope| {
        let start = |index| {
            thread::Builder::new().spawn_scoped(scope, move || run(index)).unwrap_or_else(|error| {
                // A panic would wait for the other threads, which wait for this one.
                eprintln!("error: cannot start {threads} threads: {error}");
                std::process::exit(1)
            })
        };
        let handles = Vec::from_iter((0..threads).map(start));
        handles.into_iter().map(|it| it.join().expect("a benchmark thread failed")).collect()
    })
}

/// Maps the jobs on at most one thread for each CPU, and keeps their order.
pub fn in_parallel<J: Sync, T: Send>(jobs: &[J], work: impl Fn(&J) -> T + Sync) -> Vec<T> {
    let results = Vec::from_iter(jobs.iter().map(|_| Mutex::new(None)));
    // Relaxed: the counter only hands out distinct indices.
    let next = AtomicUsize::new(0);
    thread::scope(|scope| {
        for _ in 0..cpus().min(jobs.len()) {
            scope.spawn(|| {
                loop {
                    let index = next.fetch_add(1, Ordering::Relaxed);
                    let Some(job) = jobs.get(index) else { break };
                    *results[index].lock().expect("an unshared lock") = Some(work(job));
                }
            });
        }
    });
    results.into_iter().filter_map(|result| result.into_inner().ok()?).collect()
}
