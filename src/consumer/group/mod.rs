//! Membership of a group: what both of Kafka's protocols have in common.

mod assignor;
mod classic;
mod incremental;
mod leader;
pub(super) mod pattern;
mod sticky;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
use tokio::time::{Instant, sleep, timeout};

use super::coordinator::Coordinator;
use super::state::{Member, Shared, State};
use super::{ConsumeError, Event, TopicPartition, commit};
use crate::Printable;
use crate::config::{Assignor, ConsumerConfig, GroupProtocol};
use crate::retry::Retries;
use crate::wire::DecodeError;

/// Leaving only spares the others a wait for the session to end, so it isn't worth a long one.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
/// How often the application's progress is looked at, and a lasting failure repeated.
const TICK: Duration = Duration::from_secs(1);
/// About the memory that reading a partition takes. Assigning one takes four bytes.
const PARTITION_COST: usize = 1024;

pub(super) async fn run(shared: Arc<Shared>) {
    let own_id = incremental::new_member_id(&shared.client);
    loop {
        tokio::select! {
            biased;
            () = shared.until(|state| state.is_leaving()) => unsubscribe(&shared).await,
            () = stay(&shared, &own_id) => {}
        }
    }
}

/// Whether a member of a classic group keeps its partitions while it joins again (KIP-429).
pub(super) fn is_cooperative(config: &ConsumerConfig) -> bool {
    config.group_protocol == GroupProtocol::Classic
        && config.partition_assignment_strategy == [Assignor::CooperativeSticky]
}

async fn unsubscribe(shared: &Shared) {
    let held = Vec::from_iter(shared.lock().cursors.keys().cloned());
    shared.update(|state| state.revoke(&held));
    commit::before_release(shared).await;
    shared.update(|state| {
        state.unassign(&held);
        if !held.is_empty() {
            state.inbox.announce_release(Event::Lost(held));
        }
    });
    leave(shared).await;
    shared.update(State::end);
}

async fn stay(shared: &Shared, own_id: &StrBytes) {
    let mut retries = Retries::default();
    let has_topics = |state: &mut State| {
        state
            .subscription
            .as_ref()
            .is_some_and(|it| !it.topics.is_empty())
    };
    shared.until(has_topics).await;
    loop {
        let failure = tokio::select! {
            biased;
            () = stalled(shared) => None,
            Err(error) = take_part(shared, own_id) => Some(error),
        };
        if shared.update(drop_out) {
            retries = Retries::default();
        }
        match failure {
            Some(error) => recover(shared, error, &mut retries).await,
            None => {
                tracing::warn!("leaving the group: no receiving call in max.poll.interval.ms");
                leave(shared).await;
            }
        }
        shared.until(|state| state.inbox.is_acknowledged()).await;
    }
}

async fn take_part(shared: &Shared, own_id: &StrBytes) -> Result<Infallible, ConsumeError> {
    match shared.config.group_protocol {
        GroupProtocol::Classic => classic::take_part(shared).await,
        GroupProtocol::Consumer => incremental::take_part(shared, own_id).await,
    }
}

/// Whether there were partitions to lose.
fn drop_out(state: &mut State) -> bool {
    let had_partitions = !state.cursors.is_empty();
    state.lose_all();
    had_partitions
}

async fn recover(shared: &Shared, error: ConsumeError, retries: &mut Retries) {
    use ResponseError::*;
    match error.code() {
        Some(UnknownMemberId) => shared.lock().member = Member::default(),
        Some(IllegalGeneration | FencedMemberEpoch) => {}
        Some(FencedInstanceId) if shared.lock().stray_joins.take(Instant::now()) => {
            tracing::warn!(
                "joining the group again: a late copy of an own request may be what fenced this member"
            );
            shared.lock().member = Member::default();
        }
        // Joining again would fence the other consumer in turn, and so on for ever.
        Some(FencedInstanceId) => {
            shared.lock().member = Member::default();
            let (_, revision) = subscription(shared);
            shared.report(error.clone());
            while timeout(TICK, resubscribed(shared, revision)).await.is_err() {
                shared.report(error.clone());
            }
        }
        _ => shared.report(error),
    }
    shared.back_off(retries).await;
}

/// Ends when the application has made no receiving call for `max.poll.interval.ms`.
async fn stalled(shared: &Shared) {
    let limit = shared.config.max_poll_interval;
    let tick = (limit / 16).clamp(Duration::from_millis(1), TICK);
    // This wakes an application that is waiting for records, which then shows that it is alive.
    while shared.deliver(|state| state.inbox.last_poll).elapsed() <= limit {
        sleep(tick).await;
    }
}

/// Tells the coordinator that this consumer has gone, if it has ever joined.
pub(super) async fn leave(shared: &Shared) {
    let id = std::mem::take(&mut shared.lock().member).id;
    let (Ok(mut coordinator), false) = (Coordinator::new(shared), id.is_empty()) else {
        return;
    };
    let limit = LEAVE_TIMEOUT.min(shared.config.default_api_timeout);
    let outcome = match shared.config.group_protocol {
        GroupProtocol::Classic => classic::leave(&mut coordinator, id, limit).await,
        GroupProtocol::Consumer => incremental::leave(&mut coordinator, id, limit).await,
    };
    match outcome {
        Ok(()) => tracing::info!("left the group"),
        Err(error) => {
            tracing::debug!(%error, "the group will notice by itself that the consumer has left")
        }
    }
}

fn log_join(shared: &Shared) {
    let member = shared.lock().member.clone();
    let group = Printable(shared.config.group_id.as_deref().unwrap_or_default());
    tracing::info!(
        generation = member.generation,
        "joined group {group} as {}",
        Printable(&*member.id)
    );
}

/// Refuses an assignment, given the size of each topic's part, that would exceed the memory limit.
fn afford(shared: &Shared, sizes: impl Iterator<Item = usize>) -> Result<(), ConsumeError> {
    let limit = shared.client.config().limits.decoded_bytes;
    if sizes.sum::<usize>() > limit / PARTITION_COST {
        let message = "assignment";
        return Err(ConsumeError::BadAssignment(DecodeError::DecodedTooLarge {
            message,
            limit,
        }));
    }
    Ok(())
}

/// Gives partitions up, once the application has heard of it and has had its chance to commit.
async fn release(shared: &Shared, partitions: &[TopicPartition]) {
    if partitions.is_empty() {
        return;
    }
    shared.update(|state| {
        state.revoke(partitions);
        state
            .inbox
            .announce_release(Event::Revoked(partitions.to_vec()));
    });
    let streams_ended = shared.until(|state| {
        let mut cursors = partitions.iter().filter_map(|it| state.cursors.get(it));
        cursors.all(|it| it.stream_holds_from.is_none())
    });
    // The other half of the time that the group allows is for the commit and the join.
    let _ = timeout(shared.config.max_poll_interval / 2, streams_ended).await;
    shared.until(|state| state.inbox.is_acknowledged()).await;
    commit::before_release(shared).await;
    shared.update(|state| state.unassign(partitions));
}

/// The topics subscribed to, and the revision of that list.
fn subscription(shared: &Shared) -> (Vec<TopicName>, u64) {
    let state = shared.lock();
    let current = state.subscription.as_ref();
    current.map_or_else(Default::default, |it| {
        (it.topics.iter().cloned().collect(), it.revision)
    })
}

async fn resubscribed(shared: &Shared, revision: u64) {
    let differs = |state: &mut State| {
        state
            .subscription
            .as_ref()
            .is_some_and(|it| it.revision != revision)
    };
    shared.until(differs).await;
}
