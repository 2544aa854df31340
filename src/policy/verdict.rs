//! A policy's answer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::Guard;

use super::compiled::Compiled;
use super::permits::Permits;
use crate::adjust::joint::MAX_LIMITS;
use crate::{Decision, Outcome, Quota};

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// It passes: every enforced limit had room.
    Allowed,
    /// It passes unchecked: by the allow list, an unlimited tier or an exempt rule.
    Exempt,
    /// It is over a limit, or costs more than the limit can ever hold.
    Limited,
    /// Its client is serving a temporary ban.
    Banned,
    /// Its address is on the deny list, or its client or its rule is blocked.
    Blocked,
    /// It could not be counted: a table is full, or the shared store is down.
    Unavailable,
}

impl Status {
    pub(crate) fn of(decision: &Decision) -> Self {
        match decision.outcome() {
            _ if decision.is_allowed() => Self::Allowed,
            Outcome::Limited | Outcome::CostTooLarge => Self::Limited,
            Outcome::LockedOut => Self::Banned,
            _ => Self::Unavailable,
        }
    }
}

/// A policy's answer to one request.
///
/// It keeps the version of the policy that gave it alive, tables included, though no later
/// version. It also holds the request's [permits](Quota::in_flight), until its last clone is dropped.
#[must_use]
pub struct Verdict {
    /// A guard, since cloning the `Arc` would have every check write to one shared count.
    pub(super) policy: Guard<Arc<Compiled>>,
    pub(super) findings: Findings,
    pub(crate) permits: Option<Permits>,
}

#[derive(Clone, Copy)]
pub(super) struct Findings {
    pub(super) status: Status,
    pub(super) tier: usize,
    pub(super) rule: Option<usize>,
    /// What the tier's limits are charged.
    pub(super) cost: u64,
    pub(super) applied: [AppliedLimit; MAX_LIMITS],
    pub(super) applied_count: usize,
    /// The limit whose decision stands for the request.
    pub(super) binding: Option<usize>,
    pub(super) new_ban: Option<Duration>,
    /// The policy has network lists, and the request had no address to look up.
    pub(super) lacks_address: bool,
}

/// A limit that applies and is not off.
#[derive(Clone, Copy, Default)]
pub(super) struct AppliedLimit {
    pub(super) limit: u32,
    pub(super) enforced: bool,
    /// Whatever they cost, as a rule's limit does, and one on requests in flight.
    pub(super) counts_requests: bool,
    pub(super) decision: Option<Decision>,
}

impl Findings {
    pub(super) fn applied(&self) -> &[AppliedLimit] {
        &self.applied[..self.applied_count]
    }

    pub(super) fn cost_of(&self, applied: &AppliedLimit) -> u64 {
        if applied.counts_requests { 1 } else { self.cost }
    }
}

impl Verdict {
    /// Whether the request may go ahead, after its [`delay`](Self::delay).
    pub fn is_allowed(&self) -> bool {
        matches!(self.status(), Status::Allowed | Status::Exempt)
    }

    /// What becomes of the request.
    pub fn status(&self) -> Status {
        self.findings.status
    }

    /// The decision of the enforced limit that binds: the one with the longest wait or, if all had
    /// room, with the least left, as among [`Limits`](crate::Limits). `None` if no limit was enforced.
    /// A limit on requests in flight binds only if it denies, or is the only kind.
    pub fn decision(&self) -> Option<Decision> {
        self.binding().copied()
    }

    #[inline]
    pub(crate) fn binding(&self) -> Option<&Decision> {
        self.findings.applied[self.findings.binding?].decision.as_ref()
    }

    /// How long a refused client should wait. `None` if it is allowed, or if waiting cannot help.
    pub fn retry_after(&self) -> Option<Duration> {
        self.binding()?.retry_after()
    }

    /// How long to hold an allowed request, if a leaky bucket applies; otherwise zero.
    #[inline]
    pub fn delay(&self) -> Duration {
        if !self.policy.has_leaky_bucket {
            return Duration::ZERO;
        }
        let enforced =
            self.findings.applied().iter().filter(|applied| applied.enforced && self.is_allowed());
        enforced
            .filter_map(|applied| Some(applied.decision.as_ref()?.delay()))
            .max()
            .unwrap_or_default()
    }

    /// [Renews](crate::Receipt::renew) the request's permits, and returns whether it still has them
    /// all. The HTTP layer does this by itself.
    pub fn renew(&self) -> bool {
        self.permits.as_ref().is_none_or(Permits::renew)
    }

    /// The client's tier; `custom` for a client that is blocked or has limits of its own.
    pub fn tier(&self) -> &str {
        &self.policy.layout.tiers[self.findings.tier].name
    }

    /// The name of the rule that applied. A blocked client's request is matched against none.
    pub fn rule(&self) -> Option<&str> {
        Some(&self.policy.layout.rules[self.findings.rule?].name)
    }

    /// Whether this denial is the one that got the client banned.
    pub fn began_ban(&self) -> bool {
        self.findings.new_ban.is_some()
    }

    /// Whether a limit in shadow would have denied the request.
    pub fn shadow_denied(&self) -> bool {
        self.limits().any(|limit| !limit.enforced && !limit.decision.is_allowed())
    }

    /// What each limit said, enforced or in shadow: the tier's first, then the rule's.
    pub fn limits(&self) -> impl Iterator<Item = LimitVerdict<'_>> + Clone {
        self.findings.applied().iter().filter_map(|applied| {
            let limit = &self.policy.layout.limits[applied.limit as usize];
            Some(LimitVerdict {
                name: &limit.name,
                quota: &limit.table.settings.quota,
                enforced: applied.enforced,
                decision: applied.decision.as_ref()?,
            })
        })
    }

    #[cfg(feature = "tower")]
    pub(crate) fn max_held(&self) -> Option<usize> {
        self.policy.layout.max_held
    }

    #[cfg(feature = "http")]
    pub(crate) fn clock(&self) -> &crate::Clock {
        &self.policy.clock
    }

    /// Whether the policy has allow or deny lists that could not be applied, because the request
    /// came without an [address](super::Request::address).
    pub fn lacks_address(&self) -> bool {
        self.findings.lacks_address
    }
}

impl Clone for Verdict {
    fn clone(&self) -> Self {
        Self {
            policy: Guard::from_inner(Arc::clone(&self.policy)),
            findings: self.findings,
            permits: self.permits.clone(),
        }
    }
}

impl fmt::Debug for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verdict")
            .field("status", &self.status())
            .field("tier", &self.tier())
            .field("rule", &self.rule())
            .field("limits", &self.limits().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}

/// One limit's part in a [`Verdict`].
#[derive(Clone, Copy, Debug)]
pub struct LimitVerdict<'a> {
    pub(crate) name: &'a str,
    pub(crate) quota: &'a Quota,
    pub(crate) enforced: bool,
    pub(crate) decision: &'a Decision,
}

impl<'a> LimitVerdict<'a> {
    /// The limit's full name, such as `pro.daily`.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The limit's quota.
    pub fn quota(&self) -> Quota {
        *self.quota
    }

    /// False if the limit was in shadow for this client.
    pub fn is_enforced(&self) -> bool {
        self.enforced
    }

    /// The limit's own decision. One that had room says so even if another refused the request.
    pub fn decision(&self) -> Decision {
        *self.decision
    }
}
