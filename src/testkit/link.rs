//! The delay, speed and loss of a path.

use std::time::Duration;

const ETHERNET_SEGMENT: usize = 1448;
const LARGEST_SEGMENT: usize = 64 << 10;

/// The quality of the path to an address.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub round_trip: Duration,
    pub bytes_per_second: Option<u64>,
    pub loss: f64,
}

impl Default for Link {
    fn default() -> Self {
        Self {
            round_trip: Duration::from_millis(2),
            bytes_per_second: None,
            loss: 0.0,
        }
    }
}

impl Link {
    /// Large segments keep a big transfer cheap. They shrink where that would show: on a slow link
    /// to 10 ms of data, and on a lossy one to the packets that a loss rate refers to.
    pub fn segment_size(&self) -> usize {
        match self.bytes_per_second {
            _ if self.loss > 0.0 => ETHERNET_SEGMENT,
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

    pub fn loses(&self, rng: &mut fastrand::Rng) -> bool {
        self.loss > 0.0 && rng.f64() < self.loss
    }
}
