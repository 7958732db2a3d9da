//! What a scenario found. Nothing here knows of origins: a scenario names its own figures, which
//! become the table's columns, and its own curves, which become the plot's.

use std::fmt;

use anyhow::{Result, ensure};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::output;

pub struct Report {
    /// The load, and any way in which it was cut short.
    pub setup: String,
    /// The unit of the first coordinate of every curve.
    pub x_axis: &'static str,
    pub runs: Vec<Run>,
    pub checks: Vec<Check>,
}

/// One variant. Figures and curves are named in snake case, and keep their order.
#[derive(Serialize)]
pub struct Run {
    pub name: String,
    #[serde(flatten, serialize_with = "as_map")]
    figures: Vec<(&'static str, Figure)>,
    #[serde(serialize_with = "as_map")]
    pub curves: Vec<(&'static str, Curve)>,
    #[serde(skip)]
    is_headline: bool,
}

pub type Curve = Vec<(f64, f64)>;

#[derive(Serialize)]
#[serde(untagged)]
enum Figure {
    Count(usize),
    Measure(f64),
}

/// One part of the outcome.
#[derive(Serialize)]
pub struct Check {
    claim: String,
    /// The figures that decide it.
    found: String,
    pub met: bool,
}

impl Report {
    pub fn verdict(&self) -> Result<()> {
        let unmet = self.checks.iter().filter(|check| !check.met);
        let unmet: Vec<_> = unmet.map(|check| check.claim.as_str()).collect();
        ensure!(unmet.is_empty(), "the outcome is not met: {}", unmet.join("; "));
        Ok(())
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (name, figure) in
            self.runs.iter().filter(|run| run.is_headline).flat_map(|run| &run.figures)
        {
            map.serialize_entry(name, figure)?;
        }
        map.serialize_entry("setup", &self.setup)?;
        map.serialize_entry("x_axis", self.x_axis)?;
        map.serialize_entry("runs", &self.runs)?;
        map.serialize_entry("checks", &self.checks)?;
        map.end()
    }
}

impl Run {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), figures: Vec::new(), curves: Vec::new(), is_headline: false }
    }

    /// Repeats its figures at the top level of the JSON. Only one run of a report may.
    pub fn headline(self) -> Self {
        Self { is_headline: true, ..self }
    }

    pub fn count(mut self, name: &'static str, count: usize) -> Self {
        self.figures.push((name, Figure::Count(count)));
        self
    }

    pub fn measure(mut self, name: &'static str, value: f64) -> Self {
        self.figures.push((name, Figure::Measure(value)));
        self
    }

    pub fn curve(mut self, name: &'static str, points: Curve) -> Self {
        self.curves.push((name, points));
        self
    }
}

impl Check {
    pub fn new(claim: impl Into<String>, met: bool, found: String) -> Self {
        Self { claim: claim.into(), found, met }
    }
}

/// The names of `entries`, each once, in order of first use.
pub fn columns<'a, T: 'a>(
    entries: impl IntoIterator<Item = &'a (&'static str, T)>,
) -> Vec<&'static str> {
    let mut names = Vec::new();
    for (name, _) in entries {
        if !names.contains(name) {
            names.push(*name);
        }
    }
    names
}

pub fn heading(name: &str) -> String {
    name.replace('_', " ")
}

fn as_map<S: Serializer>(
    entries: &[(&'static str, impl Serialize)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(name, value)| (name, value)))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = columns(self.runs.iter().flat_map(|run| &run.figures));
        let mut table = output::table(["variant"].iter().chain(&columns).map(|name| heading(name)));
        for run in &self.runs {
            let cell = |column: &&str| match run.figures.iter().find(|(name, _)| name == column) {
                Some((_, Figure::Count(count))) => count.to_string(),
                Some((_, Figure::Measure(value))) => format!("{value:.2}"),
                None => String::new(),
            };
            table.add_row([run.name.clone()].into_iter().chain(columns.iter().map(cell)));
        }
        write!(f, "{}\n\n{table}\n", self.setup)?;
        self.checks.iter().try_for_each(|Check { claim, found, met }| {
            write!(f, "\n{:7}  {claim} ({found})", if *met { "met" } else { "NOT MET" })
        })
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    /// The positions of the checks that are not met.
    pub fn unmet(checks: impl IntoIterator<Item = Check>) -> Vec<usize> {
        checks.into_iter().enumerate().filter(|(_, check)| !check.met).map(|(at, _)| at).collect()
    }

    pub fn report(met: bool) -> Report {
        let runs = vec![
            Run::new("off").count("lost_writes", 7).curve("backlog", vec![(0.0, 1.0), (2.0, 9.0)]),
            Run::new("on").measure("lag_ms", 0.5).headline(),
        ];
        let checks = vec![
            Check::new("it runs", true, "2 runs".into()),
            Check::new("nothing is lost", met, "7 writes".into()),
        ];
        Report { setup: "A load.".into(), x_axis: "seconds", runs, checks }
    }

    #[test]
    fn one_unmet_check_fails_the_verdict() {
        assert!(report(true).verdict().is_ok());
        let error = report(false).verdict().unwrap_err();
        assert_eq!(error.to_string(), "the outcome is not met: nothing is lost");
        assert!(report(false).to_string().ends_with("NOT MET  nothing is lost (7 writes)"));
    }

    #[test]
    fn runs_may_have_different_figures() {
        let text = report(true).to_string();
        assert!(text.contains("| variant | lost writes | lag ms |"), "{text}");
        assert!(text.contains("| on      |             |   0.50 |"), "{text}");
        let curves = json!({"backlog": [[0.0, 1.0], [2.0, 9.0]]});
        let expected = json!({"name": "off", "lost_writes": 7, "curves": curves});
        assert_eq!(json!(report(true))["runs"][0], expected);
    }

    #[test]
    fn only_the_headline_run_has_figures_at_the_top_level() {
        let json = json!(report(true));
        assert_eq!((json.get("lag_ms"), json.get("lost_writes")), (Some(&json!(0.5)), None));
    }
}
