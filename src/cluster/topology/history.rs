//! Keeps a broker that lags from undoing what another has said about a topic.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::Topic;

/// A step back is believed once it has been in this many replies in a row, over this long. By then
/// a controller has fenced a broker that stopped following it, so the cluster really went back.
const PERSISTENT_REPLIES: u32 = 5;
const PERSISTENT_TIME: Duration = Duration::from_secs(10);

/// A way in which a reply is behind what is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum StepBack {
    FormerId,
    FewerPartitions,
    LowerEpoch { partition: i32, known: i32 },
}

#[derive(Clone, Copy, Debug)]
struct Streak {
    since: Instant,
    replies: u32,
}

/// What is remembered of one topic, besides its entry in the metadata.
#[derive(Debug, Default)]
pub(super) struct History {
    /// Its last description, while brokers give an error in its place.
    last: Option<Box<Topic>>,
    former_id: Option<Uuid>,
    streaks: BTreeMap<StepBack, Streak>,
}

impl History {
    /// Whether the latest reply was behind what was known.
    pub fn is_disputed(&self) -> bool {
        !self.streaks.is_empty()
    }

    /// What to believe, given the `cached` topic and a broker's `reply`.
    pub fn reconcile(&mut self, cached: Option<&Topic>, mut reply: Topic, now: Instant) -> Topic {
        let (earlier, last) = (mem::take(&mut self.streaks), self.last.take());
        let described = cached.filter(|topic| topic.error.is_none());
        let Some(known) = described.or(last.as_deref()) else {
            return reply;
        };
        if reply.error.is_some() {
            self.last = Some(Box::new(known.clone()));
            return reply;
        }
        // Without ids there is no telling a broker that lags from a topic that was created again.
        if reply.id.is_nil() || known.id.is_nil() {
            return reply;
        }
        let mut is_doubted = |step| {
            let (since, replies) = earlier.get(&step).map_or((now, 1), |it: &Streak| {
                (it.since, it.replies.saturating_add(1))
            });
            self.streaks.insert(step, Streak { since, replies });
            replies < PERSISTENT_REPLIES || now < since + PERSISTENT_TIME
        };
        if reply.id != known.id {
            if self.former_id == Some(reply.id) && is_doubted(StepBack::FormerId) {
                return known.clone();
            }
            self.former_id = Some(known.id);
            self.streaks.clear();
            return reply;
        }
        for (partition, known) in reply.partitions.iter_mut().zip(&known.partitions) {
            let step = StepBack::LowerEpoch {
                partition: known.index,
                known: known.leader_epoch,
            };
            if (0..known.leader_epoch).contains(&partition.leader_epoch) && is_doubted(step) {
                partition.clone_from(known);
            }
        }
        if let Some(lost @ [_, ..]) = known.partitions.get(reply.partitions.len()..)
            && is_doubted(StepBack::FewerPartitions)
        {
            reply.partitions.extend_from_slice(lost);
        }
        reply
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::ResponseError;

    use super::*;
    use crate::cluster::Partition;

    fn topic(id: u128, epochs: &[i32]) -> Topic {
        let partition = |(&leader_epoch, index)| Partition {
            index,
            leader: Some(leader_epoch),
            leader_epoch,
            replicas: Vec::new(),
            in_sync_replicas: Vec::new(),
        };
        Topic {
            name: "t".into(),
            id: Uuid::from_u128(id),
            error: (epochs.is_empty()).then_some(ResponseError::UnknownTopicOrPartition),
            internal: false,
            partitions: epochs.iter().zip(0..).map(partition).collect(),
        }
    }

    /// What is believed after these replies, which come `seconds` apart.
    fn believed(replies: &[&Topic], seconds: u64) -> Topic {
        let (mut history, mut now, mut cached) = (History::default(), Instant::now(), None);
        for &reply in replies {
            cached = Some(history.reconcile(cached.as_ref(), reply.clone(), now));
            now += Duration::from_secs(seconds);
        }
        cached.unwrap()
    }

    #[test]
    fn a_step_back_is_believed_only_if_it_persists() {
        let new = &topic(2, &[5, 5]);
        for old in &[topic(1, &[9, 9]), topic(2, &[4, 5]), topic(2, &[5])] {
            let persists = [old, new, old, old, old, old, old];
            assert_eq!(&believed(&persists, 3), old);
            assert_eq!(&believed(&persists, 2), new, "too soon");
            assert_eq!(&believed(&persists[..6], 300), new, "too few");
            let interrupted = [old, new, old, old, old, new, old, old, old];
            assert_eq!(&believed(&interrupted, 300), new);
        }
    }

    #[test]
    fn an_error_in_between_erases_nothing() {
        let (new, missing) = (&topic(2, &[5]), &topic(0, &[]));
        assert_eq!(&believed(&[new, missing], 1), missing);
        for old in &[topic(1, &[9, 9]), topic(2, &[4])] {
            let replies = [old, missing, new, missing, missing, old];
            assert_eq!(&believed(&replies, 1), new);
        }
    }

    #[test]
    fn fresh_news_is_not_undone_along_with_an_old_step_back() {
        let (lagging, ahead) = (&topic(1, &[4, 0]), &topic(1, &[4, 1]));
        let replies = [
            &topic(1, &[5, 0]),
            lagging,
            lagging,
            lagging,
            ahead,
            lagging,
        ];
        assert_eq!(&believed(&replies, 3), ahead);
    }
}
