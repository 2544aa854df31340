//! One version of a policy with its tables and indices. Only its mode switches ever change, and
//! whether it has a table of bans.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use super::Request;
use super::ban::Bans;
use super::layout::{Access, BanLayout, Layout, LimitLayout, RuleLayout, Subject, TierLayout};
use super::mode::ModeSwitch;
use super::network::{self, NetworkMap};
use super::predecessors::predecessors;
use super::request::Identity;
use super::routing::{Readings, RuleIndex};
use super::store::{Environment, Handle};
use super::table::{Handover, LocalTable};
use crate::observe::{Counter, Observer};
use crate::{Algorithm, Clock, Error};

/// Requests only look names up, so they cannot flood it.
type NameMap = HashMap<Box<[u8]>, usize, ahash::RandomState>;

pub(super) struct Compiled {
    pub(super) layout: Layout,
    /// In step with the layout's limits.
    pub(super) limits: Vec<LiveLimit>,
    /// An operator's first ban fills it, if nothing else has.
    pub(super) bans: OnceLock<Arc<Bans>>,
    pub(super) has_leaky_bucket: bool,
    /// Whether any limit [needs a bill](LimitLayout::needs_bill).
    pub(super) has_bills: bool,
    /// Whether any limit is on requests in flight.
    pub(super) has_permits: bool,
    pub(super) counts_outcomes: bool,
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub(super) clock: Clock,
    pub(super) observer: Option<Observer>,
    /// In step with the layout's tiers and rules, or empty if there is no observer.
    pub(super) tier_counters: Vec<Counter>,
    pub(super) rule_counters: Vec<Counter>,
    pub(super) lists: NetworkMap<Access>,
    rule_index: RuleIndex,
    tier_by_name: NameMap,
    tier_by_client: NameMap,
    tier_by_network: NetworkMap<usize>,
}

pub(super) struct LiveLimit {
    pub(super) state: State,
    pub(super) mode: ModeSwitch,
    pub(super) counter: Option<Counter>,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a box would cost each local check a load")]
pub(crate) enum State {
    Local(LocalTable),
    Remote(Handle),
}

impl LiveLimit {
    fn new(
        layout: &LimitLayout,
        previous: Option<(&LimitLayout, &Self)>,
        environment: &Environment,
        handover: &mut Handover,
    ) -> Result<Self, Error> {
        let (name, old) = (&layout.name, previous.map(|(_, old)| &old.state));
        let is_same = previous.is_some_and(|(it, _)| it.name == *name && it.table == layout.table);
        let state = match (&environment.store, old.and_then(State::handle)) {
            (Some(_), Some(handle)) if is_same => State::Remote(Arc::clone(handle)),
            (Some(store), handle) => State::Remote(store.prepare(name, &layout.table, handle)?),
            (None, _) => {
                State::Local(handover.table(layout, old.and_then(State::table), environment)?)
            }
        };
        let counter = environment.observer.as_ref().map(|observer| match &state {
            State::Local(table) if layout.owner.is_none() => {
                observer.limit(name, &table.generation.limiter)
            }
            _ => observer.limit_without_table(name),
        });
        Ok(Self { state, mode: ModeSwitch::new(layout.mode), counter })
    }
}

impl State {
    pub(super) fn table(&self) -> Option<&LocalTable> {
        match self {
            Self::Local(table) => Some(table),
            Self::Remote(_) => None,
        }
    }

