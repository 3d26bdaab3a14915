//! Sessions that expire. The fake brokers hang up on a request that comes too late, as Kafka does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use redial::diagnostics::{Event, Events};
use redial::producer::{Producer, Record};
use redial::protocol::messages::{
    ApiKey, InitProducerIdRequest, ProduceRequest, SaslHandshakeRequest,
};
use redial::security::Token;
use redial::testkit::Behavior::{Frozen, Live};
use redial::testkit::{Action, Call, Network};
use redial::{Client, NO_TOPICS, Target};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

const SESSION: Duration = Duration::from_secs(10);

#[track_caller]
fn assert_uneventful(events: &mut Events) {
    for event in events.drain() {
        let is_routine = matches!(event, Event::Connected { .. } | Event::Resolved { .. });
        assert!(is_routine, "{event}");
    }
}

async fn keep_asking(client: &Client, time: Duration) {
    let end = Instant::now() + time;
    while Instant::now() < end {
        let began = Instant::now();
        ask(client, 1).await.unwrap();
        assert!(began.elapsed() < Duration::from_millis(20));
        sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_producer_crosses_sessions_with_no_request_failed_or_repeated() {
    for (seed, acks) in [(1, "all"), (2, "1"), (3, "0")] {
        let rig = Rig::on(Network::seeded(seed), 1);
        let sasl = Sasl::require(&rig.cluster).lasting(SESSION);
        rig.cluster.create_topic("orders", 1);
        // Slow replies keep requests in flight at each renewal.
        let slowly = Duration::from_millis(40);
        (rig.cluster).intercept(move |_: &Call<ProduceRequest>| Action::DelayReply(slowly));
        let config = with(rig.config(Sasl::PLAIN), &[("acks", acks)]);
        let client = rig.connect(config).await.unwrap();
        let (producer, mut events) = (Producer::new(&client), client.events());

        let values: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
        let mut deliveries = Vec::new();
        for value in &values {
            deliveries.push(
                producer
                    .try_send(Record::to("orders").value(value))
                    .unwrap(),
            );
            sleep(Duration::from_millis(41)).await;
        }
        for delivery in deliveries {
            delivery.await.unwrap();
        }
        sleep(Duration::from_secs(1)).await;

        assert_eq!(rig.cluster.values("orders", 0), values, "acks={acks}");
        assert!(rig.cluster.requests(ApiKey::Produce) <= values.len());
        // Up to two connections, each renewed some six times.
        assert!((6..=14).contains(&sasl.logins().len()));
        assert_eq!(sasl.hang_ups(), 0);
        assert_uneventful(&mut events);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_client_stops_logging_in_and_starts_again_on_demand() {
    let rig = Rig::new();
    let sasl = Sasl::require(&rig.cluster).lasting(SESSION);
    let client = rig.connect(rig.config(Sasl::PLAIN)).await.unwrap();
    sleep(3 * SESSION).await;
    let logins = sasl.logins().len();
    sleep(100 * SESSION).await;
    assert_eq!(sasl.logins().len(), logins);
    ask(&client, 1).await.unwrap();
    assert_eq!(sasl.hang_ups(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_refused_renewal_is_tried_again_while_the_old_session_serves() {
    let rig = Rig::new();
    let sasl = Sasl::require(&rig.cluster).lasting(SESSION);
    let client = rig.connect(rig.config(Sasl::PLAIN)).await.unwrap();
    ask(&client, 1).await.unwrap();
    let logins = sasl.logins().len();

    sasl.refuse_at(&[1]);
    keep_asking(&client, SESSION * 3 / 4).await;
    assert!(sasl.logins().len() > logins);
    sasl.refuse_at(&[]);
    keep_asking(&client, SESSION).await;
    assert_eq!(sasl.hang_ups(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_session_as_long_as_its_token_is_renewed_with_a_new_one() {
    let rig = Rig::new();
    let sasl = Sasl::require(&rig.cluster).lasting(SESSION);
    let issued = Arc::new(AtomicUsize::new(0));
    let counted = issued.clone();
    let provider = move || {
        let value = format!("{TOKEN}-{}", counted.fetch_add(1, Relaxed));
        async move { Ok(Token::new(value).expires_in(SESSION)) }
    };
    let builder = rig.net.client(rig.config(Sasl::BEARER));
    let client = builder.token_provider(provider).connect().await.unwrap();
    let mut events = client.events();

    keep_asking(&client, SESSION * 4 / 5).await;
    assert_eq!(issued.load(Relaxed), 2);
    keep_asking(&client, 3 * SESSION).await;
    assert_eq!(sasl.hang_ups(), 0);
    assert_uneventful(&mut events);
}

#[tokio::test(start_paused = true)]
async fn a_hung_token_provider_holds_up_no_login_and_ends_with_the_client() {
    for is_closed in [true, false] {
        let rig = Rig::new();
        let sasl = Sasl::require(&rig.cluster).lasting(SESSION);
        let (calls, running) = (AtomicUsize::new(0), Arc::new(()));
        let watched = Arc::downgrade(&running);
        let provider = move || {
            let (is_first, running) = (calls.fetch_add(1, Relaxed) == 0, watched.upgrade());
            async move {
                let _running = running;
                if !is_first {
                    std::future::pending::<()>().await;
                }
                Ok(Token::new(TOKEN).expires_in(5 * SESSION))
            }
        };
        let builder = rig.net.client(rig.config(Sasl::BEARER));
        let client = builder.token_provider(provider).connect().await.unwrap();
        let mut events = client.events();

        keep_asking(&client, SESSION * 9 / 2).await;
        assert_eq!(sasl.hang_ups(), 0);
        assert_uneventful(&mut events);
        assert_eq!(Arc::strong_count(&running), 2);
        if is_closed {
            client.close().await;
        } else {
            drop(client);
        }
        sleep(Duration::from_millis(1)).await;
        assert_eq!(Arc::strong_count(&running), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_login_is_waited_for_and_not_repeated() {
    let rig = Rig::new();
    let sasl = Sasl::require(&rig.cluster).lasting(SESSION);
    let config = with(
        rig.config(Sasl::PLAIN),
        &[("bootstrap.servers", "b1.kafka.test:9092")],
    );
    let client = rig.connect(config).await.unwrap();
    ask(&client, 1).await.unwrap();
    let (before, mut events) = (sasl.logins().len(), client.events());
    let slow = |_: &Call<SaslHandshakeRequest>| Action::Delay(Duration::from_secs(2));
    let handshakes = rig.cluster.requests(ApiKey::SaslHandshake);
    rig.cluster.intercept(slow);
    keep_asking(&client, SESSION).await;
    assert_eq!(sasl.logins().len(), 2 * before);
    assert_eq!(rig.cluster.requests(ApiKey::SaslHandshake), 2 * handshakes);
    assert_uneventful(&mut events);
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_hangs_during_a_renewal_is_left_as_at_any_other_time() {
    let mut waits = Vec::new();
    for moment in (6300..7600).step_by(100) {
        let rig = Rig::new();
        Sasl::require(&rig.cluster).lasting(SESSION);
        let [used, _] = rig
            .net
            .host("b1.kafka.test", &rig.cluster.broker(1), [Live, Live]);
        let client = rig.connect(rig.config(Sasl::PLAIN)).await.unwrap();
        let write = || client.send(Target::Broker(1), ProduceRequest::default().with_acks(1));
        write().await.unwrap();
        sleep(Duration::from_millis(moment)).await;
        used.set(Frozen);
        let began = Instant::now();
        assert!(write().await.err().is_none_or(|error| error.failed_over()));
        write().await.unwrap();
        waits.push(began.elapsed().as_millis());
    }
    // A hang in the midst of the new login first gets the second that a slow login may take.
    waits.sort();
    assert!(
        waits.pop() < Some(1200) && waits.pop() < Some(700),
        "{waits:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_waits_for_a_renewal_that_comes_after_the_sessions_end() {
    let rig = Rig::new();
    let sasl = Sasl::require(&rig.cluster).lasting(SESSION);
    let client = rig.connect(rig.config(Sasl::PLAIN)).await.unwrap();
    let write = || client.send(Target::Broker(1), ProduceRequest::default().with_acks(1));
    write().await.unwrap();
    let slow = |_: &Call<SaslHandshakeRequest>| Action::Delay(SESSION / 2);
    rig.cluster.intercept(slow);
    sleep(SESSION + Duration::from_millis(100)).await;
    let began = Instant::now();
    write().await.unwrap();
    assert!(began.elapsed() < SESSION / 4, "{:?}", began.elapsed());
    assert_eq!(sasl.hang_ups(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_probe_byte_does_not_count_as_the_start_of_a_write_that_a_throttle_holds() {
    let rig = Rig::new();
    let sasl = Sasl::require(&rig.cluster).lasting(SESSION);
    let client = rig.connect(rig.config(Sasl::PLAIN)).await.unwrap();
    let write = || client.send(Target::Broker(1), ProduceRequest::default().with_acks(1));
    let late = Action::DelayReply(Duration::from_millis(400));
    rig.cluster.intercept_next::<ProduceRequest>(late);
    rig.cluster.broker(1).throttle(ApiKey::Produce, SESSION);
    write().await.unwrap();
    assert!(client.snapshot().probes > 0);
    write().await.unwrap();
    assert_eq!(sasl.hang_ups(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_throttle_that_outlasts_the_session_brings_no_earlier_login() {
    let rig = Rig::new();
    let sasl = Sasl::require(&rig.cluster).lasting(SESSION);
    let client = rig.connect(rig.config(Sasl::PLAIN)).await.unwrap();
    rig.cluster.broker(1).throttle(ApiKey::Produce, 2 * SESSION);
    let began = Instant::now();
    for _ in 0..5 {
        let write = ProduceRequest::default().with_acks(1);
        client.send(Target::Broker(1), write).await.unwrap();
    }
    assert!(began.elapsed() > 2 * SESSION, "{:?}", began.elapsed());
    assert_eq!(sasl.hang_ups(), 0);
}

#[tokio::test(start_paused = true)]
async fn metadata_comes_though_its_connection_has_hung_while_it_made_way_for_a_renewal() {
    let rig = Rig::on(Network::memory(), 2);
    Sasl::require(&rig.cluster).lasting(SESSION);
    let first = [("bootstrap.servers", "b1.kafka.test:9092")];
    let client = rig
        .connect(with(rig.config(Sasl::PLAIN), &first))
        .await
        .unwrap();
    client.refresh_metadata(NO_TOPICS).await.unwrap();
    rig.cluster.broker(1).stall();
    let hung = client.send(Target::Any, InitProducerIdRequest::default());
    let asking = async {
        sleep(SESSION).await;
        timeout(SESSION / 5, client.refresh_metadata(NO_TOPICS)).await
    };
    tokio::join!(hung, asking).1.unwrap().unwrap();
}
