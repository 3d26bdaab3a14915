//! Writes requests in order, and pairs each reply with its request.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiVersionsRequest;
use tokio::io::AsyncWrite;

use super::call::Call;
use super::frames::correlation_id;
use super::{Link, Profile, RequestCopy};
use crate::diagnostics::{Cause, Error};
use crate::net::Socket;
use crate::wire::api::{Purpose, Repeat, throttle};
use crate::wire::{Outgoing, handshake};

const SLICES_PER_WRITE: usize = 64;
/// After this many reads the task yields, so that a flood cannot starve its timers.
const READS_PER_POLL: usize = 128;
/// Each waits in the broker's socket until the request before it is answered.
const MAX_PROBE_REQUESTS: usize = 64;

/// What one round of reading and writing did.
#[derive(Debug, Default)]
pub(super) struct Activity {
    pub read: usize,
    pub written: usize,
    /// A reply has begun, and we leave the rest unread for want of memory.
    pub held: bool,
    /// A write that had to wait went through, so the peer is reading.
    pub unblocked: bool,
    /// The oldest request is done.
    pub advanced: bool,
    pub throttle: Duration,
}

pub(super) struct Pipeline {
    link: Link,
    unwritten: VecDeque<(i32, Call)>,
    /// How much of the first of `unwritten` the socket has taken.
    written: usize,
    blocked: bool,
    unanswered: VecDeque<(i32, Call)>,
    latest_one_way: Option<i32>,
    /// The start of a length prefix that probes send ahead of the next frame.
    sent_ahead: Vec<u8>,
}

