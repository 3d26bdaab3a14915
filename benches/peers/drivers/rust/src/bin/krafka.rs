use std::time::Duration;

use krafka::consumer::AutoOffsetReset;
use krafka::{Kafka, Record};
use lab_peers::{Result, args, lines, report};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::main]
async fn main() -> Result {
    let args = args();
    let mut builder = Kafka::builder(args.servers.as_str());
    if args.tuned {
        builder = builder.connect_timeout(SECOND).request_timeout(SECOND);
    }
    let kafka = builder.connect().await?;
    if args.produces {
        let producer = kafka.producer().linger(Duration::ZERO).build().await?;
        for line in lines() {
            report(
                producer
                    .send(Record::new(args.topic.clone(), line))
                    .await
                    .map(|ack| ack.offset),
            );
        }
        return Ok(());
    }
    let consumer = kafka
        .consumer_without_group()
        .auto_offset_reset(AutoOffsetReset::Latest)
        .build()
        .await?;
    consumer.assign(&args.topic, vec![0]).await?;
    loop {
        for record in consumer.poll(SECOND).await.unwrap_or_default() {
            println!("{}", record.value_str().unwrap_or_default());
        }
    }
}
