//! Takes a request to a coordinator, wherever that is now, until it succeeds or fails for good.

use std::time::Duration;

use tokio::time::sleep;

use super::coordinator::Coordinator;
use crate::cluster::{ApiRequest, Channel};
use crate::diagnostics::Origin;
use crate::producer::error::Cause;
use crate::protocol::ResponseError::{self, *};
use crate::protocol::messages::InitProducerIdRequest;
use crate::protocol::protocol::Request;
use crate::retry::{Backoff, Retry};
use crate::{Error, Printable, Target};

/// The coordinator is busy until it has marked the last transaction's end, which takes it a few
/// round trips. So this many tries follow each other at once, and then the pauses start short.
const PROMPT_TRIES: u32 = 3;
const FIRST_BUSY_PAUSE: Duration = Duration::from_millis(1);

/// A call that failed for good.
pub(super) struct Refusal {
    pub cause: Cause,
    /// Whether one of its requests may have been carried out all the same.
    pub is_in_doubt: bool,
}

impl Refusal {
    pub fn is_fence(&self) -> bool {
        matches!(self.cause, Cause::Fenced(..))
    }

    pub fn is(&self, wanted: ResponseError) -> bool {
        matches!(self.cause, Cause::Broker { code, .. } if code == wanted)
    }
}

impl Coordinator {
    /// It goes to the coordinator of `group` if there is one, and else to that of the transaction.
    pub(super) async fn call<R: ApiRequest>(
        &self,
        group: Option<&str>,
        what: &str,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<(R::Response, Channel<R>), Refusal> {
        let (client, id) = (&self.client, self.transactions.id.as_str());
        let config = client.config();
        let mut backoff = Backoff::retry(config, client.random());
        let mut while_busy = Backoff::new(FIRST_BUSY_PAUSE, config.retry_backoff, client.random());
        let target = group.map_or(
            Target::TransactionCoordinator(id.into()),
            Target::coordinator,
        );
        let (mut is_in_doubt, mut busy_tries) = (false, 0u32);
        loop {
            let cause = match self.send(target.clone(), request).await {
                Err(error) => Cause::Client(error),
                Ok((reply, channel)) => {
                    let Some(code) = ResponseError::try_from_code(code(&reply)) else {
                        self.transactions.lock().trouble = None;
                        return Ok((reply, channel));
                    };
                    if let (NotCoordinator, Origin::Broker(broker)) = (code, channel.peer().origin)
                    {
                        client.report_misrouted(broker);
                    }
                    Cause::broker(what, code)
                }
            };
            // A coordinator that loses its role while it writes to its log says only that.
            is_in_doubt |= match &cause {
                Cause::Client(error) => error.maybe_sent(),
                Cause::Broker { code, .. } => !comes_before_any_change(*code),
                _ => true,
            };
            let pause = match &cause {
                Cause::Client(error) if error.failed_over() => Duration::ZERO,
                _ if is_busy(&cause) => {
                    busy_tries = busy_tries.saturating_add(1);
                    let earlier = busy_tries.checked_sub(PROMPT_TRIES);
                    earlier.map_or(Duration::ZERO, |it| while_busy.pause_after(it))
                }
                _ if cause.is_retriable() => {
                    match group {
                        Some(group) => client.forget_coordinator(group),
                        None => client.forget_transaction_coordinator(id),
                    }
                    match &cause {
                        Cause::Client(it) if Retry::of(it, true) == Retry::Now => Duration::ZERO,
                        _ => backoff.pause(),
                    }
                }
                _ => {
                    let cause = self.explain(cause, group.is_some());
                    return Err(Refusal { cause, is_in_doubt });
                }
            };
            tracing::debug!("{what} again: {cause}");
            self.transactions.lock().trouble = Some(cause);
            if !pause.is_zero() {
                sleep(pause).await;
            }
        }
    }

    async fn send<R: ApiRequest>(
        &self,
        target: Target,
        request: &R,
    ) -> Result<(R::Response, Channel<R>), Error> {
        let channel = self.client.channel::<R>(target).await?;
        let newest = self.transactions.lock().protocol.newest::<R>();
        let version = newest.min(*channel.versions().end());
        let reply = channel.submit_repeatable(request, version).await?;
        // It is counted first, since a commit can be cancelled while it waits.
        self.transactions.lock().unanswered += 1;
        let reply = reply.await;
        let mut state = self.transactions.lock();
        if reply.as_ref().is_err_and(Error::maybe_sent) {
            state.has_unanswered_init |= R::KEY == InitProducerIdRequest::KEY;
        } else {
            state.unanswered -= 1;
        }
        Ok((reply?, channel))
    }

    /// Puts a code in the user's terms.
    fn explain(&self, cause: Cause, is_from_group: bool) -> Cause {
        let Cause::Broker { code, .. } = cause else {
            return cause;
        };
        match code {
            IllegalGeneration | UnknownMemberId | FencedInstanceId | RebalanceInProgress
            | StaleMemberEpoch | FencedMemberEpoch | GroupIdNotFound => Cause::Rebalanced,
            // It may mean only that this transaction has timed out. The abort will tell.
            _ if is_from_group => cause,
            ProducerFenced | InvalidProducerEpoch | InvalidProducerIdMapping => {
                Cause::Fenced(code, self.reasons_for_fence(code))
            }
            _ => cause,
        }
    }

    /// The coordinator doesn't say which it was.
    fn reasons_for_fence(&self, code: ResponseError) -> String {
        let (state, id) = (
            self.transactions.lock(),
            Printable(self.transactions.id.as_str()),
        );
        let timeout = self.transactions.config().transaction_timeout;
        let mut reasons = format!("another has started with transactional.id {id}");
        if code == InvalidProducerIdMapping {
            reasons += ", or the coordinator has forgotten that id";
        }
        if state.began.is_some_and(|it| it.elapsed() >= timeout) {
            let millis = timeout.as_millis();
            reasons +=
                &format!(", or the transaction outlasted {millis} ms (transaction.timeout.ms)");
        }
        if state.has_unanswered_init {
            reasons += ", or its own request for an epoch was held up and has now arrived";
        }
        reasons
    }
}

pub(super) fn is_busy(cause: &Cause) -> bool {
    matches!(cause, Cause::Broker { code, .. } if *code == ConcurrentTransactions)
}

fn comes_before_any_change(code: ResponseError) -> bool {
    matches!(
        code,
        ConcurrentTransactions
            | CoordinatorLoadInProgress
            | InvalidProducerEpoch
            | InvalidProducerIdMapping
            | InvalidTxnState
            | ProducerFenced
            | TransactionAbortable
            | TransactionalIdAuthorizationFailed
    )
}
