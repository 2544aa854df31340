//! ratecell's table with nothing around it, to show how much faster a check of that layout could be.
//!
//! It has the same lines, hash, named lane and counter. It leaves out all that makes the engine safe
//! and general: keys come on one thread only, a lost race is a denial, the counter is believed as it
//! is, and there is one algorithm and one quota.

use std::hint::select_unpredictable;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ratecell::Quota;

use super::{BATCH, Boxed, Contender, Size};

pub const BARE: &str = "bare";
const LANES: usize = 4;

/// Relaxed throughout: only one thread uses a table.
#[derive(Default)]
#[repr(align(64))]
struct Line {
    tags: [AtomicU64; LANES],
    cells: [AtomicU64; LANES],
}

impl Line {
    #[inline(always)]
    fn cell_in(&self, lane: usize, tag: u64) -> Option<&AtomicU64> {
        (self.tags[lane].load(Relaxed) == tag).then_some(&self.cells[lane])
    }

    #[inline(always)]
    fn search(&self, tag: u64) -> Option<&AtomicU64> {
        let has_tag = |lane| self.cell_in(lane, tag).is_some();
        let lane = (1..LANES).fold(0, |last, lane| select_unpredictable(has_tag(lane), lane, last));
        self.cell_in(lane, tag)
    }

    #[inline(always)]
    fn prefetch(&self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64, and a prefetch reads nothing.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch(std::ptr::from_ref(self).cast(), _MM_HINT_T0);
        }
    }
}

struct Bare {
    homes: Vec<Line>,
    groups: Vec<[Line; 2]>,
    hasher: ahash::RandomState,
    clock: quanta::Clock,
    /// The counter's ticks in a unit, and in a burst.
    unit: u64,
    span: u64,
}

pub fn single(quota: Quota, size: Size) -> Boxed {
    Box::new(Bare::new(quota, size.keys()))
}

pub fn batched(quota: Quota, size: Size) -> Boxed {
    Box::new(Batched(Bare::new(quota, size.keys())))
}

fn on_huge_pages<T: Default>(length: usize) -> Vec<T> {
    let mut items = Vec::<T>::with_capacity(length);
    #[cfg(target_os = "linux")]
    // SAFETY: this advice leaves the contents of the range alone.
    unsafe {
        let start = items.as_mut_ptr().map_addr(|address| address & !4095);
        libc::madvise(start.cast(), length * size_of::<T>(), libc::MADV_HUGEPAGE);
    }
    items.resize_with(length, T::default);
    items
}

#[inline(always)]
fn pick<T>(items: &[T], bits: u64) -> &T {
    let index = (u128::from(bits) * items.len() as u128) >> 64;
    // SAFETY: the index is below the length, and `Bare::new` leaves no slice empty.
    unsafe { items.get_unchecked(index as usize) }
}

impl Bare {
    fn new(quota: Quota, keys: usize) -> Self {
        let clock = quanta::Clock::new();
        let ticks_a_second = 1e9 / clock.delta(0, 1_000_000_000).as_secs_f64();
        let unit = (quota.period().as_secs_f64() / quota.count() as f64 * ticks_a_second) as u64;
        Self {
            homes: on_huge_pages(keys / 2 + 7_008),
            groups: on_huge_pages(keys / 32 + 8),
            hasher: ahash::RandomState::new(),
            clock,
            unit,
            span: unit * quota.burst_size(),
        }
    }

    #[inline(always)]
    fn groups(&self, tag: u64) -> [&[Line; 2]; 2] {
        [tag << 32, tag.wrapping_mul(0x9e37_79b9_7f4a_7c15)].map(|bits| pick(&self.groups, bits))
    }

    #[inline(always)]
    fn spend(&self, cell: &AtomicU64, cost: u64, now: u64) -> bool {
        let word = cell.load(Relaxed);
        let next = word.max(now) + cost * self.unit;
        next - now <= self.span && cell.compare_exchange(word, next, Relaxed, Relaxed).is_ok()
    }

    #[inline(always)]
    fn check_n(&self, key: u64, cost: u64) -> bool {
        let tag = self.hasher.hash_one(key);
        let home = pick(&self.homes, tag);
        let at_home = home.cell_in(tag as usize % LANES, tag).or_else(|| home.search(tag));
        self.spend(at_home.unwrap_or_else(|| self.away(tag)), cost, self.clock.raw())
    }

    /// The cell of a key that is not at home. A new key gets one.
    #[inline(never)]
    fn away(&self, tag: u64) -> &AtomicU64 {
        let [[a, b], [c, d]] = self.groups(tag);
        let lines = [a, b, c, d];
        let tags = lines.iter().flat_map(|line| &line.tags).enumerate();
        let matches =
            tags.fold(0, |bits, (place, it)| bits | u16::from(it.load(Relaxed) == tag) << place);
        match matches.trailing_zeros() as usize {
            place @ ..16 => &lines[place / LANES].cells[place % LANES],
            _ => self.insert(tag),
        }
    }

    /// Takes the named lane, else another at home, else one in the emptier group, else anybody's.
    #[cold]
    fn insert(&self, tag: u64) -> &AtomicU64 {
        let (home, now) = (pick(&self.homes, tag), self.clock.raw());
        let is_free = |&(line, lane): &(&Line, usize)| line.cells[lane].load(Relaxed) <= now;
        let free_in = |group| {
            let slots = <&[Line; 2]>::into_iter(group)
                .flat_map(|line| [0, 1, 2, 3].map(|lane| (line, lane)));
            slots.filter(is_free)
        };
        let mut at_home = (0..LANES).map(|step| (home, (tag as usize % LANES + step) % LANES));
        let in_groups = || {
            self.groups(tag).map(free_in).into_iter().max_by_key(|it| it.clone().count())?.next()
        };
        let (line, lane) = at_home.find(is_free).or_else(in_groups).unwrap_or((home, 0));
        line.tags[lane].store(tag, Relaxed);
        &line.cells[lane]
    }
}

impl Contender<u64> for Bare {
    #[inline(always)]
    fn check(&self, key: u64) -> bool {
        self.check_n(key, 1)
    }

    fn charge(&self, key: u64, cost: u32) -> bool {
        self.check_n(key, cost.into())
    }
}

/// It even answers out of order: keys away from home come last, so that their misses overlap.
struct Batched(Bare);

impl Contender<u64> for Batched {
    fn check(&self, key: u64) -> bool {
        self.0.check(key)
    }

    fn charge(&self, key: u64, cost: u32) -> bool {
        self.0.charge(key, cost)
    }

    fn check_each(&self, keys: &[u64]) -> usize {
        let (bare, mut tags, mut allowed) = (&self.0, [0; BATCH], 0);
        for batch in keys.chunks(BATCH) {
            for (tag, key) in tags.iter_mut().zip(batch) {
                *tag = bare.hasher.hash_one(key);
                pick(&bare.homes, *tag).prefetch();
            }
            let (now, mut put_off) = (bare.clock.raw(), 0);
            for index in 0..batch.len() {
                let tag = tags[index];
                if let Some(cell) = pick(&bare.homes, tag).search(tag) {
                    allowed += usize::from(bare.spend(cell, 1, now));
                } else {
                    bare.groups(tag).into_iter().flatten().for_each(Line::prefetch);
                    tags[put_off] = tag;
                    put_off += 1;
                }
            }
            for &tag in &tags[..put_off] {
                // An earlier request of this batch may have given a new key a slot at home.
                let cell = pick(&bare.homes, tag).search(tag).unwrap_or_else(|| bare.away(tag));
                allowed += usize::from(bare.spend(cell, 1, now));
            }
        }
        allowed
    }
}
