//! How records without a key are shared out.

use redial::producer::Record;
use redial::protocol::messages::ProduceRequest;
use redial::testkit::Action;
use redial::testkit::Behavior::Slow;
use tokio::time::sleep;

use crate::rig::*;

const RECORDS: usize = 8000;

/// Sends 2,000 records a second, and gives how many each broker got.
async fn shares(rig: &Rig) -> [usize; 3] {
    let mut deliveries = Vec::new();
    for _ in 0..RECORDS / 2 {
        let record = Record::to(TOPIC).value(&[0; 100]);
        deliveries.extend([(); 2].map(|()| rig.producer.try_send(record).unwrap()));
        sleep(ms(1)).await;
    }
    let mut shares = [0; 3];
    for result in results(deliveries).await {
        shares[result.unwrap().partition as usize % 3] += 1;
    }
    shares
}

fn slow_down(rig: &Rig, delay: u64) {
    rig.cluster
        .intercept::<ProduceRequest>(move |call| match call.broker {
            1 => Action::Delay(ms(delay)),
            _ => Action::Pass,
        });
}

#[tokio::test(start_paused = true)]
async fn a_slow_broker_gets_a_third_or_less() {
    for (partitions, linger) in [(3, "5"), (60, "5"), (3, "0")] {
        for delay in [100, 500] {
            let rig = Rig::new(partitions, &[("linger.ms", linger)]);
            slow_down(&rig, delay);
            let shares = shares(&rig).await;
            let case = format!("{partitions} partitions, linger {linger}, {delay} ms: {shares:?}");
            assert!((1..=RECORDS / 3).contains(&shares[0]), "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_backlog_to_see_a_slow_broker_is_one_batch_ahead_at_most() {
    let rig = Rig::new(3, &[("max.in.flight.requests.per.connection", "1")]);
    slow_down(&rig, 100);
    let shares = shares(&rig).await;
    assert!(shares[0] <= shares[1] + 210, "{shares:?}");
}

#[tokio::test(start_paused = true)]
async fn other_records_that_keep_a_batch_open_do_not_hold_the_turn() {
    let rig = Rig::new(3, &[("batch.size", "1000")]);
    rig.deliver_all(0..1).await;
    let mut deliveries = Vec::new();
    for _ in 0..90 {
        let record = Record::to(TOPIC).value(&[0; 100]);
        for partition in 0..3 {
            rig.producer.try_send(record.partition(partition)).unwrap();
        }
        deliveries.push(rig.producer.try_send(record).unwrap());
        rig.producer.flush().await;
    }
    let mut shares = [0; 3];
    for result in results(deliveries).await {
        shares[result.unwrap().partition as usize] += 1;
    }
    assert_eq!(shares, [30; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_distant_broker_gets_a_third_or_less() {
    for delay in [100, 500] {
        let rig = Rig::new(3, &[]);
        rig.cluster.broker(1).address().set(Slow(ms(delay)));
        let shares = shares(&rig).await;
        assert!((1..=RECORDS / 3).contains(&shares[0]), "{shares:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn equal_brokers_get_equal_shares_in_whole_batches() {
    let rig = Rig::new(3, &[("linger.ms", "1000"), ("batch.size", "5000")]);
    let shares = shares(&rig).await;
    assert!(
        shares.iter().all(|it| it.abs_diff(RECORDS / 3) < 100),
        "{shares:?}"
    );
    let batches = (0..3).flat_map(|partition| rig.cluster.batches(TOPIC, partition));
    assert!(batches.filter(|batch| batch.bytes().len() < 4880).count() <= 3);
}
