//! A producer with no failover of its own, behind the proxy, in the same storms.

use std::collections::BTreeSet;

use fastrand::Rng;
use redial::producer::{Producer, Record};
use redial::proxy::{Proxy, ProxyConfig};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::dice::{Dice, ms};
use crate::fault;
use crate::meter::Meter;
use crate::pipes::{BOOTSTRAP, Pipes};
use crate::run::{LONG_SILENCE, connect};
use crate::scenario::{Scenario, TOPIC};
use crate::totals::Totals;
use crate::world::World;

/// The application's own timeout, and the longest pause between its tries.
const ITS_OWN_WAIT: std::time::Duration = ms(40_000);

pub async fn simulate(seed: u64) -> Totals {
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::draw(&mut rng);
    info!("seed {seed}: {scenario:?}");
    let totals = live_in(World::new(scenario, rng.u64(..)), rng).await;
    sleep(LONG_SILENCE).await;
    let tasks = Handle::current().metrics().num_alive_tasks();
    assert!(tasks == 0, "{tasks} tasks never end");
    totals
}

async fn live_in(mut world: World, mut rng: Rng) -> Totals {
    let (pipes, config) = (
        Pipes::default(),
        ProxyConfig::new(BOOTSTRAP.parse().unwrap()),
    );
    let client = connect(&world, &Meter::new(&world.network)).await;
    let proxy = Proxy::bind_with(&client, config, pipes.clone()).unwrap();
    let proxy = tokio::spawn(proxy.run(std::future::pending()));
    let acks = rng.pick(&["0", "1", "all", "idempotent"]);
    let settings = [
        ("enable.idempotence", "false"),
        ("retries", "0"),
        ("acks", acks),
    ];
    let settings = if acks == "idempotent" {
        &[]
    } else {
        &settings[..]
    };
    info!("the producer has {settings:?}");
    let producer = Producer::new(&pipes.application(&world.network, settings));

    let (mut totals, mut results, mut numbers) = (Totals::default(), JoinSet::new(), 0..);
    let mut deliver = || {
        let (producer, number): (_, usize) = (producer.clone(), numbers.next().unwrap());
        async move {
            let value = number.to_string();
            let record = Record::to(TOPIC).value(&value).timestamp(0);
            let result = async { producer.send(record).await?.await }.await;
            info!("record {number}: {result:?}");
            result.ok().map(|_| number)
        }
    };
    for _ in 0..rng.u8(10..=40) {
        if rng.bool() {
            (0..rng.pick(&[1, 3, 8])).for_each(|_| _ = results.spawn(deliver()));
        } else {
            fault::strike(&mut world, &mut rng);
            totals.faults += 1;
        }
        sleep(rng.span(1500)).await;
    }
    world.mend(&mut rng);
    let resumed = async {
        while deliver().await.is_none() {
            sleep(ms(100)).await;
        }
    };
    // A write that can't be repeated waits that long for each broker whose flow hangs.
    let waits = if acks == "idempotent" {
        1
    } else {
        world.scenario.brokers as u32
    };
    let resumed = timeout(world.allowance() + waits * ITS_OWN_WAIT, resumed).await;
    resumed.expect("producing doesn't resume");
    let results = results.join_all().await;
    proxy.abort();
    drop((producer, client));

    world.release_held_requests();
    sleep(LONG_SILENCE).await;
    assert!(world.client_sockets() == 0, "sockets outlive the proxy");
    world.check_stranger();
    let (mut history, mut stored) = (world.history.lock(), BTreeSet::new());
    history.update(&world.cluster);
    // A topic that is created again has forgotten which batches it had.
    let may_repeat = acks == "idempotent" && history.was_deleted();
    let logs = history.lives.iter().flat_map(|it| &it.logs);
    for number in logs.flat_map(|it| &it.records) {
        assert!(
            stored.insert(number) || may_repeat,
            "record {number} is duplicated"
        );
    }
    for number in results.iter().flatten().filter(|_| acks != "0") {
        assert!(stored.contains(number), "record {number} is lost");
    }
    totals.records_acknowledged = results.iter().flatten().count();
    totals.records_failed = results.len() - totals.records_acknowledged;
    Totals { seeds: 1, ..totals }
}
