//! One assigned partition: how far it has been delivered and fetched, and what it needs next.

use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use crate::config::OffsetReset;
use crate::consumer::Start;
use crate::consumer::partition::Position;
use crate::consumer::retries::Retries;

const LATEST_TIMESTAMP: i64 = -1;
const EARLIEST_TIMESTAMP: i64 = -2;

/// Changes whenever what was fetched or asked for a partition stops being wanted. Replies and
/// buffered records carry it, so they need not be hunted down: they are dropped when met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Serial {
    assignment: u64,
    rewinds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub leader: i32,
    pub leader_epoch: i32,
    pub topic_id: Uuid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    StoredOffset,
    /// ListOffsets, for this timestamp.
    Lookup(i64),
    /// Proof that the current leader's log reaches this position (KIP-320).
    Check(Position),
    Records(Position),
}

/// Whether a task has work.
#[derive(Debug, PartialEq)]
pub(crate) enum Next<T> {
    Now(T),
    /// None until the state changes, or until this time.
    Later(Option<Instant>),
}

#[derive(Clone, Copy, Debug)]
enum Progress {
    Seeking(Start),
    Reading {
        delivered: Position,
        fetched: Position,
    },
}

#[derive(Debug)]
pub(crate) struct Slot {
    serial: Serial,
    progress: Progress,
    route: Option<Route>,
    /// The leader epoch under which the fetched position is known to be good.
    checked_epoch: i32,
    paused: bool,
    revoked: bool,
    /// A failure waits in the inbox, behind the records that came before it.
    halted: bool,
    retry_at: Option<Instant>,
    announced_end: Option<i64>,
    /// Where the application first asked to start.
    origin: Start,
    /// Whether `origin` stands in for a missing stored offset.
    is_resuming: bool,
    /// The last id seen for the topic. Unlike the route, it outlasts a time without a leader.
    pub topic_id: Option<Uuid>,
    pub retries: Retries,
    /// The end of the log as of the last fetch.
    pub end: Option<i64>,
    /// The number of the last fetch that brought records.
    pub served: u64,
}

impl Slot {
    pub fn new(assignment: u64, start: Start) -> Self {
        let mut slot = Self {
            serial: Serial {
                assignment,
                rewinds: 0,
            },
            progress: Progress::Seeking(start),
            route: None,
            checked_epoch: -1,
            paused: false,
            revoked: false,
            halted: false,
            retry_at: None,
            announced_end: None,
            origin: start,
            is_resuming: false,
            topic_id: None,
            retries: Retries::default(),
            end: None,
            served: 0,
        };
        slot.seek(start);
        slot
    }

    /// Starts at the stored offset, or else at `start`.
    pub fn resuming(assignment: u64, start: Start) -> Self {
        Self {
            origin: start,
            is_resuming: start != Start::Stored,
            ..Self::new(assignment, Start::Stored)
        }
    }

    pub fn serial(&self) -> Serial {
        self.serial
    }

    pub fn route(&self) -> Option<Route> {
        self.route
    }

    /// The next record that the application gets.
    pub fn position(&self) -> Option<Position> {
        match self.progress {
            Progress::Seeking(_) => None,
            Progress::Reading { delivered, .. } => Some(delivered),
        }
    }

    /// Whether there is no position, and none is being looked for.
    pub fn is_stranded(&self) -> bool {
        self.halted && self.position().is_none()
    }

    pub fn lag(&self) -> Option<i64> {
        Some(self.end?.saturating_sub(self.position()?.offset).max(0))
    }

    /// Where to go when the group has stored no offset.
    pub fn start_if_none_stored(&self, policy: OffsetReset) -> Option<Start> {
        let origin = self.is_resuming.then_some(self.origin);
        origin.or_else(|| self.fallback(policy))
    }

    /// Where to go when the position no longer exists. Whoever asked for everything still wants it.
    pub fn fallback(&self, policy: OffsetReset) -> Option<Start> {
        match policy {
            OffsetReset::None => None,
            OffsetReset::Latest if self.origin != Start::Beginning => Some(Start::End),
            _ => Some(Start::Beginning),
        }
    }

    pub fn need(&self, now: Instant) -> Next<Need> {
        match self.due() {
            None => Next::Later(None),
            Some(_) if self.retry_at.is_some_and(|at| at > now) => Next::Later(self.retry_at),
            Some(need) => Next::Now(need),
        }
    }

    /// What the slot needs once any backoff is over.
    pub fn due(&self) -> Option<Need> {
        if self.halted || self.revoked {
            return None;
        }
        Some(match self.progress {
            Progress::Seeking(Start::Beginning) => Need::Lookup(EARLIEST_TIMESTAMP),
            Progress::Seeking(Start::End) => Need::Lookup(LATEST_TIMESTAMP),
            Progress::Seeking(Start::Timestamp(time)) => Need::Lookup(time.max(0)),
            Progress::Seeking(_) => Need::StoredOffset,
            Progress::Reading { .. } if self.paused => return None,
            Progress::Reading { fetched, .. } => {
                let leader_epoch = self.route?.leader_epoch;
                let from_older_leader = (0..leader_epoch).contains(&fetched.epoch);
                if from_older_leader && self.checked_epoch != leader_epoch {
                    Need::Check(fetched)
                } else {
                    Need::Records(fetched)
                }
            }
        })
    }

    pub fn set_route(&mut self, route: Option<Route>) {
        if self.route != route {
            self.route = route;
            self.retry_at = None;
        }
    }

