//! Mends, in the child of a `fork`, what it cannot share with its parent.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

pub(crate) trait LeaveParent: Send + Sync + 'static {
    /// Runs in the child before `fork` returns, so it may only write atomics and thread-locals and
    /// make system calls. It must not allocate, lock or unwind.
    fn leave_parent(&self);
}

type Watched = MutexGuard<'static, Vec<Weak<dyn LeaveParent>>>;

thread_local! {
    /// Held across the fork, so that the child's copy is whole. It has no destructor, because
    /// registering one could allocate in a handler.
    static HELD: Cell<Option<ManuallyDrop<Watched>>> = const { Cell::new(None) };
}

/// No fork can come between `make` and the listing of its result, so no child gets one unmended.
pub(crate) fn watch<T: LeaveParent>(make: impl FnOnce() -> io::Result<T>) -> io::Result<Arc<T>> {
    static STATUS: OnceLock<i32> = OnceLock::new();
    // SAFETY: the handlers do not unwind, and the child's only calls `leave_parent` and frees our lock.
    let register =
        || unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    if let error @ 1.. = *STATUS.get_or_init(register) {
        return Err(io::Error::from_raw_os_error(error));
    }
    let mut watched = watched();
    let made = Arc::new(make()?);
    watched.retain(|it| it.strong_count() > 0);
    watched.push(Arc::<T>::downgrade(&made));
    Ok(made)
}

fn watched() -> Watched {
    static WATCHED: Mutex<Vec<Weak<dyn LeaveParent>>> = Mutex::new(Vec::new());
    WATCHED.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before() {
    HELD.set(Some(ManuallyDrop::new(watched())));
}

extern "C" fn in_parent() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    if let Some(watched) = HELD.take().map(ManuallyDrop::into_inner) {
        watched.iter().filter_map(Weak::upgrade).for_each(|it| it.leave_parent());
    }
}
