//! After the storm, one more fault comes alone, so that nothing else can hide what follows.

use std::time::Duration;

use fastrand::Rng;
use redial::protocol::messages::*;
use redial::testkit::Action;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::info;

use crate::dice::{Dice, ms};
use crate::reader::Whim;
use crate::run::Application;
use crate::scenario::{GROUP, SESSION};
use crate::world::World;
use crate::{degrade, topic};

/// Longer than `auto.commit.interval.ms`.
const PAUSE: Duration = ms(7000);
/// The consumer trusts a fetch to vouch for its topic for 1.5 s, and a commit takes round trips.
const COMMIT_UNDER_WAY: Duration = ms(2000);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sequel {
    NewTopic,
    Retention,
    FetchQuota,
    Renewals,
    RequestQuota,
    FrozenFlows,
}

impl Sequel {
    pub fn draw(world: &World, rng: &mut Rng) -> Option<Self> {
        let scenario = world.scenario;
        let sequel = match rng.u8(..6) {
            0 => Some(Self::FetchQuota),
            1 => scenario.session_lifetime().map(|_| Self::Renewals),
            2 => scenario.loses_records.then_some(Self::Retention),
            _ => scenario.deletes_topic().then_some(Self::NewTopic),
        };
        let for_any_scenario =
            rng.pick(&[Self::RequestQuota, Self::FrozenFlows, Self::FrozenFlows]);
        sequel.or(rng.bool().then_some(for_any_scenario))
    }

    pub async fn play(self, application: &mut Application, world: &mut World, rng: &mut Rng) {
        // Telling a broker from another takes more requests than that quota leaves to heartbeats.
        if self == Self::RequestQuota {
            let misleading =
                Vec::from_iter((0..world.sites.len()).filter(|it| world.sites[*it].is_misleading));
            misleading.into_iter().for_each(|it| world.repair(it));
        }
        // Without counters, each return to an MTU hole costs as long as the quota has made a reply take.
        if self == Self::FetchQuota && !world.scenario.has_tcp_counters {
            (world.sites.iter()).for_each(|it| it.address.set_largest_packet(0));
        }
        // What the storm held up arrives or is given up, and the group comes to rest.
        // Idle fetches make this the dearest part of a run, so only stricter checks get it.
        if matches!(self, Self::NewTopic | Self::Renewals | Self::RequestQuota) {
            sleep(world.group_allowance()).await;
        }
        // A member whose join was lost would come late, and the quota be blamed.
        if self == Self::RequestQuota {
            sleep(world.lost_join_allowance()).await;
        }
        info!("the sequel: {self:?}");
        match self {
            Self::NewTopic => replace_topic(application, world, rng).await,
            Self::Retention => overtake_readers(application, world, rng).await,
            Self::FetchQuota => read_under_quota(application, world).await,
            Self::Renewals => outlast_sessions(application, world).await,
            Self::RequestQuota => write_under_quota(application, world, rng).await,
            Self::FrozenFlows => write_past_frozen_flows(application, world, rng).await,
        }
    }
}

/// A paused consumer fetches nothing, so no broker tells it that the topic has another id.
async fn replace_topic(application: &mut Application, world: &mut World, rng: &mut Rng) {
    match rng.u8(..6) {
        0 => {}
        // The commit reaches the new topic, and the next consumer finds it there.
        1 | 2 => {
            let late = Action::<OffsetCommitRequest>::Delay(ms(1500));
            world.cluster.intercept_next(late);
            application.readers.tell_all(Whim::CommitAndCrash).await;
        }
        _ => application.readers.tell_all(Whim::PauseAll(PAUSE)).await,
    }
    sleep(ms(rng.u64(..1500))).await;
    topic::delete(world);
    topic::create(world, rng);
    world.history.lock().commits_are_fresh_from = Some(Instant::now() + COMMIT_UNDER_WAY);
    let writing = application.writer.send_anywhere(8, rng);
    let writing = timeout(world.allowance(), writing).await;
    writing.expect("records don't reach the new topic");
    sleep(PAUSE).await;
    application.recover(world).await;
}

