//! `tests/kafka/testkit.rs` checks the stored transcript, and every older version, against Kafka.

use crate::script::{self, Change};
use crate::support::{dial, open, with_topic};

async fn transcript(age: i16) -> Vec<String> {
    let (network, cluster, first, _) = with_topic(1).await;
    let second = dial(&network, &cluster.broker(1).address()).await.unwrap();
    script::transcript(
        &mut first.negotiate(age).await,
        &mut second.negotiate(age).await,
        "t",
    )
    .await
}

fn stored() -> Vec<&'static str> {
    include_str!("script/kafka-4.txt").lines().collect()
}

#[tokio::test(start_paused = true)]
async fn the_fake_says_what_kafka_said() {
    assert_eq!(transcript(0).await, stored());
}

#[tokio::test(start_paused = true)]
async fn older_versions_produce_and_rebalance_alike() {
    let has_no_epochs = |line: &&str| {
        !["metadata", "fetch", "offset"]
            .iter()
            .any(|api| line.starts_with(api))
    };
    let expected: Vec<_> = stored().into_iter().filter(has_no_epochs).collect();
    for age in script::AGES {
        let said = transcript(age).await;
        let said: Vec<_> = said
            .iter()
            .map(String::as_str)
            .filter(has_no_epochs)
            .collect();
        assert_eq!(said, expected, "{age} versions down");
    }
}

#[tokio::test(start_paused = true)]
async fn the_fake_says_what_kafka_said_of_members_topics_and_quotas() {
    let (network, cluster, mut first, _) = with_topic(1).await;
    let mut second = open(&network, &cluster.broker(1)).await;
    let admin = async |change: Change<'_>| match change {
        Change::Create(name, partitions) => cluster.create_topic(name, partitions as usize),
        Change::Delete(name) => cluster.delete_topic(name),
        Change::Quota(rate) => {
            cluster.set_fetch_quota(Some(rate));
            cluster.set_produce_quota(Some(rate));
        }
    };
    let said = script::newest_transcript(&mut first, &mut second, admin).await;
    let said = said.join("\n") + "\n";
    assert!(
        said == include_str!("script/kafka-4-newest.txt"),
        "the fake says:\n{said}"
    );
}
