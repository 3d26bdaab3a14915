//! One accepted connection, relayed to its destination for as long as the address allows.

use std::io;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::destination::Stream;
use super::pump::Pump;
use super::{Behavior, Destination};
use crate::BoxFuture;
use crate::testkit::link::Link;

/// How much a relay buffers in each direction, and how much while it is frozen or slow.
const BUFFER: usize = 64 << 10;
const HOLD: usize = 8 << 20;

/// The server's end of a connection, on either backing.
pub(in crate::testkit) trait Accepted: Stream {
    /// While `severed`, no packet from the client arrives.
    fn set_path(&self, link: Link, severed: bool);
    fn reset(self: Box<Self>);
}

enum Upstream {
    Unopened(Destination),
    Opening(BoxFuture<'static, io::Result<Box<dyn Stream>>>),
    Open(Box<dyn Stream>),
}

pub(super) struct Flow {
    /// Gone once the flow is reset.
    client: Option<Box<dyn Accepted>>,
    upstream: Upstream,
    requests: Pump,
    replies: Pump,
    behavior: Behavior,
    link: Link,
    /// The [`Behavior`] that answers in place of the destination, if any does.
    impostor: Option<Behavior>,
    frozen: bool,
    forgotten: bool,
    waker: Option<Waker>,
}

impl Flow {
    pub fn new(
        client: Box<dyn Accepted>,
        destination: Destination,
        behavior: Behavior,
        link: Link,
    ) -> Self {
        let mut flow = Self {
            client: Some(client),
            upstream: Upstream::Unopened(destination),
            requests: Pump::default(),
            replies: Pump::default(),
            behavior,
            link,
            impostor: None,
            frozen: false,
            forgotten: false,
            waker: None,
        };
        if behavior == Behavior::Http {
            flow.divert(behavior);
        }
        flow.follow(behavior, link);
        flow
    }

    pub fn is_open(&self) -> bool {
        self.client.is_some() && !self.requests.source_ended && !self.replies.finished
    }

    /// Takes on the behavior of the address.
    pub fn follow(&mut self, behavior: Behavior, link: Link) {
        (self.behavior, self.link) = (behavior, link);
        self.update_path();
        if self.forgotten || self.impostor == Some(behavior) {
            return;
        }
        match behavior {
            Behavior::BlackHoled | Behavior::Frozen => {}
            Behavior::Mute | Behavior::Closing => self.divert(behavior),
            Behavior::Live | Behavior::Slow(_) if self.impostor.is_none() => {}
            // Another process has the port now, and knows nothing of this connection.
            _ => self.reset(),
        }
    }

    pub fn freeze(&mut self, frozen: bool) {
        self.frozen = frozen;
        self.wake();
    }

    pub fn forget(&mut self) {
        self.forgotten = true;
        self.update_path();
    }

    pub fn close(&mut self) {
        self.divert(Behavior::Closing);
    }

    pub fn reset(&mut self) {
        if let Some(client) = self.client.take() {
            client.set_path(self.link, self.behavior == Behavior::BlackHoled);
            client.reset();
        }
        self.wake();
    }

    fn divert(&mut self, impostor: Behavior) {
        self.impostor = Some(impostor);
        self.upstream = Upstream::Unopened(Destination::impostor(impostor));
        // The new upstream has yet to hear whether the client has finished.
        self.requests.finished = false;
        if !self.replies.finished {
            self.replies = Pump::default();
        }
        self.wake();
    }

    fn is_severed(&self) -> bool {
        self.forgotten || self.behavior == Behavior::BlackHoled
    }

    fn update_path(&mut self) {
        if let Some(client) = &self.client {
            client.set_path(self.link, self.is_severed());
        }
        self.wake();
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    /// Moves bytes, and is ready when the flow is over.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.waker = Some(cx.waker().clone());
        while self.step(cx) {}
        if self.client.is_none() || (self.requests.finished && self.replies.finished) {
            return Poll::Ready(());
        }
        Poll::Pending
    }

    fn step(&mut self, cx: &mut Context<'_>) -> bool {
        let severed = self.is_severed();
        let Some(client) = &mut self.client else {
            return false;
        };
        if self.frozen || self.behavior == Behavior::Frozen {
            return self.requests.fill(cx, client, HOLD);
        }
        let mut progress = self.requests.fill(cx, client, BUFFER);
        let Some(upstream) = self.upstream.poll_open(cx) else {
            return progress;
        };
        let (delay, capacity) = match self.behavior {
            Behavior::Slow(delay) => (delay, HOLD),
            _ => (Duration::ZERO, BUFFER),
        };
        progress |= self.requests.drain(cx, upstream, Duration::ZERO);
        progress |= self.replies.fill(cx, upstream, capacity);
        progress | (!severed && self.replies.drain(cx, client, delay))
    }
}

impl Upstream {
    fn poll_open(&mut self, cx: &mut Context<'_>) -> Option<&mut Box<dyn Stream>> {
        if let Self::Unopened(destination) = self {
            *self = Self::Opening(destination.open());
        }
        if let Self::Opening(opening) = self
            && let Poll::Ready(opened) = opening.as_mut().poll(cx)
        {
            // A proxy whose backend refuses closes the connection.
            *self = Self::Open(opened.unwrap_or_else(|_| Box::new(tokio::io::empty())));
        }
        match self {
            Self::Open(stream) => Some(stream),
            _ => None,
        }
    }
}
