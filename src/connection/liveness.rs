//! Reads TCP's own evidence to tell a dead path from a peer that is only quiet.

use std::time::Duration;

use tokio::time::Instant;

use super::lateness::Patience;
use super::path::Path;
use crate::net::TcpState;

/// How often TCP is read while bytes are unacknowledged: at first, and at last.
const SAMPLING: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(10);
/// The least that a live peer gets to acknowledge a segment, or a resend.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);
/// A timer that rings this late shows that the client was not running.
const OVERSLEPT: Duration = Duration::from_millis(20);
/// Linux delays an acknowledgement by 40 ms.
const DELAYED_ACKNOWLEDGEMENT: Duration = Duration::from_millis(45);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Condition {
    #[default]
    Healthy,
    /// Suspect, though nothing shows that our bytes fail to arrive.
    Quiet,
    /// Quiet for longer than this broker takes, over requests that may be sent again.
    Late,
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
    pub patience: Option<Patience>,
}

#[derive(Debug)]
pub(super) struct Liveness {
    suspect_after: Duration,
    probes_are_free: bool,
    /// That of the handshake. The smoothed one grows with each delayed acknowledgement.
    first_round_trip: Duration,
    round_trip: Duration,
    condition: Condition,
    progressed: Instant,
    last_sent: Instant,
    /// `None` while the peer owes nothing.
    next_check: Option<Instant>,
    path: Path,
    silence: Silence,
}

/// What has happened since the peer was last heard.
#[derive(Debug, Default)]
struct Silence {
    probes: u32,
    next_probe: Option<Instant>,
    /// Whether all that was sent has at some point been acknowledged.
    has_arrived: bool,
    /// The end of the first stall of our own, which is no evidence against the peer.
    woke: Option<Instant>,
}

impl Liveness {
    pub fn new(
        suspect_after: Duration,
        probes_are_free: bool,
        round_trip: Duration,
        now: Instant,
    ) -> Self {
        Self {
            suspect_after,
            probes_are_free,
            first_round_trip: round_trip,
            round_trip,
            condition: Condition::Healthy,
            progressed: now,
            last_sent: now,
            next_check: None,
            path: Path::default(),
            silence: Silence::default(),
        }
    }

    pub fn first_round_trip(&self) -> Duration {
        self.first_round_trip
    }

