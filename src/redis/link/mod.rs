//! Gets a call to the server that holds its keys, at most once and within a deadline.
//!
//! The `redis` crate's own managers do not fit a limiter: its cluster client sends a call again
//! after an I/O error, which can charge twice, and its reconnecting client makes every caller wait
//! for a dead server. So only its plain pipelined connection is used. A call is sent again only
//! when the server has said that it did not run it.

mod command;
mod connection;
mod node;
mod runner;
mod supervisor;
mod url;

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use self::command::LocalClock;
pub(super) use self::command::{Call, TIME_BYTES, result_of};
use self::connection::fault;
use self::node::Node;
use self::runner::{Detour, Failure, Sending};
use self::supervisor::Supervisor;
use self::url::{Address, Target};
use super::{Redis, RedisBuilder};
use crate::platform::sync::{AtomicU64, Ordering};
use crate::{Error, ErrorKind};

const SLOTS: u16 = 16384;

/// Connecting takes several round trips and holds up no caller, so it may outlast the deadline.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(2);

/// The pause before a call is sent again, when it has been turned away more than once.
const RETRY_PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Routes {
    /// In order. The slots of an unreachable server are missing.
    slots: Vec<(RangeInclusive<u16>, Arc<Node>)>,
    /// `None` for a server that was tried in vain.
    nodes: HashMap<Address, Option<Arc<Node>>>,
}

impl Routes {
    fn owner(&self, key: &str) -> Option<Arc<Node>> {
        let slot = match &self.slots[..] {
            [(slots, _)] if slots.len() == usize::from(SLOTS) => 0,
            _ => slot_of(key),
        };
        let index = self.slots.partition_point(|(slots, _)| *slots.end() < slot);
        let (slots, node) = self.slots.get(index)?;
        slots.contains(&slot).then(|| Arc::clone(node))
    }

    fn is_complete(&self) -> bool {
        let working = self.slots.iter().filter(|(_, node)| !node.has_failed());
        working.map(|(slots, _)| slots.len()).sum::<usize>() == usize::from(SLOTS)
    }
}

/// The cluster slot of one of our keys, none of which has an empty hash tag.
fn slot_of(key: &str) -> u16 {
    let tag = key.split(['{', '}']).nth(1).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % SLOTS
}

/// What callers and the supervisor both see.
pub(super) struct Link {
    target: Target,
    deadline: Duration,
    declares_every_key: bool,
    pub clock: LocalClock,
    pub runtime: Handle,
    routes: ArcSwap<Routes>,
    published: watch::Sender<()>,
    wake: Notify,
    /// Servers that calls were sent on to, which may own no slot yet.
    redirects: Mutex<HashSet<Address>>,
    last_error: ArcSwapOption<Error>,
    /// A server can refuse every call, and that must not flood the log.
    #[cfg(feature = "tracing")]
    warnings: crate::GlobalLimiter,
    /// Relaxed, both: they are statistics.
    calls: AtomicU64,
    degraded: AtomicU64,
}

impl Redis {
    /// Whether every key has a primary that is connected, answers and takes writes. For health checks.
    ///
    /// One that refuses a write, as when it is out of memory, counts again once a background probe
    /// finds that it takes them.
    pub fn is_available(&self) -> bool {
        self.link.routes.load().is_complete() && !self.link.any_primary(|node| !node.takes_writes())
    }

    /// Whether a server said, on connecting, that it evicts keys when it is full. An evicted key is
    /// a refilled budget, so set `maxmemory-policy noeviction`.
    pub fn evicts_keys(&self) -> bool {
        self.link.any_primary(|node| node.evicts_keys)
    }

    /// How many requests the [`Outage`](super::Outage) policy has decided, over all limiters and
    /// policies of this connection.
    pub fn degraded_decisions(&self) -> u64 {
        self.link.degraded.load(Ordering::Relaxed)
    }

    /// The cause of the latest failed call or attempt to connect. It stays after recovery.
    pub fn last_error(&self) -> Option<Error> {
        self.link.last_error.load().as_deref().cloned()
    }

