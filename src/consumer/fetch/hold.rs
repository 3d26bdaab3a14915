//! How long a fetch lets the broker wait for records.
//!
//! A dead path looks like a quiet topic until that wait is over. So while records flow, the wait
//! follows their pace, and it grows back to `fetch.max.wait.ms` when they stop.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::ConsumerConfig;

/// Bounds the empty fetches at ten a second. TCP takes twice as long to show a loss anyway.
const SHORTEST: Duration = Duration::from_millis(100);

pub(super) struct Hold {
    shortest: Duration,
    longest: Duration,
    last_records: Option<Instant>,
    /// The time between the last two replies with records.
    gap: Duration,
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
            gap: Duration::MAX,
        }
    }

    pub fn next(&self, now: Instant) -> Duration {
        let silence = self.last_records.map_or(Duration::ZERO, |at| now - at);
        let pace = self.gap.max(silence);
        pace.saturating_mul(2).clamp(self.shortest, self.longest)
    }

    pub fn records_came(&mut self, now: Instant) {
        if let Some(previous) = self.last_records.replace(now) {
            self.gap = now - previous;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The waits of five empty fetches, after two replies with records `gap` ms apart.
    fn waits(config: &ConsumerConfig, is_watched: bool, gap: u64) -> [u128; 5] {
        let (mut hold, mut now) = (Hold::new(config, is_watched), Instant::now());
        hold.records_came(now);
        now += Duration::from_millis(gap);
        hold.records_came(now);
        [(); 5].map(|()| {
            let wait = hold.next(now);
            now += wait;
            wait.as_millis()
        })
    }

    #[test]
    fn the_wait_follows_the_records_and_grows_back() {
        let config = ConsumerConfig::default();
        assert_eq!(waits(&config, true, 0), [100, 200, 500, 500, 500]);
        assert_eq!(waits(&config, true, 150), [300, 500, 500, 500, 500]);
        assert_eq!(waits(&config, true, 5000), [500; 5]);
    }

    #[test]
    fn settings_that_need_the_whole_wait_get_it() {
        let [mut gathering, mut brief, plain] = <[ConsumerConfig; 3]>::default();
        gathering.fetch_min_bytes = 1000;
        brief.fetch_max_wait = Duration::from_millis(10);
        assert_eq!(waits(&gathering, true, 0), [500; 5]);
        assert_eq!(waits(&plain, false, 0), [500; 5]);
        assert_eq!(waits(&brief, true, 0), [10; 5]);
    }
}
