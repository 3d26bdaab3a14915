//! Runs the command against the test kit on loopback. The first address of every name is dead.

use std::process::Stdio;
use std::time::Duration;

use redial::testkit::{Address, Behavior, Cluster, Network};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::{Outcome, redial};

pub struct Shell {
    pub cluster: Cluster,
    /// The dead and the live address of each broker.
    pub addresses: Vec<[Address; 2]>,
    pub network: Network,
    _bootstrap: [Address; 2],
}

impl Shell {
    /// With a topic `t`.
    pub fn new(brokers: usize, partitions: usize) -> Self {
        Self::behind(Behavior::Refusing, brokers, partitions)
    }

    pub fn behind(dead: Behavior, brokers: usize, partitions: usize) -> Self {
        let network = Network::loopback().unwrap();
        let cluster = network.cluster(brokers);
        cluster.create_topic("t", partitions);
        let name = |host: &str, id| network.host(host, &cluster.broker(id), [dead, Behavior::Live]);
        let brokers = cluster.brokers();
        Self {
            addresses: brokers.iter().map(|it| name(&it.host(), it.id())).collect(),
            _bootstrap: name("kafka.test", 1),
            cluster,
            network,
        }
    }

    /// `args` are split at spaces.
    pub fn start(&self, args: &str) -> Child {
        let servers = format!("kafka.test.:{}", self.network.port());
        let dns = format!("dns.servers={}", self.network.dns().server().unwrap());
        // Not the command's own few seconds, which a busy machine may need.
        let patience = "request.timeout.ms=60000";
        let mut command = Command::from(redial(&["-b", &servers, "-X", &dns, "-X", patience]));
        command.args(args.split(' ')).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(Stdio::piped()).spawn().unwrap()
    }

    pub async fn run(&self, args: &str) -> Outcome {
        self.feed(args, "").await
    }

    pub async fn feed(&self, args: &str, input: impl AsRef<[u8]>) -> Outcome {
        let mut child = self.start(args);
        let mut stdin = child.stdin.take().unwrap();
        // The command may end without reading it all.
        let write = async move { stdin.write_all(input.as_ref()).await.ok() };
        let output = tokio::join!(write, soon(child.wait_with_output()))
            .1
            .unwrap();
        Outcome {
            status: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

/// Guards against a hang, and allows for a very slow machine.
pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    let limited = tokio::time::timeout(Duration::from_secs(100), work);
    limited.await.expect("it hangs")
}

impl Outcome {
    /// The output of a command that succeeded.
    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:#?}"))
    }

    #[track_caller]
    pub fn ends(&self, status: i32, words: &str) -> &Self {
        let is_so = self.status == status && self.stderr.contains(words);
        assert!(is_so, "expected {status} and {words:?}: {self:#?}");
        self
    }
}
