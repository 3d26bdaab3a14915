//! What an operator sees: events, the snapshot, metrics and the log.

use std::sync::{Arc, Mutex};

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use redial::cluster::Purpose;
use redial::diagnostics::{Event, Outcome, Stage};
use redial::protocol::messages::FetchRequest;
use redial::testkit::Behavior::{BlackHoled, Frozen, Http, Live, Mute, Refusing};
use tokio::time::sleep;
use tracing::span::{Attributes, Id, Record};

use crate::support::*;

/// Keeps the lines at `info` and above, and the names of spans.
#[derive(Clone, Default)]
struct Log {
    lines: Arc<Mutex<Vec<String>>>,
    spans: Arc<Mutex<Vec<&'static str>>>,
}

impl tracing::Subscriber for Log {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.spans.lock().unwrap().push(span.metadata().name());
        Id::from_u64(1)
    }

    fn event(&self, event: &tracing::Event<'_>) {
        if *event.metadata().level() <= tracing::Level::INFO {
            let mut lines = self.lines.lock().unwrap();
            event.record(
                &mut |_: &tracing::field::Field, text: &dyn std::fmt::Debug| {
                    lines.push(format!("{text:?}"))
                },
            );
        }
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[tokio::test(start_paused = true)]
async fn a_failover_shows_in_events_the_snapshot_and_metrics() {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let world = World::new(1);
    let [_, first, second] = world.paths([Refusing, Live, Live]);
    let client = world.lazy(&[]);
    client.bootstrap().await.unwrap();
    let mut events = client.events();
    client.send(BROKER, fetch(ms(0))).await.unwrap();
    first.set(BlackHoled);
    client.send(BROKER, fetch(ms(0))).await.unwrap();

    let story = events.drain().map(|event| match event {
        Event::Resolved { .. } => "resolved",
        Event::AttemptFailed(_) => "failed",
        Event::Connected { .. } => "connected",
        Event::Suspect(_) => "suspect",
        Event::FailedOver { .. } => "failed over",
        other => panic!("{other}"),
    });
    let expected = [
        "resolved",
        "resolved",
        "failed",
        "connected",
        "suspect",
        "failed over",
        "connected",
    ];
    assert_eq!(Vec::from_iter(story), expected);

    let snapshot = client.snapshot();
    let fetching = snapshot
        .connections
        .iter()
        .find(|it| it.purpose == Purpose::Fetch)
        .unwrap();
    assert_eq!(
        (fetching.peer.address, fetching.in_flight, fetching.suspect),
        (second.socket_addr(), 0, false)
    );
    let left = snapshot
        .addresses
        .iter()
        .find(|it| it.address == first.socket_addr())
        .unwrap();
    assert_eq!(left.failure, Some(Outcome::Timeout));

    let metrics = recorder.snapshotter().snapshot().into_vec();
    let value = |name| {
        &metrics
            .iter()
            .find(|(key, ..)| key.key().name() == name)
            .unwrap()
            .3
    };
    assert_eq!(value("redial_failovers_total"), &DebugValue::Counter(1));
    assert_eq!(value("redial_probes_total"), &DebugValue::Counter(1));
    assert_eq!(value("redial_connects_total"), &DebugValue::Counter(3));
    assert!(
        matches!(value("redial_failover_seconds"), DebugValue::Histogram(all) if (0.02..0.05).contains(&all[0].0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_failover_is_one_log_line_and_an_outage_one_a_minute() {
    let log = Log::default();
    // While only one subscriber exists, tracing takes the thread that first meets a log statement
    // to speak for all, and other tests have none.
    let _second = tracing::Dispatch::new(Log::default());
    let _logging = tracing::subscriber::set_default(log.clone());
    let world = World::new(1);
    let [first, second] = world.paths([Live, Live]);
    let client = world.warm(&[]).await;
    client.channel::<FetchRequest>(BROKER).await.unwrap();
    first.set(BlackHoled);
    client.send(BROKER, ping()).await.unwrap();
    sleep(secs(1)).await;
    let lines = std::mem::take(&mut *log.lines.lock().unwrap());
    assert!(
        matches!(&lines[..], [line] if line.starts_with("failed over from broker 1")),
        "{lines:?}"
    );

    second.set(Refusing);
    for _ in 0..20 {
        client.send(BROKER, ping()).await.unwrap_err();
    }
    assert_eq!(log.lines.lock().unwrap().len(), 10);
    let spans = log.spans.lock().unwrap();
    assert!(spans.contains(&"lookup") && spans.contains(&"attempt"));
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_falls_behind_is_told_and_slows_nothing() {
    let world = World::new(1);
    world.seeds([Refusing; 50]);
    let client = world.lazy(&[]);
    let mut events = client.events();
    let error = client.send(BROKER, ping()).await.unwrap_err();
    assert!(
        error.attempts().len() == 50 && error.to_string().ends_with("and 18 more"),
        "{error}"
    );
    assert!(matches!(events.next().await, Some(Event::Missed(_))));
    drop(client);
    sleep(ms(1)).await;
    assert_eq!(events.drain().count(), 1024);
    assert!(events.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_dial_on_the_side_that_fails_is_an_event() {
    for (behavior, expected) in [
        (Refusing, (Outcome::Refused, Stage::Tcp)),
        (Http, (Outcome::NotKafka, Stage::Handshake)),
        (BlackHoled, (Outcome::Timeout, Stage::Tcp)),
        (Mute, (Outcome::Timeout, Stage::Handshake)),
    ] {
        let world = World::new(1);
        let [used, other] = world.paths([Live, behavior]);
        let client = world.warm(&[]).await;
        let mut events = client.events();
        used.set(Frozen);
        let waited = tokio::time::timeout(secs(2), client.send(BROKER, ping()));
        waited.await.unwrap_err();
        let failure = events.drain().find_map(|event| match event {
            Event::AttemptFailed(it) if it.address == Some(other.socket_addr()) => Some(it),
            _ => None,
        });
        assert_eq!(failure.map(|it| (it.outcome, it.stage)), Some(expected));
    }
}