impl Pipeline {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            unwritten: VecDeque::new(),
            written: 0,
            blocked: false,
            unanswered: VecDeque::new(),
            latest_one_way: None,
            sent_ahead: Vec::new(),
        }
    }

    pub fn socket(&mut self) -> &mut Box<dyn Socket> {
        &mut self.link.socket
    }

    pub fn push(&mut self, mut call: Call) {
        if !call
            .frame
            .length_prefix()
            .starts_with(&mem::take(&mut self.sent_ahead))
        {
            self.push_probe_request();
        }
        if let (None, Some(caller)) = (&self.link.frames.memory, &call.caller) {
            self.link.frames.memory = caller.memory().cloned();
        }
        let id = self.link.next_id();
        call.frame.set_correlation_id(id);
        self.unwritten.push_back((id, call));
    }

    /// Queues something for the sake of its TCP acknowledgement, when all else has been written.
    ///
    /// With `by_byte` that is one more byte of a length prefix, which costs the broker nothing and
    /// counts towards no quota. Most frames start with the same zeros, and leave them out.
    pub fn push_probe(&mut self, by_byte: bool) {
        let requests = self.unanswered.iter().filter(|(_, it)| it.caller.is_none());
        if requests.count() >= MAX_PROBE_REQUESTS {
            return;
        }
        match self
            .probe_frame()
            .length_prefix()
            .get(self.sent_ahead.len())
        {
            Some(&byte) if by_byte => self.sent_ahead.push(byte),
            _ => self.push_probe_request(),
        }
    }

    fn push_probe_request(&mut self) {
        self.push(Call {
            frame: self.probe_frame(),
            profile: Profile::of(&ApiVersionsRequest::default()),
            caller: None,
        });
    }

    fn probe_frame(&self) -> Outgoing {
        handshake::encode(self.link.greeting_version, 0, &self.link.client_id, None).into()
    }

    /// What leaving the connection now would ask of those whose requests may have been sent.
    pub fn repeat(&self) -> Repeat {
        let calls = self.unanswered.iter().chain(self.unwritten.front());
        let least = calls
            .filter(|(_, it)| it.caller.is_some())
            .map(|(_, it)| it.profile.repeat)
            .min();
        // Nothing tells whether such a request has arrived.
        least
            .filter(|_| self.latest_one_way.is_none())
            .unwrap_or_default()
    }

    pub fn is_pinned(&self) -> bool {
        let mut calls = self.unanswered.iter().chain(self.unwritten.front());
        calls.any(|(_, it)| it.profile.is_pinned && it.is_awaited())
    }

    /// Whether records have gone out that no reply has confirmed.
    pub fn carries_records(&self) -> bool {
        let is_produce = |(_, it): &(_, Call)| Purpose::of(it.profile.api) == Purpose::Produce;
        self.has_sent_one_way() || self.unanswered.iter().any(is_produce)
    }

    /// Copies the oldest request that is no probe.
    pub fn copy_oldest(&mut self) -> Option<RequestCopy> {
        let mut calls = self.unanswered.iter_mut().chain(&mut self.unwritten);
        let (_, call) = calls.find(|(_, call)| call.caller.is_some())?;
        let caller = call
            .caller
            .as_mut()
            .filter(|_| call.profile.repeat == Repeat::Freely)?;
        caller.copy(&call.frame)
    }

    /// The profile of the request whose turn it is.
    pub fn oldest(&self) -> Option<Profile> {
        let (_, call) = self.unanswered.front().or(self.unwritten.front())?;
        Some(call.profile)
    }

    pub fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty() || self.written < self.sent_ahead.len() || self.blocked
    }

    pub fn has_sent_one_way(&self) -> bool {
        self.latest_one_way.is_some()
    }

    pub fn has_unanswered(&self) -> bool {
        !self.unanswered.is_empty()
    }

    /// Whether closing now would cost nobody anything.
    pub fn is_drained(&self) -> bool {
        self.unwritten.is_empty() && !self.unanswered.iter().any(|(_, call)| call.is_awaited())
    }

    /// Reads until the socket has no more, and answers callers.
    pub fn read(&mut self, cx: &mut Context<'_>, activity: &mut Activity) -> Result<(), Cause> {
        for _ in 0..READS_PER_POLL {
            match self.link.frames.poll_fill(cx, &mut self.link.socket)? {
                Poll::Ready(count) => activity.read += count,
                Poll::Pending => {
                    activity.held = self.link.frames.awaits_memory();
                    return Ok(());
                }
            }
            while let Some(frame) = self.link.frames.take(self.link.limits.frame_bytes)? {
                self.dispatch(frame, activity)?;
            }
        }
        cx.waker().wake_by_ref();
        Ok(())
    }

    fn dispatch(&mut self, frame: Bytes, activity: &mut Activity) -> Result<(), Cause> {
        let id = correlation_id(&frame).ok_or(Cause::OutOfTurn)?;
        match self.unanswered.front_mut() {
            Some((expected, call)) if *expected == id => {
                let (version, limits) = (self.link.greeting_version, &self.link.limits);
                let throttle = match &mut call.caller {
                    Some(caller) => caller.answer(frame, limits),
                    None => handshake::decode(frame, version, limits).map(|it| throttle(&it)),
                };
                activity.throttle = activity.throttle.max(throttle.map_err(Cause::Malformed)?);
                self.unanswered.pop_front();
                activity.advanced = true;
                Ok(())
            }
            // Event Hubs replies even to acks=0.
            _ if self
                .latest_one_way
                .is_some_and(|latest| latest.wrapping_sub(id) >= 0) =>
            {
                Ok(())
            }
            _ => Err(Cause::OutOfTurn),
        }
    }

    /// Writes until the socket takes no more.
    pub fn write(&mut self, cx: &mut Context<'_>, activity: &mut Activity) -> Result<(), Cause> {
        let (was_blocked, before) = (self.blocked, activity.written);
        self.blocked = self.poll_write_all(cx, activity)?.is_pending();
        activity.unblocked |= was_blocked && (activity.written > before || !self.blocked);
        Ok(())
    }

    fn poll_write_all(
        &mut self,
        cx: &mut Context<'_>,
        activity: &mut Activity,
    ) -> Poll<Result<(), Cause>> {
        while let Some((_, call)) = self.unwritten.front() {
            let mut socket = Pin::new(&mut self.link.socket);
            while self.written < call.frame.size() {
                let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
                let count = ready!(match call.frame.slices(self.written, &mut slices) {
                    [only] => socket.as_mut().poll_write(cx, only),
                    slices => socket.as_mut().poll_write_vectored(cx, slices),
                })?;
                if count == 0 {
                    return Poll::Ready(Err(Cause::Closed));
                }
                self.written += count;
                activity.written += count;
            }
            ready!(socket.poll_flush(cx))?;
            self.finish_writing(activity);
        }
        let mut socket = Pin::new(&mut self.link.socket);
        if self.written < self.sent_ahead.len() {
            match ready!(
                socket
                    .as_mut()
                    .poll_write(cx, &self.sent_ahead[self.written..])
            )? {
                0 => return Poll::Ready(Err(Cause::Closed)),
                count => self.written += count,
            }
        }
        socket.poll_flush(cx).map_err(Cause::from)
    }

    fn finish_writing(&mut self, activity: &mut Activity) {
        let Some((id, mut call)) = self.unwritten.pop_front() else {
            return;
        };
        self.written = 0;
        if call.profile.repeat != Repeat::Freely {
            drop(mem::take(&mut call.frame));
        }
        if !call.profile.one_way {
            return self.unanswered.push_back((id, call));
        }
        self.latest_one_way = Some(id);
        activity.advanced |= self.unanswered.is_empty();
        if let Some(caller) = &mut call.caller {
            caller.written();
        }
    }

    /// Fails the requests of which nothing is out, or only what probes sent ahead.
    pub fn fail_unsent(&mut self, error: &Error) {
        let Some((_, first)) = self.unwritten.front() else {
            return;
        };
        let (prefix, probe) = (first.frame.length_prefix(), self.probe_frame());
        let ahead = (prefix.get(..self.written))
            .filter(|it| first.caller.is_some() && probe.length_prefix().starts_with(it));
        let kept = usize::from(ahead.is_none());
        self.sent_ahead = ahead.unwrap_or_default().to_vec();
        for (_, call) in self.unwritten.drain(kept..) {
            call.fail(error.clone());
        }
    }

    /// Fails every request. A broker never acts on part of a frame, so those count as not sent.
    pub fn fail(&mut self, error: &Error) {
        for (_, call) in self.unanswered.drain(..) {
            call.fail(error.clone().after_sending());
        }
        for (_, call) in self.unwritten.drain(..) {
            let whole = mem::take(&mut self.written) == call.frame.size();
            call.fail(if whole {
                error.clone().after_sending()
            } else {
                error.clone()
            });
        }
    }
}
