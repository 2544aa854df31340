//! Draws counts over time.

use anyhow::Result;
use plotters::coord::combinators::BindKeyPoints;
use plotters::prelude::*;

use super::markup::{Html, element, text};
use crate::output::units::{instant, number};
use crate::replay::Timeline;

/// Okabe and Ito's colours, which colour-blind readers can tell apart, less the yellow.
pub const COLOURS: [RGBColor; 7] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
pub const GREY: RGBColor = RGBColor(90, 100, 112);

/// Distances between labels that read well on a clock, in seconds.
const TICKS: [u64; 13] = [1, 5, 10, 30, 60, 300, 600, 1_800, 3_600, 7_200, 10_800, 21_600, 43_200];
const DAY: u64 = 86_400;

pub struct Series<'a> {
    pub name: String,
    pub counts: &'a [u64],
    pub colour: RGBColor,
}

/// One of the sizes that a chart is drawn in. The style sheet shows the one that fits the screen.
struct Size {
    class: &'static str,
    pixels: (u32, u32),
    max_labels: u64,
    stroke: u32,
}

const SIZES: [Size; 2] = [
    Size { class: "wide", pixels: (1_000, 240), max_labels: 9, stroke: 2 },
    Size { class: "narrow", pixels: (460, 240), max_labels: 3, stroke: 1 },
];

pub fn over_time(timeline: &Timeline, all: &[Series<'_>]) -> Result<Html> {
    let mut parts = Vec::new();
    for size in &SIZES {
        parts.push(element(&format!("div class={}", size.class), [draw(timeline, all, size)?]));
    }
    let key = |series: &Series<'_>| {
        let RGBColor(red, green, blue) = series.colour;
        text(&format!("li style='border-color:rgb({red},{green},{blue})'"), &series.name)
    };
    parts.push(element("ul class=key", all.iter().map(key)));
    Ok(element("figure", parts))
}

fn draw(timeline: &Timeline, all: &[Series<'_>], size: &Size) -> Result<Html> {
    let second = |step: usize| timeline.time(step) / 1_000_000_000;
    let (start, end) = (second(0), second(timeline.steps));
    let least = (end - start).div_ceil(size.max_labels);
    let tick = TICKS.into_iter().find(|&tick| tick >= least).unwrap_or(least.next_multiple_of(DAY));
    let ticks = (start.next_multiple_of(tick)..=end).step_by(tick as usize).collect();
    let pattern = match tick {
        ..60 => "%T",
        DAY.. => "%F",
        _ if end - start > DAY => "%b %d %R",
        _ => "%R",
    };
    let most = all.iter().flat_map(|series| series.counts).fold(1, |most, &count| count.max(most));

    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, size.pixels).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(10)
            .margin_right(40)
            .x_label_area_size(28)
            .y_label_area_size(70)
            .build_cartesian_2d((start..end).with_key_points(ticks), 0..most + most.div_ceil(20))?;
        chart
            .configure_mesh()
            .y_labels(6)
            .max_light_lines(1)
            .light_line_style(TRANSPARENT)
            .bold_line_style(RGBColor(228, 231, 235))
            .axis_style(GREY)
            .label_style(("sans-serif", 16).into_font().color(&GREY))
            .x_label_formatter(&|&second| {
                instant(second * 1_000_000_000).strftime(pattern).to_string()
            })
            .y_label_formatter(&|&count| number(count))
            .draw()?;
        for series in all {
            // A count holds for its whole step.
            let level = |(step, &count)| [(second(step), count), (second(step + 1), count)];
            let points = series.counts.iter().enumerate().flat_map(level);
            chart.draw_series(LineSeries::new(points, series.colour.stroke_width(size.stroke)))?;
        }
        area.present()?;
    }
    Ok(Html::drawing(svg))
}
