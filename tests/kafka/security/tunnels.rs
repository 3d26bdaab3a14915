//! Debian's microsocks and tinyproxy, in front of a TLS listener.

use std::fs;
use std::time::Instant;

use redial::consumer::{Consumer, Start};
use redial::diagnostics::{Event, FailoverReason};
use redial::dns::Family;
use redial::producer::{Producer, Record};
use redial::testkit::Behavior::{Live, Refusing};
use redial::{Client, Config};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{PASSWORD, Secured, USER, assert_says, load, pass, properties, tls};
use crate::support::{Front, PATIENCE, Port, Process, Program, eventually, scratch_folder};

const HOST: &str = "b1.kafka.test";
/// tinyproxy takes only letters and digits.
const PROXY_PASSWORD: &str = "c0rrecthorse";

/// A proxy that wants a login. Its hosts file has the broker's name, so it asks no name server.
struct Proxy {
    _process: Process,
    _folder: TempDir,
    port: Port,
    scheme: &'static str,
}

impl Proxy {
    async fn start(scheme: &'static str, front: &Front<1>) -> Self {
        let (folder, port) = (scratch_folder(), Port::reserve());
        let (number, broker) = (
            port.address().port().to_string(),
            front.addresses(1)[0].socket_addr(),
        );
        let write = |name: &str, text: String| {
            fs::write(folder.path().join(name), text).unwrap();
            folder.path().join(name).display().to_string()
        };
        let program = if scheme == "http" {
            let settings = format!(
                "Listen 127.0.0.1\nPort {number}\nBasicAuth {USER} {PROXY_PASSWORD}\nConnectPort {}\nLogLevel Error\n",
                broker.port()
            );
            Program::new("tinyproxy").args(["-d", "-c", &write("tinyproxy.conf", settings)])
        } else {
            Program::new("microsocks").args([
                "-i",
                "127.0.0.1",
                "-p",
                &number,
                "-u",
                USER,
                "-P",
                PROXY_PASSWORD,
            ])
        };
        let process = program
            .env("LD_PRELOAD", "libnss_wrapper.so")
            .env(
                "NSS_WRAPPER_HOSTS",
                write("hosts", format!("{} {HOST}\n", broker.ip())),
            )
            .spawn();
        eventually("the proxy to listen", async || {
            TcpStream::connect(port.address()).await.ok()
        })
        .await;
        assert!(
            !process.stderr().contains("LD_PRELOAD"),
            "libnss-wrapper is not installed"
        );
        Self {
            _process: process,
            _folder: folder,
            port,
            scheme,
        }
    }

    fn config(&self, front: &Front<1>, password: &str, settings: &str) -> Config {
        let url = format!(
            "{}://{USER}:{password}@{}",
            self.scheme,
            self.port.address()
        );
        load(
            front,
            &properties(front, &format!("{}proxy.url={url}\n{settings}", tls())),
        )
    }
}

/// `tests/security` asserts the time that a hung flow costs. This prints it.
#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn a_group_produces_and_consumes_through_each_proxy_past_hung_flows() {
    let kafka = &Secured::shared().await.kafka;
    for scheme in ["socks5h", "socks5", "http"] {
        let (front, topic) = (kafka.front("TLS", [Live]), &format!("security-{scheme}"));
        kafka.create_topic(topic, 1).await;
        let proxy = Proxy::start(scheme, &front).await;
        let group = format!("group.id={topic}\nauto.offset.reset=earliest\n");
        let client = Client::new(proxy.config(&front, PROXY_PASSWORD, &group)).unwrap();
        let (producer, mut consumer) = (Producer::new(&client), Consumer::new(&client));
        consumer.subscribe([topic], Start::Stored).unwrap();
        let direct = Producer::new(&Client::new(front.network().config(&kafka.direct())).unwrap());
        let (mut events, mut produced, mut consumed) = (client.events(), Vec::new(), Vec::new());
        for _ in 0..3 {
            let mut hang = async |producer| {
                for number in 0..20 {
                    pass(producer, &mut consumer, topic, number..number + 1).await;
                }
                front.addresses(1)[0].freeze_flows();
                let began = Instant::now();
                producer.try_send(Record::to(topic)).unwrap().await.unwrap();
                let stored = began.elapsed();
                timeout(PATIENCE, consumer.recv()).await.unwrap().unwrap();
                (stored, began.elapsed())
            };
            produced.push(hang(&producer).await.0);
            consumed.push(hang(&direct).await.1);
        }
        println!(
            "{scheme}: a hung flow cost the producer {produced:.0?}, the consumer {consumed:.0?}"
        );
        let left_a_flow = |it| matches!(it, Event::FailedOver { reason, .. } if reason == FailoverReason::FlowHung);
        assert!(events.drain().any(left_a_flow));
        consumer.close().await.unwrap();
        let queries = front.network().dns().queries(HOST, Family::V4);
        assert_eq!(queries > 0, scheme == "socks5");
    }
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn each_refusal_of_a_real_proxy_is_named() {
    let kafka = &Secured::shared().await.kafka;
    for scheme in ["socks5h", "http"] {
        let front = kafka.front("TLS", [Live]);
        let proxy = Proxy::start(scheme, &front).await;
        let failure = async |password, settings: &str| {
            Client::connect(proxy.config(&front, password, settings))
                .await
                .unwrap_err()
        };
        assert_says(
            &failure(PASSWORD, "").await,
            "refuses the user name or the password",
        );
        let anonymous = format!("proxy.url={scheme}://{}", proxy.port.address());
        assert_says(&failure(PROXY_PASSWORD, &anonymous).await, "wants a login");
        if scheme == "http" {
            let error = failure(PROXY_PASSWORD, &format!("bootstrap.servers={HOST}:1")).await;
            assert_says(&error, "does not allow connections to b1.kafka.test:1");
        } else {
            let error = failure(PROXY_PASSWORD, &anonymous.replace(scheme, "http")).await;
            assert_says(&error, "does not answer as an HTTP proxy");
        }
        front.addresses(1)[0].set(Refusing);
        assert_says(
            &failure(PROXY_PASSWORD, "").await,
            "can't connect to b1.kafka.test",
        );
    }
}
