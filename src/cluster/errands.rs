//! The lookups and dials that go on beside an open connection.

use std::time::Duration;

use tokio::time::sleep;

use super::supervisor::Supervisor;
use super::verdict::AFTER_REJECTION;
use crate::backoff::Backoff;
use crate::connection::Connection;
use crate::diagnostics::{ErrorKind, Outcome, Peer, Result};
use crate::dial::{Race, Ready};
use crate::dns::Freshness;

const WITHDRAWAL_CHECK: Duration = Duration::from_secs(30);
/// The pauses between tries to replace a connection that still works.
const SUCCESSOR_BACKOFF: (Duration, Duration) =
    (Duration::from_millis(250), Duration::from_secs(30));
/// How long such a try may keep a suspect connection waiting.
const HURRY_AFTER: Duration = Duration::from_secs(1);

pub(super) async fn until_withdrawn(supervisor: &Supervisor, peer: Peer) {
    loop {
        sleep(WITHDRAWAL_CHECK).await;
        if supervisor.shared.dialer.is_withdrawn(&peer).await {
            return;
        }
    }
}

/// Dials every address until one answers, for a connection that is stuck.
pub(super) async fn escape(supervisor: &Supervisor, stuck: Peer) -> Result<Ready> {
    let shared = &supervisor.shared;
    // Matters only when dials go one at a time: the stuck address is then tried last.
    if shared.config.dial_stagger.is_none() {
        shared.demote(&stuck, Outcome::Timeout);
    }
    let backoff = Backoff::reconnect(&shared.config, shared.dialer.random());
    let mut race = Race::lasting(&shared.dialer, Freshness::Fresh, backoff).doubting(stuck);
    loop {
        match supervisor.run_round(&mut race).await {
            Err(error) if error.is_retriable() => {}
            outcome => return outcome,
        }
    }
}

/// Dials a connection to take over from `old`, which still works.
pub(super) async fn successor(supervisor: &Supervisor, old: &Connection) -> Ready {
    tokio::select! {
        biased;
        ready = dial_successor(supervisor) => ready,
        ready = hurry_while_suspect(supervisor, old) => ready,
    }
}

async fn dial_successor(supervisor: &Supervisor) -> Ready {
    let dialer = &supervisor.shared.dialer;
    let mut backoff = Backoff::new(SUCCESSOR_BACKOFF.0, SUCCESSOR_BACKOFF.1, dialer.random());
    loop {
        match Race::once(dialer, Freshness::Fresh)
            .run(|| supervisor.destinations())
            .await
        {
            Ok(ready) => return ready,
            Err(_) => sleep(backoff.pause()).await,
        }
    }
}

/// The long pauses of [`dial_successor`], and its wait for silent addresses, suit only a connection
/// that carries traffic meanwhile.
async fn hurry_while_suspect(supervisor: &Supervisor, old: &Connection) -> Ready {
    let shared = &supervisor.shared;
    loop {
        sleep(HURRY_AFTER).await;
        let backoff = Backoff::reconnect(&shared.config, shared.dialer.random());
        let mut race = Race::lasting(&shared.dialer, Freshness::Fresh, backoff);
        while old.is_suspect() {
            match race.run(|| supervisor.destinations()).await {
                Ok(ready) => return ready,
                Err(error) if error.kind() == ErrorKind::Auth => sleep(AFTER_REJECTION).await,
                Err(_) => {}
            }
        }
    }
}
