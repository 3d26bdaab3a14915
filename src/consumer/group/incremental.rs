//! `group.protocol=consumer` (KIP-848): the coordinator assigns, in its replies to heartbeats, and
//! only the partitions that move are disturbed.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::protocol::StrBytes;
use tokio::time::sleep;
use uuid::Uuid;

use super::{afford, log_join, release, resubscribed, subscription};
use crate::Client;
use crate::cluster::Metadata;
use crate::consumer::coordinator::Coordinator;
use crate::consumer::partition::{by_topic, topic_name};
use crate::consumer::state::{Member, Shared};
use crate::consumer::{ConsumeError, TopicPartition, millis};

/// Member epochs with a meaning of their own.
const JOIN: i32 = 0;
const LEAVE: i32 = -1;
const LEAVE_FOR_NOW: i32 = -2;

const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// The join that follows a release can lose its reply in turn.
const MAX_RELEASES: u32 = 5;

/// A partition as the coordinator names it: by the id of its topic.
type Key = (Uuid, i32);

struct Membership<'a> {
    coordinator: Coordinator<'a>,
    /// What the coordinator wants this member to hold.
    target: BTreeSet<Key>,
    owned: BTreeMap<Key, TopicPartition>,
    interval: Duration,
    /// Of the subscription in the last heartbeat.
    revision: u64,
}

pub(super) async fn take_part(shared: &Shared, id: &StrBytes) -> Result<Infallible, ConsumeError> {
    let mut membership = Membership::new(shared, id)?;
    membership.join().await?;
    log_join(shared);
    loop {
        // The target is acted on only when it is fresh, and each change is confirmed at once.
        let metadata = shared.client.cached_metadata();
        if !membership.shed().await? && !membership.take_on(&metadata) {
            membership.rest(&metadata).await;
        }
        membership.beat().await?;
    }
}

impl<'a> Membership<'a> {
    fn new(shared: &'a Shared, id: &StrBytes) -> Result<Self, ConsumeError> {
        shared.lock().member = Member {
            id: id.clone(),
            generation: JOIN,
        };
        Ok(Self {
            coordinator: Coordinator::new(shared)?,
            target: BTreeSet::new(),
            owned: BTreeMap::new(),
            interval: MIN_INTERVAL,
            revision: 0,
        })
    }

    /// The instance id may be held by this very member, after a lost reply or a fenced epoch.
    /// Leaving frees it. If it is another's, the coordinator refuses that too.
    async fn join(&mut self) -> Result<(), ConsumeError> {
        let shared = self.coordinator.shared;
        for _ in 0..MAX_RELEASES {
            let unreleased = match self.beat().await {
                Err(error) if error.code() == Some(ResponseError::UnreleasedInstanceId) => error,
                joined => return joined,
            };
            let (id, limit) = (
                shared.lock().member.id.clone(),
                shared.config.default_api_timeout,
            );
            if let Err(error) = leave(&mut self.coordinator, id, limit).await {
                let is_anothers = error.code() == Some(ResponseError::FencedInstanceId);
                return Err(if is_anothers { unreleased } else { error });
            }
        }
        self.beat().await
    }

