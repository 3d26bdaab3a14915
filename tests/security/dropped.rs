//! An address that DNS has dropped may be anyone's.

use std::time::Duration;

use redial::protocol::messages::{ApiKey, SaslAuthenticateRequest};
use redial::security::Token;
use redial::testkit::Behavior::{Frozen, Live, Refusing};
use redial::testkit::{Address, Destination};
use redial::{Client, Config};
use tokio::time::sleep;

use crate::support::*;

const BROKER: &str = "b1.kafka.test";

/// A client that has used the broker's one address, which DNS then replaces with a dead one.
async fn left_behind(rig: &Rig, config: Config, broker: Destination) -> (Client, [Address; 2]) {
    let [old] = rig.publish([broker.clone()]);
    let builder = rig.net.client(config);
    let builder = builder.token_provider(|| async { Ok(Token::new(TOKEN)) });
    let client = builder.connect().await.unwrap();
    ask(&client, 1).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    let [new] = rig.net.host(BROKER, broker, [Refusing]);
    (client, [old, new])
}

/// Asks the broker, whose new address comes up meanwhile.
async fn ask_while_it_starts(client: &Client, new: &Address) {
    let start = async {
        sleep(Duration::from_secs(3)).await;
        new.set(Live);
    };
    tokio::join!(ask(client, 1), start).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn it_gets_no_password_or_token_in_plaintext() {
    for settings in [Sasl::PLAIN, Sasl::BEARER] {
        // A lost connection is dialled again in a race, and a stuck one ahead of its lookup.
        for lose in [Address::reset_flows, Address::forget_flows] {
            let rig = Rig::new();
            Sasl::require(&rig.cluster);
            let stranger = rig.net.cluster_named("other.test", 1);
            let logins = stranger.spy::<SaslAuthenticateRequest>();
            Sasl::require(&stranger).refuse_at(&[1]);
            let broker = Destination::from(&rig.cluster.broker(1));
            let (client, [old, new]) = left_behind(&rig, rig.config(settings), broker).await;
            rig.net.dns().set("kafka.test", [new.ip()]);
            lose(&old);
            old.lead_to(&stranger.broker(1));
            ask_while_it_starts(&client, &new).await;
            assert!(stranger.requests(ApiKey::ApiVersions) > 0);
            assert_eq!(logins.calls().len(), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_gets_no_password_from_a_dial_on_the_side() {
    let rig = Rig::new();
    let sasl = Sasl::require(&rig.cluster);
    let [used, spare] = rig.net.host(BROKER, &rig.cluster.broker(1), [Live, Live]);
    let client = rig.connect(rig.config(Sasl::PLAIN)).await.unwrap();
    ask(&client, 1).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    let before = sasl.logins().len();
    rig.net.dns().set(BROKER, [used.ip()]);
    used.set(Frozen);
    let asked = tokio::time::timeout(Duration::from_secs(5), ask(&client, 1));
    asked.await.unwrap_err();
    assert!(spare.accepted() > 0);
    assert_eq!(sasl.logins().len(), before);
}

#[tokio::test(start_paused = true)]
async fn it_gets_a_password_over_tls_only_if_its_name_is_checked() {
    for (algorithm, logs_in) in [("https", true), ("", false)] {
        let rig = Rig::new();
        Sasl::require(&rig.cluster);
        let settings = [
            ("security.protocol", "SASL_SSL"),
            ("ssl.endpoint.identification.algorithm", algorithm),
        ];
        let config = with(rig.tls(Sasl::PLAIN), &settings);
        let broker = rig.listener(rig.server()).destination();
        let (client, [old, _]) = left_behind(&rig, config, broker).await;
        old.reset_flows();
        match ask(&client, 1).await {
            Ok(()) => assert!(logs_in),
            Err(error) => {
                assert!(!logs_in, "{error}");
                assert_says(error, &["DNS no longer lists it", "no password or token"]);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn its_rejection_is_not_final() {
    let rig = Rig::new();
    let sasl = Sasl::require(&rig.cluster);
    let config = with(rig.tls(Sasl::PLAIN), &[("security.protocol", "SASL_SSL")]);
    let broker = rig.listener(rig.server()).destination();
    let (client, [old, _]) = left_behind(&rig, config, broker).await;
    sasl.refuse_at(&[1]);
    old.reset_flows();
    let error = ask(&client, 1).await.unwrap_err();
    assert!(error.is_retriable(), "{error}");
    assert_says(error, &["DNS no longer lists it", "rejected SASL PLAIN"]);
}
