//! Brokers that are dead, move their work, or lose a reply.

use std::time::Duration;

use redial::admin::AdminErrorKind::{Denied, Unavailable, Unsupported};
use redial::admin::{AclFilter, Admin, ConfigChange, NewTopic};
use redial::config::Endpoint;
use redial::consumer::TopicPartition;
use redial::protocol::ResponseError;
use redial::protocol::messages::{
    ApiKey, CreateTopicsRequest, CreateTopicsResponse, DeleteTopicsRequest, ListOffsetsRequest,
    MetadataRequest, MetadataResponse, OffsetCommitRequest,
};
use redial::testkit::{Action, Cluster, Network};
use tokio::time::{Instant, sleep};

use crate::scenario::{only, outcomes};

/// Three brokers, each of which leads a partition of `t`.
fn world() -> (Cluster, Admin) {
    world_at(|cluster| cluster.config().bootstrap_servers)
}

fn world_at(bootstrap: fn(&Cluster) -> Vec<Endpoint>) -> (Cluster, Admin) {
    let network = Network::memory();
    let cluster = network.cluster(3);
    cluster.create_topic("t", 3);
    let mut config = cluster.config();
    config.bootstrap_servers = bootstrap(&cluster);
    let admin = Admin::new(&network.client(config).build().unwrap());
    (cluster, admin)
}

fn partitions() -> [TopicPartition; 3] {
    [0, 1, 2].map(|index| TopicPartition::new("t", index))
}

