//! Shuts out late requests under the classic protocol, where one epoch lasts for many transactions.
//!
//! The tool is InitProducerId, which has a flaw: whatever epoch it names, it aborts an open
//! transaction, even a successor's. So it is sent only just after the coordinator has accepted
//! another request of this epoch.

use std::mem;

use super::call::Refusal;
use super::coordinator::Coordinator;
use super::state::{Protocol, Scope};
use crate::producer::sequencer::ProducerId;
use crate::protocol::messages::GroupId;

/// Clears up after an older producer that had no time to, if the settings name its group.
pub(super) async fn take_over(
    coordinator: &Coordinator,
    producer_id: ProducerId,
) -> Result<ProducerId, Refusal> {
    let protocol = coordinator.transactions.lock().protocol;
    if let Some(group) = &coordinator.client.config().consumer.group_id
        && protocol == Protocol::Classic
    {
        drop_late_offsets(coordinator, producer_id, &GroupId(group.clone().into())).await?;
    }
    shut_out_late_requests(coordinator, producer_id, None).await
}

/// A late request would pass for one of the next transaction, and an EndTxn would end half of that
/// (KAFKA-17754). Under a new epoch the coordinator refuses it.
pub(super) async fn shut_out_late_requests(
    coordinator: &Coordinator,
    mut producer_id: ProducerId,
    mut group: Option<GroupId>,
) -> Result<ProducerId, Refusal> {
    let is_exposed = || {
        let mut state = coordinator.transactions.lock();
        mem::take(&mut state.unanswered) > 0 && state.protocol == Protocol::Classic
    };
    while is_exposed() {
        producer_id = loop {
            match coordinator.renew(producer_id).await? {
                Some(next) => break next,
                None => coordinator.abort(producer_id).await?,
            };
        };
        if let Some(group) = group.take() {
            drop_late_offsets(coordinator, producer_id, &group).await?;
        }
    }
    Ok(producer_id)
}

/// An older broker would hold them for ever, and with them the group's next reader. An empty
/// transaction drops those that have come, and tells it of the new epoch.
async fn drop_late_offsets(
    coordinator: &Coordinator,
    producer_id: ProducerId,
    group: &GroupId,
) -> Result<(), Refusal> {
    match coordinator.add_group(producer_id, group).await {
        Ok(()) => coordinator.abort(producer_id).await.map(drop),
        Err(refusal) if refusal.is_fence() => Err(refusal),
        // Then this producer may not use the group.
        Err(_) => Ok(()),
    }
}

/// An abort by EndTxn leaves its partitions at the old epoch. Before Kafka 3.6 they would take a
/// late write, and the next commit would cover it. InitProducerId aborts under the next epoch, which
/// shuts them to anything older.
///
/// Gives `None` if nothing is left of the scope that could be written to.
pub(super) async fn abort_by_fence(
    coordinator: &Coordinator,
    producer_id: ProducerId,
    scope: &Scope,
) -> Result<Option<ProducerId>, Refusal> {
    while confirm_open(coordinator, producer_id, scope).await? {
        let next = match coordinator.renew(producer_id).await {
            // No producer is given the epoch of such an abort, so this one may claim it.
            Err(refusal) if refusal.is_fence() => {
                let epoch = producer_id.epoch.saturating_add(1);
                (coordinator.renew(ProducerId {
                    epoch,
                    ..producer_id
                }))
                .await?
            }
            result => result?,
        };
        if next.is_some() {
            return Ok(next);
        }
    }
    Ok(None)
}

/// Adds some of the scope again, which only the holder of the epoch can.
async fn confirm_open(
    coordinator: &Coordinator,
    producer_id: ProducerId,
    scope: &Scope,
) -> Result<bool, Refusal> {
    let mut partitions = scope.partitions.clone();
    while !partitions.is_empty() {
        let refused = coordinator.add_partitions(producer_id, &partitions).await?;
        if refused.is_empty() {
            return Ok(true);
        }
        refused.iter().for_each(|(it, _)| _ = partitions.remove(it));
    }
    let Some(group) = &scope.group else {
        return Ok(false);
    };
    coordinator
        .add_group(producer_id, group)
        .await
        .map(|()| true)
}
