//! When batches leave, how large they are, and how many are in flight.

use redial::producer::{ProduceErrorKind, Record};
use redial::protocol::messages::{ApiKey, ProduceRequest};
use redial::testkit::Action;
use tokio::time::{Instant, sleep};

use crate::rig::*;

/// The test kit's round trip, in milliseconds.
const ROUND_TRIP: u64 = 2;

#[tokio::test(start_paused = true)]
async fn a_record_waits_for_linger_and_one_round_trip_and_no_more() {
    for linger in [0, 50] {
        let rig = Rig::new(1, &[("linger.ms", &linger.to_string())]);
        rig.deliver_all(0..1).await;
        let start = Instant::now();
        rig.deliver_all(1..11).await;
        assert_eq!(start.elapsed(), ms(linger + ROUND_TRIP));
        assert_eq!(rig.cluster.batches(TOPIC, 0).len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_batch_does_not_linger() {
    let rig = Rig::new(1, &[("linger.ms", "60000"), ("batch.size", "200")]);
    let _deliveries = rig.queue(0..100).await;
    sleep(ms(1000)).await;
    let batches = rig.cluster.batches(TOPIC, 0);
    assert!(
        batches
            .iter()
            .all(|batch| (190..=200).contains(&batch.bytes().len()))
    );
    assert!(
        (85..100).contains(&rig.stored(0).len()),
        "only the last batch waits"
    );
}

#[tokio::test(start_paused = true)]
async fn one_batch_goes_alone_and_then_five_at_a_time() {
    let rig = Rig::new(
        1,
        &[UNBATCHED, ("max.in.flight.requests.per.connection", "20")],
    );
    let spy = rig.cluster.spy::<ProduceRequest>();
    rig.deliver_all(0..16).await;
    let calls = spy.calls();
    let waves = calls.chunk_by(|a, b| a.at == b.at).map(<[_]>::len);
    assert_eq!(Vec::from_iter(waves), [1, 5, 5, 5]);
}

#[tokio::test(start_paused = true)]
async fn partitions_of_one_broker_share_requests_within_max_request_size() {
    let rig = Rig::new(30, &[("max.request.size", "5000")]);
    let spy = rig.cluster.spy::<ProduceRequest>();
    for partition in 0..30 {
        let record = Record::to(TOPIC).partition(partition).value(&[0; 800]);
        rig.producer.send(record).await.unwrap();
    }
    rig.producer.flush().await;
    let calls = spy.calls();
    let batches = calls
        .iter()
        .map(|call| call.request.topic_data[0].partition_data.len());
    assert_eq!(Vec::from_iter(batches), [5; 6]);
}

#[tokio::test(start_paused = true)]
async fn only_brokers_in_use_get_batches_and_one_id_serves_all() {
    let rig = Rig::new(2, &[]);
    for partition in 0..2 {
        rig.deliver(Record::to(TOPIC).partition(partition))
            .await
            .unwrap();
    }
    assert_eq!(rig.cluster.requests(ApiKey::InitProducerId), 1);
    assert_eq!(rig.cluster.broker(3).address().accepted(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_broker_holds_up_no_other() {
    let rig = Rig::new(2, &[]);
    let other = Record::to(TOPIC).partition(1);
    rig.deliver(other).await.unwrap();
    rig.cluster.broker(1).stall();
    let held = rig.queue(0..10).await;
    let start = Instant::now();
    rig.deliver(other).await.unwrap();
    assert_eq!(start.elapsed(), ms(5 + ROUND_TRIP));
    rig.cluster.broker(1).resume();
    assert_eq!(offsets(held).await, Vec::from_iter(0..10));
}

#[tokio::test(start_paused = true)]
async fn a_full_buffer_makes_send_wait_without_lingering() {
    let rig = Rig::new(1, &[("buffer.memory", "2000"), ("linger.ms", "60000")]);
    let start = Instant::now();
    let deliveries = rig.queue(0..2000).await;
    assert!(rig.stored(0).len() > 1800 && start.elapsed() < ms(1000));
    rig.producer.flush().await;
    assert_eq!(offsets(deliveries).await, Vec::from_iter(0..2000));
}

#[tokio::test(start_paused = true)]
async fn a_buffer_that_stays_full_fails_the_send_and_says_why() {
    let rig = Rig::new(1, &[("buffer.memory", "2000"), ("max.block.ms", "3000")]);
    rig.stop_cluster();
    let record = Record::to(TOPIC).value(&[0; 1000]);
    let first = rig.producer.send(record).await.unwrap();
    assert_eq!(
        rig.producer.try_send(record).unwrap_err().kind(),
        ProduceErrorKind::BufferFull
    );

    let start = Instant::now();
    let error = rig.producer.send(record).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.maybe_written()),
        (ProduceErrorKind::BufferFull, false)
    );
    assert_eq!(start.elapsed(), ms(3000));
    assert_says(&error, "max.block.ms");
    assert!(!error.client_error().unwrap().attempts().is_empty());

    rig.cluster.broker(1).start();
    assert_eq!(first.await.unwrap().offset, Some(0));
    assert_eq!(rig.deliver(record).await.unwrap().offset, Some(1));
}

#[tokio::test(start_paused = true)]
async fn small_records_do_not_starve_a_large_one() {
    let rig = Rig::new(1, &[("buffer.memory", "10000"), UNBATCHED]);
    rig.cluster
        .intercept::<ProduceRequest>(|_| Action::Delay(ms(10)));
    let large = async {
        sleep(ms(100)).await;
        rig.deliver(Record::to(TOPIC).value(&[0; 9000]))
            .await
            .unwrap()
    };
    let (_, receipt) = tokio::join!(rig.queue(0..1000), large);
    assert!(receipt.offset < Some(50), "{receipt:?}");
}

#[tokio::test(start_paused = true)]
async fn batches_share_a_request_only_up_to_what_event_hubs_takes() {
    for (settings, requests) in [(&[][..], 2), (&[("max.request.size", "2000000")], 1)] {
        let rig = Rig::new(4, settings);
        rig.deliver_all(0..1).await;
        let spy = rig.cluster.spy::<ProduceRequest>();
        let half = vec![0; 1_046_528 / 2];
        for partition in [0, 3] {
            let record = Record::to(TOPIC).partition(partition).value(&half);
            rig.producer.try_send(record).unwrap();
        }
        rig.producer.flush().await;
        assert_eq!(spy.calls().len(), requests);
        rig.deliver(Record::to(TOPIC).value(&vec![0; 1_048_000]))
            .await
            .unwrap();
    }
}
