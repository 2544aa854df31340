//! The module `ratecell._native`. What Python does as well is in the package beside it.
#![deny(unsafe_code)]

mod arguments;
mod clock;
mod daemons;
mod decision;
mod forks;
mod joint;
mod limiter;
mod middleware;
mod place;
mod policy;
mod receipt;
mod saving;
mod spares;
mod storage;
mod waker;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        clock::ManualClock,
        decision::Decision,
        joint::Limits,
        limiter::Limiter,
        middleware::{Middleware, Passage, verdict_of},
        place::Place,
        policy::{Policy, Verdict},
        receipt::{JointReceipt, Receipt},
        saving::save_all,
        storage::Counts,
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        Verdict::define_truth(module.py())
    }
}
