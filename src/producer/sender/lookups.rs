//! Asks for the metadata of topics whose records have nowhere to go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::not_before;
use crate::cluster::Metadata;
use crate::producer::error::Cause;
use crate::protocol::ResponseError;
use crate::retry::Backoff;
use crate::{BoxFuture, Client, Result};

/// A topic that is being created shows within this many answers, as a rule.
const QUIET_ANSWERS: u32 = 5;

/// A topic, and what asking for it gave.
type Answer = (Arc<str>, Result<Arc<Metadata>>);

/// Each topic has its own pace, so a missing one holds up no other. The client merges the requests.
pub(super) struct Lookups {
    searches: BTreeMap<Arc<str>, Search>,
    requests: FuturesUnordered<BoxFuture<'static, Answer>>,
    backoff: Backoff,
}

struct Search {
    is_running: bool,
    start: Instant,
    answers: u32,
    trouble: Option<Cause>,
}

impl Lookups {
    pub fn new(client: &Client) -> Self {
        Self {
            searches: BTreeMap::new(),
            requests: FuturesUnordered::new(),
            backoff: Backoff::retry(client.config(), client.random()),
        }
    }

    pub fn trouble(&self, topic: &str) -> Option<&Cause> {
        self.searches.get(topic)?.trouble.as_ref()
    }

    /// Keeps a search for `topic` going. The client's cache is good enough for one that `is_new`.
    pub fn pursue(&mut self, client: &Client, topic: &Arc<str>, is_new: bool, now: Instant) {
        let search = Search {
            is_running: false,
            start: now,
            answers: 0,
            trouble: None,
        };
        let search = self.searches.entry(Arc::clone(topic)).or_insert(search);
        if search.is_running {
            return;
        }
        search.is_running = true;
        search.start = search.start.max(now);
        let use_cache = is_new && search.answers == 0;
        let request = ask(client.clone(), Arc::clone(topic), use_cache, search.start);
        self.requests.push(request.boxed());
    }

    /// Ends the search for `topic`, unless its answer is still to come.
    pub fn end(&mut self, topic: &str) {
        if self
            .searches
            .get(topic)
            .is_some_and(|search| !search.is_running)
        {
            self.searches.remove(topic);
        }
    }

    /// Gives a topic that has an answer, and what is wrong with it.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<(Arc<str>, Option<Cause>)> {
        let Some((topic, result)) = ready!(self.requests.poll_next_unpin(cx)) else {
            return Poll::Pending;
        };
        let trouble = match &result {
            Ok(metadata) => diagnose(&topic, metadata),
            Err(error) => Some(Cause::Client(error.clone())),
        };
        if let Some(search) = self.searches.get_mut(&topic) {
            // The client paces its own dialling, so only answers lengthen the pause.
            search.start +=
                self.backoff
                    .pause_after(if result.is_ok() { search.answers } else { 0 });
            search.answers = search.answers.saturating_add(result.is_ok().into());
            search.is_running = false;
            search.trouble.clone_from(&trouble);
            if let (QUIET_ANSWERS, Some(cause @ Cause::UnknownTopic(_))) =
                (search.answers, &trouble)
            {
                tracing::warn!("{cause}; its records wait for it to appear");
            }
        }
        Poll::Ready((topic, trouble))
    }
}

async fn ask(client: Client, topic: Arc<str>, use_cache: bool, start: Instant) -> Answer {
    not_before(start).await;
    client.allow_creation(&topic);
    let result = if use_cache {
        client.metadata([&*topic]).await
    } else {
        client.refresh_metadata([&*topic]).await
    };
    (topic, result)
}

fn diagnose(topic: &Arc<str>, metadata: &Metadata) -> Option<Cause> {
    match metadata.topic(topic).map(|found| found.error) {
        None | Some(Some(ResponseError::UnknownTopicOrPartition)) => {
            Some(Cause::UnknownTopic(Arc::clone(topic)))
        }
        Some(code) => Some(Cause::broker(format_args!("topic {topic}"), code?)),
    }
}
