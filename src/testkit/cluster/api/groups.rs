//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::ops::ControlFlow;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    DescribeGroupsRequest, DescribeGroupsResponse, HeartbeatRequest, HeartbeatResponse,
    JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest,
    SyncGroupResponse,
};
use tokio::time::Instant;

use super::{Api, Incoming, code_of};
use crate::testkit::cluster::group::{Claim, Group, Pending};
use crate::testkit::cluster::topic::Topics;

const FIRST_WITH_MANY_MEMBERS: i16 = 3;

/// Applies `action` to a group, if this broker coordinates it.
pub(super) fn with_group<T>(
    incoming: &Incoming,
    name: &str,
    action: impl FnOnce(&mut Group, Instant) -> Result<T, ResponseError>,
) -> Result<T, ResponseError> {
    with_group_and_topics(incoming, name, |group, _, now| action(group, now))
}

pub(super) fn with_group_and_topics<T>(
    incoming: &Incoming,
    name: &str,
    action: impl FnOnce(&mut Group, &Topics, Instant) -> Result<T, ResponseError>,
) -> Result<T, ResponseError> {
    if name.is_empty() {
        return Err(ResponseError::InvalidGroupId);
    }
    incoming.shared.change(|state| {
        let (group, topics) = state.group_and_topics(name);
        if group.coordinator() != Some(incoming.broker) {
            return Err(ResponseError::NotCoordinator);
        }
        action(group, topics, Instant::now())
    })
}

/// Waits for an answer, and keeps the group's clock running meanwhile.
async fn wait<T>(incoming: &Incoming, name: &str, pending: Pending<T>) -> Result<T, ResponseError> {
    let clock = incoming
        .shared
        .wait(|state| ControlFlow::Continue(state.group(name).deadline()));
    tokio::select! {
        biased;
        answer = pending => answer.unwrap_or(Err(ResponseError::UnknownMemberId)),
        never = clock => never,
    }
}

impl Api for JoinGroupRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<JoinGroupResponse, ResponseError> {
        let pending = with_group(incoming, &self.group_id, |group, now| {
            group.join(self, incoming.version(), incoming.client_id(), now)
        })?;
        wait(incoming, &self.group_id, pending).await
    }

    fn refuse(&self, _: i16, code: i16) -> JoinGroupResponse {
        JoinGroupResponse::default()
            .with_error_code(code)
            .with_member_id(self.member_id.clone())
    }
}

impl Api for SyncGroupRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<SyncGroupResponse, ResponseError> {
        let (pending, (kind, name)) = with_group(incoming, &self.group_id, |group, now| {
            Ok((group.sync(self, now)?, group.protocol()))
        })?;
        Ok(SyncGroupResponse::default()
            .with_protocol_type(Some(kind))
            .with_protocol_name(Some(name))
            .with_assignment(wait(incoming, &self.group_id, pending).await?))
    }

    fn refuse(&self, _: i16, code: i16) -> SyncGroupResponse {
        SyncGroupResponse::default().with_error_code(code)
    }
}

impl Api for HeartbeatRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<HeartbeatResponse, ResponseError> {
        let claim = Claim {
            member: &self.member_id,
            instance: &self.group_instance_id,
            generation: self.generation_id,
        };
        with_group(incoming, &self.group_id, |group, now| {
            group.heartbeat(&claim, now)
        })?;
        Ok(HeartbeatResponse::default())
    }

    fn refuse(&self, _: i16, code: i16) -> HeartbeatResponse {
        HeartbeatResponse::default().with_error_code(code)
    }
}

impl Api for LeaveGroupRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<LeaveGroupResponse, ResponseError> {
        with_group(incoming, &self.group_id, |group, now| {
            if incoming.version() < FIRST_WITH_MANY_MEMBERS {
                group.leave(&self.member_id, &None, now)?;
            }
            let members = self.members.iter().map(|member| {
                let left = group.leave(&member.member_id, &member.group_instance_id, now);
                MemberResponse::default()
                    .with_member_id(member.member_id.clone())
                    .with_group_instance_id(member.group_instance_id.clone())
                    .with_error_code(code_of(&left))
            });
            Ok(LeaveGroupResponse::default().with_members(members.collect()))
        })
    }

    fn refuse(&self, _: i16, code: i16) -> LeaveGroupResponse {
        LeaveGroupResponse::default().with_error_code(code)
    }
}

impl Api for DescribeGroupsRequest {
    async fn answer(&self, incoming: &Incoming) -> Result<DescribeGroupsResponse, ResponseError> {
        let groups = self.groups.iter().map(|id| {
            let found = with_group(incoming, id, |group, _| Ok(group.describe()));
            let code = code_of(&found);
            (found.unwrap_or_default().with_error_code(code)).with_group_id(id.clone())
        });
        Ok(DescribeGroupsResponse::default().with_groups(groups.collect()))
    }

    fn refuse(&self, _: i16, code: i16) -> DescribeGroupsResponse {
        let refusal = DescribedGroup::default().with_error_code(code);
        let groups = (self.groups.iter()).map(|id| refusal.clone().with_group_id(id.clone()));
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }
}
