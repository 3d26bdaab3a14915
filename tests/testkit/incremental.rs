//! The timers and the assignor of `group.protocol=consumer`. `fidelity` has the rest.

use redial::protocol::ResponseError::{
    GroupIdNotFound, InconsistentGroupProtocol, UnknownMemberId,
};
use tokio::time::sleep;

use crate::script::incremental::Member;
use crate::script::requests::{join, text};
use crate::support::{ms, with_topic};

#[tokio::test(start_paused = true)]
async fn heartbeats_keep_a_member_and_silence_expels_it() {
    let (_, cluster, mut wire, _) = with_topic(1).await;
    cluster.set_consumer_group_timing(ms(1000), ms(6000));
    let mut member = Member::new("t", "a");
    assert_eq!(member.beat(&mut wire).await.heartbeat_interval_ms, 1000);
    assert_eq!(
        (cluster.members("t"), cluster.generation("t")),
        (vec!["a".into()], 1)
    );
    for (pause, code) in [(5900, 0), (5900, 0), (6000, UnknownMemberId.code())] {
        sleep(ms(pause)).await;
        assert_eq!(member.beat(&mut wire).await.error_code, code);
    }
    assert_eq!((cluster.members("t"), cluster.generation("t")), (vec![], 2));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_does_not_let_go_is_expelled_after_its_rebalance_timeout() {
    let (_, cluster, mut wire, _) = with_topic(1).await;
    cluster.grow_topic("t", 2);
    let (mut slow, mut other) = (Member::new("t", "slow"), Member::new("t", "other"));
    slow.beat(&mut wire).await;
    let mut waited = 0;
    while other.count() == 0 && waited < 1000 {
        other.beat(&mut wire).await;
        wire.call(&slow.request()).await;
        sleep(ms(10_000)).await;
        waited += 10;
    }
    assert_eq!((waited, other.count()), (130, 2));
    assert_eq!(cluster.members("t"), ["other"]);
}

#[tokio::test(start_paused = true)]
async fn a_static_member_that_left_for_now_keeps_its_share_for_one_session() {
    let (_, _cluster, mut wire, _) = with_topic(1).await;
    let (mut away, mut other) = (Member::new("t", "away"), Member::new("t", "other"));
    away.instance = Some("instance");
    away.beat(&mut wire).await;
    wire.call(&away.request().with_member_epoch(-2)).await;
    for (pause, count) in [(44_000, 0), (1000, 1)] {
        sleep(ms(pause)).await;
        other.beat(&mut wire).await;
        assert_eq!(other.count(), count);
    }
}

#[tokio::test(start_paused = true)]
async fn shares_stay_even_and_apart_as_a_topic_grows() {
    let (_, cluster, mut wire, _) = with_topic(1).await;
    let mut members = ["a", "b", "c"].map(|id| Member::new("t", id));
    for partitions in 2..8 {
        cluster.grow_topic("t", partitions);
        for turn in 0..12 {
            members[turn % 3].beat(&mut wire).await;
        }
        let owned = members.iter().flat_map(|member| &member.owned);
        let mut owned: Vec<_> = owned.flat_map(|topic| topic.partitions.clone()).collect();
        owned.sort();
        assert_eq!(owned, Vec::from_iter(0..partitions as i32));
        assert!(
            members
                .iter()
                .all(|it| it.count() <= partitions.div_ceil(3))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_empty_group_changes_its_protocol() {
    let (_, _cluster, mut wire, _) = with_topic(1).await;
    let mut member = Member::new("t", "a");
    member.beat(&mut wire).await;
    let classic = join("t", &text("")).with_group_instance_id(Some(text("instance")));
    assert_eq!(
        wire.call(&classic).await.error_code,
        InconsistentGroupProtocol.code()
    );
    wire.call(&member.request().with_member_epoch(-1)).await;
    assert_eq!(wire.call(&classic).await.error_code, 0);
    let refused = Member::new("t", "b").beat(&mut wire).await;
    assert_eq!(refused.error_code, GroupIdNotFound.code());
}
