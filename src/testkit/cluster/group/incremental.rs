//! `group.protocol=consumer` (KIP-848): the coordinator assigns, and leads each member to its share
//! a heartbeat at a time. A partition goes to its next member only when the last has let it go.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest as Heartbeat;
use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::consumer_group_describe_response::{
    self as described, DescribedGroup,
};
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;
use uuid::Uuid;

use super::assignor;
use crate::testkit::cluster::api::millis;
use crate::testkit::cluster::topic::Topics;

/// Member epochs with a meaning of their own.
pub(in crate::testkit::cluster) const JOIN: i32 = 0;
pub(in crate::testkit::cluster) const LEAVE_FOR_NOW: i32 = -2;

/// A partition, by the id of its topic.
pub(in crate::testkit::cluster) type Key = (Uuid, i32);

#[derive(Default)]
pub(in crate::testkit::cluster) struct Incremental {
    pub(super) epoch: i32,
    pub(super) members: Vec<Member>,
    /// The topic of each partition that the targets were made from.
    partitions: BTreeMap<Key, StrBytes>,
}

pub(super) struct Member {
    pub id: StrBytes,
    instance: Option<StrBytes>,
    pub topics: BTreeSet<StrBytes>,
    /// What it is to hold in the end.
    pub target: BTreeSet<Key>,
    /// What it may be reading, and its epoch when it got each.
    held: BTreeMap<Key, i32>,
    /// What it has been told to let go, of that, and by when.
    revoking: Option<(BTreeSet<Key>, Instant)>,
    epoch: i32,
    previous_epoch: i32,
    rebalance_timeout: Duration,
    session_timeout: Duration,
    pub heard_at: Instant,
}

/// What a heartbeat is told.
pub(in crate::testkit::cluster) struct Standing {
    pub id: StrBytes,
    pub epoch: i32,
    /// `None` if the member knows it already.
    pub assignment: Option<BTreeSet<Key>>,
}

impl Incremental {
    /// Takes a heartbeat that joins or stays, from the member `id`.
    pub fn heartbeat(
        &mut self,
        id: StrBytes,
        request: &Heartbeat,
        topics: &Topics,
        session_timeout: Duration,
        now: Instant,
    ) -> Result<Standing, ResponseError> {
        let owned = request.topic_partitions.as_ref().map(|topics| {
            let keys = topics.iter().flat_map(|topic| {
                let indexes = topic.partitions.iter();
                indexes.map(|index| (topic.topic_id, *index))
            });
            keys.collect()
        });
        let index = if request.member_epoch == JOIN {
            self.join(id, &request.instance_id, now)?
        } else {
            let index = self.find(&id, &request.instance_id)?;
            self.members[index].check_epoch(request.member_epoch, owned.as_ref())?;
            index
        };
        let member = &mut self.members[index];
        (member.heard_at, member.session_timeout) = (now, session_timeout);
        let has_resubscribed = member.update(request);
        let before = member.assignment();

        let partitions = self.subscribed_partitions(topics);
        if has_resubscribed || partitions != self.partitions {
            self.partitions = partitions;
            self.reassign();
        }
        self.reconcile(index, owned.as_ref(), now);

        let member = &self.members[index];
        // A member sends every field when it may have missed a reply.
        let is_full = request.rebalance_timeout_ms >= 0
            && request.subscribed_topic_names.is_some()
            && owned.is_some();
        Ok(Standing {
            id: member.id.clone(),
            epoch: member.epoch,
            assignment: Some(member.assignment()).filter(|after| is_full || *after != before),
        })
    }

