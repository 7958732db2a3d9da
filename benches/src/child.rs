//! Runs a measurement in a process of its own, whose heap holds nothing from an earlier cache.

use std::env;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;

/// Runs one of this program's hidden commands, and reads the JSON that it prints.
pub fn run<T: DeserializeOwned>(command: &str, arguments: &[String]) -> Result<T> {
    let mut child = Command::new(env::current_exe()?);
    let output = child.arg(command).args(arguments).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the child failed: {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}
