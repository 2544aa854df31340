//! A Python callable as a `Waker`.
//!
//! It takes the GIL, which cannot deadlock: the crate wakes with no line locked, and this package
//! takes a charge or a place out of its own mutex before any call that can wake. Only calls from
//! Python move a line. The thread `ratecell-permits` renews permits, and wakes nobody.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

use crate::daemons;

thread_local! {
    /// The callback that this thread is running, and those that follow it. A callback may leave its
    /// line and so wake the next in it. Run one inside the other, a long line would overflow the stack.
    static DUE: RefCell<VecDeque<Arc<Callback>>> = const { RefCell::new(VecDeque::new()) };
}

struct Callback(Py<PyAny>);

/// It must be harmless to call `callback` twice.
pub(crate) fn calling(callback: Py<PyAny>) -> Waker {
    Arc::new(Callback(callback)).into()
}

impl Wake for Callback {
    fn wake(self: Arc<Self>) {
        let mut next = DUE.with_borrow_mut(|due| {
            due.push_back(Arc::clone(&self));
            (due.len() == 1).then_some(self)
        });
        while let Some(callback) = next {
            // An interpreter that has shut down has nobody left to wake.
            Python::try_attach(|py| callback.run(py));
            next = DUE.with_borrow_mut(|due| {
                due.pop_front();
                due.front().cloned()
            });
        }
    }
}

impl Callback {
    fn run(&self, py: Python<'_>) {
        // A permit is also dropped while an exception unwinds the frame that held it.
        let unwinding = PyErr::take(py);
        if let Err(error) = daemons::call(self.0.bind(py), &[]) {
            // A signal's handler raised inside the callback. Neither the wake-up nor a Ctrl-C may be lost.
            let retried = daemons::call(self.0.bind(py), &[]);
            let passed_on = match error.is_instance_of::<PyKeyboardInterrupt>(py) {
                true => py.import("_thread").and_then(|it| it.call_method0("interrupt_main")),
                false => Err(error),
            };
            if let Err(error) = retried.and(passed_on) {
                error.write_unraisable(py, Some(self.0.bind(py)));
            }
        }
        if let Some(error) = unwinding {
            error.restore(py);
        }
    }
}