    pub fn describe(&self) -> DescribedGroup {
        let is_settled = |it: &Member| it.epoch == self.epoch && it.assignment() == it.target;
        let state = match &self.members[..] {
            [] => "Empty",
            members if members.iter().all(is_settled) => "Stable",
            _ => "Reconciling",
        };
        let members = self.members.iter().map(|member| {
            let keys = Vec::from_iter(member.assignment());
            let topics = keys.chunk_by(|a, b| a.0 == b.0).filter_map(|keys| {
                let topic = described::TopicPartitions::default()
                    .with_topic_id(keys[0].0)
                    .with_topic_name(TopicName(self.partitions.get(&keys[0])?.clone()));
                Some(topic.with_partitions(keys.iter().map(|it| it.1).collect()))
            });
            described::Member::default()
                .with_member_id(member.id.clone())
                .with_instance_id(member.instance.clone())
                .with_assignment(
                    described::Assignment::default().with_topic_partitions(topics.collect()),
                )
        });
        DescribedGroup::default()
            .with_group_state(state.into())
            .with_members(members.collect())
    }

    /// A static member that leaves for now keeps its partitions until its session ends.
    pub fn leave(&mut self, request: &Heartbeat) -> Result<(), ResponseError> {
        let index = self.find(&request.member_id, &request.instance_id)?;
        if request.member_epoch == LEAVE_FOR_NOW {
            let member = &mut self.members[index];
            member.finish_revoking();
            member.held.values_mut().for_each(|since| *since = JOIN);
            member.epoch = LEAVE_FOR_NOW;
        } else {
            self.members.remove(index);
            self.reassign();
        }
        Ok(())
    }

    /// An older epoch will do for partitions that the member has held ever since.
    pub fn allow_commit(
        &self,
        id: &StrBytes,
        epoch: i32,
        partitions: &[Key],
    ) -> Result<(), ResponseError> {
        let member = &self.members[self.find(id, &None)?];
        let has_held = |key| member.held.get(key).is_some_and(|since| *since <= epoch);
        if epoch == member.epoch || (epoch < member.epoch && partitions.iter().all(has_held)) {
            return Ok(());
        }
        Err(ResponseError::StaleMemberEpoch)
    }

    pub fn allow_offset_fetch(&self, id: &StrBytes, epoch: i32) -> Result<(), ResponseError> {
        if self.members[self.find(id, &None)?].epoch == epoch {
            return Ok(());
        }
        Err(ResponseError::StaleMemberEpoch)
    }

    /// Expels the members that fell silent, or took too long to let go.
    pub(super) fn advance(&mut self, now: Instant) {
        while let Some(index) = self.members.iter().position(|it| it.expiry() <= now) {
            self.members.remove(index);
            self.reassign();
        }
    }

    /// An instance id is free only once its member has left, even for that same member.
    fn join(
        &mut self,
        id: StrBytes,
        instance: &Option<StrBytes>,
        now: Instant,
    ) -> Result<usize, ResponseError> {
        if let Some(index) = self.find_instance(instance) {
            let member = &mut self.members[index];
            if member.epoch != LEAVE_FOR_NOW {
                return Err(ResponseError::UnreleasedInstanceId);
            }
            (member.id, member.epoch) = (id, JOIN);
            return Ok(index);
        }
        Ok(self.find(&id, &None).unwrap_or_else(|_| {
            self.members.push(Member::new(id, instance.clone(), now));
            self.members.len() - 1
        }))
    }

    fn find(&self, id: &StrBytes, instance: &Option<StrBytes>) -> Result<usize, ResponseError> {
        let found = match instance {
            Some(_) => self.find_instance(instance),
            None => self.members.iter().position(|member| member.id == *id),
        };
        match found {
            Some(index) if self.members[index].id == *id => Ok(index),
            Some(_) => Err(ResponseError::FencedInstanceId),
            None => Err(ResponseError::UnknownMemberId),
        }
    }

    fn find_instance(&self, instance: &Option<StrBytes>) -> Option<usize> {
        self.members
            .iter()
            .position(|member| instance.is_some() && member.instance == *instance)
    }