    pub fn seek(&mut self, to: Start) {
        match to {
            Start::Offset(offset) => self.move_to(Position::at(offset)),
            _ => self.restart(Progress::Seeking(to)),
        }
    }

    pub fn move_to(&mut self, position: Position) {
        self.restart(Progress::Reading {
            delivered: position,
            fetched: position,
        });
    }

    /// Drops whatever was fetched but not delivered.
    pub fn rewind(&mut self) {
        match self.progress {
            Progress::Reading { delivered, .. } => self.move_to(delivered),
            seeking => self.restart(seeking),
        }
    }

    fn restart(&mut self, progress: Progress) {
        self.progress = progress;
        self.serial.rewinds += 1;
        self.checked_epoch = -1;
        self.halted = false;
        self.retry_at = None;
        self.announced_end = None;
    }

    /// Keeping a paused partition's records would let it fill the buffer that the others need.
    pub fn pause(&mut self) {
        self.paused = true;
        if self.position().is_some() {
            self.rewind();
        }
    }

    pub fn resume(&mut self, may_retry: bool) {
        self.paused = false;
        if self.halted && may_retry {
            self.rewind();
        }
    }

    pub fn revoke(&mut self) {
        self.revoked = true;
    }

    pub fn is_revoked(&self) -> bool {
        self.revoked
    }

    pub fn halt(&mut self) {
        self.halted = true;
    }

    pub fn rest(&mut self, now: Instant, pause: Duration) {
        self.retry_at = now.checked_add(pause);
    }

    pub fn mark_checked(&mut self) {
        self.checked_epoch = self.route.map_or(-1, |route| route.leader_epoch);
    }

    pub fn fetched_to(&mut self, position: Position) {
        if let Progress::Reading { fetched, .. } = &mut self.progress {
            *fetched = position;
        }
        // The current leader sent these batches, even if an earlier one wrote them.
        self.mark_checked();
    }

    pub fn delivered_to(&mut self, position: Position) {
        if let Progress::Reading { delivered, .. } = &mut self.progress {
            *delivered = position;
        }
    }

    /// The offset at which fetching has caught up with the log, the first time it is asked.
    pub fn newly_caught_up(&mut self) -> Option<i64> {
        let Progress::Reading { fetched, .. } = self.progress else {
            return None;
        };
        let news = fetched.offset >= self.end? && self.announced_end != Some(fetched.offset);
        news.then(|| *self.announced_end.insert(fetched.offset))
    }

    /// Whether a fetch would have something to tell even if no record came.
    pub fn owes_news(&self) -> bool {
        match self.progress {
            Progress::Reading { fetched, .. } => {
                self.announced_end.is_none() && self.end.is_none_or(|end| fetched.offset >= end)
            }
            Progress::Seeking(_) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn led_in(leader_epoch: i32) -> Option<Route> {
        Some(Route {
            leader: 1,
            leader_epoch,
            topic_id: Uuid::nil(),
        })
    }

    fn reading(offset: i64, epoch: i32) -> Slot {
        let mut slot = Slot::new(0, Start::Stored);
        slot.set_route(led_in(epoch));
        slot.move_to(Position { offset, epoch });
        slot
    }

    #[test]
    fn each_start_asks_the_right_question() {
        for (start, need) in [
            (Start::Stored, Need::StoredOffset),
            (Start::Beginning, Need::Lookup(-2)),
            (Start::End, Need::Lookup(-1)),
            (Start::Timestamp(77), Need::Lookup(77)),
            (Start::Timestamp(-1), Need::Lookup(0)),
            (Start::Offset(5), Need::Records(Position::at(5))),
        ] {
            let mut slot = Slot::new(0, start);
            slot.set_route(led_in(3));
            assert_eq!(slot.due(), Some(need), "{start:?}");
        }
    }

    #[test]
    fn each_new_leader_is_checked_once() {
        let mut slot = reading(10, 3);
        let position = slot.position().unwrap();
        assert_eq!(slot.due(), Some(Need::Records(position)));
        for epoch in [4, 5] {
            slot.set_route(led_in(epoch));
            assert_eq!(slot.due(), Some(Need::Check(position)));
            slot.mark_checked();
            assert_eq!(slot.due(), Some(Need::Records(position)));
        }
    }

    #[test]
    fn pausing_voids_what_was_fetched_ahead() {
        let mut slot = reading(10, 0);
        let before = slot.serial();
        slot.fetched_to(Position::at(50));
        slot.delivered_to(Position::at(20));
        slot.pause();
        assert_eq!(slot.due(), None);
        assert_ne!(slot.serial(), before);
        slot.resume(true);
        assert_eq!(slot.due(), Some(Need::Records(Position::at(20))));
    }

    #[test]
    fn a_new_leader_ends_the_backoff() {
        let (mut slot, now) = (reading(10, -1), Instant::now());
        let pause = Duration::from_secs(1);
        slot.rest(now, pause);
        assert_eq!(slot.need(now), Next::Later(Some(now + pause)));
        slot.set_route(led_in(1));
        assert_eq!(slot.need(now), Next::Now(Need::Records(Position::at(10))));
    }

    #[test]
    fn each_end_is_announced_once() {
        let mut slot = reading(10, 0);
        assert!(slot.owes_news());
        slot.end = Some(12);
        assert_eq!(slot.newly_caught_up(), None);
        slot.fetched_to(Position::at(12));
        assert_eq!(slot.newly_caught_up(), Some(12));
        assert_eq!(slot.newly_caught_up(), None);
        assert!(!slot.owes_news());
    }
}
