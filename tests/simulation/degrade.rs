//! Faults that leave a path or a broker working, but badly or with a gap. They tempt a client to
//! probe, to send a copy, or to move.

use std::time::Duration;

use fastrand::Rng;
use redial::protocol::messages::*;
use redial::protocol::protocol::Request;
use redial::testkit::{Action, Address, Broker};
use tracing::info;

use crate::dice::{Dice, ms};
use crate::world::World;

pub fn strike_path(world: &mut World, address: &Address, rng: &mut Rng) {
    let mut totals = world.totals.lock();
    let count = match rng.u8(..4) {
        0 => {
            // Records are tiny here, so a hole has to be small to stop a Produce.
            let bytes = rng.pick(&[80, 100, 150]);
            info!("{address:?} drops packets of over {bytes} bytes");
            address.set_largest_packet(bytes);
            // Without TCP's counters, a join that is lost in it looks like a long rebalance, and
            // a request whose copies are lost too looks like a slow broker.
            world.has_hung_request |= !world.scenario.has_tcp_counters;
            world.has_hung_join |= !world.scenario.has_tcp_counters;
            &mut totals.mtu_holes
        }
        1 => {
            let jitter = ms(5) + rng.span(300);
            info!("{address:?} has {jitter:?} of jitter");
            address.set_jitter(jitter);
            &mut totals.jittery_paths
        }
        2 => {
            let round_trip = ms(rng.u64(100..=400));
            info!("{address:?} has a round trip of {round_trip:?}");
            address.set_round_trip(round_trip);
            &mut totals.slow_paths
        }
        _ => {
            let loss = rng.pick(&[0.05, 0.2, 0.2, 0.4]);
            info!("{address:?} loses {loss} of its packets");
            address.set_loss(loss);
            &mut totals.lossy_paths
        }
    };
    *count += usize::from(address.client_sockets() > 0);
}

/// Gives the time until they thaw, which is often after a copy of what they hold was answered.
pub fn freeze_briefly(world: &mut World, addresses: Vec<Address>, rng: &mut Rng) -> Duration {
    let longest = rng.pick(&[300, 1000, 5000]);
    let time = ms(rng.u64(100..=longest));
    info!("the connections to {addresses:?} freeze for {time:?}");
    addresses.iter().for_each(Address::freeze_flows);
    let is_in_use = addresses.iter().any(|it| it.open_connections() > 0);
    world.totals.lock().brief_freezes += usize::from(is_in_use);
    world.after(time, move || {
        info!("the connections to {addresses:?} thaw");
        addresses.iter().for_each(Address::thaw);
    });
    time
}

pub fn stall_briefly(world: &mut World, broker: Broker, rng: &mut Rng) {
    let time = ms(rng.u64(100..=1000));
    info!("{broker:?} pauses for {time:?}");
    broker.stall();
    world.totals.lock().brief_stalls += 1;
    world.after(time, move || broker.resume());
}

/// From now on, single replies are late while those around them are prompt.
pub fn lengthen_tail(world: &mut World, rng: &mut Rng) {
    info!("replies have a long tail");
    delay_some::<ProduceRequest>(world, rng.fork());
    delay_some::<FetchRequest>(world, rng.fork());
    delay_some::<MetadataRequest>(world, rng.fork());
    delay_some::<HeartbeatRequest>(world, rng.fork());
    delay_some::<ConsumerGroupHeartbeatRequest>(world, rng.fork());
    delay_some::<OffsetCommitRequest>(world, rng.fork());
}

fn delay_some<R: Request + 'static>(world: &mut World, mut rng: Rng) {
    let totals = world.totals.clone();
    let interceptor = world.cluster.intercept::<R>(move |call| {
        if !rng.one_in(6) {
            return Action::Pass;
        }
        let (api, delay) = (ApiKey::try_from(R::KEY).unwrap(), ms(60) + rng.span(1500));
        info!("broker {} answers {api:?} {delay:?} late", call.broker);
        totals.lock().replies_in_a_long_tail += 1;
        Action::DelayReply(delay)
    });
    world.interceptors.push(interceptor);
}
