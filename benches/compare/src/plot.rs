//! The scaling tables as an SVG. It is drawn from their Markdown, so it shows the same figures even
//! when those are medians of several runs.

use std::collections::BTreeSet;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::Result;
use crate::contenders::{EARLIER, OURS, peers};
use crate::tables::scaling::FIRST_COLUMNS;

/// From the Okabe-Ito palette, which colour-blind readers can tell apart.
const OUR_COLOUR: RGBColor = RGBColor(213, 94, 0);
const PEER_COLOURS: [RGBColor; peers::NAMES.len()] =
    [RGBColor(86, 180, 233), RGBColor(0, 114, 178), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

/// Of the first table and the second.
const UNITS: [&str; 2] = ["Million checks a second", "p99 in nanoseconds"];
const PANELS_ACROSS: usize = 4;
const PANEL_WIDTH: u32 = 350;
const PANEL_HEIGHT: u32 = 280;
const LINE_HEIGHT: u32 = 24;
const FONT: (&str, u32) = ("sans-serif", 17);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// One workload of one table.
struct Panel<'a> {
    title: &'a str,
    points: Vec<Point<'a>>,
}

struct Point<'a> {
    contender: &'a str,
    threads: u32,
    median: f64,
    lowest: f64,
    highest: f64,
}

fn colours() -> impl DoubleEndedIterator<Item = (&'static str, RGBColor)> {
    let ours = [(OURS, OUR_COLOUR)].into_iter().chain(EARLIER.map(|name| (name, BLACK)));
    ours.chain(peers::NAMES.into_iter().zip(PEER_COLOURS))
}

pub fn draw(report: &str) -> Result<String> {
    let tables = report.split("\n\n").filter(|paragraph| paragraph.starts_with('|'));
    let tables = tables.map(read_table).collect::<Option<Vec<_>>>();
    let tables = tables.filter(|it| it.len() == UNITS.len()).ok_or("cannot read the tables")?;
    // The machine, and any warning.
    let warnings = report.lines().filter(|line| line.starts_with("**"));
    let notes = Vec::from_iter(report.lines().take(2).chain(warnings));

    let rows_per_table = tables[0].len().div_ceil(PANELS_ACROSS);
    let rows = rows_per_table * tables.len();
    let head_height = LINE_HEIGHT * (notes.len() as u32 + 2);
    let size = (PANEL_WIDTH * PANELS_ACROSS as u32, head_height + PANEL_HEIGHT * rows as u32);
    let mut svg = String::new();
    {
        let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        root.fill(&WHITE)?;
        let (head, body) = root.split_vertically(head_height);
        draw_head(&head, &notes)?;
        let areas = body.split_evenly((rows, PANELS_ACROSS));
        let areas = areas.chunks(rows_per_table * PANELS_ACROSS);
        for ((panels, unit), areas) in tables.iter().zip(UNITS).zip(areas) {
            panels.iter().zip(areas).try_for_each(|(panel, area)| draw_panel(area, panel, unit))?;
        }
        root.present()?;
    }
    Ok(svg)
}

fn read_table(table: &str) -> Option<Vec<Panel<'_>>> {
    let mut rows = table.lines().map(|line| Vec::from_iter(line.split('|').skip(1).map(str::trim)));
    let (head, _rule) = (rows.next()?, rows.next()?);
    let mut panels: Vec<Panel<'_>> = Vec::new();
    for row in rows {
        let (title, threads) = (*row.first()?, row.get(1)?.parse().ok()?);
        if panels.last().is_none_or(|panel| panel.title != title) {
            panels.push(Panel { title, points: Vec::new() });
        }
        for (&contender, cell) in head.iter().zip(row).skip(FIRST_COLUMNS.len()) {
            // A rate that was rounded to 0.0 has no place on a logarithmic axis.
            let figure = |word: &str| Some(word.replace(',', "").parse::<f64>().ok()?.max(0.05));
            let figures = Vec::from_iter(cell.split([' ', '(', ')']).filter_map(figure));
            let (median, lowest, highest) = match figures[..] {
                _ if colours().all(|(name, _)| name != contender) => continue,
                [median, lowest, highest] => (median, lowest, highest),
                [only] => (only, only, only),
                _ => continue,
            };
            panels.last_mut()?.points.push(Point { contender, threads, median, lowest, highest });
        }
    }
    Some(panels)
}

