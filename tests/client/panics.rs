//! A panic in the program's own code costs one attempt, or one connection.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use redial::diagnostics::Event;
use redial::dns::{Answer, Family, LookupError, Resolver};
use redial::net::{Connector, Socket, TcpState};
use redial::testkit::Network;
use redial::{BoxFuture, Client};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::support::*;

/// Panics once, at the named place.
#[derive(Clone)]
struct Bug(&'static str, Arc<AtomicBool>);

impl Bug {
    fn at(place: &'static str) -> Self {
        Self(place, Arc::new(AtomicBool::new(true)))
    }

    fn pass(&self, place: &str) {
        if place == self.0 && self.1.swap(false, Relaxed) {
            panic!("a bug in {place}");
        }
    }

    fn client(&self, world: &World, settings: &[(&str, &str)]) -> Client {
        let buggy = || Buggy(world.net.clone(), self.clone());
        let builder = world.net.client(with(world.cluster.config(), settings));
        builder
            .connector(buggy())
            .resolver(buggy())
            .build()
            .unwrap()
    }
}

struct Buggy(Network, Bug);

impl Connector for Buggy {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        self.1.pass("connect");
        Box::pin(async move {
            let socket = self.0.connect(address).await?;
            self.1.pass("connecting");
            Ok(Box::new(BuggySocket(socket, self.1.clone())) as Box<dyn Socket>)
        })
    }
}

impl Resolver for Buggy {
    fn lookup<'a>(
        &'a self,
        host: &'a str,
        family: Family,
    ) -> BoxFuture<'a, Result<Answer, LookupError>> {
        let pass = move |place| (family == Family::V4).then(|| self.1.pass(place));
        pass("lookup");
        Box::pin(async move {
            pass("looking up");
            self.0.dns().lookup(host, family).await
        })
    }

    fn reverse(&self, address: IpAddr) -> BoxFuture<'_, Result<String, LookupError>> {
        self.1.pass("reverse");
        self.0.dns().reverse(address)
    }
}

struct BuggySocket(Box<dyn Socket>, Bug);

impl Socket for BuggySocket {
    fn tcp_state(&self) -> Option<TcpState> {
        self.1.pass("tcp_state");
        self.0.tcp_state()
    }

    fn reset_on_drop(&self) {
        self.1.pass("reset_on_drop");
    }
}

impl Drop for BuggySocket {
    fn drop(&mut self) {
        self.1.pass("drop");
    }
}

impl AsyncRead for BuggySocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.1.pass("read");
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl AsyncWrite for BuggySocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.1.pass("write");
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

impl metrics::Recorder for Bug {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.pass(key.name());
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_while_dialling_fails_that_attempt_and_says_so() {
    for (place, culprit) in [
        ("connect", "connector"),
        ("connecting", "connector"),
        ("lookup", "resolver"),
        ("looking up", "resolver"),
        ("read", "socket"),
        ("write", "socket"),
    ] {
        let world = World::new(1);
        let client = Bug::at(place).client(&world, &[]);
        let mut events = client.events();
        client.send(BROKER, ping()).await.expect(place);
        let cause = events.drain().find_map(|event| match event {
            Event::AttemptFailed(attempt) => attempt.cause,
            _ => None,
        });
        let expected = format!("the {culprit} panicked: a bug in {place}");
        assert_eq!(cause.unwrap().to_string(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_an_open_socket_costs_at_most_its_connection() {
    for place in ["read", "write", "tcp_state", "reset_on_drop", "drop"] {
        let (world, bug) = (World::new(1), Bug::at(place));
        bug.1.store(false, Relaxed);
        let client = bug.client(&world, &[]);
        client.send(BROKER, ping()).await.unwrap();
        bug.1.store(true, Relaxed);
        client.send(BROKER, ping()).await.expect(place);
        world.cluster.broker(1).address().reset_flows();
        client.send(BROKER, ping()).await.expect(place);
        assert!(!bug.1.load(Relaxed), "{place} was not reached");
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_reverse_lookup_leaves_the_address_unnamed() {
    let (world, bug) = (World::new(1), Bug::at("reverse"));
    let canonical = "resolve_canonical_bootstrap_servers_only";
    let client = bug.client(&world, &[("client.dns.lookup", canonical)]);
    client.send(BROKER, ping()).await.unwrap();
    assert!(!bug.1.load(Relaxed));
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_metrics_recorder_costs_nothing() {
    for metric in ["redial_connects_total", "redial_dns_queries_total"] {
        let bug = Bug::at(metric);
        let _recording = metrics::set_default_local_recorder(&bug);
        let (_, took) = timed(World::new(1).warm(&[])).await;
        assert!(took < ms(50) && !bug.1.load(Relaxed), "{metric} {took:?}");
    }
}
