//! The counting behind `ratecell.limits`, the storage for the package `limits`.
//!
//! Every limit and strategy shares one fixed set of tables, so the size does not depend on the limits.
//!
//! | Module | Job |
//! |---|---|
//! | [`store`] | keeps a process on the current files |
//! | [`tables`], [`directory`] | make, open and grow the files |
//! | [`budget`] | counts a hit, in the pool or the [`overflow`], beside an [`earlier`] release's |
//! | [`windows`] | lays each strategy out as entries of the pool |
//! | [`tally`] | a number with a life, which an entry is, and each of the [`notices`] |

mod budget;
mod directory;
mod earlier;
mod notices;
mod overflow;
mod roll;
mod store;
mod tables;
mod tally;
mod terms;
mod windows;

use std::collections::BTreeSet;
use std::mem::take;
use std::path::PathBuf;
// The modules take it from here, so that the model checker can put its own in its place.
use std::sync::atomic::fence;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;

use self::budget::{Budget, Counter, Usage};
use self::store::Store;
use self::tables::Settings;
use self::terms::Terms;
use self::windows::{Layout, Name};
use crate::arguments::{text_as_key, whole_number};
use crate::clock::{self, ManualClock};
use crate::daemons;

/// An app can make up any number of limits.
const MOST_UNNAMED: usize = 1_000;

/// The methods are those of a storage in `limits`. None runs Python code or lets go of the interpreter
/// while it has the state, so threads take turns and a `fork` never copies a call half done.
#[pyclass(module = "ratecell._native")]
pub(crate) struct Counts {
    store: Store,
    /// Logs a warning.
    warn: Py<PyAny>,
    /// The limits under which this process has counted keys that do not name them. `get` and `clear`
    /// are given only a key.
    unnamed: BTreeSet<(Layout, Terms)>,
}

#[pymethods]
impl Counts {
    #[new]
    fn new(
        py: Python<'_>,
        directory: PathBuf,
        capacity: usize,
        clock: Option<&ManualClock>,
        warn: Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let geteuid = py.import("os")?.getattr("geteuid").map(Bound::unbind).ok();
        let user = move || {
            Python::attach(|py| geteuid.as_ref()?.call0(py).ok()?.extract(py).ok()).unwrap_or(0)
        };
        let settings = Settings { directory, capacity, clock: clock::or_system(clock) };
        let opened = py.detach(|| Store::open(settings, user));
        let mut store = opened.map_err(|failure| PyOSError::new_err(failure.to_string()))?;
        log(&warn, take(&mut store.warnings))?;
        Ok(Self { store, warn: warn.unbind(), unnamed: BTreeSet::new() })
    }

    fn check(this: &Bound<'_, Self>) -> PyResult<bool> {
        call(this, |counts| Ok(counts.store.check()))
    }

    fn reset(this: &Bound<'_, Self>) -> PyResult<usize> {
        call(this, |counts| counts.store.clear().map_err(|error| error.to_string()))
    }

    fn clear(this: &Bound<'_, Self>, key: &Bound<'_, PyString>) -> PyResult<()> {
        let key = &*text_as_key(key)?;
        call(this, |counts| {
            let named = named_in(key).into_iter().flat_map(|terms| {
                [Layout::Fixed, Layout::of_moving_window(terms)].map(|layout| (layout, terms))
            });
            for (layout, terms) in Vec::from_iter(named.chain(counts.unnamed.iter().copied())) {
                // That fails only for a period that is too long for the layout, which then has no count.
                let _ = counts.change(Name { key, layout, terms }, |budget| budget.forget());
            }
            Ok(())
        })
    }

    fn incr(
        this: &Bound<'_, Self>,
        key: &Bound<'_, PyString>,
        expiry: f64,
        #[pyo3(from_py_with = whole_number)] amount: u64,
    ) -> PyResult<u64> {
        let key = &*text_as_key(key)?;
        call(this, |counts| {
            let terms = match Terms::named_in(key) {
                Some((limit, seconds)) if seconds == expiry => Terms::new(limit, expiry)?,
                _ => Terms::of_counter(expiry)?,
            };
            counts.hit(Name { key, layout: Layout::Fixed, terms }, amount)
        })
    }

    /// The count, and the Unix time at which the window ends.
    fn get_fixed_window(this: &Bound<'_, Self>, key: &Bound<'_, PyString>) -> PyResult<(u64, f64)> {
        let key = &*text_as_key(key)?;
        call(this, |counts| {
            let unnamed = counts.unnamed.iter().filter(|(layout, _)| *layout == Layout::Fixed);
            let candidates = named_in(key).into_iter().chain(unnamed.map(|&(_, terms)| terms));
            for terms in Vec::from_iter(candidates) {
                let name = Name { key, layout: Layout::Fixed, terms };
                let Usage { used, left } = counts.read(name, |budget| budget.usage())?;
                if used > 0 {
                    return Ok((used, (counts.store.unix_time() + left).as_secs_f64()));
                }
            }
            Ok((0, counts.store.unix_time().as_secs_f64()))
        })
    }

