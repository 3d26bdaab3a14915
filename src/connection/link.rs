//! A socket that makes one exchange at a time.

use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiVersionsResponse;
use kafka_protocol::protocol::{Request, StrBytes};
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use super::RequestCopy;
use super::frames::{Frames, correlation_id};
use crate::config::{Config, Limits};
use crate::diagnostics::Cause;
use crate::net::Socket;
use crate::wire::api::throttle;
use crate::wire::{self, Outgoing, handshake};

/// A real ApiVersions reply is under a kilobyte.
const FIRST_REPLY_LIMIT: u32 = 1024 * 1024;
/// A correlation id and an error code.
const SHORTEST_REPLY: u32 = 6;
const BYTES_QUOTED: usize = 32;

/// A socket that makes one exchange at a time. Dropping an exchange midway spoils the link.
pub(crate) struct Link {
    pub(super) socket: Box<dyn Socket>,
    pub(super) frames: Frames,
    pub(super) client_id: StrBytes,
    pub(super) limits: Limits,
    /// The version of ApiVersions that the peer took. An older one would reset the software's name.
    pub(super) greeting_version: i16,
    pub throttled_until: Instant,
    /// When the login began, and how long it lasts if it expires.
    pub login: Option<(Instant, Duration)>,
    last_id: i32,
}

impl Link {
    pub fn new(socket: Box<dyn Socket>, config: &Config) -> Self {
        Self {
            socket,
            frames: Frames::default(),
            client_id: StrBytes::from_string(config.client_id.clone()),
            limits: config.limits,
            greeting_version: 0,
            throttled_until: Instant::now(),
            login: None,
            last_id: 0,
        }
    }

    /// Asks for the API versions. `expected` is a cluster id and a node id, for version 5.
    pub async fn api_versions(
        &mut self,
        version: i16,
        expected: Option<(&str, i32)>,
    ) -> Result<ApiVersionsResponse, Cause> {
        let id = self.next_id();
        let frame = handshake::encode(version, id, &self.client_id, expected);
        let reply = self
            .exchange(frame.into(), id)
            .await
            .map_err(|cause| match cause {
                Cause::Closed if id == 1 && self.frames.partial().is_empty() => Cause::ClosedAtOnce,
                other => other,
            })?;
        let response = handshake::decode(reply, version, &self.limits).map_err(Cause::Malformed)?;
        if expected.is_none() {
            self.greeting_version = version;
        }
        self.throttled_until = Instant::now() + throttle(&response);
        Ok(response)
    }

    pub async fn call<R: Request + 'static>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, Cause> {
        let id = self.next_id();
        let frame = wire::encode_request(request, version, id, &self.client_id)
            .map_err(Cause::Unwritable)?;
        let reply = self.exchange(frame.into(), id).await?;
        let response =
            wire::decode_response::<R>(reply, version, &self.limits).map_err(Cause::Malformed)?;
        self.throttled_until = Instant::now() + throttle(&response);
        Ok(response)
    }

    /// Sends the copy, and waits for a reply, whatever that says.
    pub async fn send_copy(&mut self, mut copy: RequestCopy) -> Result<(), Cause> {
        let id = self.next_id();
        copy.frame.set_correlation_id(id);
        self.frames.memory = copy.memory.take();
        let reply = self.exchange(std::mem::take(&mut copy.frame), id).await?;
        let throttle = copy
            .throttle(reply, &self.limits)
            .map_err(Cause::Malformed)?;
        self.throttled_until = Instant::now() + throttle;
        Ok(())
    }

    pub(super) fn next_id(&mut self) -> i32 {
        self.last_id = self.last_id.wrapping_add(1);
        self.last_id
    }

    async fn exchange(&mut self, frame: Outgoing, id: i32) -> Result<Bytes, Cause> {
        // A peer that hung up may have said why first, so a failed write still reads.
        let written = async {
            for piece in frame.pieces() {
                self.socket.write_all(piece).await?;
            }
            self.socket.flush().await
        }
        .await;
        match (self.read_reply(id).await, written) {
            (Err(Cause::Closed), Err(error)) => Err(error.into()),
            (reply, _) => reply,
        }
    }

    async fn read_reply(&mut self, id: i32) -> Result<Bytes, Cause> {
        loop {
            if id == 1 {
                self.recognise_stranger()?;
            }
            match self.frames.take(self.limits.frame_bytes)? {
                Some(reply) if correlation_id(&reply) == Some(id) => return Ok(reply),
                Some(_) => return Err(Cause::OutOfTurn),
                None => poll_fn(|cx| self.frames.poll_fill(cx, &mut self.socket)).await?,
            };
        }
    }

    /// Fails as soon as the peer's first bytes cannot be the reply to request 1.
    fn recognise_stranger(&self) -> Result<(), Cause> {
        let first = self.frames.partial();
        if let [0x15 | 0x16, 3, ..] = first {
            return Err(Cause::TlsRequired);
        }
        let plausible = SHORTEST_REPLY..=FIRST_REPLY_LIMIT;
        let odd_size = self
            .frames
            .announced()
            .is_some_and(|size| !plausible.contains(&size));
        let odd_id = first
            .get(4..)
            .and_then(correlation_id)
            .is_some_and(|id| id != 1);
        if odd_size || odd_id {
            let quoted = &first[..first.len().min(BYTES_QUOTED)];
            return Err(Cause::NotKafka(Bytes::copy_from_slice(quoted)));
        }
        Ok(())
    }
}
