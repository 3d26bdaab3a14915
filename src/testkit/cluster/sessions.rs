//! Fetch sessions (KIP-227): what a broker remembers, so that fetches need list only changes.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use uuid::Uuid;

type Key = (TopicName, Uuid, i32);

#[derive(Default)]
pub(super) struct Sessions {
    /// How many there may be. A new one then ends the oldest.
    pub capacity: usize,
    by_id: BTreeMap<i32, Session>,
    last_id: i32,
}

#[derive(Default)]
struct Session {
    broker: i32,
    epoch: i32,
    /// With the high watermark that was last told, in the order that they are served.
    partitions: Vec<(Key, FetchPartition, Option<i64>)>,
}

impl Sessions {
    /// Gives the request as if it listed everything, with the id of its session or 0.
    pub fn expand(
        &mut self,
        broker: i32,
        request: &FetchRequest,
    ) -> Result<FetchRequest, ResponseError> {
        let mut id = request.session_id;
        if request.session_epoch <= 0 {
            self.by_id.remove(&id);
            if request.session_epoch < 0 || self.capacity == 0 {
                return Ok(request.clone().with_session_id(0));
            }
            if self.by_id.len() >= self.capacity {
                self.by_id.pop_first();
            }
            self.last_id += 1;
            id = self.last_id;
            self.by_id.entry(id).or_default().broker = broker;
        }
        let session = self.by_id.get_mut(&id).filter(|it| it.broker == broker);
        let session = session.ok_or(ResponseError::FetchSessionIdNotFound)?;
        if session.epoch != request.session_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        session.epoch += 1;
        for topic in &request.topics {
            for wanted in &topic.partitions {
                let key = (topic.topic.clone(), topic.topic_id, wanted.partition);
                match session.partitions.iter_mut().find(|it| it.0 == key) {
                    Some(known) => known.1 = wanted.clone(),
                    None => session.partitions.push((key, wanted.clone(), None)),
                }
            }
        }
        for topic in &request.forgotten_topics_data {
            session.partitions.retain(|((name, id, index), ..)| {
                (name, id) != (&topic.topic, &topic.topic_id) || !topic.partitions.contains(index)
            });
        }
        let topics = session.partitions.iter().map(|((name, id, _), wanted, _)| {
            let topic = FetchTopic::default().with_partitions(vec![wanted.clone()]);
            topic.with_topic(name.clone()).with_topic_id(*id)
        });
        Ok(request
            .clone()
            .with_session_id(id)
            .with_topics(topics.collect()))
    }

    /// Leaves out what the client knows. A partition that got records goes to the back of the line.
    pub fn trim(&mut self, id: i32, mut response: FetchResponse) -> FetchResponse {
        let Some(session) = self.by_id.get_mut(&id) else {
            return response;
        };
        response.responses.retain(|topic| {
            let data = &topic.partitions[0];
            let key = (topic.topic.clone(), topic.topic_id, data.partition_index);
            let Some(at) = session.partitions.iter().position(|it| it.0 == key) else {
                return true;
            };
            let end = (data.error_code == 0).then_some(data.high_watermark);
            let told = std::mem::replace(&mut session.partitions[at].2, end);
            let has_records = data.records.as_ref().is_some_and(|it| !it.is_empty());
            if has_records {
                session.partitions[at..].rotate_left(1);
            }
            has_records || end.is_none() || end != told || data.preferred_read_replica.0 >= 0
        });
        response.with_session_id(id)
    }
}
