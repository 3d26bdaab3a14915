//! Takes a topic's records over to another topic of the same name.

use std::mem;
use std::sync::Arc;

use tokio::time::Instant;

use super::Sender;
use crate::producer::buffer::PartitionId;

impl Sender {
    pub(super) fn follow_replaced_topics(&mut self, now: Instant) {
        for topic in mem::take(&mut self.replaced) {
            if self.awaits_replies(&topic) {
                self.replaced.insert(topic);
            } else {
                self.move_records(&topic, now);
                self.ready_queue.touch_all();
                self.stale_topics.insert(topic);
            }
        }
    }

    /// Only its reply can tell that a batch is not in the new topic.
    fn awaits_replies(&self, topic: &Arc<str>) -> bool {
        self.partitions
            .range(PartitionId::all_of(topic))
            .filter_map(|(_, partition)| partition.awaited_broker())
            .any(|broker| self.metadata.broker(broker).is_some())
    }

    fn move_records(&mut self, topic: &Arc<str>, now: Instant) {
        let mut was_numbered = false;
        let returned = |index| {
            let topic = Arc::clone(topic);
            let id = PartitionId { topic, index };
            let Some(partition) = self.partitions.remove(&id) else {
                return Vec::new();
            };
            was_numbered |= partition.is_numbered();
            partition.dissolve(self.metadata.partition(&id.topic, index))
        };
        (self.shared.buffer.lock()).replace(&self.metadata, topic, returned, now);
        // Batches that went by name may have left their numbers in the new topic.
        if was_numbered {
            self.leave_epoch(format!("topic {topic} was created again"));
        }
    }
}
