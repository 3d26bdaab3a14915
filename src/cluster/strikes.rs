//! Notices an address that leads to the wrong broker, where the handshake can't tell.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

const MAX_STRIKES: u32 = 4;
const STRIKE_MEMORY: Duration = Duration::from_secs(10);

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
    use super::*;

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
