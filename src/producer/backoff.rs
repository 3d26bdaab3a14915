//! How long to pause between attempts.

use std::time::Duration;

use crate::Config;

/// Keeps `retry.backoff.ms=0` from becoming a busy loop.
const SHORTEST: Duration = Duration::from_millis(1);

pub(super) struct Backoff {
    first: Duration,
    longest: Duration,
    rng: fastrand::Rng,
}

impl Backoff {
    pub fn new(config: &Config, seed: u64) -> Self {
        let first = config.retry_backoff.max(SHORTEST);
        let longest = config.retry_backoff_max.max(SHORTEST);
        Self {
            first,
            longest,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// The pause that follows `earlier` pauses: it doubles, give or take a fifth.
    pub fn pause(&mut self, earlier: u32) -> Duration {
        let pause = self
            .first
            .saturating_mul(2u32.saturating_pow(earlier))
            .min(self.longest);
        pause.mul_f64(0.8 + 0.4 * self.rng.f64())
    }
}
