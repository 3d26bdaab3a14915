//! Everything that can go wrong, and come right again.

use std::net::IpAddr;
use std::time::Duration;

use fastrand::Rng;
use redial::config::{Endpoint, GroupProtocol};
use redial::protocol::ResponseError::{self, *};
use redial::protocol::messages::*;
use redial::protocol::protocol::Request;
use redial::testkit::Behavior::{self, *};
use redial::testkit::{Action, Address, Broker, DnsFault};
use tracing::info;

use crate::dice::{Dice, ms};
use crate::scenario::{GROUP, TOPIC};
use crate::world::{BOOTSTRAP, THROTTLED, World};
use crate::{degrade, topic};

/// The longest that a reply, a lookup or a quota is delayed, in milliseconds.
const DELAY: u64 = 2000;

/// Does one thing to the world.
pub fn strike(world: &mut World, rng: &mut Rng) {
    let broker = rng.pick(&world.cluster.brokers());
    match rng.u8(..28) {
        0..6 => strike_address(world, rng),
        6 => strike_connections(world, rng),
        7 => strike_host(world, &broker, rng),
        8..10 => recycle_address(world, &broker, rng),
        10..13 => strike_dns(world, &broker, rng),
        13..15 => strike_broker(world, &broker, rng),
        15..17 => move_role(world, &broker, rng),
        17 | 18 if world.scenario.loses_records => strike_topic(world, rng),
        19 if rng.bool() => limit_bytes(world, rng),
        20 if rng.bool() => limit_requests(world, rng),
        21..24 => {
            let address = world.sites[victim(world, rng)].address.clone();
            degrade::strike_path(world, &address, rng);
        }
        24 if rng.bool() => degrade::stall_briefly(world, broker, rng),
        24 => degrade::lengthen_tail(world, rng),
        25 => {
            let address = world.sites[victim(world, rng)].address.clone();
            degrade::freeze_briefly(world, vec![address], rng);
        }
        _ => strike_request(world, rng),
    }
}

fn death(rng: &mut Rng) -> Behavior {
    let deaths = [BlackHoled, BlackHoled, Frozen, Frozen, Refusing];
    let oddities = [Mute, Closing, Http];
    let choices: &[_] = if rng.one_in(4) { &oddities } else { &deaths };
    rng.pick(choices)
}

/// As a rule, an address that is in use.
fn victim(world: &World, rng: &mut Rng) -> usize {
    let all = 0..world.sites.len();
    let is_busy = |&site: &usize| world.sites[site].address.client_sockets() > 0;
    let busy: Vec<_> = all.clone().filter(is_busy).collect();
    if busy.is_empty() || rng.one_in(4) {
        rng.usize(all)
    } else {
        rng.pick(&busy)
    }
}

fn strike_address(world: &mut World, rng: &mut Rng) {
    if rng.one_in(3) {
        let site = rng.usize(..world.sites.len());
        world.repair(site);
        return info!("{:?} is repaired", world.sites[site].address);
    }
    let site = victim(world, rng);
    let behavior = if rng.one_in(8) {
        Slow(rng.span(DELAY))
    } else {
        death(rng)
    };
    world.sites[site].set(behavior);
    info!("{} becomes {behavior:?}", world.sites[site].address.ip());
}

fn strike_connections(world: &World, rng: &mut Rng) {
    let address = &world.sites[victim(world, rng)].address;
    let (what, ()) = match rng.u8(..5) {
        0 | 1 => ("are forgotten", address.forget_flows()),
        2 => ("are reset", address.reset_flows()),
        3 => ("are closed", address.close_flows()),
        _ => ("freeze", address.freeze_flows()),
    };
    info!("the connections to {address:?} {what}");
}

/// Every address of a broker dies. It may come back at another, and under another name.
fn strike_host(world: &mut World, broker: &Broker, rng: &mut Rng) {
    let (behavior, moves) = (death(rng), !rng.one_in(3));
    info!("every address of {broker:?} becomes {behavior:?}");
    for site in world.sites_of(broker.id()) {
        world.sites[site].set(behavior);
        world.sites[site].is_listed = !moves;
    }
    if moves {
        let site = world.add_site(broker);
        if rng.bool() {
            let host = format!("b{}-{site}.{BOOTSTRAP}", broker.id());
            broker.advertise(Endpoint::new(host, world.network.port()));
        }
        world.publish(broker);
    }
}

