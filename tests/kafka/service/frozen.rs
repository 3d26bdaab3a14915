//! What the command shows of a cluster in which a broker has frozen.

use std::time::Instant;

use crate::support::{Kafka, redial};

#[tokio::test]
#[ignore = "a measurement: tests/kafka/measure"]
async fn a_broker_leaves_a_gap_in_the_answer() {
    let kafka = Kafka::builder()
        .brokers(3)
        .property("broker.session.timeout.ms", 180_000);
    let kafka = kafka.start().await;
    kafka.create_topic("t", 3).await;
    let command = |args: &str| redial(&kafka.direct()).args(args.split(' '));
    command("groups reset g -t t -o 0 --execute").run().await;
    let coordinator = kafka.coordinator("g").await;
    let frozen = if coordinator == 1 { 2 } else { 1 };
    kafka.signal(frozen, "STOP");
    for args in ["topics describe t", "groups describe g", "groups list"] {
        let (began, mut process) = (Instant::now(), command(args).spawn());
        assert_eq!(process.wait().await.code(), Some(1));
        let (table, errors) = (process.stdout(), process.stderr());
        println!("\n{args}, in {:.1?}\n{table}{errors}", began.elapsed());
        let rows = table.lines().filter(|it| !it.starts_with("Group"));
        assert_eq!(rows.filter(|it| it.contains('?')).count(), 1);
        assert!(errors.contains(&format!("broker {frozen}: ")));
    }
}
