//! This consumer as its group's coordinator sees it.

use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

/// About as long as TCP goes on resending. A later fence is taken for another consumer's.
const STRAY_JOIN_LIFETIME: Duration = Duration::from_secs(15 * 60);

/// Who the coordinator takes this consumer for.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub id: StrBytes,
    /// The member epoch, under `group.protocol=consumer`.
    pub generation: i32,
}

impl Default for Member {
    fn default() -> Self {
        Self {
            id: StrBytes::default(),
            generation: -1,
        }
    }
}

/// A static member's JoinGroup requests that had no member id and got no answer. One that arrives
/// after all looks like a restart, and fences the member that sent it.
#[derive(Debug, Default)]
pub(crate) struct StrayJoins {
    count: u32,
    expiry: Option<Instant>,
}

impl StrayJoins {
    pub fn add(&mut self, count: u32, now: Instant) {
        if count > 0 {
            self.count = count.saturating_add(self.left(now));
            self.expiry = Some(now + STRAY_JOIN_LIFETIME);
        }
    }

    pub fn may_arrive(&self, now: Instant) -> bool {
        self.left(now) > 0
    }

    /// Puts a fence down to one of them, if any is left.
    pub fn take(&mut self, now: Instant) -> bool {
        let left = self.left(now);
        self.count = left.saturating_sub(1);
        left > 0
    }

    fn left(&self, now: Instant) -> u32 {
        if Some(now) < self.expiry {
            self.count
        } else {
            0
        }
    }
}
