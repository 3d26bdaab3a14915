//! A topic that is deleted and created again under a member of a group.

use redial::consumer::{ConsumeError, Event, Start, TopicPartition};

use super::{consumer, direct, offsets, soon, write};
use crate::support::Kafka;

async fn read_it_whole_after_a_pause(name: &str, protocol: &str) {
    let kafka = Kafka::shared().await;
    kafka.create_topic(name, 1).await;
    write(kafka, name, 0, &"old\n".repeat(5)).await;
    let settings = [
        ("group.id", name),
        ("group.protocol", protocol),
        ("auto.offset.reset", "earliest"),
        ("auto.commit.interval.ms", "100"),
    ];
    let mut member = consumer(direct(kafka), &settings);
    member.subscribe([name], Start::Stored).unwrap();
    assert_eq!(offsets(&mut member, 5).await, [0, 1, 2, 3, 4]);
    member.commit().await.unwrap();
    let partition = TopicPartition::new(name, 0);
    member.pause(&partition).unwrap();

    kafka.delete_topic(name).await;
    kafka.create_topic(name, 2).await;
    write(kafka, name, 0, &"new\n".repeat(10)).await;
    // Nothing is fetched, so it is the automatic commits that have the consumer look at the topic.
    loop {
        match soon(member.recv_event()).await.unwrap() {
            Event::Reset(ConsumeError::Replaced { .. }) => break,
            Event::Records(batch) => panic!("no reset came before {batch:?}"),
            _ => {}
        }
    }
    member.resume(&partition).unwrap();
    assert_eq!(offsets(&mut member, 10).await, Vec::from_iter(0..10));
}

mod every_version {
    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_classic_member_reads_the_new_topic_whole() {
        super::read_it_whole_after_a_pause("consumer-replaced", "classic").await;
    }
}

mod since_4 {
    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_consumer_protocol_member_reads_the_new_topic_whole() {
        super::read_it_whole_after_a_pause("consumer-replaced-848", "consumer").await;
    }
}
