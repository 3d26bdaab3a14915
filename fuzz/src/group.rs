//! The subscriptions and assignments that members of a group send each other.

use std::fmt::Debug;

use bytes::Bytes;
use fastrand::Rng;
use redial::config::Limits;
use redial::protocol::protocol::{Encodable, Message};
use redial::wire::DecodeError;
use redial::wire::group::{decode_assignment, decode_subscription};

use super::memory::decode_bounded;
use super::samples;
use super::schema::{CONSUMER_PROTOCOL_ASSIGNMENT, CONSUMER_PROTOCOL_SUBSCRIPTION};

/// Reads the input as each kind of payload. What decodes survives a round trip.
pub fn check(input: &[u8]) {
    round_trip(input, decode_subscription);
    round_trip(input, decode_assignment);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let random = &mut Rng::with_seed(0);
    let mut seeds = Vec::new();
    for layout in [
        &CONSUMER_PROTOCOL_SUBSCRIPTION,
        &CONSUMER_PROTOCOL_ASSIGNMENT,
    ] {
        for version in layout.versions.clone() {
            let body = samples::message(layout, version, random);
            seeds.push([&version.to_be_bytes(), &body[..]].concat());
        }
    }
    seeds
}

fn round_trip<M>(input: &[u8], decode: fn(Bytes, &Limits) -> Result<M, DecodeError>)
where
    M: Message + Encodable + PartialEq + Debug,
{
    let Ok(payload) = decode_bounded(input, decode) else {
        return;
    };
    let mut written = M::VERSIONS.max.to_be_bytes().to_vec();
    payload.encode(&mut written, M::VERSIONS.max).unwrap();
    assert_eq!(decode_bounded(&written, decode), Ok(payload));
}
