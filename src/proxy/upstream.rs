//! The broker's side of a session: requests go out in order, and again after a failover if that is safe.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use metrics::counter;

use super::Ending;
use super::denials::denies_role;
use super::request::Request;
use super::rewrite::is_refusal;
use crate::cluster::proxied_connection;
use crate::connection::{Claim, Connection, Memory, RawAnswer, RawReply, UNCOUNTED};
use crate::wire::api::Repeat;
use crate::{BoxFuture, Client, Error, ErrorKind, Result, Target};

/// Past either, the client's next request waits in its socket.
const MAX_REQUESTS: usize = 256;
const MAX_REQUEST_BYTES: usize = 8 * 1024 * 1024;
/// How often one request may be cut off. A broker hangs up on each try of one that it can't read.
const MAX_LOSSES: u32 = 2;
const MAX_FAILOVERS: u32 = 16;

struct Exchange {
    request: Request,
    /// Whether an earlier try may have reached the broker.
    is_repeated: bool,
    losses: u32,
    failovers: u32,
    /// For a request and a reply that are too small to be counted by themselves.
    _claim: Option<Claim>,
}

pub(super) struct Upstream {
    /// A dedicated one, which has this session's connection to itself.
    client: Client,
    target: Target,
    memory: Memory,
    /// The cluster that the client was talking to.
    generation: u64,
    connection: Option<Arc<Connection>>,
    connecting: Option<BoxFuture<'static, Result<Arc<Connection>>>>,
    /// Whether records have gone over the connection that nothing will confirm.
    has_sent_one_way: bool,
    /// All on one connection, and ahead of all that wait.
    sent: VecDeque<(Exchange, RawReply)>,
    waiting: VecDeque<Exchange>,
    /// How many at the front of `waiting` have come back from `sent`.
    returned: usize,
    next_claim: Option<Claim>,
}

