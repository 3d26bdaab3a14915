//! Brokers that are not Apache's, as `tests/kafka/others` built them.

use std::net::SocketAddr;

use super::ports::Port;
use super::{Process, Program, admin, eventually};

/// A cluster on loopback, with its data in memory. Dropping it kills it.
pub struct Other {
    process: Process,
    ports: Vec<Port>,
}

impl Other {
    /// franz-go's kfake, with three brokers.
    pub async fn kfake() -> Self {
        let program = path("KFAKE");
        let ports = Vec::from([(); 3].map(|()| Port::reserve()));
        let numbers = ports.iter().map(|port| port.address().port().to_string());
        Self::start(Program::new(program).args(numbers), ports).await
    }

    /// Tansu, which shows itself as one broker.
    pub async fn tansu() -> Self {
        let (tansu, port) = (path("TANSU"), Port::reserve());
        let url = format!("tcp://{}", port.address());
        // A variable, or a `.env` file in or above its folder, could have it export metrics.
        let program = Program::new("env")
            .args(["--ignore-environment", "--chdir=/", &tansu, "broker"])
            .args(["--storage-engine", "memory://tansu/"])
            .args(["--listener-url", &url, "--advertised-listener-url", &url]);
        Self::start(program, vec![port]).await
    }

    async fn start(program: Program, ports: Vec<Port>) -> Self {
        let mut process = program.spawn();
        for port in &ports {
            let serves = async || {
                assert_eq!(process.exit_status(), None, "the broker exited");
                admin::metadata(port.address()).await
            };
            eventually("the broker to serve", serves).await;
        }
        Self { process, ports }
    }

    pub fn bootstrap(&self) -> String {
        self.ports[0].address().to_string()
    }

    pub async fn create_topic(&self, name: &str, partitions: i32) {
        let create =
            async || admin::create_topic(self.controller().await?, name, partitions, &[]).await;
        eventually("a new topic", create).await;
    }

    pub async fn delete_topic(&self, name: &str) {
        let delete = async || admin::delete_topic(self.controller().await?, name).await;
        eventually("a topic's deletion", delete).await;
    }

    /// Sends it a signal, such as `STOP` and later `CONT`.
    pub fn signal(&self, name: &str) {
        self.process.signal(name);
    }

    async fn controller(&self) -> Option<SocketAddr> {
        let view = admin::metadata(self.ports[0].address()).await?;
        let broker = view
            .brokers
            .iter()
            .find(|it| it.node_id == view.controller_id)?;
        let mut addresses = self.ports.iter().map(Port::address);
        addresses.find(|address| i32::from(address.port()) == broker.port)
    }
}

fn path(name: &str) -> String {
    std::env::var(format!("REDIAL_KAFKA_{name}"))
        .expect("this test needs another broker: start it with tests/kafka/others")
}
