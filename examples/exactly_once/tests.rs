//! The copier on the test kit, in virtual time.

use std::time::Duration;

use redial::testkit::Behavior::Live;
use redial::testkit::Network;
use tokio::time::timeout;

use super::*;

#[tokio::test(start_paused = true)]
async fn crashes_and_hung_flows_neither_lose_nor_repeat_a_record() -> Result {
    let network = Network::memory();
    let cluster = network.cluster(1);
    let [address] = network.host("b1.kafka.test", &cluster.broker(1), [Live]);
    cluster.create_topic("in", 1);
    cluster.create_topic("out", 1);
    cluster.append("in", 0, (0..1000).map(|number| number.to_string()));
    let config = (cluster.config().with("group.id", "copiers")?)
        .with("group.instance.id", "copier-1")?
        .with("transactional.id", "copier-1")?
        .with("max.poll.records", "10")?;
    let run = async |millis| {
        let client = network.client(config.clone()).build()?;
        let copying = copy(&client, "in", "out");
        timeout(Duration::from_millis(millis), copying)
            .await
            .unwrap_or(Ok(()))
    };

    for millis in 150..155 {
        run(millis).await?;
    }
    assert!(matches!(
        cluster.committed("copiers", "in", 0),
        Some(1..1000)
    ));
    let hang = async {
        tokio::time::sleep(Duration::from_millis(150)).await;
        address.freeze_flows();
    };
    tokio::join!(run(60_000), hang).0?;

    let copies = cluster.committed_records("out", 0).into_iter();
    assert_eq!(
        Vec::from_iter(copies.flat_map(|it| it.value)),
        cluster.values("in", 0)
    );
    Ok(())
}
