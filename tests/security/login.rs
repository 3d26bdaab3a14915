//! SASL inside the dial race.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use redial::diagnostics::Outcome;
use redial::producer::{Producer, Record};
use redial::protocol::ResponseError;
use redial::protocol::messages::{
    MetadataRequest, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use redial::security::Token;
use redial::testkit::Behavior::{BlackHoled, Live, Refusing, Slow};
use redial::testkit::{Action, Call, Network};
use redial::{Config, ErrorKind};
use tokio::time::{Instant, sleep};

use crate::support::*;

fn wrong_password(rig: &Rig) -> Config {
    with(rig.config(Sasl::PLAIN), &[("sasl.password", "wrong")])
}

#[tokio::test(start_paused = true)]
async fn only_the_winner_of_a_race_logs_in() {
    let rig = Rig::new();
    let sasl = Sasl::require(&rig.cluster);
    let slow = |ms| Slow(Duration::from_millis(ms));
    let behaviors = [slow(210), slow(110), slow(10)];
    let addresses = (rig.net).host("kafka.test", &rig.cluster.broker(1), behaviors);
    rig.connect(rig.config(Sasl::PLAIN)).await.unwrap();
    assert!(addresses[1].dials() > 0);
    assert_eq!((sasl.logins().len(), sasl.hang_ups()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_password_is_tried_once_and_outranks_dead_addresses() {
    let rig = Rig::new();
    let sasl = Sasl::require(&rig.cluster);
    let behaviors = [Refusing, BlackHoled, Live, Live];
    let [.., spare] = (rig.net).host("kafka.test", &rig.cluster.broker(1), behaviors);

    let began = Instant::now();
    let error = rig.failure(wrong_password(&rig)).await;
    assert!(began.elapsed() < Duration::from_millis(150));
    assert_eq!(error.kind(), ErrorKind::Auth);
    assert!(!error.is_retriable());
    assert_says(&error, &["rejected SASL PLAIN: wrong user or password"]);
    assert_eq!(error.attempts().last().unwrap().outcome, Outcome::Auth);
    assert_eq!((sasl.logins().len(), spare.dials()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_lazy_client_tries_a_wrong_password_once_per_call_and_at_one_address() {
    let rig = Rig::on(Network::memory(), 3);
    let sasl = Sasl::require(&rig.cluster);
    let client = rig.net.client(wrong_password(&rig)).build().unwrap();
    for calls in 1..=3 {
        let began = Instant::now();
        let error = client.metadata(["orders"]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Auth);
        assert!(began.elapsed() < Duration::from_millis(100));
        sleep(Duration::from_secs(600)).await;
        assert_eq!(sasl.logins().len(), calls);
    }
    assert!(sasl.logins().iter().all(|login| login.broker == 1));
}

#[tokio::test(start_paused = true)]
async fn a_producer_reports_a_wrong_password_at_once() {
    let rig = Rig::on(Network::memory(), 3);
    let sasl = Sasl::require(&rig.cluster);
    let producer = Producer::new(&rig.net.client(wrong_password(&rig)).build().unwrap());
    let began = Instant::now();
    let delivery = producer.send(Record::to("orders").value("v")).await;
    assert_says(delivery.unwrap().await.unwrap_err(), &["wrong user"]);
    assert!(began.elapsed() < Duration::from_millis(100));
    sleep(Duration::from_secs(600)).await;
    assert_eq!(sasl.logins().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_login_that_hangs_or_is_cut_resumes_the_race() {
    for action in [Action::Hang, Action::Close] {
        let rig = Rig::new();
        (rig.cluster).intercept_next::<SaslAuthenticateRequest>(action);
        Sasl::require(&rig.cluster);
        let [_, second] = (rig.net).host("kafka.test", &rig.cluster.broker(1), [Live, Live]);
        let began = Instant::now();
        rig.connect(rig.config(Sasl::PLAIN)).await.unwrap();
        assert!(began.elapsed() < Duration::from_millis(1100));
        assert_eq!(second.open_connections(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn one_brokers_refusal_does_not_fail_metadata_from_another() {
    let rig = Rig::on(Network::memory(), 2);
    let sasl = Sasl::require(&rig.cluster);
    rig.cluster.create_topic("orders", 1);
    let client = rig.connect(rig.config(Sasl::PLAIN)).await.unwrap();

    sasl.refuse_at(&[2]);
    let slowly = Action::DelayReply(Duration::from_millis(200));
    rig.cluster.intercept_next::<MetadataRequest>(slowly);
    let (metadata, refused) = tokio::join!(client.metadata(["orders"]), ask(&client, 2));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Auth);
    assert!(metadata.unwrap().partition("orders", 0).is_some());
    client.refresh_metadata(["orders"]).await.unwrap();
    ask(&client, 1).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn one_brokers_refusal_does_not_make_a_timeout_at_another_final() {
    for seed in 0..8 {
        let rig = Rig::on(Network::seeded(seed), 2);
        let sasl = Sasl::require(&rig.cluster);
        let client = rig.connect(rig.config(Sasl::PLAIN)).await.unwrap();

        sasl.refuse_at(&[2]);
        ask(&client, 2).await.unwrap_err();
        (rig.cluster).intercept(|_: &Call<MetadataRequest>| Action::Hang);
        let error = client.metadata(["orders"]).await.unwrap_err();
        assert!(error.is_retriable(), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_mismatch_of_sasl_names_its_setting() {
    let rig = Rig::new();
    let refuse = |error: ResponseError| {
        let reply = SaslHandshakeResponse::default()
            .with_error_code(error.code())
            .with_mechanisms(vec!["GSSAPI".into(), "SCRAM-SHA-512".into()]);
        (rig.cluster).intercept_next::<SaslHandshakeRequest>(Action::Reply(reply));
    };
    refuse(ResponseError::IllegalSaslState);
    refuse(ResponseError::UnsupportedSaslMechanism);
    let sasl = Sasl::require(&rig.cluster);
    for (settings, expected) in [
        (Sasl::PLAIN, "does not use SASL: check security.protocol"),
        (Sasl::PLAIN, "[GSSAPI, SCRAM-SHA-512]; check sasl.mechanism"),
        (&[], "probably expects SASL: check security.protocol"),
    ] {
        let error = rig.failure(rig.config(settings)).await;
        assert_eq!(outcomes(error.attempts()), [Outcome::Auth]);
        assert_says(error, &[expected]);
    }
    assert!(sasl.logins().is_empty());
}

#[test]
#[cfg(not(feature = "kerberos"))]
fn a_build_without_kerberos_names_the_feature() {
    let settings = [
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", "GSSAPI"),
    ];
    let error = redial::Client::new(Rig::new().config(&settings)).unwrap_err();
    assert_says(error, &["sasl.mechanism=GSSAPI", "--features kerberos"]);
}

#[tokio::test(start_paused = true)]
async fn a_scram_server_has_to_prove_itself_at_a_fair_price() {
    for (iterations, last_word, expected) in [
        (4096, "v=AAAA", "its signature is wrong"),
        (4096, "", "has no valid signature"),
        (1, "", "asks for 1 SCRAM iterations"),
        (u32::MAX, "", "only 4096 to 100000 are accepted"),
    ] {
        let rig = Rig::new();
        (rig.cluster).intercept(move |call: &Call<SaslAuthenticateRequest>| {
            let message = str::from_utf8(&call.request.auth_bytes).unwrap();
            let reply = match message.strip_prefix("n,,n=alice,") {
                Some(nonce) => format!("{nonce}more,s=c2FsdA==,i={iterations}"),
                None => last_word.to_owned(),
            };
            Action::Reply(SaslAuthenticateResponse::default().with_auth_bytes(reply.into()))
        });
        (rig.cluster).intercept::<SaslHandshakeRequest>(|_| Action::Reply(Default::default()));
        let config = with(
            rig.config(Sasl::PLAIN),
            &[("sasl.mechanism", "SCRAM-SHA-256")],
        );
        let error = rig.failure(config).await;
        assert_eq!(error.kind(), ErrorKind::Auth);
        assert_says(error, &[expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_token_is_replaced_at_the_next_login() {
    let rig = Rig::new();
    Sasl::require(&rig.cluster);
    let calls = AtomicUsize::new(0);
    let provider = move || {
        let value = ["revoked", TOKEN][calls.fetch_add(1, Relaxed)];
        async move { Ok(Token::new(value).expires_in(Duration::from_secs(3600))) }
    };
    let builder = rig.net.client(rig.config(Sasl::BEARER));
    let client = builder.token_provider(provider).build().unwrap();
    let error = client.bootstrap().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Auth);
    assert_says(error, &["OAUTHBEARER: cannot verify [token]"]);
    client.bootstrap().await.unwrap();
    dial_again(&client).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_token_provider_that_fails_is_quoted_and_asked_again() {
    let rig = Rig::new();
    Sasl::require(&rig.cluster);
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let provider = move || {
        let is_up = counted.fetch_add(1, Relaxed) >= 3;
        async move { Ok(is_up.then(|| Token::new(TOKEN)).ok_or("HTTP 503")?) }
    };
    let builder = rig.net.client(rig.config(Sasl::BEARER));
    let client = builder.token_provider(provider).build().unwrap();
    let error = client.bootstrap().await.unwrap_err();
    assert!(error.is_retriable());
    assert_says(error, &["the token provider failed: HTTP 503"]);
    client.metadata(["orders"]).await.unwrap();
    assert_eq!(calls.load(Relaxed), 4);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_password_is_not_tried_at_address_after_address_beside_a_hung_one() {
    let rig = Rig::new();
    let sasl = Sasl::require(&rig.cluster);
    let [used, ..] = (rig.net).host("b1.kafka.test", &rig.cluster.broker(1), [Live; 4]);
    let client = rig.connect(rig.config(Sasl::PLAIN)).await.unwrap();
    ask(&client, 1).await.unwrap();

    let before = sasl.logins().len();
    sasl.refuse_at(&[1]);
    used.set(redial::testkit::Behavior::Frozen);
    let asked = tokio::time::timeout(Duration::from_secs(20), ask(&client, 1));
    asked.await.unwrap_err();
    assert_eq!(sasl.logins().len(), before + 1);
}

#[tokio::test(start_paused = true)]
async fn a_token_provider_that_panics_fails_one_login_and_is_not_quoted() {
    for panics_when_polled in [false, true] {
        let rig = Rig::new();
        Sasl::require(&rig.cluster);
        let calls = AtomicUsize::new(0);
        let provider = move || {
            let is_first = calls.fetch_add(1, Relaxed) == 0;
            assert!(!is_first || panics_when_polled, "s3cret");
            async move {
                assert!(!is_first, "s3cret");
                Ok(Token::new(TOKEN))
            }
        };
        let builder = rig.net.client(rig.config(Sasl::BEARER));
        let client = builder.token_provider(provider).build().unwrap();
        let mut events = client.events();
        client.metadata(["orders"]).await.unwrap();
        let news: String = events.drain().map(|event| event.to_string()).collect();
        assert_says(&news, &["the token provider failed: it panicked"]);
        assert!(!news.contains("s3cret"), "{news}");
    }
}

#[tokio::test(start_paused = true)]
async fn msks_limit_on_logins_is_waited_out_with_the_same_token() {
    let rig = Rig::new();
    rig.cluster.create_topic("orders", 1);
    let refusals = Arc::new(AtomicUsize::new(0));
    let counted = refusals.clone();
    let limit = (rig.cluster).intercept(move |_: &Call<SaslAuthenticateRequest>| {
        counted.fetch_add(1, Relaxed);
        let reply = SaslAuthenticateResponse::default()
            .with_error_code(ResponseError::SaslAuthenticationFailed.code())
            .with_error_message(Some("[0a1b]: Too many connects".into()));
        Action::Reply(reply)
    });
    Sasl::require(&rig.cluster);
    let tokens = parking_lot::Mutex::new(Some(TOKEN));
    let provider = move || {
        let token = tokens.lock().take().map(Token::new);
        async move {
            Ok(token
                .ok_or("asked twice")?
                .expires_in(Duration::from_secs(900)))
        }
    };
    let builder = rig.net.client(rig.config(Sasl::BEARER));
    let client = builder.token_provider(provider).build().unwrap();
    let producer = Producer::new(&client);
    let delivery = producer.send(Record::to("orders").value("v")).await;
    sleep(Duration::from_secs(5)).await;
    limit.remove();
    let error = client.last_error();
    delivery.unwrap().await.unwrap();
    assert_says(error.unwrap(), &["Too many connects"]);
    assert!((5..=12).contains(&refusals.load(Relaxed)), "{refusals:?}");
}

#[tokio::test(start_paused = true)]
async fn connecting_waits_out_a_limit_on_logins_but_not_for_ever() {
    let rig = Rig::new();
    let refusal = SaslAuthenticateResponse::default()
        .with_error_code(ResponseError::SaslAuthenticationFailed.code())
        .with_error_message(Some("Too many connects".into()));
    let limit = (rig.cluster)
        .intercept(move |_: &Call<SaslAuthenticateRequest>| Action::Reply(refusal.clone()));
    let sasl = Sasl::require(&rig.cluster);
    let config = with(rig.config(Sasl::PLAIN), &[("request.timeout.ms", "5000")]);
    assert_says(rig.failure(config.clone()).await, &["Too many connects"]);
    assert!((5..=12).contains(&sasl.logins().len()));
    let lift = async {
        sleep(Duration::from_secs(3)).await;
        limit.remove();
    };
    tokio::join!(rig.connect(config), lift).0.unwrap();
}
