//! A topic is created again, and a client runs into its quotas.

use std::time::SystemTime;

use redial::protocol::messages::ProduceRequest;

use super::requests::{Topic, batch, commit, committed, metadata, text};
use super::{Change, THROTTLED, Wire, outcome, until};

/// Waits until the broker leads the topic's first partition.
async fn create(
    wire: &mut Wire,
    name: &str,
    partitions: i32,
    admin: impl AsyncFn(Change),
) -> Topic {
    admin(Change::Create(name, partitions)).await;
    let topic = Topic::find(wire, name).await;
    until("a leader", async || {
        let reply = wire.call(&topic.fetch(0, 1)).await;
        (reply.responses[0].partitions[0].error_code == 0).then_some(())
    })
    .await;
    topic
}

/// Waits until the broker knows of it.
pub async fn delete(wire: &mut Wire, name: &str, admin: impl AsyncFn(Change)) {
    admin(Change::Delete(name)).await;
    let request = metadata(name).with_allow_auto_topic_creation(false);
    until("the deletion", async || {
        (wire.call(&request).await.topics[0].error_code != 0).then_some(())
    })
    .await;
}

fn produce(topic: &Topic, producer: i64, sequence: i32) -> ProduceRequest {
    // Retention would delete records from long ago.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let epoch = if producer < 0 { -1 } else { 0 };
    topic.produce(batch(now, producer, epoch, sequence).into_bytes())
}

pub async fn create_again(wire: &mut Wire, name: &str, admin: impl AsyncFn(Change)) -> Vec<String> {
    let mut lines = Vec::new();
    let mut round = async |wire: &mut Wire, when: &str, topic: &Topic, sequence| {
        let written = wire.call(&produce(topic, 1 << 40, sequence)).await;
        let written = &written.responses[0].partition_responses[0];
        let read = wire.call(&topic.fetch(0, 1)).await;
        let stored = committed(wire, name).await;
        // The generation makes the group refuse it, if the group is asked.
        let refused = wire.call(&commit(name, &text("stranger"), 5)).await;
        lines.push(format!(
            "{when}: produce {} at {}, fetch {}, committed {stored}, commit {}",
            outcome(written.error_code),
            written.base_offset,
            outcome(read.responses[0].partitions[0].error_code),
            outcome(refused.topics[0].partitions[0].error_code),
        ));
    };
    let old = create(wire, name, 1, &admin).await;
    wire.call(&commit(name, &text(""), -1)).await;
    round(wire, "a new topic", &old, 0).await;

    delete(wire, name, &admin).await;
    until("the end of the offset", async || {
        (committed(wire, name).await < 0).then_some(())
    })
    .await;
    round(wire, "a deleted topic", &old, 2).await;

    let new = create(wire, name, 2, &admin).await;
    round(wire, "its old id", &old, 2).await;
    round(wire, "its new id, with a gap in the sequence", &new, 8).await;
    let epoch = wire.call(&metadata(name)).await.topics[0].partitions[0].leader_epoch;
    lines.push(format!("its leader epoch: {epoch}"));
    lines
}

/// Leaves both connections muted.
pub async fn exceed_quotas(
    first: &mut Wire,
    second: &mut Wire,
    name: &str,
    admin: impl AsyncFn(Change),
) -> Vec<String> {
    let topic = create(first, name, 1, &admin).await;
    admin(Change::Quota(100)).await;
    (first.client_id, second.client_id) = (THROTTLED, THROTTLED);
    let mut sent = 0;
    let written = until("a throttled produce", async || {
        let reply = first.call(&produce(&topic, -1, -1)).await;
        sent += 2;
        (reply.throttle_time_ms > 0).then_some(reply)
    })
    .await;
    let written = &written.responses[0].partition_responses[0];
    let read = until("a throttled fetch", async || {
        let reply = second.call(&topic.fetch(0, 500)).await;
        (reply.throttle_time_ms > 0).then_some(reply)
    })
    .await;
    vec![
        format!(
            "a throttled produce: {}, written {}",
            outcome(written.error_code),
            written.base_offset == sent - 2
        ),
        format!(
            "a throttled fetch: {}, {} topics",
            outcome(read.error_code),
            read.responses.len()
        ),
    ]
}
