//! How long a fetch lets the broker wait for records.
//!
//! A dead path looks like a quiet topic until that wait is over. So while records flow, the wait
//! follows their pace, and it grows back to `fetch.max.wait.ms` when they stop.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::ConsumerConfig;

/// Bounds the empty fetches at twenty a second.
pub(super) const SHORTEST: Duration = Duration::from_millis(50);
/// More would make empty fetches rarer, but follow a rise in the pace later.
const GAPS_KEPT: usize = 4;

pub(super) struct Hold {
    shortest: Duration,
    longest: Duration,
    last_records: Option<Instant>,
    /// The latest times between replies with records, newest first.
    gaps: [Duration; GAPS_KEPT],
}

impl Hold {
    /// `is_watched` says whether connections have their liveness checked.
    pub fn new(config: &ConsumerConfig, is_watched: bool) -> Self {
        let longest = config.fetch_max_wait;
        // A broker that gathers `fetch.min.bytes` was promised the whole wait to do it in.
        let adapts = is_watched && config.fetch_min_bytes <= 1;
        Self {
            shortest: if adapts {
                SHORTEST.min(longest)
            } else {
                longest
            },
            longest,
            last_records: None,
            gaps: [longest; GAPS_KEPT],
        }
    }

    pub fn next(&self, now: Instant) -> Duration {
        let silence = self.last_records.map_or(Duration::ZERO, |at| now - at);
        let widest = self.gaps.into_iter().max().unwrap_or_default();
        // The eighth is for jitter, so that a steady stream draws no empty fetch.
        let expected = widest.saturating_add(widest / 8);
        expected.max(silence * 2).clamp(self.shortest, self.longest)
    }

    pub fn records_came(&mut self, now: Instant) {
        if let Some(previous) = self.last_records.replace(now) {
            // A pause says nothing about the pace after it.
            if self.gaps[0] >= self.longest {
                self.gaps.fill(Duration::ZERO);
            }
            self.gaps.rotate_right(1);
            self.gaps[0] = now - previous;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The waits of five empty fetches, after replies with records that came `gaps` ms apart.
    fn waits(config: &ConsumerConfig, is_watched: bool, gaps: &[u64]) -> [u128; 5] {
        let (mut hold, mut now) = (Hold::new(config, is_watched), Instant::now());
        hold.records_came(now);
        for &gap in gaps {
            now += Duration::from_millis(gap);
            hold.records_came(now);
        }
        [(); 5].map(|()| {
            let wait = hold.next(now);
            now += wait;
            wait.as_millis()
        })
    }

    #[test]
    fn the_wait_follows_the_records_and_grows_back() {
        let config = ConsumerConfig::default();
        assert_eq!(waits(&config, true, &[0; 4]), [50, 100, 300, 500, 500]);
        assert_eq!(waits(&config, true, &[160; 4]), [180, 360, 500, 500, 500]);
        assert_eq!(waits(&config, true, &[5000; 4]), [500; 5]);
    }

    #[test]
    fn a_wide_gap_counts_until_four_have_followed_it_and_a_pause_until_one_has() {
        let first_wait = |gaps| waits(&ConsumerConfig::default(), true, gaps)[0];
        assert_eq!(first_wait(&[]), 500);
        assert_eq!(first_wait(&[0]), 50);
        assert_eq!(first_wait(&[240, 9000]), 500);
        assert_eq!(first_wait(&[240, 9000, 0]), 50);
        assert_eq!(first_wait(&[240, 0, 0, 0]), 270);
        assert_eq!(first_wait(&[240, 0, 0, 0, 0]), 50);
    }

    /// How many fetches come back empty while 10,000 records arrive `gap` apart.
    fn empty_fetches(mut gap: impl FnMut() -> Duration) -> u32 {
        let (mut hold, mut now) = (Hold::new(&ConsumerConfig::default(), true), Instant::now());
        let mut empty = 0;
        for _ in 0..10_000 {
            let arrival = now + gap();
            while now + hold.next(now) < arrival {
                now += hold.next(now);
                empty += 1;
            }
            now = arrival;
            hold.records_came(now);
        }
        empty
    }

    #[test]
    fn steady_records_draw_no_empty_fetch_and_random_ones_few() {
        let mut random = fastrand::Rng::with_seed(1);
        let steady = || Duration::from_millis(random.u64(95..=105));
        assert_eq!(empty_fetches(steady), 0);
        for mean in [0.01, 0.03, 0.05, 0.1] {
            let poisson = || Duration::from_secs_f64(-mean * (1.0 - random.f64()).ln());
            let empty = empty_fetches(poisson);
            assert!(empty < 2000, "{mean} s apart: {empty}");
        }
    }

    #[test]
    fn settings_that_need_the_whole_wait_get_it() {
        let [mut gathering, mut brief, plain] = <[ConsumerConfig; 3]>::default();
        gathering.fetch_min_bytes = 1000;
        brief.fetch_max_wait = Duration::from_millis(10);
        assert_eq!(waits(&gathering, true, &[0; 4]), [500; 5]);
        assert_eq!(waits(&plain, false, &[0; 4]), [500; 5]);
        assert_eq!(waits(&brief, true, &[0; 4]), [10; 5]);
    }
}
