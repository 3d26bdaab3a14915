//! Quotas of bytes or requests, measured as Kafka measures them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

/// The defaults of Kafka's `quota.window.size.seconds` and `quota.window.num`.
const SAMPLE: Duration = Duration::from_secs(1);
const SAMPLES: u32 = 11;
/// A rate is taken over this long at least, which allows a burst.
const WINDOW_SECONDS: u64 = SAMPLES as u64 - 1;

/// Kafka caps a request quota's pause at one sample, and a byte quota's not at all.
pub(super) const LONGEST_REQUEST_PAUSE: Duration = SAMPLE;

/// A limit that each broker applies to each client id.
#[derive(Default)]
pub(super) struct Quota {
    /// How much is allowed in a second.
    rate: Option<u64>,
    /// When each sample began, and its sum. The oldest is first.
    samples: BTreeMap<(i32, String), VecDeque<(Instant, u64)>>,
}

impl Quota {
    #[track_caller]
    pub fn set(&mut self, rate: Option<u64>) {
        assert!(rate != Some(0), "a quota must be above zero");
        self.rate = rate;
    }

    /// The most that a client can take at once without a throttle.
    pub fn burst(&self) -> usize {
        let amount = self.rate.map(|rate| rate.saturating_mul(WINDOW_SECONDS));
        amount
            .and_then(|amount| amount.try_into().ok())
            .unwrap_or(usize::MAX)
    }

    /// Counts `amount`, and gives the pause that would bring the rate down to the quota.
    pub fn charge(&mut self, broker: i32, client: &str, amount: usize, now: Instant) -> Duration {
        let Some(rate) = self.rate else {
            return Duration::ZERO;
        };
        let samples = self.samples.entry((broker, client.into())).or_default();
        samples.retain(|(began, _)| now < *began + SAMPLE * SAMPLES);
        match samples.back_mut() {
            Some((began, sum)) if now < *began + SAMPLE => *sum += amount as u64,
            _ => samples.push_back((now, amount as u64)),
        }
        let total: u64 = samples.iter().map(|(_, sum)| sum).sum();
        let window_ms = WINDOW_SECONDS * 1000 + u64::from((now - samples[0].0).subsec_millis());
        Duration::from_millis((total * 1000 / rate).saturating_sub(window_ms))
    }

    /// Takes back the last charge.
    pub fn refund(&mut self, broker: i32, client: &str, amount: usize) {
        let samples = self.samples.get_mut(&(broker, client.into()));
        if self.rate.is_some()
            && let Some((_, sum)) = samples.and_then(VecDeque::back_mut)
        {
            *sum -= amount as u64;
        }
    }
}
