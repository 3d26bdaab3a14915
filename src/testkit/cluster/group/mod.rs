//! A group's offsets, and Kafka's classic rebalance protocol. `incremental` has the newer one.
//!
//! No timer runs. Whoever touches a group first calls [`Group::advance`].

mod assignor;
mod incremental;
mod join;
mod member;
mod transactional;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::SyncGroupRequest;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use incremental::Incremental;
pub(super) use incremental::{JOIN, Key, LEAVE_FOR_NOW};
use member::Member;
pub(super) use member::Pending;
use transactional::Held;

#[derive(Clone)]
pub(super) struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Option<StrBytes>,
}

impl Committed {
    pub const NONE: Self = Self {
        offset: -1,
        leader_epoch: -1,
        metadata: None,
    };
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// Empty, or every member has its assignment.
    #[default]
    Stable,
    /// Members have until then to join again.
    Joining(Instant),
    /// The leader has until then to send the assignments.
    Syncing(Instant),
}

/// Who a request says that it comes from.
pub(super) struct Claim<'a> {
    pub member: &'a StrBytes,
    pub instance: &'a Option<StrBytes>,
    pub generation: i32,
}

#[derive(Default)]
pub(super) struct Group {
    /// By topic and partition.
    pub offsets: BTreeMap<String, BTreeMap<i32, Committed>>,
    /// By producer id.
    held: BTreeMap<i64, Held>,
    coordinator: Option<i32>,
    phase: Phase,
    generation: i32,
    protocol_type: StrBytes,
    protocol: StrBytes,
    /// The first is the leader.
    members: Vec<Member>,
    /// Ids that were handed out with MEMBER_ID_REQUIRED, and not yet used.
    invited: BTreeSet<StrBytes>,
    ids_issued: u64,
    /// Set if the group has `group.protocol=consumer`. It has no classic members then.
    incremental: Option<Incremental>,
}

impl Group {
    pub fn new(coordinator: Option<i32>) -> Self {
        Self {
            coordinator,
            ..Self::default()
        }
    }

    pub fn coordinator(&self) -> Option<i32> {
        self.coordinator
    }

    pub fn generation(&self) -> i32 {
        let incremental = self.incremental.as_ref();
        incremental.map_or(self.generation, |group| group.epoch)
    }

    pub fn member_ids(&self) -> Vec<String> {
        let incremental = self.incremental.iter().flat_map(|group| &group.members);
        let classic = self.members.iter().map(|member| &member.id);
        let ids = classic.chain(incremental.map(|member| &member.id));
        ids.map(StrBytes::to_string).collect()
    }

    /// The state of a classic group, and its members' shares once it is stable.
    pub fn describe(&self) -> DescribedGroup {
        let state = match self.phase {
            _ if self.incremental.is_some() || !self.exists() => "Dead",
            _ if self.members.is_empty() => "Empty",
            Phase::Stable => "Stable",
            Phase::Joining(_) => "PreparingRebalance",
            Phase::Syncing(_) => "CompletingRebalance",
        };
        let members = self.members.iter().map(|member| {
            let share = (self.phase == Phase::Stable).then(|| member.assignment.clone());
            DescribedGroupMember::default()
                .with_member_id(member.id.clone())
                .with_group_instance_id(member.instance.clone())
                .with_member_assignment(share.unwrap_or_default())
        });
        DescribedGroup::default()
            .with_group_state(state.into())
            .with_protocol_type(self.protocol_type.clone())
            .with_members(members.collect())
    }

    /// Asking for its coordinator is not enough.
    fn exists(&self) -> bool {
        let has_had_members = self.generation() > 0 || !self.members.is_empty();
        has_had_members || !self.offsets.is_empty()
    }

    pub fn list(&self) -> Result<ListedGroup, ResponseError> {
        let (state, protocol, protocol_type) = match &self.incremental {
            _ if !self.exists() => return Err(ResponseError::GroupIdNotFound),
            Some(group) => (group.describe().group_state, "consumer", "consumer".into()),
            None => (
                self.describe().group_state,
                "classic",
                self.protocol_type.clone(),
            ),
        };
        Ok(ListedGroup::default()
            .with_group_state(state)
            .with_group_type(protocol.into())
            .with_protocol_type(protocol_type))
    }

    pub fn delete(&mut self) -> Result<(), ResponseError> {
        self.list()?;
        if !self.member_ids().is_empty() {
            return Err(ResponseError::NonEmptyGroup);
        }
        *self = Self::new(self.coordinator);
        Ok(())
    }

    pub fn issue_id(&mut self, prefix: &str) -> StrBytes {
        self.ids_issued += 1;
        format!("{prefix}-{:06}", self.ids_issued).into()
    }

    /// The group under `group.protocol=consumer`. Only an empty one changes its protocol.
    pub fn incremental(&mut self, joins: bool) -> Result<&mut Incremental, ResponseError> {
        if joins && self.members.is_empty() {
            self.incremental.get_or_insert_default();
        }
        self.incremental
            .as_mut()
            .ok_or(ResponseError::GroupIdNotFound)
    }

    /// The protocol's type and name.
    pub fn protocol(&self) -> (StrBytes, StrBytes) {
        (self.protocol_type.clone(), self.protocol.clone())
    }

