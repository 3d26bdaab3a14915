//! The model of TCP in memory.

use std::io::ErrorKind;
use std::time::Duration;

use redial::net::{Connector, Socket};
use redial::testkit::{Address, Behavior, Destination, Network};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};

use crate::support::{ms, stays_pending};

async fn echo(network: &Network) -> (Address, Box<dyn Socket>) {
    let echo = Destination::server(|stream| async {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let _ = tokio::io::copy(&mut reader, &mut writer).await;
    });
    let address = network.address(echo, Behavior::Live);
    let socket = network.connect(address.socket_addr()).await.unwrap();
    (address, socket)
}

async fn time_to_echo(socket: &mut Box<dyn Socket>, size: usize) -> Duration {
    let sent: Vec<_> = (0..size).map(|index| (index % 251) as u8).collect();
    let (mut received, start) = (vec![0; size], Instant::now());
    let (mut reader, mut writer) = tokio::io::split(socket);
    tokio::try_join!(writer.write_all(&sent), reader.read_exact(&mut received)).unwrap();
    assert!(received == sent);
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn latency_and_bandwidth_take_their_time() {
    let (address, mut socket) = echo(&Network::memory()).await;
    assert_eq!(time_to_echo(&mut socket, 1).await, ms(2));
    address.set_round_trip(ms(300));
    assert_eq!(time_to_echo(&mut socket, 1).await, ms(300));
    address.set_bandwidth(100_000);
    let elapsed = time_to_echo(&mut socket, 1_000_000).await;
    assert!((ms(10_200)..ms(10_400)).contains(&elapsed), "{elapsed:?}");
    assert_eq!(socket.tcp_state().unwrap().retransmissions, 0);
}

#[tokio::test(start_paused = true)]
async fn a_black_hole_causes_retransmissions_and_at_last_a_timeout() {
    let (address, mut socket) = echo(&Network::memory()).await;
    address.set(Behavior::BlackHoled);
    socket.write_u8(1).await.unwrap();
    let mut seen = Vec::new();
    for _ in 0..6 {
        sleep(ms(150)).await;
        seen.push(socket.tcp_state().unwrap().retransmissions);
    }
    assert_eq!(seen, [0, 1, 2, 2, 2, 3]);
    assert_eq!(socket.tcp_state().unwrap().unacknowledged, 1);
    assert_eq!(
        socket.read_u8().await.unwrap_err().kind(),
        ErrorKind::TimedOut
    );
}

#[tokio::test(start_paused = true)]
async fn a_full_window_is_probed_and_answers() {
    let (address, mut socket) = echo(&Network::memory()).await;
    address.set(Behavior::Frozen);
    assert!(stays_pending(socket.write_all(&vec![0; 16 << 20])).await);
    sleep(ms(10_000)).await;
    let state = socket.tcp_state().unwrap();
    assert_eq!(
        (
            state.unacknowledged,
            state.retransmissions,
            state.unanswered_probes
        ),
        (0, 0, 0)
    );
    address.set(Behavior::BlackHoled);
    sleep(ms(10_000)).await;
    assert!(socket.tcp_state().unwrap().unanswered_probes > 0);
}

#[tokio::test(start_paused = true)]
async fn loss_delays_but_keeps_every_byte_and_replays_from_its_seed() {
    let run = async |seed| {
        let (address, mut socket) = echo(&Network::seeded(seed)).await;
        address.set_loss(0.1);
        let elapsed = time_to_echo(&mut socket, 300_000).await;
        (elapsed, socket.tcp_state().unwrap().retransmissions)
    };
    let mut runs = Vec::new();
    for seed in 0..8 {
        runs.push(run(seed).await);
        assert_eq!(runs.last(), Some(&run(seed).await), "seed {seed}");
    }
    assert!(runs.iter().all(|(_, retransmissions)| *retransmissions > 0));
    assert!(runs.iter().any(|run| *run != runs[0]));
}

#[tokio::test(start_paused = true)]
async fn a_dial_into_a_black_hole_is_counted_and_succeeds_on_a_later_syn() {
    let network = Network::memory();
    let (address, first) = echo(&network).await;
    drop(first);
    address.set(Behavior::BlackHoled);
    let (start, mut dial) = (Instant::now(), network.connect(address.socket_addr()));
    assert!(stays_pending(&mut dial).await);
    assert_eq!(
        (
            address.dials(),
            address.accepted(),
            address.client_sockets()
        ),
        (2, 1, 1)
    );
    address.set(Behavior::Live);
    dial.await.unwrap();
    assert_eq!((start.elapsed(), address.client_sockets()), (ms(1002), 0));
}

#[tokio::test(start_paused = true)]
async fn a_second_segment_brings_one_early_probe_and_then_the_usual_timeouts() {
    let (address, mut socket) = echo(&Network::memory()).await;
    address.set(Behavior::BlackHoled);
    let (start, mut resent_at) = (Instant::now(), Vec::new());
    for tick in 0..700 {
        if [0, 10, 20].contains(&tick) {
            socket.write_u8(1).await.unwrap();
        }
        sleep(ms(1)).await;
        if socket.tcp_state().unwrap().retransmissions as usize > resent_at.len() {
            resent_at.push(start.elapsed());
        }
    }
    assert_eq!(resent_at, [16, 218, 622].map(ms));
}

#[tokio::test(start_paused = true)]
async fn a_probe_resends_the_last_segment_and_its_answer_repairs_the_rest() {
    let (address, mut socket) = echo(&Network::memory()).await;
    for resent in [3, 6] {
        address.set(Behavior::BlackHoled);
        for byte in [1, 2, 3] {
            socket.write_u8(byte).await.unwrap();
        }
        sleep(ms(5)).await;
        address.set(Behavior::Live);
        sleep(ms(4)).await;
        let state = socket.tcp_state().unwrap();
        assert_eq!((state.retransmissions, state.unacknowledged), (resent, 3));
        let (start, mut echoed) = (Instant::now(), [0; 3]);
        socket.read_exact(&mut echoed).await.unwrap();
        assert_eq!((echoed, start.elapsed()), ([1, 2, 3], ms(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_link_causes_no_probe() {
    for round_trip in [0, 2, 30] {
        let (address, mut socket) = echo(&Network::memory()).await;
        address.set_round_trip(ms(round_trip));
        address.set_bandwidth(50_000);
        assert!(time_to_echo(&mut socket, 100_000).await < ms(2200));
        assert_eq!(socket.tcp_state().unwrap().retransmissions, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_mtu_hole_drops_only_the_large_packets_of_the_client() {
    let network = Network::memory();
    let (address, _) = echo(&network).await;
    address.set_largest_packet(1000);
    let mut socket = network.connect(address.socket_addr()).await.unwrap();
    // The two come back as one.
    socket.write_all(&[0; 1000]).await.unwrap();
    socket.write_all(&[0; 1000]).await.unwrap();
    assert!(!stays_pending(socket.read_exact(&mut [0; 2000])).await);

    socket.write_all(&[0; 3000]).await.unwrap();
    assert!(stays_pending(socket.read_u8()).await);
    assert_eq!(socket.tcp_state().unwrap().unacknowledged, 3);
    address.set_largest_packet(0);
    socket.read_exact(&mut [0; 3000]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn jitter_varies_the_round_trip_by_the_seed_and_causes_no_resend() {
    let run = async |seed| {
        let (address, mut socket) = echo(&Network::seeded(seed)).await;
        address.set_jitter(ms(300));
        let mut times = Vec::new();
        for _ in 0..20 {
            times.push(time_to_echo(&mut socket, 200_000).await);
        }
        let state = socket.tcp_state().unwrap();
        assert_eq!((state.round_trip, state.retransmissions), (ms(302), 0));
        times
    };
    let times = run(1).await;
    assert!(times.iter().all(|time| (ms(3)..ms(604)).contains(time)));
    assert_eq!(times, run(1).await);
    assert_ne!(times, run(2).await);
}

#[tokio::test(start_paused = true)]
async fn a_socket_works_with_its_counters_hidden() {
    let network = Network::memory();
    network.hide_tcp_counters();
    let (_address, mut socket) = echo(&network).await;
    assert_eq!(time_to_echo(&mut socket, 1).await, ms(2));
    assert!(socket.tcp_state().is_none());
}
