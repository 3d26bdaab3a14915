//! Creates a topic unless it is there, and prints where each of its partitions ends.
//!
//! ```sh
//! cargo run --example admin -- localhost:9092 orders
//! ```

use std::error::Error;

use redial::admin::{Admin, AdminErrorKind, NewTopic};
use redial::consumer::TopicPartition;
use redial::{Client, Config};

const PARTITIONS: i32 = 3;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, servers, topic] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: admin SERVERS TOPIC".into());
    };
    let admin = Admin::new(&Client::connect(Config::new(servers)?).await?);
    let new = NewTopic::new(topic).partitions(PARTITIONS);
    for result in admin.create_topics([new]).await.into_values() {
        match result {
            Err(error) if error.kind() == AdminErrorKind::AlreadyExists => {}
            result => result?,
        }
    }
    let partitions = (0..PARTITIONS).map(|index| TopicPartition::new(topic, index));
    for (partition, end) in admin.end_offsets(partitions).await {
        match end {
            Ok(end) => println!("{partition} ends at {end}"),
            Err(error) => eprintln!("{partition}: {error}"),
        }
    }
    Ok(())
}
