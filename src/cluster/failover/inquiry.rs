//! While a broker is silent or out of reach, paces the question of who leads now.

use tokio::time::Instant;

use super::timing::{ELECTION_OVERDUE, ELECTION_POLL, LONGEST_UNASKED, ask_again_after};
use crate::wire::api::Purpose;

#[derive(Debug)]
pub(super) struct Inquiry {
    pub since: Instant,
    pub next: Instant,
    purpose: Purpose,
    /// A broker that answers a new connection is not about to lose its partitions.
    pub has_answered: bool,
}

impl Inquiry {
    pub fn new(purpose: Purpose, now: Instant) -> Self {
        let mut inquiry = Self {
            since: now,
            next: now,
            purpose,
            has_answered: false,
        };
        inquiry.ask(now, false);
        inquiry
    }

    /// Says whether it is time to ask. Even a lone broker may have come back under another name.
    pub fn ask(&mut self, now: Instant, has_other_brokers: bool) -> bool {
        if now < self.next {
            return false;
        }
        let silence = now - self.since;
        self.next = now
            + match self.purpose {
                // A rebalance is silent by nature, but its coordinator can still leave the cluster.
                Purpose::Rebalance => LONGEST_UNASKED,
                _ if has_other_brokers && !self.has_answered && silence < ELECTION_OVERDUE => {
                    ELECTION_POLL
                }
                _ => ask_again_after(silence),
            };
        true
    }
}
