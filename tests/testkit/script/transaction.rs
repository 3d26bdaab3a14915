//! A producer's transactions, and requests of one that arrive in another.

use redial::protocol::ResponseError;
use redial::protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use redial::protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use redial::protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use redial::protocol::messages::*;
use redial::protocol::protocol::Request;
use redial::wire::records::Batches;

use super::requests::{Topic, batch, text};
use super::{Wire, outcome, until};

struct Script<'a> {
    wire: &'a mut Wire,
    topic: Topic,
    is_classic: bool,
    producer_id: ProducerId,
    lines: Vec<String>,
}

/// Uses the empty topic `name`, and a new group and transactional id of that name.
pub async fn converse(wire: &mut Wire, name: &str, is_classic: bool) -> Vec<String> {
    let mut script = Script {
        topic: Topic::find(wire, name).await,
        wire,
        is_classic,
        producer_id: (-1).into(),
        lines: Vec::new(),
    };
    script.init(-1).await;
    if is_classic {
        script.classic().await;
    } else {
        script.kip_890().await;
    }
    script.read().await;
    script.lines
}

impl Script<'_> {
    async fn classic(&mut self) {
        self.end(0, false).await;
        self.add(0).await;
        self.produce(0, 0).await;
        self.offsets(0, 10).await;
        self.stored().await;
        self.read().await;
        self.end(0, true).await;
        self.end(0, true).await;
        self.end(0, false).await;
        self.stored().await;
        // These come after their transaction, and then after the next epoch.
        self.produce(0, 2).await;
        self.init(0).await;
        self.init(0).await;
        self.produce(0, 4).await;
        self.offsets(0, 20).await;
        self.stored().await;
        self.add(0).await;
        self.end(0, true).await;
        // An empty transaction takes the new epoch to the partition and the group.
        self.add(1).await;
        self.end(1, false).await;
        self.produce(0, 6).await;
        self.offsets(0, 30).await;
        self.stored().await;
        self.add(1).await;
        self.produce(1, 2).await;
        self.produce(1, 0).await;
        // Even an old epoch aborts it, and fences its producer.
        self.init(0).await;
        self.end(1, true).await;
        self.produce(1, 2).await;
        self.init(1).await;
        self.init(2).await;
        self.init(-1).await;
    }

    async fn kip_890(&mut self) {
        self.end(0, true).await;
        self.end(0, false).await;
        self.produce(1, 0).await;
        self.offsets(1, 10).await;
        self.stored().await;
        self.end(1, true).await;
        self.end(1, true).await;
        self.end(1, false).await;
        self.stored().await;
        self.produce(1, 2).await;
        self.offsets(1, 20).await;
        self.produce(2, 0).await;
        self.end(1, true).await;
        self.end(2, false).await;
        self.end(2, true).await;
        self.end(2, false).await;
        self.produce(3, 0).await;
        self.init(-1).await;
        self.produce(3, 2).await;
        self.end(3, false).await;
    }

    fn id(&self) -> TransactionalId {
        TransactionalId(self.topic.name.0.clone())
    }

    fn group(&self) -> GroupId {
        GroupId(self.topic.name.0.clone())
    }

    /// Repeats the request while the coordinator starts, or writes its markers.
    async fn settle<R: Request>(
        &mut self,
        what: String,
        (request, newest_classic): (R, i16),
        code: impl Fn(&R::Response) -> i16,
    ) -> R::Response {
        use ResponseError::*;
        let newest = if self.is_classic {
            newest_classic
        } else {
            i16::MAX
        };
        let version = self.wire.highest::<R>().min(newest);
        let settled = until(&what, async || {
            let reply = self.wire.exchange(&request, version).await.unwrap();
            let error = ResponseError::try_from_code(code(&reply));
            let may_pass = |it: ResponseError| it.is_retriable() || it == ConcurrentTransactions;
            (!error.is_some_and(may_pass)).then_some(reply)
        });
        let reply = settled.await;
        // Kafka has a code of its own for each of these in some versions.
        let said = match ResponseError::try_from_code(code(&reply)) {
            Some(InvalidProducerEpoch) => outcome(ProducerFenced.code()),
            Some(TransactionAbortable) => outcome(InvalidTxnState.code()),
            _ => outcome(code(&reply)),
        };
        self.lines.push(format!("{what}: {said}"));
        reply
    }

    fn note_epoch(&mut self, epoch: i16) {
        *self.lines.last_mut().unwrap() += &format!(", epoch {epoch}");
    }

    async fn init(&mut self, epoch: i16) {
        let find = FindCoordinatorRequest::default()
            .with_key_type(1)
            .with_key(self.id().0);
        self.wire.exchange(&find, 1).await.unwrap();
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id()))
            .with_transaction_timeout_ms(600_000)
            .with_producer_id(if epoch < 0 {
                (-1).into()
            } else {
                self.producer_id
            })
            .with_producer_epoch(epoch);
        let what = format!("init from {epoch}");
        let reply = self.settle(what, (request, 5), |it| it.error_code).await;
        self.producer_id = self.producer_id.max(reply.producer_id);
        self.note_epoch(reply.producer_epoch);
    }

    async fn add(&mut self, epoch: i16) {
        let topic = AddPartitionsToTxnTopic::default().with_name(self.topic.name.clone());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id())
            .with_v3_and_below_producer_id(self.producer_id)
            .with_v3_and_below_producer_epoch(epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(vec![0])]);
        self.settle(
            format!("add the partition in {epoch}"),
            (request, 3),
            |it| it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code,
        )
        .await;
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(self.producer_id)
            .with_producer_epoch(epoch)
            .with_group_id(self.group());
        let what = format!("add the group in {epoch}");
        self.settle(what, (request, 4), |it| it.error_code).await;
    }

    async fn produce(&mut self, epoch: i16, sequence: i32) {
        // Markers have the broker's time, and a fetch stops where a gap in time has rolled the log.
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        let mut records = batch(now, self.producer_id.0, epoch, sequence);
        records.edit(|header| header.is_transactional = true);
        let request =
            (self.topic.produce(records.bytes().clone())).with_transactional_id(Some(self.id()));
        let what = format!("produce {sequence} in {epoch}");
        self.settle(what, (request, 11), |it| {
            it.responses[0].partition_responses[0].error_code
        })
        .await;
    }

    async fn offsets(&mut self, epoch: i16, offset: i64) {
        let partition = TxnOffsetCommitRequestPartition::default()
            .with_committed_offset(offset)
            .with_committed_metadata(Some(text("")));
        let topic = TxnOffsetCommitRequestTopic::default().with_name(self.topic.name.clone());
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(self.producer_id)
            .with_producer_epoch(epoch)
            .with_group_id(self.group())
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let what = format!("offset {offset} in {epoch}");
        self.settle(what, (request, 4), |it| {
            it.topics[0].partitions[0].error_code
        })
        .await;
    }

    async fn end(&mut self, epoch: i16, commits: bool) {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(self.producer_id)
            .with_producer_epoch(epoch)
            .with_committed(commits);
        let what = format!("{} in {epoch}", if commits { "commit" } else { "abort" });
        let reply = self
            .settle(what.clone(), (request.clone(), 4), |it| it.error_code)
            .await;
        self.note_epoch(reply.producer_epoch);
        if reply.error_code == 0 {
            // A repeat is confirmed only once the markers are written.
            self.settle(what + " again", (request, 4), |it| it.error_code)
                .await;
        }
    }

    async fn stored(&mut self) {
        let topic = OffsetFetchRequestTopic::default().with_name(self.topic.name.clone());
        let request = OffsetFetchRequest::default()
            .with_group_id(self.group())
            .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]))
            .with_require_stable(true);
        let reply = self.wire.exchange(&request, 7).await.unwrap();
        let stored = &reply.topics[0].partitions[0];
        let (said, offset) = (outcome(stored.error_code), stored.committed_offset);
        self.lines.push(format!("stored: {said}, {offset}"));
    }

    async fn read(&mut self) {
        let request = self.topic.fetch(0, 1 << 20).with_isolation_level(1);
        let reply = self.wire.call(&request).await;
        let data = &reply.responses[0].partitions[0];
        let aborted = data
            .aborted_transactions
            .iter()
            .flatten()
            .map(|it| it.first_offset);
        let batches = Batches::new(data.records.clone().unwrap_or_default()).map(|batch| {
            let header = *batch.unwrap().header();
            (header.base_offset, header.producer_epoch, header.is_control)
        });
        self.lines.push(format!(
            "read: stable to {} of {}, aborted from {:?}, {:?}",
            data.last_stable_offset,
            data.high_watermark,
            Vec::from_iter(aborted),
            Vec::from_iter(batches)
        ));
    }
}
