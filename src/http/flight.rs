//! Holding a request's permits for as long as it is in flight.
//!
//! A task renews them, since nothing polls a response whose client has stopped reading.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use crate::Clock;
use crate::request::{SharedTickets, Ticket};

/// Tokio's timer is no finer.
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);

/// Dropping it gives the permits back.
#[derive(Debug)]
pub(super) struct Flight {
    permits: SharedTickets,
    /// `None` outside a tokio runtime, where they lapse in time.
    renewal: Option<AbortHandle>,
}

impl Flight {
    /// Boxed, so that a response without one stays small.
    pub(super) fn begin(permits: SharedTickets, clock: &Clock) -> Box<Self> {
        let lease_of =
            |(permit, ()): &(Ticket, ())| Some(permit.in_table()?.0.limiter.quota().period());
        let shortest_lease = permits.lock().iter().filter_map(lease_of).min();
        let renewal = Handle::try_current().ok().zip(shortest_lease);
        let renewal = renewal.map(|(runtime, lease)| {
            let (permits, clock) = (permits.clone(), clock.clone());
            let interval = (lease / 2).max(SHORTEST_SLEEP);
            let renewing = async move {
                loop {
                    // One that has lapsed and finds no room is tried again. Its request goes on.
                    permits.renew();
                    clock.sleep(interval).await;
                }
            };
            runtime.spawn(renewing).abort_handle()
        });
        Box::new(Self { permits, renewal })
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.renewal.iter().for_each(AbortHandle::abort);
        // A handler may still have a clone of the verdict, which would keep them.
        self.permits.settle(0, |()| true);
    }
}
