//! A client, its producer and its consumer, on connections that are fed arbitrary bytes.
//!
//! An input is a byte that picks the settings, and then a [`peer`]'s script.

pub mod peer;

use std::fmt::Display;
use std::time::Duration;

use redial::consumer::{Consumer, Start};
use redial::producer::{Producer, Record};
use redial::protocol::messages::api_versions_response::ApiVersion;
use redial::protocol::messages::metadata_response::MetadataResponseBroker;
use redial::protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, MetadataRequest, MetadataResponse,
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use redial::protocol::protocol::Request;
use redial::security::Token;
use redial::{Client, Config, wire};
use tokio::runtime::{Builder, Handle};
use tokio::time::{sleep, timeout};

use super::memory::{KIB, MIB, within};
use super::schema::APIS;
use peer::{NONCE, Peer};

pub const TOPIC: &str = "redial-fuzz";
const MECHANISMS: [&str; 4] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"];
/// The low bits of the first byte are an index into [`MECHANISMS`], and these are past its end.
pub const NO_LOGIN: u8 = 0b111;
/// `group.protocol=consumer` and `read_committed`.
pub const OTHER_CONSUMER: u8 = 0b1000;
/// Several times any timeout in [`config`].
const PATIENCE: Duration = Duration::from_secs(60);
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

/// Every call ends, no error can drive a terminal, memory is bounded, and no task is left behind.
pub fn check(input: &[u8]) {
    let Some((&mode, script)) = input.split_first() else {
        return;
    };
    // Without an I/O driver, no address in a reply can lead to a real socket.
    let mut runtime = Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    within(memory_bound(script), || {
        runtime.block_on(async {
            let connected = drive(client(mode, Peer::new(script))).await;
            // A script doesn't know the password, so it can't give SCRAM's signature.
            assert!(!(connected && mechanism(mode).is_some_and(|name| name.starts_with("SCRAM"))));
            sleep(PATIENCE).await;
            assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
        });
    });
}

fn memory_bound(script: &[u8]) -> usize {
    let needs_window = peer::find(script, ZSTD_MAGIC).is_some();
    2 * MIB + KIB * script.len() + if needs_window { 26 * MIB } else { 0 }
}

pub fn config(bootstrap_servers: &str, mode: u8) -> Config {
    let mut config = Config::new(bootstrap_servers).unwrap();
    for (name, value) in [
        ("request.timeout.ms", "3000"),
        ("socket.connection.setup.timeout.ms", "3000"),
        ("delivery.timeout.ms", "5000"),
        ("max.block.ms", "3000"),
        ("default.api.timeout.ms", "5000"),
        ("group.id", TOPIC),
        ("limit.decompressed.bytes", "65536"),
        // No mutant has the right checksum.
        ("check.crcs", "false"),
    ] {
        config.set(name, value).unwrap();
    }
    if mode & OTHER_CONSUMER != 0 {
        config.set("group.protocol", "consumer").unwrap();
        config.set("isolation.level", "read_committed").unwrap();
    }
    config
}

fn mechanism(mode: u8) -> Option<&'static str> {
    MECHANISMS.get(usize::from(mode & NO_LOGIN)).copied()
}

fn client(mode: u8, peer: Peer) -> Client {
    let mut config = config("kafka.test:9092", mode);
    if let Some(mechanism) = mechanism(mode) {
        config.set("security.protocol", "SASL_PLAINTEXT").unwrap();
        config.set("sasl.mechanism", mechanism).unwrap();
        config.set("sasl.username", "user").unwrap();
        config.set("sasl.password", "password").unwrap();
    }
    let token = || async { Ok(Token::new("token").expires_in(PATIENCE)) };
    let builder = Client::builder(config).seed(0).token_provider(token);
    builder
        .resolver(peer.clone())
        .connector(peer)
        .build()
        .unwrap()
}

