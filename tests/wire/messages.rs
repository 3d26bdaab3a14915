//! What the message decoder accepts, and what it says when it refuses.

use bytes::Bytes;
use redial::config::Limits;
use redial::protocol::messages::metadata_response::{
    MetadataResponsePartition, MetadataResponseTopic,
};
use redial::protocol::messages::{
    ApiKey, BrokerId, HeartbeatRequest, HeartbeatResponse, MetadataRequest, MetadataResponse,
};
use redial::protocol::protocol::StrBytes;
use redial::wire::{self, AnyResponse, DecodeError, group};

use crate::fuzz::memory::{MIB, peak};

/// Reads a response from what follows its correlation id.
fn decode(api: ApiKey, version: i16, rest: &[u8]) -> Result<AnyResponse, DecodeError> {
    let frame = [&[0; 4], rest].concat();
    AnyResponse::decode(frame.into(), api as i16, version, &Limits::default())
}

fn decode_metadata(frame: Bytes, version: i16, budget: usize) -> Result<(), DecodeError> {
    let mut limits = Limits::default();
    limits.decoded_bytes = budget;
    wire::decode_response::<MetadataRequest>(frame, version, &limits).map(drop)
}

fn metadata(partitions: usize) -> Bytes {
    let replicas = vec![BrokerId(1), BrokerId(2), BrokerId(3)];
    let partition = MetadataResponsePartition::default()
        .with_replica_nodes(replicas.clone())
        .with_isr_nodes(replicas);
    let topic = MetadataResponseTopic::default().with_partitions(vec![partition; partitions]);
    let response = MetadataResponse::default().with_topics(vec![topic]);
    let frame = wire::encode_response::<MetadataRequest>(&response, 12, 0).unwrap();
    frame.freeze().slice(4..)
}

