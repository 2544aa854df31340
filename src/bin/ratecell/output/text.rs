//! Results for a terminal.

use super::Report;
use super::tables::{self, LEGEND, Table};
use crate::replay::{Run, Subject};

pub fn render(report: &Report<'_>) -> String {
    let mut paragraphs = vec![report.summary() + "\n"];
    paragraphs.extend(
        report.goal.map(|goal| format!("The tightest quotas that {goal}, each replayed:\n")),
    );
    paragraphs.push(aligned(&tables::results(report, &report.runs), ""));
    paragraphs.push(LEGEND.map(|(term, meaning)| format!("{term}: {meaning}.\n")).concat());
    paragraphs
        .push(report.runs.iter().flat_map(tables::remarks).map(|remark| remark + "\n").collect());

    if report.goal.is_some() {
        let run = report.featured();
        paragraphs.extend(details(std::slice::from_ref(run)));
        paragraphs.extend(tables::as_policy(run).map(|policy| {
            format!(
                "# Each quota above can be pasted into --quota, code or a policy file:\n{policy}"
            )
        }));
    } else {
        paragraphs.extend(details(&report.runs));
    }
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs.join("\n")
}

fn details(runs: &[Run]) -> Vec<String> {
    let limits = runs.iter().filter_map(|run| match &run.subject {
        Subject::Policy(policy) if !policy.limits.is_empty() => {
            Some((format!("Limits of {}", policy.file), tables::limits(policy)))
        }
        _ => None,
    });
    let clients = tables::clients(runs).into_iter();
    let sections =
        limits.chain(clients.map(|(title, list)| (format!("Most throttled by {title}"), list)));
    sections.map(|(title, table)| format!("{title}\n{}", aligned(&table, "  "))).collect()
}

fn aligned(table: &Table, indent: &str) -> String {
    let heading = |line: usize| table.columns.iter().map(|column| column.heading[line]).collect();
    let body = table.rows.iter().map(|row| row.iter().map(String::as_str).collect());
    let mut rows: Vec<Vec<&str>> = [heading(0), heading(1)].into_iter().chain(body).collect();
    rows.retain(|row| row.iter().any(|cell| !cell.is_empty()));
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max);
    let widths: Vec<usize> = (0..table.columns.len()).map(width).collect();

    let line = |row: &Vec<&str>| {
        let cells = row.iter().zip(table.columns).zip(&widths).map(|((cell, column), &width)| {
            if column.is_number { format!("{cell:>width$}") } else { format!("{cell:<width$}") }
        });
        format!("{indent}{}\n", Vec::from_iter(cells).join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
