//! Reads records, alone or as a member of a group.
//!
//! ```no_run
//! use redial::consumer::{Consumer, Start};
//! use redial::{Client, Config};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let mut config = Config::new("kafka.example.com:9092")?;
//! config.consumer.group_id = Some("billing".into());
//! let mut consumer = Consumer::new(&Client::connect(config).await?);
//! consumer.subscribe(["orders"], Start::Stored)?;
//! loop {
//!     let record = consumer.recv().await?;
//!     println!("{}: {:?}", record.offset(), record.value());
//! }
//! # }
//! ```

mod commit;
mod coordinator;
mod error;
mod event;
mod fetch;
mod fetched;
mod group;
mod handle;
mod offsets;
mod partition;
mod reader;
mod receiver;
mod record;
mod router;
pub(crate) mod split;
pub(crate) mod stamp;
mod state;
mod stats;
mod stored;
mod stream;
mod transaction;

pub use error::ConsumeError;
pub use event::Event;
pub use handle::Handle;
pub use offsets::{Committed, Watermarks};
pub use partition::{Start, TopicPartition};
pub use receiver::Consumer;
pub use record::{Batch, IntoIter, Received, Record};
pub use stats::{ConsumerStats, PartitionStats};
pub use stream::PartitionStream;
pub(crate) use transaction::GroupOffsets;

pub use crate::wire::records::{Headers, Iter, Record as RecordRef};

/// A duration as Kafka's requests give it.
fn millis(duration: std::time::Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}
