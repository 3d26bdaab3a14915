//! One client connection, from its first request to its end.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use metrics::{Counter, counter, gauge};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};

use super::downstream::{Downstream, Event};
use super::listener::Arrival;
use super::request::Request;
use super::upstream::Upstream;
use super::{Ending, Shared, rewrite};
use crate::connection::UNCOUNTED;
use crate::wire::handshake;

/// As a broker's `connections.max.idle.ms`.
const MAX_IDLE: Duration = Duration::from_secs(600);
/// Between looks at whether the client is idle, or in the way of others.
const REVIEW: Duration = Duration::from_secs(1);
/// The same while draining, when a session ends as soon as it has been idle this long.
const LAST_CALL: Duration = Duration::from_millis(50);

struct Session {
    shared: Arc<Shared>,
    from: SocketAddr,
    downstream: Downstream,
    upstream: Upstream,
    /// `None` until its first request.
    last_active: Option<Instant>,
    /// Whether draining has left a request of the client's unsent, so that no later one may go.
    has_refused: bool,
    requests: Counter,
    request_bytes: Counter,
    reply_bytes: Counter,
}

pub(super) async fn run(shared: Arc<Shared>, arrival: Arrival, _place: OwnedSemaphorePermit) {
    let (connections, client) = (gauge!("redial_proxy_connections"), &shared.client);
    let (memory, frame_limit) = (
        shared.request_memory.clone(),
        client.config().limits.frame_bytes,
    );
    let mut session = Session {
        from: arrival.from,
        downstream: Downstream::new(arrival.socket, memory, frame_limit),
        upstream: Upstream::new(client, arrival.target, shared.reply_memory.clone()),
        last_active: None,
        has_refused: false,
        requests: counter!("redial_proxy_requests_total"),
        request_bytes: counter!("redial_proxy_request_bytes_total"),
        reply_bytes: counter!("redial_proxy_reply_bytes_total"),
        shared,
    };
    connections.increment(1);
    let Err(ending) = session.serve().await;
    session.shared.log.ended(&session.from, &ending);
    connections.decrement(1);
    let has_left = matches!(ending, Ending::Left);
    tokio::join!(biased; session.downstream.close(&ending), session.upstream.close(has_left));
}

impl Session {
    async fn serve(&mut self) -> Result<Infallible, Ending> {
        let (began, draining) = (Instant::now(), self.shared.draining.clone());
        let (mut review, mut stop) = (pin!(sleep(REVIEW)), pin!(draining.cancelled()));
        let mut is_draining = false;
        loop {
            let may_read =
                self.downstream.is_flushed() && !self.has_refused && self.upstream.has_room();
            tokio::select! {
                biased;
                () = &mut stop, if !is_draining => {
                    is_draining = true;
                    review.as_mut().reset(Instant::now() + LAST_CALL);
                }
                () = &mut review => {
                    let now = Instant::now();
                    self.review(began, is_draining, now)?;
                    review.as_mut().reset(now + if is_draining { LAST_CALL } else { REVIEW });
                }
                answered = self.upstream.next() => {
                    let (request, reply) = answered?;
                    self.answer(&request, reply)?;
                }
                event = self.downstream.next(may_read) => {
                    if let Event::Request(frame) = event? {
                        self.take(frame, is_draining)?;
                    }
                    self.last_active = Some(Instant::now());
                }
            }
        }
    }

    fn take(&mut self, frame: Bytes, is_draining: bool) -> Result<(), Ending> {
        self.requests.increment(1);
        self.request_bytes.increment(frame.len() as u64);
        let request = Request::read(frame, &self.shared.client.config().limits)?;
        let (id, one_way) = (request.correlation_id, request.raw.profile.one_way);
        match request.api {
            // Passed on, it would replace the proxy's own login.
            Some(ApiKey::SaslHandshake | ApiKey::SaslAuthenticate) => {
                if request.api == Some(ApiKey::SaslHandshake) && self.upstream.is_idle() {
                    self.downstream
                        .reply(id, rewrite::refuse_login()?, Bytes::new());
                }
                return Err(Ending::Sasl);
            }
            Some(ApiKey::ApiVersions)
                if request.raw.version > handshake::NEWEST && self.upstream.is_idle() =>
            {
                self.downstream
                    .reply(id, rewrite::refuse_version()?, Bytes::new());
            }
            // The client will send it again, which it would not do with `acks=0`.
            _ if is_draining && !one_way => self.has_refused = true,
            _ => {
                if request.lacks_idempotence && !one_way {
                    self.shared.log.advise_idempotence(&self.from);
                }
                self.upstream.push(request);
            }
        }
        Ok(())
    }

    fn answer(&mut self, request: &Request, reply: Bytes) -> Result<(), Ending> {
        if !request.raw.profile.one_way {
            self.reply_bytes.increment(reply.len() as u64);
            let frame = rewrite::rewrite(&self.shared, request, &reply)?;
            let frame = frame.unwrap_or_else(|| reply.clone());
            self.downstream.reply(request.correlation_id, frame, reply);
        }
        Ok(())
    }

    fn review(&self, began: Instant, is_draining: bool, now: Instant) -> Result<(), Ending> {
        let shared = &self.shared;
        let silence = now - self.last_active.unwrap_or(began);
        let idle = self.upstream.is_idle().then_some(silence);
        let (is_short, patience) = (
            shared.request_memory.is_short(),
            shared.client.config().request_timeout,
        );
        if is_short && self.downstream.is_slow(now) {
            Err(Ending::Slow)
        } else if silence >= patience
            && (self.upstream.is_full() || is_short && self.upstream.request_bytes() > UNCOUNTED)
        {
            // While it is not read from, nothing would show that it has left.
            Err(Ending::Backlog)
        } else if self.last_active.is_none() && shared.connections.available_permits() == 0 {
            Err(Ending::Silent)
        } else if is_draining && idle >= Some(LAST_CALL) && self.downstream.is_flushed() {
            Err(Ending::Draining)
        } else if idle >= Some(MAX_IDLE) {
            Err(Ending::Idle)
        } else {
            Ok(())
        }
    }
}
