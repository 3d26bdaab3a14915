//! Learns how long a broker takes, and from that when a reply is late.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::Config;
use crate::wire::api::{Purpose, Repeat};

/// No reply is late sooner. It is above the 40 ms for which Linux delays an acknowledgement.
const SOONEST_LATE: Duration = Duration::from_millis(60);
/// The least silence before an unanswered resend counts.
const SOONEST_STUCK: Duration = Duration::from_millis(20);
/// The same for a request that can't be copied, where only time tells a hang from a slow broker.
const SOONEST_GIVEN_UP: Duration = Duration::from_secs(1);
/// A reply is late after twice the longest silence of this many before it.
const REPLIES_KEPT: usize = 16;

/// It takes this many replies to pay for one alarm, which bounds the copies at 1% of the requests.
const REPLIES_PER_ALARM: u32 = 100;
/// Each unpaid alarm beyond these doubles the wait for the next.
const FREE_ALARMS: u32 = 4;
const MAX_DOUBLINGS: u32 = 8;
/// So much time without an alarm pays for one too, or a client with few requests would never recover.
const TIME_PER_ALARM: Duration = Duration::from_secs(30);
/// How long a slow reply that was taken for a hang is remembered, unless there are more like it.
const TAIL_MEMORY: Duration = Duration::from_secs(300);

/// Replies have slowed once this many in a row take three times as long as usual, and this much more.
const SLOWDOWN: (u32, Duration) = (8, Duration::from_millis(10));
/// A fetch shows it only once, since its wait then grows to hide the delay.
const FETCH_SLOWDOWN: (u32, Duration) = (1, Duration::from_millis(30));

/// The silences after which a connection may be left ahead of `liveness.suspect.ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Patience {
    pub late: Duration,
    pub stuck: Option<Duration>,
}

/// What the connections of one slot have seen, one after another.
#[derive(Debug, Default)]
pub(crate) struct Lateness {
    suspect_after: Duration,
    /// A `liveness.suspect.ms` that was set is the least silence before any switch.
    least: Duration,
    by_api: BTreeMap<i16, Replies>,
    /// The longest silence so far of the request whose turn it is.
    longest: Duration,
    /// In replies, as it was at the last alarm less those since.
    debt: u32,
    last_alarm: Option<Instant>,
    /// Alarms in a row over requests that can't be copied.
    given_up: u32,
    tail: Option<(Duration, Instant)>,
}

/// Giving a request up ends the slot of a client of the proxy, so its next slot starts from this.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GivenUp {
    in_a_row: u32,
    at: Instant,
}

#[derive(Debug, Default)]
struct Replies {
    silences: [Duration; REPLIES_KEPT],
    usual: Duration,
    slow_in_a_row: u32,
}

impl Lateness {
    pub fn new(config: &Config) -> Self {
        let suspect_after = config.liveness_suspect.unwrap_or_default();
        Self {
            suspect_after,
            least: suspect_after * config.is_set("liveness.suspect.ms").into(),
            ..Self::default()
        }
    }

    pub(super) fn patience(
        &self,
        api: i16,
        repeat: Repeat,
        round_trip: Duration,
        now: Instant,
    ) -> Option<Patience> {
        let recent = self
            .by_api
            .get(&api)
            .and_then(|it| it.silences.into_iter().max());
        let tail = self
            .tail
            .filter(|(_, seen)| now < *seen + TAIL_MEMORY)
            .map(|it| it.0);
        let expected = self.longest.max(recent.max(tail).unwrap_or_default());
        let unpaid = self.debt(now).div_ceil(REPLIES_PER_ALARM);
        let doublings = unpaid.saturating_sub(FREE_ALARMS);
        let (soonest, doublings) = match repeat {
            Repeat::Never => return None,
            Repeat::ByCaller => (SOONEST_GIVEN_UP * (1 << self.given_up), 0),
            // A broker's first reply is often slow.
            Repeat::Freely if self.by_api.is_empty() => {
                (self.suspect_after.max(SOONEST_LATE), doublings)
            }
            Repeat::Freely => (SOONEST_LATE, doublings),
        };
        let scale = |silence: Duration| (silence * (1 << doublings)).max(self.least);
        Some(Patience {
            late: scale((soonest + 2 * round_trip).max(2 * expected)),
            stuck: (repeat == Repeat::Freely).then(|| scale(SOONEST_STUCK)),
        })
    }

    fn debt(&self, now: Instant) -> u32 {
        let calm = self.last_alarm.map_or(Duration::ZERO, |at| now - at);
        let paid = calm.div_duration_f32(TIME_PER_ALARM) as u32;
        self.debt
            .saturating_sub(paid.saturating_mul(REPLIES_PER_ALARM))
    }

    /// The peer has spoken after this silence, not counting a throttle or a long poll.
    pub(super) fn heard(&mut self, silence: Duration) {
        self.longest = self.longest.max(silence);
    }

