//! Draws a report as a grid of bar charts, each with a scale of its own that starts at zero.
//!
//! A workload has one chart, with a group of bars for each of its settings. A bar is solid up to the
//! least of its runs, and pale from there to the most.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::entrant::{Entrant, Settings};
use super::memory::Expiry;
use super::report::Report;
use super::throughput::Range;
use super::{memory, throughput};
use crate::output;

const COLUMNS: usize = 3;
const PANEL_WIDTH: i32 = 330;
const MARGIN: i32 = 14;
/// For a panel's title and unit.
const HEADING_HEIGHT: i32 = 40;
const BAR_PITCH: i32 = 19;
const BAR_HEIGHT: i32 = 14;
const NAME_WIDTH: i32 = 104;
const FIGURE_WIDTH: i32 = 82;
const RANGE_OPACITY: f64 = 0.4;
const FONT: &str = "sans-serif";
const OURS: RGBColor = RGBColor(0, 114, 178);
const PEER: RGBColor = RGBColor(178, 184, 191);
const INK: RGBColor = RGBColor(31, 35, 40);
const FAINT_INK: RGBColor = RGBColor(95, 103, 112);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// What the plot needs of the JSON that `score` prints.
#[derive(Deserialize)]
pub struct Score {
    cells: Vec<IgnoredAny>,
    best_peer_mean: f64,
    summary: BTreeMap<String, Summary>,
}

#[derive(Deserialize)]
struct Summary {
    mean: f64,
}

impl Score {
    pub fn read(path: &Path) -> Result<Self> {
        let score: Self = serde_json::from_slice(&fs::read(path)?)
            .context("expected what `score --json` prints")?;
        for mean in score.summary.values().map(|cache| cache.mean).chain([score.best_peer_mean]) {
            ensure!((0.0..=100.0).contains(&mean), "a mean of {mean} is not a percentage");
        }
        Ok(score)
    }
}

struct Panel {
    title: &'static str,
    unit: String,
    lines: Vec<Line>,
}

enum Line {
    /// The settings of the bars below.
    Caption(&'static str),
    Bar(Bar),
}

struct Bar {
    name: String,
    range: Range,
}

/// Shows the rows that ran on `threads`, after the hit ratio and before memory, if there are those.
pub fn svg(report: &Report, threads: usize, score: Option<&Score>) -> Result<String> {
    let rows: Vec<_> = report.throughput.iter().filter(|row| row.threads == threads).collect();
    let workloads = rows.chunk_by(|a, b| a.workload.title() == b.workload.title());
    let footprints = report.memory.iter().filter(|row| row.expiry == Expiry::None);
    let panels: Vec<_> = (score.map(hit_ratio).into_iter())
        .chain(workloads.map(|rows| speed(rows, report)))
        .chain(footprints.map(footprint))
        .collect();

    let height = |panels: &[Panel]| {
        let most_lines = panels.iter().map(|panel| panel.lines.len()).max().unwrap_or(0);
        MARGIN + HEADING_HEIGHT + BAR_PITCH * most_lines as i32
    };
    let width = PANEL_WIDTH * panels.len().min(COLUMNS) as i32;
    let size = (width + MARGIN, panels.chunks(COLUMNS).map(height).sum::<i32>() + MARGIN);

    let mut svg = String::new();
    {
        let page =
            SVGBackend::with_string(&mut svg, (size.0 as u32, size.1 as u32)).into_drawing_area();
        page.fill(&WHITE)?;
        let mut top = MARGIN;
        for abreast in panels.chunks(COLUMNS) {
            for (panel, column) in abreast.iter().zip(0..) {
                panel.draw(&page, (MARGIN + column * PANEL_WIDTH, top))?;
            }
            top += height(abreast);
        }
        page.present()?;
    }
    Ok(svg)
}

fn hit_ratio(score: &Score) -> Panel {
    let caches = score.summary.iter().map(|(name, cache)| (name.as_str(), cache.mean));
    let bars = caches.chain([("best peer in each", score.best_peer_mean)]);
    let mut bars: Vec<_> = bars.map(|(name, value)| Bar::exact(name.to_owned(), value)).collect();
    bars.sort_by(|a, b| b.is_ours().cmp(&a.is_ours()).then(b.range.most.total_cmp(&a.range.most)));
    let unit = format!("percent, the mean of {} replays of traces", score.cells.len());
    Panel { title: "Hit ratio", unit, lines: bars.into_iter().map(Line::Bar).collect() }
}

/// One workload, under the settings of each of `rows`.
fn speed(rows: &[&throughput::Row], report: &Report) -> Panel {
    let mut lines = Vec::new();
    for row in rows {
        let settings = row.workload.settings();
        if rows.len() > 1 || !matches!(settings, Settings::Plain | Settings::Strings) {
            lines.push(Line::Caption(settings.caption()));
        }
        lines.extend(row.caches.iter().filter_map(|(entrant, own)| {
            let caveat = match settings {
                _ if !entrant.is_bounded() => " (a map)",
                Settings::Ttl if !entrant.has_expiry() => "*",
                _ => "",
            };
            let name = output::name(entrant) + caveat;
            Some(Line::Bar(Bar { name, range: Range::of(&own.run_mops)? }))
        }));
    }
    let throughput::Row { workload, threads, .. } = *rows[0];
    let plural = if threads == 1 { "" } else { "s" };
    let mut unit = format!("million/s on {threads} thread{plural}");
    if workload.is_large() {
        unit += &format!(", {} entries", indicatif::HumanCount(report.large_entries.into()));
    } else if report.runs > 1 {
        unit += &format!(", over {} runs", report.runs);
    }
    Panel { title: workload.title(), unit, lines }
}

fn footprint(row: &memory::Row) -> Panel {
    let bars = (row.caches.iter())
        .map(|(entrant, own)| Line::Bar(Bar::exact(output::name(entrant), own.bytes_per_entry)));
    let unit = "resident bytes a u64 pair; less is better".to_owned();
    Panel { title: "Memory", unit, lines: bars.collect() }
}

impl Bar {
    fn exact(name: String, value: f64) -> Self {
        Self { name, range: Range { least: value, most: value } }
    }

