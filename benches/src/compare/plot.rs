//! Draws a report as a grid of bar charts, each with a scale of its own that starts at zero.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::entrant::Entrant;
use super::memory::Expiry;
use super::report::Report;
use super::workload::Workload;
use super::{memory, throughput};
use crate::output;

const COLUMNS: usize = 3;
const PANEL_WIDTH: i32 = 300;
const MARGIN: i32 = 14;
/// For a panel's title and unit.
const HEADING_HEIGHT: i32 = 40;
const BAR_PITCH: i32 = 19;
const BAR_HEIGHT: i32 = 14;
const NAME_WIDTH: i32 = 104;
const FIGURE_WIDTH: i32 = 48;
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
    bars: Vec<Bar>,
}

struct Bar {
    name: String,
    value: f64,
}

/// Shows the rows that ran on `threads`, after the hit ratio and before memory, if there are those.
pub fn svg(report: &Report, threads: usize, score: Option<&Score>) -> Result<String> {
    let rows = report.throughput.iter().filter(|row| row.threads == threads);
    let footprints = report.memory.iter().filter(|row| row.expiry == Expiry::None);
    let panels: Vec<_> = (score.map(hit_ratio).into_iter())
        .chain(rows.map(|row| speed(row, report.large_entries)))
        .chain(footprints.map(footprint))
        .collect();

    let most_bars = panels.iter().map(|panel| panel.bars.len()).max().unwrap_or(0);
    let panel_height = MARGIN + HEADING_HEIGHT + BAR_PITCH * most_bars as i32;
    let (columns, lines) = (panels.len().min(COLUMNS), panels.len().div_ceil(COLUMNS));
    let size = (PANEL_WIDTH * columns as i32 + MARGIN, panel_height * lines as i32 + MARGIN);

    let mut svg = String::new();
    {
        let page =
            SVGBackend::with_string(&mut svg, (size.0 as u32, size.1 as u32)).into_drawing_area();
        page.fill(&WHITE)?;
        for (index, panel) in panels.iter().enumerate() {
            let (column, line) = ((index % COLUMNS) as i32, (index / COLUMNS) as i32);
            panel.draw(&page, (MARGIN + column * PANEL_WIDTH, MARGIN + line * panel_height))?;
        }
        page.present()?;
    }
    Ok(svg)
}

fn hit_ratio(score: &Score) -> Panel {
    let caches = score.summary.iter().map(|(name, cache)| (name.as_str(), cache.mean));
    let bars = caches.chain([("best peer in each", score.best_peer_mean)]);
    let mut bars: Vec<_> = bars.map(|(name, value)| Bar { name: name.to_owned(), value }).collect();
    bars.sort_by(|a, b| b.is_ours().cmp(&a.is_ours()).then(b.value.total_cmp(&a.value)));
    let unit = format!("percent, the mean of {} replays of traces", score.cells.len());
    Panel { title: "Hit ratio", unit, bars }
}

fn speed(row: &throughput::Row, large_entries: u32) -> Panel {
    let bar = |(&entrant, own): (&Entrant, &throughput::Throughput)| {
        let caveat = match row.workload {
            _ if !entrant.is_bounded() => " (a map)",
            Workload::ReadsTtl if !entrant.has_expiry() => "*",
            _ => "",
        };
        Bar { name: output::name(&entrant) + caveat, value: own.mops }
    };
    let plural = if row.threads == 1 { "" } else { "s" };
    let mut unit = format!("million/s on {} thread{plural}", row.threads);
    if row.workload.is_large() {
        unit += &format!(", {} entries", indicatif::HumanCount(large_entries.into()));
    } else if row.workload == Workload::ReadsTtl {
        unit += " (* has no expiry)";
    }
    Panel { title: row.workload.title(), unit, bars: row.caches.iter().map(bar).collect() }
}

fn footprint(row: &memory::Row) -> Panel {
    let bars = (row.caches.iter())
        .map(|(entrant, own)| Bar { name: output::name(entrant), value: own.bytes_per_entry });
    let unit = "resident bytes a u64 pair; less is better".to_owned();
    Panel { title: "Memory", unit, bars: bars.collect() }
}

impl Bar {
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

        let longest = self.bars.iter().map(|bar| bar.value).fold(f64::MIN_POSITIVE, f64::max);
        let room = f64::from(PANEL_WIDTH - MARGIN - NAME_WIDTH - FIGURE_WIDTH);
        for (bar, line) in self.bars.iter().zip(0..) {
            let (colour, weight) =
                if bar.is_ours() { (OURS, FontStyle::Bold) } else { (PEER, FontStyle::Normal) };
            let (start, above) = (left + NAME_WIDTH, top + HEADING_HEIGHT + line * BAR_PITCH);
            let end = start + (bar.value / longest * room).round().max(1.0) as i32;
            page.draw(&Rectangle::new(
                [(start, above), (end, above + BAR_HEIGHT)],
                colour.filled(),
            ))?;
            let (style, middle) = (text(14, weight, &INK), above + BAR_HEIGHT / 2);
            page.draw_text(&bar.name, &style, (left, middle))?;
            page.draw_text(&format!("{:.1}", bar.value), &style, (end + 5, middle))?;
        }
        Ok(())
    }
}
