//! Targets, versions and the metadata cache.

use futures_util::future::join_all;
use redial::protocol::ResponseError;
use redial::protocol::messages::{
    ApiKey, FetchRequest, FindCoordinatorRequest, MetadataRequest, MetadataResponse,
    OffsetFetchRequest,
};
use redial::protocol::protocol::StrBytes;
use redial::testkit::Action;
use redial::testkit::Behavior::{Live, Slow};
use redial::{ErrorKind, Target};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_request_goes_to_its_target_and_only_brokers_in_use_are_connected() {
    let world = World::new(5);
    world.cluster.move_coordinator("billing", 4);
    let (client, spy) = (world.lazy(&[]), world.cluster.spy::<FetchRequest>());
    for target in [
        Target::Broker(2),
        Target::leader(TOPIC, 2),
        Target::coordinator("billing"),
    ] {
        client.send(target, fetch(ms(0))).await.unwrap();
    }
    assert_eq!(
        Vec::from_iter(spy.calls().iter().map(|call| call.broker)),
        [2, 3, 4]
    );
    assert_eq!(world.cluster.broker(5).address().dials(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_dead_leader_or_coordinator_is_replaced_while_the_request_waits() {
    let world = World::new(3);
    world.cluster.move_coordinator("billing", 2);
    let client = world.lazy(&[]);
    client.metadata([TOPIC]).await.unwrap();
    assert_eq!(client.coordinator("billing").await.unwrap(), 2);
    world.cluster.broker(2).kill();
    let elect = async {
        sleep(secs(5)).await;
        world.cluster.broker(2).fence();
    };
    let calls = async {
        let offsets = client.send(
            Target::coordinator("billing"),
            OffsetFetchRequest::default()
                .with_group_id(StrBytes::from_static_str("billing").into()),
        );
        tokio::try_join!(
            client.send(Target::leader(TOPIC, 1), produce(-1, 10)),
            offsets
        )
    };
    let ((replies, took), ()) = tokio::join!(timed(calls), elect);
    assert!(replies.is_ok() && took < secs(7), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn asking_whether_a_coordinator_has_moved_holds_up_nobody() {
    let world = World::new(1);
    let ([path], client) = (world.paths([Live]), world.lazy(&[]));
    client.coordinator("billing").await.unwrap();
    (world.cluster).intercept_next::<FindCoordinatorRequest>(Action::Delay(secs(5)));
    path.set(Slow(ms(30)));
    let dialling = client.channel::<OffsetFetchRequest>(Target::coordinator("billing"));
    tokio::try_join!(dialling, client.refresh_metadata([TOPIC])).unwrap();
    assert_eq!(world.cluster.requests(ApiKey::FindCoordinator), 2);
    assert_eq!(timed(client.coordinator("billing")).await.1, ms(0));
}

#[tokio::test(start_paused = true)]
async fn a_target_that_cannot_be_found_gives_the_clusters_reason() {
    let world = World::new(1);
    world.cluster.create_topic("secret", 1);
    world
        .cluster
        .fail_topic("secret", Some(ResponseError::TopicAuthorizationFailed));
    let client = world.lazy(&[]);
    let cases = [
        (Target::Broker(9), ResponseError::BrokerNotAvailable, 0),
        (
            Target::leader("secret", 0),
            ResponseError::TopicAuthorizationFailed,
            0,
        ),
        (
            Target::leader("missing", 0),
            ResponseError::UnknownTopicOrPartition,
            30,
        ),
        (
            Target::leader(TOPIC, -1),
            ResponseError::UnknownTopicOrPartition,
            30,
        ),
    ];
    for (target, code, seconds) in cases {
        let (reply, took) = timed(client.send(target, ping())).await;
        assert_eq!(
            (reply.unwrap_err().code(), took.as_secs()),
            (Some(code), seconds)
        );
    }
    assert!(world.cluster.requests(ApiKey::Metadata) < 90);
}

#[tokio::test(start_paused = true)]
async fn send_picks_the_newest_version_that_keeps_the_requests_meaning() {
    let world = World::new(1);
    let client = world.lazy(&[]);
    let (fetches, finds) = (
        world.cluster.spy::<FetchRequest>(),
        world.cluster.spy::<FindCoordinatorRequest>(),
    );
    client.send(BROKER, fetch(ms(0))).await.unwrap();
    let single = FindCoordinatorRequest::default().with_key(StrBytes::from_static_str("billing"));
    client.send(Target::Any, single).await.unwrap();
    assert_eq!(
        (fetches.calls()[0].version, finds.calls()[0].version),
        (12, 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_channel_tells_the_common_versions_or_that_there_are_none() {
    let world = World::new(1);
    world.cluster.set_versions(ApiKey::Fetch, 5..=9);
    world.cluster.remove_api(ApiKey::Produce);
    let client = world.lazy(&[]);
    assert_eq!(
        client
            .channel::<FetchRequest>(BROKER)
            .await
            .unwrap()
            .versions(),
        5..=9
    );
    let error = client.send(BROKER, produce(-1, 1)).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unsupported && error.to_string().contains("Produce"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn callers_share_a_refresh_and_the_cache_lasts_until_it_is_old() {
    let world = World::new(1);
    let client = world.lazy(&[("metadata.max.age.ms", "60000")]);
    client.metadata([TOPIC]).await.unwrap();
    let spy = world.cluster.spy::<MetadataRequest>();
    join_all((0..100).map(|_| client.metadata([TOPIC]))).await;
    assert_eq!(spy.calls().len(), 0);
    join_all((0..100).map(|_| client.refresh_metadata([TOPIC]))).await;
    assert_eq!(spy.calls().len(), 1);

    world.cluster.grow_topic(TOPIC, 4);
    let (metadata, took) = timed(client.metadata_changed(&client.cached_metadata())).await;
    assert_eq!(metadata.topic(TOPIC).unwrap().partitions.len(), 4);
    assert!(took.abs_diff(secs(60)) < ms(10), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn the_very_first_answer_ages_too() {
    let world = World::new(1);
    let client = world.lazy(&[("metadata.max.age.ms", "60000")]);
    client.metadata([TOPIC]).await.unwrap();
    let spy = world.cluster.spy::<MetadataRequest>();
    tokio::time::sleep(secs(150)).await;
    assert_eq!(spy.calls().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_new_topic_is_fetched_alone_and_at_once() {
    let world = World::new(1);
    let (client, spy) = (
        world.warm(&[]).await,
        world.cluster.spy::<MetadataRequest>(),
    );
    for name in ["a", "b", "c"] {
        world.cluster.create_topic(name, 1);
        assert!(timed(client.metadata([name])).await.1 < ms(5));
    }
    assert!(
        spy.calls()
            .iter()
            .all(|call| call.request.topics.as_ref().unwrap().len() == 1)
    );
    client.forget_topic("b");
    let metadata = client.refresh_metadata(redial::NO_TOPICS).await.unwrap();
    assert_eq!(
        Vec::from_iter(metadata.topics().map(|topic| &topic.name)),
        ["a", "c"]
    );
}

#[tokio::test(start_paused = true)]
async fn only_topics_that_are_allowed_to_be_created_are() {
    let world = World::new(1);
    world.cluster.auto_create_topics(1);
    let client = world.lazy(&[]);
    client.allow_creation("wanted");
    client.metadata(["wanted", "typo"]).await.unwrap();
    assert!(world.cluster.leader("wanted", 0).is_some());
    let metadata = client.refresh_metadata(["typo"]).await.unwrap();
    assert_eq!(
        metadata.topic("typo").unwrap().error,
        Some(ResponseError::UnknownTopicOrPartition)
    );
}

#[tokio::test(start_paused = true)]
async fn one_reply_takes_no_leader_epoch_back_unless_the_topic_is_new() {
    let world = World::new(3);
    let client = world.lazy(&[]);
    let leader = async || {
        client
            .refresh_metadata([TOPIC])
            .await
            .unwrap()
            .partition(TOPIC, 0)
            .unwrap()
            .leader
    };
    world.cluster.move_leader(TOPIC, 0, 2);
    assert_eq!(leader().await, Some(2));
    world
        .cluster
        .intercept_next::<MetadataRequest>(Action::edit(|reply: &mut MetadataResponse| {
            let stale = &mut reply.topics[0].partitions[0];
            (stale.leader_id, stale.leader_epoch) = (1.into(), 0);
        }));
    assert_eq!(leader().await, Some(2));

    for (leader, epoch) in [(3, 9), (1, 8)] {
        let endpoint = None;
        client.hint_leader(
            TOPIC,
            0,
            redial::cluster::LeaderHint {
                leader,
                epoch,
                endpoint,
            },
        );
    }
    assert_eq!(leader().await, Some(3));

    world.cluster.delete_topic(TOPIC);
    world.cluster.create_topic(TOPIC, 1);
    assert_eq!(
        leader().await,
        world.cluster.leader(TOPIC, 0).map(|broker| broker.id())
    );
}

#[tokio::test(start_paused = true)]
async fn a_read_that_gets_a_bad_reply_is_repeated_after_a_pause_and_a_fetch_in_a_session_never() {
    let world = World::new(1);
    let client = world.warm(&[("retry.backoff.ms", "700")]).await;
    let garbage = Action::Raw(vec![0, 0, 0, 4, 9, 9, 9, 9].into());
    world.cluster.intercept_next::<FetchRequest>(garbage);
    let (reply, took) = timed(client.send(BROKER, fetch(ms(0)))).await;
    assert!(reply.is_ok() && took >= ms(560), "{took:?}");

    world
        .cluster
        .intercept_next::<FetchRequest>(Action::DropReply);
    let in_session = fetch(ms(0)).with_session_id(7).with_session_epoch(3);
    assert!(
        client
            .send(BROKER, in_session)
            .await
            .unwrap_err()
            .maybe_sent()
    );
}
