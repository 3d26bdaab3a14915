//! When the request whose turn it is has waited too long.

use std::time::Duration;

use tokio::time::Instant;

use crate::diagnostics::Pause;

/// Time for a reply to travel after the broker's own wait has run out.
const MARGIN: Duration = Duration::from_secs(5);
/// A transfer that keeps moving at this many bytes a second never times out.
const SLOWEST_RATE: u64 = 4096;
const LONGEST_TRANSFER: Duration = Duration::from_secs(6 * 3600);

/// A broker serves one request at a time, so a request's clock starts when its turn comes.
#[derive(Clone, Copy, Debug)]
pub(super) struct RequestClock {
    pub began: Instant,
    /// A pause of the client, after which the clock started again.
    pub pause: Option<Pause>,
    progressed: Instant,
    bytes_moved: u64,
}

impl RequestClock {
    pub fn new(began: Instant) -> Self {
        Self {
            began,
            pause: None,
            progressed: began,
            bytes_moved: 0,
        }
    }

    pub fn moved(&mut self, bytes: usize) {
        self.bytes_moved = self.bytes_moved.saturating_add(bytes as u64);
    }

    pub fn progressed(&mut self, at: Instant) {
        self.progressed = self.progressed.max(at);
    }

    /// Silence ends a request after `allowed`. So does a trickle, a little later.
    pub fn deadline(&self, allowed: Duration) -> Instant {
        let earned = Duration::from_secs(self.bytes_moved / SLOWEST_RATE).min(LONGEST_TRANSFER);
        self.progressed.min(self.began + earned) + allowed
    }
}

/// How long a request may take, if it lets the broker `wait`.
pub(super) fn allowance(request_timeout: Duration, wait: Duration) -> Duration {
    if wait.is_zero() {
        return request_timeout;
    }
    request_timeout.max(wait + MARGIN.min(request_timeout))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    #[test]
    fn a_steady_transfer_outlives_the_timeout_and_a_trickle_does_not() {
        let start = Instant::now();
        let (mut steady, mut trickle) = (RequestClock::new(start), RequestClock::new(start));
        let later = start + Duration::from_secs(100);
        steady.moved(10_000_000);
        steady.progressed(later);
        trickle.moved(100);
        trickle.progressed(later);
        assert_eq!(steady.deadline(TIMEOUT), later + TIMEOUT);
        assert_eq!(trickle.deadline(TIMEOUT), start + TIMEOUT);
    }

    #[test]
    fn a_long_wait_extends_the_timeout() {
        assert_eq!(allowance(TIMEOUT, Duration::from_millis(500)), TIMEOUT);
        assert_eq!(allowance(TIMEOUT, 2 * TIMEOUT), 2 * TIMEOUT + MARGIN);
    }
}
