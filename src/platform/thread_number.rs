//! Small numbers for threads, reused when a thread ends.
//!
//! No two living threads hold one number below [`EXCLUSIVE`]. A number changes hands through a
//! mutex, so all that its last holder wrote happens before all that the next one reads.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError};

/// Numbers from here on may be shared.
pub(crate) const EXCLUSIVE: usize = 256;
const UNNUMBERED: usize = usize::MAX;

struct Numbers {
    held: [bool; EXCLUSIVE],
    last_spare: u8,
}

/// Nothing panics under this lock.
static NUMBERS: Mutex<Numbers> = Mutex::new(Numbers { held: [false; EXCLUSIVE], last_spare: 0 });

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

/// Gives this thread the lowest free number, unless it has one or would have to wait.
pub(crate) fn draw() -> usize {
    if NUMBER.get() == UNNUMBERED
        && GIVE_BACK.try_with(|_| ()).is_ok()
        && let Ok(mut numbers) = NUMBERS.try_lock()
    {
        NUMBER.set(numbers.take());
    }
    NUMBER.get()
}

impl Numbers {
    fn take(&mut self) -> usize {
        if let Some(number) = self.held.iter().position(|held| !held) {
            self.held[number] = true;
            return number;
        }
        self.last_spare = self.last_spare.wrapping_add(1);
        EXCLUSIVE + usize::from(self.last_spare)
    }
}

struct GiveBack;

impl Drop for GiveBack {
    fn drop(&mut self) {
        // Destructors that run after this one may still record.
        let number = NUMBER.replace(EXCLUSIVE);
        if number < EXCLUSIVE {
            NUMBERS.lock().unwrap_or_else(PoisonError::into_inner).held[number] = false;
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
