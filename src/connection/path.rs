//! What successive readings of TCP's counters show.

use std::time::Duration;

use tokio::time::Instant;

use crate::net::TcpState;

#[derive(Debug, Default)]
pub(super) struct Path {
    acknowledged: u64,
    /// When that count last rose. An acknowledgement that repeats an old one shows only that the
    /// way back works.
    pub acknowledged_at: Option<Instant>,
    /// Since when bytes have been in flight, and none has been acknowledged.
    pub waiting_since: Option<Instant>,
    pub uploading: bool,
    /// The count of retransmissions when it last rose, or when nothing was in flight.
    retransmissions: u32,
    /// When a later retransmission was first seen.
    pub resend_noticed: Option<Instant>,
    window_probe_noticed: Option<Instant>,
}

impl Path {
    pub fn observe(&mut self, now: Instant, tcp: &TcpState) {
        let rose = std::mem::replace(&mut self.acknowledged, tcp.acknowledged) != tcp.acknowledged;
        if rose {
            self.acknowledged_at = now.checked_sub(tcp.since_acknowledgement);
        }
        self.uploading = tcp.unacknowledged > 0 || tcp.unsent > 0;
        if rose || tcp.unacknowledged == 0 {
            (self.retransmissions, self.resend_noticed) = (tcp.retransmissions, None);
            self.waiting_since = None;
        } else if tcp.retransmissions != self.retransmissions {
            self.resend_noticed.get_or_insert(now);
        }
        self.waiting_since = (tcp.unacknowledged > 0).then(|| self.waiting_since.unwrap_or(now));
        // A live Linux peer ignores a window probe that follows another within 500 ms.
        let noticed = self.window_probe_noticed.unwrap_or(now);
        self.window_probe_noticed = (tcp.unanswered_probes >= 2).then_some(noticed);
    }

    pub fn is_resend_unanswered(&self, now: Instant, allowed: Duration) -> bool {
        self.resend_noticed.is_some_and(|at| now >= at + allowed)
    }

    pub fn is_window_probe_unanswered(&self, now: Instant, allowed: Duration) -> bool {
        self.window_probe_noticed
            .is_some_and(|at| now >= at + allowed)
    }
}