    fn is_ours(&self) -> bool {
        self.name == output::name(&Entrant::Ours)
    }
}

impl Panel {
    fn draw(&self, page: &Area<'_>, (left, top): (i32, i32)) -> Result<()> {
        let text = |size, weight, colour| {
            let font = (FONT, size, weight).into_font();
            font.color(colour).pos(Pos::new(HPos::Left, VPos::Center))
        };
        page.draw_text(self.title, &text(18, FontStyle::Bold, &INK), (left, top + 8))?;
        page.draw_text(&self.unit, &text(14, FontStyle::Normal, &FAINT_INK), (left, top + 26))?;

        let ends = self.lines.iter().filter_map(|line| match line {
            Line::Caption(_) => None,
            Line::Bar(bar) => Some(bar.range.most),
        });
        let longest = ends.fold(f64::MIN_POSITIVE, f64::max);
        let room = f64::from(PANEL_WIDTH - MARGIN - NAME_WIDTH - FIGURE_WIDTH);
        let start = left + NAME_WIDTH;
        let end = |value: f64| start + (value / longest * room).round().max(1.0) as i32;
        for (line, index) in self.lines.iter().zip(0..) {
            let above = top + HEADING_HEIGHT + index * BAR_PITCH;
            let (middle, below) = (above + BAR_HEIGHT / 2, above + BAR_HEIGHT);
            let bar = match line {
                Line::Bar(bar) => bar,
                Line::Caption(caption) => {
                    let style = text(14, FontStyle::Italic, &FAINT_INK);
                    page.draw_text(caption, &style, (left, middle))?;
                    continue;
                }
            };
            let (colour, weight) =
                if bar.is_ours() { (OURS, FontStyle::Bold) } else { (PEER, FontStyle::Normal) };
            let (least, most) = (end(bar.range.least), end(bar.range.most));
            page.draw(&Rectangle::new([(start, above), (least, below)], colour.filled()))?;
            if least < most {
                let pale = colour.mix(RANGE_OPACITY).filled();
                page.draw(&Rectangle::new([(least, above), (most, below)], pale))?;
            }
            let style = text(14, weight, &INK);
            page.draw_text(&bar.name, &style, (left, middle))?;
            page.draw_text(&bar.range.text(1), &style, (most + 5, middle))?;
        }
        Ok(())
    }
}
