//! What the stored transcript can't show with one broker and no waiting.

use redial::config::Compression;
use redial::protocol::ResponseError;
use redial::protocol::messages::fetch_response::PartitionData;
use redial::protocol::messages::{FetchRequest, ProduceRequest};
use redial::wire::records::{Batch, BatchBuilder, Batches};
use tokio::time::{Instant, sleep};

use crate::script::Wire;
use crate::script::requests::batch;
use crate::support::{ms, ping, with_topic};

async fn fetch(wire: &mut Wire, request: &FetchRequest) -> PartitionData {
    wire.call(request)
        .await
        .responses
        .remove(0)
        .partitions
        .remove(0)
}

async fn produce(wire: &mut Wire, request: &ProduceRequest) -> i16 {
    wire.call(request).await.responses[0].partition_responses[0].error_code
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_ends_at_its_deadline_or_with_the_first_record() {
    let (_, cluster, mut wire, topic) = with_topic(1).await;
    let (request, start) = (topic.fetch(0, 999).with_max_wait_ms(500), Instant::now());
    assert!(fetch(&mut wire, &request).await.records.unwrap().is_empty());
    assert_eq!(start.elapsed(), ms(502));
    let append = async {
        sleep(ms(100)).await;
        cluster.append("t", 0, ["a"])
    };
    let (data, _) = tokio::join!(fetch(&mut wire, &request), append);
    assert_eq!((data.high_watermark, start.elapsed()), (1, ms(603)));
}

#[tokio::test(start_paused = true)]
async fn a_former_leader_names_the_new_one() {
    let (_, cluster, mut wire, topic) = with_topic(2).await;
    wire.send(&topic.fetch(0, 999).with_max_wait_ms(i32::MAX))
        .await;
    sleep(ms(10)).await;
    cluster.move_leader("t", 0, 2);
    let fetched = wire.receive::<FetchRequest>().await.unwrap();
    let data = &fetched.responses[0].partitions[0];
    assert_eq!((data.error_code, data.current_leader.leader_id.0), (6, 2));
    assert_eq!(&*fetched.node_endpoints[0].host, "b2.kafka.test");

    let produced = wire
        .call(&topic.produce(batch(0, -1, -1, -1).into_bytes()))
        .await;
    let answer = &produced.responses[0].partition_responses[0];
    assert_eq!(
        (answer.error_code, answer.current_leader.leader_epoch),
        (6, 1)
    );
    assert_eq!(&*produced.node_endpoints[0].host, "b2.kafka.test");
}

#[tokio::test(start_paused = true)]
async fn acks_0_gets_no_reply_and_an_error_closes() {
    let (_, cluster, mut wire, topic) = with_topic(1).await;
    let request = topic
        .produce(batch(0, -1, -1, -1).into_bytes())
        .with_acks(0);
    wire.send(&request).await;
    ping(&mut wire).await.unwrap();
    assert_eq!(cluster.values("t", 0), ["one", "two"]);
    cluster.fail_topic("t", Some(ResponseError::TopicAuthorizationFailed));
    wire.send(&request).await;
    assert!(wire.frame().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn sequences_wrap_and_can_be_forgotten() {
    let (_, cluster, mut wire, topic) = with_topic(1).await;
    let request = |sequence| topic.produce(batch(0, 1, 0, sequence).into_bytes());
    for (sequence, code) in [(i32::MAX, 0), (1, 0), (7, 45)] {
        assert_eq!(produce(&mut wire, &request(sequence)).await, code);
    }
    cluster.forget_producers();
    assert_eq!(produce(&mut wire, &request(7)).await, 0);
    cluster.delete_topic("t");
    cluster.create_topic("t", 1);
    assert_eq!(
        produce(&mut wire, &request(9)).await,
        ResponseError::UnknownTopicId.code()
    );
}

#[tokio::test(start_paused = true)]
async fn truncation_shows_as_a_diverging_epoch_and_retention_as_out_of_range() {
    let (_, cluster, mut wire, topic) = with_topic(1).await;
    cluster.append("t", 0, ["a", "b"]);
    cluster.append("t", 0, ["c", "d"]);
    cluster.truncate("t", 0, 3);
    assert_eq!(cluster.append("t", 0, ["x", "y", "z"]), 2);
    let mut request = topic.fetch(4, 999);
    request.topics[0].partitions[0].last_fetched_epoch = 0;
    assert_eq!(
        fetch(&mut wire, &request).await.diverging_epoch.end_offset,
        2
    );
    cluster.delete_records("t", 0, 3);
    assert_eq!(fetch(&mut wire, &topic.fetch(2, 999)).await.error_code, 1);
    assert_eq!(cluster.values("t", 0), ["y", "z"]);
}

fn transactional(key: &[u8], is_control: bool) -> Batch {
    let mut builder = BatchBuilder::new();
    builder.push(0, Some(key), None, []);
    let batch = builder.finish_with(Compression::None, |header| {
        (
            header.producer_id,
            header.is_transactional,
            header.is_control,
        ) = (7, true, is_control);
    });
    batch.unwrap()
}

#[tokio::test(start_paused = true)]
async fn read_committed_stops_at_an_open_transaction_and_lists_aborted_ones() {
    let (_, cluster, mut wire, topic) = with_topic(1).await;
    cluster.append("t", 0, ["a"]);
    cluster.append_batch("t", 0, transactional(b"k", false));
    let request = topic.fetch(0, 999).with_isolation_level(1);
    let data = fetch(&mut wire, &request).await;
    assert_eq!(
        (
            data.last_stable_offset,
            Batches::new(data.records.unwrap()).count()
        ),
        (1, 1)
    );
    cluster.append_batch("t", 0, transactional(&[0; 4], true));
    let data = fetch(&mut wire, &request).await;
    assert_eq!(
        (
            data.last_stable_offset,
            data.aborted_transactions.unwrap()[0].first_offset
        ),
        (3, 1)
    );
}
