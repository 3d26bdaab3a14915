//! One server of a cluster: its properties, its data and its JVM.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;

use tempfile::TempDir;

use super::ports::Port;
use super::process::jvm;
use super::release::{Jars, scratch_folder, uses_zookeeper};
use super::{Builder, Process};

const CONTROLLER_ID: i32 = 100;

/// Makes a cluster quick to start, and quick to notice a dead broker.
const TUNING: &[(&str, &str)] = &[
    ("broker.heartbeat.interval.ms", "250"),
    ("broker.session.timeout.ms", "4000"),
    ("controller.quorum.election.timeout.ms", "200"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "1000"),
    ("group.consumer.heartbeat.interval.ms", "500"),
    ("group.consumer.min.heartbeat.interval.ms", "500"),
    ("initial.broker.registration.timeout.ms", "180000"),
    ("log.cleaner.dedupe.buffer.size", "4194304"),
    ("log.cleaner.backoff.ms", "500"),
    ("log.initial.task.delay.ms", "500"),
    ("num.io.threads", "2"),
    ("num.network.threads", "1"),
    ("offsets.topic.num.partitions", "3"),
    ("replica.lag.time.max.ms", "10000"),
    (
        "transaction.abort.timed.out.transaction.cleanup.interval.ms",
        "500",
    ),
    ("transaction.state.log.min.isr", "1"),
    ("transaction.state.log.num.partitions", "1"),
    ("zookeeper.connection.timeout.ms", "180000"),
    ("zookeeper.session.timeout.ms", "4000"),
];

/// What the servers of one cluster have in common.
pub(super) struct Plan {
    pub(super) shape: Builder,
    cluster_id: String,
    /// Where the KRaft controller or ZooKeeper listens.
    controller: Port,
}

impl Plan {
    pub(super) fn new(shape: Builder) -> Self {
        // A cluster id is 16 bytes in base64, so its last digit has only two bits.
        let digits: String = (0..21).map(|_| fastrand::alphanumeric()).collect();
        Self {
            shape,
            cluster_id: digits + "A",
            controller: Port::reserve(),
        }
    }

    /// A lone broker is its own controller, which saves a JVM. In a larger cluster the controller
    /// stands apart, so that any set of brokers can be down.
    fn is_combined(&self) -> bool {
        self.shape.brokers == 1 && !uses_zookeeper()
    }

    fn kraft_properties(&self, id: i32, roles: &str) -> String {
        let voter = if self.is_combined() { 1 } else { CONTROLLER_ID };
        format!(
            "node.id={id}\nprocess.roles={roles}\ncontroller.listener.names=CONTROLLER\n\
             controller.quorum.voters={voter}@{}\n",
            self.controller.address()
        )
    }

    fn controller_listener(&self) -> String {
        format!("CONTROLLER://{}", self.controller.address())
    }

    fn start_kafka(&self, folder: &TempDir, own_properties: &str) -> Process {
        let mut text = format!(
            "{own_properties}log.dirs={data}\ndefault.replication.factor={copies}\n\
             offsets.topic.replication.factor={copies}\n\
             transaction.state.log.replication.factor={copies}\n",
            data = folder.path().join("data").display(),
            copies = self.shape.brokers,
        );
        let chosen = self.shape.properties.iter();
        let chosen = chosen.map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in TUNING.iter().copied().chain(chosen) {
            let escaped = value.replace('\\', r"\\").replace('\n', r"\n");
            text += &format!("{name}={}\n", escaped.replace('\r', r"\r"));
        }
        let mut options = self.shape.jvm_options.clone();
        if !uses_zookeeper() {
            options.push(format!("-Dformat.cluster.id={}", self.cluster_id));
        }
        start("kafka.Kafka", &options, folder, &text)
    }
}

fn start(class: &str, options: &[String], folder: &TempDir, properties: &str) -> Process {
    let path = folder.path().join("server.properties");
    fs::write(&path, properties).unwrap();
    jvm(Jars::UnderTest, "warn", options, class)
        .args([path])
        .spawn()
}

/// ZooKeeper, or a KRaft controller that is not also a broker.
pub(super) struct Controller {
    _process: Process,
    _folder: TempDir,
}

impl Controller {
    pub(super) fn start_if_needed(plan: &Plan) -> Option<Self> {
        if plan.is_combined() {
            return None;
        }
        let folder = scratch_folder();
        let process = if uses_zookeeper() {
            let properties = format!(
                "dataDir={}\nclientPortAddress=127.0.0.1\nclientPort={}\ntickTime=500\n\
                 maxSessionTimeout=180000\nforceSync=no\nadmin.enableServer=false\n",
                folder.path().display(),
                plan.controller.address().port()
            );
            let class = "org.apache.zookeeper.server.ZooKeeperServerMain";
            let options = ["-Dzookeeper.jmx.log4j.disable=true".to_owned()];
            start(class, &options, &folder, &properties)
        } else {
            let mut properties = plan.kraft_properties(CONTROLLER_ID, "controller");
            properties += &format!("listeners={}\n", plan.controller_listener());
            plan.start_kafka(&folder, &properties)
        };
        Some(Self {
            _process: process,
            _folder: folder,
        })
    }
}

/// A broker, running or not. Its data outlives its process.
pub(super) struct Broker {
    pub(super) id: i32,
    pub(super) process: Option<Process>,
    ports: BTreeMap<String, Port>,
    folder: TempDir,
}

impl Broker {
    pub(super) fn new(id: i32, plan: &Plan) -> Self {
        let names = plan.shape.listeners.iter().map(|it| it.name.clone());
        Self {
            id,
            process: None,
            ports: names.map(|name| (name, Port::reserve())).collect(),
            folder: scratch_folder(),
        }
    }

    pub(super) fn address(&self, listener: &str) -> SocketAddr {
        self.ports[listener].address()
    }

    pub(super) fn take_new_ports(&mut self) {
        for port in self.ports.values_mut() {
            *port = Port::reserve();
        }
    }

    pub(super) fn start(&mut self, plan: &Plan) {
        assert!(self.process.is_none(), "broker {} is running", self.id);
        let mut properties = if uses_zookeeper() {
            let zookeeper = plan.controller.address();
            format!("broker.id={}\nzookeeper.connect={zookeeper}\n", self.id)
        } else if plan.is_combined() {
            plan.kraft_properties(self.id, "broker,controller")
        } else {
            plan.kraft_properties(self.id, "broker")
        };
        properties += &self.listener_properties(plan);
        if plan.shape.has_racks {
            properties += &format!("broker.rack=rack-{}\n", self.id);
        }
        self.process = Some(plan.start_kafka(&self.folder, &properties));
    }

    fn listener_properties(&self, plan: &Plan) -> String {
        let (mut bound, mut advertised) = (Vec::new(), Vec::new());
        let mut protocols = vec!["CONTROLLER:PLAINTEXT".to_owned()];
        for listener in &plan.shape.listeners {
            let (name, address) = (&listener.name, self.address(&listener.name));
            let endpoint = listener.advertised(self.id, address.port());
            bound.push(format!("{name}://{address}"));
            advertised.push(format!("{name}://{endpoint}"));
            protocols.push(format!("{name}:{}", listener.protocol));
        }
        if plan.is_combined() {
            bound.push(plan.controller_listener());
        }
        format!(
            "listeners={}\nadvertised.listeners={}\nlistener.security.protocol.map={}\n\
             inter.broker.listener.name=DIRECT\n",
            bound.join(","),
            advertised.join(","),
            protocols.join(",")
        )
    }
}
