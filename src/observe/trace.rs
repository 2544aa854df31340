//! Logs through `tracing`. A check never runs a subscriber: a report sums up the time since the last.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use tracing::{info, warn};

use super::events::EventRing;
use super::{Counts, Event, EventKind, Observer, Series, Snapshot, ThrottledClient};
use crate::Limiter;

const TARGET: &str = "ratecell";
const SHORTEST_GAP: Duration = Duration::from_secs(1);
const CLIENTS_LOGGED: usize = 5;

/// What the last report covered.
#[derive(Default)]
pub(super) struct Traced {
    at: Option<Duration>,
    limits: BTreeMap<String, Counts>,
    tables: BTreeMap<String, SeenTable>,
    spikes: u64,
    bans: u64,
}

/// What a report has seen of a table's new keys.
#[derive(Clone, Copy)]
struct SeenTable {
    began_in_debt: u64,
    /// From the first new key that begins in debt until the floors are paid off.
    is_going_on: bool,
}

impl Observer {
    /// Logs what happened since the last report, under the `tracing` target `ratecell`.
    ///
    /// A report has at most four events for each limit (denials, the start of an overflow, a full
    /// table, an outage), the five most-throttled clients, 32 spikes, 32 bans and one count of
    /// those left out. A quiet time logs nothing. A call within a second of the last report leaves
    /// everything to a later one, so neither a flood nor the caller can multiply the events.
    pub fn trace_events(&self) {
        self.trace_after(SHORTEST_GAP);
    }

    pub(super) fn trace_after(&self, gap: Duration) {
        let shared = &*self.0;
        let observer = shared.name.as_deref();
        let mut traced = shared.traced.lock().unwrap_or_else(PoisonError::into_inner);
        let steady = shared.clock.now();
        let now = Duration::from_nanos(steady);
        if traced.at.is_some_and(|at| now.abs_diff(at) < gap) {
            return;
        }
        let last_report = traced.at.replace(now);

        let limits = shared.limits.series();
        for limit in &limits {
            log_limit(observer, limit, traced.limits.get(&limit.name).copied().unwrap_or_default());
        }
        traced.limits = limits.into_iter().map(|limit| (limit.name, limit.counts)).collect();

        let look_at = |(limit, table): (String, Arc<Limiter>)| {
            let overflow =
                log_overflow(observer, &limit, &table, traced.tables.get(&limit).copied());
            (limit, overflow)
        };
        traced.tables = shared.limits.tables().into_iter().map(look_at).collect();

        let mut spikes = 0;
        if let Some(clients) = &shared.clients {
            let mut snapshot = Snapshot::default();
            clients.report(steady, &mut snapshot);
            (snapshot.most_throttled.iter())
                .filter(|client| Some(client.last_denied_at) > last_report)
                .take(CLIENTS_LOGGED)
                .for_each(|client| log_client(observer, client));
            spikes = log_events(observer, clients.spikes(), &mut traced.spikes);
        }
        let bans = log_events(observer, &shared.bans, &mut traced.bans);
        if spikes + bans > 0 {
            warn!(target: TARGET, observer, spikes, bans, "more events than a report holds");
        }
    }
}

fn log_limit(observer: Option<&str>, series: &Series, before: Counts) {
    let limit = series.name.as_str();
    // Saturating, as a name that was dropped and registered again starts from zero.
    let growth = |count: fn(&Counts) -> u64| count(&series.counts).saturating_sub(count(&before));
    let (denied, shadow_denied) = (growth(|c| c.denied), growth(|c| c.shadow_denied));
    if denied + shadow_denied > 0 {
        let allowed = growth(|c| c.allowed);
        info!(target: TARGET, observer, limit, allowed, denied, shadow_denied, "requests over the limit");
    }
    let table_full = growth(|c| c.table_full);
    if table_full > 0 {
        warn!(target: TARGET, observer, limit, table_full, "table full; raise its capacity");
    }
    let (untracked, unavailable) = (growth(|c| c.untracked), growth(|c| c.unavailable));
    if untracked + unavailable > 0 {
        warn!(target: TARGET, observer, limit, untracked, unavailable, "no budget to check: table full or store down");
    }
}

/// Warns once for each overflow, however long it lasts.
fn log_overflow(
    observer: Option<&str>,
    limit: &str,
    table: &Limiter,
    before: Option<SeenTable>,
) -> SeenTable {
    let began_in_debt = table.began_in_debt();
    // A mapped table may have counted these long before this process started.
    let has_grown = before.is_some_and(|before| began_in_debt > before.began_in_debt);
    let is_going_on = has_grown || began_in_debt > 0 && table.has_unpaid_floors();
    if is_going_on && !before.is_some_and(|before| before.is_going_on) {
        let capacity = table.capacity();
        warn!(target: TARGET, observer, limit, capacity, began_in_debt, "table full, so new clients begin in debt; raise its capacity");
    }
    SeenTable { began_in_debt, is_going_on }
}

fn log_client(observer: Option<&str>, client: &ThrottledClient) {
    info!(
        target: TARGET,
        observer,
        client = client.label.as_str(),
        id = %client.id,
        denied = client.denied,
        rejection_rate = client.rejection_rate(),
        "client throttled"
    );
}

/// Logs the events after the first `reported`, and returns how many of them were no longer kept.
fn log_events(observer: Option<&str>, ring: &EventRing, reported: &mut u64) -> u64 {
    let (total, events) = ring.read(*reported);
    let left_out = total - *reported - events.len() as u64;
    *reported = total;
    for Event { label, id, kind, .. } in events {
        let client = label.as_str();
        match kind {
            EventKind::Spike { requests, within, average_per_second } => warn!(
                target: TARGET,
                observer,
                client,
                %id,
                requests,
                within_seconds = within.as_secs_f64(),
                average_per_second,
                "client at over twice its average rate"
            ),
            EventKind::Ban { duration } => {
                let seconds = duration.as_secs_f64();
                warn!(target: TARGET, observer, client, %id, seconds, "client banned");
            }
            // `log_limit` warns of it, with the limit's name.
            EventKind::TableFull => {}
        }
    }
    left_out
}
