//! One stretch of time in which a client is throttled. `Histogram` states the rule.

/// A client that keeps pushing is denied again within this long of each request that passes.
const GRACE_NANOS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub(super) struct Spell {
    began: u64,
    /// When the client may send again.
    until: u64,
}

impl Spell {
    pub(super) fn beginning(now: u64) -> Self {
        Self { began: now, until: now }
    }

    pub(super) fn extend(&mut self, now: u64, wait: u64) {
        self.until = self.until.max(now.saturating_add(wait));
    }

    pub(super) fn is_over(self, now: u64) -> bool {
        now.saturating_sub(self.until) > GRACE_NANOS
    }

    pub(super) fn length(self) -> u64 {
        self.until - self.began
    }

    pub(super) fn age(self, now: u64) -> u64 {
        now - self.began
    }
}
