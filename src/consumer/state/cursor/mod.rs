//! One assigned partition: how far it has been delivered and fetched, and what it needs next.

use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::done::Done;
use super::{FirstSeen, IdCheck, Source};
use crate::config::OffsetReset;
use crate::consumer::offsets::{EARLIEST, LATEST};
use crate::consumer::partition::Position;
use crate::consumer::{Start, TopicPartition};
use crate::retry::Retries;

/// Changes whenever what was fetched or asked for a partition stops being wanted. Replies and
/// buffered records carry it, so they need not be hunted down: they are dropped when met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Serial {
    pub era: Era,
    rewinds: u64,
}

/// Changes when records that were received may come again, so that acknowledging them means nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Era {
    assignment: u32,
    seeks: u32,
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
    /// The second step towards a timestamp. The end comes first: were it looked up only once no
    /// record had proved late enough, those written between the two answers would be skipped.
    Searching {
        time: i64,
        end: Position,
    },
    /// The second step towards a place before the end: the log may begin after it.
    Bounding {
        count: u64,
        end: Position,
    },
    Reading {
        delivered: Position,
        fetched: Position,
    },
}

/// A position, and the topic that it is a position in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub position: Position,
    pub topic_id: Option<Uuid>,
}

#[derive(Debug)]
pub(crate) struct Cursor {
    serial: Serial,
    progress: Progress,
    route: Option<Route>,
    /// The leader epoch under which the fetched position is known to be good.
    checked_epoch: i32,
    paused: bool,
    revoked: bool,
    /// A failure waits in the inbox, behind the records that came before it.
    halted: bool,
    /// The halt is for a topic that was created again.
    replaced: bool,
    retry_at: Option<Instant>,
    /// Until then, a leader older than the position is taken for stale metadata (KIP-320).
    awaits_leader_until: Option<Instant>,
    announced_end: Option<i64>,
    /// Where the application first asked to start.
    origin: Start,
    /// Whether `origin` stands in for a missing stored offset.
    is_resuming: bool,
    /// The lowest position so far.
    lowest: Option<Position>,
    /// Where reading began when this consumer last held the partition.
    pub earlier: Option<Place>,
    /// In place of that, for a partition that is new to a member which was reading already.
    pub first_seen: Option<FirstSeen>,
    pub done: Done,
    /// What the latest explicit commit covers.
    pub marked: Option<Position>,
    /// The offset that the group is known to have.
    pub committed: Option<i64>,
    /// What the group had when it was last asked, or a transaction last committed.
    pub found_stored: Option<Option<i64>>,
    /// Where the records begin that were received, and that no transaction has committed.
    pub uncommitted: Option<Position>,
    /// The offset of a commit whose outcome the group has yet to show, and where to go if it failed.
    pub in_doubt: Option<(i64, Position)>,
    /// The number of the stream that its records go to.
    pub stream: Option<u64>,
    /// Where that stream's latest delivery began, while it may still be worked on.
    pub stream_holds_from: Option<Position>,
    pub source: Source,
    /// The last id seen for the topic. Unlike the route, it outlasts a time without a leader.
    pub topic_id: Option<Uuid>,
    pub id_check: IdCheck,
    pub retries: Retries,
    /// The end of the log as of the last fetch.
    pub end: Option<i64>,
    /// The number of the last fetch that brought records.
    pub served: u64,
    /// The broker has had records and sent none, as when tiered storage is slower than the wait.
    pub needs_full_wait: bool,
    /// It was part of a fetch whose reply was too large, and may be the cause.
    pub is_fetched_alone: bool,
}

impl Cursor {
    pub fn new(assignment: u64, start: Start) -> Self {
        let mut cursor = Self {
            serial: Serial {
                era: Era {
                    assignment: assignment as u32,
                    seeks: 0,
                },
                rewinds: 0,
            },
            progress: Progress::Seeking(start),
            route: None,
            checked_epoch: -1,
            paused: false,
            revoked: false,
            halted: false,
            replaced: false,
            retry_at: None,
            awaits_leader_until: None,
            announced_end: None,
            origin: start,
            is_resuming: false,
            lowest: None,
            earlier: None,
            first_seen: None,
            done: Done::default(),
            marked: None,
            committed: None,
            found_stored: None,
            uncommitted: None,
            in_doubt: None,
            stream: None,
            stream_holds_from: None,
            source: Source::Leader,
            topic_id: None,
            id_check: IdCheck::Due,
            retries: Retries::default(),
            end: None,
            served: 0,
            needs_full_wait: false,
            is_fetched_alone: false,
        };
        cursor.seek(start);
        cursor
    }

