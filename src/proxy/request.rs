//! Reads as much of a client's request as it takes to know what may be done with it.

use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{
    ApiKey, FetchRequest, InitProducerIdRequest, ProduceRequest, ShareFetchRequest,
};
use kafka_protocol::protocol::Request as Typed;

use super::rewrite::newest_version;
use super::{Ending, share};
use crate::config::Limits;
use crate::connection::RawRequest;
use crate::wire::api::{Profile, Repeat, facts};
use crate::wire::{self, DecodeError};

/// For a request whose own wait is not read. Its client hangs up when it has had enough.
const UNTIL_THE_CLIENT_LEAVES: Duration = Duration::from_secs(86_400);
const BYTES_QUOTED: usize = 16;

pub(super) struct Request {
    pub raw: RawRequest,
    /// `None` if it is newer than this program.
    pub api: Option<ApiKey>,
    pub correlation_id: i32,
    /// Whether it writes records that would be doubled by a second try.
    pub lacks_idempotence: bool,
}

impl Request {
    pub fn read(frame: Bytes, limits: &Limits) -> Result<Self, Ending> {
        let Some((key, version, correlation_id, after)) = header(&frame) else {
            return Err(not_kafka(&frame));
        };
        let api = ApiKey::try_from(key).ok();
        let repeat = facts(key).1;
        let mut profile = Profile {
            api: key,
            repeat,
            wait: UNTIL_THE_CLIENT_LEAVES * u32::from(repeat != Repeat::Freely),
            ..Profile::default()
        };
        let is_known = wire::supported_versions(key).is_some_and(|it| it.contains(&version));
        // For a transaction's request, the version from which it is under KIP-890.
        let mut fenced_from = None;
        match api {
            // The client is told which versions to use.
            Some(ApiKey::ApiVersions) => {}
            _ if newest_version(key).is_some_and(|newest| version > newest) => {
                let message = wire::request_name(key);
                let error = DecodeError::UnsupportedVersion { message, version };
                return Err(Ending::BadRequest(error));
            }
            Some(ApiKey::Produce) if is_known => {
                let produce: ProduceRequest = decode(&frame, version, limits)?;
                profile = Profile::of(&produce);
                fenced_from = produce.transactional_id.map(|_| 12);
            }
            // Before version 3, `acks` comes first.
            Some(ApiKey::Produce) => profile.one_way = after.starts_with(&[0, 0]),
            Some(ApiKey::Fetch) if is_known => {
                profile = Profile::of(&decode::<FetchRequest>(&frame, version, limits)?);
            }
            Some(ApiKey::Fetch) => {
                (profile.repeat, profile.wait) = (Repeat::Never, UNTIL_THE_CLIENT_LEAVES);
            }
            Some(ApiKey::ShareFetch) if is_known => {
                profile = Profile::of(&decode::<ShareFetchRequest>(&frame, version, limits)?);
            }
            Some(ApiKey::ShareFetch) if version == share::NEWEST => {
                let (_, body) = wire::decode_request_header(frame.clone(), limits)
                    .map_err(Ending::BadRequest)?;
                let older = share::older_fetch(&body).unwrap_or_default();
                let fetch =
                    wire::decode_request::<ShareFetchRequest>(older, share::DECODABLE, limits);
                profile = Profile::of(&fetch.map_err(Ending::BadRequest)?);
            }
            Some(ApiKey::InitProducerId) => {
                let init = decode::<InitProducerIdRequest>(&frame, version, limits);
                let is_plain = init.is_ok_and(|it| it.transactional_id.is_none());
                fenced_from = (!is_plain).then_some(i16::MAX);
            }
            Some(ApiKey::AddPartitionsToTxn | ApiKey::AddOffsetsToTxn) => {
                fenced_from = Some(i16::MAX);
            }
            Some(ApiKey::EndTxn | ApiKey::TxnOffsetCommit) => fenced_from = Some(5),
            _ => {}
        }
        match fenced_from {
            Some(first) if version >= first => profile.repeat = Repeat::ByCaller,
            // Given up early, it could arrive in the middle of the next transaction (KAFKA-17754).
            Some(_) => {
                (profile.repeat, profile.is_pinned) = (Repeat::Never, true);
                profile.wait = UNTIL_THE_CLIENT_LEAVES;
            }
            None => {}
        }
        Ok(Self {
            lacks_idempotence: api == Some(ApiKey::Produce)
                && fenced_from.is_none()
                && profile.repeat == Repeat::Never,
            raw: RawRequest {
                frame,
                version,
                profile,
            },
            api,
            correlation_id,
        })
    }

    pub fn name(&self) -> String {
        let unknown = || format!("API {}", self.raw.profile.api);
        self.api.map_or_else(unknown, |api| format!("{api:?}"))
    }
}

pub(super) fn not_kafka(start: &[u8]) -> Ending {
    Ending::NotKafka(start[..start.len().min(BYTES_QUOTED)].to_vec())
}

/// The key, version and correlation id that every header starts with, and what follows the client id.
fn header(mut frame: &[u8]) -> Option<(i16, i16, i32, &[u8])> {
    let (key, version) = (frame.try_get_i16().ok()?, frame.try_get_i16().ok()?);
    let (correlation_id, name) = (frame.try_get_i32().ok()?, frame.try_get_i16().ok()?);
    let after = frame.get(name.max(0) as usize..)?;
    (key >= 0 && version >= 0 && name >= -1).then_some((key, version, correlation_id, after))
}

fn decode<R: Typed>(frame: &Bytes, version: i16, limits: &Limits) -> Result<R, Ending> {
    wire::decode_request_header(frame.clone(), limits)
        .and_then(|(_, body)| wire::decode_request(body, version, limits))
        .map_err(Ending::BadRequest)
}
