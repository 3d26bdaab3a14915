//! Keeps one fetch going to a broker while there is room for what it brings.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_response::{NodeEndpoint, PartitionData};
use tokio::time::{Instant, sleep_until};

use super::hold::{self, Hold};
use super::plan::{LAST_VERSION_WITH_NAMES, Plan};
use super::reply::FetchReply;
use super::session::Session;
use super::{follower, pace, report_codes};
use crate::cluster::LeaderHint;
use crate::config::Endpoint;
use crate::consumer::state::{Need, Shared, Source};
use crate::consumer::{ConsumeError, TopicPartition};
use crate::diagnostics::Cause;
use crate::retry::Retries;
use crate::{Client, Target};

/// In later versions a leader may send the consumer to a follower, in place of records (KIP-392).
const LAST_VERSION_WITHOUT_FOLLOWERS: i16 = 10;
/// Keeps a broker that answers empty fetches at once from causing a busy loop.
const MIN_EMPTY_FETCH: Duration = Duration::from_millis(1);

struct Fetcher<'a> {
    shared: &'a Shared,
    broker: i32,
    hold: Hold,
    session: Session,
    /// The broker has listed no topics for a fetch with no wait, as Tansu does.
    needs_a_wait: bool,
    names_followers: bool,
}

pub(super) async fn run(shared: &Shared, broker: i32) {
    let mut retries = Retries::default();
    let is_watched = shared.client.config().liveness_suspect.is_some();
    let mut fetcher = Fetcher {
        shared,
        broker,
        hold: Hold::new(&shared.config, is_watched),
        session: Session::default(),
        needs_a_wait: false,
        names_followers: false,
    };
    loop {
        let plan = shared
            .next(|state, now| Plan::new(state, shared, broker, now))
            .await;
        let outcome = fetcher.fetch(&plan).await;
        if let Err(error) = &outcome
            && let Some(&Cause::FrameTooLarge { announced, limit }) = error.connection_failure()
        {
            find_oversized(shared, &plan, announced as usize, limit);
        }
        if outcome.as_ref().is_err_and(|error| !error.failed_over()) {
            follower::change(shared, &plan, |_, _| Source::failed(Instant::now()));
        } else if outcome.is_err() {
            follower::change(shared, &plan, |_, it| it.answered(Instant::now()));
        }
        match outcome {
            Err(error)
                if plan
                    .parts
                    .iter()
                    .all(|it| it.source.follower() == Some(broker)) =>
            {
                tracing::warn!(%error, broker, "a fetch from a follower failed");
                shared.back_off_after(&error, &mut retries).await;
            }
            outcome => pace(shared, &mut retries, outcome).await,
        }
    }
}

