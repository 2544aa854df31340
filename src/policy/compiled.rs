//! One version of a policy with its tables and indices. Only its mode switches ever change.

use std::collections::HashMap;
use std::net::IpAddr;

use super::Request;
use super::ban::Bans;
use super::kin::predecessors;
use super::layout::{Access, Layout, LimitLayout, RuleLayout, Subject};
use super::mode::ModeSwitch;
use super::network::{self, NetworkMap};
use super::path::{Normalised, path_of};
use super::request::Identity;
use super::store::{Environment, Handle};
use super::table::{Handover, Table};
use crate::Error;
use crate::observe::{Counter, Observer};

/// Requests only look names up, so they cannot flood it.
type NameMap = HashMap<Box<[u8]>, usize, ahash::RandomState>;

pub(super) struct Compiled {
    pub(super) layout: Layout,
    /// In step with the layout's limits.
    pub(super) limits: Vec<LiveLimit>,
    pub(super) bans: Option<Bans>,
    /// In step with the layout's tiers and rules, or empty if there is no observer.
    pub(super) tier_counters: Vec<Counter>,
    pub(super) rule_counters: Vec<Counter>,
    pub(super) lists: NetworkMap<Access>,
    tier_by_name: NameMap,
    tier_by_client: NameMap,
    tier_by_network: NetworkMap<usize>,
}

pub(super) struct LiveLimit {
    pub(super) state: State,
    pub(super) mode: ModeSwitch,
    pub(super) counter: Option<Counter>,
}

#[allow(clippy::large_enum_variant, reason = "a box would cost each local check a load")]
pub(super) enum State {
    Local(Table),
    Remote(Handle),
}

impl LiveLimit {
    fn new(
        layout: &LimitLayout,
        previous: Option<&Self>,
        environment: &Environment,
        handover: &mut Handover,
    ) -> Result<Self, Error> {
        let state = match &environment.store {
            Some(store) => State::Remote(store.prepare(
                &layout.name,
                &layout.settings,
                previous.and_then(Self::handle),
            )?),
            None => State::Local(handover.table(
                layout.settings,
                previous.and_then(Self::table),
                environment,
            )?),
        };
        let counter = environment.observer.as_ref().map(|observer| match &state {
            State::Local(table) if layout.owner.is_none() => {
                observer.limit(&layout.name, &table.limiter)
            }
            _ => observer.limit_without_table(&layout.name),
        });
        Ok(Self { state, mode: ModeSwitch::new(layout.mode), counter })
    }

    pub(super) fn table(&self) -> Option<&Table> {
        match &self.state {
            State::Local(table) => Some(table),
            State::Remote(_) => None,
        }
    }

    pub(super) fn handle(&self) -> Option<&Handle> {
        match &self.state {
            State::Local(_) => None,
            State::Remote(handle) => Some(handle),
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
        let old_limits = previous.map_or(&[][..], |old| &old.layout.limits);
        let limits = (layout.limits.iter().zip(predecessors(&layout.limits, old_limits)))
            .map(|(limit, index)| {
                let old = previous.zip(index).map(|(old, index)| &old.limits[index]);
                LiveLimit::new(limit, old, environment, handover)
                    .map_err(|cause| Error::new(format!("limit {:?}: {cause}", limit.name)))
            })
            .collect::<Result<_, _>>()?;
        let old_bans = previous.and_then(|old| old.bans.as_ref());
        let bans = (layout.ban.as_ref())
            .map(|ban| Bans::new(ban, old_bans, environment, handover))
            .transpose()?;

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
        let observer: Option<&Observer> = environment.observer.as_ref();
        Ok(Self {
            limits,
            bans,
            tier_counters: layout
                .tiers
                .iter()
                .filter_map(|tier| Some(observer?.tier(&tier.name)))
                .collect(),
            rule_counters: layout
                .rules
                .iter()
                .filter_map(|rule| Some(observer?.route(&rule.name)))
                .collect(),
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
            Identity::Name(name) => self.tier_by_client.get(name),
            Identity::Address { address, .. } => self.tier_by_network.get(address),
        };
        let tier = listed.or_else(|| self.tier_by_name.get(request.tier?.as_bytes()));
        tier.copied().unwrap_or(self.layout.default_tier)
    }

    /// The rule that applies, that of the path's other reading if it differs, and the cost.
    ///
    /// The path is read both normalised and as sent, and the stricter reading wins, so that
    /// `/Login` does not escape a limit and `/files/../health` does not gain an exemption.
    pub(super) fn rules_for(&self, request: &Request<'_>) -> (Option<usize>, Option<usize>, u64) {
        let rules = &self.layout.rules;
        let Some((method, target)) = request.route.filter(|_| !rules.is_empty()) else {
            return (None, None, 1);
        };
        let path = path_of(target);
        let normalised = Normalised::new(path);
        let readings = [
            rules.iter().position(|rule| {
                rule.takes_method(method) && rule.pattern.matches_normalised(&normalised)
            }),
            rules
                .iter()
                .position(|rule| rule.takes_method(method) && rule.pattern.matches_as_sent(path)),
        ];
        let strictness = |rule: &RuleLayout| (!rule.limits.is_empty(), !rule.exempt, rule.cost);
        let [first, second] =
            readings.map(|index| index.map_or((false, true, 1), |index| strictness(&rules[index])));
        let (rule, other) =
            (readings[usize::from(second > first)], readings[usize::from(second <= first)]);
        (rule, other.filter(|_| other != rule), first.2.max(second.2))
    }
}
