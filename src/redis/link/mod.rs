//! Gets a call to the server that holds its keys, at most once and within a deadline.
//!
//! The `redis` crate's own managers do not fit a limiter: its cluster client sends a call again
//! after an I/O error, which can charge twice, and its reconnecting client makes every caller wait
//! for a dead server. So only its plain pipelined connection is used. A call is sent again only
//! when the server has said that it did not run it.

mod command;
mod node;
mod supervisor;
mod url;

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout_at};

pub(super) use self::command::{Call, LocalClock, TIME_BYTES};
use self::node::{Failure, Node, fault, too_slow};
use self::supervisor::Supervisor;
use self::url::{Address, Target};
use crate::Error;
use crate::sync::{AtomicU64, Ordering};

const SLOTS: u16 = 16384;

/// Connecting takes several round trips and holds up no caller, so it may outlast the deadline.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(2);

/// The pause before a call is sent again, when it has been turned away more than once.
const RETRY_PAUSE: Duration = Duration::from_millis(1);

pub(super) struct Settings {
    target: Target,
    pub deadline: Duration,
    pub clock: LocalClock,
}

impl Settings {
    pub fn new(url: &str, deadline: Duration) -> Result<Self, Error> {
        Ok(Self {
            target: Target::parse(url)?,
            deadline,
            clock: LocalClock::Since(std::time::Instant::now()),
        })
    }

    fn patience(&self) -> Duration {
        self.deadline.max(SHORTEST_PATIENCE)
    }
}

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

/// The cluster slot of one of our keys, each of which has a hash tag.
fn slot_of(key: &str) -> u16 {
    let tag = key.split(['{', '}']).nth(1).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % SLOTS
}

/// What callers and the supervisor both see.
struct Shared {
    settings: Settings,
    routes: ArcSwap<Routes>,
    published: watch::Sender<()>,
    wake: Notify,
    /// Servers that calls were sent on to, which may own no slot yet.
    redirects: Mutex<HashSet<Address>>,
    last_error: ArcSwapOption<Error>,
    /// A server can refuse every call, and that must not flood the log.
    #[cfg(feature = "tracing")]
    warnings: crate::GlobalLimiter,
}

impl Shared {
    fn publish(&self, routes: Routes) {
        self.routes.store(Arc::new(routes));
        self.published.send_replace(());
    }

    fn report(&self, error: &Error) {
        #[cfg(feature = "tracing")]
        if self.warnings.check().is_allowed() {
            tracing::warn!(%error, "trouble with Redis; the outage policy decides calls that fail");
        }
        self.last_error.store(Some(Arc::new(error.clone())));
    }

    fn take_redirects(&self) -> HashSet<Address> {
        let mut redirects = self.redirects.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::take(&mut redirects)
    }

    fn add_redirect(&self, address: &Address) {
        let mut redirects = self.redirects.lock().unwrap_or_else(PoisonError::into_inner);
        redirects.insert(address.clone());
    }
}

pub(super) struct Link {
    shared: Arc<Shared>,
    runtime: Handle,
    supervisor: AbortHandle,
    calls: AtomicU64,
}

