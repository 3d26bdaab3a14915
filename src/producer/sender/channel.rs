//! The producer's one connection to a broker, and the requests on it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use tokio::time::Instant;
use uuid::Uuid;

use super::not_before;
use crate::cluster::{Channel, Reply};
use crate::producer::buffer::PartitionId;
use crate::producer::sequencer::RequestId;
use crate::protocol::messages::produce_response::TopicProduceResponse;
use crate::protocol::messages::{ProduceRequest, ProduceResponse};
use crate::retry::Backoff;
use crate::{BoxFuture, Client, Error, Result, Target};

const LAST_WITH_NAMES: i16 = 12;
/// By id, a batch can't reach another topic of the same name.
const FIRST_WITH_IDS: i16 = 13;

/// Which partitions a request carries a batch of, in order.
pub(super) struct Manifest {
    pub request: RequestId,
    pub partitions: Vec<PartitionId>,
    /// The name of each topic, in order of id.
    pub names: Vec<(Uuid, Arc<str>)>,
    pub sent_at: Instant,
    /// Of its batches.
    pub bytes: usize,
}

impl Manifest {
    pub fn find(&self, topic: &TopicProduceResponse, index: i32) -> Option<&PartitionId> {
        let topic = if topic.topic_id.is_nil() {
            topic.name.as_str()
        } else {
            let found = self
                .names
                .binary_search_by_key(&topic.topic_id, |(id, _)| *id);
            &self.names[found.ok()?].1
        };
        let found = self
            .partitions
            .binary_search_by(|id| (&*id.topic, id.index).cmp(&(topic, index)));
        found.ok().map(|position| &self.partitions[position])
    }
}

pub(super) enum ChannelEvent {
    /// It may take a request now.
    Ready,
    Unreachable(Error),
    /// These come in the order of their requests.
    Answered(Manifest, Result<ProduceResponse>),
}

#[derive(Default)]
pub(super) struct BrokerChannel {
    state: State,
    exchanges: VecDeque<(Manifest, Exchange)>,
    /// The last failure to connect, and when that attempt started.
    failure: Option<(Error, Instant)>,
}

#[derive(Default)]
enum State {
    #[default]
    Down,
    Connecting(Instant, BoxFuture<'static, Result<Channel<ProduceRequest>>>),
    Up(Channel<ProduceRequest>),
}

enum Exchange {
    Submitting(BoxFuture<'static, Result<Reply<ProduceRequest>>>),
    Submitted(Result<Reply<ProduceRequest>>),
}

impl BrokerChannel {
    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref().map(|(error, _)| error)
    }

    /// Whether it is worth keeping although no batch waits for it.
    pub fn is_in_use(&self) -> bool {
        self.is_up() || !self.exchanges.is_empty()
    }

    pub fn in_flight(&self) -> usize {
        self.exchanges.len()
    }

    pub fn has_room(&self, max_in_flight: usize) -> bool {
        let is_submitting = matches!(self.exchanges.back(), Some((_, Exchange::Submitting(_))));
        self.is_up() && !is_submitting && self.exchanges.len() < max_in_flight
    }

    /// Returns true, once, if the connection has closed.
    pub fn notice_closure(&mut self) -> bool {
        let has_closed = matches!(&self.state, State::Up(channel) if !channel.is_open());
        if has_closed {
            self.state = State::Down;
        }
        has_closed
    }

    /// A new connection waits for the old one's replies, or its requests could overtake them.
    pub fn connect(&mut self, client: &Client, broker: i32, backoff: &mut Backoff, now: Instant) {
        if !matches!(self.state, State::Down) || !self.exchanges.is_empty() {
            return;
        }
        let start = self.failure.as_ref().map_or(now, |(_, started)| {
            now.max(*started + backoff.pause_after(0))
        });
        let client = client.clone();
        let connect = async move {
            not_before(start).await;
            client.channel(Target::Broker(broker)).await
        };
        self.state = State::Connecting(start, connect.boxed());
    }

    pub fn stop_connecting(&mut self) {
        if matches!(self.state, State::Connecting(..)) {
            (self.state, self.failure) = (State::Down, None);
        }
    }

    /// Call only after [`Self::has_room`].
    pub fn submit(&mut self, manifest: Manifest, request: ProduceRequest, newest: i16) {
        let State::Up(channel) = &self.state else {
            unreachable!("a channel with room is up")
        };
        let channel = channel.clone();
        // With no reply, nothing could resend what was refused for its id.
        let by_id = request.acks != 0 && manifest.names.iter().all(|(id, _)| !id.is_nil());
        let wanted = if by_id {
            FIRST_WITH_IDS
        } else {
            LAST_WITH_NAMES
        };
        let version = wanted.min(newest).min(*channel.versions().end());
        let submit = async move { channel.submit_repeatable(&request, version).await };
        self.exchanges
            .push_back((manifest, Exchange::Submitting(submit.boxed())));
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ChannelEvent> {
        if let State::Connecting(started, connect) = &mut self.state {
            let (started, result) = (*started, ready!(connect.poll_unpin(cx)));
            return Poll::Ready(self.on_connected(result, started));
        }
        if let Some((_, newest)) = self.exchanges.back_mut()
            && let Exchange::Submitting(submit) = newest
            && let Poll::Ready(result) = submit.poll_unpin(cx)
        {
            if result.is_err() {
                self.state = State::Down;
            }
            *newest = Exchange::Submitted(result);
            return Poll::Ready(ChannelEvent::Ready);
        }
        self.poll_oldest(cx)
    }

    fn poll_oldest(&mut self, cx: &mut Context<'_>) -> Poll<ChannelEvent> {
        let result = match self.exchanges.front_mut() {
            Some((_, Exchange::Submitted(Ok(reply)))) => ready!(reply.poll_unpin(cx)),
            Some((_, Exchange::Submitted(Err(error)))) => Err(error.clone()),
            Some((_, Exchange::Submitting(_))) | None => return Poll::Pending,
        };
        if result.is_err() {
            self.state = State::Down;
        }
        let answered = |(manifest, _)| Poll::Ready(ChannelEvent::Answered(manifest, result));
        self.exchanges.pop_front().map_or(Poll::Pending, answered)
    }

    fn on_connected(
        &mut self,
        result: Result<Channel<ProduceRequest>>,
        started: Instant,
    ) -> ChannelEvent {
        match result {
            Ok(channel) => {
                (self.state, self.failure) = (State::Up(channel), None);
                ChannelEvent::Ready
            }
            Err(error) => {
                (self.state, self.failure) = (State::Down, Some((error.clone(), started)));
                ChannelEvent::Unreachable(error)
            }
        }
    }

    fn is_up(&self) -> bool {
        matches!(self.state, State::Up(_))
    }
}
