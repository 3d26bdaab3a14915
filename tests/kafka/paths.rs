//! What a broker makes of probes, and of a batch that reaches it three times.

use redial::Client;
use redial::cluster::Target;
use redial::diagnostics::{Event, FailoverReason};
use redial::producer::{Producer, Record};
use redial::protocol::messages::MetadataRequest;
use redial::testkit::Address;
use redial::testkit::Behavior::Live;

use crate::support::{Kafka, eventually, kcat};

/// Has one connection carry each number of probe bytes, and then a probe that is a whole request.
/// The broker gets nothing from `hold(true)` until `hold(false)`.
pub async fn outlast_probes(client: &Client, hold: impl Fn(bool)) {
    let channel = client.channel::<MetadataRequest>(Target::Any).await;
    let (channel, request) = (channel.unwrap(), MetadataRequest::default());
    for count in 1..=5 {
        hold(true);
        let enough = client.snapshot().probes + count;
        let reply = channel.submit(&request, 4).await.unwrap();
        let probed = async || (client.snapshot().probes >= enough).then_some(());
        eventually("probes", probed).await;
        hold(false);
        assert!(!reply.await.unwrap().brokers.is_empty());
    }
    channel.submit(&request, 4).await.unwrap().await.unwrap();
}

pub fn freezing(address: &Address) -> impl Fn(bool) {
    |is_held| {
        if is_held {
            address.freeze_flows();
        } else {
            address.thaw();
        }
    }
}

mod every_version {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn probes_leave_the_frames_whole() {
        let front = Kafka::shared().await.front("NAMED", [Live]);
        let client = Client::new(front.config()).unwrap();
        outlast_probes(&client, freezing(&front.addresses(1)[0])).await;
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn batches_in_a_hung_flow_are_stored_once_though_it_thaws() {
        let (kafka, topic) = (Kafka::shared().await, "paths-hung-flow");
        kafka.create_topic(topic, 1).await;
        let front = kafka.front("NAMED", [Live]);
        let [address] = front.addresses(1);
        // One record fills a batch, so five are in flight.
        let client = Client::new(front.config().with("batch.size", "1").unwrap()).unwrap();
        let (producer, mut events) = (Producer::new(&client), client.events());
        let mut sent = String::new();
        let mut deliver = async |count| {
            let mut deliveries = Vec::new();
            for _ in 0..count {
                let value = sent.len().to_string();
                deliveries.push(producer.try_send(Record::to(topic).value(&value)).unwrap());
                sent += &(value + "\n");
            }
            for delivery in deliveries {
                delivery.await.unwrap();
            }
        };
        deliver(20).await;
        for count in [1, 8] {
            address.freeze_flows();
            deliver(count).await;
            address.thaw();
            deliver(3).await;
        }
        assert!(events.drain().any(|event| matches!(
            event,
            Event::FailedOver {
                reason: FailoverReason::FlowHung,
                ..
            }
        )));
        let stored = kcat(&kafka.direct()).args(["-C", "-eq", "-t", topic]);
        assert_eq!(stored.run().await, sent);
    }
}