impl Fetcher<'_> {
    async fn fetch(&mut self, plan: &Plan) -> crate::Result<()> {
        let (shared, broker, start) = (self.shared, self.broker, Instant::now());
        let client = &shared.client;
        let connecting = client.channel::<FetchRequest>(Target::Broker(broker));
        let channel = follower::watch(shared, plan, Duration::ZERO, || true, connecting).await?;
        let (oldest, mut newest) = channel.versions().into_inner();
        if self.names_followers {
            newest = LAST_VERSION_WITHOUT_FOLLOWERS.clamp(oldest, newest);
        }
        let (wait, mut session) = (self.wait(plan), self.session.take());
        let (request, version) = plan.request(shared, &mut session, wait, newest);
        let exchange = async {
            channel
                .submit_repeatable(&request, version)
                .await?
                .with_size()
                .await
        };
        let (mut response, frame_size) =
            follower::watch(shared, plan, wait, || channel.is_suspect(), exchange).await?;
        if session.is_refused(&response) {
            follower::change(shared, plan, |_, it| it.answered(Instant::now()));
            return Ok(());
        }

        // A broker that enforces a quota answers at once, and lists nothing.
        let is_incremental = session.is_incremental();
        let mut may_omit = response.throttle_time_ms > 0 || is_incremental;
        if response.responses.is_empty() && wait.is_zero() && !may_omit && !self.needs_a_wait {
            (self.needs_a_wait, may_omit) = (true, true);
        }
        let mut answers = plan.answers(&mut response);
        self.session = session.complete(&response, &mut answers);
        if (answers.iter()).any(|(_, data)| follower::is_misrouted(plan, data)) {
            client.report_misrouted(broker);
        }
        may_omit |= follower::drop_refusals(shared, plan, &mut answers);
        may_omit |= self.take_referrals(plan, &mut answers);
        pass_on_hints(client, plan, &answers, &response.node_endpoints);
        let codes = answers.iter().map(|(_, data)| data.error_code);
        report_codes(client, broker, codes.chain([response.error_code]));
        let mut reply = FetchReply::new(shared, response.error_code, &answers, frame_size);
        (reply.may_omit, reply.confirms_ids) = (may_omit, version > LAST_VERSION_WITH_NAMES);
        let is_empty = reply.is_empty();
        reply.has_own_order = is_incremental;
        shared.deliver(|state| {
            state.stats.fetches += 1;
            state.stats.fetched_bytes += frame_size as u64;
            state.stats.fetch_time += start.elapsed();
            state.stats.throttle_time +=
                Duration::from_millis(response.throttle_time_ms.max(0) as u64);
            reply.queue(state, &plan.parts, answers)
        });
        if is_empty {
            sleep_until(start + MIN_EMPTY_FETCH).await;
        } else {
            self.hold.records_came(Instant::now());
        }
        Ok(())
    }

    fn wait(&self, plan: &Plan) -> Duration {
        let mut parts = plan.parts.iter();
        if parts.clone().any(|part| part.needs_full_wait) {
            // Before Kafka 3.8, the end of the wait cancels a read from tiered storage (KIP-1018).
            self.shared.config.fetch_max_wait
        } else if !self.needs_a_wait && parts.any(|part| part.owes_news || part.is_fetched_alone) {
            // The application may be waiting for the end of a partition, or others for their turn.
            Duration::ZERO
        } else if plan.omits_stream {
            self.hold.next(Instant::now()).min(hold::SHORTEST)
        } else {
            self.hold.next(Instant::now())
        }
    }

    /// True if some partitions have no answer, for a reason that won't last.
    fn take_referrals(
        &mut self,
        plan: &Plan,
        answers: &mut Vec<(TopicPartition, PartitionData)>,
    ) -> bool {
        let referrals = follower::take_referrals(plan, answers);
        if plan.has_rack && !referrals.is_empty() {
            follower::follow(self.shared, plan, referrals);
            return true;
        }
        let (is_first, broker) = (!referrals.is_empty() && !self.names_followers, self.broker);
        if is_first {
            tracing::warn!(
                broker,
                "the leader's replica selector names a follower; reading from the leader all the same"
            );
            self.names_followers = true;
        }
        is_first
    }
}

/// A broker sends the first batch whatever its size. Fetching each partition alone shows whose it
/// is, so that only that one stops.
fn find_oversized(shared: &Shared, plan: &Plan, size: usize, limit: usize) {
    shared.deliver(|state| {
        state.settle::<()>(&plan.parts, [], |mut entry, part, _| {
            entry.cursor.is_fetched_alone = !part.is_fetched_alone;
            if let (true, Need::Records(from)) = (part.is_fetched_alone, part.need) {
                let (partition, offset) = (part.partition.clone(), from.offset);
                entry.halt(ConsumeError::TooLarge {
                    partition,
                    offset,
                    size,
                    limit,
                });
            }
        });
    });
}

/// A broker that refuses a partition may say who leads it now (KIP-951).
fn pass_on_hints(
    client: &Client,
    plan: &Plan,
    answers: &[(TopicPartition, PartitionData)],
    nodes: &[NodeEndpoint],
) {
    if answers.iter().all(|(_, data)| data.error_code == 0) {
        return;
    }
    let nodes: BTreeMap<_, _> = nodes.iter().map(|node| (node.node_id, node)).collect();
    let asked: BTreeMap<_, _> = (plan.parts.iter())
        .filter_map(|part| Some((&part.partition.topic, part.route?.topic_id)))
        .collect();
    // An epoch of a topic that has since been created again would outrank the new one's.
    let is_replaced = |partition: &TopicPartition| {
        let cached = client
            .cached_metadata()
            .topic(partition.topic())
            .map(|it| it.id);
        cached != asked.get(&partition.topic).copied()
    };
    for (partition, data) in answers {
        let (leader, epoch) = (
            data.current_leader.leader_id,
            data.current_leader.leader_epoch,
        );
        if data.error_code != 0 && leader.0 >= 0 && epoch >= 0 && !is_replaced(partition) {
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
