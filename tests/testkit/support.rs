//! What the tests share.

use std::io;
use std::time::Duration;

use redial::net::Connector;
use redial::protocol::messages::ApiVersionsRequest;
use redial::testkit::{Address, Broker, Cluster, Network};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::script::Wire;
use crate::script::requests::Topic;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Runs each test, which takes a network, on both backings.
macro_rules! on_both_backings {
    ($($test:ident),* $(,)?) => {
        mod in_memory {$(
            #[tokio::test(start_paused = true)]
            async fn $test() {
                super::$test(redial::testkit::Network::memory()).await;
            }
        )*}

        #[cfg(target_os = "linux")]
        mod on_loopback {$(
            #[tokio::test]
            async fn $test() {
                super::$test(redial::testkit::Network::loopback().unwrap()).await;
            }
        )*}
    };
}
pub(crate) use on_both_backings;

pub async fn dial(network: &Network, address: &Address) -> io::Result<Wire> {
    Ok(match network.dns().server() {
        Some(_) => Wire::new(TcpStream::connect(address.socket_addr()).await?),
        None => Wire::new(network.connect(address.socket_addr()).await?),
    })
}

pub async fn open(network: &Network, broker: &Broker) -> Wire {
    dial(network, &broker.address())
        .await
        .unwrap()
        .negotiate(0)
        .await
}

pub async fn ping(wire: &mut Wire) -> io::Result<()> {
    wire.exchange(&ApiVersionsRequest::default(), 0)
        .await
        .map(drop)
}

/// A slow machine can only make this truer, so it is no use for showing that something happens.
pub async fn stays_pending(future: impl Future) -> bool {
    timeout(ms(100), future).await.is_err()
}

pub async fn eventually(check: impl Fn() -> bool) {
    for _ in 0..6000 {
        if check() {
            return;
        }
        sleep(ms(10)).await;
    }
    panic!("it never happened");
}

/// A cluster in memory with the topic `t`, and a connection to its leader, broker 1.
pub async fn with_topic(brokers: usize) -> (Network, Cluster, Wire, Topic) {
    let network = Network::memory();
    let cluster = network.cluster(brokers);
    cluster.create_topic("t", 1);
    let mut wire = open(&network, &cluster.broker(1)).await;
    let topic = Topic::find(&mut wire, "t").await;
    (network, cluster, wire, topic)
}
