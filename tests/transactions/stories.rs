//! What holds on any cluster, real or fake.

use std::time::Duration;

use redial::Client;
use redial::consumer::{Consumer, Event, Start, TopicPartition};
use redial::producer::{
    ProduceErrorKind, Producer, Record, Remedy, Transaction, TransactionError,
    TransactionalProducer,
};
use redial::testkit::Address;
use tokio::time::{sleep, timeout};

macro_rules! each {
    ($make_tests:ident) => {
        $make_tests! {
            only_what_is_committed_is_read
            a_new_producer_fences_the_old_one_and_aborts_its_transaction
            a_transaction_that_outlasts_its_timeout_is_never_committed
            a_timeout_that_the_broker_forbids_is_named
            a_refused_record_fails_its_whole_transaction_and_no_later_one
            offsets_are_committed_with_the_records_or_the_consumer_goes_back
            a_member_that_has_dropped_out_commits_nothing
            a_hung_flow_that_thaws_in_the_next_transaction_changes_nothing
        }
    };
}
pub(crate) use each;

/// A cluster with two empty topics of two partitions.
pub struct Stage {
    pub client: Client,
    pub input: String,
    /// It also names the transactional id and the group.
    pub output: String,
    /// All that the client's connections go through.
    pub addresses: Vec<Address>,
}

pub type Settings<'a> = &'a [(&'a str, &'a str)];

impl Stage {
    fn config(&self, settings: Settings<'_>) -> redial::Config {
        let usual = [
            ("transactional.id", &*self.output),
            ("group.id", &self.output),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "earliest"),
            ("isolation.level", "read_committed"),
        ];
        let mut config = self.client.config().clone();
        for (name, value) in usual.iter().chain(settings) {
            config.set(name, value).unwrap();
        }
        config
    }

    pub fn producer(&self, settings: Settings<'_>) -> TransactionalProducer {
        TransactionalProducer::with_config(&self.client, self.config(settings).producer).unwrap()
    }

    pub fn consumer(&self, settings: Settings<'_>) -> Consumer {
        Consumer::with_config(&self.client, self.config(settings).consumer).unwrap()
    }

    pub fn member(&self, settings: Settings<'_>) -> Consumer {
        let member = self.consumer(settings);
        member.subscribe([&self.input], Start::Stored).unwrap();
        member
    }

    /// Appends to the first partition of the input.
    pub async fn feed(&self, values: &[&str]) {
        let producer = Producer::new(&self.client);
        for value in values {
            let record = Record::to(&self.input).partition(0).value(value);
            producer.send(record).await.unwrap().await.unwrap();
        }
    }

    /// Queues the value for both partitions of the output.
    pub async fn write(&self, transaction: &Transaction<'_>, value: &str) {
        for partition in 0..2 {
            let record = Record::to(&self.output).partition(partition).value(value);
            transaction.send(record).await.unwrap();
        }
    }

    pub async fn commit(&self, producer: &mut TransactionalProducer, value: &str) {
        let transaction = producer.begin().await.unwrap();
        self.write(&transaction, value).await;
        transaction.commit().await.unwrap();
    }

    /// Gives a transaction whose records are written.
    pub async fn open<'a>(
        &self,
        producer: &'a mut TransactionalProducer,
        value: &str,
    ) -> Transaction<'a> {
        let transaction = producer.begin().await.unwrap();
        self.write(&transaction, value).await;
        transaction.flush().await.unwrap();
        transaction
    }

    /// Copies the next record, and gives the transaction that is to commit it.
    pub async fn copy<'a>(
        &self,
        producer: &'a mut TransactionalProducer,
        consumer: &mut Consumer,
        expected: &str,
    ) -> Transaction<'a> {
        let transaction = producer.begin_with(consumer.handle()).await.unwrap();
        assert_eq!(next_value(consumer).await, expected);
        self.write(&transaction, expected).await;
        transaction
    }

    pub async fn commit_copy(
        &self,
        producer: &mut TransactionalProducer,
        consumer: &mut Consumer,
        expected: &str,
    ) -> Result<(), TransactionError> {
        self.copy(producer, consumer, expected).await.commit().await
    }

    /// Commits one more, so that there is an end to read up to.
    pub async fn assert_committed(&self, producer: &mut TransactionalProducer, values: &[&str]) {
        self.commit(producer, "end").await;
        for partition in 0..2 {
            let mut consumer = self.consumer(&[]);
            let partition = TopicPartition::new(&self.output, partition);
            consumer.assign([partition], Start::Beginning).unwrap();
            for value in values.iter().chain(&["end"]) {
                assert_eq!(next_value(&mut consumer).await, *value);
            }
        }
    }

    pub async fn stored_offset(&self) -> Option<i64> {
        let partition = TopicPartition::new(&self.input, 0);
        self.consumer(&[]).committed(&partition).await.unwrap()
    }
}