fn draw_head(area: &Area<'_>, notes: &[&str]) -> Result {
    let mut lines = (12..).step_by(LINE_HEIGHT as usize);
    for (note, y) in notes.iter().zip(&mut lines) {
        area.draw(&Text::new(note.replace(['*', '`'], ""), (16, y), FONT))?;
    }
    let y = lines.next().expect("an endless range");
    for ((name, colour), x) in colours().zip((16..).step_by(170)) {
        area.draw(&PathElement::new([(x, y + 6), (x + 26, y + 6)], colour.stroke_width(4)))?;
        area.draw(&Text::new(name, (x + 34, y), FONT))?;
    }
    Ok(())
}

/// Both axes are logarithmic, so perfect scaling is a straight line and equal ratios look equal.
fn draw_panel(area: &Area<'_>, panel: &Panel<'_>, unit: &str) -> Result {
    let counts = BTreeSet::from_iter(panel.points.iter().map(|point| point.threads));
    let (fewest, most) = counts.first().zip(counts.last()).ok_or("a workload has no figures")?;
    let (fewest, most) = (f64::from(*fewest), f64::from(*most));
    let lowest = panel.points.iter().map(|point| point.lowest).fold(f64::MAX, f64::min);
    let highest = panel.points.iter().map(|point| point.highest).fold(0.0, f64::max);
    let (bottom, top) = (lowest / 1.6, highest * 1.6);

    // From the right, leaving out a count whose label would run into the one before.
    let mut labelled = Vec::from_iter(counts.iter().rev().map(|&count| f64::from(count)));
    labelled.dedup_by(|count, before| *before / *count < (most / fewest).powf(0.11));
    let mut chart = ChartBuilder::on(area)
        .caption(panel.title, ("sans-serif", 20))
        .margin(10)
        .x_label_area_size(44)
        .y_label_area_size(72)
        .build_cartesian_2d(
            (fewest / 1.15..most * 1.15).log_scale().with_key_points(labelled),
            (bottom..top).log_scale().with_key_points(round_numbers(bottom, top)),
        )?;
    chart
        .configure_mesh()
        .label_style(FONT)
        .bold_line_style(BLACK.mix(0.12))
        .x_label_formatter(&|threads| format!("{threads:.0}"))
        .x_desc("Threads")
        .y_label_formatter(&|&figure| match figure {
            ..1e3 => figure.to_string(),
            ..1e6 => format!("{}k", figure / 1e3),
            _ => format!("{}M", figure / 1e6),
        })
        .y_desc(unit)
        .draw()?;
    // Ours last, so that it lies on top.
    for (name, colour) in colours().rev() {
        let points = || panel.points.iter().filter(|point| point.contender == name);
        let medians = points().map(|point| (f64::from(point.threads), point.median));
        chart
            .draw_series(LineSeries::new(medians, colour.filled().stroke_width(2)).point_size(3))?;
        chart.draw_series(points().filter(|point| point.lowest < point.highest).map(|point| {
            let ends = [point.lowest, point.highest].map(|y| (f64::from(point.threads), y));
            PathElement::new(ends, colour.stroke_width(2))
        }))?;
    }
    Ok(())
}

/// 1, 2 and 5 times the powers of ten in a range, or only those powers if the range is wide.
fn round_numbers(bottom: f64, top: f64) -> Vec<f64> {
    let digits: &[f64] = if top / bottom > 500.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
    let hundredths = (0..14).flat_map(|power| digits.iter().map(move |it| it * 10_f64.powi(power)));
    hundredths.map(|it| it / 100.0).filter(|it| (bottom..top).contains(it)).collect()
}
