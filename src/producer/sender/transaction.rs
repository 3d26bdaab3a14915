//! Keeps batches within their transaction.

use tokio::time::Instant;

use super::Sender;
use crate::producer::buffer::PartitionId;
use crate::producer::error::Cause;
use crate::producer::partition::Partition;

impl Sender {
    /// Whether the partition may be written to. If not, the coordinator is asked to add it.
    pub(super) fn join_transaction(
        &self,
        id: &PartitionId,
        partition: &mut Partition,
        now: Instant,
    ) -> bool {
        let Some(transactions) = &self.transactions else {
            return true;
        };
        let producer_id = transactions.join(id, now);
        producer_id.map(|it| partition.grant(it)).is_some()
    }

    /// Fails every batch of a transaction that can't be committed. Says whether anything changed.
    pub(super) fn catch_up_with_transaction(&mut self) -> bool {
        let Some(transactions) = &self.transactions else {
            return false;
        };
        let added = std::mem::take(&mut transactions.lock().newly_added);
        let has_news = !added.is_empty();
        added.into_iter().for_each(|id| self.ready_queue.touch(id));

        // While this is held, the next transaction can't queue a record.
        let (mut buffer, budget) = (self.shared.buffer.lock(), &self.shared.budget);
        let Some(failure) = budget.first_failure().filter(|_| !budget.is_empty()) else {
            return has_news;
        };
        let cause = match failure.cause() {
            aborted @ Cause::Aborted(_) => aborted.clone(),
            other => Cause::Aborted(Some(Box::new(other.clone()))),
        };
        buffer.fail_all(&cause);
        for partition in self.partitions.values_mut() {
            partition.fail_while(|_, _| Some(cause.clone()));
        }
        self.ready_queue.touch_all();
        true
    }

    /// Has batches numbered afresh. A transaction gets a new epoch only by being aborted.
    pub(super) fn leave_epoch(&mut self, reason: String) {
        match &self.transactions {
            Some(transactions) => transactions.fail(Cause::Overtaken(reason)),
            None => self.id_source.forget(),
        }
    }
}
