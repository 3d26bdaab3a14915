//! Pauses that grow.

use std::time::Duration;

use crate::Config;

/// With no pause at all, a peer that refuses would be asked in a busy loop.
const SHORTEST: Duration = Duration::from_millis(1);

#[derive(Clone, Debug)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    taken: u32,
    jitter: fastrand::Rng,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration, seed: u64) -> Self {
        Self {
            first: first.max(SHORTEST),
            longest: longest.max(SHORTEST),
            taken: 0,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    /// A `reconnect.backoff.ms` above its maximum raises the maximum.
    pub fn reconnect(config: &Config, seed: u64) -> Self {
        let first = config.reconnect_backoff;
        Self::new(first, config.reconnect_backoff_max.max(first), seed)
    }

    /// A `retry.backoff.ms` above its maximum is cut to it.
    pub fn retry(config: &Config, seed: u64) -> Self {
        Self::new(config.retry_backoff, config.retry_backoff_max, seed)
    }

    pub fn pause(&mut self) -> Duration {
        let pause = self.pause_after(self.taken);
        self.taken = self.taken.saturating_add(1);
        pause
    }

    /// The pause that follows `earlier` ones. It is cut by up to a fifth, so that clients drift
    /// apart and the maximum holds.
    pub fn pause_after(&mut self, earlier: u32) -> Duration {
        let doubled = self.first.saturating_mul(2u32.saturating_pow(earlier));
        let pause = doubled.min(self.longest);
        pause - pause / 5000 * self.jitter.u32(..=1000)
    }

    pub fn reset(&mut self) {
        self.taken = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_caps_and_resets() {
        for seed in 0..100 {
            let mut backoff = Backoff::reconnect(&Config::default(), seed);
            for full in [50, 100, 200, 400, 800, 1000, 1000] {
                assert!((full * 4 / 5..=full).contains(&backoff.pause().as_millis()));
            }
            assert!(backoff.pause_after(u32::MAX) <= Duration::from_secs(1));
            backoff.reset();
            assert!(backoff.pause().as_millis() <= 50);
        }
    }

    #[test]
    fn no_pause_is_zero() {
        let mut backoff = Backoff::new(Duration::ZERO, Duration::ZERO, 0);
        assert!(!backoff.pause().is_zero());
    }
}
