//! Listing, describing and deleting groups.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
    consumer_group_describe_response, describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;

use super::dispatch::{Answers, Effect, Route};
use super::error::check;
use super::{Admin, AdminError, AdminErrorKind, Results, names, text};
use crate::Target;
use crate::config::Limits;
use crate::wire::group::decode_assignment;

const CLASSIC: &str = "classic";
/// The name of KIP-848's protocol, and also the protocol type of all who read records.
const CONSUMER: &str = "consumer";

/// A group, as its coordinator lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupSummary {
    /// Its `group.id`.
    pub id: String,
    /// Such as `Stable` or `Empty`. Brokers before Kafka 2.6 don't say.
    pub state: Option<String>,
    /// `classic`, `consumer`, `share` or `streams`.
    pub protocol: String,
    /// What its members are, such as `consumer` or `connect`. Empty if it has only offsets.
    pub protocol_type: String,
}

/// A group of the `classic` or the `consumer` protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// Such as `Stable`, `Empty`, `PreparingRebalance` or `Reconciling`.
    pub state: String,
    /// Its `group.protocol`: `classic` or `consumer`.
    pub protocol: String,
    /// What its members are, such as `consumer` or `connect`. Empty if it has only offsets.
    pub protocol_type: String,
    /// What shares out its partitions, such as `range`, once that is settled.
    pub assignor: Option<String>,
    /// Its members.
    pub members: Vec<Member>,
}

/// A member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// The id that it has in the group.
    pub id: String,
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// The address from which it reaches the coordinator.
    pub host: String,
    /// The partitions that it holds, by topic. Empty if it is no consumer.
    pub assignment: BTreeMap<String, Vec<i32>>,
}

/// Groups.
impl Admin {
    /// The groups that each live broker coordinates, by the broker's id.
    pub async fn list_groups(&self) -> Result<Results<i32, Vec<GroupSummary>>, AdminError> {
        let brokers = self.describe_cluster().await?.brokers;
        let ask = |target, ids: Vec<i32>| async move {
            let reply = self
                .client
                .send(target, ListGroupsRequest::default())
                .await?;
            check(reply.error_code, &None)?;
            let groups = reply.groups.iter().map(|it| GroupSummary {
                id: it.group_id.to_string(),
                state: if_given(&it.group_state),
                protocol: if_given(&it.group_type).map_or(CLASSIC.into(), |it| it.to_lowercase()),
                protocol_type: it.protocol_type.to_string(),
            });
            Ok(Results::from([(ids[0], Ok(groups.collect()))]))
        };
        let ids = brokers.iter().map(|it| it.id).collect();
        Ok(self
            .dispatch(Effect::Read, ids, |id| Route::Broker(*id), ask)
            .await)
    }

    /// These groups and their members. A share or streams group counts as not found.
    pub async fn describe_groups(
        &self,
        groups: impl IntoIterator<Item: AsRef<str>>,
    ) -> Results<String, Group> {
        let ask = |target: Target, ids: Vec<String>| async move {
            let mut groups = self.describe_classic(target.clone(), &ids).await?;
            let others = groups
                .iter()
                .filter(|(_, it)| is(it, AdminErrorKind::NotFound));
            let others = Vec::from_iter(others.map(|(id, _)| id.clone()));
            if !others.is_empty() {
                let answers = self.describe_incremental(target, &others).await;
                let mut answers = answers.unwrap_or_else(|error| {
                    Results::from_iter(others.into_iter().map(|id| (id, Err(error.clone()))))
                });
                answers.retain(|_, it| !is(it, AdminErrorKind::Unsupported));
                groups.extend(answers);
            }
            Ok(groups)
        };
        self.dispatch(Effect::Read, names(groups), coordinator, ask)
            .await
    }

