//! The order and pace of attempts.

use redial::diagnostics::Outcome::{
    self, Closed, Connected, NotKafka, Outrun, Refused, Spare, Timeout,
};
use redial::diagnostics::Stage;
use redial::protocol::ResponseError;
use redial::protocol::messages::{ApiKey, ApiVersionsRequest, MetadataRequest};
use redial::testkit::Action;
use redial::testkit::Behavior::{self, BlackHoled, Closing, Http, Live, Mute, Refusing};
use redial::{ErrorKind, NO_TOPICS, Target};
use tokio::time::{sleep, timeout};

use crate::support::*;

const DEAD: [(Behavior, Outcome); 5] = [
    (Refusing, Refused),
    (BlackHoled, Outrun),
    (Mute, Outrun),
    (Closing, Closed),
    (Http, NotKafka),
];

#[tokio::test(start_paused = true)]
async fn one_dead_address_of_three_stops_only_default_mode_and_only_when_first() {
    for (dead, _) in DEAD {
        for order in [
            [0, 1, 2],
            [0, 2, 1],
            [1, 0, 2],
            [1, 2, 0],
            [2, 0, 1],
            [2, 1, 0],
        ] {
            let world = World::new(1);
            let addresses = world.seeds([dead, Live, Live]);
            world
                .net
                .dns()
                .set("kafka.test", order.map(|index| addresses[index].ip()));
            assert!(world.probe(&[]).await.0.is_ok(), "{dead:?} {order:?}");

            let (baseline, attempts) = world.probe(&[("client.dns.lookup", "default")]).await;
            assert_eq!(baseline.is_err(), order[0] == 0, "{dead:?} {order:?}");
            assert_eq!(attempts.len(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_address_costs_one_stagger_and_any_other_failure_none() {
    for (dead, outcome) in DEAD {
        let world = World::new(1);
        let [first, second] = world.seeds([dead, Live]);
        let (_, attempts) = world.probe(&[]).await;
        assert_eq!(outcomes(&attempts), [outcome, Connected]);
        let expected = if outcome == Outrun {
            ms(100)..ms(105)
        } else {
            ms(0)..ms(5)
        };
        assert!(
            expected.contains(&(attempts[1].started - attempts[0].started)),
            "{attempts:?}"
        );
        assert_eq!((first.dials(), second.dials()), (1, 1));
        assert_eq!(
            world
                .net
                .dns()
                .queries("kafka.test", redial::dns::Family::V4),
            1
        );
    }
}

#[tokio::test(start_paused = true)]
async fn two_mute_addresses_do_not_hide_a_healthy_third() {
    let world = World::new(1);
    let [first, second, _] = world.seeds([Mute, Mute, Live]);
    let (_client, attempts) = world.probe(&[]).await;
    assert_eq!(outcomes(&attempts), [Outrun, Outrun, Connected]);
    assert_eq!(attempts[0].stage, Stage::Handshake);
    assert_eq!(first.client_sockets() + second.client_sockets(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_healthy_first_address_gets_the_only_connection() {
    let world = World::new(1);
    let addresses = world.seeds([Live; 3]);
    let _client = world.probe(&[]).await.0.unwrap();
    sleep(secs(5)).await;
    assert_eq!(addresses.map(|address| address.dials()), [1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_link_opens_spares_only_until_its_round_trip_is_known() {
    let world = World::new(1);
    let (seeds, paths) = (world.seeds([Live; 2]), world.paths([Live; 2]));
    seeds
        .iter()
        .chain(&paths)
        .for_each(|address| address.set_round_trip(ms(300)));
    let (client, attempts) = world.probe(&[]).await;
    assert_eq!(outcomes(&attempts), [Connected, Spare]);
    client.unwrap().send(BROKER, ping()).await.unwrap();
    assert_eq!(paths.map(|address| address.dials()), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn without_a_stagger_each_address_gets_the_whole_setup_timeout() {
    let world = World::new(1);
    world.seeds([BlackHoled, Mute, Refusing, Live]);
    let (_, attempts) = world.probe(&[("dial.stagger.ms", "off")]).await;
    assert_eq!(outcomes(&attempts), [Timeout, Timeout, Refused, Connected]);
    let starts: Vec<_> = attempts
        .iter()
        .map(|attempt| attempt.started.as_secs())
        .collect();
    assert_eq!(starts, [0, 10, 20, 20]);
}

#[tokio::test(start_paused = true)]
async fn the_setup_timeout_doubles_to_its_cap_and_starts_afresh_with_the_next_dial() {
    let world = World::new(1);
    let [address] = world.seeds([Mute]);
    let client = world.lazy(&[("dial.stagger.ms", "off"), ("request.timeout.ms", "200000")]);
    let mut events = client.events();
    let mut timeouts = || {
        let failed = events.drain().filter_map(|event| match event {
            redial::diagnostics::Event::AttemptFailed(attempt) => Some(attempt.elapsed.as_secs()),
            _ => None,
        });
        failed.collect::<Vec<_>>()
    };
    assert!(timeout(secs(95), client.metadata(NO_TOPICS)).await.is_err());
    assert_eq!(timeouts(), [10, 20, 30, 30]);

    address.set(Live);
    client.metadata(NO_TOPICS).await.unwrap();
    world.paths([Mute]);
    timeouts();
    assert!(
        timeout(secs(11), client.send(BROKER, ping()))
            .await
            .is_err()
    );
    assert_eq!(timeouts(), [10]);
}

#[tokio::test(start_paused = true)]
async fn the_race_resumes_when_the_winner_stalls_or_fails() {
    for (action, outcome) in [(Action::Hang, Outrun), (Action::Close, Outcome::Auth)] {
        let world = World::new(1);
        world.seeds([Live, Live]);
        world.cluster.intercept_next::<MetadataRequest>(action);
        let (_, attempts) = world.probe(&[]).await;
        assert_eq!(outcomes(&attempts), [outcome, Connected]);
        assert_eq!(attempts[0].stage, Stage::Metadata);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_address_goes_to_the_back_until_it_is_forgiven() {
    let world = World::new(1);
    let [first, second] = world.paths([Refusing, Live]);
    let client = world.warm(&[]).await;
    first.set(Live);
    for (calm, dials) in [(secs(60), 1), (secs(301), 2)] {
        second.close_flows();
        sleep(calm).await;
        client.send(BROKER, ping()).await.unwrap();
        assert_eq!(first.dials(), dials);
    }
}

#[tokio::test(start_paused = true)]
async fn what_bootstrap_found_orders_the_addresses_of_a_broker() {
    let world = World::new(1);
    let [dead, live] = world.seeds([BlackHoled, Live]);
    world.net.dns().set("b1.kafka.test", [dead.ip(), live.ip()]);
    world.warm(&[]).await;
    assert_eq!((dead.dials(), live.dials()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn callers_share_one_dial() {
    let world = World::new(1);
    let [dead, live] = world.paths([BlackHoled, Live]);
    let client = world.lazy(&[]);
    let calls = (0..50).map(|_| client.send(BROKER, ping()));
    assert!(
        futures_util::future::join_all(calls)
            .await
            .iter()
            .all(Result::is_ok)
    );
    assert_eq!((dead.dials(), live.dials()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn addresses_that_accept_and_close_are_dialled_at_the_pace_of_the_backoff() {
    let world = World::new(1);
    let addresses = world.seeds([Closing; 3]);
    let error = world.lazy(&[]).metadata(NO_TOPICS).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    for address in addresses {
        assert!((33..=43).contains(&address.dials()), "{}", address.dials());
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_drops_every_request_is_paced_too() {
    let world = World::new(1);
    let client = world.warm(&[]).await;
    world
        .cluster
        .intercept::<redial::protocol::messages::FetchRequest>(|_| Action::Close);
    client.send(BROKER, fetch(ms(0))).await.unwrap_err();
    assert!(world.cluster.requests(ApiKey::Fetch) <= 43);
}

#[tokio::test(start_paused = true)]
async fn api_versions_steps_down_to_what_the_broker_offers() {
    for (offered, asked) in [(Some(0..=1), [3, 1]), (None, [3, 0])] {
        let world = World::new(1);
        let spy = world.cluster.spy::<ApiVersionsRequest>();
        match offered {
            Some(versions) => world.cluster.set_versions(ApiKey::ApiVersions, versions),
            None => world
                .cluster
                .intercept_next::<ApiVersionsRequest>(Action::Raw(
                    vec![0, 0, 0, 6, 0, 0, 0, 1, 0, 35].into(),
                )),
        }
        world.probe(&[]).await.0.unwrap();
        assert_eq!(spy.calls().last().unwrap().version, asked[1]);
        assert_eq!(world.cluster.requests(ApiKey::ApiVersions), asked.len());
    }
}

#[tokio::test(start_paused = true)]
async fn any_other_error_in_api_versions_ends_the_attempt() {
    let world = World::new(1);
    world.seeds([Live, Live]);
    world
        .cluster
        .intercept_next::<ApiVersionsRequest>(Action::Error(ResponseError::InvalidRequest));
    assert_eq!(outcomes(&world.probe(&[]).await.1), [Closed, Connected]);
}

#[tokio::test(start_paused = true)]
async fn a_distant_address_that_dies_after_its_first_answer_holds_up_the_next_for_five_seconds() {
    let world = World::new(1);
    let [distant] = world.seeds([Live]);
    distant.set_round_trip(ms(400));
    let dying = async {
        sleep(ms(810)).await;
        distant.set(BlackHoled);
        world.seeds([Live]);
    };
    let client = world.lazy(&[]);
    let ((reply, took), ()) = tokio::join!(timed(client.send(Target::Any, ping())), dying);
    assert!(reply.is_ok() && took < secs(7), "{took:?}");
}
