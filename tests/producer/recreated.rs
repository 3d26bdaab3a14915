//! A topic is deleted, and another is created under its name.

use std::ops::Range;

use redial::producer::{Delivery, ProduceErrorKind as Kind, Record};
use redial::protocol::ResponseError::NotLeaderOrFollower;
use redial::protocol::messages::{MetadataRequest, MetadataResponse, ProduceRequest};
use redial::testkit::Behavior::Live;
use redial::testkit::{Action, Release};
use tokio::time::sleep;

use crate::rig::*;

const KEYS: u32 = 20;
const CODEC: &str = if cfg!(feature = "compression") {
    "lz4"
} else {
    "none"
};

fn queue_keyed(rig: &Rig, numbers: Range<u32>) -> Vec<Delivery> {
    let queue = |number: u32| {
        let (key, value) = ((number % KEYS).to_string(), number.to_string());
        let record = Record::to(TOPIC).key(&key).value(&value);
        rig.producer.try_send(record).unwrap()
    };
    numbers.map(queue).collect()
}

fn logs(rig: &Rig, partitions: usize) -> Vec<Vec<u32>> {
    let by_key = |partition| {
        let mut log = rig.stored(partition);
        log.sort_by_key(|number| number % KEYS);
        log
    };
    (0..partitions as i32).map(by_key).collect()
}

/// What a producer that knew no other topic writes, with each key's records in their order.
async fn fresh_logs(partitions: usize, numbers: Range<u32>) -> Vec<Vec<u32>> {
    let rig = Rig::new(partitions, &[]);
    offsets(queue_keyed(&rig, numbers)).await;
    logs(&rig, partitions)
}

fn recreate(rig: &Rig, partitions: usize) {
    rig.cluster.delete_topic(TOPIC);
    rig.cluster.create_topic(TOPIC, partitions);
}

