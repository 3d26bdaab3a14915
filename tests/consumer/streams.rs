//! Partitions that are read apart, or paused.

use std::collections::BTreeSet;

use futures_util::{FutureExt, StreamExt};
use redial::consumer::{Consumer, PartitionStream, Start};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

/// 25,000 records of 150 bytes in each partition, all at one broker.
fn backlog(partitions: i32) -> World {
    let world = World::new(partitions as usize);
    for partition in 0..partitions {
        world.cluster.move_leader("t", partition, 1);
        for _ in 0..50 {
            world
                .cluster
                .append("t", partition, vec!["x".repeat(150); 500]);
        }
    }
    world
}

async fn streams(consumer: &mut Consumer) -> Vec<PartitionStream> {
    let assigned = next!(consumer, Assigned).await;
    Vec::from_iter(assigned.iter().map(|it| consumer.split(it).unwrap()))
}

async fn offset(stream: &mut PartitionStream) -> i64 {
    soon(stream.recv()).await.unwrap().unwrap().offset()
}

#[tokio::test(start_paused = true)]
async fn pausing_fetches_nothing_twice_and_starves_no_partition() {
    let mut fetched = Vec::new();
    for (pauses, keeps_receiving) in [(false, false), (true, false), (true, true)] {
        let world = backlog(4);
        let mut consumer = world.reader(&[], Start::Beginning);
        let mut next = [0; 4];
        for _ in 0..48 {
            let batch = consumer.recv_batch().await.unwrap();
            let due = &mut next[batch.topic_partition().partition() as usize];
            assert_eq!(std::mem::replace(due, *due + 500), batch.first_offset());
            (0..4)
                .filter(|_| pauses)
                .for_each(|it| consumer.pause(&t(it)).unwrap());
            if keeps_receiving {
                timeout(seconds(1) / 50, consumer.recv()).await.unwrap_err();
            } else {
                sleep(seconds(1) / 50).await;
            }
            (0..4).for_each(|it| consumer.resume(&t(it)).unwrap());
        }
        assert!(next.iter().all(|it| *it >= 4000), "{next:?}");
        fetched.push(consumer.handle().stats().fetched_bytes);
    }
    assert!(
        fetched.iter().all(|it| *it <= 4 * 25_000 * 162),
        "{fetched:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_lag_of_a_paused_partition_stays_true() {
    let world = World::new(1);
    let mut consumer = world.reader(&[], Start::Beginning);
    drain(&mut consumer, seconds(1)).await;
    consumer.pause(&t(0)).unwrap();
    sleep(seconds(1)).await;
    world.fill(0, 0..5000);
    assert_eq!(drain(&mut consumer, seconds(2)).await, []);
    assert_eq!(consumer.lag(&t(0)), Some(5000));
}

#[tokio::test(start_paused = true)]
async fn what_is_kept_for_paused_partitions_is_bounded_and_the_rest_comes_again() {
    let world = backlog(4);
    let mut consumer = world.reader(&[("fetch.buffer.bytes", "400000")], Start::Beginning);
    let mut seen = Vec::new();
    for paused in (0..4).cycle().take(40) {
        seen.push(record(&mut consumer).await);
        consumer.pause(&t(paused)).unwrap();
        assert!(consumer.handle().stats().buffered_bytes < 800_000);
        consumer.resume(&t((paused + 1) % 4)).unwrap();
    }
    (0..4).for_each(|it| consumer.resume(&t(it)).unwrap());
    let mut seen = Vec::from_iter(seen.iter().map(|it| (it.partition(), it.offset())));
    seen.extend(drain(&mut consumer, seconds(60)).await);
    seen.sort_by_key(|it| it.0);
    assert!(seen == grid(0..4, 0..25_000));
}

#[tokio::test(start_paused = true)]
async fn streams_that_are_not_read_hold_up_no_other_and_take_bounded_memory() {
    let world = backlog(6);
    let mut consumer = world.reader(&[("fetch.buffer.bytes", "4000000")], Start::Beginning);
    let (mut streams, began) = (streams(&mut consumer).await, Instant::now());
    sleep(seconds(1)).await;
    let quick = streams[5]
        .by_ref()
        .take(25_000)
        .map(|it| it.unwrap().offset());
    assert!(soon(quick.collect::<Vec<_>>()).await == Vec::from_iter(0..25_000));
    assert!(began.elapsed() < seconds(2), "{:?}", began.elapsed());
    assert!(consumer.handle().stats().buffered_bytes <= 4_100_000);
    assert_eq!(
        (
            offset(&mut streams[0]).await,
            drain(&mut consumer, seconds(1)).await
        ),
        (0, vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_ends_on_revocation_once_its_last_record_is_committed() {
    for protocol in PROTOCOLS {
        let world = World::new(1);
        world.cluster.create_topic("other", 1);
        world.fill(0, 0..5);
        let mut consumer = world.member(&[protocol]);
        let mut stream = streams(&mut consumer).await.remove(0);
        assert_eq!(
            (offset(&mut stream).await, offset(&mut stream).await),
            (0, 1)
        );
        consumer.subscribe(["other"], Start::Stored).unwrap();
        drain(&mut consumer, seconds(20)).await;
        assert_eq!(
            (world.committed(0), consumer.assignment()),
            (Some(1), vec![t(0)])
        );
        assert!(stream.recv().await.is_none());
        next!(&mut consumer, Assigned).await;
        assert_eq!(world.committed(0), Some(2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_follows_pauses_and_seeks_and_a_dropped_one_loses_nothing() {
    let world = World::new(1);
    world.fill(0, 0..9);
    let mut consumer = world.member(&[]);
    assert_eq!(offsets(&mut consumer, 2).await, [0, 1]);
    let mut stream = consumer.split(&t(0)).unwrap();
    assert!(stream.recv().now_or_never().is_none());
    assert_eq!(offset(&mut stream).await, 2);
    consumer.pause(&t(0)).unwrap();
    timeout(seconds(5), stream.recv()).await.unwrap_err();
    let waiting = tokio::spawn(async move { (offset(&mut stream).await, stream) });
    sleep(seconds(1)).await;
    consumer.resume(&t(0)).unwrap();
    let (third, mut stream) = waiting.await.unwrap();
    consumer.seek(&t(0), Start::Offset(7)).unwrap();
    assert_eq!((third, offset(&mut stream).await), (3, 7));

    drop(stream);
    assert_eq!(
        (drain(&mut consumer, seconds(10)).await, world.committed(0)),
        (vec![], Some(7))
    );
    let mut stream = consumer.split(&t(0)).unwrap();
    assert_eq!(
        (offset(&mut stream).await, offset(&mut stream).await),
        (7, 8)
    );
    let waiting = tokio::spawn(async move { stream.recv().await.is_none() });
    sleep(seconds(1)).await;
    drop(consumer);
    assert!(soon(waiting).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_pattern_takes_in_topics_as_they_appear() {
    for protocol in PROTOCOLS {
        let world = World::new(1);
        let mut consumer = world.consumer(&[GROUP, protocol, ("metadata.max.age.ms", "10000")]);
        for wrong in ["(", "a)|(b"] {
            let error = consumer
                .subscribe_pattern(wrong, Start::Stored)
                .unwrap_err();
            assert!(error.is_fatal() && error.to_string().contains("pattern"));
        }
        consumer
            .subscribe_pattern(r"eu\..*|us", Start::Stored)
            .unwrap();
        assert_eq!(drain(&mut consumer, seconds(5)).await, []);
        for (names, expected) in [(["us", "user"], "us"), (["eu.fr", "neu.x"], "eu.fr")] {
            for name in names {
                world.cluster.create_topic(name, 1);
                world.cluster.append(name, 0, ["first"]);
            }
            assert_eq!(record(&mut consumer).await.topic(), expected);
        }
        assert_eq!(drain(&mut consumer, seconds(30)).await, []);
        let topics =
            BTreeSet::from_iter(consumer.assignment().into_iter().map(|it| it.to_string()));
        assert_eq!(Vec::from_iter(topics), ["eu.fr-0", "us-0"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cooperative_member_gives_up_only_what_moves_and_reads_on_meanwhile() {
    let world = World::new(4);
    let sticky = [("partition.assignment.strategy", "cooperative-sticky")];
    (0..4).for_each(|it| world.fill(it, 0..2));
    let mut first = world.member(&sticky);
    assert_eq!(
        sorted(drain(&mut first, seconds(2)).await),
        grid(0..4, 0..2)
    );
    let mut second = world.member(&sticky);
    let revoked = next!(&mut first, Revoked).await;
    (0..4).for_each(|it| world.fill(it, 2..3));
    let (kept, moved) = tokio::join!(
        drain(&mut first, seconds(20)),
        drain(&mut second, seconds(20))
    );
    assert_eq!((revoked.len(), second.assignment()), (2, revoked));
    assert_eq!(sorted([kept, moved].concat()), grid(0..4, 2..3));
    assert_eq!(first.handle().stats().assignment_changes, 2);
}

#[tokio::test(start_paused = true)]
async fn a_streams_last_records_are_committed_if_it_says_that_they_are_done() {
    for stores in ["true", "false"] {
        let world = World::new(1);
        world.fill(0, 0..5);
        let mut consumer = world.member(&[("enable.auto.offset.store", stores)]);
        let mut stream = streams(&mut consumer).await.remove(0);
        let batch = stream.recv_batch().await.unwrap().unwrap();
        match stores {
            "true" => stream.commit().await.unwrap(),
            _ => consumer.handle().acknowledge(&batch).unwrap(),
        }
        drop(stream);
        consumer.close().await.unwrap();
        assert_eq!(world.committed(0), Some(5));
    }
}

#[tokio::test(start_paused = true)]
async fn the_consumer_hears_of_a_streams_reset() {
    let world = World::new(1);
    world.fill(0, 0..5);
    world.cluster.delete_records("t", 0, 3);
    let mut consumer = world.reader(&[EARLIEST], Start::Offset(1));
    let mut stream = streams(&mut consumer).await.remove(0);
    assert_eq!(offset(&mut stream).await, 3);
    assert_eq!(next!(&mut consumer, Reset).await.partition(), Some(&t(0)));
}
