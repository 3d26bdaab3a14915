//! No secret shows in anything that a client prints or logs, whether it connects or not.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use redial::Config;
use redial::producer::{Producer, Record};
use redial::security::Token;

use crate::support::*;

/// Gives every `Debug` and `Display` of a client's life, and its log.
async fn everything_printed(rig: &Rig, config: Config) -> String {
    let builder = rig.net.client(config);
    let mut printed = format!("{builder:?}");
    match builder.build() {
        Err(error) => write!(printed, "{error} {error:?}").unwrap(),
        Ok(client) => {
            let (mut events, producer) = (client.events(), Producer::new(&client));
            let connected = client.bootstrap().await;
            let attempts = connected.as_ref().err().map(|error| error.attempts());
            let delivered = producer.try_send(Record::to("orders")).unwrap().await;
            let snapshot = client.snapshot();
            write!(printed, "{client:?} {producer:?} {snapshot:?}").unwrap();
            write!(printed, "{connected:?} {attempts:?} {delivered:?}").unwrap();
            for event in events.drain() {
                write!(printed, "{event} {event:?}").unwrap();
            }
        }
    }
    printed + &logs::take()
}

/// Looks for the secret as text, and as `Debug`, hex and base64 would show its bytes.
#[track_caller]
pub fn assert_hidden(printed: &str, secret: &str) {
    let bytes = secret.as_bytes();
    let list = format!("{bytes:?}");
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let base64 = BASE64_STANDARD.encode(bytes);
    for form in [secret, list.trim_matches(['[', ']']), &hex, &base64] {
        assert!(!printed.contains(form), "{form} is in: {printed}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_credential_is_printed() {
    let rig = Rig::new();
    rig.serve(rig.server());
    rig.cluster.create_topic("orders", 1);
    Sasl::require(&rig.cluster);
    for (mechanism, secret, ending) in [
        ("PLAIN", PASSWORD, "connected to"),
        ("PLAIN", "battery-staple", "rejected"),
        ("PLAIN", "battery\0staple", "NUL"),
        ("SCRAM-SHA-512", "battery-staple", "rejected"),
        ("OAUTHBEARER", TOKEN, "connected to"),
        ("OAUTHBEARER", "battery-staple", "rejected"),
        ("OAUTHBEARER", "battery staple", "holds a space"),
    ] {
        let config = rig.tls(&[
            ("security.protocol", "SASL_SSL"),
            ("sasl.mechanism", mechanism),
            ("sasl.username", "alice"),
            ("sasl.password", secret),
            ("sasl.oauthbearer.token.file", &rig.file("token", secret)),
        ]);
        let printed = everything_printed(&rig, config).await;
        assert_says(&printed, &[ending]);
        assert_hidden(&printed, &secret[..7]);
    }
    assert_hidden(&format!("{:?}", Token::new(TOKEN)), TOKEN);
}

#[tokio::test(start_paused = true)]
async fn no_key_or_store_password_is_printed() {
    let rig = Rig::new();
    let read = |name| std::fs::read_to_string(store(name)).unwrap();
    rig.serve(rig.server().requiring(read("ca.pem")));
    rig.cluster.create_topic("orders", 1);
    let (key, encrypted) = (read("key.pem"), read("key-aes.pem"));
    for (inline, password, ending) in [
        (&*key, "", "connected to"),
        (&encrypted, "key-secret", "connected to"),
        (&encrypted, "wrong-secret", "is wrong"),
        (&key[..key.len() - 20], "", "no END line"),
        (&key.replace("\n-----END", "!\n-----END"), "", "base64"),
    ] {
        let config = rig.tls(&[
            ("ssl.truststore.password", "store-secret"),
            ("ssl.keystore.password", "store-secret"),
            ("ssl.keystore.location", &store("chain.pem")),
            ("ssl.keystore.key", inline),
            ("ssl.key.password", password),
        ]);
        let printed = everything_printed(&rig, config).await;
        assert_says(&printed, &[ending]);
        assert_hidden(&printed, "-secret");
        assert_hidden(&printed, &inline.lines().nth(2).unwrap()[..16]);
    }
}
