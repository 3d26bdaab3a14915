//! Replies that are well formed, but hold far more than was asked for.

use bytes::Bytes;
use redial::consumer::{Consumer, Start};
use redial::protocol::ResponseError;
use redial::protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use redial::protocol::messages::consumer_protocol_assignment::TopicPartition;
use redial::protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, ConsumerProtocolAssignment,
    ConsumerProtocolSubscription, FetchRequest, FetchResponse, JoinGroupRequest, JoinGroupResponse,
    MetadataRequest, SyncGroupRequest, SyncGroupResponse, TopicName,
};
use redial::protocol::protocol::Encodable;
use redial::testkit::Action;
use tokio::time::sleep;

use crate::support::*;

/// Room for an assignment of 100 partitions, or for 1,600 subscribed topics.
const SMALL_LIMIT: (&str, &str) = ("limit.decoded.bytes", "102400");

fn payload(message: impl Encodable) -> Bytes {
    let mut bytes = vec![0, 0];
    message.encode(&mut bytes, 0).unwrap();
    bytes.into()
}

async fn assert_refuses_assignment(mut consumer: Consumer) {
    let message = error(&mut consumer).await.to_string();
    assert!(
        message.contains("limit.decoded.bytes (102400)"),
        "{message}"
    );
    assert_eq!(consumer.assignment(), []);
}

#[tokio::test(start_paused = true)]
async fn padding_counts_against_the_fetch_buffer() {
    let world = World::new(1);
    world.cluster.intercept::<FetchRequest>(|_| {
        Action::edit(|reply: &mut FetchResponse| {
            let padding = vec![0; 60_000].into();
            reply.unknown_tagged_fields.insert(99, padding);
        })
    });
    let fetches = world.cluster.spy::<FetchRequest>();
    let mut consumer = world.reader(&[("fetch.buffer.bytes", "200000")], Start::Beginning);
    for number in 0..10 {
        world.fill(0, number..number + 1);
        sleep(seconds(1)).await;
    }

    let last = fetches.calls().pop().unwrap().request;
    assert_eq!(last.topics[0].partitions[0].fetch_offset, 1);
    assert_eq!(offsets(&mut consumer, 10).await, Vec::from_iter(0..10));
}

#[tokio::test(start_paused = true)]
async fn a_leader_hint_counts_once_and_only_for_a_partition_that_was_fetched() {
    let world = World::new(2);
    let hint = Action::edit(|reply: &mut FetchResponse| {
        let answers = &mut reply.responses[0].partitions;
        for (index, epoch) in [(0, 50), (0, 50), (0, 51), (1, 50)] {
            let mut answer = answers[0].clone().with_partition_index(index);
            answer.error_code = ResponseError::UnknownServerError.code();
            answer.current_leader.leader_id = 2.into();
            answer.current_leader.leader_epoch = epoch;
            answers.push(answer);
        }
        answers.remove(0);
    });
    world.cluster.intercept_next::<FetchRequest>(hint);
    let client = world.client(&[]);
    let mut consumer = Consumer::new(&client);
    consumer.assign([t(0)], Start::Beginning).unwrap();
    next!(&mut consumer, Delayed).await;

    let metadata = client.cached_metadata();
    let epochs = [0, 1].map(|index| metadata.partition("t", index).unwrap().leader_epoch);
    assert_eq!(epochs, [50, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_assignment_of_too_many_partitions_is_refused() {
    let world = World::new(1);
    world.cluster.intercept::<SyncGroupRequest>(|_| {
        let topic = TopicPartition::default()
            .with_topic(TopicName("t".into()))
            .with_partitions((0..101).collect());
        let share = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]);
        Action::edit(|reply: &mut SyncGroupResponse| reply.assignment = payload(share))
    });
    assert_refuses_assignment(world.member(&[SMALL_LIMIT])).await;
}

#[tokio::test(start_paused = true)]
async fn so_is_one_under_the_consumer_protocol() {
    let world = World::new(1);
    world
        .cluster
        .intercept::<ConsumerGroupHeartbeatRequest>(|_| {
            let topic = TopicPartitions::default().with_partitions((0..101).collect());
            let share = Assignment::default().with_topic_partitions(vec![topic]);
            let reply = ConsumerGroupHeartbeatResponse::default().with_assignment(Some(share));
            Action::Reply(reply.with_heartbeat_interval_ms(1000))
        });
    assert_refuses_assignment(world.member(&[SMALL_LIMIT, ("group.protocol", "consumer")])).await;
}

#[tokio::test(start_paused = true)]
async fn the_subscriptions_of_a_group_share_one_limit() {
    let world = World::new(1);
    world.cluster.intercept::<JoinGroupRequest>(|_| {
        Action::edit(|reply: &mut JoinGroupResponse| {
            let Some(real) = reply.members.first().cloned() else {
                return;
            };
            for name in ["fits", "too-much"] {
                let topics = vec![name.into(); 1500];
                let wanted = ConsumerProtocolSubscription::default().with_topics(topics);
                let member = real.clone().with_member_id(name.into());
                reply.members.push(member.with_metadata(payload(wanted)));
            }
        })
    });
    let lookups = world.cluster.spy::<MetadataRequest>();
    world.fill(0, 0..1);
    assert_eq!(offsets(&mut world.member(&[SMALL_LIMIT]), 1).await, [0]);

    let calls = lookups.calls().into_iter();
    let topics = calls.flat_map(|call| call.request.topics.unwrap_or_default());
    let mut names = sorted(topics.map(|it| it.name.unwrap().to_string()).collect());
    names.dedup();
    assert_eq!(names, ["fits", "t"]);
}
