//! One direction of a relayed connection.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::Instant;
use tokio_util::io::poll_read_buf;

use crate::testkit::alarm::Alarm;

const READ_SIZE: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Pump {
    spare: BytesMut,
    /// Chunks, with the time that each was read.
    queue: VecDeque<(Instant, Bytes)>,
    queued: usize,
    alarm: Alarm,
    pub source_ended: bool,
    /// Everything is passed on, the end of the stream included.
    pub finished: bool,
}

impl Pump {
    /// Reads until `capacity` bytes are queued, and says whether anything happened.
    pub fn fill(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut (impl AsyncRead + Unpin),
        capacity: usize,
    ) -> bool {
        let mut progress = false;
        while !self.source_ended && self.queued < capacity {
            if self.spare.capacity() < READ_SIZE / 8 {
                self.spare.reserve(READ_SIZE);
            }
            match poll_read_buf(Pin::new(&mut *source), cx, &mut self.spare) {
                Poll::Pending => break,
                Poll::Ready(Ok(0) | Err(_)) => self.source_ended = true,
                Poll::Ready(Ok(count)) => {
                    self.queued += count;
                    self.queue
                        .push_back((Instant::now(), self.spare.split().freeze()));
                }
            }
            progress = true;
        }
        progress
    }

    /// Writes what has waited for `delay`, and says whether anything happened.
    pub fn drain(
        &mut self,
        cx: &mut Context<'_>,
        sink: &mut (impl AsyncWrite + Unpin),
        delay: Duration,
    ) -> bool {
        let mut progress = false;
        while let Some((read_at, chunk)) = self.queue.front_mut() {
            if !delay.is_zero() && Instant::now() < *read_at + delay {
                self.alarm.set(cx, Some(*read_at + delay));
                return progress;
            }
            let count = match Pin::new(&mut *sink).poll_write(cx, chunk) {
                Poll::Pending => return progress,
                Poll::Ready(Ok(count @ 1..)) => count,
                // Dropping replies, and not the connection, lets a broker work through the
                // requests of a client that has gone.
                Poll::Ready(_) => chunk.len(),
            };
            chunk.advance(count);
            self.queued -= count;
            if chunk.is_empty() {
                self.queue.pop_front();
            }
            progress = true;
        }
        if self.source_ended && !self.finished {
            self.finished = Pin::new(sink).poll_shutdown(cx).is_ready();
            progress |= self.finished;
        }
        progress
    }
}