#[test]
fn an_error_names_the_message_the_place_and_the_cause() {
    let cases: [(_, _, &[u8], _); 8] = [
        (
            ApiKey::Heartbeat,
            0,
            &[0],
            "HeartbeatResponse v0 is malformed at byte 0: it ends in",
        ),
        (
            ApiKey::Heartbeat,
            99,
            &[0],
            "HeartbeatResponse v99 is not supported",
        ),
        (
            ApiKey::Metadata,
            0,
            b"\xff\xff\xff\xfe",
            "at byte 4: a length is negative",
        ),
        (
            ApiKey::Heartbeat,
            4,
            b"\xff\xff\xff\xff\x7f",
            "a varint exceeds 32 bits",
        ),
        (
            ApiKey::Heartbeat,
            4,
            b"\x80\x80\x80\x80\x80\0",
            "a varint exceeds 32 bits",
        ),
        (
            ApiKey::Heartbeat,
            4,
            b"\x01\x80\x80\x80\x80\x08\0",
            "a tag exceeds 31 bits",
        ),
        (
            ApiKey::ApiVersions,
            3,
            b"\0\0\x01\0\0\0\0\x01\x03\x02\0\0",
            "not the size that it",
        ),
        (
            ApiKey::SaslHandshake,
            0,
            b"\0\0\0\0\0\x01\0\x01\xff",
            "at byte 9: invalid utf-8",
        ),
    ];
    for (api, version, rest, expected) in cases {
        let error = decode(api, version, rest).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn an_unknown_api_is_an_error() {
    let limits = Limits::default();
    let response = AnyResponse::decode(Bytes::new(), 999, 0, &limits);
    assert_eq!(response.unwrap_err(), DecodeError::UnknownApi(999));
    let request = Bytes::from_static(&[3, 231, 0, 0, 0, 0, 0, 0, 0, 0]);
    let header = wire::decode_request_header(request, &limits);
    assert_eq!(header, Err(DecodeError::UnknownApi(999)));
    assert_eq!(wire::supported_versions(999), None);
}

#[test]
fn unknown_tags_and_trailing_bytes_pass() {
    let header_tags = b"\x01\x05\x02hi";
    let body = b"\0\0\0\0\0\x1b\x01\xe8\x07\x03new and more";
    let any = decode(ApiKey::Heartbeat, 4, &[&header_tags[..], body].concat()).unwrap();
    let expected = HeartbeatResponse::default()
        .with_error_code(27)
        .with_unknown_tagged_field(1000, Bytes::from("new"));
    assert_eq!(any.downcast_ref(), Some(&expected));
    assert_eq!(format!("{any:?}"), format!("{expected:?}"));
}

#[test]
fn the_frame_limit_is_exact() {
    let frame = metadata(3);
    let mut limits = Limits::default();
    limits.frame_bytes = frame.len();
    wire::decode_response::<MetadataRequest>(frame.clone(), 12, &limits).unwrap();
    limits.frame_bytes -= 1;
    let error = wire::decode_response::<MetadataRequest>(frame, 12, &limits).unwrap_err();
    assert!(error.to_string().contains("limit.frame.bytes"), "{error}");
}

#[test]
fn the_decoded_limit_follows_real_memory() {
    let frame = metadata(10_000);
    let passes = |budget| decode_metadata(frame.clone(), 12, budget).is_ok();
    let (passed, used) = peak(|| passes(2 * MIB));
    assert!(passed);
    assert!(!passes(used));
    assert!(passes(used + used / 3));
}

/// A reply with a topic for each slice, and in it a partition with each number of replicas.
fn replicated(topics: &[&[usize]], version: i16) -> Vec<u8> {
    let partition = |&replicas: &usize| {
        MetadataResponsePartition::default().with_replica_nodes(vec![BrokerId(1); replicas])
    };
    let topic = |replicas: &&[usize]| {
        MetadataResponseTopic::default().with_partitions(replicas.iter().map(partition).collect())
    };
    let response = MetadataResponse::default().with_topics(topics.iter().map(topic).collect());
    wire::encode_response::<MetadataRequest>(&response, version, 0).unwrap()[4..].to_vec()
}

#[test]
fn structs_cost_the_same_whether_or_not_they_repeat() {
    let cost = |topics: &[&[usize]]| {
        let frame = Bytes::from(replicated(topics, 12));
        Vec::from_iter(0..10_000)
            .partition_point(|&it| decode_metadata(frame.clone(), 12, it).is_err())
    };
    assert_eq!(cost(&[&[1, 1, 1, 2, 2, 2]]), cost(&[&[1, 2, 1, 2, 1, 2]]));
    assert_eq!(
        cost(&[&[1], &[1], &[2], &[2]]),
        cost(&[&[1], &[2], &[1], &[2]])
    );
}

#[test]
fn a_huge_count_is_found_anywhere_among_structs_that_repeat() {
    let small_topics = replicated(&[&[0, 0][..]; 4], 0);
    for frame in [small_topics, replicated(&[&[3; 5]], 0)] {
        let mut refused = 0;
        for place in 0..frame.len() {
            let mut frame = frame.clone();
            frame[place] = 0x7f;
            let (outcome, used) = peak(|| decode_metadata(frame.into(), 0, MIB));
            assert!(used < MIB, "byte {place}");
            refused += usize::from(outcome.is_err());
        }
        assert!(refused >= 40, "{refused}");
    }
}

#[test]
fn a_field_that_the_version_lacks_is_an_error_to_encode() {
    let request = HeartbeatRequest::default().with_group_instance_id(Some("static".into()));
    let encode = |version| wire::encode_request(&request, version, 0, &StrBytes::new());
    encode(3).unwrap();
    let error = encode(2).unwrap_err().to_string();
    assert!(
        error.starts_with("can't encode HeartbeatRequest v2: "),
        "{error}"
    );
    let error = encode(99).unwrap_err().to_string();
    assert!(error.ends_with("the version is not supported"), "{error}");
}

#[test]
fn a_group_payload_from_a_newer_client_is_read_as_far_as_we_know_it() {
    let payload = b"\0\x63\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x07\xff\xff\xff\xffnew fields";
    let assignment = group::decode_assignment(payload[..].into(), &Limits::default()).unwrap();
    assert_eq!(assignment.assigned_partitions[0].partitions, [7]);
}

#[test]
fn an_empty_assignment_assigns_nothing_but_an_empty_subscription_is_an_error() {
    let assignment = group::decode_assignment(Bytes::new(), &Limits::default()).unwrap();
    assert!(assignment.assigned_partitions.is_empty());
    let error = group::decode_subscription(Bytes::new(), &Limits::default()).unwrap_err();
    assert!(error.to_string().contains("too short"), "{error}");
}

#[test]
fn a_captured_handshake_is_read_in_version_5_and_when_it_is_refused() {
    let accepted = b"\0\0\0\x07\0\0\x01\0\0\0\0\0".as_slice();
    let refused = b"\0\0\0\x07\0\x23\0\0\0\x01\0\x12\0\0\0\x03".as_slice();
    for frame in [accepted, refused] {
        let key = ApiKey::ApiVersions as i16;
        let any = AnyResponse::decode(frame.into(), key, 5, &Limits::default()).unwrap();
        assert_eq!(&any.encode(7).unwrap()[4..], frame);
    }
}
