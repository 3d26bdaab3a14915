//! What an administrator, or retention, does to the topic.

use fastrand::Rng;
use tracing::info;

use crate::history::Life;
use crate::scenario::{GROUP, MOST_PARTITIONS, TOPIC};
use crate::world::World;

pub fn delete(world: &World) {
    let mut history = world.history.lock();
    history.update(&world.cluster);
    history.lives.push(Life::default());
    world.cluster.delete_topic(TOPIC);
    info!("the topic is deleted");
}

/// Does nothing if the topic exists.
pub fn create(world: &World, rng: &mut Rng) {
    if world.partitions() == 0 {
        let partitions = rng.usize(1..=MOST_PARTITIONS);
        world.history.lock().present().partitions = partitions as i32;
        world.cluster.create_topic(TOPIC, partitions);
        info!("the topic is created with {partitions} partitions");
    }
}

/// Deletes all but the latest records of a partition, but only once, so that each skip has one cause.
pub fn expire(world: &World, partition: i32, kept: usize) {
    let mut history = world.history.lock();
    history.update(&world.cluster);
    // A consumer with no stored offset asks for the beginning, wherever that is.
    let starts_anywhere = world.scenario.members == 0
        || history.has_stale_commit
        || !history.log(partition).starting.is_empty()
        || world.cluster.committed(GROUP, TOPIC, partition).is_none();
    let log = history.log(partition);
    if log.start > 0 {
        return;
    }
    log.start = log.records.len().saturating_sub(kept) as i64;
    world.cluster.delete_records(TOPIC, partition, log.start);
    info!("partition {partition} starts at {}", log.start);
    if starts_anywhere {
        log.read = log.read.max(log.start);
    }
}
