//! Faults under a member of a group. `--nocapture` shows how long each held records up.

use std::time::Instant;

use redial::consumer::{Consumer, Event, Start};
use redial::testkit::Behavior::{BlackHoled, Frozen, Live};
use redial::{Client, Config};

use super::{consumer, direct, soon};
use crate::support::{Kafka, eventually, kcat};

/// Reads a topic of one partition at the default settings, in a group of its own.
struct Member {
    name: String,
    consumer: Consumer,
    next_offset: i64,
}

impl Member {
    async fn join(kafka: &Kafka, config: Config, name: &str, protocol: &str) -> Self {
        kafka.create_topic(name, 1).await;
        let group = group_apart_from_leader(kafka, name).await;
        let mut consumer = consumer(
            config,
            &[("group.id", &group), ("group.protocol", protocol)],
        );
        consumer.subscribe([name], Start::Beginning).unwrap();
        while !matches!(
            soon(consumer.recv_event()).await.unwrap(),
            Event::Assigned(_)
        ) {}
        let mut member = Self {
            name: name.to_owned(),
            consumer,
            next_offset: 0,
        };
        member.carry_on(kafka, "joining").await;
        member
    }

    /// A new record must come next, with no rebalance, and be committed.
    async fn carry_on(&mut self, kafka: &Kafka, after: &str) {
        let start = Instant::now();
        let (name, offset) = (self.name.clone(), self.next_offset);
        let args = ["-P", "-t", &name, "-X", "enable.idempotence=true"];
        let writing = kcat(&kafka.direct()).args(args).stdin("x").run();
        let reading = async {
            loop {
                match self.consumer.recv_event().await.unwrap() {
                    Event::Records(batch) => break (batch, start.elapsed()),
                    Event::End { .. } | Event::Delayed(_) => {}
                    disturbance => panic!("after {after}: {disturbance:?}"),
                }
            }
        };
        let (_, (batch, pause)) = tokio::join!(writing, soon(reading));
        assert_eq!(
            (batch.first_offset(), batch.len()),
            (offset, 1),
            "after {after}"
        );
        self.next_offset += 1;
        let start = Instant::now();
        self.consumer.commit().await.unwrap();
        println!(
            "{name}, after {after}: a record took {pause:.2?}, and its commit {:.2?}",
            start.elapsed()
        );
    }
}

/// A group whose coordinator is not the topic's leader, if there is another broker.
async fn group_apart_from_leader(kafka: &Kafka, topic: &str) -> String {
    let client = Client::new(direct(kafka)).unwrap();
    let leader = kafka.leader(topic, 0).await;
    for number in 0..100 {
        let group = format!("{topic}-{number}");
        let found = eventually("a coordinator", async || {
            client.coordinator(&group).await.ok()
        });
        if found.await != leader || kafka.ids().len() == 1 {
            return group;
        }
    }
    panic!("broker {leader} coordinates every group");
}

/// The one broker is both the leader and the coordinator.
async fn ride_out_dead_addresses(name: &str, protocol: &str) {
    let kafka = Kafka::shared().await;
    let front = kafka.front("NAMED", [Live, Live, Live]);
    let mut member = Member::join(kafka, front.config(), name, protocol).await;
    for (address, death) in front.addresses(1).iter().zip([BlackHoled, Frozen]) {
        address.set(death);
        member.carry_on(kafka, &format!("{death:?}")).await;
    }
    front.addresses(1)[2].freeze_flows();
    member.carry_on(kafka, "its flows hung").await;
    member.consumer.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn a_member_survives_a_killed_leader_and_a_restart_of_the_cluster() {
    let mut kafka = Kafka::builder().brokers(2).start().await;
    let front = kafka.front("NAMED", [Live, Live]);
    let name = "consumer-restart";
    let mut member = Member::join(&kafka, front.config(), name, "classic").await;
    kafka.wait_until_in_sync("__consumer_offsets").await;

    let leader = kafka.leader(name, 0).await;
    for (id, role) in [(3 - leader, "coordinator"), (leader, "leader")] {
        front.addresses(id)[0].set(BlackHoled);
        member
            .carry_on(&kafka, &format!("the {role}'s address died"))
            .await;
    }

    kafka.kill(leader);
    let survivor = kafka.leader(name, 0).await;
    member.carry_on(&kafka, "the leader was killed").await;

    kafka.kill(survivor);
    kafka.start_all().await;
    kafka.leader(name, 0).await;
    member.carry_on(&kafka, "the cluster restarted").await;
}

mod every_version {
    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_classic_member_rides_out_dead_addresses() {
        super::ride_out_dead_addresses("consumer-addresses", "classic").await;
    }
}

mod since_4 {
    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_consumer_protocol_member_rides_out_dead_addresses() {
        super::ride_out_dead_addresses("consumer-addresses-848", "consumer").await;
    }
}
