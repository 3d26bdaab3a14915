//! One end of a simulated TCP connection: packets and the time go in, packets come out.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::ReadBuf;
use tokio::time::Instant;

use crate::net::TcpState;
use crate::testkit::link::Link;

const SEND_BUFFER: usize = 1 << 20;
const RECEIVE_WINDOW: u64 = 1 << 20;
// Linux's TCP_RTO_MIN, TCP_RTO_MAX and tcp_retries2.
const MIN_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TIMEOUTS: u32 = 15;
/// Linux's TCP_TIMEOUT_MIN_US, which a tail-loss probe waits beyond two round trips.
const LOSS_PROBE_MARGIN: Duration = Duration::from_millis(2);

/// Bytes at a position in the stream. An empty segment is the FIN, and takes one position.
#[derive(Clone)]
pub(super) struct Segment {
    start: u64,
    data: Bytes,
}

impl Segment {
    fn end(&self) -> u64 {
        self.start + self.data.len().max(1) as u64
    }
}

pub(super) enum Payload {
    None,
    Segment(Segment),
    WindowProbe,
    Reset,
}

pub(super) struct Packet {
    serial: u64,
    /// The serial of the last packet that the sender heard, which stands in for selective
    /// acknowledgements: whatever was dropped before it is resent at once.
    heard: u64,
    acknowledged: u64,
    window_end: u64,
    payload: Payload,
}

impl Packet {
    pub fn size(&self) -> usize {
        match &self.payload {
            Payload::Segment(segment) => segment.data.len(),
            _ => 0,
        }
    }
}

pub(super) struct Tcp {
    pub link: Link,
    /// Packets for the wire, which the connection collects after every call.
    pub outbox: Vec<Packet>,
    sender: Sender,
    receiver: Receiver,
    serial: u64,
    heard: u64,
    heard_at: Instant,
    failure: Option<io::ErrorKind>,
    orphaned: bool,
}

#[derive(Default)]
struct Sender {
    unsent: BytesMut,
    in_flight: VecDeque<Segment>,
    dropped: VecDeque<(u64, Segment)>,
    next: u64,
    acknowledged: u64,
    window_end: u64,
    closing: bool,
    closed: bool,
    link_busy_until: Option<Instant>,
    timer: Option<Instant>,
    timeouts: u32,
    loss_probe: Option<Instant>,
    /// What had been sent at the last resend. No probe is due until that is acknowledged.
    recovery_end: u64,
    retransmissions: u32,
    unanswered_probes: u32,
}

#[derive(Default)]
struct Receiver {
    readable: VecDeque<Bytes>,
    early: BTreeMap<u64, Segment>,
    next: u64,
    consumed: u64,
    advertised: u64,
    ended: bool,
}

impl Tcp {
    pub fn new(link: Link, now: Instant) -> Self {
        Self {
            link,
            outbox: Vec::new(),
            sender: Sender {
                window_end: RECEIVE_WINDOW,
                ..Sender::default()
            },
            receiver: Receiver {
                advertised: RECEIVE_WINDOW,
                ..Receiver::default()
            },
            serial: 0,
            heard: 0,
            heard_at: now,
            failure: None,
            orphaned: false,
        }
    }

    pub fn state(&self, now: Instant) -> TcpState {
        TcpState {
            unacknowledged: self.sender.in_flight.len() as u32,
            retransmissions: self.sender.retransmissions,
            unanswered_probes: self.sender.unanswered_probes,
            unsent: self.sender.unsent.len() as u32,
            acknowledged: self.sender.acknowledged,
            since_acknowledgement: now - self.heard_at,
            round_trip: self.link.mean_round_trip(),
        }
    }

    pub fn is_readable(&self) -> bool {
        !self.receiver.readable.is_empty() || self.receiver.ended || self.failure.is_some()
    }

    pub fn is_writable(&self) -> bool {
        self.room() > 0 || self.failure.is_some()
    }

    fn room(&self) -> usize {
        let in_flight = (self.sender.next - self.sender.acknowledged) as usize;
        SEND_BUFFER.saturating_sub(self.sender.unsent.len() + in_flight)
    }

