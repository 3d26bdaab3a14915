//! `cooperative-sticky` beside Java and librdkafka, and the handle's questions.

use std::collections::BTreeSet;

use futures_util::FutureExt;
use redial::consumer::{Consumer, Event, Start, TopicPartition};

use super::{consumer, direct, soon, write};
use crate::support::{Kafka, Process, eventually, java, kcat};

const PARTITIONS: usize = 6;

/// With all that it has been told to give up.
struct Ours(Consumer, Vec<TopicPartition>);

impl Ours {
    fn join(kafka: &Kafka, name: &str) -> Self {
        let sticky = ("partition.assignment.strategy", "cooperative-sticky");
        let member = consumer(
            direct(kafka),
            &[sticky, ("group.id", name), ("heartbeat.interval.ms", "200")],
        );
        member.subscribe([name], Start::Stored).unwrap();
        Self(member, Vec::new())
    }

    fn held(&mut self) -> BTreeSet<i32> {
        while let Some(event) = self.0.recv_event().now_or_never() {
            match event.unwrap() {
                Event::Revoked(partitions) => self.1.extend(partitions),
                Event::Lost(partitions) => panic!("lost {partitions:?}"),
                _ => {}
            }
        }
        self.0
            .assignment()
            .iter()
            .map(TopicPartition::partition)
            .collect()
    }
}

fn join_theirs(kafka: &Kafka, name: &str) -> Process {
    if name.contains("java") {
        let group = format!("{name}:classic:cooperative-sticky");
        return java("Members")
            .args([&kafka.direct(), name, &group])
            .spawn();
    }
    let settings =
        "-X partition.assignment.strategy=cooperative-sticky -X heartbeat.interval.ms=200";
    kcat(&kafka.direct())
        .args(settings.split(' '))
        .args(["-G", name, name])
        .spawn()
}

/// Java prints all that it holds, and kcat each change.
fn held_by(theirs: &Process) -> BTreeSet<i32> {
    let mut held = BTreeSet::new();
    let text = theirs.stdout() + &theirs.stderr();
    for line in text.split_inclusive('\n').filter(|it| it.ends_with('\n')) {
        if let Some((_, names)) = line.split_once(" holds") {
            let numbers = names
                .split_whitespace()
                .map(|it| it.rsplit('-').next().unwrap());
            held = numbers.map(|it| it.parse().unwrap()).collect();
        } else if line.contains("rebalanced: incremental") {
            let numbers = line
                .split('[')
                .skip(1)
                .filter_map(|it| it.split(']').next()?.parse().ok());
            for number in numbers {
                if line.contains("revoke") {
                    held.remove(&number);
                } else {
                    held.insert(number);
                }
            }
        }
    }
    held
}

/// Waits for even shares, and gives each member's, theirs last.
async fn settle(ours: &mut [Ours], theirs: Option<&Process>) -> Vec<BTreeSet<i32>> {
    eventually("even shares", async || {
        let shares = Vec::from_iter(ours.iter_mut().map(Ours::held).chain(theirs.map(held_by)));
        let is_even = shares
            .iter()
            .all(|it| it.len() == PARTITIONS / shares.len());
        (is_even && BTreeSet::from_iter(shares.iter().flatten()).len() == PARTITIONS)
            .then_some(shares)
    })
    .await
}

/// Whoever joins first stays the leader.
async fn share(name: &str, we_lead: bool) {
    let kafka = Kafka::shared().await;
    kafka.create_topic(name, PARTITIONS as i32).await;
    let mut ours = Vec::from_iter(we_lead.then(|| Ours::join(kafka, name)));
    let theirs = (!we_lead).then(|| join_theirs(kafka, name));
    settle(&mut ours, theirs.as_ref()).await;
    let theirs = theirs.unwrap_or_else(|| join_theirs(kafka, name));
    ours.resize_with(1, || Ours::join(kafka, name));
    let two = settle(&mut ours, Some(&theirs)).await;
    ours.push(Ours::join(kafka, name));
    let three = settle(&mut ours, Some(&theirs)).await;
    assert!(
        three[0].is_subset(&two[0]) && three[2].is_subset(&two[1]),
        "{two:?} {three:?}"
    );
    ours.pop().unwrap().0.close().await.unwrap();
    let again = settle(&mut ours, Some(&theirs)).await;
    assert!(
        three[0].is_subset(&again[0]) && three[2].is_subset(&again[1]),
        "{three:?} {again:?}"
    );
    assert_eq!(ours[0].1.len(), if we_lead { 3 + 1 } else { 1 }, "{name}");
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn only_what_must_move_does_whoever_leads() {
    tokio::join!(
        share("sticky-we-lead-java", true),
        share("sticky-java-leads", false),
        share("sticky-we-lead-kcat", true),
        share("sticky-kcat-leads", false),
    );
}

mod every_version {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_pattern_is_read_in_a_session_and_the_handle_answers() {
        let (kafka, name) = (Kafka::shared().await, "consumer-pattern-1");
        kafka.create_topic(name, 3).await;
        let mut member = consumer(
            direct(kafka),
            &[("group.id", name), ("enable.auto.commit", "false")],
        );
        member
            .subscribe_pattern(r"consumer-pattern-\d", Start::Beginning)
            .unwrap();
        for (partition, offset) in [(0, 0), (2, 0), (0, 1)] {
            write(kafka, name, partition, "x").await;
            let record = soon(member.recv()).await.unwrap();
            assert_eq!((record.partition(), record.offset()), (partition, offset));
        }
        let (handle, first) = (member.handle(), TopicPartition::new(name, 0));
        let marks = handle.watermarks([first.clone()]).await.unwrap()[&first];
        assert_eq!((marks.start, marks.end), (0, 2));
        for (time, expected) in [(0, Some(&0)), (i64::MAX / 2, None)] {
            let found = handle
                .offsets_for_times([(first.clone(), time)])
                .await
                .unwrap();
            assert_eq!(found.get(&first), expected);
        }
        handle
            .commit_with_metadata([(first.clone(), 1, "note".into())])
            .await
            .unwrap();
        handle.unsubscribe().await;
        let found = &handle.committed_offsets([first.clone()]).await.unwrap()[&first];
        assert_eq!((found.offset, &*found.metadata), (1, "note"));
    }
}
