//! A record's result. The records of a batch share one, so a record costs no allocation.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use parking_lot::Mutex;

use super::error::{Cause, ProduceError};

/// Where a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Receipt {
    /// The record's partition.
    pub partition: i32,
    /// The record's offset. It is unknown with `acks=0`, and if a broker acknowledges a resend
    /// without saying where the original is.
    pub offset: Option<i64>,
}

/// A future for the result of a queued record.
///
/// The record is sent whether or not this is polled, and dropping it cancels nothing.
pub struct Delivery {
    cell: Arc<ResultCell>,
    index: u32,
    /// Where the cell keeps this future's waker.
    waker: u32,
}

const NO_WAKER: u32 = u32::MAX;

impl Future for Delivery {
    type Output = Result<Receipt, ProduceError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        loop {
            match this.cell.outcome.get() {
                Some(BatchResult::Written(first)) => {
                    let offset = first
                        .offset
                        .and_then(|base| base.checked_add(this.index.into()));
                    return Poll::Ready(Ok(Receipt { offset, ..*first }));
                }
                Some(BatchResult::Failed(error)) => return Poll::Ready(Err(error.clone())),
                Some(BatchResult::Moved(forwarding)) => *this = forwarding.follow(this.index),
                None => {
                    if this.register(cx.waker()) {
                        return Poll::Pending;
                    }
                }
            }
        }
    }
}

impl Delivery {
    fn new(cell: &Arc<ResultCell>, index: u32) -> Self {
        Self {
            cell: Arc::clone(cell),
            index,
            waker: NO_WAKER,
        }
    }

    pub(super) fn failed(error: ProduceError) -> Self {
        let promise = Promise::default();
        let delivery = promise.delivery(0);
        promise.keep(BatchResult::Failed(error));
        delivery
    }

    /// Whether its record started a batch.
    pub(super) fn is_first(&self) -> bool {
        self.index == 0
    }

    /// Returns false if the outcome arrived meanwhile.
    fn register(&mut self, waker: &Waker) -> bool {
        let mut wakers = self.cell.wakers.lock();
        if self.cell.outcome.get().is_some() {
            return false;
        }
        match wakers.get_mut(self.waker as usize) {
            Some(registered) => registered.clone_from(waker),
            None => {
                self.waker = wakers.len() as u32;
                wakers.push(waker.clone());
            }
        }
        true
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct ResultCell {
    outcome: OnceLock<BatchResult>,
    wakers: Mutex<Vec<Waker>>,
}

/// What became of a batch.
pub(super) enum BatchResult {
    /// Holds the receipt of the first record.
    Written(Receipt),
    Failed(ProduceError),
    Moved(Forwarding),
}

/// The duty to give the records of one batch their result.
#[derive(Default)]
pub(super) struct Promise(Arc<ResultCell>);

impl Promise {
    pub fn delivery(&self, index: u32) -> Delivery {
        Delivery::new(&self.0, index)
    }

    /// Whether anyone is left to hear the outcome.
    pub fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn keep(self, outcome: BatchResult) {
        self.0.outcome.get_or_init(|| outcome);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        // Only the end of the runtime drops a promise that was not kept.
        self.0
            .outcome
            .get_or_init(|| BatchResult::Failed(ProduceError::new(Cause::Closed, true)));
        let wakers = mem::take(&mut *self.0.wakers.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// Where the records of a batch went when it was split, or shared out among partitions.
#[derive(Default)]
pub(super) struct Forwarding {
    /// The old index at which each run of neighbours starts, and the new place of its first record.
    runs: Vec<(u32, Delivery)>,
    records: u32,
}

impl Forwarding {
    /// Notes the new place of the next record.
    pub fn push(&mut self, place: Delivery) {
        let continues_run = self.runs.last().is_some_and(|(start, first)| {
            Arc::ptr_eq(&first.cell, &place.cell)
                && first.index + (self.records - start) == place.index
        });
        if !continues_run {
            self.runs.push((self.records, place));
        }
        self.records += 1;
    }

    fn follow(&self, index: u32) -> Delivery {
        let run = self.runs.partition_point(|(start, _)| *start <= index) - 1;
        let (start, first) = &self.runs[run];
        Delivery::new(&first.cell, first.index + (index - start))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn written(partition: i32, offset: i64) -> BatchResult {
        BatchResult::Written(Receipt {
            partition,
            offset: Some(offset),
        })
    }

    #[test]
    fn a_delivery_follows_its_record_into_another_batch() {
        let [old, left, right] = std::array::from_fn(|_| Promise::default());
        let deliveries = [0, 1, 2, 3, 4].map(|index| old.delivery(index));
        let mut forwarding = Forwarding::default();
        forwarding.push(left.delivery(3));
        forwarding.push(left.delivery(4));
        forwarding.push(Delivery::failed(ProduceError::new(Cause::Closed, false)));
        forwarding.push(left.delivery(5));
        forwarding.push(right.delivery(0));
        assert_eq!(forwarding.runs.len(), 4);
        old.keep(BatchResult::Moved(forwarding));
        left.keep(written(0, 100));
        right.keep(written(1, 200));

        let offsets = deliveries.map(|delivery| delivery.now_or_never().unwrap().ok()?.offset);
        assert_eq!(offsets, [Some(103), Some(104), None, Some(105), Some(200)]);
    }

    #[test]
    fn polling_again_keeps_no_more_wakers() {
        let promise = Promise::default();
        let mut deliveries = [promise.delivery(0), promise.delivery(1)];
        for turn in 0..100 {
            assert!((&mut deliveries[turn % 2]).now_or_never().is_none());
        }
        assert_eq!(promise.0.wakers.lock().len(), 2);
    }

    #[test]
    fn a_dropped_promise_still_gives_a_result() {
        let delivery = Promise::default().delivery(0);
        assert!(
            delivery
                .now_or_never()
                .unwrap()
                .unwrap_err()
                .maybe_written()
        );
    }
}
