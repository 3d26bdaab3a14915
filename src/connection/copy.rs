//! A copy of a late request, whose reply only shows that the broker can answer.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::protocol::Request;

use super::memory::Memory;
use crate::config::Limits;
use crate::wire::{self, DecodeError, Outgoing};

const NO_SESSION: (i32, i32) = (0, -1);

/// From a reply, with its API key and version.
type ReadThrottle = fn(Bytes, i16, i16, &Limits) -> Result<Duration, DecodeError>;

pub(crate) struct RequestCopy {
    pub(super) frame: Outgoing,
    pub(super) memory: Option<Memory>,
    api: i16,
    version: i16,
    read_throttle: ReadThrottle,
}

impl RequestCopy {
    pub(super) fn new(
        original: &Outgoing,
        api: i16,
        version: i16,
        read_throttle: ReadThrottle,
    ) -> Option<Self> {
        let frame = match api {
            FetchRequest::KEY => without_wait_or_session(original)?,
            _ => original.clone(),
        };
        Some(Self {
            frame,
            memory: None,
            api,
            version,
            read_throttle,
        })
    }

    pub(super) fn throttle(&self, reply: Bytes, limits: &Limits) -> Result<Duration, DecodeError> {
        (self.read_throttle)(reply, self.api, self.version, limits)
    }
}

fn without_wait_or_session(fetch: &Outgoing) -> Option<Outgoing> {
    let frame =
        Bytes::from(Vec::from_iter(fetch.pieces()).concat()).split_off(fetch.length_prefix().len());
    let limits = Limits::default();
    let (header, body) = wire::decode_request_header(frame, &limits).ok()?;
    let (version, client_id) = (header.request_api_version, header.client_id);
    let mut fetch: FetchRequest = wire::decode_request(body, version, &limits).ok()?;
    (fetch.session_id, fetch.session_epoch) = NO_SESSION;
    fetch.max_wait_ms = 0;
    fetch.forgotten_topics_data.clear();
    Some(
        wire::encode_request(&fetch, version, 0, &client_id.unwrap_or_default())
            .ok()?
            .into(),
    )
}
