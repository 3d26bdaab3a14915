//! Brokers that answer a fetch with no records, though they have some.

use redial::consumer::Start;

use super::{consumer, direct, offsets, write};
use crate::support::{Kafka, Program};

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn a_quota_makes_a_slow_and_complete_read() {
    let (kafka, name) = (Kafka::shared().await, "consumer-quota");
    kafka.create_topic(name, 1).await;
    kafka.set_quota(name, 1 << 20).await;
    // The first ten seconds' worth passes unthrottled.
    let lines = format!("{}\n", "x".repeat(1000)).repeat(18_000);
    write(kafka, name, 0, &lines).await;
    let command = Program::new(env!("CARGO_BIN_EXE_redial"))
        .args(["consume", "-b", &kafka.direct(), "-t", name, "-e"])
        .args(["-X", &format!("client.id={name}")]);
    let mut process = command.spawn();
    assert!(process.wait().await.success(), "{}", process.stderr());
    assert_eq!(
        (process.stdout().len(), &*process.stderr()),
        (lines.len(), "")
    );
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn a_leader_that_names_a_follower_is_read_all_the_same() {
    let builder = Kafka::builder().brokers(2);
    let kafka = builder
        .property("replica.selector.class", "FollowerSelector")
        .start()
        .await;
    kafka.create_topic("t", 1).await;
    write(&kafka, "t", 0, "a\nb\n").await;
    let mut consumer = consumer(direct(&kafka), &[]);
    consumer.assign_topic("t", Start::Beginning).unwrap();
    assert_eq!(offsets(&mut consumer, 2).await, [0, 1]);
}
