//! Whether a failed request is sent again, and the pauses that grow between tries.

use std::time::Duration;

use crate::config::Config;
use crate::diagnostics::{Error, ErrorKind};

/// With no pause at all, a peer that refuses would be asked in a busy loop.
const SHORTEST: Duration = Duration::from_millis(1);

/// A bad reply may be one address's fault. Three in a row are the request's.
const MAX_BAD_REPLIES: u32 = 3;

/// What to do about a request that got no reply. An error code within a reply is its caller's matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    Now,
    AfterPause,
    Fail,
}

impl Retry {
    /// A request `is_repeatable` if a broker may get it twice without harm.
    pub fn of(error: &Error, is_repeatable: bool) -> Self {
        if !error.is_retriable() || (error.maybe_sent() && !is_repeatable) {
            Self::Fail
        } else if error.kind() == ErrorKind::ConnectionLost {
            // Either a replacement is ready, or the pool paces the dialling of one.
            Self::Now
        } else {
            Self::AfterPause
        }
    }
}

/// One request's failures in a row.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Retries {
    failures: u32,
    bad_replies: u32,
}

impl Retries {
    pub fn failures(self) -> u32 {
        self.failures
    }

    /// [`Retry::of`], for a call that has to end.
    pub fn decide(&mut self, error: &Error, is_repeatable: bool) -> Retry {
        self.bad_replies += u32::from(error.kind() == ErrorKind::Protocol);
        match self.bad_replies {
            MAX_BAD_REPLIES.. => Retry::Fail,
            _ => Retry::of(error, is_repeatable),
        }
    }

    /// Counts a failure, and gives the pause that it earns.
    pub fn pause(&mut self, config: &Config, seed: u64) -> Duration {
        self.failures = self.failures.saturating_add(1);
        Backoff::retry(config, seed).pause_after(self.failures - 1)
    }
}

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
    fn the_rule() {
        use crate::diagnostics::Problem;
        use Retry::{AfterPause, Fail, Now};
        for (problem, unsent, repeatable, unrepeatable) in [
            (Problem::Closed, Fail, Fail, Fail),
            (Problem::Interrupted("lost"), Now, Now, Fail),
            (
                Problem::Timeout("late", SHORTEST),
                AfterPause,
                AfterPause,
                Fail,
            ),
        ] {
            let error = Error::from(problem);
            let sent = error.clone().after_sending();
            let found =
                [(&error, false), (&sent, true), (&sent, false)].map(|it| Retry::of(it.0, it.1));
            assert_eq!(found, [unsent, repeatable, unrepeatable], "{error}");
        }
    }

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
