//! The layer's settings.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN};
use http::{Method, Response};

use super::backend::Judge;
use super::gate::Gate;
use super::identity::{Identifier, KeySource, header_name};
use super::{Backend, ClientKey, Fields, Head, RateLimitLayer, Refusal, TrustedProxies};
use crate::Error;
use crate::observe::Observer;
use crate::policy::validate::check_name;

/// Sets up a [`RateLimitLayer`]. Mistakes are reported by [`build`](Self::build).
///
/// ```
/// use ratecell::Limiter;
/// use ratecell::http::{RateLimitLayer, TrustedProxies};
///
/// #[derive(Clone)]
/// struct User {
///     id: u64,
/// }
///
/// let layer = RateLimitLayer::builder(Limiter::new("100/min".parse()?, 100_000)?)
///     .trust_proxies(TrustedProxies::new(["10.0.0.0/8"])?)
///     .key_by_extension(|user: &User| user.id)
///     .exempt_if(|request| request.uri.path() == "/health")
///     .build()?;
/// # Ok::<(), ratecell::Error>(())
/// ```
#[must_use]
pub struct RateLimitBuilder {
    gate: Gate,
    observer: Option<Observer>,
    mistake: Option<Error>,
}

impl RateLimitBuilder {
    pub(super) fn new(backend: Backend) -> Self {
        let gate = Gate {
            backend,
            identifier: Identifier::new(),
            name: "default".to_owned(),
            fields: Fields::default(),
            exemptions: Vec::new(),
            tier: None,
            cost: None,
            editor: None,
            shares_decision: true,
            shares_verdict: false,
            observer: None,
        };
        Self { gate, observer: None, mistake: None }
    }

    /// Takes the client's address from these proxies' forwarding header. By default no such header
    /// is read.
    pub fn trust_proxies(mut self, proxies: TrustedProxies) -> Self {
        self.gate.identifier.proxies = Some(proxies);
        self
    }

    /// Says where the server puts the peer's address, if the layer does not know the place.
    ///
    /// For a proxy on a Unix socket, return a fixed address and trust it.
    pub fn peer_address(
        mut self,
        peer: impl Fn(&Head<'_>) -> Option<IpAddr> + Send + Sync + 'static,
    ) -> Self {
        self.gate.identifier.peer = Some(Box::new(peer));
        self
    }

    /// Gives one budget to all addresses that share a prefix. The default is /32 and /64.
    pub fn group_addresses(mut self, v4_bits: u8, v6_bits: u8) -> Self {
        (self.gate.identifier.v4_bits, self.gate.identifier.v6_bits) = (v4_bits, v6_bits);
        self.require(v4_bits <= 32 && v6_bits <= 128, || {
            format!("group_addresses takes at most 32 and 128 bits, not {v4_bits} and {v6_bits}")
        })
    }

    /// Keys on a header, such as `x-api-key`. A request without it is keyed on its address. Of
    /// `Authorization`, the key is what follows the scheme.
    ///
    /// Every value gets its own budget, so put this layer behind the one that rejects unknown
    /// keys, and a layer keyed on the address before both.
    pub fn key_by_header(mut self, name: &str) -> Self {
        match header_name(name) {
            Ok(name) => self.gate.identifier.source = KeySource::Header(name),
            Err(mistake) => self.mistake = self.mistake.or(Some(mistake)),
        }
        self
    }

    /// Keys on a request extension, such as the user that an earlier layer authenticated. A
    /// request without it is keyed on its address.
    pub fn key_by_extension<T: Send + Sync + 'static, K: Into<ClientKey>>(
        self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        self.key_by(move |request| request.extensions.get().map(&key))
    }

    /// Keys on what `key` returns, and on the address if that is `None`.
    pub fn key_by<K: Into<ClientKey>>(
        mut self,
        key: impl Fn(&Head<'_>) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        let key = Box::new(move |request: &Head<'_>| key(request).map(Into::into));
        self.gate.identifier.source = KeySource::Custom(key);
        self
    }

    /// Takes a policy's tier from your own lookup, as [`Request::tier`](crate::policy::Request::tier)
    /// does.
    pub fn tier_by<T: Into<Cow<'static, str>>>(
        mut self,
        tier: impl Fn(&Head<'_>) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.gate.tier = Some(Box::new(move |request| tier(request).map(Into::into)));
        self.needs_policy("tier_by")
    }

