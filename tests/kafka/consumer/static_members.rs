//! A member with a `group.instance.id` whose first request to join goes astray.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use redial::consumer::{Consumer, Event, Start};
use redial::protocol::messages::ApiKey;
use redial::testkit::Behavior::Live;
use redial::testkit::Destination;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{consumer, direct, offsets, soon, write};
use crate::support::{Front, Kafka};

async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let size = stream.read_u32().await?;
    let mut frame = size.to_be_bytes().to_vec();
    stream.take(size.into()).read_to_end(&mut frame).await?;
    Ok(frame)
}

async fn deliver(broker: SocketAddr, frame: &[u8]) {
    let mut socket = TcpStream::connect(broker).await.unwrap();
    socket.write_all(frame).await.unwrap();
    read_frame(&mut socket).await.unwrap();
}

/// Hangs up on the first request of one API, and keeps it. With `delivers`, the broker gets it.
fn lose_first(kafka: &Kafka, api: ApiKey, delivers: bool) -> (Front<1>, Arc<Mutex<Vec<u8>>>) {
    let (front, broker) = (kafka.front("NAMED", [Live]), kafka.address(1, "NAMED"));
    let kept = Arc::<Mutex<Vec<u8>>>::default();
    let shared = kept.clone();
    let relay = move |mut client: io::DuplexStream| {
        let kept = shared.clone();
        let exchanges = async move {
            let mut server = TcpStream::connect(broker).await?;
            loop {
                let request = read_frame(&mut client).await?;
                if request[4..6] == (api as i16).to_be_bytes() && kept.lock().is_empty() {
                    kept.lock().clone_from(&request);
                    if delivers {
                        deliver(broker, &request).await;
                    }
                    return io::Result::Ok(());
                }
                server.write_all(&request).await?;
                client.write_all(&read_frame(&mut server).await?).await?;
            }
        };
        async { _ = exchanges.await }
    };
    front.addresses(1)[0].lead_to(Destination::server(relay));
    (front, kept)
}

fn join(config: redial::Config, name: &str, protocol: &str) -> Consumer {
    let settings = [
        ("group.id", name),
        ("group.instance.id", "a"),
        ("group.protocol", protocol),
        ("auto.offset.reset", "earliest"),
        ("heartbeat.interval.ms", "200"),
    ];
    let member = consumer(config, &settings);
    member.subscribe([name], Start::Stored).unwrap();
    member
}

/// Waits for partitions, and says how many. Any error on the way fails the test.
async fn assigned(member: &mut Consumer) -> usize {
    loop {
        if let Event::Assigned(partitions) = soon(member.recv_event()).await.unwrap() {
            return partitions.len();
        }
    }
}

mod every_version {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_member_fenced_by_its_own_late_join_joins_again() {
        let (kafka, name) = (Kafka::shared().await, "consumer-stray-join");
        kafka.create_topic(name, 1).await;
        let (front, join_request) = lose_first(kafka, ApiKey::JoinGroup, false);
        let mut member = join(front.config(), name, "classic");
        assigned(&mut member).await;
        let late = join_request.lock().clone();
        deliver(kafka.address(1, "NAMED"), &late).await;
        assigned(&mut member).await;
        write(kafka, name, 0, "x").await;
        assert_eq!(offsets(&mut member, 1).await, [0]);
        member.commit().await.unwrap();
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_cooperative_member_that_comes_back_finishes_the_rebalance_that_it_left() {
        let (kafka, name) = (Kafka::shared().await, "consumer-static-cooperative");
        kafka.create_topic(name, 4).await;
        let join = |instance| {
            let settings = [
                ("group.id", name),
                ("group.instance.id", instance),
                ("partition.assignment.strategy", "cooperative-sticky"),
                ("heartbeat.interval.ms", "200"),
            ];
            let member = consumer(direct(kafka), &settings);
            member.subscribe([name], Start::Stored).unwrap();
            member
        };
        let mut first = join("a");
        assert_eq!(assigned(&mut first).await, 4);
        let mut second = join("b");
        while !matches!(soon(first.recv_event()).await.unwrap(), Event::Revoked(_)) {}
        drop(first);
        let _back = join("a");
        assert_eq!(assigned(&mut second).await, 2);
    }
}

mod since_4 {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_member_whose_join_loses_its_reply_is_not_refused_as_its_own_twin() {
        let (kafka, name) = (Kafka::shared().await, "consumer-lost-join");
        kafka.create_topic(name, 1).await;
        let (front, _) = lose_first(kafka, ApiKey::ConsumerGroupHeartbeat, true);
        assert_eq!(
            assigned(&mut join(front.config(), name, "consumer")).await,
            1
        );
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_leader_that_comes_back_shares_out_the_partitions_added_meanwhile() {
        let (kafka, name) = (Kafka::shared().await, "consumer-static-leader");
        kafka.create_topic(name, 1).await;
        let mut member = join(direct(kafka), name, "classic");
        assert_eq!(assigned(&mut member).await, 1);
        member.close().await.unwrap();
        kafka.delete_topic(name).await;
        kafka.create_topic(name, 3).await;
        let mut member = join(direct(kafka), name, "classic");
        assert_eq!(
            [assigned(&mut member).await, assigned(&mut member).await],
            [1, 3]
        );
    }
}
