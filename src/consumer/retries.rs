//! Failures in a row, and the pauses that they earn.

use std::time::Duration;

use crate::backoff::Backoff;
use crate::{Client, Config};

/// Partitions that failed together get the same pause, so that one request retries them all.
const COMMON_SEED: u64 = 0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Retries {
    failures: u32,
}

impl Retries {
    pub fn failures(self) -> u32 {
        self.failures
    }

    /// Counts a partition's failure, and gives its pause.
    pub fn next(&mut self, config: &Config) -> Duration {
        self.count(Backoff::retry(config, COMMON_SEED))
    }

    /// Counts a failure, and sleeps.
    pub async fn wait(&mut self, client: &Client) {
        let pause = self.count(Backoff::retry(client.config(), client.random()));
        tokio::time::sleep(pause).await;
    }

    /// Waits before a request is sent again, unless a new connection is already there for it.
    pub async fn wait_after(&mut self, error: &crate::Error, client: &Client) {
        if !error.failed_over() {
            self.wait(client).await;
        }
    }

    fn count(&mut self, mut backoff: Backoff) -> Duration {
        let pause = backoff.pause_after(self.failures);
        self.failures = self.failures.saturating_add(1);
        pause
    }
}