    /// How many calls have been sent to a server. Each redirect is one more, and calls that travel
    /// together count singly.
    pub fn round_trips(&self) -> u64 {
        self.link.calls.load(Ordering::Relaxed)
    }
}

impl Link {
    /// Tries the servers once. If none answers, that is an error only when one must.
    ///
    /// The supervisor goes on until the set that holds it is dropped.
    pub async fn open(settings: &RedisBuilder) -> Result<(Arc<Self>, JoinSet<()>), Error> {
        let own_clock = LocalClock::Since(std::time::Instant::now());
        let link = Arc::new(Self {
            target: Target::parse(&settings.url)?,
            deadline: settings.deadline,
            declares_every_key: settings.declares_every_key,
            clock: settings.clock.clone().map_or(own_clock, LocalClock::Manual),
            runtime: Handle::try_current()
                .map_err(|_| Error::new("connecting to Redis needs a tokio runtime"))?,
            routes: ArcSwap::default(),
            published: watch::Sender::new(()),
            wake: Notify::new(),
            redirects: Mutex::default(),
            last_error: ArcSwapOption::empty(),
            #[cfg(feature = "tracing")]
            warnings: crate::GlobalLimiter::new(crate::Quota::per_minute(6).burst(1))?,
            calls: AtomicU64::new(0),
            degraded: AtomicU64::new(0),
        });
        let (mut supervisor, mut task) = (Supervisor::new(Arc::clone(&link)), JoinSet::new());
        match supervisor.refresh().await {
            Err(error) if settings.must_answer => return Err(error),
            _ => task.spawn_on(supervisor.run(), &link.runtime),
        };
        Ok((link, task))
    }

    fn patience(&self) -> Duration {
        self.deadline.max(SHORTEST_PATIENCE)
    }

    /// Runs `calls` in the background, whether or not the result is awaited. The first of them is in
    /// line when this returns, and so ahead of the caller's next.
    pub fn start<T: Send + Sync + 'static>(
        &self,
        calls: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> + Send + Sync + 'static {
        use std::task::{Context, Poll, Waker};

