//! The shipped leases and their table, with stand-ins for what talks to Redis.

#[path = "../../src/redis/lease/block.rs"]
mod block;
mod limit;
#[path = "../../src/redis/slots.rs"]
mod slots;
mod wire {
    pub enum Operation {
        Take { extra: u64 },
    }
}

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use block::{Lease, Renewal};
use limit::{Limit, NOW};
use slots::Slots;

const HASH: u64 = 0;

/// One key's lease, used as `Lessee` uses it.
pub struct LeasedKey {
    table: Arc<Slots<Lease>>,
    limit: Arc<Limit>,
}

impl LeasedKey {
    pub fn holding(units: u64) -> Self {
        let key = Self { table: Arc::new(Slots::new(1)), limit: Arc::default() };
        key.table.insert(Lease::empty(HASH, "ann", NOW, Duration::from_secs(1)), NOW);
        key.top_up(units);
        key
    }

    /// Returns the units spent: one, or none.
    pub fn spend(&self) -> u64 {
        self.table.read(HASH, NOW, |lease| lease.spend(1, NOW)).is_some().into()
    }

    /// Returns the units bought: none, if another thread has the claim.
    pub fn top_up(&self, units: u64) -> u64 {
        let claim = |lease: &_| Renewal::claim(&self.table, &self.limit, lease, units, units);
        let Some(renewal) = self.table.read(HASH, NOW, claim) else { return 0 };
        let reply = pin!(renewal.run(0, None)).poll(&mut Context::from_waker(Waker::noop()));
        assert!(reply.is_ready());
        units
    }

    pub fn balance(&self) -> u64 {
        self.table.read(HASH, NOW, |lease| Some(lease.balance(NOW))).unwrap()
    }
}
