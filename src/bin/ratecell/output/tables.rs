//! The tables and remarks that the terminal and the web page share, as plain text.

use super::Report;
use super::units::{bytes, counted, duration, number, percent};
use crate::replay::{LimitCounts, PolicyCounts, Run, Subject, Throttled};

pub struct Table {
    pub columns: &'static [Column],
    pub rows: Vec<Vec<String>>,
}

pub struct Column {
    /// The heading, in two lines. The first may be empty.
    pub heading: [&'static str; 2],
    pub is_number: bool,
}

const fn words(heading: &'static str) -> Column {
    Column { heading: ["", heading], is_number: false }
}

const fn figures(above: &'static str, heading: &'static str) -> Column {
    Column { heading: [above, heading], is_number: true }
}

pub const LEGEND: [(&str, &str); 4] = [
    ("Time throttled", "how long denied clients had to wait, all together"),
    ("Worst burst", "the most admitted to one client within one period"),
    ("Unlike log", "requests that an exact sliding window log decides the other way"),
    ("Capacity", "the most clients in debt at once; leave room to grow"),
];

pub fn results<'a>(report: &Report<'_>, runs: impl IntoIterator<Item = &'a Run>) -> Table {
    const COLUMNS: &[Column] = &[
        words("Quota"),
        words("Algorithm"),
        figures("Requests", "denied"),
        figures("", "share"),
        figures("Clients", "affected"),
        figures("", "share"),
        figures("Time", "throttled"),
        figures("Worst", "burst"),
        figures("Unlike", "log"),
        figures("Capacity", "needed"),
        figures("", "Memory"),
    ];
    let row = |run: &Run| {
        vec![
            run.quota(),
            run.algorithm().to_owned(),
            number(run.denials.count),
            percent(run.denials.count, report.requests()),
            number(run.denials.clients),
            percent(run.denials.clients, report.clients()),
            duration(run.denials.throttled),
            number(run.worst_burst),
            match &run.subject {
                Subject::Limit(_, accuracy) => percent(accuracy.disagreements(), report.requests()),
                Subject::Policy(_) => "-".into(),
            },
            number(run.capacity as u64),
            run.memory_bytes.map_or("too much".into(), bytes),
        ]
    };
    Table { columns: COLUMNS, rows: runs.into_iter().map(row).collect() }
}

/// Each run's most-throttled clients, under its title. Runs with the same list share one.
pub fn clients<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<(String, Table)> {
    let mut lists: Vec<(String, Table)> = Vec::new();
    for run in runs.into_iter().filter(|run| !run.denials.top.is_empty()) {
        let list = clients_of(run);
        match lists.iter_mut().find(|(_, known)| known.rows == list.rows) {
            Some((title, _)) => *title += &format!("; {}", run.title()),
            None => lists.push((run.title(), list)),
        }
    }
    lists
}

fn clients_of(run: &Run) -> Table {
    // Names come last, where their width on a terminal does not matter.
    const COLUMNS: &[Column] = &[
        figures("", "Denied"),
        figures("", "Requests"),
        figures("", "Share"),
        figures("", "Throttled"),
        words("Client"),
    ];
    let row = |client: &Throttled| {
        vec![
            number(client.denied),
            number(client.requests),
            percent(client.denied, client.requests),
            duration(client.throttled),
            client.name.clone(),
        ]
    };
    Table { columns: COLUMNS, rows: run.denials.top.iter().map(row).collect() }
}

pub fn limits(policy: &PolicyCounts) -> Table {
    const COLUMNS: &[Column] = &[
        words("Limit"),
        words("Quota"),
        figures("", "Requests"),
        figures("", "Denied"),
        figures("Denied", "in shadow"),
        figures("Capacity", "needed"),
    ];
    let row = |limit: &LimitCounts| {
        vec![
            limit.name.clone(),
            limit.quota.to_string(),
            number(limit.requests),
            number(limit.denied),
            number(limit.shadow_denied),
            number(limit.capacity as u64),
        ]
    };
    Table { columns: COLUMNS, rows: policy.limits.iter().map(row).collect() }
}

/// What the table of results has no column for.
pub fn remarks(run: &Run) -> Vec<String> {
    let longest;
    let counts = match &run.subject {
        Subject::Limit(_, accuracy) => {
            longest =
                format!("passed after a delay, of at most {}", duration(accuracy.longest_delay));
            vec![
                (accuracy.delayed, &*longest),
                (run.denials.never_fit, "cost more than the quota ever holds"),
            ]
        }
        Subject::Policy(policy) => vec![
            (policy.exempt, "passed as exempt"),
            (policy.shadow_denied, "passed that a limit in shadow would deny"),
            (policy.banned, "came from a banned client"),
            (policy.blocked, "came from the deny list"),
            (policy.table_full, "found a table full; raise the policy's capacity"),
        ],
    };
    let remark = |(count, what)| {
        (count > 0).then(|| format!("{}: {} {what}.", run.title(), counted(count, "request")))
    };
    counts.into_iter().filter_map(remark).collect()
}

/// A suggestion as a policy file.
pub fn as_policy(run: &Run) -> Option<String> {
    let limit = run.limit()?;
    let mut lines = vec![
        "[tiers.default]".to_owned(),
        format!("quota = \"{}\"", limit.quota),
        format!("algorithm = \"{}\"", limit.algorithm),
    ];
    lines.extend(
        limit
            .refill_every
            .map(|interval| format!("refill_every = \"{}\"", super::units::period(interval))),
    );
    lines.extend(limit.sub_buckets.map(|count| format!("sub_buckets = {count}")));
    Some(lines.join("\n") + "\n")
}
