//! Requests and responses as frames: a length, a header and a body.

use std::fmt::Display;
use std::ops::RangeInclusive;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};

use super::schema::{Api, Layout, REQUEST_HEADER, RESPONSE_HEADER};
use super::{DecodeError, EncodeError, guard};
use crate::config::Limits;

/// The versions of an API that can be encoded and decoded, or `None` for an unknown key.
pub fn supported_versions(api_key: i16) -> Option<RangeInclusive<i16>> {
    Api::find(api_key).map(|api| api.request.versions.clone())
}

#[cfg(feature = "proxy")]
pub(crate) fn request_name(api_key: i16) -> &'static str {
    Api::find(api_key).map_or("an unknown request", |api| api.request.name)
}

/// Writes a request, with its length prefix.
pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &StrBytes,
) -> Result<BytesMut, EncodeError> {
    let header = request_header(R::KEY, version, correlation_id, client_id);
    let layout = Api::find(R::KEY).map(|api| &api.request);
    encode(
        &header,
        R::header_version(version),
        request,
        layout,
        version,
    )
}

/// Writes the response to an `R`, with its length prefix.
pub fn encode_response<R: Request>(
    response: &R::Response,
    version: i16,
    correlation_id: i32,
) -> Result<BytesMut, EncodeError> {
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    let header_version = R::Response::header_version(version);
    let layout = Api::find(R::KEY).map(|api| &api.response);
    encode(&header, header_version, response, layout, version)
}

/// Reads the response to an `R` from a frame without its length prefix.
///
/// Strings and records in the result share `frame`'s buffer. Bytes after the last field are
/// ignored, as Kafka's own client ignores them.
pub fn decode_response<R: Request>(
    mut frame: Bytes,
    version: i16,
    limits: &Limits,
) -> Result<R::Response, DecodeError> {
    check_length(&frame, limits)?;
    let api = Api::find(R::KEY).ok_or(DecodeError::UnknownApi(R::KEY))?;
    let header_version = R::Response::header_version(version);
    let header_length = guard::check(&frame, &RESPONSE_HEADER, header_version, limits)?;
    frame.advance(header_length);
    guard::decode(&mut frame, &api.response, version, limits)
}

/// Splits a request frame, without its length prefix, into its header and its body.
pub fn decode_request_header(
    mut frame: Bytes,
    limits: &Limits,
) -> Result<(RequestHeader, Bytes), DecodeError> {
    check_length(&frame, limits)?;
    // Every header starts as version 1 does, and those fields tell which version it is.
    let start: RequestHeader = guard::decode(&mut frame.clone(), &REQUEST_HEADER, 1, limits)?;
    let version = ApiKey::try_from(start.request_api_key)
        .map_err(|_| DecodeError::UnknownApi(start.request_api_key))?
        .request_header_version(start.request_api_version);
    let header = guard::decode(&mut frame, &REQUEST_HEADER, version, limits)?;
    Ok((header, frame))
}

/// Reads the body that [`decode_request_header`] returned.
pub fn decode_request<R: Request>(
    mut body: Bytes,
    version: i16,
    limits: &Limits,
) -> Result<R, DecodeError> {
    let api = Api::find(R::KEY).ok_or(DecodeError::UnknownApi(R::KEY))?;
    guard::decode(&mut body, &api.request, version, limits)
}

fn request_header(
    api_key: i16,
    version: i16,
    correlation_id: i32,
    client_id: &StrBytes,
) -> RequestHeader {
    RequestHeader::default()
        .with_request_api_key(api_key)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id.clone()))
}

fn check_length(frame: &[u8], limits: &Limits) -> Result<(), DecodeError> {
    let (size, limit) = (frame.len(), limits.frame_bytes);
    if size > limit {
        return Err(DecodeError::FrameTooLarge { size, limit });
    }
    Ok(())
}

fn encode(
    header: &impl Encodable,
    header_version: i16,
    body: &impl Encodable,
    layout: Option<&Layout>,
    version: i16,
) -> Result<BytesMut, EncodeError> {
    let fail = |reason: &dyn Display| EncodeError {
        message: layout.map_or("an unknown message", |layout| layout.name),
        version,
        reason: reason.to_string(),
    };
    if !layout.is_some_and(|layout| layout.versions.contains(&version)) {
        return Err(fail(&"the version is not supported"));
    }
    let size = header.compute_size(header_version).map_err(|e| fail(&e))?
        + body.compute_size(version).map_err(|e| fail(&e))?;
    let prefix = i32::try_from(size).map_err(|_| fail(&"a frame holds at most 2 GiB"))?;

    let mut frame = BytesMut::with_capacity(size_of_val(&prefix) + size);
    frame.put_i32(prefix);
    header
        .encode(&mut frame, header_version)
        .and_then(|()| body.encode(&mut frame, version))
        .map_err(|e| fail(&e))?;
    Ok(frame)
}
