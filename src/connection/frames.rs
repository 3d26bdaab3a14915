//! Cuts a byte stream into frames.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::AsyncRead;
use tokio_util::io::poll_read_buf;

use super::memory::{Claim, Memory};
use super::spares::Spares;
use crate::BoxFuture;
use crate::diagnostics::Cause;

const PREFIX: usize = 4;
/// Room for a few small replies in one read.
const SMALL_READ: usize = 4096;
/// A frame may claim this much on the strength of its announced size alone.
const FIRST_CLAIM: usize = 64 * 1024;
/// Beyond that, it may claim this many times what has arrived. Less would mean more copying.
const GROWTH: usize = 16;
/// A buffer this small never waits for [`Memory`], so heartbeats pass however short that is.
pub(crate) const UNCOUNTED: usize = 2 * SMALL_READ;

#[derive(Default)]
pub(crate) struct Frames {
    buffer: BytesMut,
    pub memory: Option<Memory>,
    claim: Option<Claim>,
    claiming: Option<BoxFuture<'static, Claim>>,
    /// The size of the last frame. The next is often alike, and is spared the copying.
    last_size: usize,
    /// The whole size of the allocation behind `buffer`.
    allocated: usize,
    spares: Spares,
}

struct Claimed {
    frame: Bytes,
    _claim: Claim,
}

impl AsRef<[u8]> for Claimed {
    fn as_ref(&self) -> &[u8] {
        &self.frame
    }
}

impl Frames {
    #[cfg(feature = "proxy")]
    pub fn holds_memory(&self) -> bool {
        self.claim.is_some()
    }

    pub fn awaits_memory(&self) -> bool {
        self.claiming.is_some()
    }

    /// The bytes that have arrived and are not yet part of a whole frame.
    pub fn partial(&self) -> &[u8] {
        &self.buffer
    }

    /// The size that the next frame announces.
    pub fn announced(&self) -> Option<u32> {
        self.buffer.first_chunk().copied().map(u32::from_be_bytes)
    }

    /// The next whole frame, without its prefix.
    pub fn take(&mut self, limit: usize) -> Result<Option<Bytes>, Cause> {
        let Some(announced) = self.announced() else {
            return Ok(None);
        };
        let size = announced as usize;
        if size > limit {
            return Err(Cause::FrameTooLarge { announced, limit });
        }
        if self.buffer.len() - PREFIX < size {
            return Ok(None);
        }
        self.buffer.advance(PREFIX);
        self.last_size = size;
        let frame = self.buffer.split_to(size).freeze();
        if size > FIRST_CLAIM || self.claim.is_some() {
            // What follows moves out, so that the large allocation is free once the frame is dropped.
            let rest = BytesMut::from(&self.buffer[..]);
            let used = std::mem::replace(&mut self.buffer, rest);
            // The proxy's memory has to be given back with its claim.
            if self.memory.is_none() {
                self.spares.keep(used, self.allocated);
            }
        } else {
            self.spares.clear();
        }
        Ok(Some(match self.claim.take() {
            Some(_claim) => Bytes::from_owner(Claimed { frame, _claim }),
            None => frame,
        }))
    }

    /// Reads once, and says how many bytes came.
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncRead + Unpin),
    ) -> Poll<Result<usize, Cause>> {
        if self.buffer.len() == self.buffer.capacity() {
            ready!(self.poll_grow(cx));
        }
        Poll::Ready(
            match ready!(poll_read_buf(Pin::new(socket), cx, &mut self.buffer))? {
                0 => Err(Cause::Closed),
                count => Ok(count),
            },
        )
    }

    fn poll_grow(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let arrived = self.buffer.len();
        let whole = self
            .announced()
            .map_or(0, |size| (size as usize).saturating_add(PREFIX));
        let proven = arrived.saturating_mul(GROWTH);
        let earned = (proven.max(self.last_size.saturating_mul(2))).max(FIRST_CLAIM);
        let capacity = whole.min(earned).max(arrived + SMALL_READ);
        if let Some(memory) = &self.memory
            && capacity > UNCOUNTED
            && !self.claim.as_ref().is_some_and(|it| it.is_excess)
        {
            let claiming =
                (self.claiming).get_or_insert_with(|| Box::pin(memory.clone().claim(capacity)));
            self.claim = Some(ready!(claiming.as_mut().poll(cx)));
            self.claiming = None;
        }
        let mut larger = match self.memory {
            None if whole > FIRST_CLAIM => self.spares.take(whole, capacity),
            _ => BytesMut::with_capacity(capacity),
        };
        self.allocated = larger.capacity();
        larger.extend_from_slice(&self.buffer);
        self.buffer = larger;
        Poll::Ready(())
    }
}

/// The correlation id that starts a reply.
pub(super) fn correlation_id(frame: &[u8]) -> Option<i32> {
    frame.first_chunk().copied().map(i32::from_be_bytes)
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    async fn read_all(frames: &mut Frames, mut bytes: &[u8]) {
        while poll_fn(|cx| frames.poll_fill(cx, &mut bytes)).await.is_ok() {}
    }

    #[tokio::test]
    async fn an_announced_size_claims_no_memory() {
        let mut frames = Frames::default();
        let mut bytes = 100_000_000_u32.to_be_bytes().to_vec();
        bytes.resize(10_000, 0);
        read_all(&mut frames, &bytes).await;
        assert_eq!(frames.take(usize::MAX).unwrap(), None);
        assert!(frames.buffer.capacity() <= GROWTH * bytes.len());
    }

    #[tokio::test]
    async fn a_large_buffer_serves_again_once_its_frame_is_dropped() {
        let mut frames = Frames::default();
        let mut next = async |size: u32, filler| {
            let bytes = [&size.to_be_bytes()[..], &vec![filler; size as usize]].concat();
            read_all(&mut frames, &bytes).await;
            let frame = frames.take(usize::MAX).unwrap().unwrap();
            assert_eq!(frame, bytes[PREFIX..]);
            frame
        };
        let (first, held) = (next(200_000, 1).await, next(200_000, 2).await);
        let place = first.as_ptr();
        drop(first);
        // This would take the place, had the buffer been freed.
        let _decoy = Vec::<u8>::with_capacity(225_004);
        assert_eq!(next(210_000, 3).await.as_ptr(), place);
        assert_ne!(next(100_000, 4).await.as_ptr(), held.as_ptr());
        assert!(held.iter().all(|it| *it == 2));
    }

    #[tokio::test]
    async fn frames_come_out_whole_however_the_bytes_arrive() {
        let bodies = [vec![1; 5], vec![], vec![2; 200_000], vec![3; 4096]];
        let stream: Vec<u8> = (bodies.iter())
            .flat_map(|body| [&(body.len() as u32).to_be_bytes()[..], body].concat())
            .collect();
        for step in [1, 3, 4097, stream.len()] {
            let (mut frames, mut seen) = (Frames::default(), Vec::new());
            for piece in stream.chunks(step) {
                read_all(&mut frames, piece).await;
                seen.extend(std::iter::from_fn(|| frames.take(200_000).unwrap()));
            }
            assert_eq!(seen, bodies);
        }
    }
}
