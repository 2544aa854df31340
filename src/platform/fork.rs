//! Mends, in the child of a `fork`, what it cannot share with its parent.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
// Not those of `sync`: these are static, and no model forks.
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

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

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Greater in the child of a fork than in its parent, once [`hold_off`] or [`watch`] has been called.
pub(crate) fn count() -> u64 {
    // Relaxed: it changes only while the process has one thread.
    FORKS.load(Ordering::Relaxed)
}

/// Makes other threads' forks wait for `act`, so that no child inherits a lock that it takes.
/// `act` must not call this or [`watch`].
pub(crate) fn hold_off<T>(act: impl FnOnce() -> T) -> T {
    // It fails only for want of memory, and `act` is right without it unless a fork comes just now.
    let _ = register_handlers();
    let _watched = watched();
    act()
}

/// No fork can come between `make` and the listing of its result, so no child gets one unmended.
pub(crate) fn watch<T: LeaveParent>(make: impl FnOnce() -> io::Result<T>) -> io::Result<Arc<T>> {
    register_handlers()?;
    let mut watched = watched();
    let made = Arc::new(make()?);
    watched.retain(|it| it.strong_count() > 0);
    watched.push(Arc::<T>::downgrade(&made));
    Ok(made)
}

/// Nobody waits here for another thread, which a child would not have. So threads that race each
/// register the handlers, and all but the first call of a handler in one fork do nothing.
fn register_handlers() -> io::Result<()> {
    static ARE_REGISTERED: AtomicBool = AtomicBool::new(false);
    // Acquire, and Release below: whoever skips the registration comes after one.
    if cfg!(miri) || ARE_REGISTERED.load(Ordering::Acquire) {
        return Ok(());
    }
    // SAFETY: the handlers do not unwind, and the child's only counts, calls `leave_parent` and
    // frees our lock.
    match unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) } {
        0 => ARE_REGISTERED.store(true, Ordering::Release),
        error => return Err(io::Error::from_raw_os_error(error)),
    }
    Ok(())
}

fn watched() -> Watched {
    static WATCHED: Mutex<Vec<Weak<dyn LeaveParent>>> = Mutex::new(Vec::new());
    WATCHED.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before() {
    HELD.set(HELD.take().or_else(|| Some(ManuallyDrop::new(watched()))));
}

extern "C" fn in_parent() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    if let Some(watched) = HELD.take().map(ManuallyDrop::into_inner) {
        // Relaxed: the child has one thread.
        FORKS.fetch_add(1, Ordering::Relaxed);
        watched.iter().filter_map(Weak::upgrade).for_each(|it| it.leave_parent());
    }
}

#[test]
#[cfg(not(miri))]
fn handlers_that_were_registered_twice_lock_once() {
    before();
    before();
    in_parent();
    in_parent();
    hold_off(|| ());
}
