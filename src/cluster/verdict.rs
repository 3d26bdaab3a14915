//! When to give up on a connection that is still open. No I/O, and no clock.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

use crate::connection::Condition;
use crate::diagnostics::Origin;

/// The smallest inquiry is two dials, so this keeps an address under two a second.
const FIRST_GAP: Duration = Duration::from_millis(1250);
const LONGEST_GAP: Duration = Duration::from_secs(10);
const MAX_STRIKES: u32 = 4;
const STRIKE_MEMORY: Duration = Duration::from_secs(10);

/// How a dial on the side is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SideDial {
    Silent,
    Failed,
    Answered(Instant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Leave the connection for one that answered.
    Switch,
    /// The broker is slow, or is fine again. Keep waiting.
    Stay,
    /// Nothing answers: an outage or a pause. Keep waiting, and ask who leads now.
    Outage,
    /// The side dials have yet to tell. Ask again when they do, or at this time.
    Undecided(Option<Instant>),
}

/// Weighs what became of our bytes against dials to the `same` address and to an `other`.
pub(super) fn verdict(
    condition: Condition,
    same: SideDial,
    other: SideDial,
    stagger: Duration,
    now: Instant,
) -> Verdict {
    use SideDial::{Answered, Failed, Silent};
    match (condition, same, other) {
        (Condition::Healthy, ..) => Verdict::Stay,
        (Condition::Stuck, Answered(_), _) | (Condition::Stuck, _, Answered(_)) => Verdict::Switch,
        (Condition::Quiet, Answered(_), _) => Verdict::Stay,
        (Condition::Quiet, Failed, Answered(_)) => Verdict::Switch,
        (Condition::Quiet, Silent, Answered(at)) if now >= at + stagger => Verdict::Switch,
        (Condition::Quiet, Silent, Answered(at)) => Verdict::Undecided(Some(at + stagger)),
        (_, Failed, Failed) => Verdict::Outage,
        _ => Verdict::Undecided(None),
    }
}

/// When a lasting silence next makes the client ask DNS, and other brokers, what has changed.
pub(super) fn ask_again_after(silence: Duration) -> Duration {
    (silence / 4).clamp(Duration::from_secs(1), Duration::from_secs(5))
}

/// Paces the inquiries about each address, over all connections to it.
#[derive(Debug, Default)]
pub(super) struct Budgets(BTreeMap<SocketAddr, Budget>);

#[derive(Debug)]
struct Budget {
    next: Instant,
    gap: Duration,
    /// Which name the latest inquiry was for, and whether another has waited since.
    holder: Origin,
    is_contested: bool,
}

impl Budget {
    /// Names take turns, since each has other addresses to compare with.
    fn due(&self, origin: Origin, urgent_at: Option<Instant>) -> Instant {
        let soonest = self.next - (self.gap - FIRST_GAP);
        let due = urgent_at.map_or(self.next, |at| at.clamp(soonest, self.next));
        match self.is_contested && origin == self.holder {
            true => due.max(soonest + FIRST_GAP),
            false => due,
        }
    }
}

impl Budgets {
    /// Takes the right to inquire now, or says when to ask again. From `urgent_at` on, only the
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
            },
        );
        Ok((2 * waited.as_millis() / FIRST_GAP.as_millis()) as usize - 1)
    }

    /// An inquiry that found a fault was no false alarm, so the next need not wait for it.
    pub fn refund(&mut self, address: SocketAddr) {
        self.0.remove(&address);
    }
}

/// Counts how often each broker has denied a role that fresh metadata gave it.
#[derive(Debug, Default)]
pub(super) struct Strikes(BTreeMap<i32, Strike>);

#[derive(Debug)]
struct Strike {
    count: u32,
    refresh: u64,
    at: Instant,
}

impl Strikes {
    /// Counts one denial per `refresh` of the metadata, and says whether there are too many.
    pub fn add(&mut self, broker: i32, refresh: u64, now: Instant) -> bool {
        self.0.retain(|_, strike| now < strike.at + STRIKE_MEMORY);
        let strike = self.0.entry(broker).or_insert(Strike {
            count: 1,
            refresh,
            at: now,
        });
        if strike.refresh != refresh {
            *strike = Strike {
                count: strike.count + 1,
                refresh,
                at: now,
            };
        }
        strike.count >= MAX_STRIKES && self.0.remove(&broker).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::SideDial::{Answered, Failed, Silent};
    use super::Verdict::{Outage, Stay, Switch, Undecided};
    use super::*;
    use crate::connection::Condition::{Healthy, Quiet, Stuck};

    #[test]
    fn the_whole_table() {
        let (stagger, earlier) = (Duration::from_millis(100), Instant::now());
        let now = earlier + stagger;
        let (old, new) = (Answered(earlier), Answered(now));
        let table = [
            (Stuck, new, Silent, Switch),
            (Stuck, Silent, new, Switch),
            (Stuck, Failed, new, Switch),
            (Stuck, Silent, Silent, Undecided(None)),
            (Stuck, Failed, Failed, Outage),
            (Quiet, Failed, new, Switch),
            (Quiet, Silent, old, Switch),
            (Quiet, Silent, new, Undecided(Some(now + stagger))),
            (Quiet, new, old, Stay),
            (Quiet, new, Silent, Stay),
            (Quiet, new, Failed, Stay),
            (Quiet, Silent, Failed, Undecided(None)),
            (Quiet, Failed, Silent, Undecided(None)),
            (Quiet, Failed, Failed, Outage),
            (Healthy, Failed, old, Stay),
        ];
        for (condition, same, other, expected) in table {
            assert_eq!(
                verdict(condition, same, other, stagger, now),
                expected,
                "{condition:?} {same:?} {other:?}"
            );
        }
    }

    #[test]
    fn inquiries_thin_out_and_start_afresh_after_a_calm() {
        let (mut budgets, address) = (Budgets::default(), SocketAddr::from(([127, 0, 0, 1], 9092)));
        let mut now = Instant::now();
        let mut gap_after = |calm: Duration| {
            now += calm;
            budgets
                .spend(address, Origin::Bootstrap, now, None)
                .unwrap();
            let next = budgets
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
        let (mut budgets, address) = (Budgets::default(), SocketAddr::from(([127, 0, 0, 1], 9092)));
        let start = Instant::now();
        let at = |gaps: u32| start + gaps * FIRST_GAP;
        let mut spend = |origin, gaps| budgets.spend(address, origin, at(gaps), Some(start));
        assert_eq!(spend(Origin::Broker(1), 0), Ok(1));
        assert_eq!(spend(Origin::Bootstrap, 0), Err(at(1)));
        assert_eq!(spend(Origin::Broker(1), 1), Err(at(2)));
        assert_eq!(spend(Origin::Bootstrap, 1), Ok(1));
        assert_eq!(spend(Origin::Broker(1), 3), Ok(3));
    }

    #[test]
    fn only_denials_against_fresh_metadata_count() {
        let (mut strikes, now) = (Strikes::default(), Instant::now());
        assert!(!(0..100).any(|_| strikes.add(1, 7, now)));
        assert_eq!(
            [8, 9, 10, 11].map(|refresh| strikes.add(1, refresh, now)),
            [false, false, true, false]
        );
    }
}
