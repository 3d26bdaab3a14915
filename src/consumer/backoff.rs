//! Pauses between retries.

use std::time::Duration;

use crate::{Client, Config};

/// Counts failures in a row. The pause doubles from `retry.backoff.ms` to `retry.backoff.max.ms`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn failures(self) -> u32 {
        self.failures
    }

    pub fn next(&mut self, config: &Config) -> Duration {
        let doubled = config
            .retry_backoff
            .saturating_mul(1 << self.failures.min(20));
        self.failures = self.failures.saturating_add(1);
        // A backoff of zero would turn a broker's refusal into a busy loop.
        doubled
            .min(config.retry_backoff_max)
            .max(Duration::from_millis(1))
    }

    /// Sleeps for the next pause, less up to a fifth so that consumers don't retry in step.
    pub async fn wait(&mut self, client: &Client) {
        let pause = self.next(client.config());
        tokio::time::sleep(pause - pause / 100 * (client.random() % 20) as u32).await;
    }

    /// Waits before a request is sent again, unless a new connection is already there for it.
    pub async fn wait_after(&mut self, error: &crate::Error, client: &Client) {
        if !error.failed_over() {
            self.wait(client).await;
        }
    }
}