    pub fn commit(&mut self, topic: &str, partition: i32, committed: Committed) {
        self.offsets
            .entry(topic.to_owned())
            .or_default()
            .insert(partition, committed);
    }

    /// A new coordinator starts every session afresh.
    pub fn move_to(&mut self, coordinator: Option<i32>, now: Instant) {
        self.coordinator = coordinator;
        for member in &mut self.members {
            member.turn_away(ResponseError::NotCoordinator);
            member.heard_at = now;
        }
        for member in self.incremental.iter_mut().flat_map(|it| &mut it.members) {
            member.heard_at = now;
        }
    }

    /// When [`Self::advance`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let phase = match self.phase {
            Phase::Stable => None,
            Phase::Joining(deadline) | Phase::Syncing(deadline) => Some(deadline),
        };
        self.members
            .iter()
            .filter_map(Member::expiry)
            .chain(phase)
            .min()
    }

    /// Expels the members whose time ran out, in the order that it did.
    pub fn advance(&mut self, now: Instant) {
        if let Some(group) = &mut self.incremental {
            group.advance(now);
        }
        while let Some(at) = self.deadline().filter(|at| *at <= now) {
            let phase = self.phase;
            self.members.retain(|member| match phase {
                Phase::Joining(deadline) if deadline == at => {
                    // Only its session ends a static member.
                    member.join.is_waiting()
                        || (member.instance.is_some() && member.expiry() != Some(at))
                }
                Phase::Syncing(deadline) if deadline == at => member.sync.is_waiting(),
                _ => member.expiry() != Some(at),
            });
            if phase == Phase::Joining(at) {
                self.finish_joining(at);
            } else {
                self.rebalance(at);
            }
        }
    }

    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        now: Instant,
    ) -> Result<Pending<Bytes>, ResponseError> {
        let claim = Claim {
            member: &request.member_id,
            instance: &request.group_instance_id,
            generation: request.generation_id,
        };
        let index = self.hear(&claim, now)?;
        if let Phase::Joining(_) = self.phase {
            return Err(ResponseError::RebalanceInProgress);
        }
        let pending = self.members[index].sync.wait();
        if index == 0 && self.phase != Phase::Stable {
            self.phase = Phase::Stable;
            for member in &mut self.members {
                let given = request
                    .assignments
                    .iter()
                    .find(|given| given.member_id == member.id);
                member.assignment = given
                    .map(|given| given.assignment.clone())
                    .unwrap_or_default();
            }
        }
        if self.phase == Phase::Stable {
            for member in self
                .members
                .iter_mut()
                .filter(|member| member.sync.is_waiting())
            {
                member.heard_at = now;
                member.sync.answer(Ok(member.assignment.clone()));
            }
        }
        Ok(pending)
    }

    pub fn heartbeat(&mut self, claim: &Claim<'_>, now: Instant) -> Result<(), ResponseError> {
        self.hear(claim, now)?;
        match self.phase {
            Phase::Joining(_) => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub fn allow_commit(
        &mut self,
        claim: &Claim<'_>,
        partitions: &[Key],
        now: Instant,
    ) -> Result<(), ResponseError> {
        if claim.generation < 0 && self.member_ids().is_empty() {
            return Ok(());
        }
        if let Some(group) = &self.incremental {
            return group.allow_commit(claim.member, claim.generation, partitions);
        }
        self.hear(claim, now)?;
        match self.phase {
            Phase::Syncing(_) => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Anyone may ask who names no member.
    pub fn allow_offset_fetch(
        &self,
        member: &Option<StrBytes>,
        epoch: i32,
    ) -> Result<(), ResponseError> {
        match &self.incremental {
            Some(group) if member.is_some() || epoch >= 0 => {
                group.allow_offset_fetch(&member.clone().unwrap_or_default(), epoch)
            }
            _ => Ok(()),
        }
    }

    pub fn leave(
        &mut self,
        member: &StrBytes,
        instance: &Option<StrBytes>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        if self.invited.remove(member) {
            return Ok(());
        }
        // An administrator removes a static member by its instance id alone.
        let index = match self.find_instance(instance) {
            Some(index) if member.is_empty() => index,
            _ => self.find(member, instance)?,
        };
        self.members
            .remove(index)
            .turn_away(ResponseError::UnknownMemberId);
        self.rebalance(now);
        Ok(())
    }

    /// Checks a claim, renews that member's session, and gives its index.
    fn hear(&mut self, claim: &Claim<'_>, now: Instant) -> Result<usize, ResponseError> {
        let index = self.find(claim.member, claim.instance)?;
        if claim.generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        self.members[index].heard_at = now;
        Ok(index)
    }

    fn find(&self, id: &StrBytes, instance: &Option<StrBytes>) -> Result<usize, ResponseError> {
        if self
            .find_instance(instance)
            .is_some_and(|index| self.members[index].id != *id)
        {
            return Err(ResponseError::FencedInstanceId);
        }
        self.members
            .iter()
            .position(|member| member.id == *id)
            .ok_or(ResponseError::UnknownMemberId)
    }

    fn find_instance(&self, instance: &Option<StrBytes>) -> Option<usize> {
        self.members
            .iter()
            .position(|member| instance.is_some() && member.instance == *instance)
    }
}
