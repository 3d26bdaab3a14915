//! The producer and the consumer, for programs that have no async runtime.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use redial::consumer::Start;
//! use redial::producer::Record;
//! use redial::{Client, Config, blocking};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new(Config::new("kafka.example.com:9092")?)?;
//! let runtime = blocking::Runtime::new()?;
//! runtime.producer(&client).send(Record::to("orders").value("paid"))?;
//!
//! let mut consumer = runtime.consumer(&client);
//! consumer.assign_topic("orders", Start::Beginning)?;
//! while let Some(record) = consumer.poll(Duration::from_secs(5))? {
//!     println!("{:?}", record.value());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Every call here that waits panics inside an async task.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::Client;
use crate::consumer::{self, ConsumeError};
use crate::producer::{self, ProduceError, Receipt, Record};

/// A thread that sends, fetches and keeps a group's membership alive. It ends when its clones,
/// producers and consumers are gone, so close those first.
///
/// A [`Client`] belongs to the runtime with which it is first used.
#[derive(Clone, Debug)]
pub struct Runtime {
    handle: Handle,
    _alive: Arc<oneshot::Sender<()>>,
}

impl Runtime {
    /// Starts the thread.
    pub fn new() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (handle, (alive, gone)) = (runtime.handle().clone(), oneshot::channel());
        let thread = thread::Builder::new().name("redial".into());
        thread.spawn(move || runtime.block_on(gone))?;
        let _alive = Arc::new(alive);
        Ok(Self { handle, _alive })
    }

    /// Waits for any async call of this crate, such as `runtime.wait(consumer.commit())`.
    pub fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        self.handle.block_on(call)
    }

    /// A producer with the client's settings.
    pub fn producer(&self, client: &Client) -> Producer {
        Producer(
            self.wait(async { producer::Producer::new(client) }),
            self.clone(),
        )
    }

    /// A consumer with the client's settings.
    pub fn consumer(&self, client: &Client) -> Consumer {
        Consumer(
            self.wait(async { consumer::Consumer::new(client) }),
            self.clone(),
        )
    }
}

/// A [`producer::Producer`] whose calls wait. Its `try_send` queues a record without waiting.
#[derive(Clone, Debug)]
pub struct Producer(producer::Producer, Runtime);

impl Producer {
    /// Sends a record, and waits until it is stored.
    pub fn send(&self, record: Record<'_>) -> Result<Receipt, ProduceError> {
        self.1.wait(async { self.0.send(record).await?.await })
    }

    /// Waits until every queued record has its result.
    pub fn flush(&self) {
        self.1.wait(self.0.flush());
    }

    /// Refuses further records, and flushes.
    pub fn close(&self) {
        self.1.wait(self.0.close());
    }
}

/// A [`consumer::Consumer`] whose calls wait. Those that never do, such as `subscribe`, are the same.
#[derive(Debug)]
pub struct Consumer(consumer::Consumer, Runtime);

impl Consumer {
    /// Waits up to `limit` for the next record.
    pub fn poll(&mut self, limit: Duration) -> Result<Option<consumer::Record>, ConsumeError> {
        let next = async { tokio::time::timeout(limit, self.0.recv()).await };
        self.1.wait(next).ok().transpose()
    }

    /// See [`consumer::Consumer::commit`].
    pub fn commit(&self) -> Result<(), ConsumeError> {
        self.1.wait(self.0.commit())
    }

    /// See [`consumer::Consumer::close`].
    pub fn close(self) -> Result<(), ConsumeError> {
        self.1.wait(self.0.close())
    }
}

impl Deref for Producer {
    type Target = producer::Producer;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Deref for Consumer {
    type Target = consumer::Consumer;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Consumer {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