    fn acquire_entry(
        this: &Bound<'_, Self>,
        key: &Bound<'_, PyString>,
        #[pyo3(from_py_with = whole_number)] limit: u64,
        expiry: f64,
        #[pyo3(from_py_with = whole_number)] amount: u64,
    ) -> PyResult<bool> {
        let key = &*text_as_key(key)?;
        call(this, |counts| {
            let terms = Terms::new(limit, expiry)?;
            let name = Name { key, layout: Layout::of_moving_window(terms), terms };
            Ok(counts.hit(name, amount)? <= limit || amount == 0)
        })
    }

    fn get_moving_window(
        this: &Bound<'_, Self>,
        key: &Bound<'_, PyString>,
        #[pyo3(from_py_with = whole_number)] limit: u64,
        expiry: f64,
    ) -> PyResult<(f64, u64)> {
        let key = &*text_as_key(key)?;
        call(this, |counts| {
            let terms = Terms::new(limit, expiry)?;
            let name = Name { key, layout: Layout::of_moving_window(terms), terms };
            let Usage { used, left } = counts.read(name, |budget| budget.usage())?;
            let now = counts.store.unix_time();
            let oldest = if used > 0 { (now + left).saturating_sub(terms.period) } else { now };
            Ok((oldest.as_secs_f64(), used.min(limit)))
        })
    }

    fn acquire_sliding_window_entry(
        this: &Bound<'_, Self>,
        key: &Bound<'_, PyString>,
        #[pyo3(from_py_with = whole_number)] limit: u64,
        expiry: f64,
        #[pyo3(from_py_with = whole_number)] amount: u64,
    ) -> PyResult<bool> {
        let key = &*text_as_key(key)?;
        call(this, |counts| {
            let name = Name { key, layout: Layout::Sliding, terms: Terms::new(limit, expiry)? };
            Ok(counts.hit(name, amount)? <= limit)
        })
    }

    fn get_sliding_window(
        this: &Bound<'_, Self>,
        key: &Bound<'_, PyString>,
        expiry: f64,
    ) -> PyResult<(u64, f64, u64, f64)> {
        let key = &*text_as_key(key)?;
        call(this, |counts| {
            let name = counts.sliding_window(key, expiry)?;
            let Counter { previous, current, left } = counts.read(name, |it| it.counter())?;
            Ok((previous, if previous > 0 { left } else { 0.0 }, current, left + expiry))
        })
    }

    fn clear_sliding_window(
        this: &Bound<'_, Self>,
        key: &Bound<'_, PyString>,
        expiry: f64,
    ) -> PyResult<()> {
        let key = &*text_as_key(key)?;
        call(this, |counts| counts.change(counts.sliding_window(key, expiry)?, |it| it.forget()))
    }
}

impl Counts {
    fn read<T>(&mut self, name: Name<'_>, read: impl Fn(&Budget<'_>) -> T) -> Result<T, String> {
        self.store.read(name, read).map_err(too_long)
    }

    fn change<T>(
        &mut self,
        name: Name<'_>,
        change: impl Fn(&Budget<'_>) -> T,
    ) -> Result<T, String> {
        self.store.change(name, change).map_err(too_long)
    }

    fn hit(&mut self, name: Name<'_>, amount: u64) -> Result<u64, String> {
        let used = self.change(name, |budget| budget.hit(amount))?;
        if named_in(name.key) != Some(name.terms) {
            if self.unnamed.len() >= MOST_UNNAMED {
                self.unnamed.pop_first();
            }
            self.unnamed.insert((name.layout, name.terms));
        }
        Ok(used)
    }

    /// For the calls that are given no limit, which the overflow goes by.
    fn sliding_window<'a>(&self, key: &'a [u8], expiry: f64) -> Result<Name<'a>, String> {
        let (layout, counter) = (Layout::Sliding, Terms::of_counter(expiry)?);
        let unnamed = self.unnamed.iter().filter(|it| it.0 == layout).map(|it| it.1);
        let mut known = named_in(key).into_iter().chain(unnamed);
        let terms = known.find(|terms| terms.period == counter.period).unwrap_or(counter);
        Ok(Name { key, layout, terms })
    }
}

fn named_in(key: &[u8]) -> Option<Terms> {
    Terms::named_in(key).and_then(|(limit, seconds)| Terms::new(limit, seconds).ok())
}

fn too_long(_: ratecell::Error) -> String {
    "a count cannot be kept for over 7 years".into()
}

/// Logs only once it has let go of the state, since a handler can switch to another thread.
fn call<T>(
    this: &Bound<'_, Counts>,
    work: impl FnOnce(&mut Counts) -> Result<T, String>,
) -> PyResult<T> {
    let mut counts = this.try_borrow_mut()?;
    let result = work(&mut counts);
    if !counts.store.warnings.is_empty() {
        let (warn, warnings) =
            (counts.warn.bind(this.py()).clone(), take(&mut counts.store.warnings));
        drop(counts);
        log(&warn, warnings)?;
    }
    result.map_err(PyValueError::new_err)
}

fn log(warn: &Bound<'_, PyAny>, warnings: Vec<String>) -> PyResult<()> {
    for warning in warnings {
        daemons::call(warn, &[&PyString::new(warn.py(), &warning)])?;
    }
    Ok(())
}
