//! Small numbers for threads, reused when a thread ends.
//!
//! No two living threads hold one number below [`EXCLUSIVE`], and all that a number's last holder
//! wrote happens before all that the next one reads. There is no lock for a `fork` to copy.

use std::cell::Cell;
// Not those of `sync`: these are static, and outlive any one run of a model.
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

/// Numbers from here on may be shared.
pub(crate) const EXCLUSIVE: usize = 256;
const UNNUMBERED: usize = usize::MAX;

static IS_HELD: [AtomicBool; EXCLUSIVE] = [const { AtomicBool::new(false) }; EXCLUSIVE];

thread_local! {
    // Apart from its destructor, so that reading it is one load.
    static NUMBER: Cell<usize> = const { Cell::new(UNNUMBERED) };
    static GIVE_BACK: GiveBack = const { GiveBack };
}

/// This thread's number; not an exclusive one before it has called [`draw`].
#[inline(always)]
pub(crate) fn current() -> usize {
    NUMBER.get()
}

/// Gives this thread the lowest free number, unless it has one or is ending.
pub(crate) fn draw() -> usize {
    if NUMBER.get() == UNNUMBERED && GIVE_BACK.try_with(|_| ()).is_ok() {
        NUMBER.set(take());
    }
    NUMBER.get()
}

#[cold]
fn take() -> usize {
    static NEXT_SPARE: AtomicU8 = AtomicU8::new(0);
    // Acquire: with the store that gave the number back.
    let exclusive = IS_HELD.iter().position(|is_held| !is_held.swap(true, Ordering::Acquire));
    // Relaxed: it only spreads the threads out.
    exclusive.unwrap_or_else(|| EXCLUSIVE + usize::from(NEXT_SPARE.fetch_add(1, Ordering::Relaxed)))
}

struct GiveBack;

impl Drop for GiveBack {
    fn drop(&mut self) {
        // Destructors that run after this one may still record.
        let number = NUMBER.replace(EXCLUSIVE);
        if number < EXCLUSIVE {
            // Release: with the swap in `take`.
            IS_HELD[number].store(false, Ordering::Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    fn number() -> usize {
        std::iter::repeat_with(draw).find(|&number| number != UNNUMBERED).unwrap()
    }

    #[test]
    fn living_threads_share_no_exclusive_number_and_ended_ones_give_theirs_back() {
        let all_alive = Barrier::new(EXCLUSIVE + 10);
        let hold = || (number(), all_alive.wait()).0;
        let numbers: Vec<usize> = thread::scope(|scope| {
            let threads: Vec<_> = (0..EXCLUSIVE + 10).map(|_| scope.spawn(hold)).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let exclusive: Vec<_> = numbers.iter().filter(|&&number| number < EXCLUSIVE).collect();
        assert_eq!(exclusive.len(), exclusive.iter().collect::<HashSet<_>>().len());
        assert!(thread::spawn(number).join().unwrap() < EXCLUSIVE);
    }
}
