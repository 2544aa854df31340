//! Comparing a tag with a line's tags, without a branch.
//!
//! Every load is Acquire: with the store in `reserve`, so that the cell and the horizon are no
//! older. On x86-64 all loads are, and assembly does the same in half the instructions, because the
//! compiler will neither fold an atomic load into a comparison nor put several in one vector.

#[cfg(not(all(
    target_arch = "x86_64",
    target_feature = "sse2",
    not(ratecell_loom),
    not(miri)
)))]
pub(super) use portable::*;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2", not(ratecell_loom), not(miri)))]
pub(super) use x86_64::*;

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2", not(ratecell_loom), not(miri))))]
mod portable {
    use core::hint::select_unpredictable;

    use crate::engine::table::{Group, LANES, Line, Places};

    /// The last lane with `tag`, or else lane 0.
    #[inline(always)]
    pub(crate) fn likely_lane(line: &Line, tag: u64) -> usize {
        (1..LANES)
            .fold(0, |likely, lane| select_unpredictable(line.has_tag(lane, tag), lane, likely))
    }

    #[inline(always)]
    pub(crate) fn matches(home: &Line, [first, second]: [&Group; 2], tag: u64) -> Places {
        let in_line = |line: &Line| {
            (0..LANES).fold(0, |bits, lane| bits | u32::from(line.has_tag(lane, tag)) << lane)
        };
        let away = first.iter().chain(second).rfold(0, |bits, line| bits << LANES | in_line(line));
        Places { at_home: in_line(home), away }
    }
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2", not(ratecell_loom), not(miri)))]
#[allow(unsafe_code)]
mod x86_64 {
    use core::arch::asm;
    use core::arch::x86_64::*;

    use crate::engine::table::{Group, LANES, Line, Places};

    #[inline(always)]
    pub(crate) fn likely_lane(line: &Line, tag: u64) -> usize {
        static LATER_LANES: [u32; 2] = [2, 3];
        let lane: usize;
        // SAFETY: it reads only the line's tags and the static, each by one aligned load.
        unsafe {
            asm!(
                "xor {lane:e}, {lane:e}",
                "cmp [{line} + 8], {tag}",
                "sete {lane:l}",
                "cmp [{line} + 16], {tag}",
                "cmove {lane:e}, [{lanes}]",
                "cmp [{line} + 24], {tag}",
                "cmove {lane:e}, [{lanes} + 4]",
                line = in(reg) line,
                tag = in(reg) tag,
                lanes = in(reg) &LATER_LANES,
                lane = out(reg) lane,
                options(nostack, readonly),
            );
            // SAFETY: by the lines above, it is from 0 to 3.
            core::hint::assert_unchecked(lane < LANES);
        }
        lane
    }

    /// Compares only the tags' low halves, so it may set a bit too many.
    #[inline(always)]
    pub(crate) fn matches(home: &Line, [first, second]: [&Group; 2], tag: u64) -> Places {
        // SAFETY: the target has SSE2. The assembly reads only a line's tags, which are aligned
        // to 16 bytes, and no half of a tag is torn by such a load.
        unsafe {
            let wanted = _mm_set1_epi32(tag as i32);
            let at_home: __m128i;
            asm!(
                "movaps {halves}, [{line}]",
                "shufps {halves}, [{line} + 16], 0x88",
                line = in(reg) home,
                halves = out(xmm_reg) at_home,
                options(nostack, readonly, preserves_flags),
            );
            let in_group = |group: &Group| {
                let (one, other): (__m128i, __m128i);
                asm!(
                    "movaps {one}, [{group}]",
                    "shufps {one}, [{group} + 16], 0x88",
                    "movaps {other}, [{group} + 64]",
                    "shufps {other}, [{group} + 80], 0x88",
                    group = in(reg) group,
                    one = out(xmm_reg) one,
                    other = out(xmm_reg) other,
                    options(nostack, readonly, preserves_flags),
                );
                _mm_packs_epi32(_mm_cmpeq_epi32(one, wanted), _mm_cmpeq_epi32(other, wanted))
            };
            let at_home = _mm_movemask_ps(_mm_castsi128_ps(_mm_cmpeq_epi32(at_home, wanted)));
            let away = _mm_movemask_epi8(_mm_packs_epi16(in_group(first), in_group(second)));
            Places { at_home: at_home as u32, away: away as u32 }
        }
    }
}
