//! A member with a `group.instance.id`, which must not take its own requests for another's.

use redial::Target;
use redial::consumer::{Consumer, Event};
use redial::protocol::ResponseError;
use redial::protocol::messages::{ConsumerGroupHeartbeatRequest as Beat, JoinGroupRequest};
use redial::testkit::{Action, Release};
use tokio::time::{Instant, sleep};

use crate::support::*;

const STATIC: (&str, &str) = ("group.instance.id", "a");
const INCREMENTAL: (&str, &str) = PROTOCOLS[1];

/// A member whose first JoinGroup got no answer, and that request.
async fn member_with_a_stray_join(world: &World) -> (Consumer, JoinGroupRequest) {
    let joins = world.cluster.spy::<JoinGroupRequest>();
    (world.cluster).intercept_next::<JoinGroupRequest>(Action::Close);
    let mut member = world.member(&[STATIC]);
    next!(&mut member, Assigned).await;
    (member, joins.calls().remove(0).request)
}

async fn deliver(world: &World, join: &JoinGroupRequest) {
    let (client, coordinator) = (world.client(&[]), Target::coordinator("g"));
    let reply = client.send(coordinator, join.clone()).await.unwrap();
    assert_eq!(reply.error_code, 0);
}

async fn assert_fenced(member: &mut Consumer) {
    let code = error(member).await.code();
    assert_eq!(code, Some(ResponseError::FencedInstanceId));
}

#[tokio::test(start_paused = true)]
async fn a_member_fenced_by_its_own_late_join_joins_again_once() {
    let world = World::new(1);
    let (mut member, join) = member_with_a_stray_join(&world).await;
    // The automatic commit meets the fence before the heartbeat does.
    drain(&mut member, seconds(4)).await;
    deliver(&world, &join).await;
    world.fill(0, 0..1);
    assert_eq!(next!(&mut member, Lost).await, [t(0)]);
    assert_eq!(next!(&mut member, Assigned).await, [t(0)]);
    drain(&mut member, seconds(10)).await;
    assert_eq!(world.committed(0), Some(1));

    deliver(&world, &join).await;
    assert_fenced(&mut member).await;
}

#[tokio::test(start_paused = true)]
async fn a_stray_join_of_long_ago_is_no_reason_to_fence_a_successor() {
    let world = World::new(1);
    let (mut member, _) = member_with_a_stray_join(&world).await;
    drain(&mut member, seconds(16 * 60)).await;
    let _successor = world.member(&[STATIC]);
    assert_fenced(&mut member).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_comes_back_shares_out_the_partitions_added_meanwhile() {
    let world = World::new(1);
    let mut member = world.member(&[STATIC]);
    next!(&mut member, Assigned).await;
    member.close().await.unwrap();
    world.cluster.grow_topic("t", 2);
    world.fill(1, 0..1);
    let mut member = world.member(&[STATIC]);
    assert_eq!(drain(&mut member, seconds(60)).await, [(1, 0)]);
    assert_eq!(world.cluster.generation("g"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_to_a_join_does_not_cost_a_session() {
    let world = World::new(1);
    world.fill(0, 0..1);
    world.cluster.intercept_next::<Beat>(Action::DropReply);
    let (began, mut member) = (Instant::now(), world.member(&[STATIC, INCREMENTAL]));
    assert_eq!(offsets(&mut member, 1).await, [0]);
    assert!(began.elapsed() < seconds(10), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn nor_does_a_fenced_epoch_or_a_member_id_that_is_not_known_yet() {
    for code in [
        ResponseError::FencedMemberEpoch,
        ResponseError::UnknownMemberId,
    ] {
        let world = World::new(1);
        let mut member = world.member(&[STATIC, INCREMENTAL]);
        next!(&mut member, Assigned).await;
        sleep(seconds(1)).await;
        world.cluster.intercept_next::<Beat>(Action::Error(code));
        next!(&mut member, Lost).await;
        let began = Instant::now();
        assert_eq!(next!(&mut member, Assigned).await, [t(0)]);
        assert!(began.elapsed() < seconds(10), "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_consumer_with_the_same_id_is_refused_and_disturbs_nobody() {
    let world = World::new(1);
    let mut first = world.member(&[STATIC, INCREMENTAL]);
    event(&mut first, |it| {
        matches!(it, Event::End { .. }).then_some(())
    })
    .await;
    let mut second = world.member(&[STATIC, INCREMENTAL]);
    for _ in 0..10 {
        let code = error(&mut second).await.code();
        assert_eq!(code, Some(ResponseError::UnreleasedInstanceId));
    }
    let news = tokio::time::timeout(seconds(20), first.recv_event()).await;
    assert!(news.is_err(), "{news:?}");
}

#[tokio::test(start_paused = true)]
async fn a_cooperative_member_that_comes_back_finishes_the_rebalance_that_it_left() {
    for release in [Release::V2_8, Release::V4_4] {
        let world = World::new(4);
        world.cluster.imitate(release);
        let cooperative = ("partition.assignment.strategy", "cooperative-sticky");
        let mut first = world.member(&[STATIC, cooperative]);
        next!(&mut first, Assigned).await;
        let mut second = world.member(&[cooperative]);
        let revoked = next!(&mut first, Revoked).await;
        drop(first);
        let _back = world.member(&[STATIC, cooperative]);
        assert_eq!(next!(&mut second, Assigned).await, revoked, "{release:?}");
    }
}
