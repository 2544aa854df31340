//! Markdown output. Rows are printed as they are measured.

use crate::contenders::{EARLIER, OURS, is_ours};
use crate::harness::rounds::{Race, Rounds, Timings};

/// Starts a table whose first column is a name and whose others are figures.
pub fn print_head<'a>(columns: impl IntoIterator<Item = &'a str>) {
    let columns: Vec<&str> = columns.into_iter().collect();
    println!("| {} |", columns.join(" | "));
    println!("|---|{}", "--:|".repeat(columns.len() - 1));
}

pub fn print_row(name: &str, cells: impl IntoIterator<Item = String>) {
    let cells: Vec<String> = cells.into_iter().collect();
    println!("| {name} | {} |", cells.join(" | "));
}

/// The columns of a table that compares: each revision of ratecell, the peers, and the ratios.
pub struct Comparison(Vec<&'static str>);

impl Comparison {
    pub fn new(peers: &[&'static str]) -> Self {
        Self([OURS].into_iter().chain(EARLIER).chain(peers.iter().copied()).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().copied()
    }

    pub fn print_head(&self, before: &[&str]) {
        let to_earlier = EARLIER.map(|name| format!("Ratio to {name}"));
        print_head([before, &self.0, &["Ratio"]].concat().into_iter().chain(to_earlier.as_deref()));
    }

    /// A row of nanoseconds and ratios.
    pub fn print_row(&self, name: &str, race: &Race) {
        print_row(name, self.cells(race, |it| nanos(&it.nanos)).into_iter().chain(ratios(race)));
    }

    /// A cell for each contender, which is empty for one that was not in the race.
    pub fn cells(&self, race: &Race, cell: impl Fn(&Timings) -> String) -> Vec<String> {
        self.names().map(|name| race.get(name).map(&cell).unwrap_or_default()).collect()
    }
}

/// The fastest peer's time over ours, and then the earlier revision's if this build has one.
pub fn ratios(race: &Race) -> impl Iterator<Item = String> {
    let ours = &race.get(OURS).expect("our own time").nanos;
    let peers = race.0.iter().filter(|timings| !is_ours(timings.name));
    let fastest = peers.min_by(|a, b| a.nanos.median().total_cmp(&b.nanos.median()));
    let others = [fastest].into_iter().chain(EARLIER.map(|name| race.get(name)));
    others.map(|other| other.map(|other| bold(&other.nanos.over(ours))).unwrap_or_default())
}

pub fn nanos(times: &Rounds) -> String {
    format!("{:.1}", times.median())
}

pub fn ratio(ratios: &Rounds) -> String {
    format!("{:.2}", ratios.median())
}

/// `median.py` adds the range between runs to a figure in bold.
pub fn bold(ratios: &Rounds) -> String {
    format!("**{}**", ratio(ratios))
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
