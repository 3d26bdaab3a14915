//! Keeps one fetch going to a broker while there is room for what it brings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{NodeEndpoint, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::absorb::Absorber;
use super::hold::Hold;
use super::{heed, isolation_level, pace};
use crate::cluster::LeaderHint;
use crate::config::{ConsumerConfig, Endpoint};
use crate::consumer::partition::by_topic;
use crate::consumer::retries::Retries;
use crate::consumer::state::{Ask, Need, Next, Shared, State};
use crate::consumer::{TopicPartition, millis};
use crate::{Client, Target};

/// Later versions name a topic by its id.
const LAST_VERSION_WITH_NAMES: i16 = 12;
/// Keeps a broker that answers empty fetches at once from causing a busy loop.
const MIN_EMPTY_FETCH: Duration = Duration::from_millis(1);

struct Plan {
    asks: Vec<Ask>,
    max_bytes: usize,
}

pub(super) async fn run(shared: &Shared, broker: i32) {
    let mut retries = Retries::default();
    let is_watched = shared.client.config().liveness_suspect.is_some();
    let mut hold = Hold::new(&shared.config, is_watched);
    loop {
        let plan = shared.next(|state, now| Plan::new(state, &shared.config, broker, now));
        let outcome = fetch(shared, broker, plan.await, &mut hold).await;
        pace(shared, &mut retries, outcome).await;
    }
}

async fn fetch(shared: &Shared, broker: i32, plan: Plan, hold: &mut Hold) -> crate::Result<()> {
    let (client, start) = (&shared.client, Instant::now());
    let channel = client
        .channel::<FetchRequest>(Target::Broker(broker))
        .await?;
    let wait = hold.next(Instant::now());
    let (request, version) = plan.request(shared, wait, *channel.versions().end());
    let reply = channel.submit(&request, version).await?;
    let (mut response, frame_size) = reply.with_size().await?;

    let answers = plan.answers(&mut response);
    pass_on_hints(client, &answers, &response.node_endpoints);
    let codes = answers.iter().map(|(_, data)| data.error_code);
    heed(client, broker, codes.chain([response.error_code]));
    let absorber = Absorber::new(shared, response.error_code, &answers, frame_size);
    let is_empty = absorber.is_empty();
    shared.deliver(|state| absorber.absorb(state, &plan.asks, answers));
    if is_empty {
        sleep_until(start + MIN_EMPTY_FETCH).await;
    } else {
        hold.records_came(Instant::now());
    }
    Ok(())
}

impl Plan {
    fn new(state: &State, config: &ConsumerConfig, broker: i32, now: Instant) -> Next<Self> {
        if !state.has_room(config) {
            return Next::Later(None);
        }
        let mut asks = match state.asks_for(broker, now, |need| matches!(need, Need::Records(_))) {
            Next::Now(asks) => asks,
            Next::Later(time) => return Next::Later(time),
        };
        // A broker fills its reply in the order asked, so those who have waited longest go first.
        asks.sort_by_key(|ask| ask.served);
        let share = config.fetch_buffer_bytes / 2 / state.leaders.len();
        let max_bytes = share.min(config.fetch_max_bytes).max(1);
        Next::Now(Self { asks, max_bytes })
    }

    fn request(&self, shared: &Shared, wait: Duration, newest: i16) -> (FetchRequest, i16) {
        let config = &shared.config;
        let has_ids = self.asks.iter().all(|ask| !topic_id(ask).is_nil());
        let version = if has_ids {
            newest
        } else {
            newest.min(LAST_VERSION_WITH_NAMES)
        };
        let partitions = self.asks.iter().filter_map(|ask| {
            let Need::Records(position) = ask.need else {
                return None;
            };
            let partition = FetchPartition::default()
                .with_partition(ask.partition.index)
                .with_current_leader_epoch(ask.leader_epoch())
                .with_fetch_offset(position.offset)
                .with_partition_max_bytes(size(config.max_partition_fetch_bytes));
            Some(((&ask.partition.topic, topic_id(ask)), partition))
        });
        let topics = by_topic(partitions).map(|((name, id), partitions)| {
            let topic = FetchTopic::default().with_partitions(partitions);
            if version > LAST_VERSION_WITH_NAMES {
                topic.with_topic_id(id)
            } else {
                topic.with_topic(name.clone())
            }
        });
        // An application that waits for the end of a partition should hear of it at once.
        let is_urgent = self.asks.iter().any(|ask| ask.owes_news);
        let request = FetchRequest::default()
            .with_max_wait_ms(if is_urgent { 0 } else { millis(wait) })
            .with_min_bytes(size(config.fetch_min_bytes.min(self.max_bytes)))
            .with_max_bytes(size(self.max_bytes))
            .with_isolation_level(isolation_level(config))
            .with_topics(topics.collect());
        (request, version)
    }

    /// Takes each partition's data out of `response`, in the broker's order. Only the first answer
    /// about a partition that was asked for counts, so the work that follows is bounded by the request.
    fn answers(&self, response: &mut FetchResponse) -> Vec<(TopicPartition, PartitionData)> {
        let names = self
            .asks
            .iter()
            .map(|ask| (topic_id(ask), &ask.partition.topic));
        let names: BTreeMap<_, _> = names.filter(|(id, _)| !id.is_nil()).collect();
        let mut unanswered: BTreeSet<_> = self.asks.iter().map(|ask| &ask.partition).collect();
        let mut answers = Vec::new();
        for topic in response.responses.drain(..) {
            let name = names.get(&topic.topic_id).copied().unwrap_or(&topic.topic);
            let named =
                |data: PartitionData| (TopicPartition::of(name, data.partition_index), data);
            let all = topic.partitions.into_iter().map(named);
            answers.extend(all.filter(|(partition, _)| unanswered.remove(partition)));
        }
        answers
    }
}

/// A broker that refuses a partition may say who leads it now (KIP-951).
fn pass_on_hints(
    client: &Client,
    answers: &[(TopicPartition, PartitionData)],
    nodes: &[NodeEndpoint],
) {
    let nodes: BTreeMap<_, _> = nodes.iter().map(|node| (node.node_id, node)).collect();
    for (partition, data) in answers {
        let (leader, epoch) = (
            data.current_leader.leader_id,
            data.current_leader.leader_epoch,
        );
        if data.error_code != 0 && leader.0 >= 0 && epoch >= 0 {
            let endpoint = nodes.get(&leader).and_then(|node| {
                Some(Endpoint::new(
                    node.host.as_str(),
                    node.port.try_into().ok()?,
                ))
            });
            let hint = LeaderHint {
                leader: leader.0,
                epoch,
                endpoint,
            };
            client.hint_leader(partition.topic(), partition.index, hint);
        }
    }
}

fn topic_id(ask: &Ask) -> Uuid {
    ask.route.map_or(Uuid::nil(), |route| route.topic_id)
}

fn size(bytes: usize) -> i32 {
    bytes.try_into().unwrap_or(i32::MAX)
}
