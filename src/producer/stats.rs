//! What a producer has done so far, as a snapshot and as metrics.

use std::time::Duration;

use metrics::{counter, gauge};
use tokio::time::Instant;

use crate::panics::catch;

const PUBLISH_EVERY: Duration = Duration::from_secs(1);

/// A producer's counts since it was made, and its queue as it is now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerStats {
    /// Batches that have no result yet.
    pub queued_batches: usize,
    /// What they take of `buffer.memory`.
    pub queued_bytes: usize,
    /// Produce requests that were answered, or with `acks=0` written.
    pub requests: u64,
    /// Those that got no answer.
    pub failed_requests: u64,
    /// The size of the batches in both, once compressed.
    pub sent_bytes: u64,
    /// The time that the answered ones took.
    pub request_time: Duration,
    /// The pauses that brokers have imposed for a quota.
    pub throttle_time: Duration,
}

/// Only changes are published, so that several producers add up.
#[derive(Default)]
pub(super) struct Published {
    last: ProducerStats,
    due: Option<Instant>,
}

impl Published {
    /// Notes that the figures may have changed, and says when to call again, if at all.
    pub fn tick(&mut self, now: Instant, read: impl Fn() -> ProducerStats) -> Option<Instant> {
        if self.due.take_if(|due| *due <= now).is_some() {
            self.update(read());
            return None;
        }
        Some(*self.due.get_or_insert(now + PUBLISH_EVERY))
    }

    pub fn update(&mut self, now: ProducerStats) {
        let before = std::mem::replace(&mut self.last, now);
        let count = |name: &'static str, read: fn(&ProducerStats) -> u64| {
            counter!(name).increment(read(&now) - read(&before));
        };
        let level = |name: &'static str, read: fn(&ProducerStats) -> usize| {
            gauge!(name).increment(read(&now) as f64 - read(&before) as f64);
        };
        let _ = catch("the metrics recorder", || {
            count("redial_producer_requests_total", |it| it.requests);
            count("redial_producer_failed_requests_total", |it| {
                it.failed_requests
            });
            count("redial_producer_sent_bytes_total", |it| it.sent_bytes);
            count("redial_producer_request_milliseconds_total", |it| {
                it.request_time.as_millis() as u64
            });
            count("redial_producer_throttle_milliseconds_total", |it| {
                it.throttle_time.as_millis() as u64
            });
            level("redial_producer_queued_batches", |it| it.queued_batches);
            level("redial_producer_queued_bytes", |it| it.queued_bytes);
        });
    }
}
