//! `tests/kafka/testkit.rs` checks the stored transcript, and every older version, against Kafka.

use crate::script;
use crate::support::{dial, with_topic};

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
