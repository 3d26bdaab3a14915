//! Admin requests, without the JVM that each of Kafka's own tools costs.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use pbkdf2::pbkdf2_hmac_array;
use redial::admin::{Admin, AdminErrorKind, NewTopic};
use redial::protocol::ResponseError;
use redial::protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use redial::protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use redial::protocol::messages::create_topics_request::CreatableTopic;
use redial::protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use redial::protocol::messages::{
    AlterClientQuotasRequest, AlterUserScramCredentialsRequest, CreateTopicsRequest,
    DeleteTopicsRequest, DescribeUserScramCredentialsRequest, FetchRequest, FindCoordinatorRequest,
    MetadataRequest, MetadataResponse, RequestHeader, ResponseHeader, TopicName,
};
use redial::protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use redial::{Client, Config};
use sha2::{Sha256, Sha512};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const TIMEOUT: Duration = Duration::from_secs(30);
const SCRAM_ITERATIONS: u32 = 4096;

/// One request on a connection of its own. `None` if the broker did not answer.
async fn call<R: Request>(broker: SocketAddr, version: i16, request: R) -> Option<R::Response> {
    let mut frame = BytesMut::new();
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_client_id(Some(text("harness")))
        .encode(&mut frame, R::header_version(version))
        .unwrap();
    request.encode(&mut frame, version).unwrap();
    let exchange = async {
        let mut socket = TcpStream::connect(broker).await?;
        socket.write_u32(frame.len() as u32).await?;
        socket.write_all(&frame).await?;
        let mut reply = vec![0; socket.read_u32().await? as usize];
        socket.read_exact(&mut reply).await?;
        std::io::Result::Ok(Bytes::from(reply))
    };
    let mut reply = tokio::time::timeout(TIMEOUT, exchange).await.ok()?.ok()?;
    ResponseHeader::decode(&mut reply, R::Response::header_version(version)).unwrap();
    Some(R::Response::decode(&mut reply, version).unwrap())
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// Whether `code` means success. An error that waiting will not cure is a panic.
fn succeeded(code: i16, message: &Option<StrBytes>) -> bool {
    let Some(error) = ResponseError::try_from_code(code) else {
        return true;
    };
    assert!(error.is_retriable(), "{error}: {message:?}");
    false
}

/// This broker's view of every broker and topic.
pub async fn metadata(broker: SocketAddr) -> Option<MetadataResponse> {
    call(broker, 7, MetadataRequest::default().with_topics(None)).await
}

pub(super) async fn coordinator(broker: SocketAddr, group: &str) -> Option<i32> {
    let request = FindCoordinatorRequest::default().with_key(text(group));
    let reply = call(broker, 2, request).await?;
    (reply.error_code == 0).then_some(reply.node_id.0)
}

/// The codec of each batch in partition 0, by its number in a batch's attributes.
pub(super) async fn stored_codecs(leader: SocketAddr, topic: &str) -> Option<Vec<u8>> {
    let partition = FetchPartition::default().with_partition_max_bytes(i32::MAX);
    let topic = FetchTopic::default()
        .with_topic(TopicName(text(topic)))
        .with_partitions(vec![partition]);
    let reply = call(leader, 11, FetchRequest::default().with_topics(vec![topic])).await?;
    let mut log = &reply.responses[0].partitions[0].records.as_ref()?[..];
    let mut codecs = Vec::new();
    while !log.is_empty() {
        codecs.push(log[22] & 0b111);
        log = &log[12 + (&log[8..]).get_u32() as usize..];
    }
    Some(codecs)
}

pub(super) async fn create_topic(
    controller: SocketAddr,
    name: &str,
    partitions: i32,
    configs: &[(&str, &str)],
) -> Option<()> {
    let topic = NewTopic::new(name).partitions(partitions);
    let topic = configs
        .iter()
        .fold(topic, |topic, it| topic.config(it.0, it.1));
    let client = Client::connect(Config::new(&controller.to_string()).unwrap())
        .await
        .ok()?;
    match Admin::new(&client)
        .create_topics([topic])
        .await
        .remove(name)?
    {
        Err(error) if error.kind() == AdminErrorKind::Unavailable => None,
        // An earlier try may have gone through without its answer.
        Err(error) if error.kind() != AdminErrorKind::AlreadyExists => panic!("{error}"),
        _ => Some(()),
    }
}

/// Gives `Some` once the name is free. Under ZooKeeper that is a while after the first answer.
pub(super) async fn delete_topic(controller: SocketAddr, name: &str) -> Option<()> {
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![TopicName(text(name))])
        .with_timeout_ms(TIMEOUT.as_millis() as i32);
    let result = &call(controller, 5, request).await?.responses[0];
    succeeded(result.error_code, &result.error_message);

    let topic = CreatableTopic::default()
        .with_name(TopicName(text(name)))
        .with_num_partitions(1)
        .with_replication_factor(-1);
    let trial = CreateTopicsRequest::default()
        .with_topics(vec![topic])
        .with_validate_only(true);
    (call(controller, 5, trial).await?.topics[0].error_code == 0).then_some(())
}

pub(super) async fn set_quotas(
    broker: SocketAddr,
    client_id: &str,
    quotas: &[(&str, f64)],
) -> Option<()> {
    let client = EntityData::default()
        .with_entity_type(text("client-id"))
        .with_entity_name(Some(text(client_id)));
    let rates = quotas
        .iter()
        .map(|(key, value)| OpData::default().with_key(text(key)).with_value(*value));
    let entry = EntryData::default()
        .with_entity(vec![client])
        .with_ops(rates.collect());
    let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
    let result = &call(broker, 1, request).await?.entries[0];
    succeeded(result.error_code, &result.error_message).then_some(())
}

pub(super) async fn add_scram_user(
    controller: SocketAddr,
    name: &str,
    password: &str,
) -> Option<()> {
    let (password, salt) = (password.as_bytes(), b"a salt for tests");
    let sha256 = pbkdf2_hmac_array::<Sha256, 32>(password, salt, SCRAM_ITERATIONS);
    let sha512 = pbkdf2_hmac_array::<Sha512, 64>(password, salt, SCRAM_ITERATIONS);
    for (mechanism, salted) in [(1, &sha256[..]), (2, &sha512[..])] {
        let credential = ScramCredentialUpsertion::default()
            .with_name(text(name))
            .with_mechanism(mechanism)
            .with_iterations(SCRAM_ITERATIONS as i32)
            .with_salt(Bytes::from_static(salt))
            .with_salted_password(Bytes::copy_from_slice(salted));
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential]);
        let result = &call(controller, 0, request).await?.results[0];
        succeeded(result.error_code, &result.error_message).then_some(())?;
    }
    Some(())
}

pub(super) async fn count_scram_credentials(broker: SocketAddr) -> Option<usize> {
    let request = DescribeUserScramCredentialsRequest::default().with_users(None);
    let users = call(broker, 0, request).await?.results;
    Some(users.iter().map(|user| user.credential_infos.len()).sum())
}
