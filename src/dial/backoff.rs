//! Pauses that grow.

use std::time::Duration;

use crate::Config;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        // With no pause at all, a peer that refuses would be dialled in a busy loop.
        let first = first.max(Duration::from_millis(1));
        Self {
            first,
            longest: longest.max(first),
            next: first,
        }
    }

    pub fn reconnect(config: &Config) -> Self {
        Self::new(config.reconnect_backoff, config.reconnect_backoff_max)
    }

    pub fn retry(config: &Config) -> Self {
        Self::new(config.retry_backoff, config.retry_backoff_max)
    }

    /// The next pause, cut by up to a fifth so that clients drift apart and the maximum holds.
    pub fn pause(&mut self, random: u64) -> Duration {
        let pause = self.next;
        self.next = pause.saturating_mul(2).min(self.longest);
        pause - pause / 5000 * (random % 1001) as u32
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_caps_and_resets() {
        let mut backoff = Backoff::reconnect(&Config::default());
        let pauses: Vec<_> = (0..7).map(|_| backoff.pause(0).as_millis()).collect();
        assert_eq!(pauses, [50, 100, 200, 400, 800, 1000, 1000]);
        assert_eq!(backoff.pause(1000).as_millis(), 800);
        backoff.reset();
        assert_eq!(backoff.pause(0).as_millis(), 50);
    }
}
