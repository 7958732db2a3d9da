//! The settings of write-behind.

use std::time::Duration;

use cache_core::ConfigError;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) flush_size: usize,
    pub(crate) flush_after: Duration,
    pub(crate) queue: usize,
    pub(crate) queue_timeout: Option<Duration>,
    /// With a number, a batch is given up by count. Without, only a bad row is.
    pub(crate) retries: Option<u32>,
    pub(crate) first_backoff: Duration,
    pub(crate) max_backoff: Duration,
    pub(crate) drop_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            flush_size: 500,
            flush_after: Duration::from_secs(1),
            queue: 10_000,
            queue_timeout: None,
            retries: None,
            first_backoff: Duration::from_millis(100),
            max_backoff: Duration::from_secs(5),
            drop_timeout: Duration::from_secs(5),
        }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let faults = [
            (self.flush_size == 0, "flush_size", "must be at least one"),
            (self.queue == 0, "write_queue", "must be at least one"),
            (self.flush_after.is_zero(), "flush_after", "must be longer than zero"),
            (self.drop_timeout.is_zero(), "drop_timeout", "must be longer than zero"),
            (self.first_backoff.is_zero(), "write_backoff", "must be longer than zero"),
            (
                self.first_backoff > self.max_backoff,
                "write_backoff",
                "must not start above its maximum",
            ),
        ];
        let fault = faults.into_iter().find(|&(at_fault, ..)| at_fault);
        fault.map_or(Ok(()), |(_, setting, problem)| Err(ConfigError::new(setting, problem)))
    }
}
