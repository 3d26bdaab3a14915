//! Asks a leader for the ends of partitions that it is not being fetched from. That keeps their
//! lag true, and shows a follower that answers but has fallen behind.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::consumer::offsets::{self, LATEST};
use crate::consumer::state::{Shared, Source};

const INTERVAL: Duration = Duration::from_secs(1);
/// A follower has this many intervals to reach where its leader was.
const FOLLOWER_INTERVALS: u64 = 5;

pub(super) async fn run(shared: &Shared, broker: i32) {
    let mut to_reach = BTreeMap::new();
    for tick in 1.. {
        sleep(INTERVAL).await;
        let checks_followers = tick % FOLLOWER_INTERVALS == 0;
        let mut asked = BTreeMap::from_iter(shared.lock().unfetched(broker, &shared.config));
        asked.retain(|_, has_follower| checks_followers || !*has_follower);
        let earlier = if checks_followers {
            std::mem::take(&mut to_reach)
        } else {
            BTreeMap::new()
        };
        if asked.is_empty() {
            continue;
        }
        let questions = asked.keys().map(|it| (it, -1, LATEST)).collect();
        // The old end stays until the next try.
        let answers = offsets::ask(shared, broker, questions).await;
        let state = &mut *shared.lock();
        for (partition, (code, end)) in answers.unwrap_or_default() {
            match (state.cursors.get_mut(&partition), asked.get(&partition)) {
                _ if code != 0 => shared.client.request_refresh(),
                (Some(cursor), Some(false)) if end.offset >= 0 => cursor.end = Some(end.offset),
                (Some(cursor), Some(true)) if cursor.end < earlier.get(&partition).copied() => {
                    (cursor.source, state.needs_routing) = (Source::failed(Instant::now()), true);
                    shared.wake_tasks();
                }
                (Some(_), Some(true)) => _ = to_reach.insert(partition, end.offset),
                _ => {}
            }
        }
    }
}
