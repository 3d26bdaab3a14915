//! A running cluster, and what a test can do to it.

use std::net::SocketAddr;

use redial::protocol::messages::MetadataResponse;
use redial::protocol::messages::metadata_response::MetadataResponsePartition;
use tokio::sync::OnceCell;

use super::server::{Broker, Controller, Plan};
use super::{Builder, PATIENCE, Process, admin, eventually};

/// Apache Kafka on loopback. Dropping it kills its processes and removes its data.
pub struct Kafka {
    plan: Plan,
    brokers: Vec<Broker>,
    _controller: Option<Controller>,
}

impl Kafka {
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// The one broker of all the tests that do it no harm. Give topics and groups unique names.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Kafka> = OnceCell::const_new();
        // It is never killed, so a busy machine should not get it fenced.
        let start = || {
            Self::builder()
                .property("broker.session.timeout.ms", PATIENCE.as_millis())
                .property("zookeeper.session.timeout.ms", PATIENCE.as_millis())
                .start()
        };
        SHARED.get_or_init(start).await
    }

    pub(super) async fn launch(shape: Builder) -> Self {
        let plan = Plan::new(shape);
        let ids = 1..=plan.shape.brokers;
        let mut kafka = Self {
            brokers: ids.map(|id| Broker::new(id, &plan)).collect(),
            _controller: Controller::start_if_needed(&plan),
            plan,
        };
        kafka.start_all().await;
        kafka.add_scram_users().await;
        kafka
    }

    pub fn ids(&self) -> Vec<i32> {
        self.brokers.iter().map(|broker| broker.id).collect()
    }

    /// Where a broker's listener is bound.
    pub fn address(&self, id: i32, listener: &str) -> SocketAddr {
        self.brokers[id as usize - 1].address(listener)
    }

    /// The bootstrap list of the `DIRECT` listener, which needs no DNS.
    pub fn direct(&self) -> String {
        let address = |broker: &Broker| broker.address("DIRECT").to_string();
        let addresses: Vec<_> = self.brokers.iter().map(address).collect();
        addresses.join(",")
    }

    pub async fn cluster_id(&self) -> String {
        let id = async || Some(self.agreed(|view| view.cluster_id).await?.to_string());
        eventually("the cluster id", id).await
    }

    /// Creates a topic with a replica on every broker, and waits until they all know it.
    pub async fn create_topic(&self, name: &str, partitions: i32) {
        self.create_topic_with(name, partitions, &[]).await;
    }

    pub async fn create_topic_with(&self, name: &str, partitions: i32, configs: &[(&str, &str)]) {
        let create = async || {
            admin::create_topic(self.admin_address().await?, name, partitions, configs).await
        };
        eventually("a new topic", create).await;
        self.wait_until_in_sync(name).await;
    }

    /// Deletes a topic, and waits until no broker lists it and it can be created again.
    ///
    /// A producer that still follows the topic has it created anew, unless the cluster forbids that.
    pub async fn delete_topic(&self, name: &str) {
        let delete = async || admin::delete_topic(self.admin_address().await?, name).await;
        eventually("a topic's deletion", delete).await;
        let is_gone = |view| partitions(view, name).is_none().then_some(());
        eventually("a topic to be gone", async || self.agreed(is_gone).await).await;
    }

    /// Limits the bytes a second that a client id may produce, and fetch. It takes hold soon after.
    pub async fn set_quota(&self, client_id: &str, rate: u64) {
        let quotas = ["consumer_byte_rate", "producer_byte_rate"].map(|key| (key, rate as f64));
        self.set_quotas(client_id, &quotas).await;
    }

    pub async fn set_quotas(&self, client_id: &str, quotas: &[(&str, f64)]) {
        let set = async || admin::set_quotas(self.admin_address().await?, client_id, quotas).await;
        eventually("a quota", set).await;
    }

    /// Waits until every running broker is an in-sync replica of every partition of `topic`.
    pub async fn wait_until_in_sync(&self, topic: &str) {
        let in_sync = |partition: &MetadataResponsePartition| {
            let replicates = |broker: &Broker| partition.isr_nodes.contains(&broker.id.into());
            partition.leader_id.0 > 0 && self.running().all(replicates)
        };
        let all_in_sync = |view| partitions(view, topic)?.iter().all(in_sync).then_some(());
        eventually("in-sync replicas", async || self.agreed(all_in_sync).await).await;
    }

    /// Waits until the running brokers agree that one of them leads the partition.
    pub async fn leader(&self, topic: &str, index: i32) -> i32 {
        let leader = |view| {
            let mut partitions = partitions(view, topic)?.into_iter();
            let id = partitions.find(|it| it.partition_index == index)?.leader_id;
            self.is_running(id.0).then_some(id.0)
        };
        eventually("a leader", async || self.agreed(leader).await).await
    }

    /// The codecs of the batches in partition 0. A client may send a batch plain without saying so.
    pub async fn stored_codecs(&self, topic: &str) -> Vec<&'static str> {
        let leader = self.address(self.leader(topic, 0).await, "DIRECT");
        let numbers = eventually("the log", async || {
            admin::stored_codecs(leader, topic).await
        });
        let name = |number| ["none", "gzip", "snappy", "lz4", "zstd"][usize::from(number)];
        numbers.await.into_iter().map(name).collect()
    }

    /// Waits until a running broker coordinates the group.
    pub async fn coordinator(&self, group: &str) -> i32 {
        let find = async || {
            let id = admin::coordinator(self.running().next()?.address("DIRECT"), group).await?;
            self.is_running(id).then_some(id)
        };
        eventually("a coordinator", find).await
    }

    /// Ends a broker as `kill -9` does.
    pub fn kill(&mut self, id: i32) {
        drop(self.take_process(id));
    }

    /// Shuts a broker down in order, so that it first hands over its partitions.
    pub async fn stop(&mut self, id: i32) {
        self.take_process(id).stop().await;
    }

    /// Sends a running broker a signal, such as `STOP` and later `CONT`.
    pub fn signal(&self, id: i32, name: &str) {
        let process = self.brokers[id as usize - 1].process.as_ref();
        process.expect("the broker is not running").signal(name);
    }

    /// Gives every listener of a stopped broker a new port, for its next start.
    pub fn move_broker(&mut self, id: i32) {
        assert!(!self.is_running(id), "broker {id} is running");
        self.brokers[id as usize - 1].take_new_ports();
    }

    /// Starts a stopped broker on its old data, and waits until it serves.
    pub async fn start(&mut self, id: i32) {
        self.brokers[id as usize - 1].start(&self.plan);
        self.wait_until_serving().await;
    }

    /// Starts all stopped brokers at once.
    pub async fn start_all(&mut self) {
        for broker in &mut self.brokers {
            if broker.process.is_none() {
                broker.start(&self.plan);
            }
        }
        self.wait_until_serving().await;
    }

    async fn wait_until_serving(&mut self) {
        let serving = async || {
            self.revive_rejected_brokers();
            let lists_all = |view: MetadataResponse| {
                let listed = |broker: &Broker| {
                    let own = (broker.id, i32::from(broker.address("DIRECT").port()));
                    view.brokers.iter().any(|it| (it.node_id.0, it.port) == own)
                };
                self.running().all(listed).then_some(())
            };
            self.agreed(lists_all).await
        };
        eventually("the brokers to serve", serving).await;
    }

    /// A broker exits if ZooKeeper still holds the session of its killed predecessor, or if that
    /// session ends just as the broker registers.
    fn revive_rejected_brokers(&mut self) {
        for broker in &mut self.brokers {
            if let Some(process) = broker.process.take_if(|it| it.exit_status().is_some()) {
                let log = process.stderr();
                let rejected =
                    log.contains("NodeExistsException") || log.contains("getAfterNodeExists");
                assert!(rejected, "broker {} exited", broker.id);
                broker.start(&self.plan);
            }
        }
    }

    async fn add_scram_users(&self) {
        let users = &self.plan.shape.scram_users;
        for (name, password) in users {
            let add =
                async || admin::add_scram_user(self.admin_address().await?, name, password).await;
            eventually("a new SCRAM user", add).await;
        }
        for broker in self.running() {
            let known = async || {
                let count = admin::count_scram_credentials(broker.address("DIRECT")).await?;
                (count == 2 * users.len()).then_some(())
            };
            eventually("every broker to know the SCRAM users", known).await;
        }
    }

    /// The broker that takes admin requests.
    async fn admin_address(&self) -> Option<SocketAddr> {
        let view = admin::metadata(self.running().next()?.address("DIRECT")).await?;
        let id = view.controller_id.0;
        self.is_running(id).then(|| self.address(id, "DIRECT"))
    }

    /// What `read` finds in the metadata, if it finds the same at every running broker.
    async fn agreed<T: PartialEq>(
        &self,
        read: impl Fn(MetadataResponse) -> Option<T>,
    ) -> Option<T> {
        let mut answers = Vec::new();
        for broker in self.running() {
            answers.push(read(admin::metadata(broker.address("DIRECT")).await?)?);
        }
        answers.dedup();
        answers.pop().filter(|_| answers.is_empty())
    }

    fn running(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.iter().filter(|it| it.process.is_some())
    }

    fn is_running(&self, id: i32) -> bool {
        self.running().any(|broker| broker.id == id)
    }

    fn take_process(&mut self, id: i32) -> Process {
        let process = self.brokers[id as usize - 1].process.take();
        process.expect("the broker is not running")
    }
}

fn partitions(view: MetadataResponse, topic: &str) -> Option<Vec<MetadataResponsePartition>> {
    let mut topics = view.topics.into_iter();
    let found = topics.find(|it| it.name.as_ref().is_some_and(|name| name.as_str() == topic))?;
    Some(found.partitions).filter(|partitions| !partitions.is_empty())
}
