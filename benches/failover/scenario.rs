//! The scenarios, and one trial of one of them.

use std::time::Duration;

use redial::cluster::Purpose;
use redial::producer::{Producer, Record};
use redial::testkit::{Address, Behavior, Cluster, DnsFault, Network};
use redial::{Client, Config};
use tokio::time::{Instant, sleep, timeout};

use crate::Result;

const TOPIC: &str = "bench";
const STALL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Scenario {
    /// Connect, with this many such addresses before the live one.
    Connect(Behavior, usize),
    /// Deliver a record just after this has happened.
    Survive(fn(&World)),
}

pub const DEAD: [(&str, Behavior); 5] = [
    ("refusing", Behavior::Refusing),
    ("closing", Behavior::Closing),
    ("http", Behavior::Http),
    ("black-holed", Behavior::BlackHoled),
    ("mute", Behavior::Mute),
];

pub const FAULTS: [(&str, Scenario); 9] = [
    (
        "ip-dies",
        Scenario::Survive(|world| world.in_use().set(Behavior::BlackHoled)),
    ),
    (
        "dns-moves",
        Scenario::Survive(|world| {
            world.network.dns().set(&world.host(), [world.spare().ip()]);
            world.in_use().set(Behavior::BlackHoled);
        }),
    ),
    (
        "nat-forgets",
        Scenario::Survive(|world| world.in_use().forget_flows()),
    ),
    (
        "proxy-hangs",
        Scenario::Survive(|world| world.in_use().set(Behavior::Frozen)),
    ),
    (
        "flow-hangs",
        Scenario::Survive(|world| world.in_use().freeze_flows()),
    ),
    (
        "proxy-exits",
        Scenario::Survive(|world| world.in_use().set(Behavior::Refusing)),
    ),
    (
        "idle-close",
        Scenario::Survive(|world| world.in_use().close_flows()),
    ),
    (
        "dns-down",
        Scenario::Survive(|world| {
            world.network.dns().fail_all(DnsFault::Silence);
            world.in_use().reset_flows();
        }),
    ),
    (
        "broker-stalls-1s",
        Scenario::Survive(|world| {
            let broker = world.cluster.broker(1);
            broker.stall();
            tokio::spawn(async move {
                sleep(STALL).await;
                broker.resume();
            });
        }),
    ),
];

/// One broker, whose name is also the bootstrap name, and a client of it.
pub struct World {
    network: Network,
    cluster: Cluster,
    addresses: Vec<Address>,
    client: Client,
}

impl World {
    pub fn new(network: Network, mut config: Config, scenario: Scenario) -> Result<Self> {
        let cluster = network.cluster(1);
        cluster.create_topic(TOPIC, 1);
        let broker = cluster.broker(1);
        let (behavior, count) = match scenario {
            Scenario::Connect(behavior, count) => (behavior, count),
            Scenario::Survive(_) => (Behavior::Live, 1),
        };
        let behaviors = std::iter::repeat_n(behavior, count).chain([Behavior::Live]);
        let addresses: Vec<_> = behaviors
            .map(|behavior| network.address(&broker, behavior))
            .collect();
        // A fault finds the DNS answer expired, which is the harder case.
        network.dns().set_ttl(&broker.host(), Duration::ZERO);
        network
            .dns()
            .set(&broker.host(), addresses.iter().map(Address::ip));
        config.bootstrap_servers = vec![broker.endpoint()];
        let client = network.client(config).build()?;
        Ok(Self {
            network,
            cluster,
            addresses,
            client,
        })
    }

    fn host(&self) -> String {
        self.cluster.broker(1).host()
    }

    fn is_in_use(&self, address: &Address) -> bool {
        let connections = self.client.snapshot().connections;
        connections.iter().any(|open| {
            open.purpose == Purpose::Produce && open.peer.address == address.socket_addr()
        })
    }

    fn in_use(&self) -> &Address {
        self.addresses
            .iter()
            .find(|address| self.is_in_use(address))
            .expect("a record was just delivered")
    }

    fn spare(&self) -> &Address {
        self.addresses
            .iter()
            .find(|address| !self.is_in_use(address))
            .expect("there are two addresses")
    }

    fn accepted(&self) -> usize {
        self.addresses.iter().map(Address::accepted).sum()
    }

    async fn measure(&self, limit: Duration, work: impl Future<Output = bool>) -> Trial {
        let (opened, start) = (self.accepted(), Instant::now());
        let succeeded = timeout(limit, work).await.unwrap_or(false);
        Trial {
            elapsed: succeeded.then(|| start.elapsed()),
            connections: self.accepted() - opened,
        }
    }

    pub async fn play(&self, scenario: Scenario, limit: Duration) -> Result<Trial> {
        let Scenario::Survive(fault) = scenario else {
            return Ok(self
                .measure(limit, async { self.client.bootstrap().await.is_ok() })
                .await);
        };
        let producer = Producer::new(&self.client);
        let deliver =
            async |value: &str| producer.send(Record::to(TOPIC).value(value)).await?.await;
        deliver("before").await?;
        // Long enough for the client to count the connection as one that was healthy.
        sleep(Duration::from_secs(2)).await;
        fault(self);
        let stored_once = async {
            deliver("after").await.is_ok() && self.cluster.values(TOPIC, 0) == ["before", "after"]
        };
        Ok(self.measure(limit, stored_once).await)
    }
}

pub struct Trial {
    /// `None` if it failed.
    pub elapsed: Option<Duration>,
    pub connections: usize,
}
