//! A request that another program wrote, whose reply stays bytes too.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::call::{Call, Caller};
use super::{Memory, Profile, RequestCopy};
use crate::config::Limits;
use crate::diagnostics::{Error, Problem, Result};
use crate::wire::api::throttle_in;
use crate::wire::{DecodeError, Outgoing};

pub(crate) struct RawRequest {
    /// Without its length prefix, and at least as long as a header.
    pub frame: Bytes,
    pub version: i16,
    pub profile: Profile,
}

pub(crate) struct RawAnswer {
    /// Empty if the request is one that gets no reply.
    pub frame: Result<Bytes>,
    /// Whether a copy of the request went over another connection.
    pub was_copied: bool,
}

pub(crate) struct RawReply(oneshot::Receiver<RawAnswer>);

impl Future for RawReply {
    type Output = RawAnswer;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<RawAnswer> {
        let dropped = |_| RawAnswer {
            frame: Err(Error::from(Problem::Closed).after_sending()),
            was_copied: false,
        };
        let answer = Pin::new(&mut self.0).poll(cx);
        answer.map(|it| it.unwrap_or_else(dropped))
    }
}

impl RawRequest {
    pub(super) fn call(&self, memory: &Memory, count: Arc<()>) -> (Call, RawReply) {
        let (sender, receiver) = oneshot::channel();
        let caller = Waiting {
            sender: Some(sender),
            api: self.profile.api,
            version: self.version,
            memory: memory.clone(),
            was_copied: false,
            _count: count,
        };
        let call = Call {
            frame: Outgoing::of_frame(&self.frame),
            profile: self.profile,
            caller: Some(Box::new(caller)),
        };
        (call, RawReply(receiver))
    }
}

struct Waiting {
    sender: Option<oneshot::Sender<RawAnswer>>,
    api: i16,
    version: i16,
    memory: Memory,
    was_copied: bool,
    _count: Arc<()>,
}

impl Waiting {
    fn finish(&mut self, frame: Result<Bytes>) {
        if let Some(sender) = self.sender.take() {
            let was_copied = self.was_copied;
            // Fails only if the caller has stopped waiting.
            let _ = sender.send(RawAnswer { frame, was_copied });
        }
    }
}

impl Caller for Waiting {
    fn answer(&mut self, frame: Bytes, limits: &Limits) -> Result<Duration, DecodeError> {
        let throttle = throttle_in(frame.clone(), self.api, self.version, limits);
        self.finish(Ok(frame));
        throttle
    }

    fn written(&mut self) {
        self.finish(Ok(Bytes::new()));
    }

    fn fail(&mut self, error: Error) {
        self.finish(Err(error));
    }

    fn is_waiting(&self) -> bool {
        self.sender.as_ref().is_some_and(|it| !it.is_closed())
    }

    fn copy(&mut self, frame: &Outgoing) -> Option<RequestCopy> {
        self.was_copied = true;
        let mut copy = RequestCopy::new(frame, self.api, self.version, throttle_in)?;
        copy.memory = Some(self.memory.clone());
        Some(copy)
    }

    fn memory(&self) -> Option<&Memory> {
        Some(&self.memory)
    }
}
