//! A failover test as a service would have it: the address in use dies under a producer.
//!
//! ```sh
//! cargo run --example failover_test
//! ```

use std::error::Error;

use redial::producer::{Producer, Record};
use redial::testkit::Behavior::{BlackHoled, Live};
use redial::testkit::Network;
use tokio::time::{Duration, Instant};

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), Box<dyn Error>> {
    let network = Network::memory();
    let cluster = network.cluster(1);
    cluster.create_topic("orders", 1);
    let [first, second] = network.host("b1.kafka.test", &cluster.broker(1), [Live, Live]);
    let producer = Producer::new(&network.client(cluster.config()).build()?);
    let order = |value| Record::to("orders").value(value);
    producer.send(order("before")).await?.await?;

    first.set(BlackHoled);
    let began = Instant::now();
    producer.send(order("after")).await?.await?;

    assert!(began.elapsed() < Duration::from_millis(400));
    assert_eq!(cluster.values("orders", 0), ["before", "after"]);
    assert_eq!(second.open_connections(), 1);
    println!("delivered after {:?} of virtual time", began.elapsed());
    Ok(())
}

#[test]
fn a_dead_address_costs_a_short_pause_and_no_record() -> Result<(), Box<dyn Error>> {
    main()
}
