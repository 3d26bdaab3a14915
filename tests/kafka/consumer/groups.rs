//! Groups that hold a redial consumer and a Java one.

use futures_util::FutureExt;
use redial::consumer::{Consumer, Start};

use super::{consumer, direct, write};
use crate::support::{Kafka, Process, eventually, java};

const PARTITIONS: i32 = 3;

/// Several groups that read the same two topics in step, so that one JVM serves them all.
struct Scene {
    kafka: &'static Kafka,
    topics: [String; 2],
    groups: Vec<Group>,
    java: Option<Process>,
    /// How many records each partition has.
    written: usize,
}

struct Group {
    name: String,
    protocol: &'static str,
    assignor: &'static str,
    redial_is_first: bool,
    redial: Option<Consumer>,
    read_by_redial: Vec<String>,
}

impl Scene {
    async fn new(name: &str, protocol: &'static str, assignors: &[&'static str]) -> Self {
        let kafka = Kafka::shared().await;
        let topics = ["a", "b"].map(|letter| format!("{name}-{letter}"));
        for topic in &topics {
            kafka.create_topic(topic, PARTITIONS).await;
        }
        let groups = assignors.iter().flat_map(|assignor| {
            [true, false].map(|redial_is_first| Group {
                name: format!("{name}-{assignor}-{redial_is_first}"),
                protocol,
                assignor,
                redial_is_first,
                redial: None,
                read_by_redial: Vec::new(),
            })
        });
        let groups = groups.collect();
        Self {
            kafka,
            topics,
            groups,
            java: None,
            written: 0,
        }
    }

    /// In a classic group, whoever joins first stays the leader.
    async fn play(mut self) {
        self.join(|group| group.redial_is_first);
        self.write_and_read(|group| group.redial_is_first).await;
        self.start_java();
        self.wait("Java to read alone", |scene, group| {
            scene.read(group).len() >= scene.total()
        })
        .await;
        self.join(|group| !group.redial_is_first);
        self.wait("both to have a share", Self::is_shared).await;
        self.groups
            .iter()
            .for_each(|group| self.assert_shares(group));
        self.write_and_read(|_| true).await;

        self.leave().await;
        let holds_all =
            |scene: &Self, group: &Group| scene.shares(group)[1].len() == 2 * PARTITIONS as usize;
        self.wait("Java to take over", holds_all).await;
        self.write_and_read(|_| true).await;

        let java = self.java.as_mut().unwrap();
        java.signal("TERM");
        java.wait().await;
        self.join(|_| true);
        self.write_and_read(|_| true).await;
        self.leave().await;
    }

    fn join(&mut self, chosen: fn(&Group) -> bool) {
        for group in self.groups.iter_mut().filter(|group| chosen(group)) {
            let assignor_setting = match group.protocol {
                "classic" => "partition.assignment.strategy",
                _ => "group.remote.assignor",
            };
            let settings = [
                ("group.id", &*group.name),
                ("group.protocol", group.protocol),
                (assignor_setting, group.assignor),
                ("auto.offset.reset", "earliest"),
                ("heartbeat.interval.ms", "200"),
            ];
            let member = group.redial.insert(consumer(direct(self.kafka), &settings));
            member.subscribe(&self.topics, Start::Stored).unwrap();
        }
    }

    async fn leave(&mut self) {
        for group in &mut self.groups {
            group.redial.take().unwrap().close().await.unwrap();
        }
    }

    fn start_java(&mut self) {
        let groups = self
            .groups
            .iter()
            .map(|it| format!("{}:{}:{}", it.name, it.protocol, it.assignor));
        let members = java("Members").args([self.kafka.direct(), self.topics.join(",")]);
        self.java = Some(members.args(groups).spawn());
    }

    /// Adds a record to each partition. Each group must then have read every record exactly once.
    async fn write_and_read(&mut self, chosen: fn(&Group) -> bool) {
        for topic in &self.topics {
            for partition in 0..PARTITIONS {
                write(self.kafka, topic, partition, "x").await;
            }
        }
        self.written += 1;
        self.wait("the records", |scene, group| {
            !chosen(group) || scene.read(group).len() >= scene.total()
        })
        .await;
        let offsets =
            |name: String| (0..self.written).map(move |offset| format!("{name}@{offset}"));
        let expected: Vec<_> = self.partitions().flat_map(offsets).collect();
        for group in self.groups.iter().filter(|group| chosen(group)) {
            assert_eq!(self.read(group), expected, "{}", group.name);
        }
    }

    async fn wait(&mut self, what: &str, done: impl Fn(&Self, &Group) -> bool) {
        let check = async || {
            for group in &mut self.groups {
                while let Some(record) = group
                    .redial
                    .as_mut()
                    .and_then(|it| it.recv().now_or_never())
                {
                    let record = record.unwrap();
                    group.read_by_redial.push(format!(
                        "{}@{}",
                        record.topic_partition(),
                        record.offset()
                    ));
                }
            }
            self.groups
                .iter()
                .all(|group| done(self, group))
                .then_some(())
        };
        eventually(what, check).await;
    }

    fn partitions(&self) -> impl Iterator<Item = String> {
        self.topics
            .iter()
            .flat_map(|topic| (0..PARTITIONS).map(move |index| format!("{topic}-{index}")))
    }

    fn total(&self) -> usize {
        self.partitions().count() * self.written
    }

    fn java_said(&self, group: &Group, verb: &str) -> Vec<String> {
        let output = self.java.as_ref().map(Process::stdout).unwrap_or_default();
        let prefix = format!("{} {verb} ", group.name);
        let whole_lines = output
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'));
        whole_lines
            .filter_map(|line| Some(line.strip_prefix(&prefix)?.to_owned()))
            .collect()
    }

    fn read(&self, group: &Group) -> Vec<String> {
        let mut read = [self.java_said(group, "read"), group.read_by_redial.clone()].concat();
        read.sort();
        read
    }

    /// What redial holds, and what Java does.
    fn shares(&self, group: &Group) -> [Vec<String>; 2] {
        let ours = group.redial.iter().flat_map(Consumer::assignment);
        let theirs = self.java_said(group, "holds").pop().unwrap_or_default();
        [
            ours.map(|it| it.to_string()).collect(),
            theirs.split_whitespace().map(Into::into).collect(),
        ]
    }

    fn is_shared(&self, group: &Group) -> bool {
        let shares = self.shares(group);
        let mut all = shares.concat();
        all.sort();
        shares.iter().all(|share| !share.is_empty()) && self.partitions().eq(all)
    }

    fn assert_shares(&self, group: &Group) {
        let either: [&[&str]; 2] = match (group.protocol, group.assignor) {
            ("classic", "range") => [&["a-0", "a-1", "b-0", "b-1"], &["a-2", "b-2"]],
            ("classic", _) => [&["a-0", "a-2", "b-1"], &["a-1", "b-0", "b-2"]],
            _ => return,
        };
        let [ours, _] = self.shares(group);
        let ends: Vec<_> = ours.iter().map(|name| &name[name.len() - 3..]).collect();
        assert!(either.contains(&&ends[..]), "{}: {ours:?}", group.name);
    }
}

mod every_version {
    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_classic_group_is_shared_with_java_under_either_leader() {
        let scene = super::Scene::new("consumer-classic", "classic", &["range", "roundrobin"]);
        scene.await.play().await;
    }
}

mod since_4 {
    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_consumer_protocol_group_is_shared_with_java() {
        let scene = super::Scene::new("consumer-848", "consumer", &["uniform", "range"]);
        scene.await.play().await;
    }
}
