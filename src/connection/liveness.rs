//! Reads TCP's own evidence to tell a dead path from a peer that is only quiet.

use std::time::Duration;

use tokio::time::Instant;

use crate::net::TcpState;

/// How often TCP is read while bytes are unacknowledged: at first, and at last.
const SAMPLING: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(10);
/// Each probe waits in the broker's socket until the request before it is answered.
const MAX_PROBES: u32 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Condition {
    #[default]
    Healthy,
    /// Suspect, though nothing shows that our bytes fail to arrive.
    Quiet,
    /// Suspect, and a retransmission or a window probe went unanswered.
    Stuck,
}

/// What the peer owes us, apart from TCP acknowledgements.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outstanding {
    pub reply: bool,
    pub room_to_write: bool,
    /// The end of a throttle or of a long poll.
    pub excused_until: Instant,
    pub is_long_poll: bool,
}

#[derive(Debug)]
pub(super) struct Liveness {
    suspect_after: Duration,
    round_trip: Duration,
    condition: Condition,
    progressed: Instant,
    /// `None` while the peer owes nothing.
    next_check: Option<Instant>,
    probes: u32,
    next_probe: Option<Instant>,
    path: Path,
}

impl Liveness {
    pub fn new(suspect_after: Duration, round_trip: Duration, now: Instant) -> Self {
        Self {
            suspect_after,
            round_trip,
            condition: Condition::Healthy,
            progressed: now,
            next_check: None,
            probes: 0,
            next_probe: None,
            path: Path::default(),
        }
    }

    pub fn condition(&self) -> Condition {
        self.condition
    }

    pub fn progressed(&self) -> Instant {
        self.progressed
    }

    pub fn next_check(&self) -> Option<Instant> {
        self.next_check
    }

    /// Bytes went out, or are trying to.
    pub fn sent(&mut self, now: Instant) {
        // Halfway is before TCP's first resend, so that the next reading shows the count rise.
        let halfway = now + self.quiet_period() / 2;
        if self.next_check.is_none() {
            self.progressed = now;
        }
        self.next_check = Some(self.next_check.map_or(halfway, |check| check.min(halfway)));
    }

    /// Brings the next check forward, if a long poll will be overdue before it.
    pub fn long_poll_ends(&mut self, end: Instant, now: Instant) {
        let overdue = end + self.grace();
        if overdue > now {
            self.next_check = self.next_check.map(|check| check.min(overdue));
        }
    }

    /// The peer showed a sign of life.
    pub fn heard(&mut self, now: Instant, still_owes: bool) {
        (self.condition, self.progressed) = (Condition::Healthy, now);
        (self.probes, self.next_probe) = (0, None);
        self.path.uploading = false;
        self.next_check = still_owes.then(|| now + self.quiet_period() / 2);
    }

    /// Judges the connection, and says whether to send a probe.
    pub fn check(&mut self, now: Instant, outstanding: Outstanding, tcp: Option<TcpState>) -> bool {
        let state = tcp.unwrap_or_default();
        let in_transit = state.unacknowledged > 0 || state.unanswered_probes > 0;
        let was_uploading = self.path.uploading;
        self.path.observe(now, &state);
        let uploading = was_uploading || self.path.uploading;
        if !(outstanding.reply || outstanding.room_to_write || in_transit) {
            self.heard(now, false);
            return false;
        }
        if tcp.is_some() {
            self.round_trip = state.round_trip;
        }
        // Only an upload under way counts: a hung proxy acknowledges whole requests, and probes.
        if let Some(acknowledged) = self
            .path
            .acknowledged_at
            .filter(|_| uploading && self.probes == 0)
        {
            self.progressed = self.progressed.max(acknowledged);
        }
        let due = self.progressed.max(outstanding.excused_until);
        let suspect_at = due + self.quiet_period();
        self.condition = self.judge(now, suspect_at, &state);

        // A broker ends a long poll on time, so TCP can start on its evidence before we suspect.
        let probe_at = if outstanding.is_long_poll {
            due + self.grace()
        } else {
            suspect_at
        };
        let can_probe = tcp.is_some() && !in_transit && !outstanding.room_to_write;
        let probe = can_probe && now >= probe_at && self.claim_probe(now);
        self.next_check = Some(if in_transit || probe {
            self.next_sample(now)
        } else if now < probe_at {
            probe_at
        } else if self.condition == Condition::Healthy {
            suspect_at
        } else {
            self.next_probe
                .filter(|&at| at > now)
                .unwrap_or(now + self.quiet_period())
        });
        probe
    }

