//! Quotas. `tests/kafka/testkit.rs` checks the replies under a byte quota against Kafka.

use redial::protocol::messages::{ApiVersionsRequest, FetchResponse, SaslHandshakeRequest};
use tokio::time::Instant;

use crate::script::requests::batch;
use crate::support::{ms, open, ping, with_topic};

fn bytes_in(response: &FetchResponse) -> Option<usize> {
    let partition = &response.responses.first()?.partitions[0];
    Some(partition.records.as_ref()?.len())
}

#[tokio::test(start_paused = true)]
async fn a_fetch_is_cut_to_the_window_and_then_lists_no_topics_until_that_has_passed() {
    let (_, cluster, mut wire, topic) = with_topic(1).await;
    for _ in 0..30 {
        cluster.append("t", 0, [[0; 900]]);
    }
    cluster.set_fetch_quota(Some(1000));
    let start = Instant::now();
    let first = wire.call(&topic.fetch(0, 1 << 20)).await;
    assert_eq!(
        (bytes_in(&first), first.throttle_time_ms),
        (Some(10_000), 0)
    );

    let next = topic.fetch(10, 2000);
    let second = wire.call(&next).await;
    assert_eq!((bytes_in(&second), second.throttle_time_ms), (None, 1998));
    ping(&mut wire).await.unwrap();
    assert_eq!(start.elapsed(), ms(2002));

    let mut empty = 0;
    while bytes_in(&wire.call(&next).await).is_none() && empty < 100 {
        empty += 1;
    }
    assert_eq!((empty, start.elapsed().as_secs()), (5, 12));

    cluster.set_fetch_quota(None);
    assert!(bytes_in(&wire.call(&topic.fetch(0, 1 << 20)).await) > Some(27_000));
}

#[tokio::test(start_paused = true)]
async fn a_produce_over_the_quota_is_carried_out_and_then_its_connection_waits() {
    let (_, cluster, mut wire, topic) = with_topic(1).await;
    let request = topic.produce(batch(0, -1, -1, -1).into_bytes());
    cluster.set_produce_quota(Some(20));
    assert_eq!(wire.call(&request).await.throttle_time_ms, 0);
    let pause = wire.call(&request).await.throttle_time_ms;
    assert!(pause > 0);
    assert_eq!(cluster.values("t", 0).len(), 4);
    let start = Instant::now();
    ping(&mut wire).await.unwrap();
    assert_eq!(start.elapsed(), ms(pause as u64));
}

#[tokio::test(start_paused = true)]
async fn a_request_quota_counts_every_api_and_connection_of_a_broker() {
    let (network, cluster, mut wire, topic) = with_topic(2).await;
    let mut second = open(&network, &cluster.broker(1)).await;
    let mut elsewhere = open(&network, &cluster.broker(2)).await;
    cluster.append("t", 0, ["a"]);
    cluster.set_request_quota(Some(1));
    let start = Instant::now();
    for _ in 0..12 {
        ping(&mut wire).await.unwrap();
    }
    // The reply to the eleventh had no field for its pause.
    assert_eq!(start.elapsed(), ms(1002));

    let fetch = topic.fetch(0, 1000);
    let reply = second.call(&fetch).await;
    assert_eq!((bytes_in(&reply), reply.throttle_time_ms), (None, 1000));
    let versions = ApiVersionsRequest::default();
    for (wire, pause) in [(&mut second, 1000), (&mut elsewhere, 0)] {
        let reply = wire.exchange(&versions, 1).await.unwrap();
        assert_eq!(reply.throttle_time_ms, pause);
    }

    cluster.set_request_quota(None);
    assert!(bytes_in(&second.call(&fetch).await) > Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_request_quota_spares_logins() {
    let (_, cluster, mut wire, _) = with_topic(1).await;
    cluster.require_login(|_| Ok(None));
    cluster.set_request_quota(Some(1));
    let handshake = SaslHandshakeRequest::default().with_mechanism("PLAIN".into());
    let start = Instant::now();
    for _ in 0..20 {
        wire.call(&handshake).await;
    }
    assert_eq!(start.elapsed(), ms(40));
}
