//! Each behavior, the same on both backings.

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, UnexpectedEof};

use redial::protocol::messages::{ApiKey, ApiVersionsRequest};
use redial::testkit::Behavior::{self, *};
use redial::testkit::{Address, Broker, Network};
use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use crate::script::Wire;
use crate::support::{dial, eventually, ms, on_both_backings, ping, stays_pending};

on_both_backings!(
    dead_addresses_fail_each_in_its_way,
    every_behavior_can_become_live,
    a_black_hole_swallows_a_connection_and_gives_it_back,
    a_dying_process_resets_its_connections,
    a_thawed_proxy_delivers_what_a_departed_client_sent,
    a_fault_of_the_flows_spares_new_connections,
    a_slow_address_delays_replies,
    connections_are_counted,
    an_address_can_be_recycled,
);

const DEAD: [Behavior; 6] = [Refusing, BlackHoled, Mute, Closing, Http, Frozen];

async fn connected(network: &Network) -> (Broker, Address, Wire) {
    let broker = network.cluster(1).broker(1);
    let address = broker.address();
    let mut wire = dial(network, &address).await.unwrap();
    ping(&mut wire).await.unwrap();
    (broker, address, wire)
}

async fn dead_addresses_fail_each_in_its_way(network: Network) {
    let broker = network.cluster(1).broker(1);
    let [refusing, hole, mute, closing, http, frozen] = network.host("dead.test", &broker, DEAD);

    assert_eq!(
        dial(&network, &refusing).await.err().unwrap().kind(),
        ConnectionRefused
    );
    assert!(stays_pending(dial(&network, &hole)).await);
    for silent in [mute, frozen] {
        assert!(stays_pending(ping(&mut dial(&network, &silent).await.unwrap())).await);
    }
    let closed = ping(&mut dial(&network, &closing).await.unwrap()).await;
    assert_eq!(closed.unwrap_err().kind(), UnexpectedEof);

    let (mut wire, mut page) = (dial(&network, &http).await.unwrap(), String::new());
    wire.write(&ApiVersionsRequest::default(), 0).await.unwrap();
    wire.stream.read_to_string(&mut page).await.unwrap();
    assert!(page.starts_with("HTTP/1.1 400"), "{page}");
    assert_eq!(broker.requests(ApiKey::ApiVersions), 0);
}

async fn every_behavior_can_become_live(network: Network) {
    let (broker, address, _) = connected(&network).await;
    for behavior in DEAD {
        address.set(behavior);
        address.set(Live);
        ping(&mut dial(&network, &address).await.unwrap())
            .await
            .unwrap();
    }
    assert_eq!(broker.requests(ApiKey::ApiVersions), 1 + DEAD.len());
}

async fn a_black_hole_swallows_a_connection_and_gives_it_back(network: Network) {
    let (broker, address, mut wire) = connected(&network).await;
    address.set(BlackHoled);
    assert!(stays_pending(ping(&mut wire)).await);
    assert_eq!(broker.requests(ApiKey::ApiVersions), 1);
    address.set(Live);
    wire.frame().await.unwrap();
}

async fn a_dying_process_resets_its_connections(network: Network) {
    let (broker, address, mut wire) = connected(&network).await;
    broker.kill();
    assert_eq!(wire.frame().await.unwrap_err().kind(), ConnectionReset);
    assert_eq!(
        dial(&network, &address).await.err().unwrap().kind(),
        ConnectionRefused
    );
    broker.start();
    ping(&mut dial(&network, &address).await.unwrap())
        .await
        .unwrap();
}

async fn a_thawed_proxy_delivers_what_a_departed_client_sent(network: Network) {
    let (broker, address, mut wire) = connected(&network).await;
    address.set(Frozen);
    for _ in 0..3 {
        assert!(stays_pending(ping(&mut wire)).await);
    }
    drop(wire);
    eventually(|| address.open_connections() == 0).await;
    assert_eq!(broker.requests(ApiKey::ApiVersions), 1);
    address.thaw();
    eventually(|| broker.requests(ApiKey::ApiVersions) == 4).await;
}

async fn a_fault_of_the_flows_spares_new_connections(network: Network) {
    let (_, address, mut wire) = connected(&network).await;
    let faults: [(fn(&Address), _); 4] = [
        (Address::reset_flows, Some(ConnectionReset)),
        (Address::close_flows, Some(UnexpectedEof)),
        (Address::freeze_flows, None),
        (Address::forget_flows, None),
    ];
    for (fault, error) in faults {
        fault(&address);
        match error {
            Some(kind) => assert_eq!(wire.frame().await.unwrap_err().kind(), kind),
            None => assert!(stays_pending(ping(&mut wire)).await),
        }
        wire = dial(&network, &address).await.unwrap();
        ping(&mut wire).await.unwrap();
    }
}

async fn a_slow_address_delays_replies(network: Network) {
    let (_, address, mut wire) = connected(&network).await;
    address.set(Slow(ms(150)));
    let start = Instant::now();
    ping(&mut wire).await.unwrap();
    assert!(start.elapsed() >= ms(150));
}

async fn connections_are_counted(network: Network) {
    let (_, address, first) = connected(&network).await;
    let mut second = dial(&network, &address).await.unwrap();
    ping(&mut second).await.unwrap();
    assert_eq!((address.accepted(), address.open_connections()), (2, 2));
    drop(first);
    eventually(|| (address.accepted(), address.open_connections()) == (2, 1)).await;
}

async fn an_address_can_be_recycled(network: Network) {
    let (_, address, mut wire) = connected(&network).await;
    let other = network.cluster_named("other.test", 1);
    address.lead_to(&other.broker(1));
    assert!(ping(&mut wire).await.is_err());
    ping(&mut dial(&network, &address).await.unwrap())
        .await
        .unwrap();
    assert_eq!(other.requests(ApiKey::ApiVersions), 1);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn two_networks_can_front_one_server() {
    let network = Network::loopback().unwrap();
    let broker = network.cluster(1).broker(1);
    let server = broker.address().socket_addr();
    let fronts = [(); 2].map(|()| Network::loopback().unwrap());
    let addresses = fronts
        .each_ref()
        .map(|front| front.front("b1.test", server, [Live]));
    for [address] in &addresses {
        assert_eq!(address.socket_addr().port(), server.port());
        ping(&mut dial(&network, address).await.unwrap())
            .await
            .unwrap();
    }
    assert_eq!(broker.address().accepted(), 2);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn dropping_the_last_handle_ends_every_task() {
    let network = Network::loopback().unwrap();
    let (broker, address, mut wire) = connected(&network).await;
    broker.stall();
    assert!(stays_pending(ping(&mut wire)).await);
    drop((network, broker, address));
    let runtime = tokio::runtime::Handle::current();
    eventually(|| runtime.metrics().num_alive_tasks() == 0).await;
}
