//! A cluster in memory, with a stage on it.

use std::time::Duration;

use redial::testkit::Behavior::Live;
use redial::testkit::{Cluster, Network, Release};

use crate::stories::Stage;

/// The classic protocol, the same with brokers that check each write, and KIP-890.
pub const RELEASES: [Release; 3] = [Release::V2_8, Release::V3_9, Release::V4_4];
pub const IN: &str = "in";
/// The topic, the transactional id and the group.
pub const OUT: &str = "out";

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub struct Rig {
    pub network: Network,
    pub cluster: Cluster,
    pub stage: Stage,
}

impl Rig {
    /// Three brokers with two addresses each. The first two lead, and the third coordinates.
    pub fn new(release: Release) -> Self {
        println!("on {release:?}");
        let network = Network::memory();
        let cluster = network.cluster(3);
        cluster.imitate(release);
        cluster.create_topic(IN, 2);
        cluster.create_topic(OUT, 2);
        cluster.move_transaction_coordinator(OUT, 3);
        cluster.move_coordinator(OUT, 3);
        let brokers = cluster.brokers().into_iter();
        let addresses = brokers.flat_map(|it| network.host(&it.host(), &it, [Live, Live]));
        let stage = Stage {
            addresses: addresses.collect(),
            client: network.client(cluster.config()).build().unwrap(),
            input: IN.into(),
            output: OUT.into(),
        };
        Self {
            network,
            cluster,
            stage,
        }
    }
}

impl std::ops::Deref for Rig {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        &self.stage
    }
}