/// Records are written and deleted while nobody reads.
async fn overtake_readers(application: &mut Application, world: &World, rng: &mut Rng) {
    application.readers.tell_all(Whim::PauseAll(PAUSE)).await;
    for _ in 0..5 {
        application.writer.reach(0).await;
    }
    topic::expire(world, 0, rng.usize(..3));
    sleep(PAUSE).await;
    application.recover(world).await;
}

/// Writes more than two windows of the quota, so many fetches in a row get an empty reply.
async fn read_under_quota(application: &mut Application, world: &World) {
    world.cluster.set_fetch_quota(Some(100));
    // A member that the storm has fenced may start over, and get only two records in each window.
    let earlier = world.history.lock().log(0).read as u32;
    let allowed = world.group_allowance() + Duration::from_secs(120) + earlier * ms(6000);
    let reading = timeout(allowed, async {
        let mut end = 0;
        for _ in 0..30 {
            end = application.writer.reach(0).await;
        }
        application.readers.reach(&[end]).await;
    });
    reading.await.expect("a read under a quota never ends");
    world.cluster.set_fetch_quota(None);
}

/// Once the burst is spent, each request mutes its connection for a second. Heartbeats still fit,
/// unless the client adds requests of its own.
async fn write_under_quota(application: &mut Application, world: &World, rng: &mut Rng) {
    let generation = world.cluster.generation(GROUP);
    world.cluster.set_request_quota(Some(1));
    let end = Instant::now() + 2 * SESSION;
    while Instant::now() < end {
        let began = Instant::now();
        let writing = timeout(world.allowance(), application.writer.reach(0)).await;
        writing.expect("a request quota stops the producer");
        world.totals.lock().writes_held_by_a_request_quota +=
            usize::from(began.elapsed() >= ms(1000));
        sleep(ms(10)).await;
    }
    // One late reply tempts the client to probe, and each probe earns a pause of its own.
    let (cluster, late) = (&world.cluster, ms(rng.u64(100..=1500)));
    cluster.intercept_next::<HeartbeatRequest>(Action::DelayReply(late));
    cluster.intercept_next::<ConsumerGroupHeartbeatRequest>(Action::DelayReply(late));
    sleep(3 * SESSION).await;
    let is_stable = world.cluster.generation(GROUP) == generation;
    // A copy may go to such an address, and finding that out takes more than the quota leaves.
    assert!(
        is_stable || world.had_false_records,
        "a request quota causes a rebalance"
    );
    world.cluster.set_request_quota(None);
    application.recover(world).await;
}

/// The check of the logs finds a record that the thaw has doubled.
async fn write_past_frozen_flows(application: &mut Application, world: &mut World, rng: &mut Rng) {
    // The producer may have had no connection to freeze.
    application.recover(world).await;
    let thaw = Instant::now() + degrade::freeze_briefly(world, world.addresses(), rng);
    let writing = timeout(world.allowance(), application.writer.reach(0)).await;
    writing.expect("a frozen flow stops the producer");
    let (was_early, produces) = (
        Instant::now() < thaw,
        world.cluster.requests(ApiKey::Produce),
    );
    sleep_until(thaw + ms(1)).await;
    let came_again = world.cluster.requests(ApiKey::Produce) > produces;
    world.totals.lock().thaws_after_an_answered_copy += usize::from(was_early && came_again);
    application.recover(world).await;
}

async fn outlast_sessions(application: &mut Application, world: &World) {
    let before = world.cluster.requests_outside_sessions();
    for _ in 0..4 {
        sleep(world.scenario.session_lifetime().unwrap() * 3 / 5).await;
        application.recover(world).await;
    }
    let late = world.cluster.requests_outside_sessions() - before;
    assert!(late == 0, "{late} requests come after their session");
}