    /// The request whose turn it was is answered. Says whether replies have slowed.
    pub(super) fn answered(&mut self, api: i16, repeat: Repeat, now: Instant) -> bool {
        let silence = std::mem::take(&mut self.longest);
        self.debt = self.debt.saturating_sub(1);
        if repeat == Repeat::ByCaller && silence < SOONEST_GIVEN_UP {
            self.given_up = 0;
        }
        if let Some((_, seen)) = self
            .tail
            .as_mut()
            .filter(|it| 2 * silence > it.0 && now < it.1 + TAIL_MEMORY)
        {
            *seen = now;
        }
        let first = || Replies {
            usual: silence,
            ..Replies::default()
        };
        let slowdown = match Purpose::of(api) {
            Purpose::Fetch => FETCH_SLOWDOWN,
            _ => SLOWDOWN,
        };
        self.by_api
            .entry(api)
            .or_insert_with(first)
            .add(silence, slowdown)
    }

    /// A silence that drew a dial is over, whoever was right.
    pub(super) fn charge_alarm(&mut self, repeat: Repeat, now: Instant) {
        let most = (FREE_ALARMS + MAX_DOUBLINGS) * REPLIES_PER_ALARM;
        match repeat {
            Repeat::Never => {}
            Repeat::ByCaller => self.given_up = (self.given_up + 1).min(MAX_DOUBLINGS),
            Repeat::Freely => {
                self.debt = (self.debt(now) + REPLIES_PER_ALARM).min(most);
                self.last_alarm = Some(now);
            }
        }
    }

    pub fn given_up(&self, at: Instant) -> Option<GivenUp> {
        let in_a_row = self.given_up;
        (in_a_row > 0).then_some(GivenUp { in_a_row, at })
    }

    pub fn carry_over(&mut self, earlier: GivenUp, now: Instant) {
        if now < earlier.at + TAIL_MEMORY {
            self.given_up = earlier.in_a_row;
        }
    }

    /// A connection that was left as hung has answered after all, at the end of this silence.
    pub fn note_tail(&mut self, silence: Duration, now: Instant) {
        self.tail = Some((silence, now));
    }
}

impl Replies {
    fn add(&mut self, silence: Duration, (count, step): (u32, Duration)) -> bool {
        self.silences.rotate_right(1);
        self.silences[0] = silence;
        if silence < 3 * self.usual + step {
            (self.usual, self.slow_in_a_row) = ((7 * self.usual + silence) / 8, 0);
            return false;
        }
        self.slow_in_a_row = (self.slow_in_a_row + 1) % count;
        if self.slow_in_a_row == 0 {
            self.usual = silence;
        }
        self.slow_in_a_row == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Repeat::{ByCaller, Freely, Never};

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    /// How many of these replies complete a slowdown.
    fn answer(lateness: &mut Lateness, count: usize, silence: u64) -> usize {
        let slowdowns = (0..count).filter(|_| {
            lateness.heard(ms(silence));
            lateness.answered(0, Freely, Instant::now())
        });
        slowdowns.count()
    }

    fn late(lateness: &Lateness, repeat: Repeat) -> Option<u128> {
        let patience = lateness.patience(0, repeat, Duration::ZERO, Instant::now());
        Some(patience?.late.as_millis())
    }

    #[test]
    fn the_wait_follows_recent_replies() {
        let lateness = &mut Lateness::new(&Config::default());
        assert_eq!(
            [Never, ByCaller, Freely].map(|it| late(lateness, it)),
            [None, Some(1000), Some(250)]
        );
        for (count, silence, expected) in [(1, 2, 60), (1, 400, 800), (15, 2, 800), (1, 2, 60)] {
            answer(lateness, count, silence);
            assert_eq!(late(lateness, Freely), Some(expected));
        }
    }

    #[test]
    fn alarms_double_the_wait_until_replies_have_paid_for_them() {
        let lateness = &mut Lateness::new(&Config::default());
        answer(lateness, 1, 2);
        let waits = [(); 7].map(|()| {
            lateness.charge_alarm(Freely, Instant::now());
            late(lateness, Freely).unwrap()
        });
        assert_eq!(waits, [60, 60, 60, 60, 120, 240, 480]);
        assert_eq!(late(lateness, ByCaller), Some(1000));
        answer(lateness, 300, 2);
        assert_eq!(late(lateness, Freely), Some(60));
    }

    #[test]
    fn a_setting_is_the_least_silence_even_at_its_default_value() {
        let mut config = Config::default();
        config.set("liveness.suspect.ms", "250").unwrap();
        let lateness = &mut Lateness::new(&config);
        answer(lateness, 1, 2);
        let (late, stuck) = (ms(250), Some(ms(250)));
        let patience = lateness.patience(0, Freely, Duration::ZERO, Instant::now());
        assert_eq!(patience, Some(Patience { late, stuck }));
    }

    #[test]
    fn a_lasting_slowdown_is_told_once() {
        let lateness = &mut Lateness::new(&Config::default());
        let steps = [(20, 2), (7, 40), (1, 2), (100, 40), (100, 2), (8, 40)];
        let told = steps.map(|(count, silence)| answer(lateness, count, silence));
        assert_eq!(told, [0, 0, 0, 1, 0, 1]);
    }
}
