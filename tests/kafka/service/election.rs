//! How soon records flow once the other brokers name a new leader.

use std::time::Duration;

use redial::testkit::Behavior::{BlackHoled, Live};
use tokio::time::{Instant, sleep};

use super::{caught_up, serve};
use crate::support::{Kafka, PATIENCE, metadata};

const TOPIC: &str = "election";

/// When a broker other than `old` first names another leader.
async fn elected(kafka: &Kafka, old: i32) -> Instant {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        for id in kafka.ids().into_iter().filter(|id| *id != old) {
            let asked = Instant::now();
            let view = metadata(kafka.address(id, "DIRECT")).await.unwrap();
            let mut topics = view.topics.iter();
            let topic = topics.find(|it| it.name.as_ref().unwrap().as_str() == TOPIC);
            if ![old, -1].contains(&topic.unwrap().partitions[0].leader_id.0) {
                return asked;
            }
        }
        sleep(Duration::from_millis(5)).await;
    }
    panic!("no leader was elected");
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/measure"]
async fn a_leader_is_frozen_or_black_holed() {
    let builder = Kafka::builder().brokers(3);
    let builder = builder.property("auto.leader.rebalance.enable", false);
    let kafka = builder.property("broker.session.timeout.ms", 9000);
    let kafka = kafka.start().await;
    kafka.create_topic(TOPIC, 1).await;
    let front = kafka.front("NAMED", [Live]);
    serve(front.config(), TOPIC, async |seen| {
        for behavior in [Live, BlackHoled].repeat(4) {
            let leader = kafka.leader(TOPIC, 0).await;
            let [address] = front.addresses(leader);
            address.set(behavior);
            kafka.signal(leader, "STOP");
            let (stopped, elected) = (Instant::now(), elected(&kafka, leader).await);
            caught_up(seen).await;
            // The new leader may have answered a moment before it was seen to lead.
            let resumed = |times: &[Instant]| {
                let first = times
                    .iter()
                    .find(|at| **at > stopped + Duration::from_secs(2));
                *first.unwrap() - elected
            };
            let (written, read) = {
                let seen = seen.borrow();
                let read = seen.read.each_ref().map(|it| resumed(it));
                (resumed(&seen.acknowledged), read)
            };
            println!(
                "stopped, its address {behavior:?}: elected after {:.1?}, \
                 written {written:.0?} later, and read {read:.0?} later",
                elected - stopped
            );
            kafka.signal(leader, "CONT");
            address.set(Live);
            kafka.wait_until_in_sync(TOPIC).await;
            caught_up(seen).await;
        }
    })
    .await;
}
