//! The task that gets an epoch for each transaction, adds its partitions, and ends it.

use std::convert::Infallible;
use std::mem;

use tokio::time::{sleep, timeout};

use super::call::Refusal;
use super::classic;
use super::coordinator::Coordinator;
use super::state::{End, Phase, Protocol, Scope, State};
use super::{Remedy, TransactionError};
use crate::producer::budget::FlushId;
use crate::producer::error::Cause;
use crate::producer::sequencer::ProducerId;
use crate::protocol::ResponseError::{InvalidTxnState, TransactionAbortable};
use crate::retry::Backoff;

pub(super) async fn run(coordinator: Coordinator) {
    let transactions = &coordinator.transactions;
    let closed = async {
        transactions.until(|it| it.is_closed.then_some(())).await;
        let has_ended = |it: &mut State| (!matches!(it.phase, Phase::Ending(_))).then_some(());
        let limit = transactions.config().max_block;
        // The broker ends the transaction by itself in the end.
        let _ = timeout(limit, transactions.until(has_ended)).await;
    };
    tokio::select! {
        biased;
        Err(Refusal { cause, is_in_doubt }) = serve(&coordinator) => {
            tracing::warn!("a transactional producer has stopped: {cause}");
            transactions.fail(cause.clone());
            let mut error = TransactionError::new(cause, Remedy::GiveUp);
            transactions.update(|state| {
                state.phase = Phase::Stopped(error.clone());
                error.maybe_committed = is_in_doubt;
                state.outcome.get_or_insert(Err(error));
            });
        }
        () = closed => {}
    }
}

async fn serve(coordinator: &Coordinator) -> Result<Infallible, Refusal> {
    let mut producer_id = classic::take_over(coordinator, coordinator.init(None).await?).await?;
    loop {
        coordinator.transactions.update(|state| {
            (state.phase, state.began) = (Phase::Ready(producer_id), None);
            state.wanted.clear();
        });
        let end = add_partitions_until_end(coordinator, producer_id).await;
        let scope = mem::take(&mut coordinator.transactions.lock().scope);
        producer_id = match end {
            End::Commit => commit(coordinator, producer_id, &scope).await?,
            End::Abort => abort(coordinator, producer_id, &scope).await?,
        };
        producer_id =
            classic::shut_out_late_requests(coordinator, producer_id, scope.group).await?;
    }
}

async fn add_partitions_until_end(coordinator: &Coordinator, producer_id: ProducerId) -> End {
    let (transactions, client) = (&coordinator.transactions, &coordinator.client);
    let mut backoff = Backoff::retry(client.config(), client.random());
    loop {
        let work = transactions.until(|state| match state.phase {
            Phase::Ending(end) => Some(Err(end)),
            _ if state.wanted.is_empty() || transactions.check().is_err() => None,
            _ => Some(Ok(state.wanted.clone())),
        });
        let wanted = match work.await {
            Ok(wanted) => wanted,
            Err(end) => return end,
        };
        let protocol = transactions.lock().protocol;
        let refused = match protocol {
            Protocol::Classic => coordinator.add_partitions(producer_id, &wanted).await,
            Protocol::Kip890 => {
                coordinator.await_markers().await;
                Ok(Vec::new())
            }
        };
        match refused.map(|all| all.into_iter().min_by_key(|(_, code)| code.is_retriable())) {
            Ok(None) => {
                let mut state = transactions.lock();
                state.wanted.retain(|it| !wanted.contains(it));
                state.newly_added.extend(wanted.iter().cloned());
                state.scope.partitions.extend(wanted);
                transactions.producer.wake_sender.notify_one();
            }
            // The coordinator may not have heard of a new topic yet.
            Ok(Some((partition, code))) if code.is_retriable() => {
                transactions.lock().trouble = Some(Cause::broker(partition, code));
                client.request_refresh();
                sleep(backoff.pause()).await;
            }
            Ok(Some((partition, code))) => transactions.fail(Cause::broker(partition, code)),
            Err(refusal) => transactions.fail(refusal.cause),
        }
    }
}

async fn commit(
    coordinator: &Coordinator,
    producer_id: ProducerId,
    scope: &Scope,
) -> Result<ProducerId, Refusal> {
    let transactions = &coordinator.transactions;
    let result = if scope.is_empty() {
        Ok(producer_id)
    } else {
        coordinator.end(producer_id, End::Commit).await
    };
    let protocol = transactions.lock().protocol;
    match result {
        Ok(next) => {
            transactions.update(|state| state.outcome = Some(Ok(())));
            Ok(next)
        }
        // Under the classic protocol, a late InitProducerId makes the coordinator forget a commit.
        Err(refusal) if refusal.is_in_doubt && protocol == Protocol::Classic => Err(refusal),
        // The coordinator has aborted it, as it does at the timeout.
        Err(refusal) if refusal.is(InvalidTxnState) || refusal.is(TransactionAbortable) => {
            let cause = Cause::Aborted(Some(Box::new(refusal.cause)));
            transactions.fail(cause.clone());
            let error = TransactionError::new(cause, Remedy::Abort);
            transactions.update(|state| state.outcome = Some(Err(error)));
            abort(coordinator, producer_id, &Scope::default()).await
        }
        Err(refusal) => Err(refusal),
    }
}

async fn abort(
    coordinator: &Coordinator,
    producer_id: ProducerId,
    scope: &Scope,
) -> Result<ProducerId, Refusal> {
    let transactions = &coordinator.transactions;
    let budget = &transactions.producer.budget;
    budget.settled(FlushId::MAX).await;
    // A batch that failed leaves a gap in the numbers, and may still be on its way.
    let has_failed = budget.take_failure().is_some();
    let (protocol, is_in_doubt) = {
        let mut state = transactions.lock();
        state.unanswered += usize::from(has_failed);
        (state.protocol, state.unanswered > 0)
    };
    if !is_in_doubt && scope.is_empty() {
        return Ok(producer_id);
    }
    if is_in_doubt
        && protocol == Protocol::Classic
        && let Some(next) = classic::abort_by_fence(coordinator, producer_id, scope).await?
    {
        return Ok(next);
    }
    coordinator.abort(producer_id).await
}
