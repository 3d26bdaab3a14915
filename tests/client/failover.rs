//! The rows of the verdict table that say "switch", and following DNS.

use std::time::Duration;

use redial::config::Endpoint;
use redial::diagnostics::FailoverReason::{
    self, AddressHung, AddressWithdrawn, BrokerMoved, PathDead,
};
use redial::protocol::messages::{ApiKey, FetchRequest, MetadataRequest, ProduceRequest};
use redial::testkit::Behavior::{
    self, BlackHoled, Closing, Frozen, Http, Live, Mute, Refusing, Slow,
};
use redial::testkit::{Action, Address};
use redial::{ErrorKind, NO_TOPICS, Target};
use tokio::time::sleep;

use crate::support::*;

/// Breaks the address in use under a request that is not repeated, and expects a switch within 400 ms.
async fn switches<const N: usize>(reason: FailoverReason, fault: impl FnOnce(&World, &Address)) {
    let world = World::new(1);
    let paths = world.paths([Live; N]);
    let client = world.warm(&[]).await;
    sleep(secs(5)).await;
    let (mut events, channel) = (client.events(), client.channel(BROKER).await.unwrap());
    fault(&world, &paths[0]);
    let (reply, took) = timed(channel.submit(&ping(), 12).await.unwrap()).await;
    assert!(
        reply.unwrap_err().failed_over() && (ms(250)..ms(400)).contains(&took),
        "{took:?}"
    );
    assert_eq!(failovers(&mut events), [reason]);
    assert!(timed(client.send(BROKER, ping())).await.1 < ms(10));
}

#[tokio::test(start_paused = true)]
async fn the_address_in_use_goes_dark() {
    switches::<2>(PathDead, |_, address| address.set(BlackHoled)).await;
}

#[tokio::test(start_paused = true)]
async fn a_nat_forgets_the_flow_to_the_only_address() {
    switches::<1>(PathDead, |_, address| address.forget_flows()).await;
}

#[tokio::test(start_paused = true)]
async fn a_proxy_hangs() {
    switches::<2>(AddressHung, |_, address| address.set(Frozen)).await;
}

