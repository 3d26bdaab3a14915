//! Dials on the side whose results concern connections, and not the phase of one slot.

use std::sync::Arc;

use tokio::time::Instant;

use super::registry::Registry;
use crate::cluster::failover::timing::{
    CONFIRMATION_STAGGERS, SIDE_DIAL_STAGGERS, is_clearly_quicker,
};
use crate::connection::Connection;
use crate::diagnostics::{FailoverReason, Outcome, Peer};

/// Has these connections leave `peer` if it does not answer a dial.
pub async fn confirm_failure(
    registry: Arc<Registry>,
    peer: Peer,
    reason: FailoverReason,
    connections: Vec<Arc<Connection>>,
) {
    let dialer = &registry.dialer;
    let deadline = Instant::now() + CONFIRMATION_STAGGERS * dialer.side_stagger();
    if !connections.is_empty() && !dialer.answers(&peer, deadline).await {
        connections.iter().for_each(|it| it.replace(reason));
    }
}

/// Moves the connection if another address is clearly quicker than its own, twice in a row.
pub async fn time_addresses(registry: Arc<Registry>, connection: Arc<Connection>) {
    let (dialer, peer) = (&registry.dialer, &connection.peer);
    let Some(other) = dialer
        .others(peer, false)
        .await
        .into_iter()
        .find(|it| !it.lingering)
    else {
        return;
    };
    for _ in 0..2 {
        let allowed = SIDE_DIAL_STAGGERS * dialer.side_stagger();
        let time = |peer| dialer.time_handshake(peer, Instant::now() + allowed);
        let (current, other) = tokio::join!(biased; time(peer), time(&other.peer));
        if !other.is_some_and(|other| is_clearly_quicker(other, current.unwrap_or(allowed))) {
            return;
        }
    }
    dialer.demote(peer, Outcome::Outrun);
    connection.replace(FailoverReason::PathSlow);
}
