//! One attempt at a request of known keys, which is all that most requests need.
//!
//! It takes the steps of [`charge_all`](super::charge::charge_all), with the number of limits as a
//! constant: find every cell, read the clock once, work out every word, and swap them in. If a swap
//! fails, the general loop takes over.
//!
//! It is compiled twice. With `PLAIN`, it is inlined into the caller and makes no call: it gives up
//! unless each limit is a whole bucket and each key is at home. Without, it serves any rule of one word.
//!
//! A debug build inlines none of it, since every copy would keep its own room on the caller's stack.

use alloc::sync::Arc;

use super::claim::Noted;
use super::members::Keying;
use super::step::Step;
use super::{Charging, Claim, Order};
use crate::clock::Timeline;
use crate::decision::ranking::{Worst, combined};
use crate::engine::algorithm::{Meter, Rule, with_meter};
use crate::engine::table::Cell;
use crate::engine::unveiled_in_a_bucket;
use crate::platform::hint::unlikely;
use crate::time::{MAX_WORD, Ticks};
use crate::{Decision, Limiter, Outcome};

/// Repeats `$body` for each index of a request's limits in `$range`. The compiler does not unroll a
/// loop this long by itself, and would then keep every limit's figures in memory.
macro_rules! unrolled {
    (for $index:ident in $range:expr => $body:block) => {
        unrolled!(@each $index, $range, $body, 0 1 2 3 4 5 6 7)
    };
    (@each $index:ident, $range:expr, $body:block, $($value:literal)+) => {{$({
        let $index: usize = $value;
        if $range.contains(&$index) $body
    })+}};
}
pub(super) use unrolled;
const _: () = assert!(super::MAX_LIMITS == 8);

/// The steps that an attempt had stored when it gave up, in the order of their swaps. Usually none.
pub(super) type Stored<'a, const N: usize> = [Option<Step<'a>>; N];

/// The request's own time on each limit's timeline, by the limits' indices, if it has one.
pub(super) type Dates<const N: usize> = Option<[Ticks; N]>;

/// A limit of one word, among others that are sorted into their [`Order`] once and for all. Every
/// index in an attempt is then a constant.
#[derive(Clone, Debug)]
pub(super) struct Sorted {
    pub(super) limiter: Limiter,
    pub(super) keying: Keying,
    /// Its place among the limits as the user gave them.
    pub(super) index: usize,
}

/// `asked_of` gives the tag and the cost for a limit. No two of them name one budget.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn attempt<'a, const N: usize, const PLAIN: bool>(
    limits: &'a [Sorted; N],
    asked_of: impl Fn(&Sorted) -> (u64, u64),
    dates: Dates<N>,
) -> Result<Decision, Stored<'a, N>> {
    // All cells come before the clock: their cache misses overlap, and its reading may then deny.
    let Some(first) = Known::<PLAIN>::find(&limits[0], asked_of(&limits[0])) else {
        return given_up();
    };
    let mut keys = [first; N];
    unrolled!(for position in 1..N => {
        let Some(key) = Known::find(&limits[position], asked_of(&limits[position])) else { return given_up() };
        keys[position] = key;
    });
    match dates {
        // The remainder changes nothing, and spares a bounds check.
        Some(dates) => {
            unrolled!(for at in 0..N => { keys[at].step.now = dates[keys[at].index % N] })
        }
        None if read_clocks(&mut keys) => {}
        None => return given_up(),
    }
    unrolled!(for position in 0..N => {
        let Some(next) = keys[position].next_cell() else {
            // Only the present can deny.
            let is_present = dates.is_none() || read_clocks(&mut keys);
            return if is_present && keys[position].surely_lacks() { Ok(deny(&keys)) } else { given_up() };
        };
        keys[position].step.next = next;
    });
    store(&keys)
}

