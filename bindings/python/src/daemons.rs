//! Calls into Python that a daemon thread may be making when the interpreter exits.
//!
//! Before 3.14, Python ends such a thread by unwinding its stack when it next wants the GIL. Rust's
//! frames would then drop Python's objects without the GIL, and abort the process. So the thread is
//! parked for good instead, as later versions of Python do themselves.

#![allow(unsafe_code)]

use std::{hint, mem, thread};

use pyo3::ffi::{PyObject, PyObject_CallObject};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyString, PyTuple};

type Call = unsafe extern "C" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;
type CallThatUnwinds = unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;

struct ParkOnUnwind;

impl Drop for ParkOnUnwind {
    fn drop(&mut self) {
        loop {
            thread::park();
        }
    }
}

/// Calls something that may let go of the GIL.
pub(crate) fn call<'py>(
    callable: &Bound<'py, PyAny>,
    arguments: &[&Bound<'py, PyAny>],
) -> PyResult<Bound<'py, PyAny>> {
    let arguments = PyTuple::new(callable.py(), arguments)?;
    // SAFETY: the two ABIs differ only in that the second may unwind.
    let call = unsafe { mem::transmute::<Call, CallThatUnwinds>(PyObject_CallObject) };
    // Hidden, or the optimizer would go by PyO3's declaration and remove the guard.
    let (call, guard) = (hint::black_box(call), ParkOnUnwind);
    // SAFETY: `callable` and the tuple are alive, and show that this thread has the GIL.
    let result = unsafe { call(callable.as_ptr(), arguments.as_ptr()) };
    mem::forget(guard);
    // SAFETY: the call gives a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(callable.py(), result) }
}

/// An attribute that may be a property written in Python. `None` if there is none.
pub(crate) fn attribute<'py>(
    object: &Bound<'py, PyAny>,
    name: &Bound<'py, PyString>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    static GETATTR: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (py, getattr) = (object.py(), GETATTR.import(object.py(), "builtins", "getattr")?);
    let found = call(getattr, &[object, name, &py.None().into_bound(py)])?;
    Ok(Some(found).filter(|found| !found.is_none()))
}

/// Up to `most` items of an iterable, which may be a generator.
pub(crate) fn items<'py>(
    iterable: &Bound<'py, PyAny>,
    most: Option<usize>,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    static ISLICE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = iterable.py();
    if let Ok(list) = iterable.cast_exact::<PyList>() {
        return Ok(list.iter().take(most.unwrap_or(usize::MAX)).collect());
    }
    let islice = ISLICE.import(py, "itertools", "islice")?;
    let first = call(islice, &[iterable, &most.into_pyobject(py)?])?;
    items(&call(&py.get_type::<PyList>(), &[&first])?, None)
}