impl Upstream {
    pub fn new(client: &Client, target: Target, memory: Memory) -> Self {
        Self {
            client: client.dedicated(),
            target,
            memory,
            generation: client.cached_metadata().generation,
            connection: None,
            connecting: None,
            has_sent_one_way: false,
            sent: VecDeque::new(),
            waiting: VecDeque::new(),
            returned: 0,
            next_claim: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.sent.is_empty() && self.waiting.is_empty()
    }

    pub fn request_bytes(&self) -> usize {
        self.requests().map(|it| it.raw.frame.len()).sum()
    }

    pub fn is_full(&self) -> bool {
        // Each reply to a fetch may be huge, and no client needs more than one at a time.
        let is_fetch = |it: &&Request| matches!(it.api, Some(ApiKey::Fetch | ApiKey::ShareFetch));
        self.sent.len() + self.waiting.len() >= MAX_REQUESTS
            || self.request_bytes() >= MAX_REQUEST_BYTES
            || self.requests().filter(is_fetch).count() > 1
    }

    /// Whether to read another request. One is always allowed, so that no client is shut out.
    pub fn has_room(&mut self) -> bool {
        if self.is_idle() || self.is_full() {
            self.next_claim = None;
            return self.is_idle();
        }
        if self.next_claim.is_none() {
            self.next_claim = self.memory.try_claim(2 * UNCOUNTED);
        }
        self.next_claim.is_some()
    }

    pub fn push(&mut self, request: Request) {
        self.waiting.push_back(Exchange {
            request,
            is_repeated: false,
            losses: 0,
            failovers: 0,
            _claim: self.next_claim.take(),
        });
        self.submit();
    }

    /// The oldest request and its reply, which for `acks=0` is empty. Cancel-safe.
    pub async fn next(&mut self) -> Result<(Request, Bytes), Ending> {
        loop {
            if let Some((_, reply)) = self.sent.front_mut() {
                let answer = reply.await;
                let (exchange, _) = self.sent.pop_front().expect("it was just polled");
                if let Some(done) = self.settle(exchange, answer)? {
                    return Ok(done);
                }
            } else if let Some(connection) = &self.connection {
                let error = connection.ended().await;
                // Closing the connection is all that a broker can say about such records.
                if self.has_sent_one_way && !error.failed_over() {
                    return Err(Ending::NotIdempotent(error));
                }
                (self.connection, self.has_sent_one_way) = (None, false);
            } else if self.waiting.is_empty() {
                return pending().await;
            } else {
                self.connect().await?;
            }
        }
    }

    /// Ends the session's connection. If the client `has_left`, its records with `acks=0` still
    /// go out, since it counts them as sent.
    pub async fn close(mut self, has_left: bool) {
        let is_owed = |it: &Request| has_left && it.raw.profile.one_way;
        while self.requests().any(is_owed) && self.next().await.is_ok() {}
        (self.connecting, self.sent) = (None, VecDeque::new());
        self.client.close().await;
    }

    fn requests(&self) -> impl Iterator<Item = &Request> {
        let sent = self.sent.iter().map(|(exchange, _)| exchange);
        sent.chain(&self.waiting).map(|it| &it.request)
    }

    async fn connect(&mut self) -> Result<(), Ending> {
        let (client, target) = (self.client.clone(), self.target.clone());
        let connect = || Box::pin(async move { proxied_connection(&client, &target).await }) as _;
        let connection = self.connecting.get_or_insert_with(connect).await;
        self.connecting = None;
        if self.client.cached_metadata().generation != self.generation {
            return Err(Ending::ClusterChanged);
        }
        (self.connection, self.returned) = (Some(connection.map_err(Ending::Unreachable)?), 0);
        self.submit();
        Ok(())
    }

    fn submit(&mut self) {
        while let (Some(connection), Some(first)) = (&self.connection, self.waiting.front())
            && let Some(reply) = connection.submit_raw(&first.request.raw, &self.memory)
            && let Some(exchange) = self.waiting.pop_front()
        {
            self.has_sent_one_way |= exchange.request.raw.profile.one_way;
            self.sent.push_back((exchange, reply));
        }
    }

    /// Gives the reply, or else has the request wait for the next connection.
    fn settle(
        &mut self,
        mut exchange: Exchange,
        answer: RawAnswer,
    ) -> Result<Option<(Request, Bytes)>, Ending> {
        exchange.is_repeated |= answer.was_copied;
        let limits = &self.client.config().limits;
        match answer.frame {
            Ok(reply) if exchange.is_repeated && is_refusal(&exchange.request, &reply, limits) => {
                Err(Ending::Refused)
            }
            Ok(reply) => {
                let is_confirmed = self.connection.as_ref().is_some_and(|it| it.is_confirmed);
                if let (Target::Broker(id), false) = (&self.target, is_confirmed)
                    && denies_role(&exchange.request, &reply, limits)
                {
                    self.client.report_misrouted(*id);
                }
                Ok(Some((exchange.request, reply)))
            }
            Err(error) => {
                exchange.allow_another_try(error)?;
                self.waiting.insert(self.returned, exchange);
                self.returned += 1;
                Ok(None)
            }
        }
    }
}

impl Exchange {
    fn allow_another_try(&mut self, error: Error) -> Result<(), Ending> {
        let request = &self.request;
        self.failovers += u32::from(error.failed_over());
        self.losses += u32::from(!error.failed_over());
        if error.maybe_sent() && request.raw.profile.repeat != Repeat::Freely {
            return Err(if request.lacks_idempotence {
                Ending::NotIdempotent(error)
            } else {
                Ending::InDoubt(request.name(), error)
            });
        }
        if error.kind() != ErrorKind::ConnectionLost
            || self.losses > MAX_LOSSES
            || self.failovers > MAX_FAILOVERS
        {
            return Err(Ending::Unreachable(error));
        }
        if error.maybe_sent() {
            self.is_repeated = true;
            counter!("redial_proxy_replays_total").increment(1);
        }
        Ok(())
    }
}
