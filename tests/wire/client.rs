//! What a bad reply costs a client.

use bytes::Bytes;
use redial::Target;
use redial::protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use redial::testkit::Behavior::Live;
use redial::testkit::{Action, Network};

use crate::fuzz::memory::{MIB, within};

/// The broker has two addresses, and the first answers one request with `reply`.
async fn costs_one_connection(reply: Action<LeaveGroupRequest>) -> String {
    let network = Network::memory();
    let cluster = network.cluster(1);
    let [first, second] = network.host("b1.kafka.test", &cluster.broker(1), [Live, Live]);
    let mut config = cluster.config();
    config.limits.decoded_bytes = 50_000;
    let client = network.client(config).connect().await.unwrap();
    let send = || client.send(Target::Broker(1), LeaveGroupRequest::default());
    send().await.unwrap();
    let connections = client.snapshot().connections.len();

    cluster.intercept_next(reply);
    let error = send().await.unwrap_err();
    assert!(error.maybe_sent());

    send().await.unwrap();
    let after = client.snapshot();
    assert_eq!(after.connections.len(), connections);
    assert_eq!(
        (first.open_connections(), second.open_connections()),
        (0, 1)
    );
    let blamed = after.addresses.iter().filter(|a| a.failure.is_some());
    assert!(blamed.map(|a| a.address).eq([first.socket_addr()]));
    error.to_string()
}

fn frame_start(length: i32, correlation_id: i32) -> Action<LeaveGroupRequest> {
    Action::Raw(
        [length, correlation_id]
            .map(i32::to_be_bytes)
            .concat()
            .into(),
    )
}

#[tokio::test(start_paused = true)]
async fn a_body_that_the_guard_refuses() {
    let tags = (0..1000).map(|tag| (tag, Bytes::new())).collect();
    let response = LeaveGroupResponse::default().with_unknown_tagged_fields(tags);
    let error = costs_one_connection(Action::Reply(response)).await;
    assert!(error.contains("limit.decoded.bytes"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_frame_over_the_limit() {
    let error = costs_one_connection(frame_start(i32::MAX, 0)).await;
    assert!(error.contains("limit.frame.bytes"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn the_answer_to_another_request() {
    costs_one_connection(frame_start(4, -7)).await;
}

#[test]
fn a_large_frame_that_never_comes() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let start = frame_start(99 * MIB as i32, 0);
    within(2 * MIB, || runtime.block_on(costs_one_connection(start)));
}
