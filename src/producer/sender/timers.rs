//! Deadlines by key, in order of time.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

/// At most one time for each key.
pub(super) struct Timers<K> {
    by_key: BTreeMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self {
            by_key: BTreeMap::new(),
            by_time: BTreeSet::new(),
        }
    }
}

impl<K: Ord + Clone> Timers<K> {
    pub fn set(&mut self, key: &K, time: Option<Instant>) {
        if let Some((key, old)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(old, key));
        }
        if let Some(time) = time {
            self.by_key.insert(key.clone(), time);
            self.by_time.insert((time, key.clone()));
        }
    }

    pub fn contains(&self, key: &K) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn earliest(&self) -> Option<Instant> {
        self.by_time.first().map(|(time, _)| *time)
    }

    pub fn take_due(&mut self, now: Instant) -> impl Iterator<Item = K> {
        std::iter::from_fn(move || {
            self.earliest().filter(|time| *time <= now)?;
            let (_, key) = self.by_time.pop_first()?;
            self.by_key.remove(&key);
            Some(key)
        })
    }
}
