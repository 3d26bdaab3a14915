//! Requests and responses of every API and version.
//!
//! An input is an API key and a version, a byte each, and a response frame without its length.
//! After the byte [`REQUEST`] comes a request frame instead, which names its own key and version.

use bytes::{BufMut, Bytes, BytesMut};
use fastrand::Rng;
use redial::config::Limits;
use redial::protocol::messages::{self, ApiKey};
use redial::protocol::protocol::{Request, StrBytes};
use redial::testkit::Network;
use redial::wire::{self, AnyResponse, DecodeError};

use super::memory::{MIB, decode_bounded, within};
use super::samples;
use super::schema::{APIS, Api, with_requests};

const REQUEST: u8 = 0xff;
const CLIENT_ID: &str = "fuzz";

/// Whatever decodes can be encoded, and what the encoder wrote comes back unchanged.
pub fn check(input: &[u8]) {
    if let Ok(rewritten) = rewrite(input) {
        assert_eq!(rewrite(&rewritten), Ok(rewritten));
    }
    if let [REQUEST, frame @ ..] = input
        && frame.starts_with(&(ApiKey::ApiVersions as i16).to_be_bytes())
    {
        greet_fake_broker(frame);
    }
}

/// The test kit reads version 5 by hand, since the guard's table ends at 4.
fn greet_fake_broker(frame: &[u8]) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let request = [&(frame.len() as u32).to_be_bytes(), frame].concat();
    let stream = tokio::io::join(&request[..], tokio::io::sink());
    let serve = async { Network::memory().cluster(1).broker(1).serve(stream).await };
    within(MIB + 512 * frame.len(), || runtime.block_on(serve));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let random = &mut Rng::with_seed(0);
    let greeting = b"\0\x12\0\x05\0\0\0\0\0\x01c\0\x02n\x02v\x03id\0\0\0\x01\0";
    let mut seeds = vec![request_input(greeting)];
    for api in APIS {
        for version in api.request.versions.clone() {
            seeds.push(sample_request(api, version, random));
            seeds.push(sample_response(api, version, random));
        }
    }
    seeds
}

pub fn request_input(frame: &[u8]) -> Vec<u8> {
    [&[REQUEST], frame].concat()
}

pub fn response_input(key: i16, version: i16, frame: &[u8]) -> Vec<u8> {
    [&[key as u8, version as u8], frame].concat()
}

/// An input that [`rewrite`] should return as it is.
pub fn sample_request(api: &Api, version: i16, random: &mut Rng) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_i16(api.key);
    frame.put_i16(version);
    frame.put_i32(0);
    frame.put_i16(CLIENT_ID.len() as i16);
    frame.put_slice(CLIENT_ID.as_bytes());
    if api.request.is_flexible(version) {
        frame.put_u8(0);
    }
    frame.extend(samples::message(&api.request, version, random));
    request_input(&frame)
}

/// An input that [`rewrite`] should return as it is.
pub fn sample_response(api: &Api, version: i16, random: &mut Rng) -> Vec<u8> {
    let mut frame = vec![0; 4];
    // A client reads ApiVersions before it knows the broker, so that header never changes.
    if api.response.is_flexible(version) && api.key != ApiKey::ApiVersions as i16 {
        frame.put_u8(0);
    }
    frame.extend(samples::message(&api.response, version, random));
    response_input(api.key, version, &frame)
}

/// Decodes an input and encodes it again.
pub fn rewrite(input: &[u8]) -> Result<Vec<u8>, DecodeError> {
    match *input {
        [REQUEST, ref frame @ ..] => Ok(request_input(&rewrite_request(frame)?[4..])),
        [key, version, ref frame @ ..] => {
            let (key, version) = (key.into(), (version as i8).into());
            let response = decode_bounded(frame, |frame, limits| {
                AnyResponse::decode(frame, key, version, limits)
            })?;
            let frame = response.encode(0).unwrap();
            Ok(response_input(key, version, &frame[4..]))
        }
        _ => Err(DecodeError::UnknownApi(-1)),
    }
}

fn rewrite_request(frame: &[u8]) -> Result<BytesMut, DecodeError> {
    let (header, body) = decode_bounded(frame, wire::decode_request_header)?;
    let version = header.request_api_version;
    macro_rules! dispatch {
        ($($request:ident,)*) => {
            match header.request_api_key {
                $(messages::$request::KEY => rewrite_body::<messages::$request>(&body, version),)*
                key => Err(DecodeError::UnknownApi(key)),
            }
        };
    }
    with_requests!(dispatch)
}

fn rewrite_body<R: Request>(body: &[u8], version: i16) -> Result<BytesMut, DecodeError> {
    let decode = |body: Bytes, limits: &Limits| wire::decode_request::<R>(body, version, limits);
    let request = decode_bounded(body, decode)?;
    let client_id = StrBytes::from_static_str(CLIENT_ID);
    Ok(wire::encode_request(&request, version, 0, &client_id).unwrap())
}
