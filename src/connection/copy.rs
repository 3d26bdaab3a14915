//! A copy of a late request, whose reply only shows that the broker can answer.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::protocol::Request;

use crate::config::Limits;
use crate::wire::api::throttle;
use crate::wire::{self, DecodeError, Outgoing};

const NO_SESSION: (i32, i32) = (0, -1);

pub(crate) struct RequestCopy {
    pub(super) frame: Vec<u8>,
    version: i16,
    read_throttle: fn(Bytes, i16, &Limits) -> Result<Duration, DecodeError>,
}

impl RequestCopy {
    pub(super) fn of<R: Request + 'static>(original: &Outgoing, version: i16) -> Option<Self> {
        let frame = match R::KEY {
            FetchRequest::KEY => without_wait_or_session(original)?,
            _ => original.to_vec(),
        };
        Some(Self {
            frame,
            version,
            read_throttle: |reply, version, limits| {
                Ok(throttle(&wire::decode_response::<R>(
                    reply, version, limits,
                )?))
            },
        })
    }

    pub(super) fn throttle(&self, reply: Bytes, limits: &Limits) -> Result<Duration, DecodeError> {
        (self.read_throttle)(reply, self.version, limits)
    }
}

fn without_wait_or_session(fetch: &Outgoing) -> Option<Vec<u8>> {
    let frame = Bytes::from(fetch.to_vec()).split_off(fetch.length_prefix().len());
    let limits = Limits::default();
    let (header, body) = wire::decode_request_header(frame, &limits).ok()?;
    let (version, client_id) = (header.request_api_version, header.client_id?);
    let mut fetch: FetchRequest = wire::decode_request(body, version, &limits).ok()?;
    (fetch.session_id, fetch.session_epoch) = NO_SESSION;
    fetch.max_wait_ms = 0;
    fetch.forgotten_topics_data.clear();
    Some(
        wire::encode_request(&fetch, version, 0, &client_id)
            .ok()?
            .into(),
    )
}
