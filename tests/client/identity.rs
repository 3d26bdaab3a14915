//! The right cluster, and the right broker.

use std::pin::pin;

use futures_util::FutureExt;
use redial::diagnostics::Outcome::{Connected, WrongCluster};
use redial::diagnostics::{Event, FailoverReason};
use redial::protocol::ResponseError;
use redial::protocol::messages::find_coordinator_response::Coordinator;
use redial::protocol::messages::{
    ApiKey, FindCoordinatorRequest, FindCoordinatorResponse, MetadataRequest, MetadataResponse,
    ProduceRequest,
};
use redial::testkit::Behavior::{Live, Slow};
use redial::testkit::{Action, Cluster, Release};
use redial::{ErrorKind, NO_TOPICS, Target};
use tokio::time::sleep;

use crate::support::*;

const RELEASES: [Release; 2] = [Release::V4_4, Release::V3_9];

fn stranger(world: &World, release: Release) -> Cluster {
    let other = world.net.cluster_named("other.test", 1);
    other.imitate(release);
    other
}

#[tokio::test(start_paused = true)]
async fn no_data_goes_to_an_address_that_now_belongs_to_another_cluster() {
    for release in RELEASES {
        let world = World::new(1);
        let [path] = world.paths([Live]);
        let (client, other) = (world.warm(&[]).await, stranger(&world, release));
        path.lead_to(&other.broker(1));
        let message = client
            .send(BROKER, produce(-1, 10))
            .await
            .unwrap_err()
            .to_string();
        assert!(
            message.contains(&world.cluster.id()) && message.contains(&other.id()),
            "{message}"
        );
        assert_eq!(other.requests(ApiKey::Produce), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_broker_says_at_once_that_it_is_not_the_one_wanted() {
    let world = World::new(2);
    let [recycled, _] = world.paths([Live, Live]);
    recycled.lead_to(&world.cluster.broker(2));
    let client = world.lazy(&[]);
    let mut events = client.events();
    client.send(BROKER, produce(-1, 10)).await.unwrap();
    assert_eq!(outcomes(&last_dial(&mut events)), [WrongCluster, Connected]);
    assert_eq!(world.cluster.broker(2).requests(ApiKey::Produce), 0);
}

#[tokio::test(start_paused = true)]
async fn an_old_broker_gives_itself_away_by_denying_its_roles() {
    let world = World::new(2);
    world.cluster.imitate(Release::V3_9);
    let [recycled, right] = world.paths([Live, Live]);
    recycled.lead_to(&world.cluster.broker(2));
    let client = world.lazy(&[]);
    let (mut events, mut denials) = (client.events(), 0);
    while client.send(BROKER, fetch(ms(0))).await.unwrap().responses[0].partitions[0].error_code
        != 0
    {
        denials += 1;
        assert!(denials < 10);
        client.report_misrouted(1);
        client.refresh_metadata([TOPIC]).await.unwrap();
    }
    assert_eq!(
        (failovers(&mut events), right.accepted()),
        (vec![FailoverReason::WrongBroker], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_was_made_again_fails_promptly_and_names_the_way_out() {
    for target in [Target::Any, BROKER] {
        let world = World::new(1);
        let (client, old) = (world.warm(&[]).await, world.cluster.id());
        world.cluster.set_id("made-again");
        world.cluster.broker(1).address().reset_flows();
        let (reply, took) = timed(client.send(target, ping())).await;
        let error = reply.unwrap_err();
        assert_eq!(
            (error.kind(), error.is_retriable()),
            (ErrorKind::WrongCluster, false)
        );
        let message = error.to_string();
        assert!(
            [&old, "made-again", "cluster.change=follow"]
                .iter()
                .all(|it| message.contains(it)),
            "{message}"
        );
        assert!(took < secs(1), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn following_a_new_cluster_is_an_event_and_fails_what_was_meant_for_the_old() {
    let world = World::new(1);
    let client = world.warm(&[("cluster.change", "follow")]).await;
    client.metadata([TOPIC]).await.unwrap();
    let (mut events, produced) = (client.events(), world.cluster.spy::<ProduceRequest>());
    world.cluster.set_id("made-again");
    world.cluster.broker(1).address().reset_flows();
    assert!(
        client
            .send(BROKER, produce(-1, 10))
            .await
            .unwrap_err()
            .is_retriable()
    );
    assert!(produced.calls().is_empty());

    let metadata = client.metadata([TOPIC]).await.unwrap();
    assert_eq!(
        (metadata.cluster_id.as_deref(), metadata.generation),
        (Some("made-again"), 1)
    );
    assert!(
        events
            .drain()
            .any(|event| matches!(event, Event::ClusterChanged { to, .. } if to == "made-again"))
    );
    client.send(BROKER, produce(-1, 10)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_of_the_old_cluster_is_not_taken_for_one_of_the_new() {
    let world = World::new(1);
    let client = world.warm(&[("cluster.change", "follow")]).await;
    let gone = FindCoordinatorResponse::default().with_coordinators(vec![
        Coordinator::default()
            .with_node_id(7.into())
            .with_host("gone.test".into())
            .with_port(9092),
    ]);
    (world.cluster).intercept_next::<FindCoordinatorRequest>(Action::Reply(gone));
    // The reply arrives, and its caller gets no turn until the cluster has changed.
    let mut finding = pin!(client.coordinator("billing"));
    assert!(finding.as_mut().now_or_never().is_none());
    sleep(ms(100)).await;
    assert_eq!(world.cluster.requests(ApiKey::FindCoordinator), 1);
    world.cluster.set_id("made-again");
    world.cluster.broker(1).address().reset_flows();
    let metadata = client.refresh_metadata(NO_TOPICS).await.unwrap();
    assert_eq!(metadata.generation, 1);

    assert_eq!(finding.await.unwrap(), 1);
    assert!(client.cached_metadata().broker(7).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_configured_cluster_id_picks_its_cluster_and_never_changes() {
    let world = World::new(1);
    let [wrong, right] = world.seeds([Live, Live]);
    wrong.lead_to(&stranger(&world, Release::V4_4).broker(1));
    let (client, attempts) = world
        .probe(&[
            ("cluster.id", &world.cluster.id()),
            ("cluster.change", "follow"),
        ])
        .await;
    assert_eq!(outcomes(&attempts), [WrongCluster, Connected]);

    world.cluster.set_id("made-again");
    right.reset_flows();
    sleep(secs(1)).await;
    let error = client
        .unwrap()
        .refresh_metadata(NO_TOPICS)
        .await
        .unwrap_err();
    assert!(error.to_string().contains("check cluster.id"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn the_check_can_be_turned_off() {
    let world = World::new(1);
    let [path] = world.paths([Live]);
    let other = stranger(&world, Release::V4_4);
    path.lead_to(&other.broker(1));
    let client = world.lazy(&[("metadata.cluster.check.enable", "false")]);
    client.send(BROKER, produce(-1, 10)).await.unwrap();
    assert_eq!(other.requests(ApiKey::Produce), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stranger_is_not_followed_while_our_cluster_only_pauses() {
    for still_listed in [false, true] {
        let world = World::new(1);
        let [old] = world.seeds([Live]);
        let client = world.warm(&[("cluster.change", "follow")]).await;
        let [new] = world.seeds([Live]);
        if still_listed {
            world.net.dns().set("kafka.test", [old.ip(), new.ip()]);
        }
        let other = stranger(&world, Release::V4_4);
        sleep(secs(1)).await;
        old.lead_to(&other.broker(1));
        world.cluster.broker(1).stall();
        old.reset_flows();
        world.cluster.broker(1).address().reset_flows();
        let pause = async {
            sleep(secs(4)).await;
            world.cluster.broker(1).resume();
        };
        let (metadata, ()) = tokio::join!(client.refresh_metadata(NO_TOPICS), pause);
        assert_eq!(metadata.unwrap().cluster_id, Some(world.cluster.id()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_made_again_at_the_name_that_it_advertises_is_recognised() {
    for change in ["follow", "fail"] {
        let world = World::new(1);
        let name = world.cluster.broker(1).endpoint().to_string();
        let client = world
            .warm(&[("bootstrap.servers", &name), ("cluster.change", change)])
            .await;
        world.cluster.set_id("made-again");
        world.cluster.broker(1).address().reset_flows();
        sleep(secs(2)).await;
        let (result, took) = timed(client.refresh_metadata(NO_TOPICS)).await;
        match change {
            "follow" => assert_eq!(result.unwrap().generation, 1),
            _ => assert_eq!(result.unwrap_err().kind(), ErrorKind::WrongCluster),
        }
        assert!(took < secs(1), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn error_129_leads_to_no_other_cluster_if_the_settings_forbid_it() {
    for is_pinned in [true, false] {
        let world = World::new(1);
        let id = world.cluster.id();
        let setting = if is_pinned {
            ("cluster.id", id.as_str())
        } else {
            ("metadata.recovery.strategy", "none")
        };
        let client = world.warm(&[setting]).await;
        let other = stranger(&world, Release::V4_4);
        world.net.host("kafka.test", &other.broker(1), [Live]);
        world.cluster.require_rebootstrap(true);
        client.refresh_metadata(NO_TOPICS).await.unwrap_err();
        assert_eq!(client.cached_metadata().cluster_id, Some(id));
    }
}

#[tokio::test(start_paused = true)]
async fn the_id_of_a_redpanda_that_is_starting_is_not_a_cluster() {
    let world = World::new(1);
    world.cluster.imitate(Release::V3_9);
    let client = world.lazy(&[]);
    for id in ["initializing", "real", "initializing", "real"] {
        world.cluster.set_id(&format!("redpanda.{id}"));
        world.cluster.broker(1).address().reset_flows();
        client.send(BROKER, ping()).await.unwrap();
        let metadata = client.refresh_metadata(NO_TOPICS).await.unwrap();
        assert_eq!(metadata.generation, 0);
    }
    world.cluster.set_id("redpanda.other");
    let error = client.refresh_metadata(NO_TOPICS).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WrongCluster);
}

#[tokio::test(start_paused = true)]
async fn a_configured_cluster_id_refuses_a_peer_that_reports_none_until_it_does() {
    for reported in [None, Some("redpanda.initializing")] {
        let world = World::new(1);
        let hiding = world.cluster.intercept::<MetadataRequest>(move |_| {
            Action::edit(move |reply: &mut MetadataResponse| {
                reply.cluster_id = reported.map(Into::into)
            })
        });
        world.lazy(&[]).bootstrap().await.unwrap();

        let client = world.lazy(&[("cluster.id", &world.cluster.id())]);
        let error = client.bootstrap().await.unwrap_err();
        let reason = "reports no cluster id";
        assert!(error.to_string().contains(reason), "{error}");
        let attempt = &error.attempts()[0];
        let examined = client.examine(&attempt.endpoint, attempt.origin, attempt.address.unwrap());
        assert!(examined.await.attempt.to_string().contains(reason));

        assert!(error.is_retriable());
        hiding.remove();
        client.bootstrap().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_was_checked_just_before_the_cluster_changed_is_not_used() {
    let world = World::new(1);
    let [path] = world.paths([Slow(ms(400))]);
    let client = world.lazy(&[]);
    client.metadata(NO_TOPICS).await.unwrap();
    // The greeting is answered at 400 ms, and the check at 800 ms.
    let change = async {
        sleep(ms(450)).await;
        world.cluster.set_id("made-again");
        let hand_on = Action::Error(ResponseError::RebootstrapRequired);
        world.cluster.intercept_next::<MetadataRequest>(hand_on);
        let metadata = client.refresh_metadata(NO_TOPICS).await.unwrap();
        assert_eq!((metadata.generation, path.accepted()), (1, 1));
    };
    let (early, ()) = tokio::join!(client.send(BROKER, produce(-1, 10)), change);
    assert!(early.is_err());
    client.send(BROKER, produce(-1, 10)).await.unwrap();
    assert_eq!(path.accepted(), 2);
}
