//! Losing brokers, and finding the cluster again.

use redial::diagnostics::{Event, Events, RebootstrapReason};
use redial::protocol::messages::{JoinGroupRequest, MetadataRequest};
use redial::testkit::Action;
use redial::testkit::Behavior::{BlackHoled, Live, Refusing};
use redial::{ErrorKind, NO_TOPICS, Target};
use tokio::time::sleep;

use crate::support::*;

fn rebootstraps(events: &mut Events) -> Vec<RebootstrapReason> {
    let reasons = events.drain().filter_map(|event| match event {
        Event::Rebootstrapped(reason) => Some(reason),
        _ => None,
    });
    reasons.collect()
}

#[tokio::test(start_paused = true)]
async fn every_broker_is_replaced_behind_the_bootstrap_name() {
    for (strategy, recovers) in [("rebootstrap", true), ("none", false)] {
        let world = World::new(3);
        let client = world
            .warm(&[("metadata.recovery.strategy", strategy)])
            .await;
        let mut events = client.events();
        sleep(secs(2)).await;
        world
            .cluster
            .brokers()
            .iter()
            .for_each(|broker| drop(broker.replace()));
        let (reply, took) = timed(client.send(Target::leader(TOPIC, 0), ping())).await;
        assert_eq!(reply.is_ok() && took < secs(1), recovers, "{took:?}");
        assert_eq!(
            rebootstraps(&mut events).contains(&RebootstrapReason::BrokersUnreachable),
            recovers
        );
    }
}

