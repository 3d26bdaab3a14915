//! Reads TCP's own evidence to tell a dead path from a peer that is only quiet.

use std::time::Duration;

use tokio::time::Instant;

use crate::net::TcpState;

/// How often TCP is read while bytes are unacknowledged: at first, and at last.
const SAMPLING: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(250));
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
pub(super) struct Debt {
    pub reply: bool,
    pub room_to_write: bool,
    /// The end of a throttle or of a long poll.
    pub excused_until: Instant,
}

#[derive(Debug)]
pub(super) struct Liveness {
    patience: Duration,
    round_trip: Duration,
    condition: Condition,
    progressed: Instant,
    /// `None` while the peer owes nothing.
    next_check: Option<Instant>,
    probes: u32,
    next_probe: Option<Instant>,
    resends: Resends,
}

impl Liveness {
    pub fn new(patience: Duration, round_trip: Duration, now: Instant) -> Self {
        Self {
            patience,
            round_trip,
            condition: Condition::Healthy,
            progressed: now,
            next_check: None,
            probes: 0,
            next_probe: None,
            resends: Resends::default(),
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

    /// The peer showed a sign of life.
    pub fn heard(&mut self, now: Instant, still_owes: bool) {
        (self.condition, self.progressed) = (Condition::Healthy, now);
        (self.probes, self.next_probe) = (0, None);
        self.next_check = still_owes.then(|| now + self.quiet_period() / 2);
    }

    /// Judges the connection, and says whether to send a probe.
    pub fn check(&mut self, now: Instant, debt: Debt, tcp: Option<TcpState>) -> bool {
        let state = tcp.unwrap_or_default();
        let in_transit = state.unacknowledged > 0 || state.unanswered_probes > 0;
        if !(debt.reply || debt.room_to_write || in_transit) {
            self.heard(now, false);
            return false;
        }
        if tcp.is_some() {
            self.round_trip = state.round_trip;
        }
        // Only an upload under way counts: a hung proxy acknowledges whole requests, and probes.
        if state.unacknowledged > 0 && self.probes == 0 {
            let acknowledged = now.checked_sub(state.since_acknowledgement);
            self.progressed = self.progressed.max(acknowledged.unwrap_or(self.progressed));
        }
        let suspect_at = self.progressed.max(debt.excused_until) + self.quiet_period();
        self.condition = self.judge(now, suspect_at, &state);

        let can_probe = tcp.is_some() && !in_transit && !debt.room_to_write;
        let probe = can_probe && self.condition == Condition::Quiet && self.claim_probe(now);
        self.next_check = Some(if in_transit || probe {
            self.next_sample(now)
        } else if self.condition == Condition::Healthy {
            suspect_at
        } else {
            self.next_probe
                .filter(|&at| at > now)
                .unwrap_or(now + self.quiet_period())
        });
        probe
    }

    fn judge(&mut self, now: Instant, suspect_at: Instant, tcp: &TcpState) -> Condition {
        let quiet = self.quiet_period();
        let unanswered = self.resends.unanswered(now, tcp) || tcp.unanswered_probes >= 2;
        // A resend is about to settle it, which saves dialling on the side for less.
        let undecided = tcp.unacknowledged > 0 && self.probes == 0 && now < suspect_at + quiet;
        if unanswered && tcp.since_acknowledgement >= quiet && now >= self.progressed + quiet {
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
        let answer_due = self.resends.noticed.map(|at| at + self.round_trip);
        answer_due
            .filter(|&due| due > now)
            .map_or(routine, |due| due.min(routine))
    }

    fn quiet_period(&self) -> Duration {
        self.patience + 2 * self.round_trip
    }
}

/// Watches the count of retransmissions since the last acknowledgement.
#[derive(Debug, Default)]
struct Resends {
    sampled: Option<Instant>,
    baseline: u32,
    /// When the count was first seen above the baseline.
    noticed: Option<Instant>,
}

impl Resends {
    fn unanswered(&mut self, now: Instant, tcp: &TcpState) -> bool {
        let acknowledged = self
            .sampled
            .replace(now)
            .is_none_or(|at| tcp.since_acknowledgement < now - at);
        if acknowledged || tcp.unacknowledged == 0 {
            (self.baseline, self.noticed) = (tcp.retransmissions, None);
        }
        tcp.retransmissions != self.baseline
            && now >= *self.noticed.get_or_insert(now) + tcp.round_trip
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
        let debt = Debt {
            reply: true,
            room_to_write: false,
            excused_until: start + ms(hold),
        };
        let mut liveness = Liveness::new(ms(250), ms(0), start);
        liveness.sent(start);
        let (mut changes, mut probes) = (Vec::new(), Vec::new());
        while let Some(now) = liveness.next_check().filter(|&at| at < start + ms(3000)) {
            let (before, time) = (liveness.condition(), (now - start).as_millis() as u64);
            if liveness.check(now, debt, tcp(time, probes.first().copied())) {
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
        let (changes, _) = watch(500, |t, probe| match probe {
            Some(sent) => tcp(1, u32::from(t >= sent + 200), t),
            None => tcp(0, 0, t),
        });
        assert!(
            matches!(changes[..], [(750, Quiet), (950..1000, Stuck)]),
            "{changes:?}"
        );
    }

    #[test]
    fn a_slow_and_lossy_upload_is_healthy() {
        assert_eq!(
            watch(0, |t, _| tcp(40, t as u32 / 100, t % 150)),
            (vec![], 0)
        );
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
