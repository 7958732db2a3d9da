//! Carries the cache over a restart.

use std::path::Path;
use std::time::Duration;

use cache_std::{Cache, SnapshotError, SnapshotOptions};
use tokio::task::spawn_blocking;

use crate::Error;
use crate::database::Product;

/// Raise the version when `Product` changes.
const OPTIONS: SnapshotOptions =
    SnapshotOptions::new().version(1).max_age(Duration::from_secs(5 * 60));

/// A snapshot that cannot be used is no reason not to start.
pub async fn restore(products: &Cache<u32, Product>, path: &Path) -> Result<(), Error> {
    let (products, file) = (products.clone(), path.to_owned());
    match spawn_blocking(move || products.restore_with(file, &OPTIONS)).await? {
        Ok(report) => {
            eprintln!("restored {} products", report.restored);
            // After a crash, it would bring back the prices that this process has invalidated.
            std::fs::remove_file(path)?;
        }
        Err(SnapshotError::Missing(_)) => {}
        Err(error) => eprintln!("cannot restore the cache: {error}"),
    }
    Ok(())
}

pub async fn save(products: &Cache<u32, Product>, path: &Path) -> Result<(), Error> {
    let (products, file) = (products.clone(), path.to_owned());
    let report = spawn_blocking(move || products.save_with(file, &OPTIONS)).await?;
    eprintln!("saved {} products", report.map_err(|error| error.to_string())?.saved);
    Ok(())
}

/// Ends at Ctrl-C, or at the SIGTERM of a service manager. It listens from this call on.
#[cfg(unix)]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Ends at Ctrl-C.
#[cfg(not(unix))]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}
