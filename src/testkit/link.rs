//! The delay, speed and loss of a path.

use std::time::Duration;

const ETHERNET_SEGMENT: usize = 1448;
const LARGEST_SEGMENT: usize = 64 << 10;

/// The quality of the path to an address.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub round_trip: Duration,
    /// The most that chance adds to a packet's trip, each way.
    pub jitter: Duration,
    pub bytes_per_second: Option<u64>,
    pub loss: f64,
    /// The most data that gets through in one of the client's packets.
    pub largest_packet: Option<usize>,
}

impl Default for Link {
    fn default() -> Self {
        Self {
            round_trip: Duration::from_millis(2),
            jitter: Duration::ZERO,
            bytes_per_second: None,
            loss: 0.0,
            largest_packet: None,
        }
    }
}

impl Link {
    /// Large segments keep a big transfer cheap. They shrink where that would show: on a slow link
    /// to 10 ms of data, and on one that drops packets to the size that Ethernet carries.
    pub fn segment_size(&self) -> usize {
        match self.bytes_per_second {
            _ if self.loss > 0.0 || self.largest_packet.is_some() => ETHERNET_SEGMENT,
            Some(rate) => {
                (rate / 100).clamp(ETHERNET_SEGMENT as u64, LARGEST_SEGMENT as u64) as usize
            }
            None => LARGEST_SEGMENT,
        }
    }

    pub fn time_to_send(&self, bytes: usize) -> Option<Duration> {
        self.bytes_per_second
            .map(|rate| Duration::from_secs_f64(bytes as f64 / rate as f64))
    }

    pub fn mean_round_trip(&self) -> Duration {
        self.round_trip + self.jitter
    }

    pub fn longest_round_trip(&self) -> Duration {
        self.round_trip + 2 * self.jitter
    }

    /// How long one packet takes, one way.
    pub fn trip(&self, rng: &mut fastrand::Rng) -> Duration {
        if self.jitter.is_zero() {
            return self.round_trip / 2;
        }
        self.round_trip / 2 + self.jitter.mul_f64(rng.f64())
    }

    /// A large segment, cut before the limit was set, stands for several of Ethernet's.
    pub fn is_too_large(&self, bytes: usize) -> bool {
        self.largest_packet
            .is_some_and(|largest| bytes.min(ETHERNET_SEGMENT) > largest)
    }

    pub fn loses(&self, rng: &mut fastrand::Rng) -> bool {
        self.loss > 0.0 && rng.f64() < self.loss
    }
}
