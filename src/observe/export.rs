//! A snapshot as metrics, for Prometheus or the `metrics` facade. No label comes from a client.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::PoisonError;
use std::time::Duration;

use metrics::{Label, counter, describe_counter, describe_gauge, gauge};

use self::Value::{Count, Level};
use super::{Counts, Histogram, Observer, Occupancy, Series, Snapshot};

const SPELLS: &str = "ratecell_throttled_seconds";

impl Observer {
    /// A [`snapshot`](Self::snapshot) in Prometheus's text format, which needs no recorder.
    ///
    /// It has the series of [`export_metrics`](Self::export_metrics), so use one or the other. To
    /// serve your own metrics too, append this to their page.
    ///
    /// ```
    /// let observer = ratecell::observe::Observer::builder().clients(1_000).build()?;
    /// assert!(observer.render_metrics().contains("# TYPE ratecell_throttled_seconds histogram"));
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    pub fn render_metrics(&self) -> String {
        self.render(&[])
    }

    /// [`render_metrics`](Self::render_metrics), with the label `worker` on every series.
    ///
    /// Where several processes answer on one port, each scrape reaches one of them. Without a label
    /// of their own, their counts would look like one series that jumps about.
    pub fn render_metrics_of_worker(&self, worker: &str) -> String {
        self.render(&[Label::new("worker", worker.to_owned())])
    }

    fn render(&self, on_every_series: &[Label]) -> String {
        let mut families = BTreeMap::<&str, String>::new();
        for Sample { name, help, labels, value } in self.samples(&self.snapshot()).all {
            let (family, kind, help) = match value {
                _ if name.starts_with(SPELLS) => {
                    (SPELLS, "histogram", "Finished spells of throttling")
                }
                Count(_) => (name, "counter", help),
                Level(_) => (name, "gauge", help),
            };
            let heading = || format!("# HELP {family} {help}\n# TYPE {family} {kind}\n");
            let labels = labels.iter().chain(on_every_series).map(|label| {
                let text =
                    label.value().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
                format!("{}=\"{text}\"", label.key())
            });
            let labels = labels.collect::<Vec<_>>().join(",");
            let series =
                if labels.is_empty() { name.into() } else { format!("{name}{{{labels}}}") };
            let lines = families.entry(family).or_insert_with(heading);
            let _ = match value {
                Count(count) => writeln!(lines, "{series} {count}"),
                Level(level) => writeln!(lines, "{series} {level}"),
            };
        }
        families.into_values().collect()
    }

    /// Copies a [`snapshot`](Self::snapshot) to the installed `metrics` recorder.
    ///
    /// Call it just before each scrape is rendered, or let [`report_every`](Self::report_every) do
    /// it. Counters are set to absolute values, so calling it twice counts nothing twice. The
    /// labels are the names of limits, tiers and routes, and never a client.
    ///
    /// A recorder cannot be given a finished histogram, so it gets that one as counters and a gauge.
    /// Queries read them alike, but only [`render_metrics`](Self::render_metrics) passes `promtool`.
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
        let mut samples = self.samples(&snapshot);
        // The facade cannot remove a gauge, so a table that has gone is set to zero.
        let names: Vec<String> = snapshot.tables.into_iter().map(|table| table.name).collect();
        for name in shown.drain(..).filter(|name| names.binary_search(name).is_err()) {
            samples.table(&Occupancy {
                name,
                keys_in_debt: 0,
                capacity: 0,
                began_in_debt: 0,
                memory_bytes: 0,
            });
        }
        *shown = names;
        for Sample { name, help, labels, value } in samples.all {
            match value {
                Count(count) => {
                    describe_counter!(name, help);
                    counter!(name, labels).absolute(count);
                }
                Level(level) => {
                    describe_gauge!(name, help);
                    gauge!(name, labels).set(level);
                }
            }
        }
    }

    fn samples(&self, snapshot: &Snapshot) -> Samples<'_> {
        let mut samples = Samples { observer: self.0.name.as_deref(), all: Vec::new() };
        samples.requests("ratecell_limit_requests_total", "limit", &snapshot.limits);
        samples.requests("ratecell_tier_requests_total", "tier", &snapshot.tiers);
        samples.requests("ratecell_route_requests_total", "route", &snapshot.routes);
        snapshot.tables.iter().for_each(|table| samples.table(table));
        samples.add("ratecell_bans_total", "Bans begun", &[], Count(snapshot.bans));
        if self.follows_clients() {
            samples.clients(snapshot);
            samples.spells(&snapshot.throttled_time);
        }
        samples
    }
}