impl Link {
    /// Tries the servers once. If none answers, that is an error only when `must_answer`.
    pub async fn open(settings: Settings, must_answer: bool) -> Result<Self, Error> {
        let runtime = Handle::try_current()
            .map_err(|_| Error::new("connecting to Redis needs a tokio runtime"))?;
        let shared = Arc::new(Shared {
            settings,
            routes: ArcSwap::default(),
            published: watch::Sender::new(()),
            wake: Notify::new(),
            redirects: Mutex::default(),
            last_error: ArcSwapOption::empty(),
            #[cfg(feature = "tracing")]
            warnings: crate::GlobalLimiter::new(crate::Quota::per_minute(6).burst(1))?,
        });
        let mut supervisor = Supervisor::new(Arc::clone(&shared));
        match supervisor.refresh().await {
            Err(error) if must_answer => Err(error),
            _ => Ok(Self {
                shared,
                supervisor: runtime.spawn(supervisor.run()).abort_handle(),
                runtime,
                calls: AtomicU64::new(0),
            }),
        }
    }

    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.shared.settings.clock.micros()
    }

    pub fn is_available(&self) -> bool {
        self.shared.routes.load().is_complete()
    }

    /// Whether a call for `key` would be sent at all.
    pub fn reaches(&self, key: &str) -> bool {
        let owner = self.shared.routes.load().owner(key);
        owner.is_some_and(|node| !node.has_failed())
    }

    pub fn last_error(&self) -> Option<Error> {
        self.shared.last_error.load().as_deref().cloned()
    }

    pub fn report(&self, error: Error) -> Error {
        self.shared.report(&error);
        error
    }

    pub fn calls(&self) -> u64 {
        // Relaxed: a statistic.
        self.calls.load(Ordering::Relaxed)
    }

    /// Runs `call`, and returns the server's time followed by the call's share of the reply.
    ///
    /// The deadline counts from `waiting_since` if the caller has already waited for something.
    pub async fn run(&self, call: Call, waiting_since: Option<Instant>) -> Result<Vec<u8>, Error> {
        let call = Arc::new(call);
        let owner = || self.shared.routes.load().owner(&call.keys[0]);
        let deadline = waiting_since.unwrap_or_else(Instant::now) + self.shared.settings.deadline;
        let (mut next, mut asking, mut turned_away) = (owner(), false, false);
        while let Some(node) = next.filter(|node| !node.has_failed()) {
            // Relaxed: a statistic.
            self.calls.fetch_add(1, Ordering::Relaxed);
            let late = || too_slow(node.address(), self.shared.settings.deadline);
            let failure = match timeout_at(deadline, node.run(&call, asking)).await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(failure)) => failure,
                // A call that spent its time elsewhere says nothing about this node.
                Err(_) if turned_away || waiting_since.is_some() => return Err(self.report(late())),
                Err(_) => Failure::Broken(late()),
            };
            asking = matches!(failure, Failure::Ask(_));
            let reroute = Box::pin(async {
                if turned_away {
                    sleep(RETRY_PAUSE).await;
                }
                match failure {
                    Failure::Moved(peer) => {
                        self.shared.wake.notify_one();
                        Ok(self.node_at(&peer).await)
                    }
                    Failure::Ask(peer) => Ok(self.node_at(&peer).await),
                    Failure::TryAgain => Ok(owner()),
                    Failure::Demoted => {
                        let mut published = self.shared.published.subscribe();
                        self.retire(&node, fault(node.address(), "is no longer the primary"));
                        // A round that began before the demotion publishes the old node again.
                        while owner().is_some_and(|owner| Arc::ptr_eq(&owner, &node)) {
                            let _ = published.changed().await;
                        }
                        Ok(owner())
                    }
                    Failure::Refused(error) => Err(self.report(error)),
                    Failure::Broken(error) => Err(self.retire(&node, error)),
                }
            });
            let unsettled = |_| self.report(fault(node.address(), "is handing its keys over"));
            next = timeout_at(deadline, reroute).await.map_err(unsettled)??;
            turned_away = true;
        }
        Err((self.last_error()).unwrap_or_else(|| Error::new("no Redis server holds this key")))
    }

    /// Takes a node out of use, so that later calls fail at once, and has it replaced.
    fn retire(&self, node: &Node, error: Error) -> Error {
        self.shared.report(&error);
        node.set_failed();
        self.shared.wake.notify_one();
        error
    }

    /// The node that a redirect names, once the supervisor has tried it.
    async fn node_at(&self, address: &Address) -> Option<Arc<Node>> {
        let mut published = self.shared.published.subscribe();
        loop {
            self.shared.add_redirect(address);
            if let Some(node) = self.shared.routes.load().nodes.get(address) {
                return node.clone();
            }
            self.shared.wake.notify_one();
            let _ = published.changed().await;
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.supervisor.abort();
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
