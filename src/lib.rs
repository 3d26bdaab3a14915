//! A Kafka client that tries every address of a host, leaves a failing path in about 0.1 s, and
//! says why when nothing works.
//!
//! ```no_run
//! use redial::producer::{Producer, Record};
//! use redial::{Client, Config};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect(Config::new("kafka.example.com:9092")?).await?;
//! let producer = Producer::new(&client);
//! let delivery = producer.send(Record::to("orders").value("paid")).await?;
//! println!("stored at {:?}", delivery.await?.offset);
//! # Ok(())
//! # }
//! ```
//!
//! Start with a [`Config`] and a [`Client`], inside a tokio runtime.
//!
//! | To | See |
//! |---|---|
//! | Load a `client.properties` or the environment | [`config::Loader`] |
//! | Write records | [`producer`], and [`producer::TransactionalProducer`] for all or nothing |
//! | Read them, alone or in a group | [`consumer`] |
//! | Do either with no async runtime | [`blocking`] |
//! | Manage topics, configs, groups and ACLs | [`admin`] |
//! | Check every address of every broker | [`doctor`] |
//! | Send any other request of [`protocol`] | [`Client::send`] |
//! | Bring your own credentials, resolver or transport | [`security`], [`dns`], [`net`] |
#![cfg_attr(
    feature = "proxy",
    doc = "| Serve clients in other languages | [`proxy`] |"
)]
#![cfg_attr(
    feature = "testkit",
    doc = "| Test against dead addresses and a fake cluster | [`testkit`] |"
)]
//!
//! An [`Error`] lists each address that was tried, and says whether a request
//! [may have been sent](Error::maybe_sent). [`Client::events`] tells of failovers as they happen.
//!
//! | Feature | Adds |
//! |---|---|
//! | none | The client, producer, consumer, admin calls, doctor and SASL. Compiles no C |
//! | `compression` | gzip, snappy, lz4 and zstd |
//! | `tls` | TLS through rustls, with a crypto provider of your own |
//! | `ring` | `tls`, with *ring* as the provider |
//! | `keystores` | `tls`, and PKCS#12 and JKS files |
//! | `oauth` | `tls`, and OAUTHBEARER tokens from an HTTP endpoint |
//! | `msk-iam` | `oauth`, and logins to Amazon MSK with IAM |
//! | `proxy` | A proxy that gives this failover to clients in any language |
//! | `testkit` | A DNS server, faulty addresses and a fake cluster, for your tests |
//! | `cli`, the default | All of these, and the `redial` command |
//! | `kerberos` | GSSAPI, through the system's Kerberos library |

mod panics;
mod shortage;
mod tasks;
mod text;

pub mod config;
pub mod dns;
pub mod net;
pub mod wire;

pub mod security;

pub mod diagnostics;

mod retry;

mod connection;
mod dial;

pub mod cluster;

pub mod admin;
pub mod blocking;
pub mod consumer;
pub mod doctor;
pub mod producer;
#[cfg(feature = "proxy")]
pub mod proxy;
#[cfg(feature = "testkit")]
pub mod testkit;

pub use cluster::{Client, ClientBuilder, NO_TOPICS, Target};
pub use config::Config;
pub use diagnostics::{Error, ErrorKind, Result};
pub use kafka_protocol as protocol;
pub use text::Printable;

/// The future that a [`dns::Resolver`] or a [`net::Connector`] returns.
pub type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Compiles the code samples of the manual.
#[cfg(all(doctest, feature = "cli"))]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => {
            $(#[doc = include_str!($path)] mod $name {})*
        };
    }

    pages! {
        readme: "../README.md",
        admin: "../docs/admin.md",
        consumer: "../docs/consumer.md",
        doctor: "../docs/doctor.md",
        failover: "../docs/failover.md",
        migrating: "../docs/migrating.md",
        producer: "../docs/producer.md",
        proxy: "../docs/proxy.md",
        security: "../docs/security.md",
        settings: "../docs/settings.md",
        testkit: "../docs/testkit.md",
        transactions: "../docs/transactions.md",
        tunnels: "../docs/tunnels.md",
    }
}