    async fn beat(&mut self) -> Result<(), ConsumeError> {
        let request = self.request();
        let reply = match self
            .coordinator
            .call(&request, |reply| reply.error_code)
            .await
        {
            Err(error) if error.is_unsupported() => {
                return Err(self.coordinator.refusal(ResponseError::UnsupportedVersion));
            }
            reply => reply?,
        };
        self.coordinator.shared.lock().member = Member {
            id: reply.member_id.unwrap_or(request.member_id),
            generation: reply.member_epoch,
        };
        let interval = reply.heartbeat_interval_ms.try_into().unwrap_or(0);
        self.interval = Duration::from_millis(interval).max(MIN_INTERVAL);
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.iter();
            let sizes = topics.clone().map(|topic| topic.partitions.len());
            afford(self.coordinator.shared, sizes)?;
            let keys = topics.flat_map(|topic| {
                topic
                    .partitions
                    .iter()
                    .map(|index| (topic.topic_id, *index))
            });
            self.target = keys.collect();
        }
        Ok(())
    }

    /// Every field is sent every time, and so is the whole reply. A lost one then costs nothing.
    fn request(&mut self) -> ConsumerGroupHeartbeatRequest {
        let shared = self.coordinator.shared;
        let (topics, revision) = subscription(shared);
        self.revision = revision;
        let member = shared.lock().member.clone();
        let owned = by_topic(self.owned.keys().copied()).map(|(id, indexes)| {
            TopicPartitions::default()
                .with_topic_id(id)
                .with_partitions(indexes)
        });
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.coordinator.group_id())
            .with_member_id(member.id)
            .with_member_epoch(member.generation)
            .with_instance_id(self.coordinator.instance_id())
            .with_rack_id(shared.config.client_rack.clone().map(Into::into))
            .with_rebalance_timeout_ms(millis(shared.config.max_poll_interval))
            .with_subscribed_topic_names(Some(topics))
            .with_server_assignor(shared.config.group_remote_assignor.clone().map(Into::into))
            .with_topic_partitions(Some(owned.collect()))
    }

    /// Gives up what the target no longer has. True if there was any.
    async fn shed(&mut self) -> Result<bool, ConsumeError> {
        let surplus = self
            .owned
            .iter()
            .filter(|(key, _)| !self.target.contains(key));
        let (keys, partitions): (Vec<Key>, Vec<_>) = surplus
            .map(|(key, partition)| (*key, partition.clone()))
            .unzip();
        let shared = self.coordinator.shared;
        tokio::select! {
            biased;
            () = release(shared, &partitions) => {}
            Err(error) = self.keep_beating() => return Err(error),
        }
        for key in &keys {
            self.owned.remove(key);
        }
        Ok(!keys.is_empty())
    }

    async fn keep_beating(&mut self) -> Result<Infallible, ConsumeError> {
        loop {
            sleep(self.interval).await;
            self.beat().await?;
        }
    }

    /// Starts on the new partitions of the target whose topics are known. True if there were any.
    fn take_on(&mut self, metadata: &Metadata) -> bool {
        let names: BTreeMap<_, _> = metadata
            .topics()
            .map(|topic| (topic.id, topic_name(&topic.name)))
            .collect();
        let new = self
            .target
            .iter()
            .filter(|key| !self.owned.contains_key(key));
        let new: Vec<_> = new
            .filter_map(|&(id, index)| {
                Some(((id, index), TopicPartition::of(names.get(&id)?, index)))
            })
            .collect();
        if new.is_empty() {
            return false;
        }
        let partitions = new.iter().map(|(_, partition)| partition.clone());
        self.coordinator
            .shared
            .update(|state| state.accept(partitions));
        self.owned.extend(new);
        true
    }

    async fn rest(&self, metadata: &Metadata) {
        let shared = self.coordinator.shared;
        let lacks_names = self.owned.len() < self.target.len();
        if lacks_names {
            shared.client.request_refresh();
        }
        tokio::select! {
            biased;
            () = sleep(self.interval) => {}
            () = resubscribed(shared, self.revision) => {}
            _ = shared.client.metadata_changed(metadata), if lacks_names => {}
        }
    }
}

pub(super) async fn leave(
    coordinator: &mut Coordinator<'_>,
    id: StrBytes,
    limit: Duration,
) -> Result<(), ConsumeError> {
    let instance_id = coordinator.instance_id();
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(coordinator.group_id())
        .with_member_id(id)
        .with_member_epoch(if instance_id.is_some() {
            LEAVE_FOR_NOW
        } else {
            LEAVE
        })
        .with_instance_id(instance_id);
    coordinator
        .call_within(limit, &request, |reply| reply.error_code)
        .await
        .map(drop)
}

/// A consumer keeps its id for life (KIP-1082), so that its late requests are known as its own.
pub(super) fn new_member_id(client: &Client) -> StrBytes {
    let id = Uuid::from_u64_pair(client.random(), client.random());
    BASE64_URL_SAFE_NO_PAD.encode(id).into()
}
