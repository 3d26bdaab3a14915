//! Reading from a follower in the consumer's rack, and going back to the leader when it fails.

use std::pin::pin;
use std::time::Duration;

use kafka_protocol::ResponseError::OffsetNotAvailable;
use kafka_protocol::messages::fetch_response::PartitionData;
use tokio::time::{Instant, sleep};

use super::plan::Plan;
use super::reply::records_size;
use crate::consumer::TopicPartition;
use crate::consumer::state::{Shared, Source};

/// How late a follower may be before the leader stands in. A move to its other address takes less.
const GRACE: Duration = Duration::from_millis(80);
const POLL: Duration = Duration::from_millis(10);

type Answers = Vec<(TopicPartition, PartitionData)>;

/// Awaits `work`, which `is_due` by then. If that is late and `is_silent`, leaders stand in meanwhile.
pub(super) async fn watch<T>(
    shared: &Shared,
    plan: &Plan,
    is_due: Duration,
    is_silent: impl Fn() -> bool,
    work: impl Future<Output = T>,
) -> T {
    let mut work = pin!(work);
    let silence = async {
        sleep(is_due + GRACE).await;
        while !is_silent() {
            sleep(POLL).await;
        }
    };
    tokio::select! {
        biased;
        outcome = &mut work => return outcome,
        () = silence, if plan.has_follower_parts() => change(shared, plan, |_, it| it.silent()),
    }
    work.await
}

/// Changes the source of each partition for which the plan's broker is still the follower.
pub(super) fn change(shared: &Shared, plan: &Plan, to: impl Fn(&TopicPartition, Source) -> Source) {
    let (mut state, mut has_changed) = (shared.lock(), false);
    for partition in plan.parts.iter().map(|it| &it.partition) {
        let cursor = state.cursors.get_mut(partition);
        if let Some(cursor) = cursor.filter(|it| it.source.follower() == Some(plan.broker)) {
            let source = to(partition, cursor.source);
            has_changed |= std::mem::replace(&mut cursor.source, source) != source;
        }
    }
    if has_changed {
        state.needs_routing = true;
        shared.wake_tasks();
    }
}

/// Takes out a follower's refusals, since only the leader's word counts. True if there were any.
pub(super) fn drop_refusals(shared: &Shared, plan: &Plan, answers: &mut Answers) -> bool {
    if !plan.has_follower_parts() {
        return false;
    }
    let as_follower = |it: &TopicPartition| {
        let mut parts = plan.parts.iter();
        parts.any(|part| part.partition == *it && part.source.follower() == Some(plan.broker))
    };
    // That only says that the follower has yet to learn how far the log is committed.
    let passing = [0, OffsetNotAvailable.code()];
    let refusals = answers.extract_if(.., |(it, data)| {
        (!passing.contains(&data.error_code) || is_misrouted(plan, data)) && as_follower(it)
    });
    let (refused, now) = (Vec::from_iter(refusals.map(|(it, _)| it)), Instant::now());
    change(shared, plan, |partition, source| {
        if refused.contains(partition) {
            Source::failed(now)
        } else {
            source.answered(now)
        }
    });
    !refused.is_empty()
}

/// Only a leader names a follower, and never itself. So this answer is from another broker.
pub(super) fn is_misrouted(plan: &Plan, data: &PartitionData) -> bool {
    data.preferred_read_replica.0 == plan.broker && data.error_code == 0 && records_size(data) == 0
}

/// Takes out the answers that only name a follower, and gives those.
pub(super) fn take_referrals(plan: &Plan, answers: &mut Answers) -> Vec<(TopicPartition, i32)> {
    let referrals = answers.extract_if(.., |(_, data)| {
        let follower = data.preferred_read_replica.0;
        follower >= 0 && follower != plan.broker && data.error_code == 0 && records_size(data) == 0
    });
    Vec::from_iter(referrals.map(|(it, data)| (it, data.preferred_read_replica.0)))
}

pub(super) fn follow(shared: &Shared, plan: &Plan, referrals: Vec<(TopicPartition, i32)>) {
    let until = Instant::now() + shared.client.config().metadata_max_age;
    shared.update(|state| {
        state.needs_routing = true;
        state.settle(&plan.parts, referrals, |entry, _, follower| {
            if let Some(id) = follower {
                entry.cursor.source = Source::Follower { id, until };
            }
        });
    });
}
