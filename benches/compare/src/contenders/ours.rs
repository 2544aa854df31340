//! ratecell's ways to check, as contenders.
//!
//! `--against` compiles this file a second time with an earlier revision, so it uses only calls that
//! have long been there. A table that needs a newer call builds that contender itself.

use std::hint::black_box;

use ratecell::Quota;

use super::revision::{self, Algorithm, Blocks, Builder, Limiter, Limits};
use crate::contenders::{BATCH, Boxed, Contender, Size, call};
use crate::harness::keys::BenchKey;
use crate::harness::load::Regime;

const BLOCK: u64 = 64;
/// Keys between `prepare` and its check, which stand for a caller's other work.
const AHEAD: usize = 8;

fn converted(quota: Quota) -> revision::Quota {
    revision::Quota::new(quota.count(), quota.period()).burst(quota.burst_size())
}

fn builder(quota: Quota, size: Size) -> Builder {
    Limiter::builder(converted(quota), size.keys())
}

pub fn limiter(quota: Quota, size: Size) -> Limiter {
    builder(quota, size).build().expect("a valid quota and capacity")
}

pub fn adjustable(quota: Quota, size: Size) -> Limiter {
    builder(quota, size).adjustable().build().expect("a valid quota and capacity")
}

pub fn plain<K: BenchKey>(quota: Quota, size: Size) -> Boxed<K> {
    Box::new(limiter(quota, size))
}

impl<K: BenchKey> Contender<K> for Limiter {
    #[inline(always)]
    fn check(&self, key: K) -> bool {
        Limiter::check(self, key.owned()).is_allowed()
    }

    fn charge(&self, key: K, cost: u32) -> bool {
        self.check_n(key.owned(), cost.into()).is_allowed()
    }

    fn charge_each(&self, keys: &[K], cost: u32) -> bool {
        let mut all_allowed = true;
        let requests = keys.iter().map(|key| (key.owned(), u64::from(cost)));
        self.check_batch_n(requests, |_, decision| all_allowed &= decision.is_allowed());
        all_allowed
    }
}

pub fn reading_remainder(quota: Quota, size: Size) -> Boxed {
    let limiter = limiter(quota, size);
    call(move |key, cost| {
        let decision = limiter.check_n(key, cost.into());
        black_box(decision.remaining());
        decision.is_allowed()
    })
}

pub fn reading_wait(quota: Quota, size: Size) -> Boxed {
    let limiter = limiter(quota, size);
    call(move |key, _| black_box(limiter.check(key).retry_after()).is_none())
}

pub fn batched(quota: Quota, size: Size) -> Boxed {
    Box::new(Batched(limiter(quota, size)))
}

struct Batched(Limiter);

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

pub fn prepared(quota: Quota, size: Size) -> Boxed {
    Box::new(Prepared(limiter(quota, size)))
}

struct Prepared(Limiter);

impl Contender<u64> for Prepared {
    fn check(&self, key: u64) -> bool {
        self.0.prepare(key).check().is_allowed()
    }

    fn charge(&self, key: u64, cost: u32) -> bool {
        self.0.charge(key, cost)
    }

    fn check_each(&self, keys: &[u64]) -> usize {
        let (mut waiting, mut allowed) = ([None; AHEAD], 0);
        let prepared = keys.iter().map(|&key| Some(self.0.prepare(key)));
        for (index, next) in prepared.chain([None; AHEAD]).enumerate() {
            let due = std::mem::replace(&mut waiting[index % AHEAD], next);
            allowed += usize::from(due.is_some_and(|key| key.check().is_allowed()));
        }
        allowed
    }
}

pub fn in_blocks(quota: Quota, size: Size) -> Boxed {
    let (limiter, block) = (adjustable(quota, size), BLOCK.min(quota.burst_size() - 1));
    let handle = |index| limiter.in_blocks(u64::nth(index), block).expect("a valid block size");
    Box::new(InBlocks([0, 1].map(handle)))
}

/// A handle for the key 0, and one for any other.
struct InBlocks([Blocks; 2]);

impl Contender<u64> for InBlocks {
    #[inline(always)]
    fn check(&self, key: u64) -> bool {
        self.charge(key, 1)
    }

    #[inline(always)]
    fn charge(&self, key: u64, cost: u32) -> bool {
        self.0[usize::from(key != 0)].check_n(cost.into()).is_allowed()
    }
}

/// The first limit has the quota, and the second always has room.
fn pair(first: Quota, size: Size) -> Limits<2> {
    let limiters = [first, Regime::InDebt.quota()].map(|quota| adjustable(quota, size));
    Limits::new(limiters).expect("two limiters")
}

pub fn two_limits(first: Quota, size: Size) -> Boxed {
    Box::new(pair(first, size))
}

impl Contender<u64> for Limits<2> {
    #[inline(always)]
    fn check(&self, key: u64) -> bool {
        Limits::check(self, key).is_allowed()
    }

    fn charge(&self, key: u64, cost: u32) -> bool {
        self.check_n(key, cost.into()).is_allowed()
    }
}

pub fn two_limits_reading_remainder(first: Quota, size: Size) -> Boxed {
    let limits = pair(first, size);
    call(move |key, cost| {
        let decision = limits.check_n(key, cost.into());
        black_box(decision.remaining());
        decision.is_allowed()
    })
}

pub fn bucket_and_window(first: Quota, size: Size) -> Boxed {
    let window = builder(Quota::per_day(2_000_000_000), size).algorithm(Algorithm::FixedWindow);
    let window = window.adjustable().build().expect("valid settings");
    Box::new(Limits::new([adjustable(first, size), window]).expect("two limiters"))
}

#[cfg(feature = "policy")]
pub fn policy(quota: Quota, size: Size) -> Boxed<&'static String> {
    use revision::policy::{Client, Limit, Policy, PolicyConfig, Request, Tier};

    let tier = Tier::new("free").limit(Limit::new(converted(quota)));
    let policy = Policy::new(PolicyConfig::new().capacity(size.keys()).tier(tier));
    let policy = policy.expect("a valid policy");
    call(move |key, cost| {
        policy.check(Request::new(Client::name(key)).cost(cost.into())).is_allowed()
    })
}
