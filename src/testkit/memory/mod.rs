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

/// Performs TCP's handshake with `site`, resending the SYN after 1, 3, 7 and more seconds.
pub(super) async fn connect(
    site: Arc<Site>,
    mut rng: fastrand::Rng,
    hides_counters: bool,
) -> io::Result<Box<dyn Socket>> {
    let lease = site.note_dial();
    let mut sent = Instant::now();
    for attempt in 0..SYN_ATTEMPTS {
        let link = site.link();
        let round_trip = link.trip(&mut rng) + link.trip(&mut rng);
        if !round_trip.is_zero() {
            sleep(round_trip).await;
        }
        let lost = link.loses(&mut rng) || link.loses(&mut rng);
        match site.behavior() {
            _ if lost => {}
            Behavior::BlackHoled => {}
            Behavior::Refusing => return Err(io::ErrorKind::ConnectionRefused.into()),
            _ => {
                let (mut client, server) = socket::pair(link, rng, lease);
                client.hides_counters = hides_counters;
                site.accept(Box::new(server));
                return Ok(Box::new(client));
            }
        }
        sent += Duration::from_secs(1 << attempt);
        sleep_until(sent).await;
    }
    Err(io::ErrorKind::TimedOut.into())
}
