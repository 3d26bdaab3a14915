//! The zone, asked directly and through real packets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use redial::dns::{Family, LookupError, Resolver};
use redial::testkit::{Dns, DnsFault, Network};
use tokio::time::Instant;

use crate::support::{ms, stays_pending};

fn ips(last: impl IntoIterator<Item = u8>) -> Vec<IpAddr> {
    last.into_iter()
        .map(|last| Ipv4Addr::new(127, 0, 0, last).into())
        .collect()
}

async fn ask(dns: &Dns, name: &str) -> Result<Vec<IpAddr>, LookupError> {
    Ok(dns.lookup(name, Family::V4).await?.addresses)
}

#[tokio::test(start_paused = true)]
async fn answers_keep_order_follow_aliases_and_rotate() {
    let dns = Network::memory().dns().clone();
    dns.set(
        "a.test",
        ips([3, 1, 2])
            .into_iter()
            .chain([Ipv6Addr::LOCALHOST.into()]),
    );
    dns.alias("b.test", "A.test.");
    dns.set_ttl("b.test", ms(5000));
    let answer = dns.lookup("B.test.", Family::V4).await.unwrap();
    assert_eq!((answer.addresses, answer.ttl), (ips([3, 1, 2]), ms(5000)));
    dns.rotate("a.test", 2);
    assert_eq!(ask(&dns, "a.test").await, Ok(ips([3, 1])));
    assert_eq!(ask(&dns, "a.test").await, Ok(ips([2, 3])));
    dns.remove("a.test");
    assert_eq!(ask(&dns, "b.test").await, Err(LookupError::NoSuchName));
    dns.alias("a.test", "b.test");
    assert_eq!(ask(&dns, "b.test").await, Err(LookupError::ServerFailure));
    assert_eq!(
        (dns.queries("a.test", Family::V4), dns.total_queries()),
        (2, 5)
    );
}

#[tokio::test(start_paused = true)]
async fn faults_last_until_healed() {
    let dns = Network::memory().dns().clone();
    dns.set("a.test", ips([1]));
    dns.fail_family("a.test", Family::V6, DnsFault::Silence);
    assert!(stays_pending(dns.lookup("a.test", Family::V6)).await);
    dns.fail("a.test", DnsFault::Delay(ms(700)));
    let start = Instant::now();
    assert_eq!(
        (ask(&dns, "a.test").await, start.elapsed()),
        (Ok(ips([1])), ms(700))
    );
    dns.fail_all(DnsFault::Refused);
    assert_eq!(ask(&dns, "a.test").await, Err(LookupError::Refused));
    dns.heal();
    assert_eq!(ask(&dns, "a.test").await, Ok(ips([1])));
}

#[cfg(target_os = "linux")]
mod packets {
    use hickory_proto::op::{Message, Query, ResponseCode};
    use hickory_proto::rr::{Name, RecordType};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpStream, UdpSocket};

    use super::*;

    fn query(name: &str, kind: RecordType) -> Vec<u8> {
        let mut message = Message::query();
        message.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
        message.to_vec().unwrap()
    }

    async fn over_udp(dns: &Dns, query: &[u8]) -> Message {
        let (socket, mut packet) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), [0; 512]);
        for packet in [b"not a query", query] {
            socket.send_to(packet, dns.server().unwrap()).await.unwrap();
        }
        let length = socket.recv(&mut packet).await.unwrap();
        Message::from_vec(&packet[..length]).unwrap()
    }

    fn data(message: &Message) -> Vec<String> {
        message
            .answers
            .iter()
            .map(|record| record.data.to_string())
            .collect()
    }

    #[tokio::test]
    async fn udp_carries_records_and_errors() {
        let network = Network::loopback().unwrap();
        let dns = network.dns();
        dns.set("a.test", ips([9, 2]));
        dns.alias("b.test", "a.test");
        dns.set_reverse(ips([9])[0], "a.test");
        let forward = query("b.test.", RecordType::A);
        assert_eq!(
            data(&over_udp(dns, &forward).await),
            ["a.test.", "127.0.0.9", "127.0.0.2"]
        );
        let reverse = query("9.0.0.127.in-addr.arpa.", RecordType::PTR);
        assert_eq!(data(&over_udp(dns, &reverse).await), ["a.test."]);
        for (fault, code) in [
            (DnsFault::NoSuchName, ResponseCode::NXDomain),
            (DnsFault::ServerFailure, ResponseCode::ServFail),
            (DnsFault::Refused, ResponseCode::Refused),
        ] {
            dns.fail("b.test", fault);
            assert_eq!(over_udp(dns, &forward).await.metadata.response_code, code);
        }
        dns.fail("b.test", DnsFault::Silence);
        assert!(stays_pending(over_udp(dns, &forward)).await);
    }

    #[tokio::test]
    async fn a_large_answer_needs_tcp() {
        let network = Network::loopback().unwrap();
        network.dns().set("a.test", ips(1..=100));
        let query = query("a.test.", RecordType::A);
        assert!(over_udp(network.dns(), &query).await.metadata.truncation);

        let mut stream = TcpStream::connect(network.dns().server().unwrap())
            .await
            .unwrap();
        stream.write_u16(query.len() as u16).await.unwrap();
        stream.write_all(&query).await.unwrap();
        let mut packet = vec![0; stream.read_u16().await.unwrap().into()];
        stream.read_exact(&mut packet).await.unwrap();
        assert_eq!(Message::from_vec(&packet).unwrap().answers.len(), 100);
    }
}
