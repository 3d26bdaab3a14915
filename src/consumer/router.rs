//! Follows the cluster's metadata, and keeps a task for each broker that leads a partition.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::fetch;
use super::state::Shared;
use crate::retry::Retries;

pub(super) async fn run(shared: Arc<Shared>) {
    let (mut brokers, mut followed) = (BTreeMap::new(), BTreeSet::new());
    loop {
        let (metadata, leaders): (_, Vec<i32>) = shared.update(|state| {
            // Read under the lock, or an older topic id could follow one that a commit has seen.
            let metadata = shared.client.cached_metadata();
            state.route(&metadata, shared.config.auto_offset_reset, Instant::now());
            let before = mem::replace(&mut followed, state.topics());
            // Asking for a topic, even one that is cached, keeps other users from dropping it.
            state.needs_metadata |= !followed.is_subset(&before);
            (before.difference(&followed)).for_each(|topic| shared.client.forget_topic(topic));
            (metadata, state.leaders.keys().copied().collect())
        });
        brokers.retain(|broker, _| leaders.binary_search(broker).is_ok());
        for broker in leaders {
            let start = || AbortOnDropHandle::new(tokio::spawn(fetch::run(shared.clone(), broker)));
            brokers.entry(broker).or_insert_with(start);
        }
        tokio::select! {
            biased;
            () = shared.until(|state| state.needs_routing) => {}
            _ = shared.client.metadata_changed(&metadata) => {}
        }
    }
}

/// Asks for metadata for as long as a topic is missing or a partition has no leader.
pub(super) async fn find_leaders(shared: Arc<Shared>) {
    let client = &shared.client;
    let mut retries = Retries::default();
    loop {
        let wanted =
            shared.until_some(|state| mem::take(&mut state.needs_metadata).then(|| state.topics()));
        let topics: Vec<String> = wanted.await.iter().map(|name| name.to_string()).collect();
        let is_retry = retries.failures() > 0;
        let reply = if is_retry {
            client.refresh_metadata(topics).await
        } else {
            client.metadata(topics).await
        };
        match reply.map(|metadata| shared.lock().obstacle(&metadata, Instant::now())) {
            Ok(None) => {
                retries = Retries::default();
                continue;
            }
            // The cache may be old, so only a fresh answer is passed on.
            Ok(Some(obstacle)) if is_retry => shared.report(obstacle),
            Ok(Some(_)) => {}
            Err(error) => shared.report(error.into()),
        }
        shared.lock().needs_metadata = true;
        shared.back_off(&mut retries).await;
    }
}
