//! The mistakes that `lab` refuses before it runs a scenario.

use std::process::Command;

use tempfile::TempDir;

fn assert_fails(arguments: &str, cause: &str) {
    let folder = TempDir::new().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_cache-bench"));
    let output = command.current_dir(&folder).args(arguments.split(' ')).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    assert!(message.contains(cause), "{arguments}: {message}");
    assert!(output.stdout.is_empty(), "{output:?}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0, "a file was left behind");
}

#[test]
fn a_scenario_is_required() {
    assert_fails("lab", "<SCENARIO>");
}

#[test]
fn an_unknown_scenario_is_answered_with_the_known_ones() {
    assert_fails("lab flood", "stampede, avalanche, penetration, outage, scan, stale-set");
}

#[test]
fn a_budget_must_be_a_workable_size_and_belongs_to_fragmentation() {
    assert_fails("lab fragmentation --budget 256", "must be from 2.0 MiB");
    assert_fails("lab fragmentation --budget lots", "invalid value 'lots'");
    assert_fails("lab scan --budget 16MiB", "options of the fragmentation scenario");
}

#[test]
fn closures_belong_to_the_scenarios_of_loads() {
    assert_fails("lab write-behind --calls closures", "from stampede to stale-set");
}

#[test]
fn a_plot_must_be_named_as_svg() {
    assert_fails("lab scan --plot scan.png", "must end in .svg");
}

#[test]
fn a_plot_that_cannot_be_written_is_named() {
    assert_fails("lab scan --json --plot missing/scan.svg", "the plot to missing/scan.svg");
}

#[cfg(not(feature = "redis"))]
#[test]
fn the_fleet_names_its_feature() {
    assert_fails("lab fleet", "--features redis");
}
