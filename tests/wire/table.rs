//! The guard's table against `kafka-protocol`, for every API and version.

use bytes::Bytes;
use fastrand::Rng;
use redial::config::Limits;
use redial::protocol::messages::{self, ApiKey};
use redial::protocol::protocol::{Message, Request, StrBytes};
use redial::wire::{self, group};

use crate::fuzz::frames::{self, rewrite};
use crate::fuzz::samples;
use crate::fuzz::schema::{self, APIS, Api, with_requests};

/// Enough that each nested struct and each tag is written many times over.
const SAMPLES: usize = 32;

fn every_version() -> impl Iterator<Item = (&'static Api, i16)> {
    let versions = |api: &'static Api| api.request.versions.clone().map(move |v| (api, v));
    APIS.iter().flat_map(versions)
}

/// A field that only one of the two has, or reads differently, would change the bytes.
#[test]
fn the_table_and_the_encoder_agree_on_every_byte() {
    let random = &mut Rng::with_seed(1);
    for (api, version) in every_version() {
        for _ in 0..SAMPLES {
            let request = frames::sample_request(api, version, random);
            assert_eq!(
                rewrite(&request),
                Ok(request),
                "{} v{version}",
                api.request.name
            );
            let response = frames::sample_response(api, version, random);
            assert_eq!(
                rewrite(&response),
                Ok(response),
                "{} v{version}",
                api.response.name
            );
        }
    }
}

#[test]
fn a_message_that_is_cut_short_anywhere_is_an_error() {
    for input in frames::seeds() {
        for length in 0..input.len().min(200) {
            assert!(rewrite(&input[..length]).is_err(), "{input:?} to {length}");
        }
    }
}

/// Defaults hold the nulls that samples lack.
#[test]
fn every_version_that_the_crate_implements_passes_with_its_defaults() {
    fn check<R: Request<Response: Default> + Default>() {
        let (ours, theirs) = (R::VERSIONS, <R::Response as Message>::VERSIONS);
        let versions = ours.min.max(theirs.min)..=ours.max.min(theirs.max);
        assert_eq!(wire::supported_versions(R::KEY), Some(versions.clone()));
        for version in versions {
            let client_id = StrBytes::from_static_str("fuzz");
            let request = wire::encode_request(&R::default(), version, 0, &client_id).unwrap();
            let request = frames::request_input(&request[4..]);
            assert_eq!(rewrite(&request), Ok(request));

            let response = wire::encode_response::<R>(&Default::default(), version, 0).unwrap();
            let response = frames::response_input(R::KEY, version, &response[4..]);
            assert_eq!(rewrite(&response), Ok(response));
        }
    }
    macro_rules! check_each {
        ($($request:ident,)*) => { $(check::<messages::$request>();)* };
    }
    with_requests!(check_each);
}

#[test]
fn the_table_has_every_api() {
    let theirs: Vec<_> = ApiKey::iter().map(|key| key as i16).collect();
    let ours: Vec<_> = APIS.iter().map(|api| api.key).collect();
    assert_eq!(ours, theirs);
}

#[test]
fn the_table_and_the_encoder_agree_on_group_payloads() {
    use redial::protocol::protocol::Encodable;

    fn check<M: Encodable>(
        layout: &schema::Layout,
        decode: fn(Bytes, &Limits) -> Result<M, wire::DecodeError>,
    ) {
        let random = &mut Rng::with_seed(2);
        for version in layout
            .versions
            .clone()
            .flat_map(|version| [version; SAMPLES])
        {
            let mut written = version.to_be_bytes().to_vec();
            let sample = [written.clone(), samples::message(layout, version, random)].concat();
            let payload = decode(sample.clone().into(), &Limits::default()).unwrap();
            payload.encode(&mut written, version).unwrap();
            assert_eq!(written, sample, "{} v{version}", layout.name);
        }
    }
    check(
        &schema::CONSUMER_PROTOCOL_ASSIGNMENT,
        group::decode_assignment,
    );
    check(
        &schema::CONSUMER_PROTOCOL_SUBSCRIPTION,
        group::decode_subscription,
    );
}
