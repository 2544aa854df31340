//! What the ASGI and the WSGI middleware have in common: the crate's HTTP layer, and its settings.

mod hooks;
mod passage;
mod protocol;

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use http::Response;
use http::header::CONTENT_LENGTH;
pub(crate) use passage::Passage;
use pyo3::exceptions::{PyKeyError, PyLookupError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit, intern};
use ratecell::http::{Fields, RateLimitLayer, Reset, TrustedProxies};
use ratecell::{Clock, policy};

use self::hooks::Hooks;
use self::protocol::Protocol;
use crate::arguments::{billing_day, duration, exception, whole_number};
use crate::forks::hold_off;
use crate::policy::client::{self, Who};
use crate::policy::{Policy, Verdict};

/// Where in a scope or an environ the handler finds its verdict.
const VERDICT_KEY: &str = "ratecell.verdict";

type Setting<'py> = Option<Bound<'py, PyAny>>;

/// Limits the requests that reach `app`. The settings are those of the Rust crate's HTTP layer, and a
/// function among them is called with the request's scope or environ.
#[pyclass(frozen, subclass, generic, module = "ratecell._native")]
pub(crate) struct Middleware {
    /// The application inside.
    #[pyo3(get)]
    app: Py<PyAny>,
    layer: RateLimitLayer,
    hooks: Hooks,
    fields: Fields,
    clock: Clock,
}

impl Middleware {
    /// A [`Passage`], or a refusal's status, headers and body.
    fn admit(&self, call: &Bound<'_, PyDict>, protocol: Protocol) -> PyResult<Py<PyAny>> {
        let py = call.py();
        let mut request = match protocol.request(call, &self.layer)? {
            Ok(request) => request,
            Err(status) => {
                let mut response = Response::default();
                *response.status_mut() = status;
                return refusal(py, response, protocol);
            }
        };
        let hook_call = self.hooks.call_with(call);
        if let Some(hook_call) = &hook_call {
            request.extensions_mut().insert(hook_call.clone());
        }
        let polled =
            pin!(self.layer.admit(&mut request)).poll(&mut Context::from_waker(Waker::noop()));
        let Poll::Ready(ruling) = polled else { unreachable!("only Redis must be awaited") };
        if let Some(error) = hook_call.and_then(|it| it.error(py)) {
            ruling.iter().for_each(|admission| _ = admission.bill().refund());
            return Err(error);
        }
        let admission = match ruling {
            Ok(admission) => admission,
            Err(response) => return refusal(py, *response, protocol),
        };

        let mut verdict: policy::Verdict =
            request.extensions_mut().remove().expect("the layer shares its verdicts");
        // The admission holds the permits. A scope can outlive its request by far.
        verdict.release();
        let key = intern!(py, VERDICT_KEY);
        let outer = call.get_item(key)?.and_then(|it| Some(it.cast_into().ok()?.unbind()));
        let verdict = Verdict::new(verdict, admission.bill().clone(), self.clock.unix_time());
        let verdict = Py::new(py, verdict.in_middleware(self.fields, outer))?;
        call.set_item(key, &verdict)?;
        Passage::new(admission, verdict, protocol).into_py_any(py)
    }
}

/// The verdict on a request that has passed a middleware, from its ASGI scope or its WSGI environ.
#[pyfunction]
#[pyo3(signature = (scope_or_environ, /))]
pub(crate) fn verdict_of<'py>(scope_or_environ: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = scope_or_environ.py();
    scope_or_environ.get_item(intern!(py, VERDICT_KEY)).map_err(|error| {
        match error.is_instance_of::<PyKeyError>(py) {
            true => PyLookupError::new_err("this request has not passed a RateLimitMiddleware"),
            false => error,
        }
    })
}

fn refusal(py: Python<'_>, response: Response<Vec<u8>>, protocol: Protocol) -> PyResult<Py<PyAny>> {
    let ((mut head, body), headers) = (response.into_parts(), PyList::empty(py));
    head.headers.entry(CONTENT_LENGTH).or_insert(body.len().into());
    protocol.append(&headers, &head.headers)?;
    (head.status.as_u16(), headers, body).into_py_any(py)
}

/// The items of a setting. One `str` is one item, and not a run of letters.
fn items<'py, T: FromPyObjectOwned<'py>>(setting: &Bound<'py, PyAny>) -> PyResult<Vec<T>> {
    let extract = |item: &Bound<'py, PyAny>| item.extract().map_err(Into::into);
    match setting.try_iter() {
        Ok(items) if !setting.is_instance_of::<PyString>() => {
            items.map(|it| extract(&it?)).collect()
        }
        _ => Ok(vec![extract(setting)?]),
    }
}

fn statuses_of(name: &str, setting: &Bound<'_, PyAny>) -> PyResult<Vec<u16>> {
    items(setting).map_err(|_| {
        PyTypeError::new_err(format!("{name} takes HTTP statuses, such as 429 or range(500, 600)"))
    })
}

