//! Copies a snapshot to the `metrics` facade. No label comes from a client.

use std::sync::PoisonError;
use std::time::Duration;

use metrics::{Label, counter, describe_counter, describe_gauge, gauge};

use super::{Counts, Histogram, Observer, Occupancy, Series, Snapshot};

impl Observer {
    /// Copies a [`snapshot`](Self::snapshot) to the installed `metrics` recorder.
    ///
    /// Call it just before each scrape is rendered, or let [`report_every`](Self::report_every) do
    /// it. Counters are set to absolute values, so calling it twice counts nothing twice. The
    /// labels are the names of limits, tiers and routes, and never a client.
    ///
    /// ```
    /// # use ratecell::{Limiter, Quota, observe::Observer};
    /// use metrics_exporter_prometheus::PrometheusBuilder;
    ///
    /// let prometheus = PrometheusBuilder::new().install_recorder()?;
    /// let limiter = Limiter::new(Quota::per_hour(100), 1_000)?;
    /// let observer = Observer::new();
    /// let api = observer.limit("api", &limiter);
    /// api.record(&limiter.check("ada"));
    ///
    /// observer.export_metrics();
    /// assert!(prometheus.render().contains(r#"ratecell_table_keys{limit="api"} 1"#));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn export_metrics(&self) {
        // Held throughout, so that of two exports at once the older does not set the gauges last.
        let mut shown = self.0.exported_tables.lock().unwrap_or_else(PoisonError::into_inner);
        let snapshot = self.snapshot();
        let export = Export { observer: self.0.name.as_deref() };
        export.requests("ratecell_limit_requests_total", "limit", &snapshot.limits);
        export.requests("ratecell_tier_requests_total", "tier", &snapshot.tiers);
        export.requests("ratecell_route_requests_total", "route", &snapshot.routes);
        export.tables(&snapshot.tables, &mut shown);
        export.counter("ratecell_bans_total", "Bans begun", &[], snapshot.bans);
        if self.follows_clients() {
            export.clients(&snapshot);
            export.spells(&snapshot.throttled_time);
        }
    }
}

type Labels<'a> = &'a [(&'static str, &'a str)];

struct Export<'a> {
    observer: Option<&'a str>,
}

impl Export<'_> {
    fn labels(&self, labels: Labels<'_>) -> Vec<Label> {
        let observer = self.observer.map(|name| ("observer", name));
        let all = observer.iter().chain(labels);
        all.map(|&(key, value)| Label::new(key, value.to_owned())).collect()
    }

    fn counter(&self, name: &'static str, help: &'static str, labels: Labels<'_>, value: u64) {
        describe_counter!(name, help);
        counter!(name, self.labels(labels)).absolute(value);
    }

    fn gauge(&self, name: &'static str, help: &'static str, labels: Labels<'_>, value: f64) {
        describe_gauge!(name, help);
        gauge!(name, self.labels(labels)).set(value);
    }

    fn requests(&self, metric: &'static str, scope: &'static str, series: &[Series]) {
        for Series { name, counts } in series {
            for (decision, outcome, value) in outcomes(counts) {
                let labels = [(scope, name.as_str()), ("decision", decision), ("outcome", outcome)];
                self.counter(metric, "Requests, by decision and its reason", &labels, value);
            }
        }
    }

    /// The facade cannot remove a gauge, so a table that has gone since `shown` is set to zero.
    fn tables(&self, tables: &[Occupancy], shown: &mut Vec<String>) {
        let names: Vec<String> = tables.iter().map(|table| table.name.clone()).collect();
        for name in shown.drain(..).filter(|name| names.binary_search(name).is_err()) {
            self.table(&Occupancy { name, keys_in_debt: 0, capacity: 0, memory_bytes: 0 });
        }
        tables.iter().for_each(|table| self.table(table));
        *shown = names;
    }

    fn table(&self, table: &Occupancy) {
        for (name, help, value) in [
            ("ratecell_table_keys", "Keys in debt", table.keys_in_debt),
            ("ratecell_table_capacity", "Keys that the table was built for", table.capacity),
            ("ratecell_table_memory_bytes", "The table's fixed size", table.memory_bytes),
        ] {
            self.gauge(name, help, &[("limit", &table.name)], value as f64);
        }
    }

    fn clients(&self, snapshot: &Snapshot) {
        let help = "Clients in a spell of throttling";
        self.gauge("ratecell_throttled_clients", help, &[], snapshot.throttled_now as f64);
        let help = "Times that a client ran at over twice its average rate";
        self.counter("ratecell_spikes_total", help, &[], snapshot.spikes);
        let help = "Followed clients that had to make room for another";
        self.counter("ratecell_displaced_clients_total", help, &[], snapshot.displaced_clients);
        let help = "Requests credited to no client";
        self.counter("ratecell_unattributed_requests_total", help, &[], snapshot.unattributed);
    }

    /// The facade's histograms take single samples, which the observer does not keep. These are the
    /// series of a Prometheus histogram, so `histogram_quantile` reads them as one.
    fn spells(&self, spells: &Histogram) {
        let mut so_far = 0;
        for bucket in &spells.buckets {
            so_far += bucket.count;
            let bound = match bucket.up_to {
                Duration::MAX => "+Inf".to_owned(),
                bound => bound.as_secs_f64().to_string(),
            };
            let help = "Finished spells of throttling, by length";
            self.counter("ratecell_throttled_seconds_bucket", help, &[("le", &bound)], so_far);
        }
        let help = "Finished spells of throttling";
        self.counter("ratecell_throttled_seconds_count", help, &[], spells.count);
        // A gauge only because the facade's counters are whole numbers.
        let help = "Total length of the finished spells of throttling";
        self.gauge("ratecell_throttled_seconds_sum", help, &[], spells.sum.as_secs_f64());
    }
}

/// Each request is in exactly one row. Zeros are exported too: `rate()` misses the first step of a
/// series that starts above zero.
fn outcomes(counts: &Counts) -> [(&'static str, &'static str, u64); 9] {
    let Counts {
        allowed,
        denied: _,
        untracked,
        shadow_denied,
        limited,
        cost_too_large,
        table_full,
        locked_out,
        unavailable,
        blocked,
    } = *counts;
    [
        ("allowed", "allowed", allowed - untracked - shadow_denied),
        ("allowed", "untracked", untracked),
        ("allowed", "shadow_denied", shadow_denied),
        ("denied", "limited", limited),
        ("denied", "cost_too_large", cost_too_large),
        ("denied", "table_full", table_full),
        ("denied", "locked_out", locked_out),
        ("denied", "unavailable", unavailable),
        ("denied", "blocked", blocked),
    ]
}
