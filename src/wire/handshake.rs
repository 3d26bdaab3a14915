//! ApiVersions, the first exchange on every connection.
//!
//! `kafka-protocol` stops at version 4. Version 5 adds the cluster and node that the client
//! expects (KIP-1242), and its response is laid out as version 4's.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::{Request, StrBytes};

use super::{DecodeError, decode_response, varint};
use crate::config::Limits;

const FIRST_FLEXIBLE: i16 = 3;
const FIRST_WITH_IDENTITY: i16 = 5;
#[cfg(feature = "proxy")]
pub const NEWEST: i16 = FIRST_WITH_IDENTITY;

/// Writes the request, with its length prefix. `expected` is a cluster id and a node id.
pub fn encode(
    version: i16,
    correlation_id: i32,
    client_id: &StrBytes,
    expected: Option<(&str, i32)>,
) -> BytesMut {
    // The client id is only a label, so one too long for its field is cut rather than refused.
    let client_id = &client_id.as_bytes()[..client_id.len().min(i16::MAX as usize)];
    let mut frame = Vec::new();
    frame.put_u32(0);
    frame.put_i16(ApiVersionsRequest::KEY);
    frame.put_i16(version);
    frame.put_i32(correlation_id);
    frame.put_i16(client_id.len() as i16);
    frame.put_slice(client_id);
    if version >= FIRST_FLEXIBLE {
        put_no_tags(&mut frame);
        put_text(&mut frame, Some(env!("CARGO_PKG_NAME")));
        put_text(&mut frame, Some(env!("CARGO_PKG_VERSION")));
        if version >= FIRST_WITH_IDENTITY {
            put_text(&mut frame, expected.map(|(cluster, _)| cluster));
            frame.put_i32(expected.map_or(-1, |(_, node)| node));
        }
        put_no_tags(&mut frame);
    }
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    BytesMut::from(&frame[..])
}

/// Reads the response from a frame without its length prefix.
///
/// A broker that doesn't know `version` says so in version 0's layout, and old ones and some
/// proxies leave out the list of versions. Either gives a response with that error code.
pub fn decode(
    frame: Bytes,
    version: i16,
    limits: &Limits,
) -> Result<ApiVersionsResponse, DecodeError> {
    let unsupported = ResponseError::UnsupportedVersion.code();
    if !refuses_version(&frame) {
        return decode_response::<ApiVersionsRequest>(frame, response_version(version), limits);
    }
    Ok(decode_response::<ApiVersionsRequest>(frame, 0, limits)
        .unwrap_or_else(|_| ApiVersionsResponse::default().with_error_code(unsupported)))
}

/// The version that the response in `frame` is laid out in, for a request of `version`.
pub fn layout_of(frame: &[u8], version: i16) -> i16 {
    match version {
        0..=FIRST_WITH_IDENTITY if refuses_version(frame) => 0,
        0..=FIRST_WITH_IDENTITY => response_version(version),
        unknown => unknown,
    }
}

fn refuses_version(frame: &[u8]) -> bool {
    frame.get(4..6) == Some(&ResponseError::UnsupportedVersion.code().to_be_bytes())
}

/// The version in which to read or write the response to a request of `version`.
pub fn response_version(version: i16) -> i16 {
    version.min(FIRST_WITH_IDENTITY - 1)
}

/// Reads the cluster id and node id that a request's body expects. Before version 5 there are none.
#[cfg(feature = "testkit")]
pub fn decode_expected(
    mut body: Bytes,
    version: i16,
    limits: &Limits,
) -> Result<(Option<StrBytes>, Option<i32>), DecodeError> {
    use bytes::Buf;

    fn text(body: &mut Bytes) -> Option<Option<StrBytes>> {
        let mut rest = &body[..];
        let Some(length) = varint::read_unsigned(&mut rest)?.checked_sub(1) else {
            *body = body.slice_ref(rest);
            return Some(None);
        };
        let (text, rest) = rest.split_at_checked(length.try_into().ok()?)?;
        let text = StrBytes::from_utf8(body.slice_ref(text)).ok()?;
        *body = body.slice_ref(rest);
        Some(Some(text))
    }

    if version < FIRST_WITH_IDENTITY {
        return super::decode_request::<ApiVersionsRequest>(body, version, limits)
            .map(|_| (None, None));
    }
    let length = body.len();
    let mut read = || {
        let (_software_name, _software_version) = (text(&mut body)?, text(&mut body)?);
        let (cluster, node) = (text(&mut body)?, body.try_get_i32().ok()?);
        Some((cluster, (node != -1).then_some(node)))
    };
    read().ok_or_else(|| DecodeError::Malformed {
        message: "ApiVersionsRequest",
        version,
        offset: length - body.len(),
        reason: "a field is cut off or is not UTF-8".to_owned(),
    })
}

fn put_text(frame: &mut Vec<u8>, text: Option<&str>) {
    varint::write_unsigned(frame, text.map_or(0, |text| text.len() as u64 + 1));
    frame.put_slice(text.unwrap_or_default().as_bytes());
}

fn put_no_tags(frame: &mut Vec<u8>) {
    frame.put_u8(0);
}
