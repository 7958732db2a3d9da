//! Draws a report as a grid: a row for each run, and a column, with one scale, for each curve.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::report::{self, Curve, Report};

const WIDTH: u32 = 900;
const ROW_HEIGHT: u32 = 104;
/// The strip above the grid, for the columns' names, and the one below, for the unit.
const STRIP_HEIGHT: u32 = 26;
/// The strip above each row, for the run's name.
const NAME_HEIGHT: u32 = 18;
const Y_LABEL_WIDTH: u32 = 44;
const FONT: &str = "sans-serif";
/// One a column, from Okabe and Ito's palette for colour-blind readers.
const COLOURS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115)];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub fn svg(report: &Report) -> Result<String> {
    let mut svg = String::new();
    let height = ROW_HEIGHT * u32::try_from(report.runs.len())? + 2 * STRIP_HEIGHT;
    draw(report, &SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area())?;
    Ok(svg)
}

fn draw(report: &Report, page: &Area<'_>) -> Result<()> {
    let curves = || report.runs.iter().flat_map(|run| &run.curves);
    let columns = report::columns(curves());
    let right = curves().flat_map(|(_, curve)| curve).map(|point| point.0).fold(1.0, f64::max);
    let top = |column: &str| {
        let points = curves().filter(|(name, _)| *name == column).flat_map(|(_, curve)| curve);
        points.map(|point| point.1).fold(1.0, f64::max)
    };
    let colour = |column: usize| COLOURS[column % COLOURS.len()];

    page.fill(&WHITE)?;
    let (header, rest) = page.split_vertically(STRIP_HEIGHT);
    let (grid, footer) = rest.split_vertically(rest.dim_in_pixel().1 - STRIP_HEIGHT);
    for (column, cell) in header.split_evenly((1, columns.len())).iter().enumerate() {
        let style = (FONT, 19, FontStyle::Bold).into_font().color(&colour(column));
        cell.draw_text(&report::heading(columns[column]), &style, (Y_LABEL_WIDTH as i32, 6))?;
    }
    footer.draw_text(report.x_axis, &(FONT, 16).into(), (WIDTH as i32 / 2 - 20, 4))?;

    for (run, row) in report.runs.iter().zip(grid.split_evenly((report.runs.len(), 1))) {
        let (label, row) = row.split_vertically(NAME_HEIGHT);
        label.draw_text(&run.name, &(FONT, 17).into(), (Y_LABEL_WIDTH as i32, 5))?;
        for (column, cell) in row.split_evenly((1, columns.len())).iter().enumerate() {
            if let Some((name, curve)) =
                run.curves.iter().find(|(name, _)| *name == columns[column])
            {
                draw_curve(cell, curve, (right, top(name)), colour(column))?;
            }
        }
    }
    Ok(page.present()?)
}

fn draw_curve(cell: &Area<'_>, curve: &Curve, limits: (f64, f64), colour: RGBColor) -> Result<()> {
    let mut chart = ChartBuilder::on(cell)
        .margin_top(6)
        .margin_right(14)
        .x_label_area_size(20)
        .y_label_area_size(Y_LABEL_WIDTH)
        .build_cartesian_2d(0.0..limits.0, 0.0..limits.1)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .axis_style(BLACK.mix(0.35))
        .label_style((FONT, 14))
        .x_labels(6)
        .y_labels(3)
        .x_label_formatter(&f64::to_string)
        .y_label_formatter(&f64::to_string)
        .draw()?;
    chart.draw_series(LineSeries::new(corners(curve), colour.stroke_width(2)))?;
    Ok(())
}

/// Leaves out the points inside level stretches, which keeps the file small.
fn corners(curve: &Curve) -> impl Iterator<Item = (f64, f64)> {
    let inner = curve.windows(3).filter(|three| three.iter().any(|point| point.1 != three[1].1));
    curve.first().into_iter().chain(inner.map(|three| &three[1])).chain(curve.last()).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::report::tests::report;

    #[test]
    fn a_plot_names_its_runs_and_curves() {
        let svg = svg(&report(true)).unwrap();
        for text in ["\noff\n", "\non\n", "\nbacklog\n", "\nseconds\n", "</svg>"] {
            assert!(svg.contains(text), "{text}: {svg}");
        }
    }

    #[test]
    fn only_points_inside_level_stretches_are_left_out() {
        let curve = (0..).map(f64::from).zip([0.0, 0.0, 0.0, 5.0, 0.0, 0.0, 0.0]).collect();
        let kept: Vec<_> = corners(&curve).map(|point| point.0).collect();
        assert_eq!(kept, [0.0, 2.0, 3.0, 4.0, 6.0]);
    }
}
