//! A policy that has passed validation: names resolved to indices, and no table yet.

use std::ops::Range;

use ipnet::IpNet;

use super::Mode;
use super::config::Ban;
use super::path::Pattern;
use super::store::Settings;
use crate::Algorithm;
use crate::limiter::joint::MAX_LIMITS;

pub(super) struct Layout {
    pub(super) limits: Vec<LimitLayout>,
    /// The named tiers, then one for each client with limits of its own.
    pub(super) tiers: Vec<TierLayout>,
    pub(super) named_tiers: usize,
    pub(super) default_tier: usize,
    /// Each with its tier.
    pub(super) clients: Vec<(Subject, usize)>,
    pub(super) rules: Vec<RuleLayout>,
    pub(super) lists: Vec<(IpNet, Access)>,
    pub(super) ban: Option<BanLayout>,
    #[cfg_attr(not(feature = "config"), allow(dead_code))]
    pub(super) source: Option<u64>,
}

pub(super) struct LimitLayout {
    pub(super) name: String,
    /// The name of its tier or rule.
    pub(super) parent: String,
    /// Its rule's path, as written.
    pub(super) path: Option<String>,
    /// The client whose own limit this is. With the name, it identifies the limit across reloads.
    pub(super) owner: Option<Subject>,
    pub(super) settings: Settings,
    pub(super) mode: Mode,
    pub(super) memory_bytes: usize,
}

pub(super) struct TierLayout {
    pub(super) name: String,
    /// Empty if the tier is unlimited.
    pub(super) limits: Range<usize>,
}

pub(super) struct RuleLayout {
    pub(super) name: String,
    /// In upper case; empty for all.
    pub(super) methods: Vec<String>,
    pub(super) pattern: Pattern,
    /// Zero if exempt.
    pub(super) cost: u64,
    pub(super) exempt: bool,
    pub(super) limits: Range<usize>,
}

impl RuleLayout {
    pub(super) fn takes_method(&self, method: &str) -> bool {
        // Routers hand HEAD to the GET handler, which does the same work.
        let is_head = method.eq_ignore_ascii_case("HEAD");
        self.methods.is_empty()
            || (self.methods.iter())
                .any(|own| own.eq_ignore_ascii_case(method) || (is_head && own == "GET"))
    }
}

pub(super) struct BanLayout {
    pub(super) terms: Ban,
    pub(super) strikes: Settings,
    pub(super) sentences: Settings,
    pub(super) memory_bytes: usize,
}

/// Whom an override is for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Name(String),
    Network(IpNet),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Allow,
    Deny,
}

impl Layout {
    pub(super) fn memory_bytes(&self) -> usize {
        let bans = self.ban.as_ref().map_or(0, |ban| ban.memory_bytes);
        self.limits.iter().fold(bans, |sum, limit| sum.saturating_add(limit.memory_bytes))
    }

    /// Whether these limits can be charged all or nothing. Any mode may become `Enforce`.
    pub(super) fn check_together(
        &self,
        limits: impl Iterator<Item = usize> + Clone,
    ) -> Result<(), String> {
        let is_log =
            |&index: &usize| self.limits[index].settings.algorithm == Algorithm::SlidingWindowLog;
        if limits.clone().count() > MAX_LIMITS {
            Err(format!("more than {MAX_LIMITS} limits would apply to one request"))
        } else if limits.filter(is_log).count() > 1 {
            Err("two sliding-window-log limits would apply to one request; \
                 make one a sliding-window-counter"
                .to_owned())
        } else {
            Ok(())
        }
    }
}
