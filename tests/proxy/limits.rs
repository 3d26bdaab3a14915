//! A client that is slow, silent or wrong harms no other.

use futures_util::future::join_all;
use redial::protocol::messages::{ApiKey, FetchRequest};
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use crate::rig::*;

async fn with_memory(bytes: usize) -> Rig {
    let rig = Rig::new(1);
    rig.cluster.set_max_message_bytes(50 * MIB);
    rig.start(|it| it.memory_bytes = bytes).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn what_is_not_kafka_ends_its_own_connection_and_reaches_no_broker() {
    let rig = Rig::running(1).await;
    let mut innocent = rig.warm().await;
    for garbage in [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        b"\xff\xff\xff\xff",
        b"\x10\0\0\0",
        b"\0\0\0\0",
        b"\0\0\0\x03abc",
        b"\0\0\0\x0a\xff\xff\0\0\0\0\0\0\0\0",
        b"\0\0\0\x0a\0\x03\0\0\0\0\0\0\x7f\xff",
        b"\0\0\0\x16\0\0\0\x07\0\0\0\0\0\0\xff\xff\0\x01\0\0\0\0\x7f\xff\xff\xff",
    ] {
        let mut peer = rig.dial(BOOTSTRAP_PORT + 2);
        peer.socket.write_all(garbage).await.unwrap();
        let (end, took) = timed(peer.frame()).await;
        assert!(end.is_none() && took.is_zero(), "{garbage:?}");
    }
    innocent.call(&ping(), 12).await.unwrap();
    assert_eq!(rig.paths[0].accepted(), 1);
}

#[tokio::test(start_paused = true)]
async fn lengths_that_are_only_claimed_take_no_memory() {
    let rig = with_memory(2 * MIB).await;
    let mut claimants = Vec::from_iter((0..100).map(|_| rig.dial(BOOTSTRAP_PORT)));
    for peer in &mut claimants {
        peer.socket
            .write_all(b"\x06\0\0\0\0\0\0\x09")
            .await
            .unwrap();
    }
    let mut peer = rig.warm().await;
    let (reply, took) = timed(peer.call(&produce(&[1; 500_000], None), 9)).await;
    assert!(reply.is_some() && took < ms(50), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn frames_that_together_or_alone_exceed_the_memory_all_get_through() {
    let rig = with_memory(MIB).await;
    let value = &vec![1; 3 * MIB];
    let mut peers = join_all((0..8).map(|_| rig.warm())).await;
    join_all(peers.iter_mut().map(async |peer| {
        peer.call(&produce(value, None), 9).await.unwrap();
        let reply = peer.call(&fetch(0).with_max_bytes(1), 12).await.unwrap();
        assert!(
            reply.responses[0].partitions[0]
                .records
                .as_ref()
                .unwrap()
                .len()
                > value.len()
        );
    }))
    .await;
    // Waiting for memory is not the broker's silence.
    assert_eq!(
        (rig.stored().len(), rig.cluster.requests(ApiKey::Fetch)),
        (8, 8)
    );
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stops_in_a_frame_is_dropped_only_when_others_need_its_memory() {
    let rig = with_memory(MIB).await;
    let (mut stuck, mut other) = (rig.warm().await, rig.warm().await);
    stuck.socket.write_u32(5_000_000).await.unwrap();
    stuck.socket.write_all(&vec![0; 2_000_000]).await.unwrap();
    timeout(ms(60_000), stuck.frame()).await.unwrap_err();
    let (reply, took) = timed(other.call(&produce(&vec![1; 2 * MIB], None), 9)).await;
    assert!(reply.is_some() && took < ms(1100), "{took:?}");
    assert_eq!(stuck.frame().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_does_not_read_is_asked_for_no_more_and_makes_way() {
    let rig = with_memory(MIB).await;
    let (mut deaf, mut other) = (rig.warm().await, rig.warm().await);
    other
        .call(&produce(&vec![1; 2 * MIB], None), 9)
        .await
        .unwrap();
    for _ in 0..100 {
        deaf.send(&fetch(0), 12).await;
    }
    sleep(ms(100)).await;
    assert_eq!(rig.cluster.requests(ApiKey::Fetch), 2);
    let (reply, took) = timed(other.call(&ping(), 12)).await;
    assert!(reply.is_some() && took < ms(10), "{took:?}");
    other.send(&fetch(0), 12).await;
    let (reply, took) = timed(other.receive::<FetchRequest>(12)).await;
    assert!(reply.is_some() && took < ms(2100), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn connections_are_limited_and_silent_ones_make_way() {
    let rig = Rig::new(1);
    rig.start(|it| it.max_connections = 2).await;
    let (mut talker, mut silent) = (rig.warm().await, rig.dial(BOOTSTRAP_PORT));
    let (end, took) = timed(rig.dial(BOOTSTRAP_PORT).frame()).await;
    assert!(end.is_none() && took.is_zero());
    assert_eq!(silent.frame().await, None);
    drop(silent);
    sleep(ms(1)).await;
    rig.warm().await;
    talker.call(&ping(), 12).await.unwrap();
    sleep(ms(599_000)).await;
    assert!(timed(talker.frame()).await.1 <= ms(2000));
}

#[tokio::test(start_paused = true)]
async fn idle_clients_hold_no_memory() {
    let rig = with_memory(MIB).await;
    let _idle = join_all((0..100).map(|_| rig.warm())).await;
    let mut peer = rig.warm().await;
    let pipelined = async {
        for _ in 0..20 {
            peer.send(&ping(), 12).await;
        }
        for _ in 0..20 {
            peer.frame().await.unwrap();
        }
    };
    assert!(timed(pipelined).await.1 < ms(10));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_behind_a_full_queue_leaves_nothing_open() {
    let rig = Rig::running(1).await;
    let mut peer = rig.warm().await;
    for _ in 0..3 {
        peer.send(&fetch(i32::MAX), 12).await;
    }
    drop(peer);
    sleep(ms(32_000)).await;
    assert_eq!(rig.paths[0].client_sockets(), 0);
}
