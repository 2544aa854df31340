//! The background task that finds the primaries and keeps a connection to each.
//!
//! Callers never connect and never probe. They use the routes that are published here, and wake
//! this task when one turns out to be wrong.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::Value;
use tokio::time::{sleep, timeout};

use super::connection::{Connection, fault};
use super::node::Node;
use super::url::Address;
use super::{Link, Routes, SLOTS};
use crate::{Error, ErrorKind};

/// The pause between rounds starts here, and doubles while a server is unreachable.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How often all is checked unasked: a replaced primary can go on taking writes without an error.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// Cluster nodes redirect by themselves, and their slot map is costly to ask for.
const CHECK_CLUSTER_EVERY: Duration = Duration::from_secs(5);

/// The primary of each range of slots, in order.
type Layout = Vec<(RangeInclusive<u16>, Address)>;

pub(super) struct Supervisor {
    link: Arc<Link>,
    layout: Layout,
    nodes: HashMap<Address, Arc<Node>>,
    sentinel: Option<Connection>,
    /// The server that has already said in this round that it is a primary.
    confirmed: Option<Address>,
    /// How long a new connection may take over its first script.
    probe_patience: Duration,
}

impl Supervisor {
    pub fn new(link: Arc<Link>) -> Self {
        Self {
            probe_patience: link.patience(),
            link,
            layout: Layout::new(),
            nodes: HashMap::new(),
            sentinel: None,
            confirmed: None,
        }
    }

