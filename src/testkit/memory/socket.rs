//! Joins two simulated TCP ends by a link, and presents each as a socket.
//!
//! No task drives a connection. Whoever touches it replays what has happened since, and a socket
//! that waits sets a timer for the next event.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::tcp::{Packet, Tcp};
use crate::net::{Socket, TcpState};
use crate::testkit::address::Accepted;
use crate::testkit::alarm::Alarm;
use crate::testkit::link::Link;

const CLIENT: usize = 0;
const SERVER: usize = 1;

/// The client's and the server's socket of a new connection. The client's holds `lease`.
pub(super) fn pair(link: Link, rng: fastrand::Rng, lease: Arc<()>) -> (MemorySocket, MemorySocket) {
    let now = Instant::now();
    let end = || End {
        tcp: Tcp::new(link, now),
        inbound: VecDeque::new(),
        waiting: [None, None],
    };
    let connection = Arc::new(Mutex::new(Connection {
        ends: [end(), end()],
        link,
        severed: false,
        rng,
    }));
    let socket = |side, lease| MemorySocket {
        connection: connection.clone(),
        side,
        alarms: Default::default(),
        reset_on_drop: AtomicBool::new(false),
        hides_counters: false,
        _lease: lease,
    };
    (socket(CLIENT, Some(lease)), socket(SERVER, None))
}

struct Connection {
    ends: [End; 2],
    link: Link,
    severed: bool,
    rng: fastrand::Rng,
}

struct End {
    tcp: Tcp,
    inbound: VecDeque<(Instant, Packet)>,
    /// By [`Interest`].
    waiting: [Option<Waiter>; 2],
}

struct Waiter {
    waker: Waker,
    alarm: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Interest {
    Read,
    Write,
}

impl Interest {
    fn is_met(self, tcp: &Tcp) -> bool {
        match self {
            Self::Read => tcp.is_readable(),
            Self::Write => tcp.is_writable(),
        }
    }
}

impl End {
    fn next_event(&self) -> Option<Instant> {
        let arrival = self.inbound.front().map(|(at, _)| *at);
        [arrival, self.tcp.deadline()].into_iter().flatten().min()
    }
}

impl Connection {
    /// The time of the next event, and the side that it happens on.
    fn next_event(&self) -> Option<(Instant, usize)> {
        (0..2)
            .filter_map(|side| Some((self.ends[side].next_event()?, side)))
            .min()
    }

    /// Brings the connection up to date, applies `change`, and wakes whom that concerns.
    fn update<T>(&mut self, change: impl FnOnce(&mut Self, Instant) -> T) -> T {
        let now = Instant::now();
        self.replay(now);
        let result = change(self, now);
        self.launch(now);
        self.replay(now);
        self.wake();
        result
    }

    fn replay(&mut self, now: Instant) {
        while let Some((at, side)) = self.next_event().filter(|(at, _)| *at <= now) {
            let end = &mut self.ends[side];
            let arrived = end
                .inbound
                .front()
                .is_some_and(|(arrival, _)| *arrival == at);
            match arrived.then(|| end.inbound.pop_front()).flatten() {
                None => end.tcp.tick(at),
                Some((_, packet))
                    if self.severed
                        || self.link.loses(&mut self.rng)
                        || (side == SERVER && self.link.is_too_large(packet.size())) =>
                {
                    self.ends[1 - side].tcp.note_dropped(packet);
                }
                Some((_, packet)) => end.tcp.receive(packet, at),
            }
            self.launch(at);
        }
    }

    fn launch(&mut self, now: Instant) {
        let [client, server] = &mut self.ends;
        for (outbox, inbound) in [
            (&mut client.tcp.outbox, &mut server.inbound),
            (&mut server.tcp.outbox, &mut client.inbound),
        ] {
            for packet in outbox.drain(..) {
                // Neither jitter nor a link that has just become faster reorders packets.
                let earliest = inbound.back().map_or(now, |(last, _)| *last);
                let arrival = now + self.link.trip(&mut self.rng);
                inbound.push_back((arrival.max(earliest), packet));
            }
        }
    }

    fn wake(&mut self) {
        let next = self.next_event().map(|(at, _)| at);
        for end in &mut self.ends {
            for interest in [Interest::Read, Interest::Write] {
                let due = |waiter: &mut Waiter| {
                    let alarm_is_late =
                        next.is_some_and(|next| waiter.alarm.is_none_or(|at| next < at));
                    alarm_is_late || interest.is_met(&end.tcp)
                };
                if let Some(waiter) = end.waiting[interest as usize].take_if(due) {
                    waiter.waker.wake();
                }
            }
        }
    }
}

pub(super) struct MemorySocket {
    connection: Arc<Mutex<Connection>>,
    side: usize,
    /// By [`Interest`], since a reader and a writer may be different tasks.
    alarms: [Alarm; 2],
    reset_on_drop: AtomicBool,
    pub hides_counters: bool,
    _lease: Option<Arc<()>>,
}

impl MemorySocket {
    fn with_tcp<T>(&self, action: impl FnOnce(&mut Tcp, Instant) -> T) -> T {
        self.connection
            .lock()
            .update(|connection, now| action(&mut connection.ends[self.side].tcp, now))
    }

    fn poll_tcp<T>(
        &mut self,
        cx: &mut Context<'_>,
        interest: Interest,
        action: impl FnOnce(&mut Tcp, Instant) -> T,
    ) -> Poll<T> {
        let mut connection = self.connection.lock();
        connection.ends[self.side].waiting[interest as usize] = None;
        let result = connection.update(|connection, now| {
            let tcp = &mut connection.ends[self.side].tcp;
            interest.is_met(tcp).then(|| action(tcp, now))
        });
        if let Some(result) = result {
            return Poll::Ready(result);
        }
        let alarm = connection.next_event().map(|(at, _)| at);
        let waker = cx.waker().clone();
        connection.ends[self.side].waiting[interest as usize] = Some(Waiter { waker, alarm });
        self.alarms[interest as usize].set(cx, alarm);
        Poll::Pending
    }
}

impl AsyncRead for MemorySocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut()
            .poll_tcp(cx, Interest::Read, |tcp, _| tcp.read(buffer))
    }
}

impl AsyncWrite for MemorySocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut()
            .poll_tcp(cx, Interest::Write, |tcp, now| tcp.write(bytes, now))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with_tcp(Tcp::shut_down);
        Poll::Ready(Ok(()))
    }
}

impl Socket for MemorySocket {
    fn tcp_state(&self) -> Option<TcpState> {
        (!self.hides_counters).then(|| self.with_tcp(|tcp, now| tcp.state(now)))
    }

    fn reset_on_drop(&self) {
        self.reset_on_drop.store(true, Relaxed);
    }
}

impl Accepted for MemorySocket {
    fn set_path(&self, link: Link, severed: bool) {
        self.connection.lock().update(|connection, _| {
            (connection.link, connection.severed) = (link, severed);
            connection
                .ends
                .iter_mut()
                .for_each(|end| end.tcp.link = link);
        });
    }

    fn reset(self: Box<Self>) {
        self.reset_on_drop();
    }
}

impl Drop for MemorySocket {
    fn drop(&mut self) {
        self.connection.lock().update(|connection, now| {
            let end = &mut connection.ends[self.side];
            end.waiting = [None, None];
            end.tcp.close(self.reset_on_drop.load(Relaxed), now);
        });
    }
}
