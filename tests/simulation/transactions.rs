//! Copiers in the same storms, with requests of their transactions held back and delivered later.

use std::time::Duration;

use fastrand::Rng;
use redial::config::GroupProtocol;
use redial::protocol::ResponseError::*;
use redial::protocol::messages::*;
use redial::protocol::protocol::Request;
use redial::testkit::{Action, Address, Cluster, Release};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::copier::{Copier, INPUT, Ledger, Told};
use crate::dice::{Dice, ms};
use crate::fault::{self, spoil};
use crate::meter::Meter;
use crate::run::{LONG_SILENCE, connect};
use crate::scenario::{GROUP, Scenario, TOPIC};
use crate::totals::Totals;
use crate::world::World;

const INPUTS: i32 = 2;
/// A transaction whose producer has gone holds the others up for `transaction.timeout.ms`.
const TIMEOUT: Duration = ms(60_000);
const LONGEST_HOLD: u64 = 5000;

pub async fn simulate(seed: u64) -> Totals {
    let mut rng = Rng::with_seed(seed);
    let scenario = loop {
        let mut scenario = Scenario::draw(&mut rng);
        (scenario.loses_records, scenario.has_rack) = (false, false);
        if scenario.release != Release::V1_0 {
            // Only 2.8 leaves late writes to the producer, so it gets a larger share.
            if scenario.protocol == GroupProtocol::Classic && rng.one_in(4) {
                scenario.release = Release::V2_8;
            }
            break scenario;
        }
    };
    info!("seed {seed}: {scenario:?}");
    let world = World::new(scenario, rng.u64(..));
    if scenario.release == Release::V4_4 && rng.one_in(4) {
        info!("the cluster keeps to the classic protocol");
        world.cluster.set_transaction_version(1);
    }
    let totals = live_in(world, rng).await;
    sleep(LONG_SILENCE).await;
    let tasks = Handle::current().metrics().num_alive_tasks();
    assert!(tasks == 0, "{tasks} tasks never end");
    totals
}

async fn live_in(mut world: World, mut rng: Rng) -> Totals {
    let cluster = world.cluster.clone();
    cluster.create_topic(INPUT, INPUTS as usize);
    let template = Copier {
        client: connect(&world, &Meter::new(&world.network)).await,
        scenario: world.scenario,
        ledger: Default::default(),
        id: 0,
        rng: rng.fork(),
    };
    let (ledger, count) = (template.ledger.clone(), world.scenario.members.max(1));
    let mut copiers = JoinSet::new();
    let mut start = |id, rng| {
        copiers.spawn(
            Copier {
                id,
                rng,
                ..template.clone()
            }
            .run(),
        )
    };
    let mut running = Vec::from_iter((0..count).map(|id| start(id, rng.fork())));
    let feed = |partition| cluster.append(INPUT, partition, ["a", "b"]) + 2;

    let mut faults = 0;
    for _ in 0..rng.u8(10..=40) {
        match rng.u8(..20) {
            0..6 => {}
            6 | 7 => {
                let (id, crashes) = (rng.usize(..count), rng.bool());
                info!("copier {id} is started again; the old one has crashed: {crashes}");
                if crashes {
                    running[id].abort();
                }
                running[id] = start(id, rng.fork());
            }
            8..11 => fault::strike(&mut world, &mut rng),
            _ => {
                strike_transaction(&mut world, &mut rng);
                faults += 1;
            }
        }
        // A held request has to find a later transaction open.
        feed(rng.i32(0..INPUTS));
        sleep(ms(rng.u64(..2000))).await;
    }
    world.mend(&mut rng);
    ledger.lock().is_calm = true;
    let resumed = async {
        let mut ends = Vec::from_iter((0..INPUTS).map(|it| Some(feed(it))));
        while !(0..INPUTS)
            .map(|it| cluster.committed(GROUP, INPUT, it))
            .eq(ends.iter().copied())
        {
            sleep(ms(1000)).await;
            // An older instance stops only once it has something to write.
            if rng.one_in(20) {
                ends = Vec::from_iter((0..INPUTS).map(|it| Some(feed(it))));
            }
        }
    };
    let allowance = world.group_allowance() + world.storm_allowance() + world.lost_join_allowance();
    let resumed = timeout(allowance + TIMEOUT + ms(LONGEST_HOLD), resumed).await;
    copiers.shutdown().await;
    drop(template);

    world.release_held_requests();
    sleep(LONG_SILENCE).await;
    let ledger = ledger.lock();
    check_transactions(&cluster, world.scenario.partitions, &ledger);
    check_copies(&cluster, world.scenario.partitions);
    resumed.expect("copying doesn't resume");
    assert!(world.client_sockets() == 0, "sockets outlive the client");
    world.check_stranger();
    let told = |what| ledger.transactions.iter().filter(|it| it.1 == what).count();
    Totals {
        seeds: 1,
        faults,
        transactions_committed: told(Told::Committed),
        transactions_aborted: told(Told::Aborted),
        commits_in_doubt: told(Told::Nothing),
        producers_fenced: ledger.fences,
        requests_held: world.totals.lock().requests_held,
        ..Totals::default()
    }
}

