//! The side of a connection that callers share.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use tokio::sync::{Semaphore, SetOnce, mpsc};
use tokio::time::Instant;

use super::call::{ApiRequest, Call, Reply};
use super::{Profile, Versions};
use crate::diagnostics::{Error, ErrorKind, FailoverReason, Peer, Problem, Result};
use crate::wire::Outgoing;
use crate::wire::api::Repeat;

/// What the rest of the client can ask of the task that owns a connection.
#[derive(Debug)]
pub(crate) enum Command {
    Replace(FailoverReason),
    Abort(Error),
}

pub(super) enum Message {
    Call(Call),
    Command(Command),
}

#[derive(Debug)]
pub(crate) struct Connection {
    pub peer: Peer,
    pub versions: Versions,
    pub opened: Instant,
    /// Whether the peer confirmed that it is the broker that was wanted.
    pub is_confirmed: bool,
    client_id: StrBytes,
    /// Unbounded, but every call in it holds a permit of `room`, or is a raw one.
    mailbox: mpsc::UnboundedSender<Message>,
    room: Arc<Semaphore>,
    capacity: usize,
    /// Each raw call holds a clone. Their caller bounds them.
    raw_calls: Arc<()>,
    suspect: AtomicBool,
    ending: SetOnce<Error>,
}

impl Connection {
    pub(super) fn new(
        peer: Peer,
        is_confirmed: bool,
        versions: Versions,
        client_id: StrBytes,
        max_in_flight: usize,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Message>) {
        let (mailbox, messages) = mpsc::unbounded_channel();
        let capacity = max_in_flight.clamp(1, Semaphore::MAX_PERMITS);
        let connection = Self {
            peer,
            versions,
            opened: Instant::now(),
            is_confirmed,
            client_id,
            mailbox,
            room: Arc::new(Semaphore::new(capacity)),
            capacity,
            suspect: AtomicBool::new(false),
            raw_calls: Arc::default(),
            ending: SetOnce::new(),
        };
        (Arc::new(connection), messages)
    }

    /// The versions of `R` that both sides speak.
    pub fn versions_of<R: ApiRequest>(&self) -> Result<RangeInclusive<i16>> {
        self.versions.common(R::KEY).ok_or_else(|| {
            let api = ApiKey::try_from(R::KEY).map_or(R::KEY.to_string(), |api| format!("{api:?}"));
            Problem::NoVersion(self.peer.clone(), api).into()
        })
    }

    /// Waits for room, then queues the request. Dropped before it returns, it sends nothing.
    ///
    /// `repeat` is the most that the caller allows, whatever the request would.
    pub async fn submit<R: ApiRequest>(
        &self,
        request: &R,
        version: i16,
        repeat: Repeat,
    ) -> Result<Reply<R>> {
        let room = Arc::clone(&self.room)
            .acquire_owned()
            .await
            .map_err(|_| self.why_closed())?;
        // The driver numbers the frame when it writes it.
        let frame = Outgoing::new(request, version, &self.client_id).map_err(Problem::Encode)?;
        let mut profile = Profile::of(request);
        profile.repeat = profile.repeat.min(repeat);
        let (call, reply) = Call::new(frame, profile, version, room);
        self.mailbox
            .send(Message::Call(call))
            .map_err(|_| self.why_closed())?;
        Ok(reply)
    }

    /// Queues the request, unless the connection takes no more.
    #[cfg(feature = "proxy")]
    pub fn submit_raw(
        &self,
        request: &super::RawRequest,
        memory: &super::Memory,
    ) -> Option<super::RawReply> {
        let (call, reply) = request.call(memory, Arc::clone(&self.raw_calls));
        (self.is_open() && self.mailbox.send(Message::Call(call)).is_ok()).then_some(reply)
    }

    /// Waits until the connection takes no more requests, and gives the reason.
    #[cfg(feature = "proxy")]
    pub async fn ended(&self) -> Error {
        self.ending.wait().await.clone()
    }

    /// Asks for a move to a new connection, once one is ready.
    pub fn replace(&self, reason: FailoverReason) {
        self.command(Command::Replace(reason));
    }

    /// Ends the connection, and fails every request with `error`.
    pub fn abort(&self, error: &Error) {
        self.command(Command::Abort(error.clone()));
        self.stop_accepting(error.clone());
    }

    /// Does nothing if the connection has ended, so a late command never hits its replacement.
    fn command(&self, command: Command) {
        let _ = self.mailbox.send(Message::Command(command));
    }

    pub fn is_open(&self) -> bool {
        !self.room.is_closed()
    }

    pub fn is_suspect(&self) -> bool {
        self.suspect.load(Ordering::Relaxed)
    }

    pub fn in_flight(&self) -> usize {
        self.capacity - self.room.available_permits() + Arc::strong_count(&self.raw_calls) - 1
    }

    /// Turns new requests away with `error`. Those already queued go on.
    pub fn stop_accepting(&self, error: Error) {
        // The first reason stands.
        let _ = self.ending.set(error);
        self.room.close();
    }

    /// Whether the client is closing, so that no other connection will take over.
    pub(super) fn is_last(&self) -> bool {
        (self.ending.get()).is_some_and(|error| error.kind() == ErrorKind::Closed)
    }

    pub(super) fn set_suspect(&self, suspect: bool) {
        self.suspect.store(suspect, Ordering::Relaxed);
    }

    fn why_closed(&self) -> Error {
        self.ending
            .get()
            .cloned()
            .unwrap_or_else(|| Problem::Closed.into())
    }
}
