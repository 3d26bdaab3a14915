//! Writes records: once each and in order, through failovers.
//!
//! ```no_run
//! use redial::producer::{Producer, Record};
//! use redial::{Client, Config};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new(Config::new("kafka.example.com:9092")?)?;
//! let producer = Producer::new(&client);
//! let delivery = producer.send(Record::to("orders").key("17").value("paid")).await?;
//! let receipt = delivery.await?;
//! println!("partition {}, offset {:?}", receipt.partition, receipt.offset);
//! # Ok(())
//! # }
//! ```
//!
//! Queuing a record and awaiting its [`Delivery`] are separate steps, so one task can keep many
//! records in flight. The settings are in [`ProducerConfig`](crate::config::ProducerConfig).
//!
//! A [`TransactionalProducer`] writes records, and a consumer's offsets, all or none.

mod batch;
mod batch_action;
mod budget;
mod buffer;
mod compressor;
mod delivery;
mod error;
mod handle;
mod partition;
mod partitioner;
mod record;
mod requested;
mod sender;
mod sequencer;
mod shared;
mod stats;
mod transaction;

pub use delivery::{Delivery, Receipt};
pub use error::{ProduceError, ProduceErrorKind};
pub use handle::Producer;
pub use record::{Header, OwnedRecord, Record};
pub use stats::ProducerStats;
pub use transaction::{Remedy, Transaction, TransactionError, TransactionalProducer};