    /// Starts at the stored offset, or else where it did `earlier`, or else at `start`.
    pub fn resuming(assignment: u64, start: Start, earlier: Option<Place>) -> Self {
        Self {
            earlier,
            origin: start,
            is_resuming: start != Start::Stored,
            ..Self::new(assignment, Start::Stored)
        }
    }

    pub fn serial(&self) -> Serial {
        self.serial
    }

    pub fn era(&self) -> Era {
        self.serial.era
    }

    pub fn route(&self) -> Option<Route> {
        self.route
    }

    /// The next record that the application gets.
    pub fn position(&self) -> Option<Position> {
        match self.progress {
            Progress::Reading { delivered, .. } => Some(delivered),
            _ => None,
        }
    }

    /// Where reading began.
    pub fn beginning(&self) -> Option<Place> {
        let topic_id = self.topic_id;
        let place = self.lowest.map(|position| Place { position, topic_id });
        place.or(self.earlier)
    }

    /// Whether the application has yet to deal with the news that the topic was created again.
    pub fn is_replaced(&self) -> bool {
        self.replaced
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
        let not_before = self.retry_at.max(self.awaits_newer_leader(now));
        match self.due() {
            None => Next::Later(None),
            Some(Need::Check(_) | Need::Records(_)) if self.paused => Next::Later(None),
            Some(_) if not_before.is_some_and(|at| at > now) => Next::Later(not_before),
            Some(need) => Next::Now(need),
        }
    }

    /// Until when the leader is not asked, because it would refuse a position that is good.
    pub fn awaits_newer_leader(&self, now: Instant) -> Option<Instant> {
        let until = self.awaits_leader_until.filter(|until| *until > now)?;
        ((0..self.position()?.epoch).contains(&self.route?.leader_epoch)).then_some(until)
    }

