use lab_peers::{Result, args, lines, report};
use rskafka::client::ClientBuilder;
use rskafka::client::partition::{Compression, OffsetAt, UnknownTopicHandling};
use rskafka::record::Record;

#[tokio::main]
async fn main() -> Result {
    let args = args();
    let client = ClientBuilder::new(vec![args.servers]).build().await?;
    let partition = client
        .partition_client(args.topic, 0, UnknownTopicHandling::Retry)
        .await?;
    if args.produces {
        for line in lines() {
            let record = Record {
                key: None,
                value: Some(line.into()),
                headers: Default::default(),
                timestamp: chrono::Utc::now(),
            };
            report(
                partition
                    .produce(vec![record], Compression::NoCompression)
                    .await
                    .map(|offsets| offsets[0]),
            );
        }
        return Ok(());
    }
    let mut offset = partition.get_offset(OffsetAt::Latest).await?;
    loop {
        let (records, _) = partition
            .fetch_records(offset, 1..1 << 20, 500)
            .await
            .unwrap_or_default();
        for found in records {
            println!(
                "{}",
                String::from_utf8(found.record.value.unwrap_or_default())?
            );
            offset = found.offset + 1;
        }
    }
}
