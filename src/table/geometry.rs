//! How large a table is, and where in it a key may live.

/// Slots in a cache line. Models take one, for a window of three slots in all.
pub(super) const LANES: usize = if cfg!(ratecell_loom) { 1 } else { 4 };
pub(super) const GROUP_LINES: usize = if cfg!(ratecell_loom) { 1 } else { 2 };

/// With these two, a table at capacity has 90% of its keys at home.
const KEYS_PER_HOME_LINE: usize = 2;
const KEYS_PER_GROUP: usize = 32;
/// Evens out small tables, where chance varies more.
const SPARE: usize = 8;
/// Small tables get up to four times the home lines, within the 512 KiB that they may take.
const MAX_EXTRA_LINES: usize = 7_000;

#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    home_lines: usize,
    groups: usize,
    /// Words of ring for each slot.
    pub(super) ring_words: usize,
    pub(super) has_marks: bool,
}

impl Geometry {
    pub(crate) const MAX_CAPACITY: usize = 1_000_000_000;

    pub(crate) fn new(capacity: usize, ring_words: usize, has_marks: bool) -> Self {
        if cfg!(ratecell_loom) {
            return Self { home_lines: 1, groups: 2, ring_words, has_marks };
        }
        // Each slot has a ring, so extra ones would not come cheap.
        let extra =
            if ring_words == 0 { (capacity + capacity / 2).min(MAX_EXTRA_LINES) } else { 0 };
        Self {
            home_lines: capacity / KEYS_PER_HOME_LINE + SPARE + extra,
            groups: capacity / KEYS_PER_GROUP + SPARE,
            ring_words,
            has_marks,
        }
    }

    pub(super) fn lines(&self) -> usize {
        self.home_lines + self.groups * GROUP_LINES
    }

    pub(super) fn slots(&self) -> usize {
        self.lines().saturating_mul(LANES)
    }

    pub(crate) fn ring_bytes(&self) -> u64 {
        (self.slots() as u64).saturating_mul(self.ring_words as u64 * 8)
    }

    pub(crate) fn bytes(&self) -> u64 {
        let slot_bytes = if self.has_marks { 24 } else { 16 };
        self.ring_bytes().saturating_add(self.slots() as u64 * slot_bytes)
    }

    /// From the tag's high bits.
    #[inline(always)]
    pub(super) fn home(&self, tag: u64) -> usize {
        ((u128::from(tag) * self.home_lines as u128) >> 64) as usize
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
