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
//! assert_eq!(third.opened(), 1);
//! # Ok(())
//! # }
//! ```
//!
//! A mistake in a test's script, such as naming a broker or topic that doesn't exist, panics.

mod address;
mod alarm;
mod cluster;
mod dns;
mod loopback;
mod memory;
mod network;

pub use address::{Address, Behavior, Destination};
pub use cluster::{Action, Broker, Call, Cluster, Interceptor, Release, Spy, StoredRecord};
pub use dns::{Dns, DnsFault};
pub use network::Network;
