//! What a Prometheus server would scrape.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use cache_std::{Builder, Cache, ManualClock};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use test_support::{SECOND, eventually};

static PROMETHEUS: LazyLock<PrometheusHandle> =
    LazyLock::new(|| PrometheusBuilder::new().install_recorder().unwrap());

fn named(name: &str) -> Builder<u64, u64> {
    LazyLock::force(&PROMETHEUS);
    Cache::builder().max_weight(10, |_, weight| *weight).name(name).record_stats()
}

struct Sample {
    metric: String,
    labels: BTreeMap<String, String>,
    value: f64,
}

/// Parses a line of the text format, and panics at anything that Prometheus would reject.
fn parse(line: &str) -> Sample {
    let (metric, mut rest) = line.split_once('{').expect(line);
    let mut labels = BTreeMap::new();
    loop {
        let (label, quoted) = rest.split_once("=\"").expect(line);
        let (mut chars, mut text) = (quoted.chars(), String::new());
        loop {
            text.push(match chars.next().expect(line) {
                '"' => break,
                '\\' => match chars.next() {
                    Some('n') => '\n',
                    escaped => escaped.filter(|escaped| "\\\"".contains(*escaped)).expect(line),
                },
                plain => plain,
            });
        }
        assert!(is_snake_case(metric) && is_snake_case(label), "{line}");
        assert_eq!(labels.insert(label.to_owned(), text), None, "{line}");
        if let Some(value) = chars.as_str().strip_prefix("} ") {
            return Sample { metric: metric.to_owned(), labels, value: value.parse().expect(line) };
        }
        rest = chars.as_str().strip_prefix(',').expect(line);
    }
}

fn is_snake_case(name: &str) -> bool {
    name.split('_').all(|word| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase()))
}

fn scrape() -> Vec<Sample> {
    let page = PROMETHEUS.render();
    page.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(parse).collect()
}

/// One cache's values, by metric and any cause.
fn values(cache: &str) -> BTreeMap<String, f64> {
    let own = scrape().into_iter().filter(|sample| sample.labels["cache"] == cache);
    own.map(|Sample { metric, labels, value }| match labels.get("cause") {
        Some(cause) => (format!("{metric} {cause}"), value),
        None => (metric, value),
    })
    .collect()
}

#[test]
fn every_figure_is_exported_and_reporting_twice_adds_nothing() {
    let clock = ManualClock::new();
    let cache = named("figures").clock(clock.clone()).build().unwrap();
    let slow_failure = || {
        clock.advance(2 * SECOND);
        Err(())
    };
    cache.get_or_load(&1, slow_failure).unwrap_err();
    cache.get_or_insert_with(&1, || 1);
    (0..5).for_each(|_| _ = (cache.insert(1, 7), cache.get(&1), cache.insert(2, 11)));
    cache.get(&2);
    cache.report_metrics();
    cache.report_metrics();

    let values = values("figures");
    for (metric, expected) in [
        ("cache_hits_total", 5),
        ("cache_misses_total", 3),
        ("cache_loads_total", 2),
        ("cache_load_failures_total", 1),
        ("cache_coalesced_waits_total", 0),
        ("cache_refreshes_total", 0),
        ("cache_refresh_failures_total", 0),
        ("cache_refused_inserts_total", 5),
        ("cache_removals_total replaced", 5),
        ("cache_removals_total evicted", 0),
        ("cache_removals_total expired", 0),
        ("cache_removals_total explicit", 0),
        ("cache_entries", 1),
        ("cache_weight", 7),
        ("cache_capacity", 10),
        ("cache_memory_bytes", cache.memory().total_bytes()),
        ("cache_load_duration_seconds_count", 2),
        ("cache_load_duration_seconds_sum", 2),
        ("cache_load_duration_max_seconds", 2),
        ("cache_wait_duration_seconds_count", 2),
        ("cache_wait_duration_max_seconds", 2),
    ] {
        assert_eq!(values.get(metric), Some(&(expected as f64)), "{metric}");
    }
}

#[test]
fn names_follow_the_rules_of_prometheus() {
    let cache = named("rules").build().unwrap();
    cache.get_or_insert_with(&1, || 1);
    cache.report_metrics();

    let page = PROMETHEUS.render();
    let types = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let types: Vec<_> = types.collect();
    assert!(types.len() >= 16, "{page}");
    for (metric, kind) in types {
        assert!(metric.starts_with("cache_") && is_snake_case(metric), "{metric}");
        assert!(page.contains(&format!("# HELP {metric} ")), "{metric}");
        assert_eq!(metric.ends_with("_total"), kind == "counter", "{metric}");
        assert_eq!(metric.ends_with("_seconds"), metric.contains("duration"), "{metric}");
        assert!(!["_count", "_sum", "_bucket"].iter().any(|end| metric.ends_with(end)), "{metric}");
    }
}

#[test]
fn a_name_with_quotes_backslashes_and_newlines_stays_text() {
    let exact = ["say \"hi\"", r"C:\temp\", "two\nlines", "a\",b=\"c\"} 1\nforged{x=\"", "ü €", ""];
    for name in exact {
        named(name).build().unwrap().report_metrics();
        assert_eq!(values(name).get("cache_entries"), Some(&0.0), "{name:?}");
    }
    // The exporter takes these backslashes for escapes and loses some, so only the shape is checked.
    for name in ["lossy\\\"} 1", "lossy\\\\\",b=\"", "lossy\\\nforged 1"] {
        named(name).build().unwrap().report_metrics();
    }
    let samples = scrape();
    let lossy = samples.iter().filter(|sample| sample.labels["cache"].starts_with("lossy"));
    assert_eq!(lossy.filter(|sample| sample.metric == "cache_entries").count(), 3);
    for Sample { metric, labels, .. } in samples {
        let known =
            |label: &String| ["cache", "cause", "quantile", "scale"].contains(&label.as_str());
        assert!(metric.starts_with("cache_") && labels.keys().all(known), "{metric} {labels:?}");
    }
}

#[test]
fn the_maintenance_thread_reports_by_itself() {
    let cache = named("idle").maintenance_interval(Duration::from_millis(1)).build().unwrap();
    cache.insert(1, 3);
    eventually(|| values("idle").get("cache_weight") == Some(&3.0));
}

#[test]
fn a_cache_without_statistics_exports_nothing() {
    LazyLock::force(&PROMETHEUS);
    let cache = Cache::<u8, u8>::builder().max_entries(10).name("silent").build().unwrap();
    cache.get_or_insert_with(&1, || 1);
    cache.report_metrics();
    assert_eq!(values("silent"), BTreeMap::new());
}

#[test]
fn the_curve_is_exported_by_scale_once_it_is_known() {
    let cache = named("curve").record_curve().build().unwrap();
    let curve = || {
        cache.report_metrics();
        let own = scrape().into_iter().filter(|sample| sample.labels["cache"] == "curve");
        let points = own.filter(|sample| sample.metric == "cache_estimated_hit_ratio");
        BTreeMap::from_iter(points.map(|sample| (sample.labels["scale"].clone(), sample.value)))
    };
    assert!(curve()["2"].is_nan());

    (0..2_100).for_each(|request| _ = cache.get_or_insert_with(&(request % 15), || 1));

    let curve = curve();
    assert_eq!(Vec::from_iter(curve.keys()), ["0.25", "0.5", "1", "2", "4", "8"]);
    assert!(curve["1"] < 0.7 && curve["2"] > 0.95, "{curve:?}");
}
