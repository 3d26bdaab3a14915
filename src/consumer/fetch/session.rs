//! A fetch session (KIP-227), in which requests and replies list only the partitions that changed.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{
    self, FetchSessionIdNotFound, FetchSessionTopicIdError, InvalidFetchSessionEpoch,
};
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::PartitionData;
use uuid::Uuid;

use crate::consumer::TopicPartition;
use crate::consumer::state::{Need, PartitionRequest, Route};

const NO_SESSION: i32 = -1;
/// The epoch of a request that lists everything, and ends the session that it names.
const FULL: i32 = 0;

/// What the broker remembers.
#[derive(Debug, Default)]
pub(super) struct Session {
    pub id: i32,
    pub epoch: i32,
    version: i16,
    partitions: BTreeMap<TopicPartition, Remembered>,
}

#[derive(Debug)]
struct Remembered {
    asked: (Need, Option<Route>),
    /// The high watermark and the last stable offset, as last told.
    ends: Option<(i64, i64)>,
}

/// What a request has to list.
pub(super) struct Changes<'a> {
    pub parts: Vec<&'a PartitionRequest>,
    pub forgotten: Vec<(TopicPartition, Uuid)>,
}

impl Session {
    /// Gives the session for one request. Unless that is put back, the next starts afresh.
    pub fn take(&mut self) -> Self {
        let id = self.id;
        std::mem::replace(
            self,
            Self {
                id,
                ..Self::default()
            },
        )
    }

    pub fn ask<'a>(&mut self, parts: &'a [PartitionRequest], version: i16) -> Changes<'a> {
        let topic_id = |route: Option<Route>| route.map(|it| it.topic_id).unwrap_or_default();
        let is_replaced = |part: &PartitionRequest| {
            let known = self.partitions.get(&part.partition);
            known.is_some_and(|it| topic_id(it.asked.1) != topic_id(part.route))
        };
        if version != self.version || parts.iter().any(is_replaced) {
            self.take();
        }
        // One partition would save nothing, and a broker has room for only so many sessions.
        if self.id == 0 && parts.len() == 1 {
            self.epoch = NO_SESSION;
        }
        self.version = version;
        let (mut before, mut changed) = (std::mem::take(&mut self.partitions), Vec::new());
        for part in parts {
            let (known, asked) = (before.remove(&part.partition), (part.need, part.route));
            if known.as_ref().is_none_or(|it| it.asked != asked) {
                changed.push(part);
            }
            let ends = known.and_then(|it| it.ends);
            (self.partitions).insert(part.partition.clone(), Remembered { asked, ends });
        }
        let forgotten = before
            .into_iter()
            .map(|(it, known)| (it, topic_id(known.asked.1)));
        Changes {
            parts: changed,
            forgotten: forgotten.collect(),
        }
    }

    pub fn is_incremental(&self) -> bool {
        self.epoch > FULL
    }

    /// Whether the broker has only lost track, so that a full request will do.
    pub fn is_refused(&self, response: &FetchResponse) -> bool {
        let code = ResponseError::try_from_code(response.error_code);
        self.is_incremental()
            && matches!(
                code,
                Some(FetchSessionIdNotFound | InvalidFetchSessionEpoch | FetchSessionTopicIdError)
            )
    }

    /// Adds the answers that the broker left out as unchanged, and gives the session for the next request.
    pub fn complete(
        mut self,
        response: &FetchResponse,
        answers: &mut Vec<(TopicPartition, PartitionData)>,
    ) -> Self {
        if self.epoch == NO_SESSION || response.session_id == 0 || response.error_code != 0 {
            return Self::default();
        }
        for (partition, data) in &*answers {
            if let Some(known) = self.partitions.get_mut(partition) {
                let ends = (data.high_watermark, data.last_stable_offset);
                known.ends = (data.error_code == 0).then_some(ends);
            }
        }
        // A throttled reply lists nothing, whatever has changed.
        if self.is_incremental() && response.throttle_time_ms == 0 {
            let listed = BTreeSet::from_iter(answers.iter().map(|(it, _)| it.clone()));
            for (partition, known) in self.partitions.iter().filter(|it| !listed.contains(it.0)) {
                let Some((end, stable_end)) = known.ends else {
                    return Self {
                        id: self.id,
                        ..Self::default()
                    };
                };
                let unchanged = PartitionData::default().with_high_watermark(end);
                answers.push((
                    partition.clone(),
                    unchanged.with_last_stable_offset(stable_end),
                ));
            }
        }
        (self.id, self.epoch) = (response.session_id, self.epoch.checked_add(1).unwrap_or(1));
        self
    }
}