    /// Deletes groups that have no members, with their offsets.
    pub async fn delete_groups(
        &self,
        groups: impl IntoIterator<Item: AsRef<str>>,
    ) -> Results<String, ()> {
        let ask = |target, ids: Vec<String>| async move {
            let request = DeleteGroupsRequest::default()
                .with_groups_names(ids.iter().map(|it| text(it)).collect());
            let reply = self.client.send(target, request).await?.results;
            let results = reply
                .iter()
                .map(|it| (it.group_id.to_string(), check(it.error_code, &None)));
            Ok(results.collect())
        };
        self.dispatch(Effect::Write, names(groups), coordinator, ask)
            .await
    }

    async fn describe_classic(&self, target: Target, ids: &[String]) -> Answers<String, Group> {
        let request =
            DescribeGroupsRequest::default().with_groups(ids.iter().map(|it| text(it)).collect());
        let reply = self.client.send(target, request).await?.groups;
        let limits = &self.client.config().limits;
        Ok(reply
            .iter()
            .map(|it| (it.group_id.to_string(), Group::classic(it, limits)))
            .collect())
    }

    async fn describe_incremental(&self, target: Target, ids: &[String]) -> Answers<String, Group> {
        let request = ConsumerGroupDescribeRequest::default()
            .with_group_ids(ids.iter().map(|it| text(it)).collect());
        let reply = self.client.send(target, request).await?.groups;
        Ok(reply
            .iter()
            .map(|it| (it.group_id.to_string(), Group::incremental(it)))
            .collect())
    }
}

impl Group {
    fn classic(
        group: &describe_groups_response::DescribedGroup,
        limits: &Limits,
    ) -> Result<Self, AdminError> {
        check(group.error_code, &group.error_message)?;
        // Before version 6, that is how a broker says that it has no such group.
        if group.group_state.as_str() == "Dead" {
            return Err(AdminError::refused(ResponseError::GroupIdNotFound));
        }
        let members = group.members.iter().map(|member| {
            // Members make these bytes up, so one that can't be read is no fault of the group's.
            let assignment = decode_assignment(member.member_assignment.clone(), limits).ok();
            let assignment = assignment.filter(|_| group.protocol_type.as_str() == CONSUMER);
            let topics = assignment.into_iter().flat_map(|it| it.assigned_partitions);
            Member {
                id: member.member_id.to_string(),
                instance_id: member.group_instance_id.as_ref().and_then(if_given),
                client_id: member.client_id.to_string(),
                host: host(&member.client_host),
                assignment: topics
                    .map(|it| (it.topic.to_string(), it.partitions))
                    .collect(),
            }
        });
        Ok(Self {
            state: group.group_state.to_string(),
            protocol: CLASSIC.into(),
            protocol_type: group.protocol_type.to_string(),
            assignor: if_given(&group.protocol_data),
            members: members.collect(),
        })
    }

    fn incremental(
        group: &consumer_group_describe_response::DescribedGroup,
    ) -> Result<Self, AdminError> {
        check(group.error_code, &group.error_message)?;
        let members = group.members.iter().map(|member| {
            let topics = member.assignment.topic_partitions.iter();
            Member {
                id: member.member_id.to_string(),
                instance_id: member.instance_id.as_ref().and_then(if_given),
                client_id: member.client_id.to_string(),
                host: host(&member.client_host),
                assignment: topics
                    .map(|it| (it.topic_name.to_string(), it.partitions.clone()))
                    .collect(),
            }
        });
        Ok(Self {
            state: group.group_state.to_string(),
            protocol: CONSUMER.into(),
            protocol_type: CONSUMER.into(),
            assignor: if_given(&group.assignor_name),
            members: members.collect(),
        })
    }
}

pub(super) fn coordinator(group: &impl AsRef<str>) -> Route {
    Route::Coordinator(group.as_ref().to_owned())
}

fn is<T>(result: &Result<T, AdminError>, kind: AdminErrorKind) -> bool {
    result.as_ref().is_err_and(|it| it.kind() == kind)
}

fn if_given(text: &StrBytes) -> Option<String> {
    (!text.is_empty()).then(|| text.to_string())
}

/// Kafka prints an address as Java does, after a slash.
fn host(text: &str) -> String {
    text.strip_prefix('/').unwrap_or(text).to_owned()
}