#[tokio::test(start_paused = true)]
async fn known_brokers_serve_when_the_bootstrap_addresses_are_gone() {
    let world = World::new(3);
    let [seed] = world.seeds([Live]);
    let client = world.warm(&[]).await;
    sleep(secs(1)).await;
    seed.set(BlackHoled);
    let (metadata, took) = timed(client.refresh_metadata([TOPIC])).await;
    assert!(metadata.is_ok() && took < ms(400), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn after_a_long_outage_one_known_broker_is_enough() {
    let world = World::new(5);
    let client = world.warm(&[]).await;
    world
        .cluster
        .brokers()
        .iter()
        .for_each(|broker| broker.stop());
    for _ in 0..30 {
        client.refresh_metadata(NO_TOPICS).await.unwrap_err();
    }
    world.cluster.broker(5).start();
    let (metadata, took) = timed(client.refresh_metadata(NO_TOPICS)).await;
    assert!(
        metadata.unwrap().broker(5).is_some() && took < ms(1100),
        "{took:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn error_129_closes_every_connection_and_resolves_the_bootstrap_name_again() {
    let world = World::new(2);
    let client = world.warm(&[]).await;
    let mut events = client.events();
    let new = world.net.cluster_named("new.test", 1);
    sleep(secs(1)).await;
    let old = world
        .cluster
        .brokers()
        .into_iter()
        .map(|broker| broker.address());
    world.net.dns().set(
        "kafka.test",
        [
            world.cluster.broker(1).address().ip(),
            new.broker(1).address().ip(),
        ],
    );
    world.cluster.require_rebootstrap(true);

    let metadata = client.refresh_metadata(NO_TOPICS).await.unwrap();
    assert_eq!(
        (metadata.cluster_id.clone(), metadata.generation),
        (Some(new.id()), 1)
    );
    assert_eq!(
        old.map(|address| address.client_sockets()).sum::<usize>(),
        0
    );
    assert_eq!(rebootstraps(&mut events), [RebootstrapReason::Requested]);
}

#[tokio::test(start_paused = true)]
async fn going_without_metadata_for_too_long_triggers_a_rebootstrap() {
    let world = World::new(1);
    let client = world
        .warm(&[("metadata.recovery.rebootstrap.trigger.ms", "10000")])
        .await;
    let (channel, mut events) = (
        client.channel::<MetadataRequest>(BROKER).await.unwrap(),
        client.events(),
    );
    let fault = world.cluster.intercept::<MetadataRequest>(|_| {
        Action::edit(|reply: &mut redial::protocol::messages::MetadataResponse| {
            reply.brokers.clear()
        })
    });
    client.refresh_metadata(NO_TOPICS).await.unwrap_err();
    assert_eq!(
        rebootstraps(&mut events),
        [RebootstrapReason::NoMetadata; 2]
    );
    assert!(!channel.is_open());
    assert_eq!(client.cached_metadata().brokers().len(), 1);
    fault.remove();
    client.refresh_metadata(NO_TOPICS).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_paused_leader_is_left_once_the_others_say_that_it_is_gone() {
    let world = World::new(3);
    let client = world.lazy(&[]);
    let leader = || Target::leader(TOPIC, 0);
    client.send(leader(), fetch(ms(0))).await.unwrap();
    // It also serves this client's metadata, so the news has to come from elsewhere.
    world.cluster.broker(1).stall();
    world
        .net
        .dns()
        .set("kafka.test", [world.cluster.broker(1).address().ip()]);
    let fence = async {
        sleep(secs(9)).await;
        world.cluster.broker(1).fence();
    };
    let ((reply, took), ()) = tokio::join!(timed(client.send(leader(), fetch(ms(0)))), fence);
    assert!(reply.is_ok() && took < secs(13), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_join_does_not_wait_for_a_coordinator_that_has_left_the_cluster() {
    let world = World::new(3);
    let client = world.lazy(&[]);
    let coordinator = client.coordinator("g").await.unwrap();
    world
        .cluster
        .intercept_next::<JoinGroupRequest>(Action::Hang);
    let join = JoinGroupRequest::default().with_rebalance_timeout_ms(300_000);
    let fence = async {
        sleep(secs(1)).await;
        world.cluster.broker(coordinator).stall();
        world.cluster.broker(coordinator).fence();
    };
    let sending = timed(client.send(Target::coordinator("g"), join));
    let ((reply, took), ()) = tokio::join!(sending, fence);
    assert!(reply.is_err() && took < secs(8), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn an_hour_with_every_address_dead_keeps_the_pace_and_ends_within_a_second() {
    let world = World::new(1);
    let addresses = world.paths([Live, Refusing, BlackHoled]);
    world
        .net
        .dns()
        .set("kafka.test", addresses.iter().map(|address| address.ip()));
    let client = world.warm(&[]).await;
    addresses[0].set(Refusing);
    let tasks = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    let mut most_tasks = Vec::new();
    for _ in 0..120 {
        assert_eq!(
            client.send(BROKER, ping()).await.unwrap_err().kind(),
            ErrorKind::Unreachable
        );
        assert!(addresses[2].client_sockets() <= 6);
        most_tasks.push(tasks());
    }
    // Three races, each about once a second: one for the broker, and two names for metadata.
    assert!(
        addresses
            .iter()
            .all(|address| address.dials() <= 3 * 3600 * 5 / 4),
        "{}",
        addresses[0].dials()
    );
    assert!(world.net.dns().total_queries() <= 2 * 3 * 3600 * 5 / 4);
    assert!(
        most_tasks[60..].iter().max()
            <= most_tasks[..60].iter().max().map(|most| most + 4).as_ref()
    );

    addresses[2].set(Live);
    assert!(timed(client.send(BROKER, ping())).await.1 < ms(1300));
}

#[tokio::test(start_paused = true)]
async fn the_standby_tries_again_after_meeting_another_cluster() {
    let world = World::new(2);
    let stranger = world.net.cluster_named("stranger.test", 1);
    let client = world.lazy(&[]);
    client.bootstrap().await.unwrap();
    let [first, second] = [1, 2].map(|id| world.cluster.broker(id));
    first.stall();
    second.kill();
    world.net.host("kafka.test", &stranger.broker(1), [Live]);
    let repair = async {
        sleep(secs(4)).await;
        second.start();
    };
    let refresh = timed(client.refresh_metadata([TOPIC]));
    let ((reply, took), ()) = tokio::join!(refresh, repair);
    assert!(reply.is_ok() && took < secs(7), "{took:?}");
}