struct Sample {
    name: &'static str,
    help: &'static str,
    labels: Vec<Label>,
    value: Value,
}

#[derive(Clone, Copy)]
enum Value {
    Count(u64),
    Level(f64),
}

type Labels<'a> = &'a [(&'static str, &'a str)];

struct Samples<'a> {
    observer: Option<&'a str>,
    all: Vec<Sample>,
}

impl Samples<'_> {
    fn add(&mut self, name: &'static str, help: &'static str, labels: Labels<'_>, value: Value) {
        let observer = self.observer.map(|name| ("observer", name));
        let labels = observer.iter().chain(labels);
        let labels = labels.map(|&(key, value)| Label::new(key, value.to_owned())).collect();
        self.all.push(Sample { name, help, labels, value });
    }

    fn requests(&mut self, metric: &'static str, scope: &'static str, series: &[Series]) {
        for Series { name, counts } in series {
            for (decision, outcome, value) in outcomes(counts) {
                let labels = [(scope, name.as_str()), ("decision", decision), ("outcome", outcome)];
                self.add(metric, "Requests, by decision and its reason", &labels, Count(value));
            }
        }
    }

    fn table(&mut self, table: &Occupancy) {
        for (name, help, value) in [
            ("ratecell_table_keys", "Keys in debt", table.keys_in_debt),
            ("ratecell_table_capacity", "Keys that the table was built for", table.capacity),
            ("ratecell_table_memory_bytes", "The table's fixed size", table.memory_bytes),
        ] {
            self.add(name, help, &[("limit", &table.name)], Level(value as f64));
        }
        let (name, help) = (
            "ratecell_table_began_in_debt_total",
            "New keys that began with part of their burst used",
        );
        self.add(name, help, &[("limit", &table.name)], Count(table.began_in_debt));
    }

    fn clients(&mut self, snapshot: &Snapshot) {
        let help = "Clients in a spell of throttling";
        self.add("ratecell_throttled_clients", help, &[], Level(snapshot.throttled_now as f64));
        let help = "Times that a client ran at over twice its average rate";
        self.add("ratecell_spikes_total", help, &[], Count(snapshot.spikes));
        let help = "Followed clients that had to make room for another";
        self.add("ratecell_displaced_clients_total", help, &[], Count(snapshot.displaced_clients));
        let help = "Requests credited to no client";
        self.add("ratecell_unattributed_requests_total", help, &[], Count(snapshot.unattributed));
    }

    fn spells(&mut self, spells: &Histogram) {
        let mut so_far = 0;
        for bucket in &spells.buckets {
            so_far += bucket.count;
            let bound = match bucket.up_to {
                Duration::MAX => "+Inf".to_owned(),
                bound => bound.as_secs_f64().to_string(),
            };
            let help = "Finished spells of throttling, by length";
            self.add("ratecell_throttled_seconds_bucket", help, &[("le", &bound)], Count(so_far));
        }
        let help = "Finished spells of throttling";
        self.add("ratecell_throttled_seconds_count", help, &[], Count(spells.count));
        // A gauge only because the facade's counters are whole numbers.
        let help = "Total length of the finished spells of throttling";
        self.add("ratecell_throttled_seconds_sum", help, &[], Level(spells.sum.as_secs_f64()));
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