    /// Whether our bytes have waited for longer than an acknowledgement may be delayed.
    pub fn is_path_silent(&self, now: Instant) -> bool {
        let allowed = DELAYED_ACKNOWLEDGEMENT + 2 * self.first_round_trip;
        self.path
            .waiting_since
            .is_some_and(|at| now >= at + allowed)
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

    /// Bytes went out, or are trying to. A reading taken now comes before their first resend.
    pub fn sent(&mut self, now: Instant, tcp: Option<TcpState>) {
        if self.next_check.is_none() {
            self.progressed = now;
        }
        if let Some(tcp) = tcp {
            self.path.observe(now, &tcp);
        }
        let first = self.first_check(now);
        self.next_check = Some(self.next_check.map_or(first, |check| check.min(first)));
        self.last_sent = now;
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
        (self.silence, self.path.uploading) = (Silence::default(), false);
        self.next_check = still_owes.then(|| self.first_check(now));
    }

    /// Judges the connection, and says whether to send a probe.
    pub fn check(&mut self, now: Instant, outstanding: Outstanding, tcp: Option<TcpState>) -> bool {
        let state = tcp.unwrap_or_default();
        let in_transit = state.unacknowledged > 0 || state.unanswered_probes > 0;
        self.observe(now, tcp);
        if !(outstanding.reply || outstanding.room_to_write || in_transit) {
            self.heard(now, false);
            return false;
        }
        let due = self.progressed.max(outstanding.excused_until);
        let suspect_at = due + self.quiet_period();
        let patience = outstanding.patience;
        let late_at = patience.map(|it| due.max(self.silence.woke.unwrap_or(due)) + it.late);
        let stuck_after = patience.and_then(|it| it.stuck);
        self.condition = match self.judge(now, suspect_at, stuck_after, &state) {
            Condition::Stuck => Condition::Stuck,
            _ if late_at.is_some_and(|at| at <= now) => Condition::Late,
            condition => condition,
        };

        // A broker ends a long poll on time, so TCP can start on its evidence before we suspect.
        let probe_at = if outstanding.is_long_poll {
            due + self.grace()
        } else {
            suspect_at
        };
        let probe = tcp.is_some()
            && !outstanding.room_to_write
            && if in_transit {
                stuck_after.is_some() && self.wants_second_segment(now, due, &state)
            } else {
                now >= probe_at && self.claim_probe(now)
            };
        self.silence.probes += u32::from(probe);

        let routine = if in_transit || probe {
            self.next_sample(now)
        } else if now < probe_at {
            probe_at
        } else if self.condition == Condition::Healthy {
            suspect_at
        } else {
            let next_probe = self.silence.next_probe.filter(|&at| at > now);
            next_probe.unwrap_or(now + self.quiet_period())
        };
        let is_urgent = stuck_after.is_some() && in_transit && now < suspect_at;
        let urgent = is_urgent.then(|| (now + self.wait() / 4).max(due + self.wait()));
        let early = [urgent, late_at.filter(|&at| at > now)];
        self.next_check = Some(early.into_iter().flatten().fold(routine, Instant::min));
        probe
    }

    fn observe(&mut self, now: Instant, tcp: Option<TcpState>) {
        if self.next_check.is_some_and(|at| now >= at + OVERSLEPT)
            && self.condition != Condition::Late
        {
            self.silence.woke.get_or_insert(now);
        }
        let Some(tcp) = tcp else { return };
        let was_uploading = self.path.uploading;
        self.path.observe(now, &tcp);
        self.round_trip = tcp.round_trip;
        // Only an upload under way counts: a hung proxy acknowledges whole requests, and probes.
        let is_upload = (was_uploading || self.path.uploading)
            && !self.silence.has_arrived
            && self.silence.probes == 0;
        if let Some(acknowledged) = self.path.acknowledged_at.filter(|_| is_upload) {
            self.progressed = self.progressed.max(acknowledged);
        }
        self.silence.has_arrived |= !self.path.uploading;
    }

    fn judge(
        &self,
        now: Instant,
        suspect_at: Instant,
        stuck_after: Option<Duration>,
        tcp: &TcpState,
    ) -> Condition {
        let (path, quiet) = (&self.path, self.quiet_period());
        let silence = now
            - path
                .acknowledged_at
                .map_or(self.progressed, |at| at.max(self.progressed));
        let unanswered = path.is_resend_unanswered(now, tcp.round_trip)
            || path.is_window_probe_unanswered(now, self.wait());
        let is_stuck_early = path.is_resend_unanswered(now, self.wait())
            && stuck_after.is_some_and(|least| silence >= least);
        // A resend is about to settle it, which saves dialling on the side for less.
        let undecided =
            tcp.unacknowledged > 0 && self.silence.probes == 0 && now < suspect_at + quiet;
        if is_stuck_early || (unanswered && silence >= quiet) {
            Condition::Stuck
        } else if now < suspect_at || undecided {
            Condition::Healthy
        } else {
            Condition::Quiet
        }
    }

    /// With one segment in flight, Linux allows 200 ms for a delayed acknowledgement. With two, it
    /// resends after two round trips, and a live peer answers that at once.
    fn wants_second_segment(&self, now: Instant, due: Instant, tcp: &TcpState) -> bool {
        let is_alone = tcp.unacknowledged == 1 && tcp.unsent == 0;
        self.probes_are_free
            && is_alone
            && self.silence.probes <= 1
            && now >= due.max(self.last_sent) + self.wait()
    }

    fn claim_probe(&mut self, now: Instant) -> bool {
        if self.silence.next_probe.is_some_and(|at| now < at) {
            return false;
        }
        let gap = ((now - self.progressed) / 2)
            .min(LONGEST_PROBE_GAP)
            .max(2 * self.quiet_period());
        self.silence.next_probe = Some(now + gap);
        true
    }

    /// It comes before TCP's first timeout, so that the next reading shows the count of resends rise.
    fn first_check(&self, now: Instant) -> Instant {
        now + self.wait().min(self.quiet_period() / 2)
    }

    fn wait(&self) -> Duration {
        SHORTEST_WAIT.max(2 * self.round_trip)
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
        self.suspect_after / 25 + 2 * self.round_trip.min(self.first_round_trip)
    }

    fn quiet_period(&self) -> Duration {
        self.suspect_after + 2 * self.round_trip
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
            patience: None,
        };
        let mut liveness = Liveness::new(ms(250), true, ms(0), start);
        liveness.sent(start, None);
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
        let for_a_round_trip = |t, probe| window(if t == 250 { 2 } else { 1 })(t, probe);
        assert_eq!(watch(0, for_a_round_trip).0, [(250, Quiet)]);
    }

    #[test]
    fn without_tcp_state_silence_is_quiet_and_nothing_is_probed() {
        assert_eq!(watch(0, |_, _| None), (vec![(250, Quiet)], 0));
    }
}
