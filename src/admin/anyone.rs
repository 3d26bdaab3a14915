//! Asks any broker, without waiting on one that has frozen.
//!
//! The client keeps its connection to such a broker, which may only be slow. But an answer about
//! the others has to come from somewhere.

use std::future::pending;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::messages::MetadataRequest;
use tokio::time::sleep;

use super::Admin;
use crate::cluster::ApiRequest;
use crate::{NO_TOPICS, Result, Target};

/// One of them may be the frozen one under another name.
const MAX_OTHERS: usize = 3;
/// The next broker is asked after this part of `request.timeout.ms`.
const TIMEOUT_PARTS: u32 = 10;

/// The broker with this id, or else any.
pub(super) fn target(broker: Option<i32>) -> Target {
    broker.map_or(Target::Any, Target::Broker)
}

impl Admin {
    /// Sends a request that only reads, and gives the first answer.
    pub(super) async fn ask_anyone<R: ApiRequest + Clone>(
        &self,
        request: R,
    ) -> Result<R::Response> {
        let known = self.client.cached_metadata();
        let first = self
            .stand_in
            .lock()
            .filter(|id| known.broker(*id).is_some());
        let (broker, reply) = tokio::select! {
            biased;
            reply = self.client.send(target(first), request.clone()) => (first.filter(|_| reply.is_ok()), reply),
            (id, reply) = self.ask_others(first, request) => (Some(id), Ok(reply)),
        };
        *self.stand_in.lock() = broker;
        reply
    }

    /// A broker that has just answered, for a request that only one may get.
    pub(super) async fn responsive_broker(&self) -> Result<Option<i32>> {
        self.ask_anyone(MetadataRequest::default().with_topics(Some(Vec::new())))
            .await?;
        Ok(*self.stand_in.lock())
    }

    /// Never ends if none of them answers.
    async fn ask_others<R: ApiRequest + Clone>(
        &self,
        first: Option<i32>,
        request: R,
    ) -> (i32, R::Response) {
        let stagger = self.client.config().request_timeout / TIMEOUT_PARTS;
        sleep(stagger).await;
        let known = self.client.metadata(NO_TOPICS).await.unwrap_or_default();
        let others = Vec::from_iter(
            known
                .brokers()
                .iter()
                .map(|it| it.id)
                .filter(|id| Some(*id) != first),
        );
        let mut asking = FuturesUnordered::new();
        for (turn, id) in (0..).zip(others).take(MAX_OTHERS) {
            let request = request.clone();
            asking.push(async move {
                sleep(stagger * turn).await;
                (id, self.client.send(Target::Broker(id), request).await)
            });
        }
        while let Some((id, reply)) = asking.next().await {
            if let Ok(reply) = reply {
                return (id, reply);
            }
        }
        pending().await
    }
}
