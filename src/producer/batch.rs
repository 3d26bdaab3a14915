//! A batch on its way: open for records at first, then sealed for the wire.

use std::mem;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::time::Instant;

use super::budget::{FlushId, Lease};
use super::compressor::{Compressing, Permit};
use super::delivery::{BatchResult, Delivery, Forwarding, Promise, Receipt};
use super::error::{Cause, ProduceError};
use super::record::{Header, Record};
use super::requested::Requested;
use super::sequencer::{Counted, Stamp};
use crate::config::{Compression, Limits};
use crate::wire::records::{Batch, BatchBuilder, BatchError, BatchHeader, Records};

/// What a batch costs besides its buffer: its place in a queue, its result, the allocator's share.
pub(super) const OVERHEAD: usize = 512;

/// When a batch got its first record. Records that move to another batch take this along.
#[derive(Clone, Copy, Debug)]
pub(super) struct FirstRecord {
    pub at: Instant,
    pub flush_id: FlushId,
    unix_micros: i64,
}

impl FirstRecord {
    pub fn new(at: Instant, flush_id: FlushId) -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            at,
            flush_id,
            unix_micros: since_epoch.as_micros() as i64,
        }
    }

    /// Counting from the origin saves each record a second reading of the clock.
    fn millisecond(&self, now: Instant) -> Millisecond {
        let micros = self.unix_micros + now.duration_since(self.at).as_micros() as i64;
        Millisecond {
            timestamp: micros / 1000,
            end: now.max(self.at) + Duration::from_micros(1000 - micros as u64 % 1000),
        }
    }
}

/// Thousands of records can share one, and comparing instants costs less than subtracting them.
#[derive(Clone, Copy)]
struct Millisecond {
    timestamp: i64,
    end: Instant,
}

/// What a batch owes its callers, whatever form its records are in.
pub(super) struct Ticket {
    pub first_record: FirstRecord,
    promise: Promise,
    lease: Lease,
}

impl Ticket {
    /// The result comes before the release, so that it is there when a flush returns.
    pub fn settle(self, outcome: BatchResult) {
        self.promise.keep(outcome);
    }

    pub fn fail(self, cause: Cause, maybe_written: bool) {
        let error = ProduceError::new(cause, maybe_written);
        self.lease.note_failure(&error);
        self.settle(BatchResult::Failed(error));
    }
}

pub(super) struct OpenBatch {
    pub ticket: Ticket,
    /// Set once a record has been turned away.
    pub is_full: bool,
    /// When it stops taking records.
    pub closes_at: Instant,
    requested: Requested,
    latest: Millisecond,
    builder: BatchBuilder,
    /// Once it is full, this may take the records and leave the builder empty.
    compressing: Option<Compressing>,
}

impl OpenBatch {
    /// `lease` must cover the buffer's capacity and the [`OVERHEAD`].
    pub fn new(first_record: FirstRecord, lease: Lease, buffer: Vec<u8>) -> Self {
        Self {
            ticket: Ticket {
                first_record,
                promise: Promise::default(),
                lease,
            },
            is_full: false,
            requested: Requested::default(),
            closes_at: first_record.at,
            latest: first_record.millisecond(first_record.at),
            builder: BatchBuilder::in_buffer(buffer),
            compressing: None,
        }
    }

    pub fn size(&self) -> usize {
        (self.compressing.as_ref()).map_or(self.builder.size(), |it| it.plain_size)
    }

    pub fn capacity(&self) -> usize {
        self.builder.capacity()
    }

    /// The partition that its first record asked for. While they wait for metadata, so did the rest.
    pub fn requested(&self) -> Option<i32> {
        self.requested.by(0)
    }

    pub fn size_with(&mut self, record: &Record<'_>, now: Instant) -> usize {
        let timestamp = self.timestamp(record, now);
        self.builder
            .size_with(timestamp, record.key, record.value, record.wire_headers())
    }

    /// Adds the record, unless that would take the batch past `max_size`.
    #[inline]
    pub fn push(&mut self, record: &Record<'_>, now: Instant, max_size: usize) -> Option<Delivery> {
        debug_assert!(self.compressing.is_none());
        let index = self.builder.len() as u32;
        let timestamp = self.timestamp(record, now);
        let headers = record.wire_headers();
        let added = self
            .builder
            .try_push(max_size, timestamp, record.key, record.value, headers);
        added.then(|| {
            self.requested.note(index, record.partition);
            self.ticket.promise.delivery(index)
        })
    }

    pub fn grow_to(&mut self, capacity: usize) {
        self.builder.grow_to(capacity);
        self.update_lease();
    }

    fn update_lease(&mut self) {
        self.ticket.lease.resize(self.capacity() + OVERHEAD);
    }

    pub fn can_be_compressed(&self) -> bool {
        self.is_full && self.compressing.is_none()
    }

    pub fn start_compressing(&mut self, permit: Permit) {
        self.compressing = Some(permit.compress(mem::take(&mut self.builder)));
    }

