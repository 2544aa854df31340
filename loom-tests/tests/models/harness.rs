//! The search itself: it must reach what its bounds promise, and no more.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, Mutex};

use loom_atomics::{AtomicU64, fence, race};

fn results<T: Eq + Hash + Send + 'static>(
    preemptions: usize,
    model: impl Fn(usize) -> T + Send + Sync + 'static,
) -> HashSet<T> {
    let results = Arc::new(Mutex::new(HashSet::new()));
    let found = results.clone();
    loom_atomics::explore(preemptions, 2, move |first| {
        loom_atomics::clear();
        let result = model(first);
        found.lock().unwrap().insert(result);
    });
    std::mem::take(&mut *results.lock().unwrap())
}

/// Each of two threads loads one word three times, and loom alone would see no conflict in that.
#[test]
fn every_interleaving_within_the_bound_is_run() {
    let interleavings = |preemptions| {
        results(preemptions, |first| {
            let shared = Arc::new((AtomicU64::new(0), Mutex::new(vec![])));
            let threads = [0, 1].map(|thread| {
                let shared = shared.clone();
                move || {
                    for _ in 0..3 {
                        shared.0.load(Relaxed);
                        shared.1.lock().unwrap().push(thread);
                    }
                }
            });
            race(first, 1, threads);
            shared.1.lock().unwrap().clone()
        })
    };
    // Of the 20 in all, 2, 4, 8, 4 and 2 have from two to six runs.
    assert_eq!([0, 1, 2, 3, 4].map(|bound| interleavings(bound).len()), [2, 6, 14, 18, 20]);
}

/// Each thread writes its own word, fences and reads the other's.
fn both_miss(stale_loads: usize, fences: &'static [Ordering]) -> bool {
    let model = move |first| {
        let words = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
        let threads = [0, 1].map(|own: usize| {
            let words = words.clone();
            move || {
                words[own].store(1, Release);
                fences.iter().copied().for_each(fence);
                words[1 - own].load(Acquire)
            }
        });
        race(first, stale_loads, threads)
    };
    results(2, model).contains(&vec![0, 0])
}

#[test]
fn only_a_full_fence_orders_a_store_before_a_load() {
    assert!(both_miss(1, &[]));
    assert!(both_miss(1, &[Release, Acquire]));
    assert!(!both_miss(1, &[SeqCst]));
    assert!(!both_miss(0, &[]));
}