    pub(crate) fn handle(&self) -> Option<&Handle> {
        match self {
            Self::Local(_) => None,
            Self::Remote(handle) => Some(handle),
        }
    }
}

impl Compiled {
    /// Leaves `previous` untouched: what must change in its tables goes into `handover`.
    pub(super) fn new(
        layout: Layout,
        previous: Option<&Self>,
        environment: &Environment,
        handover: &mut Handover,
    ) -> Result<Self, Error> {
        if layout.keeps_usage && environment.store.is_some() {
            return Err(Error::new(
                "keep_usage needs local tables, since instances on Redis reload at different \
                 times; call carry_usage for a client that moves",
            ));
        }
        let old_limits = previous.map_or(&[][..], |old| &old.layout.limits);
        let limits = (layout.limits.iter().zip(predecessors(&layout.limits, old_limits)))
            .map(|(limit, index)| {
                let old = previous.zip(index).map(|(old, at)| (&old_limits[at], &old.limits[at]));
                LiveLimit::new(limit, old, environment, handover)
                    .map_err(|cause| cause.within(format_args!("limit {:?}", limit.name)))
            })
            .collect::<Result<_, _>>()?;
        let old_bans = previous.and_then(|old| old.bans.get());
        let keeps_bans =
            environment.keeps_bans || old_bans.is_some_and(|old| !old.layout.is_automatic);
        let terms = layout.ban.or(keeps_bans.then_some(BanLayout::MANUAL));
        let bans = terms.map(|terms| Bans::new(terms, old_bans, environment)).transpose()?;

        let mut tier_by_name = NameMap::with_hasher(ahash::RandomState::new());
        let mut tier_by_client = tier_by_name.clone();
        let mut networks = Vec::new();
        for (index, tier) in layout.tiers[..layout.named_tiers].iter().enumerate() {
            tier_by_name.insert(tier.name.as_bytes().into(), index);
        }
        for (subject, tier) in &layout.clients {
            match subject {
                Subject::Name(name) => _ = tier_by_client.insert(name.as_bytes().into(), *tier),
                Subject::Network(network) => networks.push((*network, *tier)),
            }
        }
        let observer = environment.observer.as_ref();
        let tier_counter = |tier: &TierLayout| Some(observer?.tier(&tier.name));
        let rule_counter = |rule: &RuleLayout| Some(observer?.route(&rule.name));
        Ok(Self {
            limits,
            bans: bans.map_or_else(OnceLock::new, OnceLock::from),
            has_permits: layout.limits.iter().any(LimitLayout::is_in_flight),
            has_bills: layout.limits.iter().any(LimitLayout::needs_bill),
            counts_outcomes: layout.limits.iter().any(|limit| limit.outcomes.is_some()),
            clock: environment.clock.clone(),
            has_leaky_bucket: (layout.limits.iter())
                .any(|limit| limit.table.settings.algorithm == Algorithm::LeakyBucket),
            observer: observer.cloned(),
            rule_index: RuleIndex::new(&layout.rules),
            tier_counters: Vec::from_iter(layout.tiers.iter().filter_map(tier_counter)),
            rule_counters: Vec::from_iter(layout.rules.iter().filter_map(rule_counter)),
            lists: NetworkMap::new(layout.lists.clone()),
            tier_by_name,
            tier_by_client,
            tier_by_network: NetworkMap::new(networks),
            layout,
        })
    }

    pub(super) fn access(&self, address: IpAddr) -> Option<Access> {
        if self.lists.is_empty() {
            return None;
        }
        let carried = network::carried(address);
        if carried != address && self.lists.get(carried) == Some(&Access::Deny) {
            return Some(Access::Deny);
        }
        self.lists.get(address).copied()
    }

    pub(super) fn tier_for(&self, request: &Request<'_>) -> usize {
        let listed = match request.client.0 {
            _ if self.layout.clients.is_empty() => None,
            Identity::Name(name) => self.tier_by_client.get(name),
            Identity::Address { address, .. } => self.tier_by_network.get(address),
        };
        let tier = listed.or_else(|| self.tier_by_name.get(request.tier?.as_bytes()));
        tier.copied().unwrap_or(self.layout.default_tier)
    }

    /// The rule of each reading of the path, the strictest first, and the highest cost.
    ///
    /// So `/Login` does not escape a limit, and `/files/../health` does not gain an exemption.
    #[inline]
    pub(super) fn rules_for(&self, request: &Request<'_>) -> (Readings, u64) {
        let rules = &self.layout.rules;
        let Some((method, target)) = request.route.filter(|_| !rules.is_empty()) else {
            return ([None; 3], 1);
        };
        let mut readings = self.rule_index.find(rules, method, target);
        let cost = |reading: Option<usize>| reading.map_or(1, |index| rules[index].cost);
        if readings == [readings[0]; 3] {
            return ([readings[0], None, None], cost(readings[0]));
        }
        readings.sort_by_key(|&reading| {
            let rule = reading.map(|index| &rules[index]);
            let has_limits = rule.is_some_and(|rule| !rule.limits.is_empty());
            let (blocked, exempt) = rule.map_or((false, false), |it| (it.blocked, it.exempt));
            Reverse((blocked, has_limits, !exempt, cost(reading)))
        });
        let [first, second, third] = readings;
        let is_new = third != first && third != second;
        let distinct = [first, second.filter(|_| second != first), third.filter(|_| is_new)];
        (distinct, cost(first).max(cost(second)).max(cost(third)))
    }
}
