//! The settings of write-behind.

use std::time::Duration;

use cache_core::ConfigError;

use crate::error::{at_least_one, not_zero};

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
        at_least_one("flush_size", self.flush_size)?;
        at_least_one("write_queue", self.queue)?;
        not_zero("flush_after", Some(self.flush_after))?;
        not_zero("drop_timeout", Some(self.drop_timeout))?;
        not_zero("write_backoff", Some(self.first_backoff))?;
        if self.first_backoff > self.max_backoff {
            return Err(ConfigError::new("write_backoff", "must not start above its maximum"));
        }
        Ok(())
    }
}
