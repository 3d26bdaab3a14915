//! Flushing, closing, dropping and cancelling.

use futures_util::FutureExt;
use redial::producer::{ProduceErrorKind, Record};
use redial::protocol::messages::ProduceRequest;
use redial::testkit::Action;
use tokio::runtime::{Builder, Handle};
use tokio::time::{Instant, sleep, timeout};

use crate::rig::*;

const LONG_LINGER: (&str, &str) = ("linger.ms", "60000");

#[tokio::test(start_paused = true)]
async fn after_a_flush_every_earlier_record_has_its_result() {
    let rig = Rig::new(1, &[LONG_LINGER]);
    // Splitting moves the records to batches that are younger than the flush.
    rig.cluster.set_max_message_bytes(200);
    let start = Instant::now();
    let deliveries = rig.queue(0..100).await;
    rig.producer.flush().await;
    assert!(start.elapsed() < ms(1000));
    assert!(
        deliveries
            .into_iter()
            .all(|it| it.now_or_never().unwrap().is_ok())
    );
}

#[tokio::test(start_paused = true)]
async fn a_flush_does_not_wait_for_later_records() {
    let rig = Rig::new(2, &[]);
    rig.cluster.remove_leader(TOPIC, 1);
    rig.queue(0..5).await;
    let later = rig.producer.send(Record::to(TOPIC).partition(1));
    let ((), later) = tokio::join!(biased; rig.producer.flush(), later);
    rig.assert_stored(0..5);
    assert!(later.unwrap().now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn close_delivers_what_is_queued_and_refuses_the_rest() {
    let rig = Rig::new(1, &[LONG_LINGER]);
    rig.queue(0..5).await;
    let start = Instant::now();
    rig.producer.clone().close().await;
    assert!(start.elapsed() < ms(1000));
    rig.assert_stored(0..5);
    let error = rig.producer.send(Record::to(TOPIC)).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.maybe_written()),
        (ProduceErrorKind::Closed, false)
    );
    rig.producer.close().await;
    rig.client
        .refresh_metadata([TOPIC])
        .await
        .expect("the client stays open");
}

