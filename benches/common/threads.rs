//! Threads pinned to cores.

use std::sync::{Barrier, LazyLock, Once};
use std::thread;

use core_affinity::CoreId;
use fastrand::Rng;

/// The cores that this process may use. The main thread is never pinned, so it sees them all.
static CORES: LazyLock<Vec<CoreId>> =
    LazyLock::new(|| core_affinity::get_core_ids().expect("the list of cores"));

pub fn cores() -> usize {
    CORES.len()
}

/// Runs `work` on `threads` threads that start together, dealt out to the cores in turn. Each gets
/// its index and a random generator of its own.
pub fn on_pinned_threads<T: Send>(
    threads: usize,
    work: impl Fn(usize, &mut Rng) -> T + Sync,
) -> Vec<T> {
    static WARNING: Once = Once::new();
    let (work, start) = (&work, &Barrier::new(threads));
    thread::scope(|scope| {
        let handles: Vec<_> = (0..threads)
            .zip(CORES.iter().cycle())
            .map(|(index, &core)| {
                let mut rng = Rng::new();
                scope.spawn(move || {
                    if !core_affinity::set_for_current(core) {
                        WARNING.call_once(|| eprintln!("warning: threads could not be pinned"));
                    }
                    start.wait();
                    work(index, &mut rng)
                })
            })
            .collect();
        handles
            .into_iter()
            .map(|handle| handle.join().expect("a benchmark thread failed"))
            .collect()
    })
}
