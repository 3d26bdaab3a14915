//! When the trouble is on the client's own machine, no broker gets the blame.

use std::io;
use std::net::SocketAddr;

use redial::config::Endpoint;
use redial::net::{Connector, Socket};
use redial::protocol::messages::{MetadataRequest, ProduceRequest};
use redial::testkit::Behavior::Live;
use redial::testkit::{Action, Network};
use redial::{BoxFuture, NO_TOPICS, Target};
use tokio::time::{advance, sleep};

use crate::support::*;

/// Fails with this error at one address.
struct Failing(Network, SocketAddr, fn() -> io::Error);

impl Connector for Failing {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        if address == self.1 {
            return Box::pin(async { Err(self.2()) });
        }
        self.0.connect(address)
    }
}

/// Runs `work`, and stops everything for 55 s once it is under way.
async fn paused<T>(after_ms: u64, work: impl Future<Output = T>) -> T {
    let pause = async {
        sleep(ms(after_ms)).await;
        advance(secs(55)).await;
    };
    tokio::join!(biased; work, pause).0
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn a_lack_of_descriptors_or_ports_is_named_and_counts_against_no_address() {
    type Fault = fn() -> io::Error;
    let cases: [(Fault, &str); 3] = [
        (|| io::Error::from_raw_os_error(24), "ulimit -n"),
        (|| io::Error::from_raw_os_error(23), "fs.file-max"),
        (|| io::ErrorKind::AddrNotAvailable.into(), "no local port"),
    ];
    for (error, advice) in cases {
        let world = World::new(2);
        let broker = world.cluster.broker(2);
        let [local] = world.net.host("localhost", &broker, [Live]);
        broker.advertise(Endpoint::new("localhost", 9092));
        let connector = Failing(world.net.clone(), local.socket_addr(), error);
        let builder = world.net.client(world.cluster.config());
        let client = builder.connector(connector).build().unwrap();
        let error = client.send(Target::Broker(2), ping()).await.unwrap_err();
        let message = error.to_string();
        assert!(message.contains(advice), "{message}");
        assert!(!message.contains("advertised.listeners"), "{message}");
        let addresses = client.snapshot().addresses;
        assert!(addresses.iter().all(|it| it.failure.is_none()));
    }
}

#[cfg(all(feature = "cli", target_os = "linux"))]
#[tokio::test]
async fn the_commands_name_a_lack_of_descriptors_whichever_socket_meets_it() {
    let world = World::on(Network::loopback().unwrap(), 1);
    let dns = format!("dns.servers={}", world.net.dns().server().unwrap());
    let by_name = format!("kafka.test:{}", world.net.port());
    let by_address = world.cluster.broker(1).address().socket_addr().to_string();
    for command in ["probe", "doctor"] {
        for server in [&by_name, &by_address] {
            let mut named = 0;
            for limit in 4..32 {
                let output = tokio::process::Command::new("sh")
                    .args(["-c", &format!("ulimit -n {limit} && exec \"$@\""), "sh"])
                    .arg(env!("CARGO_BIN_EXE_redial"))
                    .args([command, "-b", server, "-X", &dns])
                    .output();
                let output = output.await.unwrap();
                if output.status.success() {
                    break;
                }
                let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
                named += usize::from(text.contains("ulimit -n"));
                for blame in ["routes", "listeners", "name servers", "dns.resolver"] {
                    assert!(!text.contains(blame), "{text}");
                }
            }
            assert!(named > 0, "{command} {server}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_is_not_late_because_the_client_was_paused() {
    for liveness in ["250", "off"] {
        let world = World::new(1);
        let client = world.warm(&[("liveness.suspect.ms", liveness)]).await;
        client.send(BROKER, produce(-1, 10)).await.unwrap();
        (world.cluster).intercept_next::<ProduceRequest>(Action::DelayReply(ms(50)));
        (world.cluster).intercept_next::<MetadataRequest>(Action::DelayReply(ms(50)));
        let mut events = client.events();
        let both = async {
            tokio::try_join!(
                client.send(BROKER, produce(-1, 10)),
                client.send(BROKER, ping())
            )
        };
        paused(10, both).await.unwrap();
        let news = Vec::from_iter(events.drain().map(|event| event.to_string()));
        let pauses = news.iter().filter(|it| it.contains("client was paused"));
        assert_eq!(pauses.count(), 1, "{news:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_follows_a_pause_names_it() {
    let world = World::new(1);
    let client = world.warm(&[]).await;
    world.cluster.intercept_next::<ProduceRequest>(Action::Hang);
    let request = paused(20, client.send(BROKER, produce(-1, 10))).await;

    world.cluster.intercept::<MetadataRequest>(|_| Action::Hang);
    let refresh = paused(500, client.refresh_metadata(NO_TOPICS)).await;

    world.cluster.broker(1).stall();
    let dial = paused(20, world.lazy(&[]).bootstrap()).await;
    for error in [request.err(), refresh.err(), dial.err()] {
        let message = error.unwrap().to_string();
        assert!(message.contains("this client was paused for"), "{message}");
    }
}
