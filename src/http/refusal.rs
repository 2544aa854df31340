//! The response to a request that does not pass.

use std::fmt;
use std::time::Duration;

use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};

use super::stamp::Stamp;
use super::values::{number, push_quoted, seconds_up};
use super::{Fields, Head};
use crate::policy::LimitVerdict;
use crate::request::PerLimit;
use crate::{Decision, Outcome};

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const GRPC_PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

pub(super) type Editor = Box<dyn Fn(&Refusal<'_>, &mut Response<Vec<u8>>) + Send + Sync>;

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// It is over a limit: 429.
    Limited,
    /// It costs more than a limit can ever hold: 429, with no `Retry-After`.
    CostTooLarge,
    /// Its client is banned or locked out: 429.
    Banned,
    /// A table is full, too many requests are held, or the shared store is down: 503.
    Unavailable,
    /// Its address is on the deny list, or its client or its rule is blocked: 403.
    Blocked,
    /// It has the key header more than once, with different values: 400.
    ConflictingKeys,
    /// The server gave no peer address, and one was needed: 500.
    NoPeerAddress,
    /// The client's address was needed, and a forwarding header from a private address shows a proxy
    /// that is not trusted, or that writes another header than the one that is read: 500.
    UnnamedProxy,
}

impl Cause {
    /// `decision` is a denial.
    pub(super) fn of(decision: &Decision) -> Self {
        match decision.outcome() {
            Outcome::Limited => Self::Limited,
            Outcome::CostTooLarge => Self::CostTooLarge,
            Outcome::LockedOut => Self::Banned,
            _ => Self::Unavailable,
        }
    }

    /// The HTTP status and the gRPC one.
    fn statuses(self) -> (StatusCode, &'static str) {
        match self {
            Self::Limited | Self::CostTooLarge | Self::Banned => {
                (StatusCode::TOO_MANY_REQUESTS, "8")
            }
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "14"),
            Self::Blocked => (StatusCode::FORBIDDEN, "7"),
            Self::ConflictingKeys => (StatusCode::BAD_REQUEST, "3"),
            Self::NoPeerAddress | Self::UnnamedProxy => (StatusCode::INTERNAL_SERVER_ERROR, "13"),
        }
    }

    /// Printable ASCII without `"`, `\` or `%`, so that JSON and `grpc-message` take it as it is.
    fn detail(self) -> &'static str {
        match self {
            Self::Limited => "Too many requests. Wait before sending more.",
            Self::CostTooLarge => "This request costs more than the quota can ever hold.",
            Self::Banned => "This client is temporarily banned.",
            Self::Unavailable => "The rate limiter cannot take this request at present.",
            Self::Blocked => "This request is not accepted from this client.",
            Self::ConflictingKeys => "The header that identifies the client has several values.",
            Self::NoPeerAddress => {
                "The rate limiter got no peer address. On a Unix socket, or in Python, set the \
                 middleware's peer_address. With axum, enable ratecell's feature axum \
                 and serve app.into_make_service_with_connect_info::<SocketAddr>(). With tonic, \
                 enable the feature tonic. Otherwise insert the peer's SocketAddr into the \
                 request's extensions. Without middleware, give the policy the request's address."
            }
            Self::UnnamedProxy => {
                "The request came through a proxy that the rate limiter does not know, so it cannot \
                 tell clients apart. Name all proxies, and their header, in the middleware's \
                 trust_proxies. If there is none, set no_proxies."
            }
        }
    }
}

/// A refused request, as [`on_refusal`](super::RateLimitBuilder::on_refusal) sees it.
pub struct Refusal<'a> {
    request: &'a Head<'a>,
    cause: Cause,
    decision: Option<&'a Decision>,
    retry_after: Option<Duration>,
    violated: &'a [&'a str],
}

/// The response to a request that `denial` refuses. `limits` are all that it met.
pub(super) fn refuse<'a>(
    request: &Head<'_>,
    denial: &Decision,
    limits: impl Iterator<Item = LimitVerdict<'a>> + Clone,
    (fields, unix_time): (Fields, impl FnOnce() -> Duration),
    editor: Option<&Editor>,
) -> Response<Vec<u8>> {
    let refusers = limits.clone().filter(|limit| limit.enforced && !limit.decision.is_allowed());
    let violated = PerLimit::from_iter(refusers.map(|limit| limit.name));
    let (cause, retry_after) = (Cause::of(denial), denial.retry_after());
    let refusal =
        Refusal { request, cause, decision: Some(denial), retry_after, violated: &violated };
    let stamp = &mut Stamp::default();
    // A ban can refuse a request that meets no limit, and then there are no figures to give.
    if limits.clone().next().is_some() {
        stamp.fill(fields, denial, refusal.retry_after(), limits, unix_time);
    }
    refusal.response(stamp, editor)
}