    /// What the cursor needs once any backoff or pause is over.
    pub fn due(&self) -> Option<Need> {
        if self.halted || self.revoked {
            return None;
        }
        Some(match self.progress {
            Progress::Seeking(Start::Beginning) | Progress::Bounding { .. } => {
                Need::Lookup(EARLIEST)
            }
            Progress::Seeking(Start::End | Start::Timestamp(_) | Start::BeforeEnd(_)) => {
                Need::Lookup(LATEST)
            }
            Progress::Searching { time, .. } => Need::Lookup(time.max(0)),
            Progress::Seeking(_) => Need::StoredOffset,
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
            (self.route, self.source) = (route, Source::Leader);
            self.retry_at = None;
        }
    }

    pub fn seek(&mut self, to: Start) {
        (self.earlier, self.first_seen) = (None, None);
        (self.done, self.awaits_leader_until) = (Done::default(), None);
        (self.committed, self.stream_holds_from, self.in_doubt) = (None, None, None);
        self.serial.era.seeks = self.serial.era.seeks.wrapping_add(1);
        match to {
            Start::Offset(offset) => self.move_to(Position::at(offset)),
            _ => self.restart(Progress::Seeking(to)),
        }
    }

    /// Goes back to `from`, unless the group turns out to have the offset that is `in_doubt`.
    pub fn return_to(&mut self, from: Position, in_doubt: Option<i64>) {
        self.seek(Start::Stored);
        self.in_doubt = in_doubt.map(|offset| (offset, from));
        if in_doubt.is_none() {
            self.move_to(from);
        }
    }

    /// As [`Self::delivered_to`], past records that the application gets.
    pub fn received_to(&mut self, position: Position) {
        self.uncommitted = self.uncommitted.or(self.position());
        self.delivered_to(position);
    }

    /// Goes to `start` for want of a stored offset. A partition that its topic has gained since
    /// reading began has had its end at its beginning.
    pub fn start_unstored(&mut self, partition: &TopicPartition, start: Start) {
        let first_seen = self.first_seen.filter(|_| start != Start::Beginning);
        let is_gained = start.follows_end() && first_seen.is_some_and(|it| it.lacks(partition));
        self.seek(if is_gained { Start::Beginning } else { start });
        self.first_seen = first_seen;
    }

    /// The topic for which the start was meant, once it is known that no stored offset overrules it.
    pub fn start_meant_for(&self) -> Option<FirstSeen> {
        let awaits_stored = matches!(self.progress, Progress::Seeking(Start::Stored));
        self.first_seen.filter(|_| !awaits_stored)
    }

    /// The end of a partition that doesn't exist yet is its beginning.
    pub fn note_missing(&mut self) {
        let seeks_end = matches!(self.progress, Progress::Seeking(to) if to.follows_end());
        if seeks_end && self.origin.follows_end() && self.beginning().is_none() && !self.halted {
            self.seek(Start::Beginning);
        }
    }

    /// Takes the answer to a lookup, if it is one. An offset below 0 means that none was found.
    pub fn take_lookup(&mut self, found: Position) -> bool {
        match self.progress {
            Progress::Searching { end, .. } if found.offset < 0 => self.move_to(end),
            _ if found.offset < 0 => return false,
            Progress::Seeking(Start::Timestamp(time)) => {
                self.restart(Progress::Searching { time, end: found })
            }
            Progress::Seeking(Start::BeforeEnd(count)) => {
                self.restart(Progress::Bounding { count, end: found })
            }
            Progress::Bounding { count, end } => {
                let offset = end.offset.saturating_sub_unsigned(count);
                self.move_to(Position::at(offset.max(found.offset)))
            }
            _ => self.move_to(found),
        }
        true
    }

    /// Goes on from a place that was reached before now, perhaps under a leader that is news to
    /// the metadata. That leader is awaited only `until` then, since an epoch can also go back.
    pub fn resume_at(&mut self, place: Place, until: Option<Instant>) {
        self.topic_id = place.topic_id.or(self.topic_id);
        (self.awaits_leader_until, self.first_seen) = (until, None);
        self.move_to(place.position);
    }

    /// Begins the search for a position afresh.
    pub fn look_again(&mut self) {
        (self.lowest, self.end, self.in_doubt) = (None, None, None);
        self.restart(match self.progress {
            Progress::Searching { time, .. } => Progress::Seeking(Start::Timestamp(time)),
            Progress::Bounding { count, .. } => Progress::Seeking(Start::BeforeEnd(count)),
            seeking => seeking,
        });
    }

    /// Drops all that was known of a log that is gone, and halts before `to`.
    pub fn start_over(&mut self, to: Start, earlier: Option<Place>) {
        (self.lowest, self.end, self.marked, self.uncommitted) = (None, None, None, None);
        self.seek(to);
        (self.earlier, self.replaced, self.halted) = (earlier, true, true);
    }

    fn move_to(&mut self, position: Position) {
        self.lowest.take_if(|it| position.offset < it.offset);
        self.lowest.get_or_insert(position);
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
        (self.halted, self.replaced) = (false, false);
        self.retry_at = None;
        self.announced_end = None;
    }

    pub fn pause(&mut self) {
        self.paused = true;
        self.id_check.expire();
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// Goes back to the first record that its stream may not have finished with.
    pub fn redeliver(&mut self) {
        let from = self.stream_holds_from.take();
        match (from, from.and_then(|it| self.done.first_from(it.offset))) {
            (Some(from), Some(offset)) => self.move_to(Position { offset, ..from }),
            _ if self.position().is_some() => self.rewind(),
            _ => {}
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

    /// Whether the log had records past those fetched.
    pub fn is_behind(&self) -> bool {
        matches!(self.progress, Progress::Reading { fetched, .. } if Some(fetched.offset) < self.end)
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
        self.position().is_some() && self.announced_end.is_none() && !self.is_behind()
    }
}

#[cfg(test)]
mod tests;