    /// As on Linux, bytes that arrived before a reset can still be read.
    pub fn read(&mut self, buffer: &mut ReadBuf<'_>) -> io::Result<()> {
        let receiver = &mut self.receiver;
        if receiver.readable.is_empty() && !receiver.ended {
            return self.failure.map_or(Ok(()), |kind| Err(kind.into()));
        }
        while buffer.remaining() > 0
            && let Some(chunk) = receiver.readable.front_mut()
        {
            let count = chunk.len().min(buffer.remaining());
            buffer.put_slice(&chunk[..count]);
            chunk.advance(count);
            receiver.consumed += count as u64;
            if chunk.is_empty() {
                receiver.readable.pop_front();
            }
        }
        let window_grew = receiver.consumed + RECEIVE_WINDOW - receiver.advertised;
        if window_grew >= RECEIVE_WINDOW / 4 && self.failure.is_none() {
            self.emit(Payload::None);
        }
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8], now: Instant) -> io::Result<usize> {
        if let Some(kind) = self.failure {
            return Err(kind.into());
        }
        if self.sender.closing {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let count = bytes.len().min(self.room());
        self.sender.unsent.extend_from_slice(&bytes[..count]);
        self.transmit(now);
        Ok(count)
    }

    pub fn shut_down(&mut self, now: Instant) {
        if self.failure.is_none() {
            self.sender.closing = true;
            self.transmit(now);
        }
    }

    /// The application has dropped the socket. Unread bytes make that a reset, as on Linux.
    pub fn close(&mut self, reset: bool, now: Instant) {
        self.orphaned = true;
        if self.failure.is_none() && (reset || !self.receiver.readable.is_empty()) {
            self.fail(io::ErrorKind::ConnectionReset);
            self.emit(Payload::Reset);
        }
        self.shut_down(now);
    }

    pub fn receive(&mut self, packet: Packet, now: Instant) {
        match &packet.payload {
            Payload::Reset => return self.fail(io::ErrorKind::ConnectionReset),
            Payload::Segment(segment) if self.orphaned && !segment.data.is_empty() => {
                self.fail(io::ErrorKind::ConnectionReset);
            }
            _ => {}
        }
        if self.failure.is_some() {
            return self.emit(Payload::Reset);
        }
        self.heard = packet.serial;
        self.heard_at = now;
        self.take_acknowledgement(&packet, now);
        match packet.payload {
            Payload::Segment(segment) => {
                self.receiver.accept(segment);
                self.emit(Payload::None);
            }
            Payload::WindowProbe => self.emit(Payload::None),
            Payload::None | Payload::Reset => {}
        }
        self.transmit(now);
    }

    /// The network has dropped `packet`, which this end sent.
    pub fn note_dropped(&mut self, packet: Packet) {
        if let Payload::Segment(segment) = packet.payload {
            self.sender.dropped.push_back((packet.serial, segment));
        }
    }

    /// When to call [`Self::tick`].
    pub fn deadline(&self) -> Option<Instant> {
        let sender = &self.sender;
        let paced = sender.link_busy_until.filter(|_| sender.sendable() > 0);
        [paced, sender.timer, sender.loss_probe]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn tick(&mut self, now: Instant) {
        let timers = [self.sender.timer, self.sender.loss_probe];
        if timers.into_iter().flatten().any(|timer| timer <= now) {
            self.time_out();
        }
        self.transmit(now);
    }

    fn time_out(&mut self) {
        let sender = &mut self.sender;
        sender.timer = None;
        sender.timeouts += 1;
        let segment = match sender.loss_probe.take() {
            Some(_) => sender.in_flight.back(),
            None => sender.in_flight.front(),
        };
        match segment.cloned() {
            Some(_) if sender.timeouts > MAX_TIMEOUTS => self.fail(io::ErrorKind::TimedOut),
            Some(segment) => {
                sender
                    .dropped
                    .retain(|(_, lost)| lost.start != segment.start);
                self.retransmit(segment);
            }
            None if sender.unanswered_probes >= MAX_TIMEOUTS => self.fail(io::ErrorKind::TimedOut),
            None => {
                sender.unanswered_probes += 1;
                self.emit(Payload::WindowProbe);
            }
        }
    }

    fn take_acknowledgement(&mut self, packet: &Packet, now: Instant) {
        let sender = &mut self.sender;
        sender.unanswered_probes = 0;
        let advanced = packet.acknowledged > sender.acknowledged;
        if advanced {
            sender.acknowledged = packet.acknowledged;
            sender.restart_timer();
        }
        sender.window_end = sender.window_end.max(packet.window_end);
        let acknowledged = sender.acknowledged;
        while sender
            .in_flight
            .front()
            .is_some_and(|segment| segment.end() <= acknowledged)
        {
            sender.in_flight.pop_front();
        }
        if advanced {
            self.schedule_loss_probe(now);
        }
        while self
            .sender
            .dropped
            .front()
            .is_some_and(|(serial, _)| *serial < packet.heard)
        {
            match self.sender.dropped.pop_front() {
                Some((_, segment)) if segment.end() > acknowledged => self.retransmit(segment),
                _ => {}
            }
        }
        self.arm_timer(now);
    }

    fn transmit(&mut self, now: Instant) {
        while self.sender.sendable() > 0 && self.sender.link_busy_until.is_none_or(|at| at <= now) {
            let count = self.sender.sendable().min(self.link.segment_size());
            let data = self.sender.unsent.split_to(count).freeze();
            self.sender.link_busy_until = self.link.time_to_send(count).map(|time| now + time);
            self.send(data, now);
        }
        if self.sender.closing && !self.sender.closed && self.sender.unsent.is_empty() {
            self.sender.closed = true;
            self.send(Bytes::new(), now);
        }
        self.arm_timer(now);
    }

    fn send(&mut self, data: Bytes, now: Instant) {
        let sender = &mut self.sender;
        if sender.in_flight.is_empty() {
            sender.restart_timer();
        }
        let segment = Segment {
            start: sender.next,
            data,
        };
        sender.next = segment.end();
        sender.in_flight.push_back(segment.clone());
        self.schedule_loss_probe(now);
        self.emit(Payload::Segment(segment));
    }

    fn retransmit(&mut self, segment: Segment) {
        self.sender.retransmissions += 1;
        self.sender.recovery_end = self.sender.next;
        self.sender.loss_probe = None;
        self.emit(Payload::Segment(segment));
    }

    /// Brings the first timeout forward. A lone segment may meet a delayed acknowledgement, so
    /// Linux does this only for two or more.
    fn schedule_loss_probe(&mut self, now: Instant) {
        let sender = &mut self.sender;
        let applies = sender.in_flight.len() > 1 && sender.acknowledged >= sender.recovery_end;
        sender.loss_probe =
            applies.then(|| now + 2 * self.link.mean_round_trip() + LOSS_PROBE_MARGIN);
    }

    /// The first timeout is Linux's tail-loss probe, which does not back off. So resends fall
    /// 1, 2, 4 and 8 timeouts after an unanswered send.
    fn arm_timer(&mut self, now: Instant) {
        let sender = &mut self.sender;
        let window_full = !sender.unsent.is_empty() && sender.sendable() == 0;
        if sender.in_flight.is_empty() && !window_full {
            sender.restart_timer();
        } else if sender.timer.is_none() {
            let backoff = 1 << sender.timeouts.saturating_sub(1).min(MAX_TIMEOUTS);
            let timeout = (MIN_TIMEOUT + self.link.longest_round_trip()) * backoff;
            sender.timer = Some(now + timeout.min(MAX_TIMEOUT));
        }
    }

    fn emit(&mut self, payload: Payload) {
        self.serial += 1;
        self.receiver.advertised = self.receiver.consumed + RECEIVE_WINDOW;
        self.outbox.push(Packet {
            serial: self.serial,
            heard: self.heard,
            acknowledged: self.receiver.next,
            window_end: self.receiver.advertised,
            payload,
        });
    }

    fn fail(&mut self, kind: io::ErrorKind) {
        self.failure.get_or_insert(kind);
        self.sender = Sender {
            retransmissions: self.sender.retransmissions,
            ..Sender::default()
        };
    }
}

impl Sender {
    fn sendable(&self) -> usize {
        self.unsent
            .len()
            .min(self.window_end.saturating_sub(self.next) as usize)
    }

    fn restart_timer(&mut self) {
        self.timer = None;
        self.timeouts = 0;
    }
}

impl Receiver {
    fn accept(&mut self, segment: Segment) {
        if segment.start > self.next {
            self.early.insert(segment.start, segment);
            return;
        }
        let mut in_order = (segment.start == self.next).then_some(segment);
        while let Some(segment) = in_order {
            self.next = segment.end();
            if segment.data.is_empty() {
                self.ended = true;
            } else {
                self.readable.push_back(segment.data);
            }
            in_order = self.early.remove(&self.next);
        }
    }
}
