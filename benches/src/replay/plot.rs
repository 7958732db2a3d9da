//! Draws hit ratio against capacity: a chart for each trace, and a line for each cache.

use anyhow::Result;
use indicatif::HumanCount;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::policy::Policy;
use super::{Cell, Report};
use crate::output;

const WIDTH: u32 = 760;
const CHART_HEIGHT: u32 = 400;
/// The strip above a chart, for the trace's name and the legend.
const HEADING_HEIGHT: u32 = 56;
const Y_LABEL_WIDTH: u32 = 60;
/// An item of the legend takes this much beside its letters.
const LEGEND_GAP: i32 = 48;
const LETTER_WIDTH: i32 = 9;
/// A longer name loses its start, since paths differ at their ends.
const LONGEST_NAME: usize = 64;
/// The axis runs this factor past the outer capacities, so that even a single one has a range.
const X_MARGIN: f64 = 1.1;
const FONT: &str = "sans-serif";

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub fn svg(report: &Report) -> Result<String> {
    let traces: Vec<_> = report.cells.chunk_by(|a, b| a.trace == b.trace).collect();
    let size = (WIDTH, CHART_HEIGHT * u32::try_from(traces.len())?);
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        for (cells, area) in traces.iter().zip(page.split_evenly((traces.len(), 1))) {
            let (heading, chart) = area.split_vertically(HEADING_HEIGHT);
            draw_heading(&heading, &cells[0])?;
            draw_chart(&chart, cells)?;
        }
        page.present()?;
    }
    Ok(svg)
}

fn draw_heading(area: &Area<'_>, cell: &Cell) -> Result<()> {
    let left = Y_LABEL_WIDTH as i32;
    area.draw_text(&title(&cell.trace), &(FONT, 20, FontStyle::Bold).into(), (left, 12))?;
    let mut x = left;
    for &policy in cell.ratios.hit_percent.keys() {
        area.draw(&PathElement::new([(x, 44), (x + 22, 44)], stroke(policy)))?;
        area.draw_text(&output::name(&policy), &(FONT, 16).into(), (x + 28, 38))?;
        x += LEGEND_GAP + LETTER_WIDTH * output::name(&policy).len() as i32;
    }
    Ok(())
}

fn draw_chart(area: &Area<'_>, cells: &[Cell]) -> Result<()> {
    let mut cells: Vec<_> = cells.iter().collect();
    cells.sort_by_key(|cell| cell.capacity);
    let x = |cell: &Cell| cell.capacity.get() as f64;
    let capacities = x(cells[0]) / X_MARGIN..x(cells[cells.len() - 1]) * X_MARGIN;
    let best =
        cells.iter().flat_map(|cell| cell.ratios.hit_percent.values()).fold(0.0, |a, &b| b.max(a));
    let top = ((best / 10.0).floor() * 10.0 + 10.0).min(100.0);

    let axis = capacities.log_scale().with_key_points(labelled(&cells));
    let mut chart = ChartBuilder::on(area)
        .margin_top(8)
        .margin_right(36)
        .x_label_area_size(48)
        .y_label_area_size(Y_LABEL_WIDTH)
        .build_cartesian_2d(axis, 0.0..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .axis_style(BLACK.mix(0.35))
        .label_style((FONT, 15))
        .x_desc(match cells[0].ratios.byte_hit_percent {
            Some(_) => "capacity by weight (log scale)",
            None => "capacity in entries (log scale)",
        })
        .y_desc("hit ratio in percent")
        .x_label_formatter(&|&capacity| HumanCount(capacity as u64).to_string())
        .y_label_formatter(&f64::to_string)
        .draw()?;
    // Ours comes first, and is to lie on top.
    for &policy in cells[0].ratios.hit_percent.keys().rev() {
        let points = cells.iter().map(|cell| (x(cell), cell.ratios.hit_percent[&policy]));
        chart.draw_series(LineSeries::new(points, stroke(policy).filled()).point_size(2))?;
    }
    Ok(())
}

/// The capacities that were run, without those whose labels would overlap.
fn labelled(ascending: &[&Cell]) -> Vec<f64> {
    const MOST_LABELS: f64 = 12.0;
    let mut capacities: Vec<_> = ascending.iter().map(|cell| cell.capacity.get() as f64).collect();
    let least_ratio = (capacities[capacities.len() - 1] / capacities[0]).powf(1.0 / MOST_LABELS);
    capacities.dedup_by(|next, kept| *next <= *kept * least_ratio);
    capacities
}

/// The backend escapes markup, but XML has no way at all to hold most control characters.
fn title(name: &str) -> String {
    let is_text = |c: char| !c.is_control() && !matches!(c, '\u{fffe}' | '\u{ffff}');
    let cut = name.chars().count().saturating_sub(LONGEST_NAME);
    let kept = name.chars().skip(cut).map(|c| if is_text(c) { c } else { '\u{fffd}' });
    (cut > 0).then_some('…').into_iter().chain(kept).collect()
}

/// From Okabe and Ito's palette for colour-blind readers.
fn stroke(policy: Policy) -> ShapeStyle {
    match policy {
        Policy::Ours => RGBColor(0, 114, 178).stroke_width(3),
        Policy::OursNoCost => RGBColor(86, 180, 233).stroke_width(2),
        Policy::Gdsf => RGBColor(213, 94, 0).stroke_width(2),
        Policy::Moka => RGBColor(230, 159, 0).stroke_width(2),
        Policy::QuickCache => RGBColor(0, 158, 115).stroke_width(2),
        Policy::Lru => RGBColor(204, 121, 167).stroke_width(2),
        Policy::Optimal => RGBColor(130, 130, 130).stroke_width(1),
    }
}
