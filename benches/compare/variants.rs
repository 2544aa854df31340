//! Contenders that are not a library's plain check: our other entry points, and the floor.

use std::sync::atomic::{AtomicU64, Ordering};

use ratecell::{Blocks, Limiter};

use crate::common::contenders::Contender;

const BATCH: usize = 64;

/// `check_batch`, 64 keys at a time.
pub struct Batched(pub Limiter);

impl Contender<u64> for Batched {
    fn check(&self, key: u64) -> bool {
        self.check_each(&[key]) == 1
    }

    fn charge(&self, key: u64, cost: u32) -> bool {
        self.0.charge(key, cost)
    }

    fn check_each(&self, keys: &[u64]) -> usize {
        let mut allowed = 0;
        for batch in keys.chunks(BATCH) {
            self.0.check_batch(batch, |_, decision| {
                allowed += usize::from(decision.is_allowed());
            });
        }
        allowed
    }
}

/// A handle for the key 0, and one for any other.
pub struct InBlocks(pub [Blocks; 2]);

impl Contender<u64> for InBlocks {
    #[inline]
    fn check(&self, key: u64) -> bool {
        self.charge(key, 1)
    }

    #[inline]
    fn charge(&self, key: u64, cost: u32) -> bool {
        self.0[usize::from(key != 0)].check_n(cost.into()).is_allowed()
    }
}

/// `check_at`, with one reading of the clock for 64 checks.
pub struct GivenTime(pub Limiter);

impl Contender<u64> for GivenTime {
    fn check(&self, key: u64) -> bool {
        self.check_each(&[key]) == 1
    }

    fn charge(&self, key: u64, cost: u32) -> bool {
        self.0.charge(key, cost)
    }

    fn check_each(&self, keys: &[u64]) -> usize {
        let allowed_in = |batch: &[u64]| {
            let now = self.0.now();
            let is_allowed = |key: &&u64| self.0.check_at(**key, 1, now).is_allowed();
            batch.iter().filter(is_allowed).count()
        };
        keys.chunks(BATCH).map(allowed_in).sum()
    }
}

/// The least that an exact shared limiter must do: read the CPU's counter, and swap it into a
/// word that no other thread wants.
#[derive(Default)]
pub struct Floor {
    clock: quanta::Clock,
    word: AtomicU64,
}

impl Contender<u64> for Floor {
    #[inline]
    fn check(&self, _: u64) -> bool {
        // The orderings are a limiter's; only one thread runs this.
        let old = self.word.load(Ordering::Acquire);
        self.word
            .compare_exchange(old, self.clock.raw(), Ordering::AcqRel, Ordering::Acquire)
            .is_ok()
    }

    fn charge(&self, key: u64, _: u32) -> bool {
        self.check(key)
    }
}

/// A closure that takes a key and a cost, as a contender.
struct Call<F>(F);

pub fn call<K: Copy>(
    call: impl Fn(K, u32) -> bool + Send + Sync + 'static,
) -> Box<dyn Contender<K>> {
    Box::new(Call(call))
}

impl<K: Copy, F: Fn(K, u32) -> bool + Send + Sync> Contender<K> for Call<F> {
    #[inline]
    fn check(&self, key: K) -> bool {
        self.0(key, 1)
    }

    fn charge(&self, key: K, cost: u32) -> bool {
        self.0(key, cost)
    }
}