pub async fn next_value(consumer: &mut Consumer) -> String {
    let record = timeout(Duration::from_secs(180), consumer.recv()).await;
    String::from_utf8(record.unwrap().unwrap().value().unwrap().into()).unwrap()
}

#[track_caller]
pub fn assert_says(error: &impl ToString, words: &str) {
    let text = error.to_string();
    assert!(text.contains(words), "{words:?} is not in {text:?}");
}

pub async fn only_what_is_committed_is_read(stage: &Stage) {
    let producer = &mut stage.producer(&[]);
    stage.commit(producer, "first").await;
    stage.open(producer, "aborted").await.abort().await.unwrap();
    drop(stage.open(producer, "dropped").await);
    std::mem::forget(stage.open(producer, "leaked").await);
    producer.begin().await.unwrap().commit().await.unwrap();
    producer.begin().await.unwrap().abort().await.unwrap();
    let transaction = stage.open(producer, "second").await;
    stage.write(&transaction, "third").await;
    transaction.commit().await.unwrap();

    let transaction = producer.begin().await.unwrap();
    let unsent = transaction.try_send(Record::to(&stage.output).value("queued"));
    transaction.abort().await.unwrap();
    assert_eq!(
        unsent.unwrap().await.unwrap_err().kind(),
        ProduceErrorKind::Aborted
    );
    (stage.assert_committed(producer, &["first", "second", "third"])).await;
}

pub async fn a_new_producer_fences_the_old_one_and_aborts_its_transaction(stage: &Stage) {
    let mut new = stage.producer(&[]);
    for writes_again in [false, true] {
        let mut old = new;
        stage.commit(&mut old, "kept").await;
        let doomed = stage.open(&mut old, "doomed").await;
        new = stage.producer(&[]);
        let successor = stage.open(&mut new, "new").await;

        if writes_again {
            stage.write(&doomed, "too late").await;
        }
        let error = doomed.commit().await.unwrap_err();
        assert_eq!(
            (error.remedy(), error.kind()),
            (Remedy::GiveUp, ProduceErrorKind::Fenced)
        );
        assert_says(&error, "another has started with transactional.id");
        assert_eq!(
            old.begin().await.unwrap_err().kind(),
            ProduceErrorKind::Fenced
        );
        successor.commit().await.unwrap();
    }
    (stage.assert_committed(&mut new, &["kept", "new", "kept", "new"])).await;
}

pub async fn a_transaction_that_outlasts_its_timeout_is_never_committed(stage: &Stage) {
    let slow = &mut stage.producer(&[("transaction.timeout.ms", "8000")]);
    let transaction = stage.open(slow, "slow").await;
    // A record behind an open transaction is read once that has ended.
    let behind = Record::to(&stage.output).partition(0).value("behind");
    let plain = Producer::new(&stage.client);
    plain.send(behind).await.unwrap().await.unwrap();
    let mut consumer = stage.consumer(&[]);
    (consumer.assign_topic(&stage.output, Start::Beginning)).unwrap();
    assert_eq!(next_value(&mut consumer).await, "behind");

    let error = transaction.commit().await.unwrap_err();
    assert!(!error.maybe_committed());
    assert_says(&error, "transaction.timeout.ms");
    // Only KIP-890 tells a timeout from a successor.
    assert_eq!(slow.begin().await.is_ok(), error.remedy() == Remedy::Abort);
    stage.commit(&mut stage.producer(&[]), "next").await;
    assert_eq!(next_value(&mut consumer).await, "next");
}

pub async fn a_timeout_that_the_broker_forbids_is_named(stage: &Stage) {
    let mut producer = stage.producer(&[("transaction.timeout.ms", "1000000")]);
    let error = producer.begin().await.unwrap_err();
    assert_eq!(error.remedy(), Remedy::GiveUp);
    assert_says(&error, "the broker's transaction.max.timeout.ms");
}