fn strike_transaction(world: &mut World, rng: &mut Rng) {
    match rng.u8(..12) {
        0 => strike::<InitProducerIdRequest>(world, rng),
        1 => strike::<AddPartitionsToTxnRequest>(world, rng),
        2 => strike::<AddOffsetsToTxnRequest>(world, rng),
        3 | 4 => strike::<TxnOffsetCommitRequest>(world, rng),
        5..8 => strike::<EndTxnRequest>(world, rng),
        8..11 => hold::<ProduceRequest>(world, rng),
        _ => {
            let (broker, id) = (rng.pick(&world.cluster.brokers()).id(), rng.usize(..2));
            if !world.fenced.contains(&broker) {
                info!("broker {broker} coordinates copier {id}");
                (world.cluster).move_transaction_coordinator(&format!("copier-{id}"), broker);
            }
        }
    }
}

fn strike<R: Request<Response: Send> + 'static>(world: &mut World, rng: &mut Rng) {
    if rng.one_in(3) {
        let before = [
            ConcurrentTransactions,
            CoordinatorLoadInProgress,
            NotCoordinator,
        ];
        spoil::<R>(
            world,
            rng,
            &before,
            &[CoordinatorNotAvailable, NotCoordinator],
        );
    } else {
        hold::<R>(world, rng);
    }
}

/// The next `R` is carried out seconds later, as when a hung proxy thaws. So may its repeats be.
fn hold<R: Request + 'static>(world: &mut World, rng: &mut Rng) {
    let (mut left, mut rng) = (rng.pick(&[1, 1, 4]), rng.fork());
    let (addresses, totals) = (world.addresses(), world.totals.clone());
    let interceptor = world.cluster.intercept::<R>(move |_| {
        if left == 0 {
            return Action::Pass;
        }
        left -= 1;
        totals.lock().requests_held += 1;
        let (api, delay) = (
            ApiKey::try_from(R::KEY).unwrap(),
            ms(rng.u64(1..LONGEST_HOLD)),
        );
        info!("{api:?} is held for {delay:?}");
        if rng.one_in(3) {
            info!("all connections are reset");
            addresses.iter().for_each(Address::reset_flows);
        }
        Action::Delay(delay)
    });
    world.interceptors.push(interceptor);
}

fn check_transactions(cluster: &Cluster, partitions: i32, ledger: &Ledger) {
    let mut read = vec![0; ledger.transactions.len()];
    for record in (0..partitions).flat_map(|it| cluster.committed_records(TOPIC, it)) {
        let number: usize = str::from_utf8(&record.value.unwrap())
            .unwrap()
            .parse()
            .unwrap();
        read[number] += 1;
    }
    for (number, (read, &(sent, told))) in read.into_iter().zip(&ledger.transactions).enumerate() {
        let fault = match told {
            Told::Aborted if read > 0 => "was aborted",
            Told::Committed if read != sent => "was committed",
            _ if read > 0 && read != sent => "is torn",
            _ => continue,
        };
        panic!("transaction {number} {fault}, and {read} of its {sent} records are read");
    }
}

/// Each input up to the group's offset has one copy, in order.
fn check_copies(cluster: &Cluster, partitions: i32) {
    for input in 0..INPUTS {
        let offset_in = |key: bytes::Bytes| {
            let offset = str::from_utf8(&key)
                .unwrap()
                .strip_prefix(&format!("{input} "))?;
            Some(offset.parse::<i64>().unwrap())
        };
        let records = cluster
            .committed_records(TOPIC, input % partitions)
            .into_iter();
        let copied = Vec::from_iter(records.filter_map(|it| offset_in(it.key?)));
        let end = cluster.committed(GROUP, INPUT, input).unwrap_or(0);
        let is_exact = copied.iter().copied().eq(0..end);
        assert!(
            is_exact,
            "input {input} is committed to {end}, and has the copies {copied:?}"
        );
    }
}
