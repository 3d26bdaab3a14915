//! The life of a topic and of a group. `tests/kafka/admin.rs` takes Apache Kafka through it too.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use redial::Client;
use redial::Target;
use redial::admin::AdminErrorKind::{self, AlreadyExists, GroupNotEmpty, NotFound, Rejected};
use redial::admin::{Admin, NewTopic, Results};
use redial::consumer::{Consumer, Start, TopicPartition};
use redial::producer::{Producer, Record};
use redial::protocol::messages::{GroupId, OffsetFetchRequest};

/// In the order of their keys.
pub fn outcomes<K, T>(results: Results<K, T>) -> Vec<Result<T, AdminErrorKind>> {
    results
        .into_values()
        .map(|it| it.map_err(|error| error.kind()))
        .collect()
}

#[track_caller]
pub fn only<K: Debug + Ord, T: Debug>(mut results: Results<K, T>) -> T {
    assert_eq!(results.len(), 1, "{results:?}");
    results.pop_first().unwrap().1.unwrap()
}

/// Records stamped 1000, 2000 and so on.
async fn fill(client: &Client, topic: &str, count: i64) {
    let producer = Producer::new(client);
    for number in 1..=count {
        let record = Record::to(topic)
            .partition(0)
            .value("x")
            .timestamp(1000 * number);
        producer.send(record).await.unwrap().await.unwrap();
    }
}

fn lasting(name: &str, partitions: i32) -> NewTopic {
    NewTopic::new(name)
        .partitions(partitions)
        .config("retention.ms", "-1")
}

pub async fn topics(client: &Client) {
    let admin = Admin::new(client);
    let cluster = admin.describe_cluster().await.unwrap();
    assert!(
        cluster.id.is_some() && cluster.brokers[0].id == 1,
        "{cluster:?}"
    );

    let [a, b, absent] = ["admin-a", "admin-b", "admin-z"];
    let new = [
        lasting(a, 2),
        NewTopic::new(b).replicas(9),
        NewTopic::new("admin?"),
    ];
    assert_eq!(
        outcomes(admin.create_topics(new).await),
        [Ok(()), Err(Rejected), Err(Rejected)]
    );
    let new = [NewTopic::new(a), NewTopic::new(b)];
    assert_eq!(
        outcomes(admin.create_topics(new).await),
        [Err(AlreadyExists), Ok(())]
    );
    let grown = admin.grow_topics([(a, 1), (b, 3), (absent, 2)]).await;
    assert_eq!(outcomes(grown), [Err(Rejected), Ok(()), Err(NotFound)]);
    let described = outcomes(admin.describe_topics([a, b, absent]).await).into_iter();
    let sizes = Vec::from_iter(described.map(|it| Ok(it?.partitions.len())));
    assert_eq!(sizes, [Ok(2), Ok(3), Err(NotFound)]);
    let listed = admin.list_topics().await.unwrap();
    assert!(listed.contains_key(a) && !listed.contains_key(absent));

    fill(client, a, 5).await;
    let three = [0, 1, 2].map(|index| TopicPartition::new(a, index));
    let deleted = admin
        .delete_records(three.clone().into_iter().zip([2, 7, 0]))
        .await;
    assert_eq!(outcomes(deleted), [Ok(2), Err(Rejected), Err(NotFound)]);
    let all = admin.delete_records([(three[0].clone(), -1)]).await;
    assert_eq!(outcomes(all), [Err(Rejected)]);
    assert_eq!(
        outcomes(admin.start_offsets(three.clone()).await),
        [Ok(2), Ok(0), Err(NotFound)]
    );
    assert_eq!(
        outcomes(admin.end_offsets(three.clone()).await),
        [Ok(5), Ok(0), Err(NotFound)]
    );
    let found = admin.offsets_for_time(three, 3500).await;
    assert_eq!(outcomes(found), [Ok(Some(3)), Ok(None), Err(NotFound)]);

    assert_eq!(
        outcomes(admin.delete_topics([b, absent]).await),
        [Ok(()), Err(NotFound)]
    );
}

pub async fn groups(client: &Client, protocol: &str) {
    let (admin, name) = (Admin::new(client), &format!("admin-{protocol}"));
    let absent = &format!("{name}-absent");
    only(admin.create_topics([lasting(name, 2)]).await);
    fill(client, name, 5).await;
    let [first, second, third] = [0, 1, 2].map(|index| TopicPartition::new(name, index));
    let set = admin.set_group_offsets(name, [(first.clone(), 3), (second, -1), (third, 0)]);
    assert_eq!(outcomes(set.await), [Ok(()), Err(Rejected), Err(NotFound)]);
    let ours = stored_metadata(client, name).await;

    let config = client.config().clone().with("group.id", name).unwrap();
    let config = config.with("group.protocol", protocol).unwrap();
    let mut consumer = Consumer::with_config(client, config.consumer).unwrap();
    consumer.subscribe([name], Start::Stored).unwrap();
    assert_eq!(consumer.recv().await.unwrap().offset(), 3);

    let mut described = outcomes(admin.describe_groups([name, absent]).await);
    assert_eq!(described.pop(), Some(Err(NotFound)));
    let group = described.pop().unwrap().unwrap();
    assert_eq!(
        (&*group.protocol, &*group.protocol_type),
        (protocol, "consumer")
    );
    let mut assignment = group.members[0].assignment.clone();
    assignment.values_mut().for_each(|it| it.sort());
    assert_eq!(assignment, BTreeMap::from([(name.clone(), vec![0, 1])]));
    let brokers = admin.list_groups().await.unwrap().into_values();
    let mut listed = brokers
        .flat_map(Result::unwrap)
        .filter(|it| it.id.starts_with(name));
    assert_eq!(listed.next().unwrap().protocol, protocol);
    assert_eq!(listed.next(), None);

    let set = admin.set_group_offsets(name, [(first.clone(), 0)]).await;
    assert_eq!(outcomes(set), [Err(GroupNotEmpty)]);
    assert_eq!(
        outcomes(admin.delete_groups([name]).await),
        [Err(GroupNotEmpty)]
    );
    consumer
        .close_within(Duration::from_secs(100))
        .await
        .unwrap();

    assert_eq!(stored_metadata(client, name).await, ours);
    let committed = &only(admin.group_offsets([name]).await)[&first];
    let committed = committed.as_ref().unwrap();
    assert_eq!((committed.offset, &*committed.metadata), (4, ""));
    only(admin.set_group_offsets(name, [(first, 0)]).await);
    assert_eq!(
        outcomes(admin.delete_groups([name, absent]).await),
        [Ok(()), Err(NotFound)]
    );
    assert!(only(admin.group_offsets([name]).await).is_empty());
}

/// That of partition 0, which the admin calls don't show.
async fn stored_metadata(client: &Client, group: &str) -> String {
    let request = OffsetFetchRequest::default().with_topics(None);
    let request = request.with_group_id(GroupId(group.to_owned().into()));
    let reply = client
        .send(Target::coordinator(group), request)
        .await
        .unwrap();
    let first = reply.topics[0]
        .partitions
        .iter()
        .find(|it| it.partition_index == 0);
    let metadata = first.unwrap().metadata.as_ref().unwrap().to_string();
    assert!(metadata.starts_with("redial:1:"), "{metadata}");
    metadata
}
