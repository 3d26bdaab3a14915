use std::collections::HashMap;
use std::time::Duration;

use confluent_kafka::common::TopicPartition;
use confluent_kafka::common::serialization::{StringDeserializer, StringSerializer};
use confluent_kafka::consumer::{Consumer, ConsumerConfig, KafkaConsumer};
use confluent_kafka::producer::{KafkaProducer, Producer, ProducerConfig, ProducerRecord};
use lab_peers::{Result, args, lines, report};

const TIMEOUTS: [&str; 3] = [
    "socket.connection.setup.timeout.ms",
    "socket.connection.setup.timeout.max.ms",
    "request.timeout.ms",
];

async fn produce(mut properties: HashMap<String, String>, topic: String) -> Result {
    properties.insert("linger.ms".into(), "0".into());
    let producer: KafkaProducer<String, String> = KafkaProducer::new(
        ProducerConfig::new(&properties)?,
        StringSerializer::new(),
        StringSerializer::new(),
    )?;
    for line in lines() {
        let sent = Producer::send(&producer, ProducerRecord::new(topic.clone(), Some(line))).await;
        report(async { sent?.get().await }.await.map(|ack| ack.offset()));
    }
    Ok(())
}

async fn consume(mut properties: HashMap<String, String>, topic: String) -> Result {
    // The only protocol that it accepts, even with no group.
    properties.insert("group.protocol".into(), "consumer".into());
    let mut consumer: KafkaConsumer<String, String> = KafkaConsumer::new(
        ConsumerConfig::new(&properties)?,
        StringDeserializer::new(),
        StringDeserializer::new(),
    )?;
    consumer.assign(vec![TopicPartition::new(topic, 0)]).await?;
    loop {
        for record in consumer
            .poll(Duration::from_secs(1))
            .await
            .unwrap_or_default()
        {
            println!("{}", record.value().map_or("", String::as_str));
        }
    }
}

#[tokio::main]
async fn main() -> Result {
    let args = args();
    let mut properties = HashMap::from([("bootstrap.servers".into(), args.servers)]);
    if args.tuned {
        properties.extend(TIMEOUTS.map(|name| (name.into(), "1000".into())));
    }
    if args.produces {
        produce(properties, args.topic).await
    } else {
        consume(properties, args.topic).await
    }
}
