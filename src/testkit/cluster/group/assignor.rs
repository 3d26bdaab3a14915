//! The coordinator's assignor: even shares, and few moves, like Kafka's `uniform`.

use std::collections::BTreeMap;

use kafka_protocol::protocol::StrBytes;

use super::incremental::{Key, Member};

/// Sets each member's target. `partitions` gives the topic of each.
pub(super) fn assign(members: &mut [Member], partitions: &BTreeMap<Key, StrBytes>) {
    for Member { target, topics, .. } in members.iter_mut() {
        target.retain(|key| partitions.get(key).is_some_and(|it| topics.contains(it)));
    }
    // Each move makes the shares more even, so this ends.
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        for (key, topic) in partitions.iter().rev() {
            let share = |index: &usize| members[*index].target.len();
            let subscribers = (0..members.len()).filter(|it| members[*it].topics.contains(topic));
            let Some(poorest) = subscribers.min_by_key(share) else {
                continue;
            };
            match members.iter().position(|it| it.target.contains(key)) {
                Some(owner) if share(&owner) <= share(&poorest) + 1 => continue,
                Some(owner) => _ = members[owner].target.remove(key),
                None => {}
            }
            members[poorest].target.insert(*key);
            has_moved = true;
        }
    }
}
