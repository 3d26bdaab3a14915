//! Brokers come and go.

use bytes::BufMut;
use redial::dns::{Family, Resolver};
use redial::protocol::messages::{ApiKey, ApiVersionsRequest, MetadataRequest};
use redial::testkit::Release;
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use crate::script::Wire;
use crate::script::requests::metadata;
use crate::support::{dial, ms, open, ping, stays_pending, with_topic};

/// The brokers, and the leader and epoch of `t`.
async fn view(wire: &mut Wire) -> (Vec<i32>, i32, i32) {
    let response = wire.call(&metadata("t")).await;
    let partition = &response.topics[0].partitions[0];
    let brokers = response.brokers.iter().map(|broker| broker.node_id.0);
    (
        brokers.collect(),
        partition.leader_id.0,
        partition.leader_epoch,
    )
}

#[tokio::test(start_paused = true)]
async fn work_moves_once_the_cluster_notices_a_death() {
    let (network, cluster, _, _) = with_topic(3).await;
    let mut wire = open(&network, &cluster.broker(3)).await;
    assert_eq!(cluster.coordinator("g").unwrap().id(), 1);
    cluster.broker(1).kill();
    assert_eq!(view(&mut wire).await, (vec![1, 2, 3], 1, 0));
    cluster.broker(1).fence();
    assert_eq!(view(&mut wire).await, (vec![2, 3], 2, 1));
    assert_eq!(cluster.coordinator("g").unwrap().id(), 2);
    cluster.broker(1).start();
    cluster.remove_leader("t", 0);
    assert_eq!(view(&mut wire).await, (vec![1, 2, 3], -1, 2));
}

#[tokio::test(start_paused = true)]
async fn dns_follows_relocated_and_replaced_brokers() {
    let (network, cluster, _, _) = with_topic(2).await;
    let moved = cluster.broker(2).relocate();
    let successor = cluster.broker(1).replace();
    let resolve = async |name| {
        network
            .dns()
            .lookup(name, Family::V4)
            .await
            .unwrap()
            .addresses
    };
    assert_eq!(
        resolve("kafka.test").await,
        [successor.address().ip(), moved.ip()]
    );
    assert_eq!(resolve("b2.kafka.test").await, [moved.ip()]);
    assert_eq!(
        view(&mut open(&network, &successor).await).await,
        (vec![2, 3], 2, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_stalled_broker_accepts_and_answers_later() {
    let (network, cluster, _, _) = with_topic(1).await;
    cluster.broker(1).stall();
    let mut wire = dial(&network, &cluster.broker(1).address()).await.unwrap();
    assert!(stays_pending(ping(&mut wire)).await);
    cluster.broker(1).resume();
    wire.frame().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_throttle_is_reported_and_then_enforced() {
    let (_, cluster, mut wire, _) = with_topic(1).await;
    cluster.broker(1).throttle(ApiKey::Metadata, ms(500));
    let start = Instant::now();
    assert_eq!(wire.call(&metadata("t")).await.throttle_time_ms, 500);
    assert_eq!(start.elapsed(), ms(2));
    ping(&mut wire).await.unwrap();
    assert_eq!(start.elapsed(), ms(502));
}

/// The error code of ApiVersions v5, which `kafka-protocol` can't write.
async fn check_identity(wire: &mut Wire, cluster: Option<&str>, node: i32) -> i16 {
    let mut frame = b"\0\x12\0\x05\0\0\0\x07\0\0\0\x02a\x021".to_vec();
    frame.put_u8(cluster.map_or(0, |id| id.len() as u8 + 1));
    frame.put_slice(cluster.unwrap_or_default().as_bytes());
    frame.put_i32(node);
    frame.put_u8(0);
    wire.stream.write_u32(frame.len() as u32).await.unwrap();
    wire.stream.write_all(&frame).await.unwrap();
    let reply = wire.frame().await.unwrap();
    i16::from_be_bytes([reply[4], reply[5]])
}

#[tokio::test(start_paused = true)]
async fn api_versions_checks_the_cluster_and_the_node() {
    let (network, cluster, mut wire, _) = with_topic(1).await;
    let spy = cluster.spy::<ApiVersionsRequest>();
    let (id, other) = (cluster.id(), network.cluster_named("other.test", 1).id());
    for (cluster, node, code) in [
        (None, -1, 0),
        (Some(&*id), 1, 0),
        (Some(&id), 2, 129),
        (Some(&other), 1, 129),
        (None, 1, 42),
    ] {
        assert_eq!(check_identity(&mut wire, cluster, node).await, code);
    }
    assert_eq!(spy.calls().len(), 5);
    cluster.imitate(Release::V3_9);
    assert_eq!(check_identity(&mut wire, Some(&id), 1).await, 35);
}

#[tokio::test(start_paused = true)]
async fn a_version_that_is_not_offered_closes_the_connection() {
    let (_, cluster, mut wire, _) = with_topic(1).await;
    cluster.require_rebootstrap(true);
    assert_eq!(wire.call(&metadata("t")).await.error_code, 129);
    cluster.imitate(Release::V1_0);
    let mut wire = wire.negotiate(0).await;
    assert_eq!(wire.version::<MetadataRequest>(), 5);
    assert_eq!(view(&mut wire).await, (vec![1], 1, -1));
    assert!(wire.exchange(&metadata("t"), 6).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn garbage_closes_only_its_own_connection() {
    let (network, cluster, mut bystander, _) = with_topic(1).await;
    let huge_array = b"\0\0\0\x0e\0\x03\0\x01\0\0\0\x07\0\0\x7f\xff\xff\xff";
    for garbage in [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        b"\0\0\0\0",
        b"\0\0\0\x02\xff\xff",
        huge_array,
    ] {
        let mut wire = open(&network, &cluster.broker(1)).await;
        wire.stream.write_all(garbage).await.unwrap();
        assert!(wire.frame().await.is_err());
    }
    ping(&mut bystander).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn topics_are_created_on_request_only_if_allowed() {
    let (_, cluster, mut wire, _) = with_topic(1).await;
    let mut partitions = async || wire.call(&metadata("new")).await.topics[0].partitions.len();
    assert_eq!([partitions().await, partitions().await], [0, 0]);
    cluster.auto_create_topics(2);
    assert_eq!([partitions().await, partitions().await], [0, 2]);
    cluster.grow_topic("new", 5);
    assert_eq!(partitions().await, 5);
}
