//! A policy's answer.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::Guard;

use super::findings::{Findings, Status};
use crate::policy::compiled::Compiled;
use crate::policy::state::{Tables, Version};
use crate::request::{PerLimit, SharedTickets};
use crate::{Decision, Quota};

/// A policy's answer to one request.
///
/// It keeps the version of the policy that gave it alive, tables included, though no later
/// version. It also holds the request's [permits](Quota::at_once), until its last clone is dropped.
#[must_use]
pub struct Verdict {
    pub(crate) policy: Source,
    pub(crate) findings: Findings,
}

/// The version of the policy that gave a verdict.
pub(crate) enum Source {
    /// A guard, since cloning an `Arc` would have every check write to one shared count.
    Borrowed(Guard<Arc<Version<Tables>>>),
    Owned(Arc<Compiled>),
}

impl Deref for Source {
    type Target = Arc<Compiled>;

    #[inline]
    fn deref(&self) -> &Arc<Compiled> {
        match self {
            Self::Borrowed(version) => &version.compiled,
            Self::Owned(compiled) => compiled,
        }
    }
}

impl Verdict {
    /// Findings have room for eight limits. Most requests meet one, and then only that one is copied.
    #[inline(always)]
    pub(crate) fn of(version: Guard<Arc<Version<Tables>>>, findings: Findings) -> Self {
        let policy = Source::Borrowed(version);
        let [only] = &findings.applied[..] else { return Self { policy, findings } };
        let mut applied = PerLimit::new();
        applied.push(only.clone());
        Self { policy, findings: Findings { applied, ..findings } }
    }

    /// Whether the request may go ahead, after its [`delay`](Self::delay).
    #[inline]
    pub fn is_allowed(&self) -> bool {
        matches!(self.status(), Status::Allowed | Status::Exempt)
    }

    /// What becomes of the request.
    #[inline]
    pub fn status(&self) -> Status {
        self.findings.status
    }

    /// The decision of the enforced limit that binds: the one with the longest wait or, if all had
    /// room, with the least left, as among [`Limits`](crate::Limits). `None` if no limit or ban was enforced.
    /// A limit on requests in flight binds only if it denies, or is the only kind.
    pub fn decision(&self) -> Option<Decision> {
        self.binding().copied()
    }

    #[inline]
    pub(crate) fn binding(&self) -> Option<&Decision> {
        self.findings.binding()
    }

    /// How long a refused client should wait. `None` if it is allowed, or if waiting cannot help.
    pub fn retry_after(&self) -> Option<Duration> {
        self.binding()?.retry_after()
    }

    /// How long to hold an allowed request, if a leaky bucket applies; otherwise zero.
    #[inline]
    pub fn delay(&self) -> Duration {
        if !self.policy.has_delays {
            return Duration::ZERO;
        }
        let enforced =
            self.findings.applied.iter().filter(|applied| applied.enforced && self.is_allowed());
        enforced
            .filter_map(|applied| Some(applied.decision.as_ref()?.delay()))
            .max()
            .unwrap_or_default()
    }

    /// [Renews](crate::Receipt::renew) the request's permits, and returns whether it still has them
    /// all. Only a quota that names a lease needs this, and the HTTP layer does it by itself.
    pub fn renew(&self) -> bool {
        self.findings.permits.as_ref().is_none_or(SharedTickets::renew)
    }

    /// Lets go of the request's permits as a drop would, and keeps the rest of the verdict.
    pub fn release(&mut self) {
        self.findings.permits = None;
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
    #[inline]
    pub fn limits(&self) -> impl Iterator<Item = LimitVerdict<'_>> + Clone {
        self.findings.applied.iter().filter_map(|applied| {
            let limit = self.policy.layout.limits.get(applied.limit)?;
            Some(LimitVerdict {
                name: &limit.name,
                quota: &limit.table.settings.quota,
                enforced: applied.enforced,
                decision: applied.decision.as_ref()?,
            })
        })
    }

    /// Whether the policy has lists or blocked addresses that could not be applied, because the request
    /// came without an [address](crate::policy::Request::address).
    #[inline]
    pub fn lacks_address(&self) -> bool {
        self.findings.lacks_address
    }
}

impl Clone for Verdict {
    fn clone(&self) -> Self {
        Self { policy: Source::Owned(Arc::clone(&self.policy)), findings: self.findings.clone() }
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
