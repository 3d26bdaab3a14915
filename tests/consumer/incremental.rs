//! `group.protocol=consumer`, against a scripted coordinator. `tests/kafka` has the real one.

use std::sync::Arc;

use parking_lot::Mutex;
use redial::protocol::ResponseError;
use redial::protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use redial::protocol::messages::{
    ConsumerGroupHeartbeatRequest as Beat, ConsumerGroupHeartbeatResponse, OffsetCommitRequest,
    OffsetCommitResponse,
};
use redial::testkit::{Action, Spy};
use tokio::time::sleep;

use crate::support::*;

const PROTOCOL: (&str, &str) = ("group.protocol", "consumer");

/// Answers each heartbeat with the reply that the test set last.
struct Script {
    reply: Arc<Mutex<ConsumerGroupHeartbeatResponse>>,
    beats: Spy<Beat>,
    commits: Spy<OffsetCommitRequest>,
    topic: TopicPartitions,
}

impl Script {
    async fn new(world: &World) -> Self {
        let reply = Arc::<Mutex<ConsumerGroupHeartbeatResponse>>::default();
        let shared = reply.clone();
        world.cluster.intercept::<Beat>(move |_| {
            let reply = shared.lock().clone();
            shared.lock().error_code = 0;
            Action::Reply(reply.with_heartbeat_interval_ms(1000))
        });
        world
            .cluster
            .intercept::<OffsetCommitRequest>(|_| Action::Reply(OffsetCommitResponse::default()));
        let metadata = world.client(&[]).metadata(["t"]).await.unwrap();
        Self {
            reply,
            beats: world.cluster.spy(),
            commits: world.cluster.spy(),
            topic: TopicPartitions::default().with_topic_id(metadata.topic("t").unwrap().id),
        }
    }

    fn assign(&self, epoch: i32, partitions: &[i32]) {
        let topic = self.topic.clone().with_partitions(partitions.to_vec());
        let mut reply = self.reply.lock();
        reply.member_epoch = epoch;
        reply.assignment = Some(Assignment::default().with_topic_partitions(vec![topic]));
    }

    /// The epoch and the partitions in each heartbeat, without repeats.
    fn claims(&self) -> Vec<(i32, Vec<i32>)> {
        let claim = |beat: Beat| {
            let topics = beat.topic_partitions.into_iter().flatten();
            (
                beat.member_epoch,
                topics.flat_map(|topic| topic.partitions).collect(),
            )
        };
        let mut claims: Vec<_> = self
            .beats
            .calls()
            .into_iter()
            .map(|call| claim(call.request))
            .collect();
        claims.dedup();
        claims
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_partition_that_moves_is_revoked_and_only_after_a_commit() {
    let world = World::new(2);
    let script = Script::new(&world).await;
    script.assign(1, &[0, 1]);
    world.fill(1, 0..3);
    let mut consumer = world.member(&[PROTOCOL, ("auto.commit.interval.ms", "1000000")]);
    assert_eq!(offsets(&mut consumer, 3).await, [0, 1, 2]);

    script.assign(1, &[0]);
    assert_eq!(next!(&mut consumer, Revoked).await, [t(1)]);
    sleep(seconds(10)).await;
    assert_eq!(script.claims().last(), Some(&(1, vec![0, 1])));
    (0..2).for_each(|partition| world.fill(partition, 0..1));
    assert_eq!(drain(&mut consumer, seconds(2)).await, [(0, 0)]);
    assert_eq!(script.claims().last(), Some(&(1, vec![0])));
    let commit = &script.commits.calls()[0].request;
    assert_eq!(commit.topics[0].partitions[1].committed_offset, 3);

    consumer.close().await.unwrap();
    assert_eq!(script.claims().last(), Some(&(-1, vec![])));
}

#[tokio::test(start_paused = true)]
async fn the_brokers_assignor_is_told_the_rack() {
    let world = World::new(1);
    let script = Script::new(&world).await;
    script.assign(1, &[0]);
    let mut consumer = world.member(&[PROTOCOL, ("client.rack", "near")]);
    drain(&mut consumer, seconds(1)).await;
    let rack = script.beats.calls()[0].request.rack_id.clone();
    assert_eq!(rack.as_deref(), Some("near"));
}

#[tokio::test(start_paused = true)]
async fn a_fenced_member_starts_over_and_a_static_one_leaves_for_now() {
    let world = World::new(1);
    let script = Script::new(&world).await;
    script.assign(4, &[0]);
    let mut consumer = world.member(&[PROTOCOL, ("group.instance.id", "a")]);
    drain(&mut consumer, seconds(2)).await;
    script.reply.lock().error_code = ResponseError::FencedMemberEpoch.code();
    assert_eq!(next!(&mut consumer, Lost).await, [t(0)]);
    drain(&mut consumer, seconds(2)).await;
    consumer.close().await.unwrap();
    let (joining, holding) = ((0, vec![]), (4, vec![0]));
    let claims: Vec<_> = script
        .claims()
        .into_iter()
        .filter(|claim| *claim != (4, vec![]))
        .collect();
    assert_eq!(
        claims,
        [
            joining.clone(),
            holding.clone(),
            joining,
            holding,
            (-2, vec![])
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_broker_without_the_protocol_earns_advice() {
    let world = World::new(1);
    world.cluster.imitate(redial::testkit::Release::V3_9);
    let message = error(&mut world.member(&[PROTOCOL])).await.to_string();
    assert!(message.contains("try group.protocol=classic"), "{message}");
}
