//! The results of `compare`, and their tables.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::entrant::{Entrant, Settings};
use super::throughput::{Range, Throughput};
use super::workload::{Scale, Workload};
use super::{latency, memory, pair, throughput};
use crate::output;

#[derive(Serialize)]
pub struct Report {
    pub caches: BTreeSet<Entrant>,
    pub runs: u16,
    pub rounds: u16,
    pub round_ms: u32,
    #[serde(flatten)]
    pub scale: Scale,
    pub large_entries: u32,
    pub throughput: Vec<throughput::Row>,
    pub pairs: Vec<pair::Row>,
    pub latency: Vec<latency::Row>,
    pub memory: Vec<memory::Row>,
}

impl Report {
    /// Rows of two labels, then a column for each cache, with a dash where it took no part.
    fn table<'a, T: 'a>(
        &self,
        labels: [&str; 2],
        rows: impl Iterator<Item = ([String; 2], &'a BTreeMap<Entrant, T>)>,
        cell: impl Fn(&T) -> String,
    ) -> comfy_table::Table {
        let names = self.caches.iter().map(output::name);
        let mut table = output::table(labels.map(String::from).into_iter().chain(names));
        for (labels, results) in rows {
            let results = self.caches.iter().map(|entrant| results.get(entrant));
            let cells = results.map(|result| result.map_or_else(|| "-".to_owned(), &cell));
            table.add_row(labels.into_iter().chain(cells));
        }
        table
    }

    fn throughput_section(&self) -> String {
        let rows = self.throughput.iter().map(|row| {
            let labels = [output::name(&row.workload), row.threads.to_string()];
            (labels, &row.caches)
        });
        let table = self.table(["workload", "threads"], rows, rate_and_ratio);
        let ranges = match self.runs {
            1 => String::new(),
            runs => format!(", from the least to the most of {runs} runs"),
        };
        let mut section = format!(
            "Millions of operations a second (and over quick_cache), medians of {} x {} ms{ranges}\n\n{table}",
            self.rounds, self.round_ms,
        );
        section += "\n\nEach has its default hasher, which for moka and papaya is std's SipHash.";
        let workloads = || self.throughput.iter().map(|row| row.workload);
        if workloads().any(|workload| workload == Workload::ReadsTtl) {
            section += "\nOnly ours and moka have expiry. The others run reads-ttl without it.";
        }
        if workloads().any(|one| matches!(one.settings(), Settings::Configured | Settings::Loading))
        {
            section +=
                "\nIn load-hits and the configured rows, quick_cache stores and checks an Instant.";
        }
        if workloads().any(Workload::is_large) {
            section += &format!("\nA large cache has {} entries.", self.large_entries);
        }
        section += if cfg!(feature = "more-peers") {
            "\nfoyer runs S3-FIFO, with 4 shards a core. tinyufo stores a key's hash, and no key."
        } else {
            "\nBuild with `--features more-peers` to add foyer-memory and TinyUFO."
        };
        section
    }

    fn pairs_section(&self) -> String {
        let mut table =
            output::table(["workload", "threads", "ours", "beside", "its rate"].map(String::from));
        for row in &self.pairs {
            table.add_row([
                output::name(&row.workload),
                row.threads.to_string(),
                format!("{:.1} ({:.2}x)", row.mops, row.ratio),
                row.baseline.to_owned(),
                format!("{:.1}", row.baseline_mops),
            ]);
        }
        format!("Millions of operations a second, on the keys of `reads` or `inserts`\n\n{table}")
    }

    fn latency_section(&self) -> String {
        let rows = self.latency.iter().map(|row| {
            let labels = [output::name(&row.phase), row.capacity.to_string()];
            (labels, &row.caches)
        });
        let table = self.table(["phase", "capacity"], rows, |latency| {
            format!("{:.1} / {:.0}", latency.p99_9_us, latency.max_us)
        });
        let rounds = self.rounds;
        format!(
            "An insert's p99.9 / maximum in microseconds, medians of {rounds} rounds\n\n{table}"
        )
    }

    fn memory_section(&self) -> String {
        let rows = self.memory.iter().map(|row| {
            let labels = [output::name(&row.expiry), row.capacity.to_string()];
            (labels, &row.caches)
        });
        let table = self.table(["expiry", "capacity"], rows, |footprint| {
            format!("{:.1}", footprint.bytes_per_entry)
        });
        format!("Resident bytes an entry, for u64 pairs after churn\n\n{table}")
    }
}

fn rate_and_ratio(throughput: &Throughput) -> String {
    let rate = Range::of(&throughput.run_mops).map(|range| range.text(1)).unwrap_or_default();
    match Range::of(&throughput.run_over_quick_cache) {
        Some(ratio) => format!("{rate} ({}x)", ratio.text(2)),
        None => rate,
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sections = Vec::new();
        if !self.throughput.is_empty() {
            sections.push(self.throughput_section());
        }
        if !self.pairs.is_empty() {
            sections.push(self.pairs_section());
        }
        if !self.latency.is_empty() {
            sections.push(self.latency_section());
        }
        if !self.memory.is_empty() {
            sections.push(self.memory_section());
        }
        f.write_str(&sections.join("\n\n"))
    }
}