#[tokio::test(start_paused = true)]
async fn the_only_address_dies_and_dns_moves_within_its_ttl() {
    for (behavior, reason) in [(BlackHoled, PathDead), (Mute, AddressHung)] {
        switches::<1>(reason, |world, address| {
            address.set(behavior);
            world.paths([Live]);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_path_dies_after_the_request_arrived() {
    let world = World::new(1);
    let [first, _] = world.paths([Live, Live]);
    let client = world.warm(&[]).await;
    world
        .cluster
        .intercept_next::<MetadataRequest>(Action::DelayReply(ms(50)));
    let fault = async {
        sleep(ms(20)).await;
        first.set(BlackHoled);
    };
    let ((reply, took), ()) = tokio::join!(timed(client.send(BROKER, ping())), fault);
    assert!(reply.is_ok() && took < ms(400), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_does_not_hide_a_dead_path() {
    let world = World::new(1);
    let [first, second] = world.paths([Live, Live]);
    let client = world.lazy(&[]);
    client.send(BROKER, fetch(ms(0))).await.unwrap();
    first.set(BlackHoled);
    let (reply, took) = timed(client.send(BROKER, fetch(secs(30)))).await;
    assert!(reply.is_ok() && took < secs(30) + ms(400), "{took:?}");
    assert_eq!(second.accepted(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dead_path_is_noticed_with_no_reply_owed() {
    let world = World::new(1);
    let [first, _] = world.paths([Live, Live]);
    world.cluster.intercept::<ProduceRequest>(|_| Action::Hang);
    let client = world.lazy(&[]);
    client.channel::<ProduceRequest>(BROKER).await.unwrap();
    let mut events = client.events();
    first.set(BlackHoled);
    for _ in 0..8 {
        client.send(BROKER, produce(0, 10)).await.unwrap();
        sleep(ms(50)).await;
    }
    assert_eq!(failovers(&mut events), [PathDead]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_have_arrived_is_not_repeated_and_says_so() {
    let world = World::new(1);
    let [first, _] = world.paths([Live, Live]);
    let client = world.lazy(&[]);
    client.send(BROKER, produce(-1, 10)).await.unwrap();
    first.set(Frozen);
    let error = client.send(BROKER, produce(-1, 10)).await.unwrap_err();
    assert!(error.maybe_sent() && error.failed_over() && error.is_retriable());
    assert_eq!(world.cluster.requests(ApiKey::Produce), 1);
    first.thaw();
    sleep(secs(1)).await;
    assert_eq!(world.cluster.requests(ApiKey::Produce), 2);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_never_left_whole_is_repeated() {
    let world = World::new(1);
    let [first, _] = world.paths([Live, Live]);
    let client = world.lazy(&[]);
    client.channel::<ProduceRequest>(BROKER).await.unwrap();
    first.set(BlackHoled);
    client.send(BROKER, produce(-1, 20_000_000)).await.unwrap();
    assert_eq!(world.cluster.requests(ApiKey::Produce), 1);
}

#[tokio::test(start_paused = true)]
async fn other_connections_leave_a_dead_address_without_waiting_to_be_used() {
    let world = World::new(1);
    let [first, _] = world.paths([Live, Live]);
    let client = world.warm(&[]).await;
    client.channel::<FetchRequest>(BROKER).await.unwrap();
    first.set(Frozen);
    client.send(BROKER, ping()).await.unwrap();
    sleep(ms(50)).await;
    assert!(timed(client.send(BROKER, fetch(ms(0)))).await.1 < ms(10));
    sleep(secs(1)).await;
    assert_eq!(first.client_sockets(), 0);
}

#[tokio::test(start_paused = true)]
async fn default_mode_never_moves_to_another_address() {
    for fault in [BlackHoled, Frozen] {
        let world = World::new(1);
        let [first, second] = world.paths([Live, Live]);
        let client = world.warm(&[("client.dns.lookup", "default")]).await;
        first.set(fault);
        assert_eq!(
            client.send(BROKER, ping()).await.unwrap_err().kind(),
            ErrorKind::Timeout
        );
        assert_eq!(second.dials(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_single_hung_flow_under_a_write_is_ended_by_the_request_timeout() {
    let world = World::new(1);
    let [first, _] = world.paths([Live, Live]);
    let client = world.lazy(&[]);
    client.send(BROKER, produce(-1, 10)).await.unwrap();
    first.freeze_flows();
    let (reply, took) = timed(client.send(BROKER, produce(-1, 10))).await;
    assert_eq!(
        (reply.unwrap_err().kind(), took.as_secs()),
        (ErrorKind::Timeout, 35)
    );
    client.send(BROKER, produce(-1, 10)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn after_the_record_changes_a_closed_socket_leads_to_the_new_address() {
    let world = World::new(1);
    let [old] = world.paths([Live]);
    let client = world.warm(&[]).await;
    let [refusing, new] = world.paths([redial::testkit::Behavior::Refusing, Live]);
    sleep(secs(2)).await;
    old.close_flows();
    client.send(BROKER, ping()).await.unwrap();
    assert_eq!(
        [old, refusing, new].map(|address| address.dials()),
        [1, 1, 1]
    );
    assert_eq!(
        world
            .net
            .dns()
            .queries("b1.kafka.test", redial::dns::Family::V4),
        2
    );
}

#[tokio::test(start_paused = true)]
async fn an_address_that_just_dropped_a_request_is_not_dialled_next() {
    let world = World::new(1);
    let paths = world.paths([Live, Live]);
    let client = world.warm(&[]).await;
    world
        .cluster
        .intercept_next::<MetadataRequest>(Action::Close);
    client.send(BROKER, ping()).await.unwrap();
    assert_eq!(paths.map(|address| address.dials()), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_address_is_left_after_five_minutes_with_no_failed_request() {
    let world = World::new(1);
    let [old] = world.paths([Live]);
    let client = world.lazy(&[]);
    let mut events = client.events();
    client.send(BROKER, produce(-1, 10)).await.unwrap();
    let [new] = world.paths([Live]);
    world
        .cluster
        .intercept::<ProduceRequest>(|_| Action::DelayReply(ms(200)));
    // By the end the metadata has aged too, and its refresh takes a second connection.
    for (requests, sockets) in [(1400, (1, 0)), (500, (0, 2))] {
        for _ in 0..requests {
            client.send(BROKER, produce(-1, 10)).await.unwrap();
        }
        assert_eq!((old.client_sockets(), new.client_sockets()), sockets);
    }
    assert_eq!(failovers(&mut events), [AddressWithdrawn]);
}

#[tokio::test(start_paused = true)]
async fn answers_that_rotate_withdraw_nothing() {
    let world = World::new(1);
    let paths = world.paths([Live; 4]);
    world.net.dns().rotate("b1.kafka.test", 2);
    let client = world.warm(&[("connections.max.idle.ms", "900000")]).await;
    for _ in 0..60 {
        sleep(secs(60)).await;
        client.send(BROKER, ping()).await.unwrap();
    }
    assert_eq!(paths.iter().map(Address::dials).sum::<usize>(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_broker_with_a_new_host_and_port_is_followed() {
    let world = World::new(1);
    let client = world.warm(&[]).await;
    let (broker, mut events) = (world.cluster.broker(1), client.events());
    let moved = world
        .net
        .address_at((world.net.spare_ip(), 9999).into(), &broker, Live);
    world.net.dns().set("moved.test", [moved.ip()]);
    broker.advertise(Endpoint::new("moved.test", 9999));
    client.refresh_metadata(NO_TOPICS).await.unwrap();
    sleep(ms(50)).await;
    assert_eq!(
        client
            .channel::<MetadataRequest>(BROKER)
            .await
            .unwrap()
            .peer()
            .address,
        moved.socket_addr()
    );
    assert_eq!(failovers(&mut events), [BrokerMoved]);
}

/// How long the next request takes after the first of `paths` gets `fault`.
async fn pause<const N: usize>(
    paths: [Behavior; N],
    fault: Behavior,
    settings: &[(&str, &str)],
) -> Duration {
    let world = World::new(1);
    let paths = world.paths(paths);
    let client = world.warm(settings).await;
    paths[0].set(fault);
    let (reply, took) = timed(client.send(BROKER, ping())).await;
    reply.unwrap();
    took
}

#[tokio::test(start_paused = true)]
async fn a_hung_proxy_is_left_past_dead_addresses() {
    assert!(pause([Live, Refusing, Http, Closing, Live], Frozen, &[]).await < ms(400));
    assert!(pause([Live, BlackHoled, BlackHoled, Live], Frozen, &[]).await < ms(600));
    assert!(pause([Live, Mute, Live], Frozen, &[]).await < ms(300));
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_hangs_before_it_is_ready_is_given_up() {
    let world = World::new(1);
    let seeds = world.seeds([Live; 3]);
    let client = world.lazy(&[]);
    client.bootstrap().await.unwrap();
    seeds[0].set(Frozen);
    world
        .cluster
        .intercept_next::<MetadataRequest>(Action::Hang);
    let (reply, took) = timed(client.send(Target::Any, ping())).await;
    assert!(
        reply.is_ok() && (secs(1)..secs(3)).contains(&took),
        "{took:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_stagger_setting_does_not_turn_failover_off() {
    for stagger in ["0", "off"] {
        for fault in [Frozen, BlackHoled] {
            let settings = [("dial.stagger.ms", stagger)];
            let took = pause([Live, Slow(ms(40))], fault, &settings).await;
            assert!(took < ms(600), "{stagger} {fault:?} {took:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_liveness_off_a_dead_path_waits_for_the_request_timeout() {
    let world = World::new(1);
    let [first, _] = world.paths([Live; 2]);
    let client = world.warm(&[("liveness.suspect.ms", "off")]).await;
    first.set(BlackHoled);
    let (reply, took) = timed(client.send(BROKER, ping())).await;
    assert_eq!(
        (reply.unwrap_err().kind(), took.as_secs()),
        (ErrorKind::Timeout, 30)
    );
    client.send(BROKER, ping()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn earlier_false_alarms_do_not_hide_a_hang() {
    let world = World::new(1);
    let [first, _] = world.paths([Live; 2]);
    let client = world.warm(&[]).await;
    let slow = world
        .cluster
        .intercept::<MetadataRequest>(|_| Action::DelayReply(ms(400)));
    for _ in 0..28 {
        client.send(BROKER, ping()).await.unwrap();
    }
    slow.remove();
    first.set(Frozen);
    let (reply, took) = timed(client.send(BROKER, ping())).await;
    assert!(reply.is_ok() && took < ms(700), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn every_address_hangs_and_any_one_comes_back() {
    for (survivor, outage) in (1..=4).flat_map(|it| [(it, 5), (it, 20)]) {
        let world = World::new(1);
        let paths = world.paths([Live; 5]);
        let client = world.warm(&[]).await;
        paths.iter().for_each(|path| path.set(Mute));
        let repair = async {
            sleep(secs(outage)).await;
            paths[survivor].set(Live);
        };
        let ((reply, took), ()) = tokio::join!(timed(client.send(BROKER, ping())), repair);
        assert!(reply.is_ok() && took < secs(outage + 5), "{took:?}");
    }
}

/// Broker 1 hangs at its address, and comes back as `new.kafka.test` with these.
fn rename_lone_broker<const N: usize>(
    world: &World,
    old: &Address,
    behaviors: [Behavior; N],
) -> [Address; N] {
    let broker = world.cluster.broker(1);
    old.set(Mute);
    broker.advertise(Endpoint::new("new.kafka.test", world.net.port()));
    world.net.host("new.kafka.test", &broker, behaviors)
}

#[tokio::test(start_paused = true)]
async fn a_lone_broker_hangs_and_comes_back_under_another_name() {
    let world = World::new(1);
    let [old] = world.paths([Live]);
    let client = world.warm(&[]).await;
    rename_lone_broker(&world, &old, [Live]);
    let (reply, took) = timed(client.send(BROKER, ping())).await;
    assert!(reply.is_ok() && took < secs(2), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_hung_connection_does_not_wait_out_a_silent_successor() {
    let world = World::new(1);
    let [old] = world.paths([Live]);
    let client = world.warm(&[]).await;
    let [_, late] = rename_lone_broker(&world, &old, [Mute, Refusing]);
    client.refresh_metadata(NO_TOPICS).await.unwrap();
    let repair = async {
        sleep(secs(3)).await;
        late.set(Live);
    };
    let ((reply, took), ()) = tokio::join!(timed(client.send(BROKER, ping())), repair);
    assert!(reply.is_ok() && took < secs(5), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_name_that_has_lost_its_records_resolves_to_an_error() {
    let world = World::new(1);
    let client = world.warm(&[]).await;
    world.net.dns().set("b1.kafka.test", []);
    sleep(secs(60)).await;
    let resolved = client.resolve("b1.kafka.test").await;
    assert_eq!(resolved, Err(redial::dns::LookupError::NoAddresses));
}
