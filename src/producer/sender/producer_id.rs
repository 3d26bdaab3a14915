//! Obtains a producer id when one is needed.

use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use tokio::time::Instant;

use super::not_before;
use crate::producer::error::Cause;
use crate::producer::sequencer::ProducerId;
use crate::protocol::ResponseError;
use crate::protocol::messages::InitProducerIdRequest;
use crate::retry::Backoff;
use crate::{BoxFuture, Client, ErrorKind, Target};

pub(super) struct ProducerIdSource {
    /// For partitions that start numbering. The others keep the id that they started with.
    producer_id: Option<ProducerId>,
    request: Option<BoxFuture<'static, Result<ProducerId, Cause>>>,
    backoff: Backoff,
    started: Instant,
    refusals: u32,
    trouble: Option<Cause>,
}

impl ProducerIdSource {
    pub fn new(client: &Client) -> Self {
        Self {
            producer_id: None,
            request: None,
            backoff: Backoff::retry(client.config(), client.random()),
            started: Instant::now(),
            refusals: 0,
            trouble: None,
        }
    }

    pub fn producer_id(&self) -> Option<ProducerId> {
        self.producer_id
    }

    pub fn trouble(&self) -> Option<&Cause> {
        self.trouble.as_ref()
    }

    /// Asks for a new id, unless a request is under way.
    pub fn renew(&mut self, client: &Client, now: Instant) {
        if self.request.is_some() {
            return;
        }
        self.started = match self.trouble {
            None => now,
            Some(_) => {
                now.max(self.started + self.backoff.pause_after(self.refusals.saturating_sub(1)))
            }
        };
        self.request = Some(request(client.clone(), self.started).boxed());
    }

    pub fn cancel(&mut self) {
        self.request = None;
    }

    pub fn forget(&mut self) {
        (self.producer_id, self.request) = (None, None);
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Cause>> {
        let Some(request) = &mut self.request else {
            return Poll::Pending;
        };
        let result = ready!(request.poll_unpin(cx));
        self.request = None;
        self.trouble = result.as_ref().err().cloned();
        match &result {
            Ok(producer_id) => (self.producer_id, self.refusals) = (Some(*producer_id), 0),
            // The client paces its own dialling.
            Err(Cause::Client(_)) => {}
            Err(_) => self.refusals = self.refusals.saturating_add(1),
        }
        Poll::Ready(result.map(drop))
    }
}

async fn request(client: Client, start: Instant) -> Result<ProducerId, Cause> {
    not_before(start).await;
    let request = InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(i32::MAX);
    let reply = client
        .send_repeatable(Target::Any, request)
        .await
        .map_err(|error| match error.kind() {
            ErrorKind::Unsupported => Cause::NoIdempotence(error),
            _ => Cause::Client(error),
        })?;
    match ResponseError::try_from_code(reply.error_code) {
        Some(code) => Err(Cause::broker("asking for a producer id", code)),
        None if reply.producer_id.0 < 0 || reply.producer_epoch < 0 => Err(Cause::Broker {
            subject: "asking for a producer id".into(),
            code: ResponseError::UnknownServerError,
            message: Some("it granted none; set enable.idempotence=false to do without".into()),
        }),
        None => Ok(ProducerId {
            id: reply.producer_id.0,
            epoch: reply.producer_epoch,
            is_transactional: false,
        }),
    }
}