    pub async fn run(mut self) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            if self.link.routes.load().is_complete() {
                let is_cluster = self.layout.len() > 1;
                let idle = if is_cluster { CHECK_CLUSTER_EVERY } else { CHECK_EVERY };
                let _ = timeout(idle, self.link.wake.notified()).await;
            }
            let _ = self.refresh().await;
            pause = match self.link.routes.load().is_complete() {
                true => SHORTEST_PAUSE,
                false => LONGEST_PAUSE.min(pause * 2),
            };
            sleep(pause).await;
        }
    }

    /// One round. Fails if it leaves no server to call.
    pub async fn refresh(&mut self) -> Result<(), Error> {
        self.nodes.retain(|_, node| !node.has_failed());
        self.confirmed = None;
        // The servers that are known may be fine while, say, the sentinels are not.
        let undiscovered = self.discover().await.map(|layout| self.layout = layout).err();
        let mut wanted = std::mem::take(&mut *self.link.redirects());
        wanted.extend(self.layout.iter().map(|(_, address)| address.clone()));
        let reached = join_all(wanted.iter().map(|address| self.reach_primary(address))).await;

        let trouble = undiscovered.or_else(|| reached.iter().find_map(|node| node.clone().err()));
        let nodes = HashMap::from_iter(wanted.into_iter().zip(reached.into_iter().map(Result::ok)));
        self.nodes =
            nodes.iter().filter_map(|(at, node)| Some((at.clone(), node.clone()?))).collect();
        let slots = (self.layout.iter())
            .filter_map(|(slots, owner)| Some((slots.clone(), Arc::clone(self.nodes.get(owner)?))))
            .collect();
        let trouble = trouble.map(|error| self.link.report(error));
        self.link.routes.store(Arc::new(Routes { slots, nodes }));
        self.link.published.send_replace(());
        join_all(self.nodes.values().map(|node| node.try_again(self.link.patience()))).await;
        // From now on, a server that is slower than the deadline stays out of use.
        self.probe_patience = self.link.deadline;
        match trouble {
            Some(error) if self.nodes.is_empty() => Err(error),
            _ => Ok(()),
        }
    }

    async fn reach(&self, address: &Address) -> Result<Arc<Node>, Error> {
        match self.nodes.get(address) {
            Some(node) => Ok(Arc::clone(node)),
            None => Node::connect(&self.link, address, self.probe_patience).await.map(Arc::new),
        }
    }

    async fn reach_primary(&self, address: &Address) -> Result<Arc<Node>, Error> {
        let node = self.reach(address).await?;
        if self.confirmed.as_ref() == Some(address) {
            return Ok(node);
        }
        match node.connection().hello(self.link.patience()).await?.is_replica {
            true => Err(is_replica(address)),
            false => Ok(node),
        }
    }

    /// Asks whoever answered last time, then each host of the URL, until one knows.
    async fn discover(&mut self) -> Result<Layout, Error> {
        let link = Arc::clone(&self.link);
        let target = &link.target;
        let mut candidates: Vec<Address> = match &self.sentinel {
            Some(sentinel) => vec![Address::clone(&sentinel.address)],
            None if target.service.is_none() => self.nodes.keys().cloned().collect(),
            None => Vec::new(),
        };
        candidates.extend(target.seeds.iter().cloned());
        if target.service.is_none() {
            // The cluster may have outlived every node that the URL lists.
            candidates.extend(self.layout.iter().map(|(_, address)| address.clone()));
        }
        let mut seen = HashSet::new();
        candidates.retain(|address| seen.insert(address.clone()));
        let mut errors = Vec::new();
        for address in &candidates {
            let layout = match &target.service {
                Some(service) => self.ask_sentinel(address, service).await,
                None => self.ask_server(address).await,
            };
            match layout {
                Ok(layout) => return Ok(layout),
                Err(error) => errors.push(error),
            }
            self.nodes.remove(address);
        }
        if let [only] = &errors[..] {
            return Err(only.clone());
        }
        let messages = Vec::from_iter(errors.iter().map(Error::to_string));
        Err(Error::of(ErrorKind::Redis, messages.join("; ")))
    }

    async fn ask_sentinel(&mut self, address: &Address, service: &str) -> Result<Layout, Error> {
        let sentinel = match self.sentinel.take() {
            Some(sentinel) => sentinel,
            None => Connection::open(&self.link, &self.link.target.sentinel_login, address).await?,
        };
        let mut question = redis::cmd("SENTINEL");
        question.arg("GET-MASTER-ADDR-BY-NAME").arg(service);
        let primary: Option<(String, u16)> =
            sentinel.query(&question, self.link.patience()).await?;
        let (host, port) = primary
            .ok_or_else(|| fault(address, &format!("knows no primary named {service:?}")))?;
        let primary = address.peer(&host, port);
        // A sentinel that is cut off names the old primary; the next one may know better.
        let node = self.reach_primary(&primary).await?;
        self.nodes.insert(primary.clone(), node);
        (self.sentinel, self.confirmed) = (Some(sentinel), Some(primary.clone()));
        Ok(vec![(0..=SLOTS - 1, primary)])
    }

    async fn ask_server(&mut self, address: &Address) -> Result<Layout, Error> {
        let node = self.reach(address).await?;
        self.nodes.insert(address.clone(), Arc::clone(&node));
        let patience = self.link.patience();
        let hello = node.connection().hello(patience).await?;
        self.confirmed = (!hello.is_replica).then(|| address.clone());
        if !hello.is_cluster {
            return match hello.is_replica {
                true => Err(is_replica(address)),
                false => Ok(vec![(0..=SLOTS - 1, address.clone())]),
            };
        }
        let mut question = redis::cmd("CLUSTER");
        let ranges: Vec<Value> = (node.connection().query(question.arg("SLOTS"), patience)).await?;
        let layout: Option<Layout> = ranges.iter().map(|it| slot_range(it, address)).collect();
        let mut layout = (layout.filter(|layout| !layout.is_empty()))
            .ok_or_else(|| fault(address, "is in a cluster that has no map of its slots yet"))?;
        layout.sort_by_key(|(slots, _)| *slots.start());
        Ok(layout)
    }
}

/// Reads one `[first, last, [host, port, ...], replicas...]` of `CLUSTER SLOTS`.
fn slot_range(range: &Value, asked: &Address) -> Option<(RangeInclusive<u16>, Address)> {
    let number = |value| redis::from_redis_value_ref::<u16>(value).ok();
    let [first, last, primary, ..] = range.as_sequence()? else {
        return None;
    };
    let [host, port, ..] = primary.as_sequence()? else {
        return None;
    };
    let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
    let primary = asked.peer(&host.unwrap_or_default(), number(port)?);
    Some((number(first)?..=number(last)?, primary))
}

fn is_replica(address: &Address) -> Error {
    fault(address, "is a replica, and limits need the primary")
}
