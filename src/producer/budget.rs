//! Counts the batches that have no result yet, and the memory that they hold.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::ProduceError;

/// Numbers the records that were queued between one flush and the next.
pub(super) type FlushId = u64;

pub(super) struct MemoryBudget {
    limit: usize,
    accounts: Mutex<Accounts>,
    released: Notify,
}

#[derive(Default)]
struct Accounts {
    bytes: usize,
    batches: BTreeMap<FlushId, usize>,
    /// It is here before its batch is gone, so a transaction that has flushed can't miss it.
    first_failure: Option<ProduceError>,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            accounts: Mutex::default(),
            released: Notify::new(),
        })
    }

    pub fn available(&self) -> usize {
        self.limit.saturating_sub(self.accounts.lock().bytes)
    }

    /// The batches, and their bytes.
    pub fn used(&self) -> (usize, usize) {
        let accounts = self.accounts.lock();
        (accounts.batches.values().sum(), accounts.bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.accounts.lock().batches.is_empty()
    }

    pub fn has_several(&self) -> bool {
        // None of the counts is zero, and there can be one for each flush that waits.
        self.accounts.lock().batches.values().take(2).sum::<usize>() > 1
    }

    pub fn note_failure(&self, error: &ProduceError) {
        (self.accounts.lock().first_failure).get_or_insert_with(|| error.clone());
    }

    pub fn first_failure(&self) -> Option<ProduceError> {
        self.accounts.lock().first_failure.clone()
    }

    pub fn take_failure(&self) -> Option<ProduceError> {
        self.accounts.lock().first_failure.take()
    }

    /// Enters a batch. Staying within [`Self::available`] is up to the caller.
    pub fn lease(self: &Arc<Self>, flush_id: FlushId, bytes: usize) -> Lease {
        let mut accounts = self.accounts.lock();
        accounts.bytes += bytes;
        *accounts.batches.entry(flush_id).or_default() += 1;
        Lease {
            budget: Arc::clone(self),
            flush_id,
            bytes,
        }
    }

    /// Completes at the first release after this call.
    pub fn released(&self) -> Notified<'_> {
        self.released.notified()
    }

    /// Waits until no batch is left that `flush_id` or an earlier flush covers.
    pub async fn settled(&self, flush_id: FlushId) {
        loop {
            let released = self.released();
            if self
                .accounts
                .lock()
                .batches
                .range(..=flush_id)
                .next()
                .is_none()
            {
                return;
            }
            released.await;
        }
    }
}

/// One batch's entry in the budget, until it is dropped.
pub(super) struct Lease {
    budget: Arc<MemoryBudget>,
    flush_id: FlushId,
    bytes: usize,
}

impl Lease {
    pub fn resize(&mut self, bytes: usize) {
        let mut accounts = self.budget.accounts.lock();
        accounts.bytes = accounts.bytes - self.bytes + bytes;
        drop(accounts);
        if bytes < self.bytes {
            self.budget.released.notify_waiters();
        }
        self.bytes = bytes;
    }

    pub fn note_failure(&self, error: &ProduceError) {
        self.budget.note_failure(error);
    }

    /// A lease for another batch that the same flush waits for.
    pub fn sibling(&self, bytes: usize) -> Self {
        self.budget.lease(self.flush_id, bytes)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut accounts = self.budget.accounts.lock();
        accounts.bytes -= self.bytes;
        if let Entry::Occupied(mut batches) = accounts.batches.entry(self.flush_id) {
            *batches.get_mut() -= 1;
            if *batches.get() == 0 {
                batches.remove();
            }
        }
        drop(accounts);
        self.budget.released.notify_waiters();
    }
}
