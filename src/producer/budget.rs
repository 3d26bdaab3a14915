//! Counts the batches that have no result yet, and the memory that they hold.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::ProduceError;

/// Numbers the records that were queued between one flush and the next.
pub(super) type FlushId = u64;

/// The allocator reuses smaller buffers by itself.
const SMALLEST_SPARE: usize = 64 * 1024;

pub(super) struct MemoryBudget {
    limit: usize,
    accounts: Mutex<Accounts>,
    released: Notify,
}

#[derive(Default)]
struct Accounts {
    bytes: usize,
    batches: BTreeMap<FlushId, usize>,
    /// The buffers of written batches, for the next ones. The allocator would hand them back to the
    /// kernel, and each page would be faulted in anew. They take only room that no batch has.
    spares: Vec<Vec<u8>>,
    spare_bytes: usize,
    /// It is here before its batch is gone, so a transaction that has flushed can't miss it.
    first_failure: Option<ProduceError>,
}

impl Accounts {
    fn pop_spare(&mut self) -> Option<Vec<u8>> {
        let spare = self.spares.pop()?;
        self.spare_bytes -= spare.capacity();
        Some(spare)
    }

    fn trim_spares(&mut self, limit: usize) {
        let is_excess = |it: &Self| it.batches.is_empty() || it.bytes + it.spare_bytes > limit;
        while is_excess(self) && self.pop_spare().is_some() {}
    }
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

    /// An empty buffer of just this capacity.
    pub fn buffer(&self, capacity: usize) -> Vec<u8> {
        let spare = self.accounts.lock().pop_spare();
        (spare.filter(|it| it.capacity() == capacity))
            .unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    /// Enters a batch. Staying within [`Self::available`] is up to the caller.
    pub fn lease(self: &Arc<Self>, flush_id: FlushId, bytes: usize) -> Lease {
        let mut accounts = self.accounts.lock();
        accounts.bytes += bytes;
        *accounts.batches.entry(flush_id).or_default() += 1;
        accounts.trim_spares(self.limit);
        Lease {
            budget: Arc::clone(self),
            flush_id,
            bytes,
            spare: None,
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
    spare: Option<Vec<u8>>,
}

impl Lease {
    /// Passes the batch's buffer on when the lease ends, unless a request still has it.
    pub fn recycle(&mut self, batch: Bytes) {
        if batch.len() >= SMALLEST_SPARE {
            self.spare = batch.try_into_mut().ok().map(Vec::from);
        }
    }

    pub fn resize(&mut self, bytes: usize) {
        let mut accounts = self.budget.accounts.lock();
        accounts.bytes = accounts.bytes - self.bytes + bytes;
        accounts.trim_spares(self.budget.limit);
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
        if let Some(spare) = self.spare.take() {
            accounts.spare_bytes += spare.capacity();
            accounts.spares.push(spare);
        }
        accounts.trim_spares(self.budget.limit);
        drop(accounts);
        self.budget.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 100_000;

    fn write(budget: &Arc<MemoryBudget>) -> *const u8 {
        let (mut buffer, mut lease) = (budget.buffer(SIZE), budget.lease(0, SIZE));
        buffer.resize(SIZE - 1, 0);
        let place = buffer.as_ptr();
        lease.recycle(buffer.into());
        place
    }

    #[test]
    fn a_written_buffer_serves_again_but_takes_no_batchs_room_and_outlasts_none() {
        let budget = MemoryBudget::new(3 * SIZE);
        let spare_bytes = || budget.accounts.lock().spare_bytes;
        let mut queued = budget.lease(0, SIZE);
        let place = write(&budget);
        assert_eq!((spare_bytes(), write(&budget)), (SIZE, place));
        queued.resize(2 * SIZE + 1);
        assert_eq!(spare_bytes(), 0);
        queued.resize(SIZE);
        write(&budget);
        drop(queued);
        assert_eq!(spare_bytes(), 0);
    }
}
