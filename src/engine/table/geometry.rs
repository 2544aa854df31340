//! How large a table is, and where in it a key may live.

/// Slots in a cache line. Models take one, for a window of three slots in all.
pub(crate) const LANES: usize = if cfg!(ratecell_loom) { 1 } else { 4 };
pub(super) const GROUP_LINES: usize = if cfg!(ratecell_loom) { 1 } else { 2 };

/// With these two, a table at capacity has 90% of its keys at home.
const KEYS_PER_HOME_LINE: usize = 2;
const KEYS_PER_GROUP: usize = 32;
/// Evens out small tables, where chance varies more.
const SPARE: usize = 8;
/// Small tables get up to four times the home lines, within the 512 KiB that they may take.
const MAX_EXTRA_LINES: usize = 7_000;
/// 8 MiB, or about 250,000 keys. A guess at the lane pays only where a line comes from memory: on
/// Zen 3 it cost 4% at 1,000 and at 100,000 keys, made no difference at 200,000 and gained at 400,000.
const MOST_CACHED_LINES: usize = 1 << 17;

#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    home_lines: usize,
    groups: usize,
    /// Words of ring for each slot.
    pub(super) ring_words: usize,
    /// From one slot's ring to the next. Zero if they share one.
    pub(super) ring_stride: usize,
    has_marks: bool,
    has_notes: bool,
}

impl Geometry {
    pub(crate) const MAX_CAPACITY: usize = 1_000_000_000;

    pub(crate) fn new(capacity: usize, ring_words: usize, has_marks: bool) -> Self {
        if cfg!(ratecell_loom) {
            return Self {
                ring_stride: ring_words,
                has_marks,
                has_notes: has_marks,
                ..Self::for_one_key(ring_words)
            };
        }
        // Each slot has a ring, so extra ones would not come cheap.
        let extra =
            if ring_words == 0 { (capacity + capacity / 2).min(MAX_EXTRA_LINES) } else { 0 };
        Self {
            home_lines: capacity / KEYS_PER_HOME_LINE + SPARE + extra,
            groups: capacity / KEYS_PER_GROUP + SPARE,
            ring_words,
            ring_stride: ring_words,
            has_marks,
            has_notes: has_marks,
        }
    }

    /// The least that holds a window. The key is live in one slot at a time, so one ring does.
    pub(crate) fn for_one_key(ring_words: usize) -> Self {
        Self {
            home_lines: 1,
            groups: 2,
            ring_words,
            ring_stride: 0,
            has_marks: true,
            has_notes: true,
        }
    }

    /// For a table whose words are lowered, but never by a refund.
    pub(crate) fn without_notes(self) -> Self {
        Self { has_notes: false, ..self }
    }

    pub(crate) fn home_lines(&self) -> usize {
        self.home_lines
    }

    pub(super) fn lines(&self) -> usize {
        self.home_lines + self.groups * GROUP_LINES
    }

    pub(super) fn slots(&self) -> usize {
        self.lines().saturating_mul(LANES)
    }

    /// Saturates.
    pub(crate) fn all_ring_words(&self) -> usize {
        (self.slots() - 1).saturating_mul(self.ring_stride).saturating_add(self.ring_words)
    }

    pub(super) fn noted_slots(&self) -> usize {
        if self.has_notes { self.slots() } else { 0 }
    }

    pub(super) fn marked_lines(&self) -> usize {
        if self.has_marks { self.lines() } else { 0 }
    }

    /// From the tag's high bits.
    #[inline(always)]
    pub(crate) fn home(&self, tag: u64) -> usize {
        ((u128::from(tag) * self.home_lines as u128) >> 64) as usize
    }

    /// In a large table, the lane at home that a new key prefers and that a check tries first. The key
    /// may be in any other. It comes from the tag's lowest bits, which `home` does not use.
    #[inline(always)]
    pub(super) fn named_lane(&self, tag: u64) -> Option<usize> {
        (self.home_lines > MOST_CACHED_LINES).then_some(tag as usize % LANES)
    }

    /// The first lines of two different groups, from bits that `home` has not used up.
    #[inline(always)]
    pub(super) fn groups(&self, tag: u64) -> [usize; 2] {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let pick = |bits: u32, among: usize| ((u64::from(bits) * among as u64) >> 32) as usize;
        let first = pick(tag as u32, self.groups);
        let second = pick((tag.wrapping_mul(GOLDEN_RATIO) >> 32) as u32, self.groups - 1);
        let second = second + usize::from(second >= first);
        [first, second].map(|group| self.home_lines + group * GROUP_LINES)
    }
}
