//! Fake DNS, dead addresses and a fake Kafka cluster, for testing a service through failures.
//!
//! Start with a [`Network`]. It holds a [`Dns`] zone, [`Address`]es that work or fail as you
//! choose, and [`Cluster`]s of [`Broker`]s. All of them can be changed while a client runs.
//!
//! ```
//! use redial::testkit::Behavior::{BlackHoled, Live, Refusing};
//! use redial::testkit::Network;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> redial::Result<()> {
//! let network = Network::memory();
//! let cluster = network.cluster(1);
//! let [_, _, third] = network.host("kafka.test", &cluster.broker(1), [BlackHoled, Refusing, Live]);
//! network.client(cluster.config()).connect().await?;
//! assert_eq!(third.accepted(), 1);
//! # Ok(())
//! # }
//! ```
//!
//! A mistake in a test's script, such as naming a broker or topic that doesn't exist, panics.
//! The kit's functions are as stable as the rest of the crate. The addresses and ids that it picks,
//! and the exact course of a seeded run, may differ in the next release.

mod address;
mod alarm;
mod cluster;
mod dns;
mod link;
mod loopback;
mod memory;
mod network;

pub use address::{Address, Behavior, Destination};
pub use cluster::{Action, Broker, Call, Cluster, Interceptor, Login, Release, Spy, StoredRecord};
pub use dns::{Dns, DnsFault};
pub use network::Network;
