//! Slow is not dead: no connection may be dropped, and no group may rebalance.

use std::time::Duration;
use std::{env, fs};

use redial::testkit::Address;
use redial::testkit::Behavior::Live;
use tokio::time::sleep;

use super::serve;
use crate::support::{Kafka, Program};

async fn stays_calm(kafka: &Kafka, name: &str, trouble: impl AsyncFnOnce()) {
    assert_eq!(drops_in(kafka, name, trouble).await, [""; 0]);
}

async fn drops_in(kafka: &Kafka, name: &str, trouble: impl AsyncFnOnce()) -> Vec<String> {
    kafka.create_topic(name, 1).await;
    let front = kafka.front("NAMED", [Live; 2]);
    let accepted = || -> usize {
        let addresses = kafka.ids().into_iter().flat_map(|id| front.addresses(id));
        addresses.map(Address::accepted).sum()
    };
    let mut before = 0;
    let seen = serve(front.config(), name, async |_| {
        before = accepted();
        trouble().await;
    });
    let seen = seen.await;
    let gaps = seen.acknowledged.windows(2).map(|pair| pair[1] - pair[0]);
    println!(
        "{name}: {} records, longest pause {:.2?}, {} suspicions, {} dials, {} copies",
        seen.acknowledged.len(),
        gaps.max().unwrap(),
        seen.suspicions,
        accepted() - before,
        seen.copies,
    );
    assert_eq!(seen.rebalances, 0);
    seen.drops
}

const PAUSES: [f64; 9] = [0.1, 0.1, 0.2, 0.3, 0.5, 1.0, 1.5, 3.0, 10.0];

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/measure"]
async fn a_broker_stalls() {
    let kafka = Kafka::shared().await;
    stays_calm(kafka, "stalls", async || {
        for seconds in PAUSES {
            kafka.signal(1, "STOP");
            sleep(Duration::from_secs_f64(seconds)).await;
            kafka.signal(1, "CONT");
            sleep(Duration::from_secs(2)).await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/measure"]
async fn a_follower_stalls_and_holds_up_acks() {
    let builder = Kafka::builder().brokers(2);
    let builder = builder.property("replica.lag.time.max.ms", 30_000);
    let kafka = builder.property("broker.session.timeout.ms", 30_000);
    let kafka = kafka.start().await;
    let drops = drops_in(&kafka, "slow-acks", async || {
        let follower = 3 - kafka.leader("slow-acks", 0).await;
        for seconds in PAUSES {
            kafka.signal(follower, "STOP");
            sleep(Duration::from_secs_f64(seconds)).await;
            kafka.signal(follower, "CONT");
            sleep(Duration::from_secs(2)).await;
        }
    })
    .await;
    // A commit waits for that follower too, and after a second it can't be told from one that hangs.
    println!("{drops:#?}");
    // Those that name no silence are idle connections, which follow it.
    for event in drops
        .iter()
        .filter(|it| !it.starts_with("failed over") || it.contains("silent"))
    {
        let silence = event.trim_end_matches(" ms)").rsplit(' ').next().unwrap();
        assert!(silence.parse::<u32>().unwrap() >= 1000, "{event}");
    }
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/measure"]
async fn our_own_process_stalls() {
    stays_calm(Kafka::shared().await, "own-stalls", async || {
        let id = std::process::id();
        for seconds in PAUSES {
            let script = format!("kill -STOP {id}; sleep {seconds}; kill -CONT {id}; sleep 2");
            Program::new("sh").args(["-c", &script]).run().await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/measure"]
async fn quotas_set_in() {
    let kafka = Kafka::shared().await;
    let bytes = [("producer_byte_rate", 5e4), ("consumer_byte_rate", 5e4)];
    let requests = [("request_percentage", 0.05)];
    for (name, quotas) in [("byte-quota", &bytes[..]), ("request-quota", &requests)] {
        stays_calm(kafka, name, async || {
            kafka.set_quotas(name, quotas).await;
            sleep(Duration::from_secs(60)).await;
            let lifted = Vec::from_iter(quotas.iter().map(|(key, _)| (*key, 1e9)));
            kafka.set_quotas(name, &lifted).await;
        })
        .await;
    }
}

/// The machine's idle and total CPU time so far.
fn cpu_time() -> (f64, f64) {
    let text = fs::read_to_string("/proc/stat").unwrap();
    let fields = text.split_whitespace().skip(1).take(8);
    let ticks = Vec::from_iter(fields.map(|it| it.parse::<f64>().unwrap()));
    (ticks[3] + ticks[4], ticks.iter().sum())
}

/// Start it beside something that keeps every core busy.
#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/measure"]
async fn the_machine_is_busy() {
    let seconds = env::var("SECONDS_BUSY").map_or(1200, |it| it.parse().unwrap());
    let builder = Kafka::builder().brokers(3);
    let kafka = builder.property("broker.session.timeout.ms", 30_000);
    stays_calm(&kafka.start().await, "busy", async || {
        let before = cpu_time();
        sleep(Duration::from_secs(seconds)).await;
        let after = cpu_time();
        let idle = 100.0 * (after.0 - before.0) / (after.1 - before.1);
        println!("busy: the cores were idle for {idle:.1}% of {seconds} s");
    })
    .await;
}
