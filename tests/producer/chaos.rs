//! Seeded runs through random faults. Whatever happens, every result must be true.

use std::collections::BTreeMap;

use fastrand::Rng;
use redial::producer::{ProduceError, Receipt, Record};
use redial::protocol::ResponseError::*;
use redial::protocol::messages::ProduceRequest;
use redial::testkit::Behavior::{BlackHoled, Frozen, Live, Refusing};
use redial::testkit::{Action, Address, Network};
use tokio::runtime::Builder;
use tokio::time::{Duration, Instant, sleep};

use crate::rig::*;

const PARTITIONS: i32 = 4;
const ROUNDS: u32 = 60;
const RECORDS_PER_ROUND: u32 = 20;

struct Run {
    results: Vec<Result<Receipt, ProduceError>>,
    logs: Vec<Vec<u32>>,
    took: Duration,
}

fn run(seed: u64, delivery_timeout: &str) -> Run {
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        let settings = [
            ("batch.size", "120"),
            ("delivery.timeout.ms", delivery_timeout),
        ];
        let rig = Rig::on(Network::seeded(seed), PARTITIONS as usize, &settings);
        let brokers = rig.cluster.brokers().into_iter();
        let addresses: Vec<_> = brokers
            .map(|it| rig.network.host(&it.host(), &it, [Live; 2]))
            .collect();
        let (mut rng, start) = (Rng::with_seed(seed), Instant::now());
        let mut deliveries = Vec::new();
        for round in 0..ROUNDS {
            for number in round * RECORDS_PER_ROUND..(round + 1) * RECORDS_PER_ROUND {
                let (key, value) = ([rng.u8(..)], number.to_string());
                let record = Record::to(TOPIC).key(&key).value(&value).timestamp(0);
                deliveries.push(rig.producer.send(record).await.unwrap());
            }
            sleep(ms(rng.u64(..10))).await;
            strike(&rig, &addresses, &mut rng);
            sleep(ms(rng.u64(..200))).await;
        }
        addresses.iter().flatten().for_each(heal);
        rig.cluster
            .brokers()
            .iter()
            .for_each(|broker| broker.start());
        let (results, took) = (results(deliveries).await, start.elapsed());
        sleep(ms(60_000)).await;
        Run {
            results,
            logs: (0..PARTITIONS).map(|it| rig.stored(it)).collect(),
            took,
        }
    })
}

fn strike(rig: &Rig, addresses: &[[Address; 2]], rng: &mut Rng) {
    let broker = rig.cluster.broker(rng.i32(1..=3));
    let address = &addresses[broker.id() as usize - 1][rng.usize(..2)];
    let intercept = |action| rig.cluster.intercept_next::<ProduceRequest>(action);
    match rng.u8(..16) {
        0 => address.set(BlackHoled),
        1 => address.set(Frozen),
        2 => address.set(Refusing),
        3 => address.forget_flows(),
        4 => address.reset_flows(),
        5 => broker.stop(),
        6 | 7 => {
            broker.start();
            rig.cluster
                .move_leader(TOPIC, rng.i32(0..PARTITIONS), broker.id());
        }
        8 => intercept(Action::DropReply),
        9 => intercept(Action::ErrorAfter(NotLeaderOrFollower)),
        10 => intercept(Action::Error(NotEnoughReplicas)),
        11 => intercept(Action::Delay(ms(700))),
        _ => heal(address),
    }
}

fn heal(address: &Address) {
    address.set(Live);
    address.thaw();
}

/// Returns how many records failed.
fn check(seed: u64, Run { results, logs, .. }: &Run) -> usize {
    let mut places = BTreeMap::new();
    for (partition, log) in (0..).zip(logs) {
        assert!(
            log.is_sorted_by(|a, b| a < b),
            "seed {seed}: repeated or reordered: {log:?}"
        );
        places.extend(
            (0..)
                .zip(log)
                .map(|(offset, number)| (*number, (partition, Some(offset)))),
        );
    }
    for (number, result) in (0..).zip(results) {
        let place = places.get(&number).copied();
        match result {
            Ok(it) => assert_eq!(
                place,
                Some((it.partition, it.offset)),
                "seed {seed}: {number}"
            ),
            Err(error) => assert!(
                error.maybe_written() || place.is_none(),
                "seed {seed}: {number}"
            ),
        }
    }
    results.iter().filter(|result| result.is_err()).count()
}

/// `SEEDS=1000 cargo test --test producer chaos` searches further.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(12, |count| count.parse().unwrap())
}

#[test]
fn with_time_enough_every_record_arrives_once_and_in_order() {
    for seed in seeds() {
        let run = run(seed, "600000");
        let error = run.results.iter().find(|result| result.is_err());
        assert_eq!(check(seed, &run), 0, "seed {seed}: {error:?}");
    }
}

#[test]
fn when_time_runs_out_every_result_is_still_true() {
    let failed: usize = seeds().map(|seed| check(seed, &run(seed, "500"))).sum();
    assert!(failed > 0);
}

#[test]
fn a_run_replays_from_its_seed() {
    let [first, second] = [run(1, "500"), run(1, "500")];
    assert_eq!((first.took, first.logs), (second.took, second.logs));
}
