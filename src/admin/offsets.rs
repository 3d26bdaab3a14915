//! Reading and setting the offsets of groups.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};

use super::dispatch::{Effect, Route};
use super::error::check;
use super::groups::coordinator;
use super::partitions::{by_topic, out_of_range};
use super::{Admin, AdminError, Results, names, text};
use crate::consumer::split::split;
use crate::consumer::stamp::{Stamps, is_stamp};
use crate::consumer::{Committed, TopicPartition};
use crate::{ErrorKind, NO_TOPICS, Target};

/// The offsets in a reply, or in its part for one group: the same fields in two sets of types.
macro_rules! read_offsets {
    ($reply:expr) => {{
        let mut offsets = Results::new();
        for topic in &$reply.topics {
            for it in topic
                .partitions
                .iter()
                .filter(|it| it.error_code != 0 || it.committed_offset >= 0)
            {
                let metadata = it.metadata.as_deref().filter(|it| !is_stamp(it));
                let committed = check(it.error_code, &None).map(|()| Committed {
                    offset: it.committed_offset,
                    metadata: metadata.unwrap_or_default().to_owned(),
                });
                offsets.insert(
                    TopicPartition::of(&topic.name, it.partition_index),
                    committed,
                );
            }
        }
        match ResponseError::try_from_code($reply.error_code) {
            None | Some(ResponseError::GroupIdNotFound) => Ok(offsets),
            Some(code) => Err(AdminError::refused(code)),
        }
    }};
}

/// The offsets of groups.
impl Admin {
    /// All that each group has committed. A group that doesn't exist has nothing.
    pub async fn group_offsets(
        &self,
        groups: impl IntoIterator<Item: AsRef<str>>,
    ) -> Results<String, Results<TopicPartition, Committed>> {
        let ask = |target: Target, ids: Vec<String>| async move {
            let group = |id: &String| {
                OffsetFetchRequestGroup::default()
                    .with_group_id(text(id))
                    .with_topics(None)
            };
            let request =
                OffsetFetchRequest::default().with_groups(ids.iter().map(group).collect());
            let mut results = Results::new();
            match self.client.send(target.clone(), request).await {
                // Before Kafka 3.0 a request has one group.
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    for id in ids {
                        let request = OffsetFetchRequest::default()
                            .with_group_id(text(&id))
                            .with_topics(None);
                        let reply = self.client.send(target.clone(), request).await?;
                        results.insert(id, read_offsets!(reply));
                    }
                }
                reply => {
                    for group in reply?.groups {
                        results.insert(group.group_id.to_string(), read_offsets!(group));
                    }
                }
            }
            Ok(results)
        };
        self.dispatch(Effect::Read, names(groups), coordinator, ask)
            .await
    }

    /// Sets the offsets that a group goes on from. It must have no members, and need not exist.
    ///
    /// Each is stamped with its topic's id, as a [consumer](crate::consumer)'s commit is. Whether
    /// the partition has such an offset is not checked.
    pub async fn set_group_offsets(
        &self,
        group: &str,
        offsets: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> Results<TopicPartition, ()> {
        let offsets = BTreeMap::from_iter(offsets);
        let (mut results, mut commits) = (Results::new(), BTreeMap::new());
        for (partition, stamp) in self.stamps(offsets.keys().cloned().collect()).await {
            match (offsets[&partition], stamp) {
                (..0, _) => drop(results.insert(partition, Err(out_of_range()))),
                (_, Err(error)) => drop(results.insert(partition, Err(error))),
                (offset, Ok(stamp)) => drop(commits.insert(partition, (offset, stamp))),
            }
        }
        let commits = &commits;
        let ask = |target, items: Vec<(&str, TopicPartition)>| {
            let partitions = Vec::from_iter(items.into_iter().map(|it| it.1));
            let entry = |it: &TopicPartition| {
                let (offset, stamp) = &commits[it];
                OffsetCommitRequestPartition::default()
                    .with_partition_index(it.partition())
                    .with_committed_offset(*offset)
                    .with_committed_metadata(Some(text(stamp)))
            };
            let topics = by_topic(&partitions, entry, |name, entries| {
                OffsetCommitRequestTopic::default()
                    .with_name(name)
                    .with_partitions(entries)
            });
            let request = OffsetCommitRequest::default()
                .with_group_id(text(group))
                .with_topics(topics);
            async move {
                let mut results = Results::new();
                for topic in self.client.send(target, request).await?.topics {
                    for it in topic.partitions {
                        let partition = TopicPartition::of(&topic.name, it.partition_index);
                        results.insert((group, partition), check(it.error_code, &None));
                    }
                }
                Ok(results)
            }
        };
        let mut requests = Vec::new();
        for part in split(group, commits, |(it, (_, stamp))| {
            it.topic().len() + stamp.len()
        }) {
            let items = part.into_iter().map(|(it, _)| (group, it.clone()));
            let route = |(group, _): &(&str, _)| -> Route { coordinator(group) };
            requests.push(self.dispatch(Effect::Write, items.collect(), route, &ask));
        }
        let committed = join_all(requests).await.into_iter().flatten();
        results.extend(committed.map(|((_, it), result)| (it, result)));
        results
    }

    /// The metadata to commit with each partition that exists.
    async fn stamps(
        &self,
        partitions: BTreeSet<TopicPartition>,
    ) -> Results<TopicPartition, String> {
        let (topics, stamps) = tokio::join!(
            biased;
            self.describe_topics(names(partitions.iter().map(TopicPartition::topic))),
            self.client.metadata(NO_TOPICS),
        );
        let stamps = stamps.map(|it| Stamps::new(&it)).map_err(AdminError::from);
        let stamp = |it: &TopicPartition| {
            let topic = topics[it.topic()].as_ref().map_err(Clone::clone)?;
            topic.partition(it.partition())?;
            let stamps = stamps.as_ref().map_err(Clone::clone)?;
            let id = Some(topic.id).filter(|id| !id.is_nil());
            Ok(id.map(|id| stamps.write(id)).unwrap_or_default())
        };
        partitions
            .iter()
            .map(|it| (it.clone(), stamp(it)))
            .collect()
    }
}