/// The response to a request that is refused before any limit has a say.
#[cold]
pub(super) fn refuse_outright(
    request: &Head<'_>,
    cause: Cause,
    editor: Option<&Editor>,
) -> Response<Vec<u8>> {
    let refusal = Refusal { request, cause, decision: None, retry_after: None, violated: &[] };
    refusal.response(&mut Stamp::default(), editor)
}

impl Refusal<'_> {
    /// The request's method, target, headers and extensions.
    pub fn request(&self) -> &Head<'_> {
        self.request
    }

    /// Why it was refused.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// The decision of the limit that binds, if a limit refused it.
    pub fn decision(&self) -> Option<Decision> {
        self.decision.copied()
    }

    /// How long the client should wait. `None` if waiting cannot help.
    pub fn retry_after(&self) -> Option<Duration> {
        // Nobody knows when a slot or the store will be back, but a retry can succeed.
        self.retry_after.or((self.cause == Cause::Unavailable).then_some(Duration::from_secs(1)))
    }

    /// The names of the limits that refused it.
    pub fn violated(&self) -> impl Iterator<Item = &str> {
        self.violated.iter().copied()
    }

    fn response(&self, stamp: &mut Stamp, editor: Option<&Editor>) -> Response<Vec<u8>> {
        let mut response = Response::new(Vec::new());
        let headers = response.headers_mut();
        stamp.write(headers);
        if let Some(wait) = self.retry_after() {
            headers.insert(RETRY_AFTER, number(seconds_up(wait).max(1)));
        }
        let (status, grpc_status) = self.cause.statuses();
        if self.request.method == Method::POST
            && let Some(content_type) = grpc_content_type(self.request.headers)
        {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
            headers.insert(GRPC_STATUS, HeaderValue::from_static(grpc_status));
            headers.insert(GRPC_MESSAGE, HeaderValue::from_static(self.cause.detail()));
            headers.insert(GRPC_PUSHBACK, self.pushback_millis().into());
            return response;
        }
        headers
            .insert(CONTENT_TYPE, const { HeaderValue::from_static("application/problem+json") });
        headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
        *response.status_mut() = status;
        *response.body_mut() = self.problem(status);
        if let Some(editor) = editor {
            editor(self, &mut response);
        }
        // Over HTTP/2, hyper sends whatever body it is given.
        if self.request.method == Method::HEAD {
            let length = std::mem::take(response.body_mut()).len();
            response.headers_mut().insert(CONTENT_LENGTH, number(length as u64));
        }
        response
    }

    /// A negative pushback tells a gRPC client not to retry.
    fn pushback_millis(&self) -> i32 {
        let millis = |wait: Duration| wait.as_nanos().div_ceil(1_000_000).try_into();
        self.retry_after().map_or(-1, |wait| millis(wait).unwrap_or(i32::MAX))
    }

    /// Problem details (RFC 9457), with the types that the IETF draft registers.
    fn problem(&self, status: StatusCode) -> Vec<u8> {
        let kind = match status {
            StatusCode::TOO_MANY_REQUESTS => {
                "https://iana.org/assignments/http-problem-types#quota-exceeded"
            }
            StatusCode::SERVICE_UNAVAILABLE => {
                "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity"
            }
            _ => "about:blank",
        };
        let title = status.canonical_reason().unwrap_or_default();
        let mut json = Vec::with_capacity(256);
        for piece in [
            r#"{"type":""#,
            kind,
            r#"","title":""#,
            title,
            r#"","status":"#,
            status.as_str(),
            r#","detail":""#,
            self.cause.detail(),
            "\"",
        ] {
            json.extend_from_slice(piece.as_bytes());
        }
        for (index, name) in self.violated.iter().enumerate() {
            json.extend_from_slice(if index == 0 { br#","violated-policies":["# } else { b"," });
            push_quoted(&mut json, name);
        }
        if !self.violated.is_empty() {
            json.push(b']');
        }
        json.push(b'}');
        json
    }
}

impl fmt::Debug for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refusal")
            .field("request", self.request)
            .field("cause", &self.cause)
            .field("retry_after", &self.retry_after())
            .field("violated", &self.violated)
            .finish_non_exhaustive()
    }
}

/// The content type without its parameters, if it is one of gRPC or gRPC-Web.
pub(super) fn grpc_content_type(headers: &HeaderMap) -> Option<&'static str> {
    let sent = headers.get(CONTENT_TYPE)?.as_bytes();
    let base = sent.split(|byte| b"+; ".contains(byte)).next()?;
    ["application/grpc", "application/grpc-web", "application/grpc-web-text"]
        .into_iter()
        .find(|known| known.as_bytes().eq_ignore_ascii_case(base))
}
