//! A fake cluster with TLS in front of it and SASL inside it.

pub mod logs;
mod pki;
mod proxy;
mod sasl;
mod tls;
mod web;

use std::path::PathBuf;

use redial::cluster::Target;
use redial::diagnostics::{Attempt, Outcome};
use redial::doctor::{Doctor, Finding};
use redial::protocol::messages::MetadataRequest;
use redial::testkit::Behavior::Live;
use redial::testkit::{Address, Cluster, Destination, Network};
use redial::{Client, Config, Error, Result};
use tempfile::TempDir;

pub use pki::{Ca, Identity, named};
pub use proxy::Proxy;
pub use sasl::{PASSWORD, Sasl, TOKEN};
pub use tls::{Listener, Server, provider};
pub use web::Web;

pub type Settings<'a> = &'a [(&'a str, &'a str)];

pub const HOSTS: [&str; 2] = ["kafka.test", "b1.kafka.test"];

pub struct Rig {
    pub net: Network,
    pub cluster: Cluster,
    /// Trusted by [`Rig::tls`], through the file `ca.pem`.
    pub ca: Ca,
    folder: TempDir,
}

impl Rig {
    pub fn new() -> Self {
        Self::on(Network::memory(), 1)
    }

    pub fn on(net: Network, brokers: usize) -> Self {
        logs::install();
        Self {
            cluster: net.cluster(brokers),
            net,
            ca: Ca::new("Test CA"),
            folder: TempDir::new().unwrap(),
        }
    }

    /// Writes a file, and gives its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    pub fn config(&self, settings: Settings) -> Config {
        with(self.cluster.config(), settings)
    }

    /// Settings for TLS that trust the rig's CA.
    pub fn tls(&self, settings: Settings) -> Config {
        let ca = self.file("ca.pem", self.ca.pem());
        let base = [
            ("security.protocol", "SSL"),
            ("ssl.truststore.location", &ca),
        ];
        with(self.config(&base), settings)
    }

    /// A server whose certificate is right in every way.
    pub fn server(&self) -> Server {
        Server::new(self.ca.issue(named("broker", &HOSTS)))
    }

    pub fn listener(&self, server: Server) -> Listener {
        Listener::new(server, self.cluster.broker(1))
    }

    /// Makes `server` the one address of every name.
    pub fn serve(&self, server: Server) -> Listener {
        let listener = self.listener(server);
        self.publish([listener.destination()]);
        listener
    }

    /// Gives every name these addresses, in order.
    pub fn publish<const N: usize>(&self, destinations: [Destination; N]) -> [Address; N] {
        let addresses = destinations.map(|destination| self.net.address(destination, Live));
        for host in HOSTS {
            self.net.dns().set(host, addresses.iter().map(Address::ip));
        }
        addresses
    }

    pub async fn connect(&self, config: Config) -> Result<Client> {
        self.net.client(config).connect().await
    }

    pub async fn failure(&self, config: Config) -> Error {
        self.connect(config).await.expect_err("it connected")
    }

    /// The doctor's findings, a line for each.
    pub async fn diagnose(&self, config: Config) -> String {
        let net = self.net.clone();
        let doctor = Doctor::new(config)
            .with_clients(move |it| it.resolver(net.dns().clone()).connector(net.clone()));
        let line =
            |it: &Finding| format!("{} {}: {} {}\n", it.severity, it.code, it.message, it.fix);
        doctor
            .run()
            .await
            .unwrap()
            .findings
            .iter()
            .map(line)
            .collect()
    }
}

pub fn with(mut config: Config, settings: Settings) -> Config {
    for (name, value) in settings {
        config.set(name, value).unwrap();
    }
    config
}

/// A file that `stores/make` wrote.
pub fn store(name: &str) -> String {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/security/stores");
    folder.join(name).display().to_string()
}

pub async fn ask(client: &Client, broker: i32) -> Result<()> {
    let request = MetadataRequest::default();
    client.send(Target::Broker(broker), request).await.map(drop)
}

/// Makes `client` dial again, without disturbing the connections that it has.
pub async fn dial_again(client: &Client) -> Result<()> {
    ask(&client.dedicated(), 1).await
}

pub fn outcomes(attempts: &[Attempt]) -> Vec<Outcome> {
    attempts.iter().map(|attempt| attempt.outcome).collect()
}

#[track_caller]
pub fn assert_says(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "no {part:?} in: {message}");
    }
}