    fn judge(&self, now: Instant, suspect_at: Instant, tcp: &TcpState) -> Condition {
        let quiet = self.quiet_period();
        let resend_unanswered = self
            .path
            .resend_noticed
            .is_some_and(|at| now >= at + tcp.round_trip);
        let unanswered = resend_unanswered || tcp.unanswered_probes >= 2;
        let last_sign = self
            .path
            .acknowledged_at
            .map_or(self.progressed, |at| at.max(self.progressed));
        // A resend is about to settle it, which saves dialling on the side for less.
        let undecided = tcp.unacknowledged > 0 && self.probes == 0 && now < suspect_at + quiet;
        if unanswered && now >= last_sign + quiet {
            Condition::Stuck
        } else if now < suspect_at || undecided {
            Condition::Healthy
        } else {
            Condition::Quiet
        }
    }

    fn claim_probe(&mut self, now: Instant) -> bool {
        if self.probes >= MAX_PROBES || self.next_probe.is_some_and(|at| now < at) {
            return false;
        }
        let gap = ((now - self.progressed) / 2)
            .min(LONGEST_PROBE_GAP)
            .max(2 * self.quiet_period());
        self.probes += 1;
        self.next_probe = Some(now + gap);
        true
    }

    fn next_sample(&self, now: Instant) -> Instant {
        let quiet = self.quiet_period();
        if now < self.progressed + quiet {
            return (self.progressed + quiet).min(now + quiet / 2);
        }
        let routine = now + ((now - self.progressed) / 20).clamp(SAMPLING.0, SAMPLING.1);
        let answer_due = self.path.resend_noticed.map(|at| at + self.round_trip);
        answer_due
            .filter(|&due| due > now)
            .map_or(routine, |due| due.min(routine))
    }

    /// How late a long poll may end before it draws a probe.
    fn grace(&self) -> Duration {
        self.suspect_after / 25 + 2 * self.round_trip
    }

    fn quiet_period(&self) -> Duration {
        self.suspect_after + 2 * self.round_trip
    }
}

/// What successive readings of TCP's counters show.
#[derive(Debug, Default)]
struct Path {
    acknowledged: u64,
    /// When that count last rose. An acknowledgement that repeats an old one shows only that the
    /// way back works.
    acknowledged_at: Option<Instant>,
    uploading: bool,
    /// The count of retransmissions when it last rose, or when nothing was in flight.
    retransmissions: u32,
    /// When a later retransmission was first seen.
    resend_noticed: Option<Instant>,
}

