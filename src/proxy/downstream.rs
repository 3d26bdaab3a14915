//! The client's side of a session: whole requests in, whole replies out.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::Cursor;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout};
use tokio_util::io::poll_write_buf;

use super::Ending;
use super::request::not_kafka;
use crate::connection::{Frames, Memory};
use crate::diagnostics::Cause;
use crate::net::Socket;
use crate::wire::DecodeError;

/// While others wait for memory, a client gets this long for a frame, and a second more for each
/// of these many bytes that it moves.
const PATIENCE: (Duration, u64) = (Duration::from_secs(1), 10_000_000);
/// How long a client gets to take its last bytes.
const LINGER: Duration = Duration::from_secs(1);
/// A fatal `handshake_failure`, which clients report, where a mere close is retried in silence.
const TLS_ALERT: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 40];

pub(super) enum Event {
    Request(Bytes),
    /// Every reply so far is written.
    Flushed,
}

struct Reply {
    bytes: Chain<Cursor<[u8; 8]>, Bytes>,
    /// The frame as the broker sent it, whose memory also covers a rewritten one.
    _original: Bytes,
}

/// Since when the client has been the one that a large frame waits for.
#[derive(Clone, Copy)]
struct Transfer {
    began: Instant,
    moved: u64,
}

pub(super) struct Downstream {
    socket: Box<dyn Socket>,
    frames: Frames,
    frame_limit: usize,
    replies: VecDeque<Reply>,
    is_flushed: bool,
    reading: Option<Transfer>,
    writing: Option<Transfer>,
}

impl Downstream {
    pub fn new(socket: Box<dyn Socket>, memory: Memory, frame_limit: usize) -> Self {
        let mut frames = Frames::default();
        frames.memory = Some(memory);
        Self {
            socket,
            frames,
            frame_limit,
            replies: VecDeque::new(),
            is_flushed: true,
            reading: None,
            writing: None,
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.is_flushed
    }

    /// Queues `frame`, which has no length prefix, under the client's own correlation id.
    pub fn reply(&mut self, correlation_id: i32, frame: Bytes, original: Bytes) {
        let start = (frame.len() as u64) << 32 | u64::from(correlation_id as u32);
        let body = frame.slice(size_of_val(&correlation_id)..);
        self.replies.push_back(Reply {
            bytes: Cursor::new(start.to_be_bytes()).chain(body),
            _original: original,
        });
        self.is_flushed = false;
    }

    /// Whether the client has held a large frame up for longer than others should wait.
    pub fn is_slow(&self, now: Instant) -> bool {
        let (least, rate) = PATIENCE;
        let mut transfers = self.reading.iter().chain(&self.writing);
        transfers.any(|it| now >= it.began + least + Duration::from_secs(it.moved / rate))
    }

    /// Writes replies, and reads too if it `may_read`. Cancel-safe.
    pub async fn next(&mut self, may_read: bool) -> Result<Event, Ending> {
        poll_fn(|cx| {
            if !self.is_flushed && self.poll_write(cx)?.is_ready() {
                return Poll::Ready(Ok(Event::Flushed));
            }
            if may_read {
                return self.poll_read(cx).map_ok(Event::Request);
            }
            Poll::Pending
        })
        .await
    }

    /// Hangs up so that the client still gets the last replies, which a reset could cost it.
    pub async fn close(mut self, ending: &Ending) {
        if matches!(ending, Ending::Slow) {
            return self.socket.reset_on_drop();
        }
        self.frames = Frames::default();
        let _ = timeout(LINGER, async {
            poll_fn(|cx| self.poll_write(cx)).await.ok()?;
            if matches!(ending, Ending::Tls) {
                self.socket.write_all(&TLS_ALERT).await.ok()?;
            }
            self.socket.shutdown().await.ok()?;
            let nowhere = &mut tokio::io::sink();
            tokio::io::copy(&mut self.socket, nowhere).await.ok()
        })
        .await;
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Ending>> {
        while let Some(Reply { bytes, .. }) = self.replies.front_mut() {
            let transfer = self.writing.get_or_insert_with(Transfer::new);
            while bytes.has_remaining() {
                match ready!(poll_write_buf(Pin::new(&mut self.socket), cx, bytes)) {
                    Ok(0) | Err(_) => return Poll::Ready(Err(Ending::Left)),
                    Ok(count) => transfer.moved += count as u64,
                }
            }
            self.replies.pop_front();
        }
        ready!(Pin::new(&mut self.socket).poll_flush(cx)).map_err(|_| Ending::Left)?;
        (self.is_flushed, self.writing) = (true, None);
        Poll::Ready(Ok(()))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Ending>> {
        loop {
            let taken = self.frames.take(self.frame_limit);
            if let Some(frame) = taken.map_err(|cause| self.refuse(cause))? {
                self.reading = None;
                return Poll::Ready(Ok(frame));
            }
            let filled = self.frames.poll_fill(cx, &mut self.socket);
            if self.frames.awaits_memory() {
                self.reading = None;
            } else if self.frames.holds_memory() {
                self.reading.get_or_insert_with(Transfer::new);
            }
            let count = ready!(filled).map_err(|_| Ending::Left)?;
            self.reading
                .iter_mut()
                .for_each(|it| it.moved += count as u64);
        }
    }

    fn refuse(&self, cause: Cause) -> Ending {
        match (self.frames.partial(), cause) {
            ([0x16, 3, ..], _) => Ending::Tls,
            // Text and noise read as lengths of half a gigabyte and more.
            ([..0x20, ..], Cause::FrameTooLarge { announced, limit }) => {
                let size = announced as usize;
                Ending::BadRequest(DecodeError::FrameTooLarge { size, limit })
            }
            (start, _) => not_kafka(start),
        }
    }
}

impl Transfer {
    fn new() -> Self {
        let began = Instant::now();
        Self { began, moved: 0 }
    }
}
