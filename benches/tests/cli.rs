//! Runs the binary as a user would.

use std::fs::{self, File};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

/// At a capacity of 2, LRU never hits and the optimum hits half the time. At 3, both hit 75%.
const LOOP: &str = "a\nb\nc\na\nb\nc\na\nb\nc\na\nb\nc\n";

/// A working directory that holds `loop.txt`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap()).with("loop.txt", LOOP)
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), contents).unwrap();
        self
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cache-bench"));
        command.current_dir(&self.0).args(arguments.split(' '));
        command
    }

    fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    fn assert_fails(&self, arguments: &str, cause: &str) {
        let output = self.run(arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
        assert!(message.contains(cause), "{arguments}: {message}");
        assert!(output.stdout.is_empty(), "{output:?}");
    }
}

fn text(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn parsed(output: Output) -> Value {
    serde_json::from_str(&text(output)).unwrap()
}

fn keys(object: &Value) -> Vec<&String> {
    object.as_object().unwrap().keys().collect()
}

fn compressed_loop() -> Vec<u8> {
    zstd::encode_all(LOOP.as_bytes(), 1).unwrap()
}

#[test]
fn replay_reports_each_capacity() {
    let output = Folder::new().run("replay loop.txt --capacity 2,3 --only optimal,lru --json");
    let cell = |capacity, lru, optimal| {
        json!({
            "trace": "loop.txt", "requests": 12, "distinct_keys": 3, "capacity": capacity,
            "hit_percent": { "lru": lru, "optimal": optimal },
        })
    };
    let cells = json!([cell(2, 0.0, 50.0), cell(3, 75.0, 75.0)]);
    assert_eq!(parsed(output)["cells"], cells);
}

#[test]
fn replay_runs_every_cache_at_a_huge_capacity() {
    let output = Folder::new().run(&format!("replay loop.txt --capacity {} --json", u64::MAX));
    assert_eq!(
        parsed(output)["cells"][0]["hit_percent"],
        json!({ "ours": 75.0, "moka": 75.0, "quick_cache": 75.0, "lru": 75.0, "optimal": 75.0 }),
    );
}

#[test]
fn replay_prints_a_table_and_no_progress_into_a_pipe() {
    let output = Folder::new().run("replay loop.txt --capacity 2 --only optimal,lru");
    assert!(output.stderr.is_empty(), "{output:?}");
    let table = text(output).replace(' ', "");
    assert!(table.contains("|trace|requests|keys|capacity|lru|optimal|"));
    assert!(table.contains("|loop.txt|12|3|2|0.00|50.00|"));
}

#[test]
fn replay_reads_zstd_from_standard_input() {
    let folder = Folder::new().with("packed", compressed_loop());
    let packed = File::open(folder.0.path().join("packed")).unwrap();
    let mut command = folder.command("replay - loop.txt --capacity 3 --only lru --json");
    let report = parsed(command.stdin(packed).output().unwrap());
    for index in [0, 1] {
        assert_eq!(report["cells"][index]["hit_percent"]["lru"], 75.0);
    }
}

#[test]
fn replay_names_the_cause_of_a_failure() {
    let folder = Folder::new().with("blank.txt", "\r\n").with("cut.zst", &compressed_loop()[..12]);
    for (arguments, cause) in [
        ("missing.txt --capacity 2", "cannot read missing.txt: "),
        (". --capacity 2", "cannot read .: "),
        ("blank.txt --capacity 2", "blank.txt: the trace is empty"),
        ("cut.zst --capacity 2", "cut.zst: the zstd data is truncated"),
        ("- --capacity 2", "standard input: the trace is empty"),
        ("- - --capacity 2", "only once"),
        ("loop.txt --capacity 0", "invalid value '0'"),
        ("loop.txt --capacity 2 --only fifo", "invalid value 'fifo'"),
    ] {
        folder.assert_fails(&format!("replay {arguments}"), cause);
    }
}

#[test]
fn score_gives_the_mean_and_the_worst_gap() {
    let table = "trace\tcapacity\tother\tbest_peer\nloop\t3\tx\t70\npacked\t2\tx\t40\n";
    let folder =
        Folder::new().with("packed.txt.zst", compressed_loop()).with("reference.tsv", table);

    let report = parsed(folder.run("score . --only lru --json"));
    assert_eq!(report["best_peer_mean"], 55.0);
    assert_eq!(report["summary"]["lru"]["mean"], 37.5);
    let summary = "lru: mean 37.50, worst gap -40.00 (packed at 2)";
    assert!(text(folder.run("score . --only lru")).contains(summary));
}

#[test]
fn score_names_the_cause_of_a_failure() {
    Folder::new().assert_fails("score .", "reference.tsv");
    for (table, cause) in [
        ("trace\tcapacity\tbest_peer\n", "no cells"),
        ("trace\tcapacity\nloop\t2\n", "missing field `best_peer`"),
        ("trace\tcapacity\tbest_peer\nloop\t2\tNaN\n", "not a percentage"),
        ("trace\tcapacity\tbest_peer\ngone\t2\t50\n", "gone.txt.zst"),
    ] {
        let folder = Folder::new().with("cells.tsv", table);
        folder.assert_fails("score . --table cells.tsv", cause);
    }
}

#[test]
fn compare_adds_one_thread_and_takes_ratios_over_quick_cache() {
    let report = parsed(Folder::new().run(
        "compare --workload one-key --only quick_cache,papaya --threads 3 --rounds 2 --round-ms 1 --json",
    ));
    let rows = report["throughput"].as_array().unwrap();
    let threads: Vec<_> = rows.iter().map(|row| &row["threads"]).collect();
    assert_eq!(threads, [1, 3]);
    for row in rows {
        assert_eq!(row["caches"]["quick_cache"]["over_quick_cache"], 1.0);
        let papaya = &row["caches"]["papaya"];
        assert_eq!(papaya["hit_percent"], 100.0);
        assert_eq!(papaya["round_mops"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn compare_gives_ranges_over_runs_with_the_configured_cache_beside_the_plain_one() {
    let folder = Folder::new();
    let report = parsed(folder.run(
        "compare --workload inserts,inserts-configured,inserts-weighted --only ours,quick_cache --threads 1 --runs 3 --rounds 1 --round-ms 1 --plot a.svg --json",
    ));
    let svg = fs::read_to_string(folder.0.path().join("a.svg")).unwrap();
    for label in ["Inserts of new keys", "no settings", "TTL, statistics, listener", "weigher"] {
        assert_eq!(svg.matches(&format!("\n{label}\n")).count(), 1, "{label}: {svg}");
    }
    let rows = report["throughput"].as_array().unwrap();
    assert_eq!(rows.len(), 3);
    for ours in rows.iter().map(|row| &row["caches"]["ours"]) {
        let mut runs: Vec<f64> = serde_json::from_value(ours["run_mops"].clone()).unwrap();
        runs.sort_by(f64::total_cmp);
        assert_eq!(ours["mops"], runs[1]);
        assert_eq!(ours["run_over_quick_cache"].as_array().unwrap().len(), 3);
        assert!(svg.contains(&format!("\n{:.1}", runs[0])), "{runs:?}: {svg}");
        assert!(svg.contains(&format!("{:.1}\n", runs[2])), "{runs:?}: {svg}");
    }
}

#[test]
fn compare_leaves_out_a_cache_that_cannot_have_the_settings() {
    let report = parsed(Folder::new().run(
        "compare --workload load-hits --only ours,quick_cache,papaya --threads 1 --rounds 1 --round-ms 1 --json",
    ));
    assert_eq!(keys(&report["throughput"][0]["caches"]), ["ours", "quick_cache"]);
}

#[test]
fn instructions_says_what_it_lacks() {
    let folder = Folder::new();
    let output = folder.command("instructions").env("PATH", folder.0.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("valgrind"), "{output:?}");
    folder.assert_fails("instructions --call miss --only ttl", "no row");
}

#[test]
fn compare_sets_async_hits_and_statistics_beside_their_own_baselines() {
    let report = parsed(
        Folder::new()
            .run("compare --workload async-hits,stats --threads 1 --rounds 1 --round-ms 1 --json"),
    );
    let rows = report["pairs"].as_array().unwrap();
    let baselines: Vec<_> = rows.iter().map(|row| &row["baseline"]).collect();
    assert_eq!(baselines, ["moka::future", "ours without"]);
    for row in rows {
        let figure = |name: &str| row[name].as_f64().unwrap();
        assert!((figure("ratio") * figure("baseline_mops") / figure("mops") - 1.0).abs() < 1e-9);
    }
}

#[test]
fn compare_gives_both_caches_of_bytes_room_for_what_they_read() {
    let report = parsed(
        Folder::new()
            .run("compare --workload bytes-reads --threads 1 --rounds 1 --round-ms 1 --json"),
    );
    for side in ["hit_percent", "baseline_hit_percent"] {
        assert_eq!(report["pairs"][0][side], 100.0, "{side}");
    }
}

#[test]
fn compare_keeps_a_map_out_of_workloads_that_evict() {
    let table = text(Folder::new().run("compare --workload inserts --only papaya"));
    assert!(table.replace(' ', "").contains("|inserts|2|-|"), "{table}");
}

#[test]
fn compare_measures_the_memory_of_bounded_caches() {
    let report =
        parsed(Folder::new().run("compare --workload memory --memory-entries 4096 --only ours,quick_cache,moka,papaya --json"));
    let (plain, with_ttl) = (&report["memory"][0], &report["memory"][1]);
    assert_eq!(keys(&plain["caches"]), ["moka", "ours", "quick_cache"]);
    assert_eq!(keys(&with_ttl["caches"]), ["moka", "ours"]);
    assert_eq!(plain["inserts"], 3 * 4096);
    assert_eq!(plain["caches"]["moka"]["entries"], 4096);
    // No cache can hold a pair in less than its 16 bytes.
    assert!(plain["caches"]["moka"]["bytes_per_entry"].as_f64().unwrap() > 16.0);
}

#[test]
fn compare_times_inserts_in_the_caches_that_have_each_phase() {
    let report = parsed(Folder::new().run(
        "compare --workload latency --latency-entries 500 --rounds 1 --only ours,quick_cache,papaya --json",
    ));
    let rows = report["latency"].as_array().unwrap();
    let caches: Vec<_> = rows.iter().map(|row| keys(&row["caches"])).collect();
    assert_eq!(
        caches,
        [&["ours", "papaya", "quick_cache"][..], &["ours", "quick_cache"], &["ours"]]
    );
    for row in rows {
        let figures = ["p50_us", "p99_9_us", "max_us"];
        let figures = figures.map(|name| row["caches"]["ours"][name].as_f64().unwrap());
        assert!(figures.is_sorted() && figures[2] > 0.0, "{row}");
    }
}

#[test]
fn compare_fills_a_large_cache_with_the_keys_that_it_reads() {
    let report = parsed(Folder::new().run(
        "compare --workload large-reads,large-inserts --large-entries 50 --only ours --threads 1 --rounds 1 --round-ms 1 --json",
    ));
    assert_eq!(report["throughput"][0]["caches"]["ours"]["hit_percent"], 100.0);
    assert_eq!(report["throughput"][1]["workload"], "large-inserts");
}

#[test]
fn compare_plots_its_figures_beside_those_of_score() {
    let folder = Folder::new().with("reference.tsv", "trace\tcapacity\tbest_peer\nloop\t3\t70\n");
    let score = text(folder.run("score . --only lru --json")).replace("\"lru\"", "\"<lru>\"");
    let folder = folder.with("score.json", score);
    let report = parsed(folder.run(
        "compare --workload one-key --only ours --rounds 1 --round-ms 1 --threads 3,2 --plot a.svg --score score.json --json",
    ));
    let mops = report["throughput"][2]["caches"]["ours"]["mops"].as_f64().unwrap();
    let svg = fs::read_to_string(folder.0.path().join("a.svg")).unwrap();
    for label in ["million/s on 3 threads", &format!("{mops:.1}"), "&lt;lru&gt;", "75.0", "70.0"] {
        assert!(svg.contains(&format!("\n{label}\n")), "{label}: {svg}");
    }
}

#[test]
fn compare_refuses_a_plot_that_it_cannot_make() {
    let folder = Folder::new();
    for (arguments, cause) in [
        ("--plot a.png", "must end in .svg"),
        ("--plot missing/a.svg", "the plot to missing/a.svg"),
        ("--plot a.svg --workload latency", "draws none"),
        ("--plot a.svg --score gone.json", "cannot read gone.json"),
        ("--plot a.svg --score loop.txt", "score --json"),
        ("--score loop.txt", "--plot"),
    ] {
        folder.assert_fails(&format!("compare {arguments}"), cause);
    }
    assert!(!folder.0.path().join("a.svg").exists());
}

#[test]
fn compare_refuses_settings_that_measure_nothing() {
    for option in [
        "--threads",
        "--runs",
        "--rounds",
        "--round-ms",
        "--memory-entries",
        "--large-entries",
        "--latency-entries",
    ] {
        Folder::new().assert_fails(&format!("compare {option} 0"), option);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn fragmentation_measures_each_cache_and_exits_by_its_checks() {
    let output = Folder::new().run("lab fragmentation --budget 2MiB --only quick_cache --json");
    let report: Value = serde_json::from_slice(&output.stdout).expect("a report");
    let all_met = report["checks"].as_array().unwrap().iter().all(|check| check["met"] == true);
    assert_eq!(output.status.success(), all_met);

    let (ours, peer) = (&report["runs"][0], &report["runs"][1]);
    assert_eq!([&ours["name"], &peer["name"]], ["ours", "quick_cache"]);
    // The peer's budget counts just what fill does, and what it holds must be resident.
    let figure = |name: &str| peer[name].as_f64().unwrap();
    assert!((95.0..=100.0).contains(&figure("fill_100")), "{peer}");
    assert!(figure("peak_over_budget") > 1.0, "{peer}");
}

#[test]
fn soak_samples_resident_memory_in_every_scenario() {
    let output = Folder::new().run("soak --seconds 1 --seed 7 --json");
    assert!(output.status.success(), "{output:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let (scenarios, progress) = (report["scenarios"].as_array().unwrap(), output.stderr);
    assert!(!scenarios.is_empty());
    for scenario in scenarios {
        assert!(scenario["samples"][0]["resident_mib"].as_f64().unwrap() > 1.0);
        let line = format!("MiB  {}\n", scenario["name"].as_str().unwrap());
        assert!(String::from_utf8_lossy(&progress).contains(&line));
    }
    Folder::new().assert_fails("soak --seconds 0", "--seconds");
}
