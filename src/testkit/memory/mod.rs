//! The in-memory backing: a model of TCP that runs on tokio's clock.

mod socket;
mod tcp;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::Behavior;
use super::address::Site;
use crate::net::Socket;

/// Linux's `tcp_syn_retries`, plus the first try.
const SYN_ATTEMPTS: u32 = 7;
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
    fn segment_size(&self) -> usize {
        match self.bytes_per_second {
            _ if self.loss > 0.0 => ETHERNET_SEGMENT,
            Some(rate) => {
                (rate / 100).clamp(ETHERNET_SEGMENT as u64, LARGEST_SEGMENT as u64) as usize
            }
            None => LARGEST_SEGMENT,
        }
    }

    fn time_to_send(&self, bytes: usize) -> Option<Duration> {
        self.bytes_per_second
            .map(|rate| Duration::from_secs_f64(bytes as f64 / rate as f64))
    }

    fn loses(&self, rng: &mut fastrand::Rng) -> bool {
        self.loss > 0.0 && rng.f64() < self.loss
    }
}

/// Performs TCP's handshake with `site`, resending the SYN after 1, 3, 7 and more seconds.
pub(super) async fn connect(
    site: Arc<Site>,
    mut rng: fastrand::Rng,
) -> io::Result<Box<dyn Socket>> {
    let lease = site.note_dial();
    let mut sent = Instant::now();
    for attempt in 0..SYN_ATTEMPTS {
        let link = site.link();
        if !link.round_trip.is_zero() {
            sleep(link.round_trip).await;
        }
        let lost = link.loses(&mut rng) || link.loses(&mut rng);
        match site.behavior() {
            _ if lost => {}
            Behavior::BlackHoled => {}
            Behavior::Refusing => return Err(io::ErrorKind::ConnectionRefused.into()),
            _ => {
                let (client, server) = socket::pair(link, rng, lease);
                site.accept(Box::new(server));
                return Ok(Box::new(client));
            }
        }
        sent += Duration::from_secs(1 << attempt);
        sleep_until(sent).await;
    }
    Err(io::ErrorKind::TimedOut.into())
}
