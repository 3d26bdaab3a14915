//! What the caller, the sender and the coordinator's task know of the open transaction.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Remedy, TransactionError};
use crate::config::ProducerConfig;
use crate::producer::ProduceError;
use crate::producer::buffer::PartitionId;
use crate::producer::error::Cause;
use crate::producer::sequencer::ProducerId;
use crate::producer::shared::Shared;
use crate::protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, GroupId, ProduceRequest, TransactionalId,
    TxnOffsetCommitRequest,
};
use crate::protocol::protocol::Request;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::producer) enum Protocol {
    /// The producer adds each partition before it writes to it, and keeps its epoch.
    Classic,
    /// Brokers add the partitions, and each end brings a new epoch.
    Kip890,
}

impl Protocol {
    /// A broker tells the protocols apart by the version of each request.
    pub fn newest<R: Request>(self) -> i16 {
        match (self, R::KEY) {
            (Self::Classic, ProduceRequest::KEY) => 11,
            (Self::Classic, EndTxnRequest::KEY | TxnOffsetCommitRequest::KEY) => 4,
            // Later ones are for brokers.
            (_, AddPartitionsToTxnRequest::KEY) => 3,
            _ => i16::MAX,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Commit,
    Abort,
}

#[derive(Clone, Debug)]
pub(super) enum Phase {
    /// The first epoch has yet to be granted.
    Starting,
    Ready(ProducerId),
    Open(ProducerId),
    Ending(End),
    Stopped(TransactionError),
}

/// What one transaction may have written to. Under the classic protocol, the coordinator has it all.
#[derive(Default)]
pub(super) struct Scope {
    pub partitions: BTreeSet<PartitionId>,
    pub group: Option<GroupId>,
}

impl Scope {
    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty() && self.group.is_none()
    }
}

/// An end under KIP-890 whose markers the coordinator may still be writing.
#[derive(Clone, Copy)]
pub(super) struct Unmarked {
    pub producer_id: ProducerId,
    pub end: End,
    /// Until then it pays to ask before the next write.
    pub until: Instant,
}

pub(in crate::producer) struct State {
    pub protocol: Protocol,
    /// The partitions that the sender has yet to hear it may write to.
    pub newly_added: Vec<PartitionId>,
    /// Why the latest request to a coordinator is being repeated.
    pub trouble: Option<Cause>,
    pub(super) phase: Phase,
    pub(super) scope: Scope,
    /// The partitions whose batches wait for the coordinator.
    pub(super) wanted: BTreeSet<PartitionId>,
    pub(super) unmarked: Option<Unmarked>,
    /// When the open transaction first had something for a broker.
    pub(super) began: Option<Instant>,
    /// How many requests of this epoch have had no answer, and so may yet arrive.
    pub(super) unanswered: usize,
    /// Whether any InitProducerId so far may, which would fence this producer.
    pub(super) has_unanswered_init: bool,
    /// Whether the latest transaction was committed. `None` until that is known.
    pub(super) outcome: Option<Result<(), TransactionError>>,
    /// The caller will begin no other.
    pub(super) is_closed: bool,
}

pub(in crate::producer) struct Transactions {
    pub id: TransactionalId,
    pub(super) producer: Arc<Shared>,
    /// It comes after the producer's buffer.
    state: Mutex<State>,
    changed: Notify,
}

impl Transactions {
    pub(super) fn new(producer: Arc<Shared>) -> Arc<Self> {
        let too_early = Cause::Invalid("no transaction has been begun".into());
        let state = State {
            protocol: Protocol::Classic,
            newly_added: Vec::new(),
            trouble: None,
            phase: Phase::Starting,
            scope: Scope::default(),
            wanted: BTreeSet::new(),
            unmarked: None,
            began: None,
            unanswered: 0,
            has_unanswered_init: false,
            outcome: Some(Err(TransactionError::new(too_early, Remedy::Abort))),
            is_closed: false,
        };
        let id = producer.config.producer.transactional_id.clone();
        Arc::new(Self {
            id: TransactionalId(id.unwrap_or_default().into()),
            producer,
            state: Mutex::new(state),
            changed: Notify::new(),
        })
    }

    pub(super) fn config(&self) -> &ProducerConfig {
        &self.producer.config.producer
    }

    /// For reading, and for changes that nobody waits on.
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_waiters();
    }

    pub(super) async fn until<T>(&self, mut look: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&mut self.lock()) {
                return found;
            }
            changed.await;
        }
    }

    /// The epoch under which to write to a partition, once it is in the open transaction.
    pub fn join(&self, partition: &PartitionId, now: Instant) -> Option<ProducerId> {
        let mut state = self.lock();
        let Phase::Open(producer_id) = state.phase else {
            return None;
        };
        state.began.get_or_insert(now);
        if state.scope.partitions.contains(partition) {
            return Some(producer_id);
        }
        if state.protocol == Protocol::Kip890 && state.unmarked.is_none_or(|it| now >= it.until) {
            state.scope.partitions.insert(partition.clone());
            return Some(producer_id);
        }
        if state.wanted.insert(partition.clone()) {
            self.changed.notify_waiters();
        }
        None
    }

    /// Whether the partition's next batch may be under the same epoch as its last.
    pub fn may_continue(&self, partition: &PartitionId) -> bool {
        let state = self.lock();
        state.protocol == Protocol::Classic || state.scope.partitions.contains(partition)
    }

    /// Rules out a commit of the open transaction, or else of the next, and has its batches failed.
    pub fn fail(&self, cause: Cause) {
        (self.producer.budget).note_failure(&ProduceError::new(cause, false));
        self.producer.wake_sender.notify_one();
    }

    /// Fails if the open transaction can't be committed.
    pub(super) fn check(&self) -> Result<(), TransactionError> {
        let failure = self.producer.budget.first_failure();
        failure.map_or(Ok(()), |it| Err(TransactionError::of(it)))
    }

    /// Hands the open transaction, if there is one, to the task.
    pub(super) fn end(&self, end: End) {
        self.update(|state| {
            if !matches!(state.phase, Phase::Open(_)) {
                return;
            }
            let aborted = || Err(TransactionError::new(Cause::Aborted(None), Remedy::Abort));
            (state.phase, state.outcome) = (Phase::Ending(end), (end == End::Abort).then(aborted));
            if !self.producer.budget.is_empty() {
                self.fail(Cause::Aborted(None));
            }
        });
    }
}