    /// `compression` applies unless compressing has begun. If the codec fails, so do the records.
    pub fn seal(self, compression: Compression, stamp: Option<Stamp>) -> Option<SealedBatch> {
        let plain_size = self.size();
        let (mut ticket, requested) = (self.ticket, self.requested);
        let finished = match self.compressing {
            // It is stamped when it is sent.
            Some(compressing) => compressing.finish(),
            None => (self.builder).finish_with(compression, |header| write_stamp(header, stamp)),
        };
        match finished {
            Ok(batch) => {
                if batch.bytes().len() < plain_size {
                    ticket.lease.resize(batch.bytes().len() + OVERHEAD);
                }
                Some(SealedBatch {
                    ticket,
                    failures: 0,
                    plain_size,
                    requested,
                    batch,
                })
            }
            Err(error) => {
                ticket.fail(Cause::Codec(error), false);
                None
            }
        }
    }

    #[inline]
    fn timestamp(&mut self, record: &Record<'_>, now: Instant) -> i64 {
        if now >= self.latest.end {
            self.latest = self.ticket.first_record.millisecond(now);
        }
        record.timestamp.unwrap_or(self.latest.timestamp)
    }
}

pub(super) struct SealedBatch {
    pub ticket: Ticket,
    /// The attempts that count against `retries`.
    pub failures: u32,
    /// The size before compression.
    pub plain_size: usize,
    requested: Requested,
    batch: Batch,
}

impl Counted for SealedBatch {
    fn records(&self) -> u32 {
        self.batch.header().record_count as u32
    }
}

impl SealedBatch {
    pub fn size(&self) -> usize {
        self.batch.bytes().len()
    }

    pub fn settle_as_written(mut self, receipt: Receipt) {
        // A codec's output is not of the size that the next batch will ask for.
        if self.size() == self.plain_size {
            self.ticket.lease.recycle(self.batch.into_bytes());
        }
        self.ticket.settle(BatchResult::Written(receipt));
    }

    pub fn stamped(&mut self, stamp: Option<Stamp>) -> Bytes {
        self.batch.edit(|header| write_stamp(header, stamp));
        self.batch.bytes().clone()
    }

    /// Hands each record to `place`, and has its delivery follow it there.
    pub fn scatter(self, mut place: impl FnMut(u32, Record<'_>) -> Result<Delivery, ProduceError>) {
        let records = match self.read() {
            Ok(records) => records,
            Err(error) => return self.ticket.fail(Cause::Codec(error), true),
        };
        let is_awaited = self.ticket.promise.is_awaited();
        let mut forwarding = Forwarding::default();
        let mut headers = Vec::new();
        for (index, stored) in (0..).zip(&records) {
            headers.clear();
            headers.extend(stored.headers().map(|(name, value)| Header { name, value }));
            let record = Record {
                partition: self.requested.by(index),
                key: stored.key,
                value: stored.value,
                ..Record::to("")
            };
            let destination = place(index, record.timestamp(stored.timestamp).headers(&headers));
            let destination = destination.inspect_err(|it| self.ticket.lease.note_failure(it));
            if is_awaited {
                forwarding.push(destination.unwrap_or_else(Delivery::failed));
            }
        }
        self.ticket.settle(BatchResult::Moved(forwarding));
    }

    /// Rebuilds the records as `N` batches at most. `sort` names each one's piece, or fails it.
    pub fn divide<const N: usize>(
        self,
        compression: Compression,
        mut sort: impl FnMut(u32) -> Result<usize, ProduceError>,
    ) -> Vec<Self> {
        let (first_record, failures) = (self.ticket.first_record, self.failures);
        let mut pieces: [_; N] = std::array::from_fn(|_| {
            OpenBatch::new(
                first_record,
                self.ticket.lease.sibling(OVERHEAD),
                Vec::new(),
            )
        });
        self.scatter(|index, record| {
            let delivery = pieces[sort(index)?].push(&record, first_record.at, usize::MAX);
            Ok(delivery.expect("part of a batch fits a batch"))
        });
        let seal = |mut piece: OpenBatch| {
            piece.update_lease();
            Some(Self {
                failures,
                ..piece.seal(compression, None)?
            })
        };
        pieces
            .into_iter()
            .filter(|piece| !piece.builder.is_empty())
            .filter_map(seal)
            .collect()
    }

    fn read(&self) -> Result<Records, BatchError> {
        self.batch.records(&Limits {
            decompressed_bytes: self.plain_size,
            ..Limits::default()
        })
    }
}

fn write_stamp(header: &mut BatchHeader, stamp: Option<Stamp>) {
    if let Some(Stamp {
        producer_id,
        sequence,
    }) = stamp
    {
        header.producer_id = producer_id.id;
        header.producer_epoch = producer_id.epoch;
        header.is_transactional = producer_id.is_transactional;
        header.base_sequence = sequence;
    }
}