/// What an application does. The seeds record it against a real broker.
///
/// Says whether the client ever connected.
pub async fn drive(client: Client) -> bool {
    let connected = ends("bootstrap", client.bootstrap()).await.is_some();
    if connected {
        ends("metadata", client.metadata([TOPIC])).await;
        produce(&client).await;
        consume(&client).await;
    }
    timeout(PATIENCE, client.close()).await.expect("close");
    connected
}

async fn produce(client: &Client) {
    let producer = Producer::new(client);
    if let Some(delivery) = ends("send", producer.send(Record::to(TOPIC).value("value"))).await {
        ends("delivery", delivery).await;
    }
}

async fn consume(client: &Client) {
    let mut consumer = Consumer::new(client);
    consumer.subscribe([TOPIC], Start::Beginning).unwrap();
    for _ in 0..8 {
        let Ok(outcome) = timeout(Duration::from_secs(5), consumer.recv_batch()).await else {
            break;
        };
        printable(outcome).into_iter().flatten().for_each(drop);
    }
    ends("leaving the group", consumer.close()).await;
}

async fn ends<T, E: Display>(name: &str, call: impl Future<Output = Result<T, E>>) -> Option<T> {
    let outcome = timeout(PATIENCE, call).await;
    printable(outcome.unwrap_or_else(|_| panic!("{name} does not end")))
}

fn printable<T>(outcome: Result<T, impl Display>) -> Option<T> {
    if let Err(error) = &outcome {
        let message = error.to_string();
        let is_unsafe = |c: char| c.is_control() && c != '\n';
        assert!(!message.contains(is_unsafe), "{message:?}");
    }
    outcome.ok()
}

/// Logins, and things that are not Kafka. Whole conversations come from a real broker.
pub fn seeds() -> Vec<Vec<u8>> {
    let challenge = format!("r={NONCE}more,s=c2FsdA==,i=4096");
    let seed = |mode: u8, messages: &[&str]| {
        let replies = messages.iter().flat_map(|message| authenticate(message));
        [vec![mode], greeting(), replies.collect()].concat()
    };
    vec![
        seed(0, &[""]),
        seed(1, &[&challenge, "v=c2lnbmF0dXJl"]),
        seed(2, &["e=unknown-user"]),
        seed(3, &[""]),
        seed(3, &[r#"{"status":"invalid_token"}"#]),
        seed(NO_LOGIN, &[]),
        b"\x07\x12HTTP/1.1 400 Bad Request\r\n\r\n".into(),
        b"\x07\x12\x15\x03\x03\0\x02\x02\x50".into(),
        b"\x07\x12\0\0\0\x0a\0\0\0\0\0\x23\0\0\0\0".into(),
        b"\x07\x12\x06\0\0\0\0\0\0\0".into(),
    ]
}

fn greeting() -> Vec<u8> {
    let api_keys = APIS.iter().filter(|api| api.key <= 36).map(|api| {
        ApiVersion::default()
            .with_api_key(api.key)
            .with_max_version(*api.request.versions.end())
    });
    let versions = ApiVersionsResponse::default().with_api_keys(api_keys.collect());
    let broker = MetadataResponseBroker::default().with_host("b0.test".into());
    let metadata = MetadataResponse::default().with_brokers(vec![broker.with_port(9092)]);
    [
        reply::<ApiVersionsRequest>(&versions, 3),
        reply::<SaslHandshakeRequest>(&Default::default(), 1),
        reply::<MetadataRequest>(&metadata, 13),
    ]
    .concat()
}

fn authenticate(message: &str) -> Vec<u8> {
    let response = SaslAuthenticateResponse::default()
        .with_auth_bytes(message.to_owned().into())
        .with_session_lifetime_ms(2000);
    reply::<SaslAuthenticateRequest>(&response, 2)
}

fn reply<R: Request>(response: &R::Response, version: i16) -> Vec<u8> {
    peer::reply(
        R::KEY,
        &wire::encode_response::<R>(response, version, 0).unwrap(),
    )
}
