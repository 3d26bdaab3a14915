//! Members come and go under `group.protocol=consumer`.
//!
//! Kafka may put a new assignment off for a moment, so the lines say whether an epoch rose, and not
//! how far.

use redial::protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use redial::protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::requests::{commit, consumer_heartbeat, text};
use super::{Change, Wire, changes, outcome, until};

/// Sends heartbeats as it is told to, and believes each reply.
#[derive(Clone)]
pub struct Member<'a> {
    name: &'a str,
    pub id: &'a str,
    pub instance: Option<&'a str>,
    pub epoch: i32,
    pub owned: Vec<TopicPartitions>,
}

impl<'a> Member<'a> {
    /// In the group and for the topic `name`.
    pub fn new(name: &'a str, id: &'a str) -> Self {
        Self {
            name,
            id,
            instance: None,
            epoch: 0,
            owned: Vec::new(),
        }
    }

    pub fn request(&self) -> ConsumerGroupHeartbeatRequest {
        consumer_heartbeat(self.name, self.id, self.epoch)
            .with_instance_id(self.instance.map(text))
            .with_topic_partitions(Some(self.owned.clone()))
    }

    pub async fn beat(&mut self, wire: &mut Wire) -> ConsumerGroupHeartbeatResponse {
        let reply = wire.call(&self.request()).await;
        if let Some(assignment) = &reply.assignment {
            let topics = assignment.topic_partitions.iter().map(|topic| {
                TopicPartitions::default()
                    .with_topic_id(topic.topic_id)
                    .with_partitions(topic.partitions.clone())
            });
            (self.epoch, self.owned) = (reply.member_epoch, topics.collect());
        }
        reply
    }

    pub fn count(&self) -> usize {
        self.owned.iter().map(|topic| topic.partitions.len()).sum()
    }

    /// The same member, claiming another epoch and no partitions.
    fn at(&self, epoch: i32) -> Self {
        Self {
            epoch,
            owned: Vec::new(),
            ..self.clone()
        }
    }
}

struct Script<'a> {
    wire: &'a mut Wire,
    lines: Vec<String>,
}

pub async fn converse(wire: &mut Wire, name: &str, admin: impl AsyncFn(Change)) -> Vec<String> {
    let mut script = Script {
        wire,
        lines: Vec::new(),
    };
    admin(Change::Create(name, 2)).await;
    let (mut a, mut b) = (Member::new(name, "a"), Member::new(name, "b"));
    b.instance = Some("instance");
    script.beat("in an unknown group", &mut a.at(1)).await;
    script.bad_joins(&a).await;
    script.share(&mut a, &mut b).await;
    script.restart(&mut b).await;

    script.beat("that leaves for good", &mut b.at(-1)).await;
    script.beat("of the instance that left", &mut b).await;
    script.reach("alone again", &mut a, 2).await;
    changes::delete(script.wire, name, &admin).await;
    script.reach("after the topic is deleted", &mut a, 0).await;
    admin(Change::Create(name, 3)).await;
    script.reach("after it is created again", &mut a, 3).await;
    script.beat("that leaves", &mut a.at(-1)).await;
    script
        .commit("from outside an empty group", &Member::new(name, "").at(-1))
        .await;
    script.lines
}

impl Script<'_> {
    async fn bad_joins(&mut self, member: &Member<'_>) {
        let join = || member.request();
        for (what, request) in [
            ("no id", join().with_member_id(text(""))),
            ("no topics", join().with_subscribed_topic_names(None)),
            ("no timeout", join().with_rebalance_timeout_ms(-1)),
            ("epoch -2 and no instance", join().with_member_epoch(-2)),
            (
                "an unknown assignor",
                join().with_server_assignor(Some(text("x"))),
            ),
        ] {
            let code = self.wire.call(&request).await.error_code;
            self.lines
                .push(format!("heartbeat with {what}: {}", outcome(code)));
        }
    }

    async fn share(&mut self, a: &mut Member<'_>, b: &mut Member<'_>) {
        self.reach("of the first member", a, 2).await;
        let with_both = a.clone();
        self.beat("of a stranger", &mut Member::new(a.name, "c").at(1))
            .await;
        self.beat("in a later epoch", &mut a.at(99)).await;
        self.commit("as a member", a).await;
        self.commit("in a later epoch", &a.at(99)).await;
        self.commit("from before the assignment", &a.at(0)).await;
        self.commit("from outside", &Member::new(a.name, "").at(-1))
            .await;

        self.beat("of the second member", b).await;
        self.reach("that revokes", a, 1).await;
        self.beat("that still owns both", &mut with_both.clone())
            .await;
        b.beat(self.wire).await;
        self.lines
            .push(format!("the second member has {}", b.count()));
        let mut missed = a.clone();
        self.beat("that has let go", a).await;
        self.beat("that missed that reply", &mut missed).await;
        self.beat("in the old epoch with both", &mut with_both.clone())
            .await;
        self.reach("of the second member", b, 1).await;
        // The commit is for partition 0, which either may have.
        let keeps_it = a.owned[0].partitions == [0];
        let code = self.try_commit(&with_both).await;
        self.lines.push(format!(
            "commit in the old epoch passes if it is kept: {}",
            (code == 0) == keeps_it
        ));
        self.beat("that joins again", &mut a.at(0)).await;
    }

    async fn restart(&mut self, member: &mut Member<'_>) {
        let mut heir = Member {
            id: "heir",
            ..member.at(0)
        };
        self.beat("of a static member that joins again", &mut member.at(0))
            .await;
        self.beat("of its heir, too early", &mut heir).await;
        self.beat("of its heir, that leaves for it", &mut heir.at(-2))
            .await;
        self.beat("that leaves for now", &mut member.at(-2)).await;
        self.beat("after that", member).await;
        self.commit("after that", member).await;
        self.beat("that leaves for now again", &mut member.at(-2))
            .await;
        self.beat("of its heir", &mut heir).await;
        self.lines.push(format!(
            "the heir has the same epoch: {}",
            heir.epoch == member.epoch
        ));
        self.beat("of the replaced member", member).await;
        self.commit("of the replaced member", member).await;
        *member = Member {
            id: "heir",
            ..member.clone()
        };
    }

    async fn beat(&mut self, what: &str, member: &mut Member<'_>) {
        let before = member.epoch;
        let reply = member.beat(self.wire).await;
        let result = match reply.assignment {
            Some(_) => describe(before, member),
            None => outcome(reply.error_code),
        };
        self.lines.push(format!("heartbeat {what}: {result}"));
    }

    async fn reach(&mut self, what: &str, member: &mut Member<'_>, count: usize) {
        until(what, async || {
            assert_eq!(member.beat(self.wire).await.error_code, 0, "{what}");
            (member.count() == count).then_some(())
        })
        .await;
        self.lines
            .push(format!("heartbeats {what}: {count} partitions"));
    }

    async fn try_commit(&mut self, member: &Member<'_>) -> i16 {
        let request = commit(member.name, &text(member.id), member.epoch);
        self.wire.call(&request).await.topics[0].partitions[0].error_code
    }

    async fn commit(&mut self, when: &str, member: &Member<'_>) {
        let code = self.try_commit(member).await;
        self.lines.push(format!("commit {when}: {}", outcome(code)));
    }
}

fn describe(epoch_before: i32, member: &Member<'_>) -> String {
    let has_risen = member.epoch > epoch_before;
    format!("{} partitions, epoch rises {has_risen}", member.count())
}
