//! Interceptors and spies.

use redial::protocol::ResponseError::RequestTimedOut;
use redial::protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, MetadataRequest, ProduceRequest,
    ProduceResponse,
};
use redial::testkit::{Action, Call};
use tokio::time::{Instant, timeout};

use crate::script::requests::{batch, metadata};
use crate::support::{ms, with_topic};

#[tokio::test(start_paused = true)]
async fn each_action_decides_the_reply_and_whether_records_are_written() {
    let edit = |response: &mut ProduceResponse| {
        response.responses[0].partition_responses[0].error_code = 99
    };
    let cases: [(Action<ProduceRequest>, _, _); 9] = [
        (Action::Pass, "0 after 2ms", 2),
        (Action::Error(RequestTimedOut), "7 after 2ms", 0),
        (Action::ErrorAfter(RequestTimedOut), "7 after 2ms", 2),
        (Action::edit(edit), "99 after 2ms", 2),
        (Action::Close, "closed", 0),
        (Action::DropReply, "closed", 2),
        (Action::Hang, "silent", 0),
        (Action::Delay(ms(50)), "0 after 52ms", 2),
        (Action::DelayReply(ms(5000)), "silent", 2),
    ];
    for (action, expected, written) in cases {
        let (_, cluster, mut wire, topic) = with_topic(1).await;
        let (name, start) = (format!("{action:?}"), Instant::now());
        cluster.intercept_next(action);
        wire.send(&topic.produce(batch(0, -1, -1, -1).into_bytes()))
            .await;
        let seen = match timeout(ms(1000), wire.receive::<ProduceRequest>()).await {
            Ok(Ok(reply)) => format!(
                "{} after {:?}",
                reply.responses[0].partition_responses[0].error_code,
                start.elapsed()
            ),
            Ok(Err(_)) => "closed".into(),
            Err(_) => "silent".into(),
        };
        assert_eq!(
            (&*seen, cluster.records("t", 0).len()),
            (expected, written),
            "{name}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn interceptors_line_up_and_a_spy_sees_past_them() {
    let (_, cluster, mut wire, _) = with_topic(1).await;
    cluster.intercept_next::<MetadataRequest>(Action::Raw(b"\0\0\0\x02hi"[..].into()));
    let standing = cluster.intercept(|_: &Call<MetadataRequest>| Action::Error(RequestTimedOut));
    let spy = cluster.spy::<MetadataRequest>();
    wire.send(&metadata("t")).await;
    assert_eq!(wire.frame().await.unwrap(), "hi");
    for _ in 0..2 {
        assert_eq!(wire.call(&metadata("t")).await.topics[0].error_code, 7);
    }
    standing.remove();
    assert_eq!(wire.call(&metadata("t")).await.topics[0].error_code, 0);
    let calls = spy.calls();
    assert_eq!(
        (calls.len(), calls[0].broker, &*calls[0].client_id),
        (4, 1, "script")
    );
}

#[tokio::test(start_paused = true)]
async fn an_interceptor_can_add_an_api_and_change_the_cluster() {
    let (_, cluster, wire, _) = with_topic(1).await;
    let handle = cluster.clone();
    cluster.intercept(move |_: &Call<DescribeClusterRequest>| {
        handle.set_id("renamed");
        Action::Reply(DescribeClusterResponse::default().with_cluster_id(handle.id().into()))
    });
    let response = wire
        .negotiate(0)
        .await
        .call(&DescribeClusterRequest::default())
        .await;
    assert_eq!(&*response.cluster_id, "renamed");
}