    /// Sets a request's cost. `None` leaves it to the policy's rules, or at 1.
    pub fn cost_by(
        mut self,
        cost: impl Fn(&Head<'_>) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        self.gate.cost = Some(Box::new(cost));
        self
    }

    /// Lets matching requests through uncharged. Each call adds an exemption. A policy's deny list
    /// still applies.
    pub fn exempt_if(
        mut self,
        exempts: impl Fn(&Head<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.gate.exemptions.push(Box::new(exempts));
        self
    }

    /// Exempts CORS preflights, since a browser hides a refused one from the page.
    ///
    /// Anyone can send one, so they should reach nothing but the code that answers them.
    pub fn exempt_preflights(self) -> Self {
        self.exempt_if(|request| {
            request.method == Method::OPTIONS
                && request.headers.contains_key(ORIGIN)
                && request.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
        })
    }

    /// Picks the response fields.
    pub fn fields(mut self, fields: Fields) -> Self {
        self.gate.fields = fields;
        self
    }

    /// Edits each refusal, except a gRPC one, before it is sent: its body, headers or status.
    ///
    /// ```
    /// # use ratecell::{Limiter, Quota, http::{Cause, RateLimitLayer}};
    /// use http::{HeaderValue, header::CONTENT_TYPE};
    ///
    /// # let limiter = Limiter::new(Quota::per_minute(1), 1)?;
    /// let layer = RateLimitLayer::builder(limiter).on_refusal(|refusal, response| {
    ///     if refusal.cause() == Cause::Limited {
    ///         response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    ///         *response.body_mut() = "Slow down.".into();
    ///     }
    /// });
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    pub fn on_refusal(
        mut self,
        edit: impl Fn(&Refusal<'_>, &mut Response<Vec<u8>>) + Send + Sync + 'static,
    ) -> Self {
        self.gate.editor = Some(Box::new(edit));
        self
    }

    /// Leaves the [`Decision`](crate::Decision) out of the request's extensions, which saves an
    /// allocation if no handler reads it.
    pub fn hide_decision(mut self) -> Self {
        self.gate.shares_decision = false;
        self
    }

    /// Puts a policy's whole [`Verdict`](crate::policy::Verdict), with its tier and rule, in the
    /// request's extensions.
    pub fn share_verdict(mut self) -> Self {
        self.gate.shares_verdict = true;
        self.needs_policy("share_verdict")
    }

    /// What a limiter is called in fields, refusals and counts; `default` unless set.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.gate.name = name.into();
        self.mistake = self.mistake.or(check_name(&self.gate.name).err().map(Error::new));
        let is_limiter = !self.gate.backend.is_policy;
        self.require(is_limiter, || "a policy names its own limits; leave out name()".into())
    }

    /// Reports a limiter's decisions to `observer`, under the layer's [`name`](Self::name).
    pub fn observer(mut self, observer: Observer) -> Self {
        self.observer = Some(observer);
        let is_limiter = !self.gate.backend.is_policy;
        self.require(is_limiter, || "give a policy its observer in Policy::builder".into())
    }

    /// Makes the layer, or reports the first setting that was wrong.
    pub fn build(mut self) -> Result<RateLimitLayer, Error> {
        self.mistake.take().map_or_else(|| Ok(self.finish()), Err)
    }

    pub(super) fn finish(self) -> RateLimitLayer {
        let Self { mut gate, observer, .. } = self;
        gate.observer = observer.map(|observer| {
            let counter = match &gate.backend.judge {
                Judge::Limiter(limiter) => observer.limit(&gate.name, limiter),
                _ => observer.limit_without_table(&gate.name),
            };
            (observer, counter)
        });
        RateLimitLayer(Arc::new(gate))
    }

    fn needs_policy(self, setting: &str) -> Self {
        let is_policy = self.gate.backend.is_policy;
        self.require(is_policy, || format!("{setting} needs a layer over a policy, not a limiter"))
    }

    fn require(mut self, holds: bool, mistake: impl FnOnce() -> String) -> Self {
        self.mistake = self.mistake.or_else(|| (!holds).then(|| Error::new(mistake())));
        self
    }
}

impl fmt::Debug for RateLimitBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitBuilder")
            .field("backend", &self.gate.backend)
            .finish_non_exhaustive()
    }
}
