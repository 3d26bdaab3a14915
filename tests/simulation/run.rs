//! One run: a storm of faults, a working path, a quiet time, and an end.

use std::time::Duration;

use fastrand::Rng;
use redial::Client;
use redial::protocol::messages::ApiKey;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::info;

use crate::dice::{Dice, ms};
use crate::login::Login;
use crate::meter::Meter;
use crate::reader::Readers;
use crate::scenario::Scenario;
use crate::sequel::Sequel;
use crate::totals::Totals;
use crate::world::World;
use crate::writer::{Results, Writer};
use crate::{calls, fault};

/// A connection that keeps failing is dialled after 0, 50, 150, 350 and 750 ms, and then at least
/// 800 ms apart: 5 times in a second, and 16 in ten. This many may want the same address.
const CONNECTIONS: usize = 16;
const DIAL_BUDGETS: [(Duration, usize); 2] =
    [(ms(1000), 5 * CONNECTIONS), (ms(10_000), 16 * CONNECTIONS)];
const LOOKUPS_A_SECOND: usize = 10;

/// `request.timeout.ms` for a connection and again for a reply, and `default.api.timeout.ms`.
const LONGEST_CALL: Duration = Duration::from_secs(120);

/// Longer than `connections.max.idle.ms` and `metadata.max.age.ms` together.
pub const LONG_SILENCE: Duration = Duration::from_secs(600);

pub async fn simulate(seed: u64) -> Totals {
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::draw(&mut rng);
    info!("seed {seed}: {scenario:?}");
    let world = World::new(scenario, rng.u64(..));
    let totals = timeout(Duration::from_secs(3600), live_in(world, rng)).await;
    let totals = totals.expect("the run is stuck");

    sleep(LONG_SILENCE).await;
    let tasks = Handle::current().metrics().num_alive_tasks();
    assert!(tasks == 0, "{tasks} tasks never end");
    totals
}

async fn live_in(mut world: World, mut rng: Rng) -> Totals {
    let meter = Meter::new(&world.network);
    let client = connect(&world, &meter).await;
    let mut application = Application::start(&client, &world, &mut rng);

    let faults = application.weather_storm(&mut world, &mut rng).await;
    world.mend(&mut rng);
    let recovery = application.recover(&world).await;
    let sequel = Sequel::draw(&world, &mut rng);
    if let Some(sequel) = sequel {
        sequel.play(&mut application, &mut world, &mut rng).await;
    }

    let ending = timeout(LONGEST_CALL, application.finish(&mut rng)).await;
    let results = ending.expect("a call never ends");
    shut_down(client, &world, &meter, &mut rng).await;

    world.history.lock().commits_are_fresh_from = None;
    world.release_held_requests();
    sleep(LONG_SILENCE).await;
    let mut history = world.history.lock();
    history.update(&world.cluster);
    results.check(&history.lives, world.scenario);
    world.check_stranger();
    check_budgets(&meter);

    let recovery = Some(recovery).filter(|_| !world.has_hung_request && !world.had_byte_quota);
    let met_stranger = world.stranger.requests(ApiKey::ApiVersions) > 0;
    Totals {
        seeds: 1,
        faults,
        dials: meter.dials(),
        records_acknowledged: results.acknowledged(),
        records_failed: results.failed(),
        seeds_that_met_the_stranger: met_stranger.into(),
        topics_deleted: history.lives.len() - 1,
        reads_under_a_quota: (sequel == Some(Sequel::FetchQuota)).into(),
        logins: world.cluster.requests(ApiKey::SaslAuthenticate),
        slowest_recovery: recovery.unwrap_or_default(),
        seeds_slower_than_3_s: (recovery > Some(ms(3000))).into(),
        most_dials_in_1_s: meter.most_dials(ms(1000)),
        most_dials_in_10_s: meter.most_dials(ms(10_000)),
        seeds_without_tcp_counters: (!world.scenario.has_tcp_counters).into(),
        ..*world.totals.lock()
    }
}

