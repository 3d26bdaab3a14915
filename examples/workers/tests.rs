//! The service on the test kit, in virtual time.

use std::collections::BTreeSet;

use redial::testkit::Behavior::{BlackHoled, Live};
use redial::testkit::Network;
use tokio::time::{sleep, timeout};

use super::*;

#[tokio::test(start_paused = true)]
async fn no_order_is_lost_to_a_crash_or_a_dead_address() -> Result {
    let network = Network::memory();
    let cluster = network.cluster(1);
    let [first, _] = network.host("b1.kafka.test", &cluster.broker(1), [Live, Live]);
    for topic in ["orders", "invoices", "dead-orders"] {
        cluster.create_topic(topic, 1);
    }
    let orders = (0..1000).map(|number| number.to_string());
    cluster.append("orders", 0, orders.chain(["junk".into()]));
    let config = (cluster.config().with("group.id", "billing")?)
        .with("auto.offset.reset", "earliest")?
        .with("auto.commit.interval.ms", "100")?;
    let run = async |seconds| {
        let client = network.client(config.clone()).build()?;
        let stop = sleep(Duration::from_secs(seconds));
        serve(subscribe(&client)?, Producer::new(&client), stop).await
    };

    timeout(Duration::from_secs(1), run(120)).await.unwrap_err();
    assert!(matches!(
        cluster.committed("billing", "orders", 0),
        Some(1..1000)
    ));
    first.set(BlackHoled);
    run(120).await?;

    assert_eq!(
        BTreeSet::from_iter(cluster.values("invoices", 0)).len(),
        1000
    );
    assert_eq!(cluster.values("dead-orders", 0), ["junk"]);
    assert_eq!(cluster.committed("billing", "orders", 0), Some(1001));
    Ok(())
}