/// Gives each key the present time. Returns false if that takes more than this attempt may do, or a
/// limiter's time stands still.
#[cfg_attr(not(debug_assertions), inline(always))]
fn read_clocks<const N: usize, const PLAIN: bool>(keys: &mut [Known<'_, PLAIN>; N]) -> bool {
    let timelines = keys.map(|key| &key.limiter.shared.timeline);
    match Timeline::loose_now_of_each(timelines) {
        Some(times) => unrolled!(for at in 0..N => { keys[at].step.now = times[at] }),
        None if PLAIN => return false,
        None => unrolled!(for at in 0..N => {
            let Some(now) = timelines[at].running_now() else { return false };
            keys[at].step.now = now;
        }),
    }
    true
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn given_up<'a, const N: usize>() -> Result<Decision, Stored<'a, N>> {
    unlikely();
    Err([None; N])
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn store<'a, const N: usize, const PLAIN: bool>(
    keys: &[Known<'a, PLAIN>; N],
) -> Result<Decision, Stored<'a, N>> {
    let mut noted = [Noted::Voids(0); N];
    unrolled!(for position in 0..N => {
        // The last claim is never undone.
        if position < N - 1 {
            noted[position] = keys[position].note();
        }
        if !keys[position].step.swap() {
            unlikely();
            let mut stored = [None; N];
            unrolled!(for earlier in 0..position => {
                stored[earlier] = Some(Step { noted: noted[earlier], ..keys[earlier].step });
            });
            return Err(stored);
        }
    });
    let mut worst = Worst::of(keys[0].index, keys[0].admission());
    unrolled!(for position in 1..N => {
        worst = worst.or(Worst::of(keys[position].index, keys[position].admission()));
    });
    Ok(worst.decision())
}

/// For a request that one of its limits surely denies.
#[cfg_attr(not(debug_assertions), inline(always))]
fn deny<const N: usize, const PLAIN: bool>(keys: &[Known<'_, PLAIN>; N]) -> Decision {
    let mut worst = Worst::of(keys[0].index, keys[0].uncharged());
    unrolled!(for position in 1..N => {
        worst = worst.or(Worst::of(keys[position].index, keys[position].uncharged()));
    });
    // The outcome is `Limited` already. As a constant, it lets the compiler drop the ranking if the
    // caller reads nothing else.
    worst.decision().with_outcome(Outcome::Limited)
}

/// A claim whose key has been found.
#[derive(Clone, Copy)]
struct Known<'a, const PLAIN: bool> {
    limiter: &'a Limiter,
    index: usize,
    tag: u64,
    cost: u64,
    step: Step<'a>,
}

/// As `with_meter!` for the rule of a [`Known`] key, but with no dispatch if that is plain.
macro_rules! with_own_meter {
    ($key:expr, |$meter:ident| $body:expr) => {
        if PLAIN {
            let $meter = &$key.limiter.cached.whole_bucket();
            $body
        } else {
            with_meter!(&$key.limiter.cached.rule, |$meter| $body)
        }
    };
}

impl<'a, const PLAIN: bool> Known<'a, PLAIN> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn find(Sorted { limiter, index, .. }: &'a Sorted, (tag, cost): (u64, u64)) -> Option<Self> {
        let found = match PLAIN {
            true => limiter.engine().find_in_whole_bucket(tag)?,
            false => limiter.engine().find_under_cached_rule(tag)?,
        };
        // `store` makes the true note, if the step can come to be undone.
        let key =
            Self { limiter, index: *index, tag, cost, step: Step::at(found, Noted::Voids(0)) };
        with_own_meter!(key, |meter| meter.can_hold(cost)).then_some(key)
    }

    /// What an undo needs. Only a plain bucket takes the cheaper note, since a reset of any key then
    /// cancels the undo, and a window would keep that charge until it ends.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn note(&self) -> Noted {
        match PLAIN {
            true => Noted::for_an_undo(self.limiter, self.step.found.slot),
            false => Noted::of_slot(self.limiter, self.step.found.slot),
        }
    }

    /// `None` if the key has no room, or its cell holds no word.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn next_cell(&self) -> Option<Cell> {
        let state = self.step.snapshot(self.limiter).state;
        let next = with_own_meter!(self, |meter| meter.charge(state, self.cost)?.0);
        Some(Cell::live(self.limiter.cached.epoch, next))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn surely_lacks(&self) -> bool {
        let state = self.step.snapshot(self.limiter).state;
        with_own_meter!(self, |meter| meter.denies_despite_clock_slack(state, self.cost))
    }

    /// What this limit says of a request that is denied. A cell without a word is a new key's.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn uncharged(&self) -> Decision {
        let mut state = self.step.snapshot(self.limiter).state;
        if PLAIN && self.step.found.seen.is_veiled() {
            let plain = unveiled_in_a_bucket(self.step.found.seen, self.tag, state.now);
            state.word = plain.unchecked_word_in(self.limiter.cached.epoch);
        }
        let lacks = state.word <= MAX_WORD
            && with_own_meter!(self, |meter| meter.charge(state, self.cost).is_none());
        let outcome = if lacks { Outcome::Limited } else { Outcome::Allowed };
        Decision::new(
            outcome,
            self.cost,
            with_own_meter!(self, |meter| meter.balance(state, self.cost)),
        )
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn admission(&self) -> Decision {
        with_own_meter!(self, |meter| self.step.admission(self.limiter, meter, self.cost))
    }
}

/// Goes on with a request that has `stored` some steps, and lost the next one's cell to another thread.
/// It needs no doubts, since an attempt gives up at once on a limiter with a lockout.
#[cold]
pub(super) fn finish_after_a_race<const N: usize>(
    claims: [Claim<&Arc<Limiter>>; N],
    order: &Order,
    stored: &Stored<'_, N>,
    dates: Dates<N>,
) -> Decision {
    let mut judged = [None; N];
    for (index, step) in order.indices().zip(stored.iter().flatten()) {
        step.record(claims[index].limiter, claims[index].cost, &mut judged[index]);
    }
    Charging::begin(&claims, &mut judged).charge_or_tell(order, |index, claim, judged| {
        *judged = Some(claim.charge_at(dates.map(|dates| dates[index])));
    });
    combined(judged.iter().flatten().map(|judged| &judged.decision))
}