impl Path {
    fn observe(&mut self, now: Instant, tcp: &TcpState) {
        let rose = std::mem::replace(&mut self.acknowledged, tcp.acknowledged) != tcp.acknowledged;
        if rose {
            self.acknowledged_at = now.checked_sub(tcp.since_acknowledgement);
        }
        self.uploading = tcp.unacknowledged > 0 || tcp.unsent > 0;
        if rose || tcp.unacknowledged == 0 {
            (self.retransmissions, self.resend_noticed) = (tcp.retransmissions, None);
        } else if tcp.retransmissions != self.retransmissions {
            self.resend_noticed.get_or_insert(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Condition::{Quiet, Stuck};
    use super::*;

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    /// Sends a request at time 0 and watches for 3 s. `tcp` is given the time, and that of the
    /// first probe. Returns each change of condition, and the number of probes.
    fn watch(
        hold: u64,
        tcp: impl Fn(u64, Option<u64>) -> Option<TcpState>,
    ) -> (Vec<(u64, Condition)>, usize) {
        let start = Instant::now();
        let outstanding = Outstanding {
            reply: true,
            room_to_write: false,
            excused_until: start + ms(hold),
            is_long_poll: hold > 0,
        };
        let mut liveness = Liveness::new(ms(250), ms(0), start);
        liveness.sent(start);
        if outstanding.is_long_poll {
            liveness.long_poll_ends(outstanding.excused_until, start);
        }
        let (mut changes, mut probes) = (Vec::new(), Vec::new());
        while let Some(now) = liveness.next_check().filter(|&at| at < start + ms(3000)) {
            let (before, time) = (liveness.condition(), (now - start).as_millis() as u64);
            if liveness.check(now, outstanding, tcp(time, probes.first().copied())) {
                probes.push(time);
            }
            if liveness.condition() != before {
                changes.push((time, liveness.condition()));
            }
        }
        (changes, probes.len())
    }

    fn tcp(unacknowledged: u32, retransmissions: u32, since: u64) -> Option<TcpState> {
        Some(TcpState {
            unacknowledged,
            retransmissions,
            acknowledged: 1,
            since_acknowledgement: ms(since),
            ..TcpState::default()
        })
    }

    #[test]
    fn an_unanswered_resend_is_stuck_even_during_a_long_poll() {
        for hold in [0, 30_000] {
            let (changes, probes) = watch(hold, |t, _| tcp(1, 7 + u32::from(t >= 200), t));
            assert_eq!((changes, probes), (vec![(250, Stuck)], 0));
        }
    }

    #[test]
    fn an_acknowledged_request_is_only_quiet_and_probes_thin_out() {
        let (changes, probes) = watch(0, |t, _| tcp(0, 0, t));
        assert_eq!((changes, probes), (vec![(250, Quiet)], 5));
    }

    #[test]
    fn a_probe_finds_a_path_that_died_after_the_request_arrived() {
        let dead = |t, probe| match probe {
            Some(sent) => tcp(1, u32::from(t >= sent + 200), t),
            None => tcp(0, 0, t),
        };
        let (changes, _) = watch(0, dead);
        assert!(
            matches!(changes[..], [(250, Quiet), (450..500, Stuck)]),
            "{changes:?}"
        );
        let (changes, _) = watch(500, dead);
        assert!(matches!(changes[..], [(710..=735, Stuck)]), "{changes:?}");
        let (changes, _) = watch(50, dead);
        assert!(matches!(changes[..], [(260..=275, Stuck)]), "{changes:?}");
    }

    #[test]
    fn a_slow_and_lossy_upload_is_healthy() {
        let upload = |t: u64, _| {
            tcp(40, t as u32 / 100, t % 150).map(|tcp| TcpState {
                acknowledged: 1 + t / 150,
                ..tcp
            })
        };
        assert_eq!(watch(0, upload), (vec![], 0));
    }

    #[test]
    fn a_repeated_acknowledgement_is_no_progress() {
        let (changes, _) = watch(0, |t, _| tcp(1, t as u32 / 200, t % 200));
        assert_eq!(changes, [(250, Stuck)]);
    }

    #[test]
    fn a_full_window_is_stuck_only_when_its_probes_go_unanswered() {
        let window = |probes| {
            move |t, _| {
                tcp(0, 0, t).map(|tcp| TcpState {
                    unanswered_probes: probes,
                    ..tcp
                })
            }
        };
        assert_eq!(watch(0, window(1)).0, [(250, Quiet)]);
        assert_eq!(watch(0, window(2)).0, [(250, Stuck)]);
    }

    #[test]
    fn without_tcp_state_silence_is_quiet_and_nothing_is_probed() {
        assert_eq!(watch(0, |_, _| None), (vec![(250, Quiet)], 0));
    }
}
