//! Probes cost the broker next to nothing, and leave the stream of frames whole.

use redial::protocol::messages::{ApiKey, ApiVersionsRequest, MetadataRequest, ProduceRequest};
use redial::testkit::Action;
use tokio::time::sleep;

use crate::support::*;

/// Has a reply take `delay` ms, and then sends a request of `next` bytes. Gives how many probes
/// went out, and how many of them the broker saw as requests.
async fn probes(delay: u64, next: usize, settings: &[(&str, &str)]) -> (u64, usize) {
    let world = World::new(1);
    let client = world.lazy(settings);
    client.send(BROKER, produce(-1, 10)).await.unwrap();
    let spy = world.cluster.spy::<ApiVersionsRequest>();
    (world.cluster).intercept_next::<ProduceRequest>(Action::DelayReply(ms(delay)));
    for size in [10, next, 10] {
        client.send(BROKER, produce(-1, size)).await.unwrap();
    }
    assert!(spy.calls().iter().all(|call| call.version == 3));
    (client.snapshot().probes, spy.calls().len())
}

#[tokio::test(start_paused = true)]
async fn a_probe_is_a_byte_of_the_next_frame_if_that_fits() {
    assert_eq!(probes(300, 100_000, &[]).await, (1, 0));
    assert_eq!(probes(300, 20_000_000, &[]).await, (1, 1));
    assert_eq!(probes(800, 1000, &[]).await, (2, 0));
    assert_eq!(probes(800, 100_000, &[]).await, (2, 1));
    assert_eq!(probes(6000, 10, &[]).await, (6, 1));
}

#[tokio::test(start_paused = true)]
async fn a_setting_makes_each_probe_a_whole_request() {
    let whole = [("liveness.probe.bytes.enable", "false")];
    assert_eq!(probes(800, 1000, &whole).await, (2, 2));
}

#[tokio::test(start_paused = true)]
async fn probes_do_not_feed_on_a_request_quota() {
    for by_byte in ["true", "false"] {
        let world = World::new(1);
        let client = world
            .warm(&[("liveness.probe.bytes.enable", by_byte)])
            .await;
        for api in [ApiKey::Metadata, ApiKey::ApiVersions] {
            world.cluster.broker(1).throttle(api, secs(1));
        }
        let slow = world
            .cluster
            .intercept::<MetadataRequest>(|_| Action::Delay(secs(6)));
        client.send(BROKER, ping()).await.unwrap();
        slow.remove();
        sleep(secs(10)).await;
        let (before, mut events) = (client.snapshot().probes, client.events());
        for _ in 0..100 {
            client.send(BROKER, ping()).await.unwrap();
        }
        assert_eq!(client.snapshot().probes, before);
        assert_eq!(*Doubts::default().add(&mut events), Doubts::default());
    }
}