/// An address goes to another cluster, or to another broker of this one.
fn recycle_address(world: &mut World, broker: &Broker, rng: &mut Rng) {
    let site = victim(world, rng);
    let site = &mut world.sites[site];
    let heir = if rng.one_in(3) {
        broker.clone()
    } else {
        world.stranger.broker(site.owner)
    };
    site.address.lead_to(&heir);
    site.set(Live);
    site.is_misleading = true;
    info!("{:?} now leads to {heir:?}", site.address);
}

fn strike_dns(world: &mut World, broker: &Broker, rng: &mut Rng) {
    use DnsFault::*;
    let dns = world.network.dns();
    let name = rng.pick(&[BOOTSTRAP.to_owned(), broker.host(), broker.host()]);
    let slow = Delay(rng.span(DELAY));
    let fault = rng.pick(&[NoSuchName, ServerFailure, Refused, Silence, slow]);
    match rng.u8(..6) {
        0 => {
            info!("DNS answers {fault:?} for {name}");
            dns.fail(&name, fault);
        }
        1 => {
            info!("DNS answers {fault:?} for every name");
            dns.fail_all(fault);
        }
        2 | 3 => {
            world.set_records(&name, lie(world, broker, rng));
            world.had_false_records = true;
        }
        _ => {
            info!("DNS answers again");
            dns.heal();
            world.publish(broker);
        }
    }
}

/// Up to three addresses: the stranger's, those of any broker, or one where nothing listens.
fn lie(world: &World, broker: &Broker, rng: &mut Rng) -> Vec<IpAddr> {
    let count = rng.usize(..=3);
    let address = |_| match rng.u8(..4) {
        0 => world.stranger.broker(broker.id()).address().ip(),
        1 => world.network.spare_ip(),
        _ => rng.pick(&world.addresses()).ip(),
    };
    (0..count).map(address).collect()
}

fn strike_broker(world: &mut World, broker: &Broker, rng: &mut Rng) {
    let what = match rng.u8(..10) {
        0 => {
            broker.kill();
            "dies"
        }
        1 | 2 => {
            broker.stop();
            world.fenced.push(broker.id());
            "stops"
        }
        3 | 4 => {
            broker.stall();
            "pauses"
        }
        5 => {
            broker.stall();
            broker.fence();
            world.fenced.push(broker.id());
            "pauses, and is fenced"
        }
        6 => {
            broker.throttle(rng.pick(&THROTTLED), rng.span(DELAY));
            "enforces a quota"
        }
        // Without `cluster.id`, this error rightly lets another cluster take over.
        7 if world.scenario.knows_cluster_id => {
            world.cluster.require_rebootstrap(true);
            "sends clients back to bootstrap, as do the others"
        }
        _ => {
            world.cluster.require_rebootstrap(false);
            broker.start();
            broker.resume();
            world.fenced.retain(|&id| id != broker.id());
            "runs"
        }
    };
    info!("{broker:?} {what}");
}

/// The rates are low, because a storm has few records.
fn limit_bytes(world: &mut World, rng: &mut Rng) {
    let (what, ()) = match rng.u8(..3) {
        0 => ("produce", world.cluster.set_produce_quota(Some(100))),
        _ => ("fetch", world.cluster.set_fetch_quota(Some(50))),
    };
    world.had_byte_quota = true;
    info!("there is a quota on the bytes that clients {what}");
}

fn limit_requests(world: &World, rng: &mut Rng) {
    let rate = rng.pick(&[1, 1, 2]);
    world.cluster.set_request_quota(Some(rate));
    world.totals.lock().request_quotas += 1;
    info!("there is a quota of {rate} requests a second");
}

fn strike_topic(world: &World, rng: &mut Rng) {
    match world.partitions() {
        0 => topic::create(world, rng),
        _ if world.scenario.deletes_topic() && rng.bool() => {
            topic::delete(world);
            if !rng.one_in(3) {
                topic::create(world, rng);
            }
        }
        partitions => topic::expire(world, rng.i32(0..partitions), rng.usize(..3)),
    }
}

