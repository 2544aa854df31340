//! ratecell and its peers behind one trait, each set up the way that suits it best.

pub mod bare;
pub mod peers;

/// `ours.rs`, compiled against the checkout.
#[path = "."]
pub mod current {
    use ratecell as revision;
    pub mod ours;
}

/// `ours.rs` once more, compiled against the revision of `--against`.
#[cfg(feature = "earlier")]
#[path = "."]
pub mod earlier {
    use ::earlier as revision;
    pub mod ours;
}

use ratecell::Quota;

use crate::harness::keys::BenchKey;

/// The keys in one batch.
const BATCH: usize = 64;

/// The column of the checkout's ratecell.
pub const OURS: &str = "ratecell";
/// The column of the earlier revision, if this build has one.
pub const EARLIER: Option<&str> =
    if cfg!(feature = "earlier") { option_env!("RATECELL_EARLIER") } else { None };

/// A keyed limiter under test. Every method answers whether the request was allowed.
pub trait Contender<K: Copy>: Send + Sync {
    /// Mark this `#[inline(always)]`, so that the wrapper adds no call and only the library decides
    /// what is inlined. Left to the compiler, it costs 2 ns in some builds and nothing in others.
    fn check(&self, key: K) -> bool;

    /// Checks a cost above one.
    fn charge(&self, key: K, cost: u32) -> bool;

    /// Counts the allowed keys. This is the timed loop: it is compiled for each contender, so
    /// nobody pays for a virtual call per check.
    fn check_each(&self, keys: &[K]) -> usize {
        let mut allowed = 0;
        for &key in keys {
            allowed += usize::from(self.check(key));
        }
        allowed
    }

    /// Charges all of the keys in the quickest way. Never timed.
    fn charge_each(&self, keys: &[K], cost: u32) -> bool {
        keys.iter().all(|&key| self.charge(key, cost))
    }

    /// Forgets idle keys, where the limiter has a call for that.
    fn clean_up(&self) {}

    /// Returns spare memory, where the limiter has a call for that.
    fn shrink(&self) {}
}

pub type Boxed<K = u64> = Box<dyn Contender<K>>;

/// What a contender is told about the number of keys.
#[derive(Clone, Copy)]
pub enum Size {
    /// This many keys will come, and all must be kept.
    Holds(usize),
    /// This many keys will come, but only `ratecell`, which has to, is told in advance.
    GrowsTo(usize),
    /// More keys will come; those that can should keep no more than this many.
    Bounded(usize),
}

impl Size {
    pub fn keys(self) -> usize {
        let (Self::Holds(keys) | Self::GrowsTo(keys) | Self::Bounded(keys)) = self;
        keys
    }
}

/// A column of a table, and the way to build its contender.
#[derive(Clone, Copy)]
pub struct Entrant<K = u64> {
    pub name: &'static str,
    /// Call this on a thread that is not pinned: the peers take their shard counts from the number
    /// of CPUs that the calling thread may use.
    pub build: fn(Quota, Size) -> Boxed<K>,
}

impl<K: BenchKey> Entrant<K> {
    pub fn new(name: &'static str, build: fn(Quota, Size) -> Boxed<K>) -> Self {
        Self { name, build }
    }

    pub fn assert_enforces(&self) {
        assert_enforces(self.name, |quota| (self.build)(quota, Size::Holds(2)));
    }
}

/// Whether this column is a revision of ratecell, and not a peer.
pub fn is_ours(name: &str) -> bool {
    name == OURS || Some(name) == EARLIER
}

/// The entrants of a row: the named function of `ours.rs` in each revision, and then the peers.
macro_rules! ours_beside {
    ($build:ident, $peers:expr) => {{
        use $crate::contenders::{self, Entrant};
        let ours = [
            Entrant::new(contenders::OURS, contenders::current::ours::$build),
            #[cfg(feature = "earlier")]
            Entrant::new(env!("RATECELL_EARLIER"), contenders::earlier::ours::$build),
        ];
        Vec::from_iter(ours.into_iter().chain($peers))
    }};
}
pub(crate) use ours_beside;

/// Every library's plain check.
pub fn everybody<K: BenchKey>() -> Vec<Entrant<K>> {
    ours_beside!(plain, peers::all())
}

/// Panics unless a limiter made by `build` enforces its quota on each key apart. A workload in
/// which everything is allowed cannot show that.
pub fn assert_enforces<K: BenchKey>(name: &str, build: impl Fn(Quota) -> Boxed<K>) {
    let limiter = build(Quota::per_day(6));
    for key in [K::nth(0), K::nth(1)] {
        let allowed = limiter.check_each(&[key; 10]);
        assert_eq!(allowed, 6, "{name} should allow 6 of 10 requests at 6/day");
    }
}

/// A closure that takes a key and a cost, as a contender.
pub fn call<K: Copy>(call: impl Fn(K, u32) -> bool + Send + Sync + 'static) -> Boxed<K> {
    Box::new(Call(call))
}

struct Call<F>(F);

impl<K: Copy, F: Fn(K, u32) -> bool + Send + Sync> Contender<K> for Call<F> {
    #[inline(always)]
    fn check(&self, key: K) -> bool {
        self.0(key, 1)
    }

    fn charge(&self, key: K, cost: u32) -> bool {
        self.0(key, cost)
    }
}