pub async fn connect(world: &World, meter: &Meter) -> Client {
    let (scenario, cluster) = (world.scenario, &world.cluster);
    let config = scenario.configure(cluster.config(), cluster.id());
    let builder = world.network.client(config);
    let mut builder = builder.resolver(meter.clone()).connector(meter.clone());
    if let Some(tokens) = scenario.login.and_then(Login::tokens) {
        builder = builder.token_provider(tokens);
    }
    if scenario.knows_cluster_id {
        builder.build().unwrap()
    } else {
        builder.connect().await.unwrap()
    }
}

pub struct Application {
    client: Client,
    pub writer: Writer,
    pub readers: Readers,
    calls: JoinSet<()>,
}

impl Application {
    fn start(client: &Client, world: &World, rng: &mut Rng) -> Self {
        Self {
            client: client.clone(),
            writer: Writer::new(client, world),
            readers: Readers::start(client, world, rng),
            calls: JoinSet::new(),
        }
    }

    /// Mixes work with faults, often within a round trip of each other. Gives the number of faults.
    async fn weather_storm(&mut self, world: &mut World, rng: &mut Rng) -> usize {
        let mut faults = 0;
        if world.scenario.is_static && rng.bool() {
            fault::delay_first_join(world, rng);
            faults += 1;
        }
        for _ in 0..rng.u8(10..=40) {
            match rng.u8(..20) {
                0..9 => self.writer.send_burst(rng).await,
                9..16 => {
                    fault::strike(world, rng);
                    faults += 1;
                }
                16..18 => self.readers.disturb(rng),
                _ => {
                    let (client, producer) = (self.client.clone(), self.writer.producer.clone());
                    let call = calls::make_one(client, producer, world.scenario, rng.fork());
                    self.calls.spawn(call);
                }
            }
            // Now and then a fault outlasts every timeout.
            let pause = if rng.one_in(2000) {
                ms(rng.u64(..150_000))
            } else {
                rng.span(1500)
            };
            sleep(pause).await;
        }
        faults
    }

    /// Gives the time that the producer took.
    pub async fn recover(&mut self, world: &World) -> Duration {
        let mended = Instant::now();
        let writing = timeout(
            world.allowance() + world.storm_allowance(),
            self.writer.reach_every(world.partitions()),
        );
        let ends = writing.await.expect("producing doesn't resume");
        let took = mended.elapsed();
        let allowance =
            world.group_allowance() + world.storm_allowance() + world.lost_join_allowance();
        let reading = timeout_at(mended + allowance, self.readers.reach(&ends));
        reading.await.expect("consuming doesn't resume");
        took
    }

    async fn finish(self, rng: &mut Rng) -> Results {
        self.calls.join_all().await;
        let results = self.writer.finish(rng.patience()).await;
        self.readers.finish().await;
        results
    }
}

/// However a client ends, and even if it only sits idle, it comes to hold and to dial nothing.
async fn shut_down(client: Client, world: &World, meter: &Meter, rng: &mut Rng) {
    match rng.u8(..3) {
        0 => {
            info!("the client sits idle");
            sleep(LONG_SILENCE).await;
            let dials = meter.dials();
            sleep(LONG_SILENCE).await;
            assert!(meter.dials() == dials, "an idle client keeps dialling");
            assert!(world.client_sockets() == 0, "an idle client keeps sockets");
        }
        1 => _ = rng.patience().with(client.close()).await,
        _ => {}
    }
    info!("the client is dropped");
    drop(client);
    // A producer that was dropped first sends what it has.
    sleep(world.allowance()).await;
    assert!(world.client_sockets() == 0, "sockets outlive the client");
    assert!(!meter.is_in_use(), "a part of the client outlives it");
}

fn check_budgets(meter: &Meter) {
    for (window, budget) in DIAL_BUDGETS {
        let dials = meter.most_dials(window);
        assert!(
            dials <= budget,
            "{dials} dials at one address in {window:?}"
        );
    }
    let lookups = meter.most_lookups(ms(1000));
    assert!(lookups <= LOOKUPS_A_SECOND, "{lookups} lookups in a second");
}
