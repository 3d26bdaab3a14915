//! The timers of a group, static members, and moving coordinators.

use redial::protocol::ResponseError::{FencedInstanceId, NotCoordinator, UnknownMemberId};
use redial::protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use tokio::time::{Instant, sleep};

use crate::script::Wire;
use crate::script::requests::{heartbeat, join, sync, text};
use crate::support::{ms, open, with_topic};

/// A static member, which needs no invitation.
fn joining(instance: &str) -> JoinGroupRequest {
    join("g", &text("")).with_group_instance_id(Some(text(instance)))
}

async fn settle(wire: &mut Wire, request: &JoinGroupRequest) -> JoinGroupResponse {
    let joined = wire.call(request).await;
    assert_eq!(wire.call(&sync("g", &joined)).await.assignment, "leader");
    joined
}

#[tokio::test(start_paused = true)]
async fn heartbeats_keep_a_member_and_silence_expels_it() {
    let (_, cluster, mut wire, _) = with_topic(1).await;
    let id = settle(&mut wire, &joining("a").with_session_timeout_ms(6000))
        .await
        .member_id;
    for (pause, code) in [(5900, 0), (5900, 0), (6000, UnknownMemberId.code())] {
        sleep(ms(pause)).await;
        assert_eq!(wire.call(&heartbeat("g", &id, 1)).await.error_code, code);
    }
    assert!(cluster.members("g").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_waits_for_a_silent_member_until_either_timeout() {
    // Only its session ends a static member.
    for (session, wait, members) in [(10_000, 10_000, 1), (300_000, 120_002, 2)] {
        let (_, cluster, mut wire, _) = with_topic(1).await;
        settle(&mut wire, &joining("a").with_session_timeout_ms(session)).await;
        let start = Instant::now();
        let joined = wire.call(&joining("b")).await;
        assert_eq!((start.elapsed(), joined.generation_id), (ms(wait), 2));
        assert_eq!(cluster.members("g").len(), members);
        assert_eq!(joined.leader, joined.member_id);
    }
}

#[tokio::test(start_paused = true)]
async fn a_static_member_returns_without_a_rebalance_and_fences_its_old_self() {
    let (_, cluster, mut wire, _) = with_topic(1).await;
    let old = settle(&mut wire, &joining("a")).await;
    assert!(settle(&mut wire, &joining("a")).await.skip_assignment);
    assert_eq!(cluster.generation("g"), 1);
    let beat = heartbeat("g", &old.member_id, 1).with_group_instance_id(Some(text("a")));
    assert_eq!(wire.call(&beat).await.error_code, FencedInstanceId.code());
}

#[tokio::test(start_paused = true)]
async fn a_group_outlives_its_coordinator() {
    let (network, cluster, mut wire, _) = with_topic(2).await;
    let id = settle(&mut wire, &joining("a")).await.member_id;
    cluster.commit("g", "t", 0, 5);
    cluster.move_coordinator("g", 2);
    let beat = heartbeat("g", &id, 1);
    assert_eq!(wire.call(&beat).await.error_code, NotCoordinator.code());
    let mut wire = open(&network, &cluster.broker(2)).await;
    assert_eq!(
        (
            wire.call(&beat).await.error_code,
            cluster.committed("g", "t", 0)
        ),
        (0, Some(5))
    );

    wire.send(&joining("b")).await;
    sleep(ms(10)).await;
    cluster.move_coordinator("g", 1);
    assert_eq!(
        wire.receive::<JoinGroupRequest>().await.unwrap().error_code,
        NotCoordinator.code()
    );
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_takes_its_offsets_with_it() {
    let (_, cluster, _, _) = with_topic(1).await;
    cluster.create_topic("other", 1);
    cluster.commit("g", "t", 0, 5);
    cluster.commit("g", "other", 0, 6);
    cluster.delete_topic("t");
    cluster.create_topic("t", 2);
    assert_eq!(cluster.committed("g", "t", 0), None);
    assert_eq!(cluster.committed("g", "other", 0), Some(6));
}
