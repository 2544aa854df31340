//! A request that a middleware has let through, until its response has ended.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use http::{HeaderMap, HeaderName, HeaderValue};
use pyo3::prelude::*;
use pyo3::types::PyList;
use ratecell::http::{Admission, Fields};

use super::protocol::{Protocol, bytes_of, item};
use crate::policy::Verdict;

/// What the layer looks at in a response: the fields of a middleware further in.
static FIELDS: LazyLock<Vec<HeaderName>> =
    LazyLock::new(|| Fields::default().draft_06().names().collect());

#[pyclass(frozen, module = "ratecell._native")]
pub(crate) struct Passage {
    /// How long to hold the request before `go_ahead`, in seconds.
    #[pyo3(get)]
    delay: f64,
    protocol: Protocol,
    verdict: Py<Verdict>,
    /// `None` once it is closed.
    open: Mutex<Option<Open>>,
}

struct Open {
    admission: Admission,
    has_responded: bool,
}

impl Passage {
    pub(super) fn new(admission: Admission, verdict: Py<Verdict>, protocol: Protocol) -> Self {
        let delay = admission.delay().as_secs_f64();
        let open = Mutex::new(Some(Open { admission, has_responded: false }));
        Self { delay, protocol, verdict, open }
    }

    fn open(&self) -> MutexGuard<'_, Option<Open>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Passage {
    /// Says that the delay is over. To close it before that gives the request's turn back.
    fn go_ahead(&self) {
        self.open().iter_mut().for_each(|open| open.admission.go_ahead());
    }

    /// Charges by the response's status, and returns its headers with the rate-limit fields.
    fn respond<'py>(
        &self,
        status: u16,
        headers: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (all, mut fields) = (PyList::empty(headers.py()), HeaderMap::new());
        for line in headers.try_iter()? {
            let line = line?;
            let name = item(&line, 0)?;
            let name = bytes_of(&name)?;
            if let Some(field) = FIELDS.iter().find(|it| name.eq_ignore_ascii_case(it.as_ref()))
                && let Ok(value) = HeaderValue::from_bytes(&bytes_of(&item(&line, 1)?)?)
                && value.as_bytes().is_ascii()
            {
                fields.append(field, value);
            } else {
                all.append(line)?;
            }
        }
        if let Some(open) = &mut *self.open() {
            open.has_responded = true;
            open.admission.respond(status, &mut fields);
        }
        self.protocol.append(&all, &fields)?;
        Ok(all)
    }

    /// Gives the permits back. If the application has not responded, `status` stands for its answer.
    #[pyo3(signature = (status = None))]
    fn release(&self, status: Option<u16>) {
        let open = self.open().take();
        if let (Some(Open { admission, has_responded: false }), Some(status)) = (&open, status) {
            admission.bill().answered(status);
        }
    }

    /// Settles what the handler has reported.
    fn close(&self) {
        self.release(None);
        self.verdict.get().close();
    }
}
