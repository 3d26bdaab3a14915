//! How often an address may be the subject of dials on the side.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::timing::{FIRST_GAP, LONGEST_GAP};
use crate::diagnostics::Origin;

/// Paces the comparisons about each address, over all connections to it.
#[derive(Debug, Default)]
pub struct Limiter(BTreeMap<SocketAddr, Budget>);

#[derive(Debug)]
struct Budget {
    next: Instant,
    gap: Duration,
    /// Which name the latest comparison was for, and whether another has waited since.
    holder: Origin,
    is_contested: bool,
    was_urgent: bool,
}

impl Budget {
    /// Names take turns, since each has other addresses to compare with.
    fn due(&self, origin: Origin, urgent_at: Option<Instant>) -> Instant {
        let soonest = self.next - (self.gap - FIRST_GAP);
        // Otherwise one name's urgent comparisons would put the other's off for ever.
        if self.was_urgent && origin != self.holder {
            return soonest;
        }
        let due = urgent_at.map_or(self.next, |at| at.clamp(soonest, self.next));
        if self.is_contested && origin == self.holder {
            due.max(soonest + FIRST_GAP)
        } else {
            due
        }
    }
}

impl Limiter {
    /// Takes the right to compare now, or says when to ask again. From `urgent_at` on, only the
    /// shortest gap is kept.
    ///
    /// Gives how many other addresses may be dialled: more after a longer gap, at the same rate.
    pub fn spend(
        &mut self,
        address: SocketAddr,
        origin: Origin,
        now: Instant,
        urgent_at: Option<Instant>,
    ) -> Result<usize, Instant> {
        self.0.retain(|_, budget| now < budget.next + budget.gap);
        let (gap, waited) = match self.0.get_mut(&address) {
            Some(budget) if now < budget.due(origin, urgent_at) => {
                budget.is_contested |= origin != budget.holder;
                return Err(budget.due(origin, urgent_at));
            }
            Some(budget) => (
                (2 * budget.gap).min(LONGEST_GAP),
                (now + budget.gap - budget.next).min(LONGEST_GAP),
            ),
            None => (FIRST_GAP, FIRST_GAP),
        };
        self.0.insert(
            address,
            Budget {
                next: now + gap,
                gap,
                holder: origin,
                is_contested: false,
                was_urgent: urgent_at.is_some_and(|at| at <= now),
            },
        );
        Ok((2 * waited.as_millis() / FIRST_GAP.as_millis()) as usize - 1)
    }

    /// A comparison that found a fault was no false alarm, so the next need not wait for it.
    pub fn refund(&mut self, address: SocketAddr) {
        self.0.remove(&address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comparisons_thin_out_and_start_afresh_after_a_calm() {
        let (mut limiter, address) = (Limiter::default(), SocketAddr::from(([127, 0, 0, 1], 9092)));
        let mut now = Instant::now();
        let mut gap_after = |calm: Duration| {
            now += calm;
            limiter
                .spend(address, Origin::Bootstrap, now, None)
                .unwrap();
            let next = limiter
                .spend(address, Origin::Bootstrap, now, None)
                .unwrap_err();
            (next - std::mem::replace(&mut now, next)).as_millis()
        };
        let gaps: Vec<_> = (0..5).map(|_| gap_after(Duration::ZERO)).collect();
        assert_eq!(gaps, [1250, 2500, 5000, 10_000, 10_000]);
        assert_eq!(gap_after(LONGEST_GAP), 1250);
    }

    #[test]
    fn names_take_turns_and_a_longer_gap_buys_more_dials() {
        let (mut limiter, address) = (Limiter::default(), SocketAddr::from(([127, 0, 0, 1], 9092)));
        let start = Instant::now();
        let at = |gaps: u32| start + gaps * FIRST_GAP;
        let mut spend = |origin, gaps| limiter.spend(address, origin, at(gaps), Some(start));
        assert_eq!(spend(Origin::Broker(1), 0), Ok(1));
        assert_eq!(spend(Origin::Bootstrap, 0), Err(at(1)));
        assert_eq!(spend(Origin::Broker(1), 1), Err(at(2)));
        assert_eq!(spend(Origin::Bootstrap, 1), Ok(1));
        assert_eq!(spend(Origin::Broker(1), 3), Ok(3));
    }

    #[test]
    fn an_urgent_name_does_not_starve_a_patient_one() {
        let (mut limiter, address) = (Limiter::default(), SocketAddr::from(([127, 0, 0, 1], 9092)));
        let start = Instant::now();
        let at = |gaps: u32| start + gaps * FIRST_GAP;
        for gaps in 0..4 {
            (limiter.spend(address, Origin::Broker(1), at(gaps), Some(start))).unwrap();
        }
        let patient = limiter.spend(address, Origin::Bootstrap, at(3), None);
        assert_eq!(patient, Err(at(4)));
    }
}