fn fields_named(names: &[String]) -> PyResult<Fields> {
    names.iter().try_fold(Fields::none(), |fields, name| match &**name {
        "draft-10" => Ok(fields.draft_10()),
        "draft-06" => Ok(fields.draft_06()),
        "x-ratelimit" => Ok(fields.x_ratelimit(Reset::UnixTime)),
        "x-ratelimit-seconds" => Ok(fields.x_ratelimit(Reset::Seconds)),
        "x-ratelimit-no-reset" => Ok(fields.x_ratelimit(Reset::Omitted)),
        _ => Err(PyValueError::new_err(format!(
            "fields has {name:?}; use draft-10, draft-06, x-ratelimit, x-ratelimit-seconds or \
             x-ratelimit-no-reset"
        ))),
    })
}

fn proxies_of(networks: Setting<'_>, header: Option<&str>) -> PyResult<Option<TrustedProxies>> {
    let networks = networks.as_ref().map_or(Ok(Vec::new()), items::<Bound<'_, PyAny>>)?;
    if networks.is_empty() {
        let ignored = |_| Err(PyValueError::new_err("proxy_header needs trust_proxies"));
        return header.map_or(Ok(None), ignored);
    }
    let proxies = TrustedProxies::new(networks.iter().map(ToString::to_string));
    let proxies = proxies.and_then(|it| header.into_iter().try_fold(it, TrustedProxies::header));
    proxies.map(Some).map_err(exception)
}

#[pymethods]
impl Middleware {
    #[new]
    #[pyo3(signature = (
        app, policy, *, trust_proxies = None, proxy_header = None, no_proxies = false,
        peer_address = None, key_by_header = None, key_by = None,
        tier_by = None, cost_by = None, billing_day_by = None, exempt_if = None,
        exempt_preflights = false, count_only = None, refund_on = None, max_hold = None,
        max_held = None, fields = None,
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new<'py>(
        app: Bound<'py, PyAny>,
        policy: &Policy,
        trust_proxies: Setting<'py>,
        proxy_header: Option<&str>,
        no_proxies: bool,
        peer_address: Setting<'py>,
        key_by_header: Option<&str>,
        key_by: Setting<'py>,
        tier_by: Setting<'py>,
        cost_by: Setting<'py>,
        billing_day_by: Setting<'py>,
        exempt_if: Setting<'py>,
        exempt_preflights: bool,
        count_only: Setting<'py>,
        refund_on: Setting<'py>,
        max_hold: Option<f64>,
        max_held: Option<usize>,
        fields: Setting<'py>,
    ) -> PyResult<Self> {
        if !app.is_callable() {
            return Err(PyTypeError::new_err("the first argument must be the application"));
        }
        let fields = fields.map_or(Ok(Fields::default()), |it| fields_named(&items(&it)?))?;
        let layer = RateLimitLayer::builder(policy.inner.clone());
        let (mut layer, mut hooks) =
            (layer.fields(fields).share_verdict().hide_decision(), Hooks::default());

        if let Some(proxies) = proxies_of(trust_proxies, proxy_header)? {
            layer = layer.trust_proxies(proxies);
        }
        if no_proxies {
            layer = layer.no_proxies();
        }
        if let Some(function) = peer_address {
            layer = layer.peer_address(hooks.add("peer_address", function, client::address)?);
        }
        layer = layer.group_addresses(policy.grouping.0, policy.grouping.1);
        layer = match (key_by_header, key_by) {
            (None, None) => layer,
            (Some(name), None) => layer.key_by_header(name),
            (None, Some(function)) => {
                layer.key_by(hooks.add("key_by", function, |it| Who::new(it).map(Who::into_key))?)
            }
            _ => return Err(PyValueError::new_err("give key_by or key_by_header, and not both")),
        };

        if let Some(function) = tier_by {
            layer = layer.tier_by(hooks.add("tier_by", function, |it| it.extract::<String>())?);
        }
        if let Some(function) = cost_by {
            layer = layer.cost_by(hooks.add("cost_by", function, whole_number)?);
        }
        if let Some(function) = billing_day_by {
            layer = layer.billing_day_by(hooks.add("billing_day_by", function, billing_day)?);
        }
        if let Some(function) = exempt_if {
            // It must give a `bool`. Any true value would do otherwise, even a coroutine given by mistake.
            let exempts = hooks.add("exempt_if", function, |it| it.extract::<bool>())?;
            layer = layer.exempt_if(move |request| exempts(request) == Some(true));
        }
        if exempt_preflights {
            layer = layer.exempt_preflights();
        }

        if let Some(statuses) = count_only {
            layer = layer.count_only(statuses_of("count_only", &statuses)?);
        }
        if let Some(statuses) = refund_on {
            layer = layer.refund_on(statuses_of("refund_on", &statuses)?);
        }
        if let Some(seconds) = max_hold {
            layer = layer.max_hold(duration(seconds)?);
        }
        if let Some(requests) = max_held {
            layer = layer.max_held(requests);
        }
        let layer = hold_off(app.py(), || layer.build())?.map_err(exception)?;
        let clock = policy.inner.clock().clone();
        Ok(Self { app: app.unbind(), layer, hooks, fields, clock })
    }

    fn _admit_asgi(&self, scope: &Bound<'_, PyDict>) -> PyResult<Py<PyAny>> {
        self.admit(scope, Protocol::Asgi)
    }

    fn _admit_wsgi(&self, environ: &Bound<'_, PyDict>) -> PyResult<Py<PyAny>> {
        self.admit(environ, Protocol::Wsgi)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.app)?;
        self.hooks.traverse(&visit)
    }
}