fn move_role(world: &World, broker: &Broker, rng: &mut Rng) {
    topic::create(world, rng);
    let partition = rng.i32(0..world.partitions());
    if world.fenced.contains(&broker.id()) || rng.one_in(8) {
        info!("partition {partition} has no leader");
        world.cluster.remove_leader(TOPIC, partition);
    } else if rng.one_in(4) {
        info!("{broker:?} coordinates the group");
        world.cluster.move_coordinator(GROUP, broker.id());
    } else {
        info!("{broker:?} leads partition {partition}");
        world.cluster.move_leader(TOPIC, partition, broker.id());
    }
}

fn strike_request(world: &mut World, rng: &mut Rng) {
    let moved = [NotLeaderOrFollower];
    let group = [NotCoordinator, CoordinatorNotAvailable];
    let is_incremental = world.scenario.protocol == GroupProtocol::Consumer;
    match rng.u8(..18) {
        0 => spoil::<MetadataRequest>(world, rng, &[], &[]),
        1 => spoil::<InitProducerIdRequest>(world, rng, &[CoordinatorLoadInProgress], &[]),
        2 | 3 => spoil::<FetchRequest>(world, rng, &moved, &[]),
        4 => spoil::<FindCoordinatorRequest>(world, rng, &[CoordinatorNotAvailable], &[]),
        5..8 if is_incremental => {
            spoil::<ConsumerGroupHeartbeatRequest>(world, rng, &group, &group)
        }
        5 => spoil::<JoinGroupRequest>(world, rng, &group, &[]),
        6 => spoil::<SyncGroupRequest>(world, rng, &group, &group),
        7 => spoil::<HeartbeatRequest>(world, rng, &group, &[]),
        8 => spoil::<OffsetCommitRequest>(world, rng, &group, &group),
        9 if world.scenario.login.is_some() => {
            spoil::<SaslAuthenticateRequest>(world, rng, &[], &[])
        }
        10 => spoil::<ListOffsetsRequest>(world, rng, &moved, &[]),
        _ => {
            let before = [NotLeaderOrFollower, NotEnoughReplicas];
            let after = [NotLeaderOrFollower, RequestTimedOut];
            spoil::<ProduceRequest>(world, rng, &before, &after);
        }
    }
}

/// A member's first join is carried out after it has given that up and sent another, as when a hung
/// proxy thaws.
pub fn delay_first_join(world: &mut World, rng: &mut Rng) {
    match world.scenario.protocol {
        GroupProtocol::Consumer => overtake::<ConsumerGroupHeartbeatRequest>(world, rng),
        _ => overtake::<JoinGroupRequest>(world, rng),
    }
}

fn overtake<R: Request + 'static>(world: &mut World, rng: &mut Rng) {
    let (mut delay, addresses) = (Some(ms(1) + rng.span(DELAY)), world.addresses());
    let interceptor = world.cluster.intercept::<R>(move |_| {
        let Some(delay) = delay.take() else {
            return Action::Pass;
        };
        info!("a join is held for {delay:?}, and all connections are reset");
        addresses.iter().for_each(Address::reset_flows);
        Action::Delay(delay)
    });
    world.interceptors.push(interceptor);
}

/// Spoils the next `R`. Kafka gives some errors `before` it acts, and some `after`.
pub fn spoil<R: Request<Response: Send> + 'static>(
    world: &mut World,
    rng: &mut Rng,
    before: &[ResponseError],
    after: &[ResponseError],
) {
    let delay: Duration = ms(1) + rng.span(DELAY);
    let action = match rng.u8(..12) {
        0 => Action::Hang,
        1 => Action::Close,
        2 | 3 => Action::Delay(delay),
        4 => Action::DelayReply(delay),
        5 | 6 if !before.is_empty() => Action::Error(rng.pick(before)),
        7 | 8 if !after.is_empty() => Action::ErrorAfter(rng.pick(after)),
        _ => Action::DropReply,
    };
    let hangs = matches!(action, Action::Hang);
    world.has_hung_request |= hangs;
    world.has_hung_join |= hangs && R::KEY == JoinGroupRequest::KEY;
    let mut action = Some(action);
    let interceptor = world.cluster.intercept::<R>(move |call| {
        let api = ApiKey::try_from(R::KEY).unwrap();
        let action = action.take();
        let tell = |action: &_| info!("broker {} meets {api:?} with {action:?}", call.broker);
        action.inspect(tell).unwrap_or(Action::Pass)
    });
    world.interceptors.push(interceptor);
}
