//! Two members join a group, commit and leave.

use redial::protocol::ResponseError;
use redial::protocol::messages::leave_group_request::MemberIdentity;
use redial::protocol::messages::*;
use redial::protocol::protocol::StrBytes;

use super::requests::{commit, committed, heartbeat, join, sync, text};
use super::{Wire, outcome, until};

struct Script<'a> {
    name: &'a str,
    lines: Vec<String>,
}

pub async fn converse(first: &mut Wire, second: &mut Wire, name: &str) -> Vec<String> {
    let mut script = Script {
        name,
        lines: Vec::new(),
    };
    script.find_coordinator(first).await;
    let leader = script.alone(first).await;
    script.together(first, second, &leader).await;
    script.lines
}

/// A first join comes again, as when a proxy delivers it late.
pub async fn static_members(wire: &mut Wire, name: &str) -> Vec<String> {
    let mut script = Script {
        name,
        lines: Vec::new(),
    };
    let instance = Some(text("instance"));
    let first_join = join(name, &StrBytes::default()).with_group_instance_id(instance.clone());
    wire.send(&first_join).await;
    let live = script.joined(wire, "static member").await;
    wire.send(&sync(name, &live)).await;
    script.synced(wire).await;
    wire.send(&first_join).await;
    script.joined(wire, "same instance").await;

    let beat = heartbeat(name, &live.member_id, 1).with_group_instance_id(instance);
    script.note(
        "heartbeat of the replaced member",
        wire.call(&beat).await.error_code,
    );
    let again = first_join.clone().with_member_id(live.member_id);
    script.note(
        "join of the replaced member",
        wire.call(&again).await.error_code,
    );
    wire.send(&first_join).await;
    let back = script.joined(wire, "replaced member, with no id").await;
    wire.send(&sync(name, &back)).await;
    script.synced(wire).await;
    script.lines
}

impl Script<'_> {
    async fn find_coordinator(&mut self, wire: &mut Wire) {
        let request = match wire.version::<FindCoordinatorRequest>() {
            ..4 => FindCoordinatorRequest::default().with_key(text(self.name)),
            _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![text(self.name)]),
        };
        let found = wire.call(&request).await;
        let node = found
            .coordinators
            .first()
            .map_or(found.node_id, |found| found.node_id);
        self.lines.push(format!("coordinator: {}", node.0));
    }

    async fn alone(&mut self, wire: &mut Wire) -> StrBytes {
        let nobody = StrBytes::default();
        self.fetch_offset(wire).await;
        self.commit(wire, "from outside an empty group", &nobody, -1)
            .await;
        let hasty = wire
            .call(&join(self.name, &nobody).with_session_timeout_ms(1))
            .await;
        self.note("join with a 1 ms session", hasty.error_code);

        self.start_joining(wire).await;
        let joined = self.joined(wire, "first member").await;
        let id = joined.member_id.clone();
        self.commit(wire, "before the assignment", &id, 1).await;
        self.beat(wire, "before the assignment", &id, 1).await;
        wire.send(&sync(self.name, &joined)).await;
        self.synced(wire).await;
        self.beat(wire, "of a stranger", &text("stranger"), 1).await;
        self.beat(wire, "in another generation", &id, 5).await;
        self.commit(wire, "in another generation", &id, 0).await;
        self.commit(wire, "from outside", &nobody, -1).await;
        self.commit(wire, "as a member", &id, 1).await;
        self.fetch_offset(wire).await;
        let other_type = wire
            .call(&join(self.name, &nobody).with_protocol_type(text("other")))
            .await;
        self.note("join with another protocol", other_type.error_code);
        id
    }

    async fn together(&mut self, first: &mut Wire, second: &mut Wire, leader: &StrBytes) {
        self.start_joining(second).await;
        let beat = heartbeat(self.name, leader, 1);
        until("a rebalance", async || {
            (first.call(&beat).await.error_code != 0).then_some(())
        })
        .await;
        self.beat(first, "while another joins", leader, 1).await;
        self.commit(first, "while another joins", leader, 1).await;
        first.send(&join(self.name, leader)).await;
        let leads = self.joined(first, "first member").await;
        let follows = self.joined(second, "second member").await;
        second.send(&sync(self.name, &follows)).await;
        first.send(&sync(self.name, &leads)).await;
        self.synced(first).await;
        self.synced(second).await;
        second.send(&join(self.name, &follows.member_id)).await;
        self.joined(second, "second member, unchanged").await;

        self.leave(first, leader).await;
        self.leave(first, leader).await;
        self.beat(second, "after the leader left", &follows.member_id, 2)
            .await;
        second.send(&join(self.name, &follows.member_id)).await;
        self.joined(second, "second member").await;
    }

    async fn start_joining(&mut self, wire: &mut Wire) {
        let mut request = join(self.name, &StrBytes::default());
        if wire.version::<JoinGroupRequest>() >= 4 {
            let invited = wire.call(&request).await;
            assert_eq!(invited.error_code, ResponseError::MemberIdRequired.code());
            request.member_id = invited.member_id;
        }
        wire.send(&request).await;
    }

    async fn joined(&mut self, wire: &mut Wire, who: &str) -> JoinGroupResponse {
        let joined = wire.receive::<JoinGroupRequest>().await.unwrap();
        self.lines.push(format!(
            "join of the {who}: {}, generation {}, leads {}, sees {}",
            outcome(joined.error_code),
            joined.generation_id,
            joined.leader == joined.member_id,
            joined.members.len(),
        ));
        joined
    }

    async fn synced(&mut self, wire: &mut Wire) {
        let synced = wire.receive::<SyncGroupRequest>().await.unwrap();
        self.lines.push(format!(
            "sync: {}, {:?}",
            outcome(synced.error_code),
            synced.assignment
        ));
    }

    async fn beat(&mut self, wire: &mut Wire, when: &str, member: &StrBytes, generation: i32) {
        let response = wire.call(&heartbeat(self.name, member, generation)).await;
        self.note(&format!("heartbeat {when}"), response.error_code);
    }

    async fn commit(&mut self, wire: &mut Wire, when: &str, member: &StrBytes, generation: i32) {
        let request = commit(self.name, member, generation);
        let response = wire.call(&request).await;
        self.note(
            &format!("commit {when}"),
            response.topics[0].partitions[0].error_code,
        );
    }

    async fn fetch_offset(&mut self, wire: &mut Wire) {
        let offset = committed(wire, self.name).await;
        self.lines.push(format!("committed offset: {offset}"));
    }

    async fn leave(&mut self, wire: &mut Wire, member: &StrBytes) {
        let request = LeaveGroupRequest::default().with_group_id(GroupId(text(self.name)));
        let request = match wire.version::<LeaveGroupRequest>() {
            ..3 => request.with_member_id(member.clone()),
            _ => request.with_members(vec![
                MemberIdentity::default().with_member_id(member.clone()),
            ]),
        };
        let left = wire.call(&request).await;
        self.note(
            "leave",
            left.members
                .first()
                .map_or(left.error_code, |member| member.error_code),
        );
    }

    fn note(&mut self, what: &str, code: i16) {
        self.lines.push(format!("{what}: {}", outcome(code)));
    }
}
