//! A policy that has passed validation: names resolved to indices, and no table yet.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use super::Mode;
use super::outcomes::Outcomes;
use super::pattern::Pattern;
use super::store::TableSettings;
use super::validate::word_label;
use crate::adjust::joint::MAX_LIMITS;
use crate::{Algorithm, Lockout};

#[derive(Default)]
pub(super) struct Layout {
    pub(super) limits: Vec<LimitLayout>,
    /// The named tiers, then one for each client that is blocked or has limits of its own.
    pub(super) tiers: Vec<TierLayout>,
    pub(super) named_tiers: usize,
    pub(super) default_tier: usize,
    /// Each with its tier.
    pub(super) clients: Vec<(Subject, usize)>,
    pub(super) rules: Vec<RuleLayout>,
    pub(super) lists: Vec<(IpNet, Access)>,
    pub(super) ban: Option<BanLayout>,
    pub(super) max_held: Option<usize>,
    pub(super) keeps_usage: bool,
    /// The fingerprint of the text that it was read from.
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
    pub(super) table: TableSettings,
    pub(super) mode: Mode,
    /// `None` if every request counts.
    pub(super) outcomes: Option<Arc<Outcomes>>,
    pub(super) memory_bytes: usize,
}

impl LimitLayout {
    pub(super) fn is_in_flight(&self) -> bool {
        self.table.settings.quota.is_in_flight()
    }

    /// Whether the layer may have to give its charge back.
    pub(super) fn needs_bill(&self) -> bool {
        self.outcomes.is_some() || self.table.settings.algorithm == Algorithm::LeakyBucket
    }
}

pub(super) struct TierLayout {
    pub(super) name: String,
    /// Empty if the tier is unlimited or blocked.
    pub(super) limits: Range<usize>,
    pub(super) blocked: bool,
}

#[derive(Debug)]
pub(super) struct RuleLayout {
    pub(super) name: String,
    /// In upper case; empty for all.
    pub(super) methods: Vec<String>,
    pub(super) pattern: Pattern,
    /// Zero if exempt.
    pub(super) cost: u64,
    pub(super) exempt: bool,
    pub(super) blocked: bool,
    pub(super) every_tier: bool,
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

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct BanLayout {
    /// Whether denials count towards a ban.
    pub(super) is_automatic: bool,
    pub(crate) denials: u64,
    pub(crate) within: Duration,
    pub(crate) duration: Duration,
    pub(super) capacity: usize,
}

impl BanLayout {
    /// For a policy whose only bans are an operator's.
    pub(super) const MANUAL: Self = Self {
        is_automatic: false,
        denials: 1,
        within: Duration::from_secs(1),
        duration: Duration::from_secs(1),
        capacity: 10_000,
    };

    pub(super) fn lockout(&self) -> Lockout {
        Lockout::new(self.denials, self.within, self.duration)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        crate::Builder::for_lockouts(self.lockout(), self.capacity)
            .memory_bytes()
            .unwrap_or(usize::MAX)
    }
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
    /// The index of the named tier, or else which names there are.
    pub(super) fn find_tier(&self, name: &str) -> Result<usize, String> {
        self.tiers[..self.named_tiers].iter().position(|tier| tier.name == name).ok_or_else(|| {
            format!("there is no tier {}; use one of {}", word_label(name), self.tier_names())
        })
    }

    pub(super) fn tier_names(&self) -> String {
        Vec::from_iter(self.tiers[..self.named_tiers].iter().map(|tier| &*tier.name)).join(", ")
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let bans = self.ban.as_ref().map_or(0, BanLayout::memory_bytes);
        self.limits.iter().fold(bans, |sum, limit| sum.saturating_add(limit.memory_bytes))
    }

    /// Whether these limits can be charged all or nothing. Any mode may become `Enforce`.
    pub(super) fn check_together(
        &self,
        limits: impl Iterator<Item = usize> + Clone,
    ) -> Result<(), String> {
        let is_log = |&index: &usize| {
            self.limits[index].table.settings.algorithm == Algorithm::SlidingWindowLog
        };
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