pub async fn a_refused_record_fails_its_whole_transaction_and_no_later_one(stage: &Stage) {
    let producer = &mut stage.producer(&[("max.request.size", "2000000")]);
    // The broker refuses the first size, and the producer the second.
    for size in [1_500_000, 2_500_000] {
        let transaction = stage.open(producer, "doomed").await;
        let value = vec![0; size];
        let large = Record::to(&stage.output).partition(0).value(&value);
        assert_eq!(transaction.send(large).await.is_err(), size > 2_000_000);
        let error = transaction.commit().await.unwrap_err();
        assert_eq!(
            (error.remedy(), error.kind()),
            (Remedy::GiveUp, ProduceErrorKind::TooLarge)
        );
        stage.commit(producer, "kept").await;
    }
    stage.assert_committed(producer, &["kept", "kept"]).await;
}

pub async fn offsets_are_committed_with_the_records_or_the_consumer_goes_back(stage: &Stage) {
    stage.feed(&["a", "b", "c", "d"]).await;
    let (producer, mut member) = (&mut stage.producer(&[]), stage.member(&[]));
    drop(stage.copy(producer, &mut member, "a").await);
    assert_eq!(stage.stored_offset().await, None);
    for value in ["a", "b"] {
        stage
            .commit_copy(producer, &mut member, value)
            .await
            .unwrap();
    }
    (stage.copy(producer, &mut member, "c").await.abort().await).unwrap();
    assert_eq!(stage.stored_offset().await, Some(2));
    stage.commit_copy(producer, &mut member, "c").await.unwrap();
    member.close().await.unwrap();

    // A record that leads to no other is committed all the same.
    let mut alone = stage.consumer(&[]);
    alone.assign_topic(&stage.input, Start::Stored).unwrap();
    assert_eq!(next_value(&mut alone).await, "d");
    (producer
        .begin_with(alone.handle())
        .await
        .unwrap()
        .commit()
        .await)
        .unwrap();
    assert_eq!(stage.stored_offset().await, Some(4));
    stage.assert_committed(producer, &["a", "b", "c"]).await;
}

pub async fn a_member_that_has_dropped_out_commits_nothing(stage: &Stage) {
    stage.feed(&["a"]).await;
    let slow_producer = &mut stage.producer(&[("transactional.id", &stage.input)]);
    let mut slow = stage.member(&[("max.poll.interval.ms", "2000")]);
    let doomed = stage.copy(slow_producer, &mut slow, "a").await;

    let (producer, mut member) = (&mut stage.producer(&[]), stage.member(&[]));
    stage.commit_copy(producer, &mut member, "a").await.unwrap();
    let error = doomed.commit().await.unwrap_err();
    assert_eq!(
        (error.remedy(), error.kind()),
        (Remedy::Abort, ProduceErrorKind::Rebalanced)
    );
    assert!(matches!(
        slow.recv_event().await,
        Ok(Event::Lost(_) | Event::Revoked(_))
    ));
    stage.assert_committed(producer, &["a"]).await;
}

pub async fn a_hung_flow_that_thaws_in_the_next_transaction_changes_nothing(stage: &Stage) {
    let (producer, addresses) = (&mut stage.producer(&[]), &stage.addresses);
    stage.commit(producer, "first").await;
    let freeze = || addresses.iter().for_each(Address::freeze_flows);
    let thaw = async || {
        addresses.iter().for_each(Address::thaw);
        sleep(Duration::from_millis(300)).await;
    };

    // KAFKA-17754: the first try at this commit arrives in the middle of the next transaction.
    let transaction = stage.open(producer, "second").await;
    freeze();
    transaction.commit().await.unwrap();
    let transaction = stage.open(producer, "aborted").await;
    thaw().await;
    transaction.abort().await.unwrap();

    // The same for an abort, and for the records that it gave up.
    let transaction = stage.open(producer, "aborted").await;
    freeze();
    stage.write(&transaction, "held").await;
    sleep(Duration::from_millis(20)).await;
    transaction.abort().await.unwrap();
    thaw().await;
    let transaction = stage.open(producer, "third").await;
    freeze();
    stage.write(&transaction, "fourth").await;
    transaction.commit().await.unwrap();
    thaw().await;
    (stage.assert_committed(producer, &["first", "second", "third", "fourth"])).await;
}