#[tokio::test(start_paused = true)]
async fn a_dead_broker_fails_only_its_own_items_after_one_timeout() {
    let (cluster, admin) = world();
    cluster.broker(2).kill();
    // Meanwhile the others' items are still tried again.
    let moved = Action::Error(ResponseError::NotLeaderOrFollower);
    cluster.intercept_next::<ListOffsetsRequest>(moved);
    let began = Instant::now();
    let ends = admin.end_offsets(partitions()).await;
    assert_eq!(began.elapsed().as_secs(), 30);
    let error = ends[&partitions()[1]].clone().unwrap_err();
    assert!(
        error.to_string().starts_with("broker 2: no address works"),
        "{error}"
    );
    assert_eq!(outcomes(ends), [Ok(0), Err(Unavailable), Ok(0)]);

    let groups = outcomes(admin.list_groups().await.unwrap());
    assert_eq!(groups, [Ok(vec![]), Err(Unavailable), Ok(vec![])]);
    only(admin.create_topics([NewTopic::new("u")]).await);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_freezes_with_a_connection_open_leaves_the_rest_of_the_answer() {
    for id in 1..=3 {
        // Each name has one address, so there is no other path to compare with.
        let (cluster, admin) =
            world_at(|cluster| cluster.brokers().iter().map(|it| it.endpoint()).collect());
        admin.end_offsets(partitions()).await;
        cluster.broker(id).stall();
        let mut expected = [Ok(0); 3];
        expected[id as usize - 1] = Err(Unavailable);
        assert_eq!(
            outcomes(admin.end_offsets(partitions()).await),
            expected,
            "{id}"
        );
        let began = Instant::now();
        only(admin.create_topics([NewTopic::new("u")]).await);
        assert_eq!(began.elapsed().as_secs(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn items_follow_the_work_of_a_broker_that_is_fenced() {
    let (cluster, admin) = world();
    cluster.commit("g", "t", 0, 7);
    cluster.move_coordinator("g", 2);
    cluster.broker(2).kill();
    let fence = async {
        sleep(Duration::from_secs(9)).await;
        cluster.broker(2).fence();
    };
    let set = admin.set_group_offsets("g", [(partitions()[1].clone(), 0)]);
    let (ends, set, ()) = tokio::join!(admin.end_offsets(partitions()), set, fence);
    assert_eq!(outcomes(ends), [Ok(0); 3]);
    assert_eq!(outcomes(set), [Ok(())]);
}

#[tokio::test(start_paused = true)]
async fn a_read_is_repeated_and_a_write_that_lost_its_reply_says_so() {
    let (cluster, admin) = world();
    cluster.intercept_next::<ListOffsetsRequest>(Action::DropReply);
    assert_eq!(outcomes(admin.end_offsets(partitions()).await), [Ok(0); 3]);

    let emptied = Action::edit(|it: &mut CreateTopicsResponse| it.topics.clear());
    for (action, is_doubtful) in [
        (Action::DropReply, true),
        (Action::Hang, true),
        (Action::ErrorAfter(ResponseError::RequestTimedOut), true),
        (emptied, true),
        (Action::Error(ResponseError::PolicyViolation), false),
    ] {
        let before = cluster.requests(ApiKey::CreateTopics);
        cluster.intercept_next::<CreateTopicsRequest>(action);
        let mut results = admin.create_topics([NewTopic::new("u")]).await;
        let error = results.remove("u").unwrap().unwrap_err();
        assert_eq!(error.maybe_applied(), is_doubtful, "{error}");
        assert_eq!(
            error.to_string().contains("may have been applied"),
            is_doubtful
        );
        assert_eq!(cluster.requests(ApiKey::CreateTopics), before + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_doubt_outlasts_a_later_refusal() {
    let (cluster, admin) = world();
    let moved = Action::ErrorAfter(ResponseError::NotCoordinator);
    cluster.intercept_next::<OffsetCommitRequest>(moved);
    let joined = Action::Error(ResponseError::UnknownMemberId);
    cluster.intercept_next::<OffsetCommitRequest>(joined);
    let results = admin
        .set_group_offsets("g", [(partitions()[0].clone(), 0)])
        .await;
    assert!(
        results[&partitions()[0]]
            .as_ref()
            .unwrap_err()
            .maybe_applied()
    );
}

#[tokio::test(start_paused = true)]
async fn the_controller_is_sought_once_a_broker_refuses() {
    let (cluster, admin) = world();
    cluster.intercept::<MetadataRequest>(|_| {
        Action::edit(|it: &mut MetadataResponse| it.controller_id = 3.into())
    });
    cluster.intercept_next::<DeleteTopicsRequest>(Action::Error(ResponseError::NotController));
    only(admin.delete_topics(["t"]).await);
    assert_eq!(cluster.broker(3).requests(ApiKey::DeleteTopics), 1);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_was_created_can_be_used_though_its_broker_hears_late() {
    let (cluster, admin) = world();
    let heard = Instant::now() + Duration::from_secs(1);
    cluster.intercept::<MetadataRequest>(move |call| {
        let is_behind = call.at < heard;
        Action::edit(move |it: &mut MetadataResponse| {
            for topic in it.topics.iter_mut().filter(|_| is_behind) {
                topic.error_code = ResponseError::UnknownTopicOrPartition.code();
            }
        })
    });
    only(admin.create_topics([NewTopic::new("u")]).await);
    assert_eq!(
        only(admin.end_offsets([TopicPartition::new("u", 0)]).await),
        0
    );
}

#[tokio::test(start_paused = true)]
async fn lasting_obstacles_end_and_are_told_apart() {
    let (cluster, admin) = world();
    cluster.remove_leader("t", 0);
    assert_eq!(
        outcomes(admin.end_offsets(partitions()).await),
        [Err(Unavailable), Ok(0), Ok(0)]
    );
    cluster.fail_topic("t", Some(ResponseError::TopicAuthorizationFailed));
    assert_eq!(
        outcomes(admin.end_offsets(partitions()).await),
        [Err(Denied); 3]
    );
    let acls = admin.describe_acls(&AclFilter::default()).await;
    assert_eq!(acls.unwrap_err().kind(), Unsupported);

    cluster.brokers().iter().for_each(|it| it.kill());
    let began = Instant::now();
    assert_eq!(
        outcomes(admin.end_offsets(partitions()).await),
        [Err(Unavailable); 3]
    );
    assert_eq!(began.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn many_offsets_are_set_in_commits_that_kafka_can_store() {
    let (cluster, admin) = world();
    cluster.grow_topic("t", 10_000);
    let spy = cluster.spy::<OffsetCommitRequest>();
    let offsets = (0..10_000).map(|index| (TopicPartition::new("t", index), 0));
    assert_eq!(
        outcomes(admin.set_group_offsets("g", offsets).await),
        [Ok(()); 10_000]
    );
    assert_eq!(spy.calls().len(), 2);
}

#[test]
fn a_config_that_is_set_is_not_printed() {
    let change = ConfigChange::set("ssl.key.password", "hunter2");
    assert_eq!(format!("{change:?}"), r#"Set("ssl.key.password")"#);
}