#[tokio::test(start_paused = true)]
async fn a_dropped_producer_delivers_its_records_and_then_leaves_nothing_behind() {
    let rig = Rig::new(1, &[LONG_LINGER]);
    let deliveries = rig.queue(0..5).await;
    let Rig {
        network,
        cluster,
        client,
        producer,
    } = rig;
    drop((client, producer));
    assert_eq!(offsets(deliveries).await, [0, 1, 2, 3, 4]);
    sleep(ms(1000)).await;
    assert_eq!(cluster.broker(1).address().open_connections(), 0);
    drop((network, cluster));
    sleep(ms(1000)).await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn closing_the_client_fails_what_is_queued_at_once() {
    let rig = Rig::new(1, &[]);
    rig.deliver_all(0..1).await;
    rig.stop_cluster();
    let mut deliveries = rig.queue(1..3).await;
    deliveries.push(rig.producer.send(Record::to("other")).await.unwrap());
    sleep(ms(500)).await;
    let start = Instant::now();
    rig.client.close().await;
    for result in results(deliveries).await {
        assert_says(&result.unwrap_err(), "the client is closed");
    }
    assert!(start.elapsed() < ms(2000));
}

#[test]
fn the_end_of_the_runtime_gives_every_record_a_result() {
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let (producer, deliveries) = runtime.block_on(async {
        let rig = Rig::new(1, &[UNBATCHED]);
        rig.cluster.intercept_next::<ProduceRequest>(Action::Hang);
        let deliveries = rig.queue(0..2).await;
        sleep(ms(100)).await;
        (rig.producer, deliveries)
    });
    drop(runtime);
    let doubt = deliveries
        .into_iter()
        .map(|it| it.now_or_never().unwrap().unwrap_err().maybe_written());
    assert_eq!(Vec::from_iter(doubt), [true, false]);
    assert_eq!(
        producer.try_send(Record::to(TOPIC)).unwrap_err().kind(),
        ProduceErrorKind::Closed
    );
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_send_queues_nothing_and_blocks_nobody() {
    let rig = Rig::new(1, &[("buffer.memory", "1000"), UNBATCHED]);
    rig.cluster
        .intercept_next::<ProduceRequest>(Action::Delay(ms(200)));
    rig.queue(0..1).await;
    let cancelled = rig.producer.send(Record::to(TOPIC).value("99"));
    assert!(timeout(ms(100), cancelled).await.is_err());
    rig.deliver_all(1..3).await;
    rig.assert_stored(0..3);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_was_forgotten_starts_again_under_a_new_id() {
    let rig = Rig::new(1, &[]);
    rig.deliver_all(0..1).await;
    sleep(ms(660_000)).await;
    assert!(rig.client.cached_metadata().topic(TOPIC).is_none());
    rig.deliver_all(1..2).await;
    let batches = rig.cluster.batches(TOPIC, 0);
    assert_ne!(
        batches[0].header().producer_id,
        batches[1].header().producer_id
    );
}

#[tokio::test(start_paused = true)]
async fn a_topic_is_followed_until_the_last_of_its_users_is_done_with_it() {
    use redial::consumer::{Consumer, Start};

    let rig = Rig::new(1, &[]);
    rig.deliver_all(0..1).await;
    let [first, second] = [(); 2].map(|()| Consumer::new(&rig.client));
    for consumer in [&first, &second] {
        consumer.assign_topic(TOPIC, Start::End).unwrap();
    }
    let mut metadata = rig.client.cached_metadata();
    let idle = async {
        while metadata.topic(TOPIC).is_some() {
            metadata = rig.client.metadata_changed(&metadata).await;
        }
    };
    tokio::time::timeout(ms(660_000), idle).await.unwrap_err();
    let is_followed = async || {
        sleep(ms(1000)).await;
        rig.client.cached_metadata().topic(TOPIC).is_some()
    };
    drop(first);
    assert!(is_followed().await);
    second.unassign(second.assignment()).unwrap();
    assert!(!is_followed().await);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_needed_no_lookup_is_followed_all_the_same() {
    let rig = Rig::new(1, &[]);
    // The second time, the producer has forgotten the topic for being idle.
    for _ in 0..2 {
        let other = rig.client.dedicated();
        other.metadata([TOPIC, "other"]).await.unwrap();
        let delivery = rig.producer.try_send(Record::to(TOPIC)).unwrap();
        // The sender finds the record and a change of metadata in one turn.
        other.forget_topic("other");
        delivery.await.unwrap();
        other.forget_topic(TOPIC);
        assert!(rig.client.cached_metadata().topic(TOPIC).is_some());
        sleep(ms(660_000)).await;
        assert!(rig.client.cached_metadata().topic(TOPIC).is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_is_created_again_only_while_a_producer_uses_it() {
    for is_closed in [true, false] {
        let rig = Rig::new(1, &[]);
        rig.cluster.auto_create_topics(1);
        rig.deliver_all(0..1).await;
        let reader = rig.client.dedicated();
        let comes_back = async || {
            rig.cluster.delete_topic(TOPIC);
            // The first answer may only say that the topic is being created.
            reader.refresh_metadata([TOPIC]).await.unwrap();
            let metadata = reader.refresh_metadata([TOPIC]).await.unwrap();
            metadata.topic(TOPIC).unwrap().error.is_none()
        };
        assert!(comes_back().await);
        if is_closed {
            rig.producer.close().await;
        } else {
            sleep(ms(660_000)).await;
        }
        assert!(!comes_back().await, "closed: {is_closed}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_threads_share_a_producer_and_each_keeps_its_order() {
    let rig = std::sync::Arc::new(Rig::new(
        1,
        &[("buffer.memory", "20000"), ("linger.ms", "0")],
    ));
    let senders = (0..4).map(|sender| {
        let rig = rig.clone();
        tokio::spawn(
            async move { offsets(rig.queue(sender * 5000..(sender + 1) * 5000).await).await },
        )
    });
    for sender in Vec::from_iter(senders) {
        assert!(sender.await.unwrap().is_sorted());
    }
    let mut stored = rig.stored(0);
    stored.sort_unstable();
    assert_eq!(stored, Vec::from_iter(0..20_000));
}
