//! A lock that recorders skip when it is taken, and that only readers wait for.

use std::sync::{Mutex, MutexGuard, TryLockError};

pub(super) struct NoWait<T>(Mutex<T>);

impl<T> NoWait<T> {
    pub(super) fn new(value: T) -> Self {
        let lock = Self(Mutex::new(value));
        // Where std wraps a pthread mutex, it allocates it on first use.
        drop(lock.try_enter());
        lock
    }

    #[inline]
    pub(super) fn try_enter(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            // Only a user's `Display` can panic in here, and that costs no more than its label.
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Polls, because waking a sleeping reader would cost the recorder a system call.
    pub(super) fn enter_as_reader(&self) -> MutexGuard<'_, T> {
        loop {
            match self.try_enter() {
                Some(guard) => return guard,
                None => std::thread::yield_now(),
            }
        }
    }
}
