//! The first half of a rebalance: gathering the members, and choosing a protocol.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::{Group, Member, Pending, Phase};

/// Kafka's `group.min.session.timeout.ms` and `group.max.session.timeout.ms`.
const SESSION_TIMEOUTS: RangeInclusive<i32> = 6_000..=1_800_000;
const FIRST_TO_REQUIRE_ID: i16 = 4;
const FIRST_TO_SKIP_ASSIGNMENT: i16 = 9;

type Joined = Result<Pending<JoinGroupResponse>, ResponseError>;

impl Group {
    pub fn join(
        &mut self,
        request: &JoinGroupRequest,
        version: i16,
        client_id: &str,
        now: Instant,
    ) -> Joined {
        self.check_join(request)?;
        self.incremental = None;
        let (id, instance) = (&request.member_id, &request.group_instance_id);
        if self.invited.remove(id) {
            return Ok(self.add(id.clone(), request, now));
        }
        if !id.is_empty() {
            return Ok(self.rejoin(self.find(id, instance)?, request, now));
        }
        let id = self.issue_id(instance.as_deref().unwrap_or(client_id));
        Ok(match self.find_instance(instance) {
            Some(index) => self.take_over(index, id, request, version, now),
            None if instance.is_none() && version >= FIRST_TO_REQUIRE_ID => self.invite(id),
            None => self.add(id, request, now),
        })
    }

    fn check_join(&self, request: &JoinGroupRequest) -> Result<(), ResponseError> {
        if !SESSION_TIMEOUTS.contains(&request.session_timeout_ms) {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        let same_type = self.member_ids().is_empty()
            || (self.incremental.is_none() && self.protocol_type == request.protocol_type);
        if !same_type
            || !request
                .protocols
                .iter()
                .any(|offered| self.all_support(&offered.name))
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        Ok(())
    }

    fn invite(&mut self, id: StrBytes) -> Pending<JoinGroupResponse> {
        self.invited.insert(id.clone());
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let code = ResponseError::MemberIdRequired.code();
        let _ = sender.send(Ok(JoinGroupResponse::default()
            .with_error_code(code)
            .with_member_id(id)));
        receiver
    }

    fn add(
        &mut self,
        id: StrBytes,
        request: &JoinGroupRequest,
        now: Instant,
    ) -> Pending<JoinGroupResponse> {
        let mut member = Member::new(id, request.group_instance_id.clone(), now);
        member.update(request, now);
        let pending = member.join.wait();
        self.members.push(member);
        self.protocol_type = request.protocol_type.clone();
        self.rebalance(now);
        pending
    }

    /// A member that only missed the answer gets it again. The leader's join always rebalances a
    /// stable group, which is how it reacts to new partitions.
    fn rejoin(
        &mut self,
        index: usize,
        request: &JoinGroupRequest,
        now: Instant,
    ) -> Pending<JoinGroupResponse> {
        let changed = self.members[index].update(request, now);
        let pending = self.members[index].join.wait();
        match self.phase {
            Phase::Syncing(_) if !changed => self.welcome(index),
            Phase::Stable if !changed && index > 0 => self.welcome(index),
            _ => self.rebalance(now),
        }
        pending
    }

    /// A static member has restarted. It inherits its assignment, and its old self is fenced.
    fn take_over(
        &mut self,
        index: usize,
        id: StrBytes,
        request: &JoinGroupRequest,
        version: i16,
        now: Instant,
    ) -> Pending<JoinGroupResponse> {
        let member = &mut self.members[index];
        member.turn_away(ResponseError::FencedInstanceId);
        let old_id = std::mem::replace(&mut member.id, id);
        member.update(request, now);
        let pending = member.join.wait();
        if self.phase != Phase::Stable || self.vote() != self.protocol {
            self.rebalance(now);
            return pending;
        }
        let mut response = self.join_response(index);
        if index == 0 && version >= FIRST_TO_SKIP_ASSIGNMENT {
            response.skip_assignment = true;
        } else if index == 0 {
            // Not knowing that it leads keeps an older client from assigning.
            (response.leader, response.members) = (old_id, Vec::new());
        }
        self.members[index].join.answer(Ok(response));
        pending
    }

    /// Starts a rebalance unless one is gathering members, and ends that once it has them all.
    pub(super) fn rebalance(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Joining(_)) {
            self.phase = Phase::Joining(now + self.rebalance_timeout());
            for member in self
                .members
                .iter_mut()
                .filter(|member| member.sync.is_waiting())
            {
                member.heard_at = now;
                member.sync.answer(Err(ResponseError::RebalanceInProgress));
            }
        }
        if self.members.iter().all(|member| member.join.is_waiting()) {
            self.finish_joining(now);
        }
    }

    /// Starts the next generation. A static member that is absent stays in it, but can't lead.
    pub(super) fn finish_joining(&mut self, now: Instant) {
        let deadline = now + self.rebalance_timeout();
        self.phase = match self.members.iter().position(|it| it.join.is_waiting()) {
            Some(leader) => {
                self.members[..=leader].rotate_right(1);
                Phase::Syncing(deadline)
            }
            None if self.members.is_empty() => Phase::Stable,
            None => {
                // A timeout of zero must not stop the clock.
                self.phase = Phase::Joining(deadline.max(now + Duration::from_millis(1)));
                return;
            }
        };
        self.generation += 1;
        self.protocol = self.vote();
        for index in 0..self.members.len() {
            self.members[index].heard_at = now;
            self.welcome(index);
        }
    }

    fn rebalance_timeout(&self) -> Duration {
        let timeouts = self.members.iter().map(|member| member.rebalance_timeout);
        timeouts.max().unwrap_or_default()
    }

    /// Each member votes for its first choice among the protocols that all support.
    fn vote(&self) -> StrBytes {
        let choices = self.members.iter().filter_map(|member| {
            let mut names = member.protocols.iter().map(|offered| &offered.name);
            names.find(|name| self.all_support(name))
        });
        let votes: Vec<_> = choices.collect();
        // Reversed, so that a tie goes to the longest-standing member.
        let winner = votes
            .iter()
            .rev()
            .max_by_key(|name| votes.iter().filter(|vote| vote == name).count());
        winner.copied().cloned().unwrap_or_default()
    }

    fn all_support(&self, protocol: &StrBytes) -> bool {
        self.members
            .iter()
            .all(|member| member.metadata(protocol).is_some())
    }

    fn welcome(&mut self, index: usize) {
        let response = self.join_response(index);
        self.members[index].join.answer(Ok(response));
    }

    fn join_response(&self, index: usize) -> JoinGroupResponse {
        let shown = if index == 0 { &self.members[..] } else { &[] };
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(self.protocol.clone()))
            .with_leader(self.members[0].id.clone())
            .with_member_id(self.members[index].id.clone())
            .with_members(
                shown
                    .iter()
                    .map(|member| member.describe(&self.protocol))
                    .collect(),
            )
    }
}
