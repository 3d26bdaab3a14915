//! Byte quotas, measured as Kafka measures them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

/// The defaults of Kafka's `quota.window.size.seconds` and `quota.window.num`.
const SAMPLE: Duration = Duration::from_secs(1);
const SAMPLES: u32 = 11;
/// A rate is taken over this long at least, which allows a burst.
const WINDOW_SECONDS: u64 = SAMPLES as u64 - 1;

/// A limit that each broker applies to each client id.
#[derive(Default)]
pub(super) struct Quota {
    bytes_a_second: Option<u64>,
    /// When each sample began, and its bytes. The oldest is first.
    samples: BTreeMap<(i32, String), VecDeque<(Instant, u64)>>,
}

impl Quota {
    #[track_caller]
    pub fn set(&mut self, bytes_a_second: Option<u64>) {
        assert!(bytes_a_second != Some(0), "a quota must be above zero");
        self.bytes_a_second = bytes_a_second;
    }

    /// The most that a client can take at once without a throttle.
    pub fn burst(&self) -> usize {
        let bytes = self
            .bytes_a_second
            .map(|rate| rate.saturating_mul(WINDOW_SECONDS));
        bytes
            .and_then(|bytes| bytes.try_into().ok())
            .unwrap_or(usize::MAX)
    }

    /// Counts `bytes`, and gives the pause that would bring the rate down to the quota.
    pub fn charge(&mut self, broker: i32, client: &str, bytes: usize, now: Instant) -> Duration {
        let Some(rate) = self.bytes_a_second else {
            return Duration::ZERO;
        };
        let samples = self.samples.entry((broker, client.into())).or_default();
        samples.retain(|(began, _)| now < *began + SAMPLE * SAMPLES);
        match samples.back_mut() {
            Some((began, sum)) if now < *began + SAMPLE => *sum += bytes as u64,
            _ => samples.push_back((now, bytes as u64)),
        }
        let total: u64 = samples.iter().map(|(_, sum)| sum).sum();
        let window_ms = WINDOW_SECONDS * 1000 + u64::from((now - samples[0].0).subsec_millis());
        Duration::from_millis((total * 1000 / rate).saturating_sub(window_ms))
    }

    /// Takes back the last charge.
    pub fn refund(&mut self, broker: i32, client: &str, bytes: usize) {
        let samples = self.samples.get_mut(&(broker, client.into()));
        if let Some((_, sum)) = samples.and_then(VecDeque::back_mut) {
            *sum -= bytes as u64;
        }
    }
}