        let mut calls = Box::pin(calls);
        let is_outside = Handle::try_current().is_err_and(|error| error.is_missing_context());
        let _inside = is_outside.then(|| self.runtime.enter());
        let started = match calls.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Ok(result),
            Poll::Pending => Err(self.runtime.spawn(calls)),
        };
        async move {
            match started {
                Ok(result) => result,
                Err(task) => task.await.unwrap_or_else(|_| {
                    Err(Error::of(ErrorKind::Redis, "the connection's runtime has shut down"))
                }),
            }
        }
    }

    /// Whether it is known that one call cannot reach keys of different slots.
    pub fn is_sharded(&self) -> bool {
        self.any_primary(|node| !node.holds_every_key())
    }

    fn any_primary(&self, holds: impl Fn(&Node) -> bool) -> bool {
        self.routes.load().slots.iter().any(|(_, node)| holds(node))
    }

    /// Whether a call for `key` would be sent at all.
    pub fn reaches(&self, key: &str) -> bool {
        let owner = self.routes.load().owner(key);
        owner.is_some_and(|node| !node.has_failed())
    }

    pub fn cause_of_failure(&self) -> Error {
        let last_error = self.last_error.load().as_deref().cloned();
        last_error.unwrap_or_else(|| Error::of(ErrorKind::Redis, "no Redis server holds this key"))
    }

    pub fn report(&self, error: Error) -> Error {
        #[cfg(feature = "tracing")]
        if self.warnings.check().is_allowed() {
            tracing::warn!(%error, "trouble with Redis; the outage policy decides calls that fail");
        }
        self.last_error.store(Some(Arc::new(error.clone())));
        error
    }

    pub fn count_degraded(&self) {
        self.degraded.fetch_add(1, Ordering::Relaxed);
    }

    /// Runs `call`, and returns the server's time followed by the call's share of the reply.
    pub async fn run(&self, call: Call) -> Result<Vec<u8>, Error> {
        let call = Arc::new(call);
        let owner = || self.routes.load().owner(&call.keys[0]);
        let refused = |node: &Node, error: Error| {
            node.note_refusal(&call.keys[0], &error);
            self.report(error)
        };
        // A call that is turned away has one deadline to find its server.
        let (mut next, mut sending, mut gives_up_at) = (owner(), Sending::InCompany, None);
        while let Some(node) = next.filter(|node| !node.has_failed()) {
            self.calls.fetch_add(1, Ordering::Relaxed);
            let detour = match node.run(&call, sending).await {
                Ok(held) if call.is_swap() => return Ok(held),
                Ok(reply) => {
                    if let trouble @ [_, ..] = &reply[TIME_BYTES + call.reply_bytes..] {
                        let what = format!("failed: {}", String::from_utf8_lossy(trouble));
                        refused(&node, fault(node.address(), &what));
                    }
                    return Ok(reply);
                }
                Err(Failure::Refused(error)) => return Err(refused(&node, error)),
                Err(Failure::Broken(error)) => return Err(self.retire(&node, error)),
                Err(Failure::TurnedAway(detour)) => detour,
            };
            let is_asked = matches!(detour, Detour::Ask(_));
            sending = if is_asked { Sending::Asking } else { Sending::Alone };
            let turned_away = gives_up_at.is_some();
            let deadline = *gives_up_at.get_or_insert(Instant::now() + self.deadline);
            let reroute = Box::pin(async {
                if turned_away {
                    sleep(RETRY_PAUSE).await;
                }
                match detour {
                    Detour::Moved(peer) => {
                        self.wake.notify_one();
                        self.node_at(&peer).await
                    }
                    Detour::Ask(peer) => self.node_at(&peer).await,
                    Detour::TryAgain => owner(),
                    Detour::Demoted => {
                        let mut published = self.published.subscribe();
                        self.retire(&node, fault(node.address(), "is no longer the primary"));
                        // A round that began before the demotion publishes the old node again.
                        while owner().is_some_and(|owner| Arc::ptr_eq(&owner, &node)) {
                            let _ = published.changed().await;
                        }
                        owner()
                    }
                }
            });
            let unsettled = |_| self.report(fault(node.address(), "is handing its keys over"));
            next = timeout_at(deadline, reroute).await.map_err(unsettled)?;
        }
        Err(self.cause_of_failure())
    }

    /// Sets `key` to `new` if it holds `expected`, and returns what it held. A missing key is empty.
    #[cfg(feature = "policy")]
    pub async fn swap(&self, key: &str, expected: &[u8], new: &[u8]) -> Result<Vec<u8>, Error> {
        let (keys, expected) = (vec![key.to_owned()], Some(expected.to_vec()));
        self.run(Call { keys, request: new.to_vec(), expected, ..Call::default() }).await
    }

    /// Waits for several calls in a row for about as long as for one. The margin lets a silent
    /// server miss its own deadline first, so that the caller's next call fails at once.
    #[cfg(feature = "policy")]
    pub async fn within_a_deadline<T>(&self, calls: impl Future<Output = T>) -> Option<T> {
        connection::within(self.deadline * 5 / 4, calls).await
    }

    /// Takes a node out of use, so that later calls fail at once, and has it replaced.
    fn retire(&self, node: &Node, error: Error) -> Error {
        let error = self.report(error);
        node.set_failed();
        self.wake.notify_one();
        error
    }

    /// The node that a redirect names, once the supervisor has tried it.
    async fn node_at(&self, address: &Address) -> Option<Arc<Node>> {
        let mut published = self.published.subscribe();
        loop {
            self.redirects().insert(address.clone());
            if let Some(node) = self.routes.load().nodes.get(address) {
                return node.clone();
            }
            self.wake.notify_one();
            let _ = published.changed().await;
        }
    }

    fn redirects(&self) -> MutexGuard<'_, HashSet<Address>> {
        self.redirects.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_slot_comes_from_the_hash_tag() {
        // The cluster specification's check value: CRC16("123456789") is 0x31C3.
        assert_eq!(super::slot_of("ratecell:api:{123456789}:x"), 0x31C3);
    }
}