    fn subscribed_partitions(&self, topics: &Topics) -> BTreeMap<Key, StrBytes> {
        let names: BTreeSet<_> = self.members.iter().flat_map(|it| &it.topics).collect();
        let mut partitions = BTreeMap::new();
        for name in names {
            if let Ok(topic) = topics.get(name) {
                let indexes = 0..topic.partitions.len() as i32;
                partitions.extend(indexes.map(|index| ((topic.id, index), name.clone())));
            }
        }
        partitions
    }

    fn reassign(&mut self) {
        self.epoch += 1;
        assignor::assign(&mut self.members, &self.partitions);
    }

    /// Moves a member a step towards its target: it first lets go, and then gets what is free.
    fn reconcile(&mut self, index: usize, owned: Option<&BTreeSet<Key>>, now: Instant) {
        let owns_any = |keys: &BTreeSet<Key>| owned.is_none_or(|owned| !owned.is_disjoint(keys));
        let is_free = |key: &&Key| self.members.iter().all(|it| !it.held.contains_key(key));
        let member = &self.members[index];
        let mut gained: Vec<_> = member.target.iter().filter(is_free).copied().collect();

        let member = &mut self.members[index];
        match &member.revoking {
            Some((keys, _)) if owns_any(keys) => return,
            Some((keys, _)) => gained.extend(keys.intersection(&member.target)),
            None if member.epoch == self.epoch && member.assignment() == member.target => return,
            None => {}
        }
        member.finish_revoking();
        member.previous_epoch = member.epoch;
        let surplus = &member.assignment() - &member.target;
        if !surplus.is_empty() && owns_any(&surplus) {
            member.revoking = Some((surplus, now + member.rebalance_timeout));
            return;
        }
        member.epoch = self.epoch;
        member.held.retain(|key, _| !surplus.contains(key));
        let gained = gained.into_iter().map(|key| (key, self.epoch));
        member.held.extend(gained);
    }
}

impl Member {
    fn new(id: StrBytes, instance: Option<StrBytes>, now: Instant) -> Self {
        Self {
            id,
            instance,
            topics: BTreeSet::new(),
            target: BTreeSet::new(),
            held: BTreeMap::new(),
            revoking: None,
            epoch: JOIN,
            previous_epoch: JOIN,
            rebalance_timeout: Duration::ZERO,
            session_timeout: Duration::ZERO,
            heard_at: now,
        }
    }

    /// Takes on the fields that `request` has, and tells whether the topics changed.
    fn update(&mut self, request: &Heartbeat) -> bool {
        if request.rebalance_timeout_ms >= 0 {
            self.rebalance_timeout = millis(request.rebalance_timeout_ms);
        }
        let Some(names) = &request.subscribed_topic_names else {
            return false;
        };
        let topics = names.iter().map(|name| name.0.clone()).collect();
        std::mem::replace(&mut self.topics, topics) != self.topics
    }

    /// The previous epoch will do if only the reply was lost.
    fn check_epoch(&self, epoch: i32, owned: Option<&BTreeSet<Key>>) -> Result<(), ResponseError> {
        let missed_reply = epoch < self.epoch
            && epoch == self.previous_epoch
            && owned.is_some_and(|owned| owned.is_subset(&self.assignment()));
        if epoch == self.epoch || missed_reply {
            return Ok(());
        }
        Err(ResponseError::FencedMemberEpoch)
    }

    /// What it is told to hold.
    fn assignment(&self) -> BTreeSet<Key> {
        let is_revoked = |key| matches!(&self.revoking, Some((keys, _)) if keys.contains(key));
        let kept = self.held.keys().filter(|key| !is_revoked(*key));
        kept.copied().collect()
    }

    fn finish_revoking(&mut self) {
        if let Some((keys, _)) = self.revoking.take() {
            self.held.retain(|key, _| !keys.contains(key));
        }
    }

    fn expiry(&self) -> Instant {
        let session = self.heard_at + self.session_timeout;
        let revoking = self.revoking.as_ref();
        revoking.map_or(session, |(_, deadline)| session.min(*deadline))
    }
}
