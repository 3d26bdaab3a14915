//! How long a fetch lets the broker wait for records.
//!
//! A dead path looks like a quiet topic until that wait is over. So while records flow, the wait
//! follows their pace, and it grows back to `fetch.max.wait.ms` when they stop.

use std::time::Duration;

use tokio::time::Instant;

use crate::Config;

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
    pub fn new(config: &Config) -> Self {
        let longest = config.consumer.fetch_max_wait;
        // A broker that gathers `fetch.min.bytes` was promised the whole wait to do it in.
        let adapts = config.liveness_suspect.is_some() && config.consumer.fetch_min_bytes <= 1;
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
    fn waits(config: &Config, gap: u64) -> [u128; 5] {
        let (mut hold, mut now) = (Hold::new(config), Instant::now());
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
        let config = Config::default();
        assert_eq!(waits(&config, 0), [100, 200, 500, 500, 500]);
        assert_eq!(waits(&config, 150), [300, 500, 500, 500, 500]);
        assert_eq!(waits(&config, 5000), [500; 5]);
    }

    #[test]
    fn settings_that_need_the_whole_wait_get_it() {
        let (mut gathering, mut unwatched, mut brief) = <(Config, Config, Config)>::default();
        gathering.consumer.fetch_min_bytes = 1000;
        unwatched.liveness_suspect = None;
        brief.consumer.fetch_max_wait = Duration::from_millis(10);
        assert_eq!(waits(&gathering, 0), [500; 5]);
        assert_eq!(waits(&unwatched, 0), [500; 5]);
        assert_eq!(waits(&brief, 0), [10; 5]);
    }
}
