//! This process's memory, as the kernel counts it, without its code. The kernel can map that 2 MiB at a time
//! as it first runs, which would pass for the growth of a small cache.

use std::fs;

use anyhow::{Context, Result};

pub struct Resident {
    pub bytes: f64,
    /// The high-water mark, which also covers the moments between samples.
    pub peak_bytes: f64,
}

impl Resident {
    pub fn now() -> Result<Self> {
        let status = fs::read_to_string("/proc/self/status")
            .context("cannot read /proc/self/status: this scenario needs Linux")?;
        let field = |name: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            let kib = line.and_then(|line| line.strip_suffix("kB")?.trim().parse::<f64>().ok());
            kib.map(|kib| kib * 1024.0).with_context(|| format!("/proc/self/status has no {name}"))
        };
        let code = field("RssFile:")?;
        Ok(Self { bytes: field("VmRSS:")? - code, peak_bytes: field("VmHWM:")? - code })
    }
}
