//! Notices an address that leads to the wrong broker, where the handshake can't tell.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

const MAX_DENIALS: u32 = 4;
const DENIAL_TTL: Duration = Duration::from_secs(10);

/// Counts how often each broker has denied a role that fresh metadata gave it.
#[derive(Debug, Default)]
pub struct Misroutes(BTreeMap<i32, Denials>);

#[derive(Debug)]
struct Denials {
    count: u32,
    refresh: u64,
    at: Instant,
}

impl Misroutes {
    /// Counts one denial per `refresh` of the metadata, and says whether there are too many.
    pub fn add(&mut self, broker: i32, refresh: u64, now: Instant) -> bool {
        self.0.retain(|_, denials| now < denials.at + DENIAL_TTL);
        let (count, at) = (1, now);
        let denials = (self.0.entry(broker)).or_insert(Denials { count, refresh, at });
        if denials.refresh != refresh {
            (denials.count, denials.refresh, denials.at) = (denials.count + 1, refresh, now);
        }
        denials.count >= MAX_DENIALS && self.0.remove(&broker).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_denials_against_fresh_metadata_count() {
        let (mut misroutes, now) = (Misroutes::default(), Instant::now());
        assert!(!(0..100).any(|_| misroutes.add(1, 7, now)));
        assert_eq!(
            [8, 9, 10, 11].map(|refresh| misroutes.add(1, refresh, now)),
            [false, false, true, false]
        );
    }
}
