//! Sizing a cache from an access log, as a user would.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

/// A working directory that holds `loop.txt`: four laps of 30 keys.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap()).with_loop("loop.txt", 30)
    }

    fn with_loop(self, name: &str, keys: usize) -> Self {
        let trace: String = (0..4 * keys).map(|step| format!("{}\n", step % keys)).collect();
        fs::write(self.0.path().join(name), trace).unwrap();
        self
    }

    fn replay(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cache-bench"));
        command.current_dir(&self.0).arg("replay").args(arguments).output().unwrap()
    }

    fn plot(&self, arguments: &[&str]) -> String {
        let output = self.replay(&[arguments, &["--plot", "out.svg"]].concat());
        assert!(output.status.success(), "{output:?}");
        assert!(output.stdout.starts_with(b"Hit ratio"), "the table is printed too: {output:?}");
        fs::read_to_string(self.0.path().join("out.svg")).unwrap()
    }
}

fn has_label(svg: &str, label: &str) -> bool {
    svg.lines().any(|line| line == label)
}

/// The points of the curve that is drawn last.
fn last_curve(svg: &str) -> Vec<(i32, i32)> {
    let points = svg.rsplit("points=\"").next().unwrap().split('"').next().unwrap();
    let pairs = points.split_whitespace().map(|point| point.split_once(',').unwrap());
    pairs.map(|(x, y)| (x.parse().unwrap(), y.parse().unwrap())).collect()
}

#[test]
fn each_trace_gets_capacities_up_to_all_of_its_keys() {
    let folder = Folder::new().with_loop("short.txt", 2);
    let output = folder.replay(&["loop.txt", "short.txt", "--only", "lru", "--json"]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let cells = report["cells"].as_array().unwrap();
    let capacities: Vec<_> = cells.iter().map(|cell| &cell["capacity"]).collect();
    assert_eq!(capacities, [1, 2, 5, 10, 20, 50, 1, 2]);
    assert_eq!(cells[5]["hit_percent"]["lru"], 75.0);
}

#[test]
fn a_plot_names_its_traces_caches_and_capacities() {
    let folder = Folder::new().with_loop("short.txt", 2);
    let svg = folder.plot(&["loop.txt", "short.txt", "--only", "ours,optimal"]);
    for label in ["loop.txt", "short.txt", "ours", "optimal", "5", "hit ratio in percent"] {
        assert!(has_label(&svg, label), "{label}: {svg}");
    }
    assert!(!has_label(&svg, "moka"));
}

#[test]
fn a_curve_follows_the_figures_whatever_the_order_of_capacities() {
    let svg = Folder::new().plot(&["loop.txt", "--only", "lru", "--capacity", "40,10,20"]);
    let [small, middle, large] = last_curve(&svg)[..] else { panic!("{svg}") };
    assert!(small.0 < middle.0 && (middle.0 - small.0).abs_diff(large.0 - middle.0) <= 1);
    assert!(small.1 == middle.1 && large.1 < middle.1, "LRU hits only once the loop fits");
}

#[test]
fn one_capacity_of_any_size_can_be_plotted() {
    for capacity in ["1", "7,7", &u64::MAX.to_string()] {
        let svg = Folder::new().plot(&["loop.txt", "--only", "lru", "--capacity", capacity]);
        assert!(svg.contains("<circle") && !svg.contains("NaN"), "{svg}");
    }
}

#[test]
#[cfg(unix)]
fn a_trace_name_stays_text() {
    let (odd, long) = ("<script>&\"'\u{1b}\n\u{ffff}é", "上".repeat(70));
    let folder = Folder::new().with_loop(odd, 2).with_loop(&long, 2);
    let svg = folder.plot(&[odd, &long, "--only", "lru"]);
    assert!(has_label(&svg, "&lt;script&gt;&amp;&quot;&apos;\u{fffd}\u{fffd}\u{fffd}é"), "{svg}");
    assert!(has_label(&svg, &format!("…{}", "上".repeat(64))), "{svg}");
}

#[test]
fn a_failure_names_its_cause_and_spoils_no_file() {
    let folder = Folder::new();
    let plot = folder.plot(&["loop.txt", "--only", "lru"]);
    for (arguments, cause) in [
        (["loop.txt", "--plot", "loop.txt"], "must end in .svg"),
        (["loop.txt", "--plot", "nowhere/out.svg"], "cannot write the plot to nowhere"),
        (["missing.txt", "--plot", "out.svg"], "cannot read missing.txt"),
    ] {
        let output = folder.replay(&arguments);
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
    assert_eq!(fs::read_to_string(folder.0.path().join("out.svg")).unwrap(), plot);
}