#[tokio::test(start_paused = true)]
async fn records_queued_while_it_is_missing_go_where_the_new_count_puts_them() {
    for release in [None, Some(Release::V3_9)] {
        for partitions in [1, 2, 4, 7] {
            let rig = Rig::new(4, &[("batch.size", "200"), ("compression.type", CODEC)]);
            release.into_iter().for_each(|it| rig.cluster.imitate(it));
            offsets(queue_keyed(&rig, 0..100)).await;
            rig.cluster.delete_topic(TOPIC);
            let mut deliveries = queue_keyed(&rig, 100..600);
            sleep(ms(3000)).await;
            deliveries.extend(queue_keyed(&rig, 600..700));
            rig.cluster.create_topic(TOPIC, partitions);

            for (number, result) in (100..).zip(results(deliveries).await) {
                let receipt = result.unwrap();
                let log = rig.stored(receipt.partition);
                assert_eq!(log[receipt.offset.unwrap() as usize], number);
            }
            assert_eq!(
                logs(&rig, partitions),
                fresh_logs(partitions, 100..700).await
            );
            let first = *rig.cluster.batches(TOPIC, 0)[0].header();
            assert_eq!((first.producer_epoch, first.base_sequence), (0, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_producer_that_never_saw_it_missing_uses_the_new_count_from_its_first_record() {
    for partitions in [2, 7] {
        let rig = Rig::new(4, &[("batch.size", "200")]);
        offsets(queue_keyed(&rig, 0..100)).await;
        recreate(&rig, partitions);
        let mut deliveries = Vec::new();
        for number in 100..600 {
            deliveries.extend(queue_keyed(&rig, number..number + 1));
            sleep(ms(1)).await;
        }
        offsets(deliveries).await;
        assert_eq!(
            logs(&rig, partitions),
            fresh_logs(partitions, 100..600).await
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_keeps_the_partition_that_it_asked_for_or_fails() {
    let rig = Rig::new(4, &[("max.block.ms", "5000")]);
    offsets(queue_keyed(&rig, 0..100)).await;
    rig.cluster.delete_topic(TOPIC);
    let (mut keyed, mut kept, mut gone) = (Vec::new(), Vec::new(), Vec::new());
    for number in 0..200 {
        let record = Record::to(TOPIC).key("0").value("0");
        keyed.extend(queue_keyed(&rig, number..number + 1));
        kept.push(rig.producer.try_send(record.partition(1)).unwrap());
        gone.push(rig.producer.try_send(record.partition(3)).unwrap());
    }
    sleep(ms(1000)).await;
    rig.cluster.create_topic(TOPIC, 3);

    let fresh = fresh_logs(3, 0..200).await;
    for (number, result) in (0..).zip(results(keyed).await) {
        assert!(fresh[result.unwrap().partition as usize].contains(&number));
    }
    for result in results(kept).await {
        assert_eq!(result.unwrap().partition, 1);
    }
    for result in results(gone).await {
        let error = result.unwrap_err();
        assert_eq!(
            (error.kind(), error.maybe_written()),
            (Kind::UnknownPartition, false)
        );
        assert_says(&error, "no partition 3: it has 3");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_the_new_topic_may_hold_is_not_written_again() {
    let actions: [fn() -> Action<ProduceRequest>; 2] = [
        || Action::DropReply,
        || Action::ErrorAfter(NotLeaderOrFollower),
    ];
    for action in actions {
        let rig = Rig::new(1, &[]);
        rig.cluster.imitate(Release::V3_9);
        rig.deliver_all(0..1).await;
        recreate(&rig, 2);
        let fault = rig.cluster.intercept(move |_| action());
        let doubtful = rig.queue(0..1).await;
        sleep(ms(50)).await;
        rig.client.refresh_metadata([TOPIC]).await.unwrap();
        let error = results(doubtful).await.remove(0).unwrap_err();
        assert_eq!(
            (error.kind(), error.maybe_written()),
            (Kind::Unconfirmed, true)
        );
        assert_says(&error, "created again");
        fault.remove();
        rig.deliver_all(1..3).await;
        rig.assert_stored(0..3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_a_broker_turned_away_as_never_its_own_moves() {
    let rig = Rig::new(1, &[]);
    rig.cluster.imitate(Release::V3_9);
    rig.cluster.move_leader(TOPIC, 0, 2);
    rig.deliver_all(0..1).await;
    recreate(&rig, 5);
    offsets(queue_keyed(&rig, 0..100)).await;
    assert_eq!(logs(&rig, 5), fresh_logs(5, 0..100).await);
}

#[tokio::test(start_paused = true)]
async fn batches_in_flight_get_their_answer_before_the_rest_moves() {
    let rig = Rig::new(1, &[UNBATCHED, ("liveness.suspect.ms", "5000")]);
    rig.deliver_all(0..1).await;
    rig.cluster
        .intercept_next::<ProduceRequest>(Action::Delay(ms(2000)));
    let deliveries = queue_keyed(&rig, 0..100);
    sleep(ms(500)).await;
    recreate(&rig, 3);
    rig.client.refresh_metadata([TOPIC]).await.unwrap();
    offsets(deliveries).await;
    assert_eq!(logs(&rig, 3), fresh_logs(3, 0..100).await);
}

#[tokio::test(start_paused = true)]
async fn without_topic_ids_fewer_partitions_give_it_away() {
    let rig = Rig::new(4, &[]);
    rig.cluster.imitate(Release::V1_0);
    offsets(queue_keyed(&rig, 0..100)).await;
    rig.cluster.delete_topic(TOPIC);
    let deliveries = queue_keyed(&rig, 0..100);
    sleep(ms(1000)).await;
    rig.cluster.create_topic(TOPIC, 3);
    offsets(deliveries).await;
    assert_eq!(logs(&rig, 3), fresh_logs(3, 0..100).await);
}

#[tokio::test(start_paused = true)]
async fn another_cluster_has_its_own_count() {
    let mut rig = Rig::new(4, &[("cluster.change", "follow")]);
    offsets(queue_keyed(&rig, 0..100)).await;
    rig.stop_cluster();
    sleep(ms(100)).await;
    let deliveries = queue_keyed(&rig, 0..100);
    let other = rig.network.cluster_named("other.test", 1);
    other.create_topic(TOPIC, 3);
    rig.network.host("kafka.test", &other.broker(1), [Live]);
    offsets(deliveries).await;
    rig.cluster = other;
    assert_eq!(logs(&rig, 3), fresh_logs(3, 0..100).await);
}

#[tokio::test(start_paused = true)]
async fn the_old_topics_size_limit_is_forgotten() {
    let rig = Rig::new(1, &[]);
    rig.cluster.set_max_message_bytes(1000);
    rig.deliver_all(0..1000).await;
    rig.cluster.set_max_message_bytes(1_000_000);
    recreate(&rig, 1);
    rig.client.refresh_metadata([TOPIC]).await.unwrap();
    sleep(ms(1)).await;
    rig.deliver_all(0..1000).await;
    assert_eq!(rig.cluster.batches(TOPIC, 0).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_lags_does_not_bring_the_old_topic_back() {
    for is_seen_missing in [false, true] {
        let rig = Rig::new(4, &[]);
        let topic = async || {
            let metadata = rig.client.refresh_metadata([TOPIC]).await.unwrap();
            metadata.topic(TOPIC).unwrap().clone()
        };
        let old = topic().await.id;
        rig.cluster.delete_topic(TOPIC);
        if is_seen_missing {
            assert!(topic().await.error.is_some());
        }
        rig.cluster.create_topic(TOPIC, 2);
        let new = topic().await;
        assert_eq!(new.partitions.len(), 2);
        let lag = Action::edit(move |reply: &mut MetadataResponse| reply.topics[0].topic_id = old);
        rig.cluster.intercept_next::<MetadataRequest>(lag);
        assert_eq!(topic().await, new);
    }
}
