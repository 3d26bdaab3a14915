//! The test kit's DNS and switchable addresses, in front of a real cluster.

use std::collections::BTreeMap;

use redial::Config;
use redial::testkit::{Address, Behavior, Network};

use super::Kafka;

/// The names `bN.kafka.test` of one listener, each with `N` addresses that lead to its broker.
///
/// A fault here touches only the clients that use this front, so the shared broker can have one.
pub struct Front<const N: usize> {
    network: Network,
    listener: String,
    addresses: BTreeMap<i32, [Address; N]>,
}

impl Kafka {
    /// Gives every broker's name one address for each of `behaviors`, in that order in DNS.
    pub fn front<const N: usize>(&self, listener: &str, behaviors: [Behavior; N]) -> Front<N> {
        let mut front = Front {
            network: Network::loopback().unwrap(),
            listener: listener.to_owned(),
            addresses: BTreeMap::new(),
        };
        for id in self.ids() {
            front.renew(self, id, behaviors);
        }
        front
    }
}

impl<const N: usize> Front<N> {
    /// For its DNS, and for more addresses.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// The addresses of a broker's name.
    pub fn addresses(&self, id: i32) -> &[Address; N] {
        &self.addresses[&id]
    }

    /// Settings that ask this front's DNS, and bootstrap from every broker's name.
    pub fn config(&self) -> Config {
        let server = |(id, addresses): (&i32, &[Address; N])| {
            format!("{}:{}", host(*id), addresses[0].socket_addr().port())
        };
        let servers: Vec<_> = self.addresses.iter().map(server).collect();
        self.network.config(&servers.join(","))
    }

    /// Settings that bootstrap from `kafka.test`, a name with new addresses that lead to broker 1.
    pub fn bootstrap<const M: usize>(
        &self,
        kafka: &Kafka,
        behaviors: [Behavior; M],
    ) -> (Config, [Address; M]) {
        let broker = kafka.address(1, &self.listener);
        let addresses = self.network.front("kafka.test", broker, behaviors);
        (
            self.network
                .config(&format!("kafka.test:{}", broker.port())),
            addresses,
        )
    }

    /// Moves a broker's name to new addresses, as it must after [`Kafka::move_broker`]. The old
    /// ones carry on as they were.
    pub fn renew(&mut self, kafka: &Kafka, id: i32, behaviors: [Behavior; N]) {
        let broker = kafka.address(id, &self.listener);
        self.addresses
            .insert(id, self.network.front(&host(id), broker, behaviors));
    }
}

fn host(id: i32) -> String {
    format!("b{id}.kafka.test")
}
