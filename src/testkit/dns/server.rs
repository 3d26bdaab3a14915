//! Serves the zone over UDP and TCP on loopback.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::rdata::{CNAME, PTR};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio_util::sync::CancellationToken;

use super::zone::DEFAULT_TTL;
use super::{Dns, DnsFault, suffer};
use crate::dns::{Family, LookupError};
use crate::testkit::loopback::ACCEPT_RETRY;

const BIND_ATTEMPTS: usize = 100;
const LARGEST_QUERY: usize = 4096;

impl Dns {
    /// An empty zone, served until `shutdown`.
    pub(in crate::testkit) fn on_loopback(shutdown: &CancellationToken) -> io::Result<Self> {
        let (udp, tcp) = bind()?;
        let dns = Self {
            server: Some(udp.local_addr()?),
            ..Self::default()
        };
        spawn(
            shutdown,
            dns.clone().serve_udp(Arc::new(udp), shutdown.clone()),
        );
        spawn(shutdown, dns.clone().serve_tcp(tcp, shutdown.clone()));
        Ok(dns)
    }

    async fn serve_udp(self, socket: Arc<UdpSocket>, shutdown: CancellationToken) {
        let mut packet = vec![0; LARGEST_QUERY];
        while let Ok((length, client)) = socket.recv_from(&mut packet).await {
            let Ok(request) = Message::from_vec(&packet[..length]) else {
                continue;
            };
            let (dns, socket) = (self.clone(), socket.clone());
            spawn(&shutdown, async move {
                if let Some(reply) = dns.reply(&request, request.max_payload()).await {
                    let _ = socket.send_to(&reply, client).await;
                }
            });
        }
    }

    async fn serve_tcp(self, listener: TcpListener, shutdown: CancellationToken) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => spawn(&shutdown, self.clone().serve_stream(stream)),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    }

    async fn serve_stream(self, mut stream: TcpStream) -> io::Result<()> {
        loop {
            let mut packet = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut packet).await?;
            let request = Message::from_vec(&packet).map_err(io::Error::other)?;
            if let Some(reply) = self.reply(&request, u16::MAX).await {
                let length = (reply.len() as u16).to_be_bytes();
                stream.write_all(&[&length[..], &reply].concat()).await?;
            }
        }
    }

    /// The packet to send, if any, truncated if it would exceed `limit` bytes.
    async fn reply(&self, request: &Message, limit: u16) -> Option<Vec<u8>> {
        let query = request.queries.first()?;
        let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
        reply.metadata.recursion_desired = request.metadata.recursion_desired;
        reply.metadata.recursion_available = true;
        reply.add_query(query.clone());
        let family = match query.query_type {
            RecordType::AAAA => Family::V6,
            _ => Family::V4,
        };
        let fault = self.zone.lock().fault(&query.name.to_ascii(), family);
        match self.records(query).await {
            _ if fault == Some(DnsFault::NoEdns) && request.edns.is_some() => {
                reply.metadata.response_code = ResponseCode::FormErr
            }
            Ok(records) => reply.answers = records,
            Err(LookupError::Timeout) => return None,
            Err(LookupError::NoSuchName) => reply.metadata.response_code = ResponseCode::NXDomain,
            Err(LookupError::Refused) => reply.metadata.response_code = ResponseCode::Refused,
            Err(_) => reply.metadata.response_code = ResponseCode::ServFail,
        }
        if let Some(DnsFault::StrayAddress(address)) = fault {
            let owner = parse("name-server.test").ok()?;
            reply.add_answer(record(&owner, DEFAULT_TTL, address.into()));
        }
        let whole = reply
            .to_vec()
            .ok()
            .filter(|packet| packet.len() <= limit.into());
        whole.or_else(|| reply.truncate().to_vec().ok())
    }

    async fn records(&self, query: &Query) -> Result<Vec<Record>, LookupError> {
        match query.query_type {
            RecordType::A => self.address_records(&query.name, Family::V4).await,
            RecordType::AAAA => self.address_records(&query.name, Family::V6).await,
            RecordType::PTR => self.pointer_records(&query.name).await,
            _ => Ok(Vec::new()),
        }
    }

    async fn address_records(
        &self,
        name: &Name,
        family: Family,
    ) -> Result<Vec<Record>, LookupError> {
        let found = self.ask(&name.to_ascii(), family).await?;
        let mut records = Vec::new();
        let mut owner = name.clone();
        for alias in &found.aliases {
            let target = parse(alias)?;
            records.push(record(
                &owner,
                found.ttl,
                RData::CNAME(CNAME(target.clone())),
            ));
            owner = target;
        }
        records.extend(found.addresses.iter().map(|address| match *address {
            IpAddr::V4(address) => record(&owner, found.ttl, RData::A(address.into())),
            IpAddr::V6(address) => record(&owner, found.ttl, RData::AAAA(address.into())),
        }));
        Ok(records)
    }

    async fn pointer_records(&self, name: &Name) -> Result<Vec<Record>, LookupError> {
        let network = name
            .parse_arpa_name()
            .map_err(|_| LookupError::NoSuchName)?;
        let (fault, target) = self.zone.lock().query_reverse(network.addr());
        suffer(fault).await?;
        Ok(vec![record(
            name,
            DEFAULT_TTL,
            RData::PTR(PTR(parse(&target?)?)),
        )])
    }
}

/// Binds one port for both protocols.
fn bind() -> io::Result<(UdpSocket, TcpListener)> {
    for _ in 0..BIND_ATTEMPTS {
        let tcp = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        if let Ok(udp) = std::net::UdpSocket::bind(tcp.local_addr()?) {
            udp.set_nonblocking(true)?;
            tcp.set_nonblocking(true)?;
            return Ok((UdpSocket::from_std(udp)?, TcpListener::from_std(tcp)?));
        }
    }
    Err(io::Error::new(
        io::ErrorKind::AddrInUse,
        "no port is free for both UDP and TCP",
    ))
}

fn spawn(shutdown: &CancellationToken, task: impl Future<Output: Send> + Send + 'static) {
    tokio::spawn(shutdown.clone().run_until_cancelled_owned(task));
}

fn parse(name: &str) -> Result<Name, LookupError> {
    Name::from_ascii(format!("{name}.")).map_err(|_| LookupError::ServerFailure)
}

fn record(owner: &Name, ttl: Duration, data: RData) -> Record {
    let seconds = u32::try_from(ttl.as_secs()).unwrap_or(u32::MAX);
    Record::from_rdata(owner.clone(), seconds, data)
}
