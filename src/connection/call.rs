//! One request on its way, and the caller who waits for it.

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::protocol::Request;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::RequestCopy;
use super::memory::Memory;
use crate::config::Limits;
use crate::diagnostics::{Error, Problem, Result};
use crate::wire::api::{Profile, refuses_records, throttle};
use crate::wire::{self, DecodeError, Outgoing};

/// Any request in [`protocol::messages`](crate::protocol::messages).
pub trait ApiRequest: Request<Response: Send> + Send + Sync + 'static {}

impl<R: Request<Response: Send> + Send + Sync + 'static> ApiRequest for R {}

/// The response to a request that is already queued.
///
/// Dropping it discards the response; the request still goes out.
#[must_use = "the request goes out either way, but only this says whether it arrived"]
pub struct Reply<R: ApiRequest>(oneshot::Receiver<Outcome<R>>);

/// A response and the size of its frame.
type Outcome<R> = Result<(<R as Request>::Response, usize)>;

impl<R: ApiRequest> Reply<R> {
    /// Gives the response with the size of its frame, all of which stays in memory for as long as
    /// any string or record of the response does.
    pub async fn with_size(mut self) -> Result<(R::Response, usize)> {
        poll_fn(|cx| self.poll_outcome(cx)).await
    }

    fn poll_outcome(&mut self, cx: &mut Context<'_>) -> Poll<Outcome<R>> {
        let dropped = |_| Err(Error::from(Problem::Closed).after_sending());
        Pin::new(&mut self.0)
            .poll(cx)
            .map(|reply| reply.unwrap_or_else(dropped))
    }
}

impl<R: ApiRequest> Future for Reply<R> {
    type Output = Result<R::Response>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_outcome(cx).map_ok(|(response, _)| response)
    }
}

impl<R: ApiRequest> fmt::Debug for Reply<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}

pub(super) struct Call {
    pub frame: Outgoing,
    pub profile: Profile,
    /// `None` for a liveness probe.
    pub caller: Option<Box<dyn Caller>>,
}

impl Call {
    pub fn new<R: ApiRequest>(
        frame: Outgoing,
        profile: Profile,
        version: i16,
        room: OwnedSemaphorePermit,
    ) -> (Self, Reply<R>) {
        let (sender, receiver) = oneshot::channel();
        let caller = Waiting::<R> {
            sender: Some(sender),
            version,
            is_copied: false,
            _room: room,
        };
        (
            Self {
                frame,
                profile,
                caller: Some(Box::new(caller)),
            },
            Reply(receiver),
        )
    }

    pub fn is_awaited(&self) -> bool {
        self.caller
            .as_ref()
            .is_some_and(|caller| caller.is_waiting())
    }

    pub fn fail(self, error: Error) {
        if let Some(mut caller) = self.caller {
            caller.fail(error);
        }
    }
}

/// A waiting caller, with the type of its request erased.
pub(super) trait Caller: Send {
    /// Decodes the reply and hands it over. Gives the throttle that it asks for.
    fn answer(&mut self, frame: Bytes, limits: &Limits) -> Result<Duration, DecodeError>;
    /// Ends a request that gets no reply.
    fn written(&mut self);
    fn fail(&mut self, error: Error);
    fn is_waiting(&self) -> bool;
    /// Copies the request's frame. From then on the request may have been sent.
    fn copy(&mut self, frame: &Outgoing) -> Option<RequestCopy>;
    /// What its reply counts against.
    fn memory(&self) -> Option<&Memory> {
        None
    }
}

struct Waiting<R: ApiRequest> {
    sender: Option<oneshot::Sender<Outcome<R>>>,
    version: i16,
    is_copied: bool,
    _room: OwnedSemaphorePermit,
}

impl<R: ApiRequest> Waiting<R> {
    fn finish(&mut self, result: Outcome<R>) {
        if let Some(sender) = self.sender.take() {
            // Fails only if the caller has stopped waiting.
            let _ = sender.send(result);
        }
    }
}

impl<R: ApiRequest> Caller for Waiting<R> {
    fn answer(&mut self, frame: Bytes, limits: &Limits) -> Result<Duration, DecodeError> {
        let size = frame.len();
        let response = wire::decode_response::<R>(frame, self.version, limits)?;
        let throttle = throttle(&response);
        if self.is_copied && refuses_records(&response) {
            let doubt = "the broker refused records whose copy may yet be written";
            self.fail(Problem::Interrupted(doubt).into());
        } else {
            self.finish(Ok((response, size)));
        }
        Ok(throttle)
    }

    fn written(&mut self) {
        // Only Produce is ever one-way.
        let empty: Box<dyn Any> = Box::new(ProduceResponse::default());
        if let Ok(response) = empty.downcast() {
            self.finish(Ok((*response, 0)));
        }
    }

    fn fail(&mut self, error: Error) {
        self.finish(Err(if self.is_copied {
            error.after_sending()
        } else {
            error
        }));
    }

    fn copy(&mut self, frame: &Outgoing) -> Option<RequestCopy> {
        self.is_copied = true;
        RequestCopy::new(frame, R::KEY, self.version, |reply, _, version, limits| {
            wire::decode_response::<R>(reply, version, limits).map(|it| throttle(&it))
        })
    }

    fn is_waiting(&self) -> bool {
        self.sender
            .as_ref()
            .is_some_and(|sender| !sender.is_closed())
    }
}
