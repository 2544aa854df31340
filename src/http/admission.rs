//! The layer's work as three calls, for a server that cannot be wrapped in a tower service.

use std::fmt;
use std::time::Duration;

use http::{HeaderMap, Request, Response};

use super::RateLimitLayer;
use super::gate::{Action, Passage};
use super::hold::Hold;
use crate::policy::Bill;
use crate::policy::judge::Billing;

/// A request that [`RateLimitLayer::admit`] has let through. Keep it until the response's body has
/// ended, since it holds the request's permits.
#[must_use]
pub struct Admission {
    passage: Passage,
    /// Set until a request that a leaky bucket holds back goes ahead.
    hold: Option<Box<Hold>>,
}

impl RateLimitLayer {
    /// Judges a request as the layer would, and leaves serving it to the caller. The future is ready
    /// at its first poll and needs no runtime, unless the limits are on Redis.
    ///
    /// The request's extensions get what a handler would find there.
    ///
    /// ```
    /// use std::net::SocketAddr;
    ///
    /// use ratecell::{Limiter, http::RateLimitLayer};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let layer = RateLimitLayer::new(Limiter::new("1/min".parse()?, 1_000)?);
    /// let peer: SocketAddr = "192.0.2.1:4711".parse()?;
    /// let mut request = http::Request::get("/").extension(peer).body(())?;
    ///
    /// let mut admission = layer.admit(&mut request).await.expect("the client's first request");
    /// tokio::time::sleep(admission.delay()).await;
    /// admission.go_ahead();
    /// let mut headers = http::HeaderMap::new();
    /// admission.respond(200, &mut headers);
    /// assert_eq!(headers["x-ratelimit-remaining"], "0");
    ///
    /// assert_eq!(layer.admit(&mut request).await.unwrap_err().status(), 429);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The whole response to a request that is refused.
    pub async fn admit(
        &self,
        request: &mut Request<()>,
    ) -> Result<Admission, Box<Response<Vec<u8>>>> {
        let mut passage = Passage::default();
        let action = match self.0.decide(request, Billing::Always, &mut passage) {
            Some(action) => action,
            None => self.0.decide_remotely(request, Billing::Always, &mut passage).await,
        };
        match action {
            Action::Pass => Ok(Admission { passage, hold: None }),
            Action::Hold(hold) => {
                passage.bill = hold.bill.clone();
                Ok(Admission { passage, hold: Some(hold) })
            }
            Action::Refuse(response) => Err(response),
        }
    }

    /// Whether the layer may look at the request header of this name, which is in lower case. A server
    /// that must copy a request for [`admit`](Self::admit) can leave out the others, unless your own
    /// closures read them.
    pub fn reads_header(&self, name: &str) -> bool {
        // These tell a gRPC call and a preflight.
        matches!(name, "content-type" | "origin" | "access-control-request-method")
            || self.0.identifier.reads_header(name)
    }
}

impl Admission {
    /// How long a leaky bucket holds the request back; otherwise zero.
    pub fn delay(&self) -> Duration {
        self.hold.as_ref().map_or(Duration::ZERO, |hold| hold.delay)
    }

    /// Says that the [`delay`](Self::delay) is over. Until then the request counts towards
    /// [`max_held`](super::RateLimitBuilder::max_held), and a drop gives its turn back.
    pub fn go_ahead(&mut self) {
        if let Some(mut hold) = self.hold.take() {
            hold.bill = Bill::default();
        }
    }

    /// The request's charges, as from [`Policy::charge`](crate::policy::Policy::charge). Over a limiter
    /// in this process, it is empty unless the layer has
    /// [`share_bill`](super::RateLimitBuilder::share_bill).
    pub fn bill(&self) -> &Bill {
        &self.passage.bill
    }

    /// Charges by the response's `status`, and adds the rate-limit fields to its `headers`. If another
    /// response takes that one's place, call this again.
    pub fn respond(&mut self, status: u16, headers: &mut HeaderMap) {
        self.go_ahead();
        self.passage.bill.answered(status);
        self.passage.stamp.clone().write(headers);
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission").field("delay", &self.delay()).finish_non_exhaustive()
    }
}
