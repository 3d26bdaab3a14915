//! Requests to the group's coordinator, wherever it is now.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;
use kafka_protocol::protocol::StrBytes;

use super::ConsumeError;
use super::state::Shared;
use crate::cluster::{ApiRequest, Channel};
use crate::retry::Retries;
use crate::{ErrorKind, Target};

/// A coordinator that moves or starts causes a few failures. More than this many are worth telling.
const QUIET_FAILURES: u32 = 4;

pub(super) struct Coordinator<'a> {
    pub shared: &'a Shared,
    group: &'a str,
    last_failure: Option<ConsumeError>,
    /// How many requests of the latest `call` got no answer, and may yet arrive.
    pub unanswered: u32,
}

impl<'a> Coordinator<'a> {
    pub fn new(shared: &'a Shared) -> Result<Self, ConsumeError> {
        let group = shared.config.group_id.as_deref();
        Ok(Self {
            shared,
            group: group.ok_or(ConsumeError::Usage(
                "groups and stored offsets need a group.id",
            ))?,
            last_failure: None,
            unanswered: 0,
        })
    }

    pub fn group_id(&self) -> GroupId {
        GroupId(self.group.to_owned().into())
    }

    pub fn instance_id(&self) -> Option<StrBytes> {
        self.shared.config.group_instance_id.clone().map(Into::into)
    }

    pub fn refusal(&self, code: ResponseError) -> ConsumeError {
        let group = self.group.to_owned();
        ConsumeError::Group { group, code }
    }

    /// Sends a request until it succeeds or fails for good. `code` finds the error in a reply.
    pub async fn call<R: ApiRequest + Clone>(
        &mut self,
        request: &R,
        code: fn(&R::Response) -> i16,
    ) -> Result<R::Response, ConsumeError> {
        let mut retries = Retries::default();
        self.unanswered = 0;
        loop {
            let error = match self.send(request.clone(), code).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            if matches!(&error, ConsumeError::Client(cause) if cause.maybe_sent()) {
                self.unanswered = self.unanswered.saturating_add(1);
            }
            self.recover(error, &mut retries).await?;
        }
    }

    /// Like `call`, but gives up after `limit`.
    pub async fn call_within<R: ApiRequest + Clone>(
        &mut self,
        limit: Duration,
        request: &R,
        code: fn(&R::Response) -> i16,
    ) -> Result<R::Response, ConsumeError> {
        let outcome = tokio::time::timeout(limit, self.call(request, code)).await;
        outcome.unwrap_or_else(|_| Err(self.timed_out()))
    }

    async fn send<R: ApiRequest>(
        &self,
        request: R,
        code: fn(&R::Response) -> i16,
    ) -> Result<R::Response, ConsumeError> {
        let client = &self.shared.client;
        let broker = client.coordinator(self.group).await?;
        let response = client
            .send_repeatable(Target::coordinator(self.group), request)
            .await?;
        self.check(broker, code(&response)).map(|()| response)
    }

    /// A ready connection and its broker, for a request that must not grow old waiting for one.
    pub async fn channel<R: ApiRequest>(&self) -> Result<(i32, Channel<R>), ConsumeError> {
        let client = &self.shared.client;
        let broker = client.coordinator(self.group).await?;
        let channel = client.channel(Target::coordinator(self.group)).await?;
        Ok((broker, channel))
    }

    /// Fails if the `code` that `broker` gave is an error.
    pub fn check(&self, broker: i32, code: i16) -> Result<(), ConsumeError> {
        let Some(code) = ResponseError::try_from_code(code) else {
            return Ok(());
        };
        if code == ResponseError::NotCoordinator {
            self.shared.client.report_misrouted(broker);
        }
        Err(self.refusal(code))
    }

    /// Prepares for another try, or returns `error` if that would be no use.
    pub async fn recover(
        &mut self,
        error: ConsumeError,
        retries: &mut Retries,
    ) -> Result<(), ConsumeError> {
        let client = &self.shared.client;
        match &error {
            ConsumeError::Client(cause) if cause.failed_over() => return Ok(()),
            ConsumeError::Client(cause) if cause.is_retriable() => {
                client.forget_coordinator(self.group)
            }
            ConsumeError::Group { code, .. } if code.is_retriable() => {
                client.forget_coordinator(self.group)
            }
            // The coordinator may not have heard of a new topic yet.
            ConsumeError::Partition { code, .. } if code.is_retriable() => {}
            _ => return Err(error),
        }
        let was_slow =
            matches!(&error, ConsumeError::Client(cause) if cause.kind() == ErrorKind::Timeout);
        if was_slow || retries.failures() >= QUIET_FAILURES {
            self.shared.report(error.clone());
        }
        match self.last_failure.insert(error) {
            ConsumeError::Client(cause) => self.shared.back_off_after(cause, retries).await,
            _ => self.shared.back_off(retries).await,
        }
        Ok(())
    }

    pub fn timed_out(&mut self) -> ConsumeError {
        let unreachable = || self.shared.client.last_error().map(ConsumeError::from);
        let last_failure = self.last_failure.take().or_else(unreachable).map(Box::new);
        ConsumeError::Timeout { last_failure }
    }
}
