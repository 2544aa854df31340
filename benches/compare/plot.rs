//! The scaling table as an SVG.

use std::path::Path;

use plotters::prelude::*;

use crate::Result;
use crate::common::contenders::Library;
use crate::common::threads::cores;

/// From the Okabe-Ito palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; Library::ALL.len()] = [
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
];

const PANEL_WIDTH: u32 = 340;
const PANEL_HEIGHT: u32 = 320;
const LEGEND_WIDTH: u32 = 150;
const FONT: (&str, u32) = ("sans-serif", 16);

pub struct Panel {
    pub title: &'static str,
    /// Millions of checks a second, by thread count and then by library.
    pub rates: Vec<Vec<f64>>,
}

pub fn draw(path: &Path, thread_counts: &[usize], panels: &[Panel]) -> Result {
    let width = PANEL_WIDTH * panels.len() as u32;
    let root = SVGBackend::new(path, (width + LEGEND_WIDTH, PANEL_HEIGHT)).into_drawing_area();
    root.fill(&WHITE)?;
    let (charts, legend) = root.split_horizontally(width);
    for (panel, area) in panels.iter().zip(charts.split_evenly((1, panels.len()))) {
        let highest = panel.rates.iter().flatten().copied().fold(0.0, f64::max);
        // Thread counts double, so they are spaced evenly and named by their labels.
        let mut chart = ChartBuilder::on(&area)
            .caption(panel.title, ("sans-serif", 19))
            .margin(12)
            .x_label_area_size(42)
            .y_label_area_size(56)
            .build_cartesian_2d(0..thread_counts.len() - 1, 0.0..highest * 1.08)?;
        chart
            .configure_mesh()
            // With none, plotters looks for ever for an integer axis of no points.
            .max_light_lines(1)
            .label_style(FONT)
            .x_labels(thread_counts.len())
            .x_label_formatter(&|&index| thread_counts[index].to_string())
            .x_desc(format!("Threads on {} cores", cores()))
            .y_labels(6)
            .y_label_formatter(&|rate| format!("{rate:.0}"))
            .y_desc("Million checks a second")
            .draw()?;
        for (library, colour) in COLOURS.iter().enumerate() {
            let points = panel.rates.iter().map(|rates| rates[library]).enumerate();
            let style = colour.filled().stroke_width(2);
            chart.draw_series(LineSeries::new(points, style).point_size(3))?;
        }
    }
    for ((library, colour), y) in Library::ALL.iter().zip(COLOURS).zip((50..).step_by(24)) {
        let line = PathElement::new([(4, y + 6), (26, y + 6)], colour.stroke_width(3));
        legend.draw(&line)?;
        legend.draw(&Text::new(library.name(), (32, y), FONT))?;
    }
    Ok(root.present()?)
}
