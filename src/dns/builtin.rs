//! The built-in resolver: the hosts file, then name servers through hickory.
//!
//! Hickory's own `lookup_ip` waits for both families, lets the search list beat the hosts file, and
//! moves on to another domain after a SERVFAIL. So it is only ever asked one exact question.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hickory_resolver::Hosts;
use hickory_resolver::config::NameServerConfig;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};

use super::search::SearchList;
use super::servers::Servers;
use super::watched::Watched;
use super::{Answer, Family, LookupError, Resolver};
use crate::BoxFuture;

/// How long a hosts entry, or the lack of records in one family, is believed.
const LOCAL_TTL: Duration = Duration::from_secs(30);

pub(super) struct Builtin {
    upstream: Watched<Upstream>,
    hosts: Watched<Hosts>,
    timeout: Duration,
}

/// Whom to ask, and under which names.
struct Upstream {
    servers: Servers,
    search: SearchList,
}

impl Builtin {
    pub fn from_resolv_conf(timeout: Duration) -> Result<Self, LookupError> {
        let upstream = Upstream::from_resolv_conf(timeout)?;
        Ok(Self::new(
            Watched::new("/etc/resolv.conf", upstream),
            timeout,
        ))
    }

    pub fn with_servers(addresses: &[SocketAddr], timeout: Duration) -> Self {
        Self::new(Watched::fixed(Upstream::at(addresses, timeout)), timeout)
    }

    fn new(upstream: Watched<Upstream>, timeout: Duration) -> Self {
        let hosts = Hosts::from_system().unwrap_or_default();
        Self {
            upstream,
            hosts: Watched::new("/etc/hosts", hosts),
            timeout,
        }
    }

    /// A name in the hosts file is never asked of DNS, not even for the family that it lacks there.
    fn in_hosts(&self, name: &Name, family: Family) -> Option<Answer> {
        let hosts = self.hosts.current(|| Hosts::from_system().ok());
        let find =
            |family| hosts.lookup_static_host(&Query::query(name.clone(), record_type(family)));
        match find(family) {
            Some(found) => Some(Answer::new(addresses(found.answers()), LOCAL_TTL)),
            None => find(family.other()).map(|_| Answer::new([], LOCAL_TTL)),
        }
    }

    /// DHCP or a VPN may change the name servers under a running client.
    fn upstream(&self) -> Arc<Upstream> {
        (self.upstream).current(|| Upstream::from_resolv_conf(self.timeout).ok())
    }
}

impl Upstream {
    fn from_resolv_conf(timeout: Duration) -> Result<Self, LookupError> {
        let (config, options) = hickory_resolver::system_conf::read_system_conf()
            .map_err(|error| LookupError::Other(error.to_string()))?;
        let (domain, mut domains, servers) = config.into_parts();
        if domains.is_empty() {
            domains.extend(domain);
        }
        let ndots = options.ndots;
        Ok(Self {
            servers: Servers::new(servers, timeout),
            search: SearchList { domains, ndots },
        })
    }

    fn at(addresses: &[SocketAddr], timeout: Duration) -> Self {
        let servers = addresses.iter().map(|address| {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            for connection in &mut server.connections {
                connection.port = address.port();
            }
            server
        });
        Self {
            servers: Servers::new(servers.collect::<Vec<_>>(), timeout),
            search: SearchList::default(),
        }
    }

    async fn search(&self, name: &Name, family: Family) -> Result<Answer, LookupError> {
        let mut outcome = Err(LookupError::NoSuchName);
        let mut names = self.search.expand(name).into_iter().peekable();
        while let Some(name) = names.next() {
            let answer = match self.ask(&name, family).await {
                Err(LookupError::NoSuchName) => continue,
                // Going on after any other failure could find a different host.
                answer => answer?,
            };
            if !answer.addresses.is_empty() || names.peek().is_none() {
                return Ok(answer);
            }
            // Both families must settle on the same name.
            match self.ask(&name, family.other()).await {
                Ok(other) if !other.addresses.is_empty() => return Ok(answer),
                Ok(_) | Err(LookupError::NoSuchName) => outcome = Ok(answer),
                Err(error) => return Err(error),
            }
        }
        outcome
    }

    async fn ask(&self, name: &Name, family: Family) -> Result<Answer, LookupError> {
        let records = self.servers.ask(name, record_type(family)).await?;
        let shortest = records.iter().map(|record| record.ttl).min();
        let ttl = shortest.map_or(LOCAL_TTL, |ttl| Duration::from_secs(ttl.into()));
        Ok(Answer::new(addresses(&records), ttl))
    }
}

impl Resolver for Builtin {
    fn lookup<'a>(
        &'a self,
        host: &'a str,
        family: Family,
    ) -> BoxFuture<'a, Result<Answer, LookupError>> {
        Box::pin(async move {
            // The relaxed form allows the underscores in Docker's container names.
            let name = Name::from_str_relaxed(host)
                .map_err(|error| LookupError::Other(format!("not a valid host name: {error}")))?;
            match self.in_hosts(&name, family) {
                Some(answer) => Ok(answer),
                None => self.upstream().search(&name, family).await,
            }
        })
    }

    fn reverse(&self, address: IpAddr) -> BoxFuture<'_, Result<String, LookupError>> {
        Box::pin(async move {
            let upstream = self.upstream();
            let records = upstream
                .servers
                .ask(&address.into(), RecordType::PTR)
                .await?;
            let name = records.iter().find_map(|record| match &record.data {
                RData::PTR(name) => Some(name.0.to_ascii()),
                _ => None,
            });
            name.map(|name| name.trim_end_matches('.').to_owned())
                .ok_or(LookupError::NoSuchName)
        })
    }
}

fn record_type(family: Family) -> RecordType {
    match family {
        Family::V4 => RecordType::A,
        Family::V6 => RecordType::AAAA,
    }
}

fn addresses(records: &[Record]) -> impl Iterator<Item = IpAddr> {
    records.iter().filter_map(|record| record.data.ip_addr())
}

#[cfg(all(test, feature = "testkit", target_os = "linux"))]
mod tests {
    use super::*;
    use crate::testkit::{DnsFault, Network};

    #[tokio::test]
    async fn both_families_settle_on_the_first_domain_that_has_the_name() {
        let network = Network::loopback().unwrap();
        let dns = network.dns();
        let mut upstream = Upstream::at(&[dns.server().unwrap()], Duration::from_secs(60));
        let domains = ["a.test.", "b.test.", "c.test."].map(|it| it.parse().unwrap());
        (upstream.search.domains, upstream.search.ndots) = (domains.into(), 1);
        let (v4, v6) = (network.spare_ip(), std::net::Ipv6Addr::LOCALHOST.into());
        dns.set("redial-short.b.test", [v4]);
        dns.set("redial-short.c.test", [network.spare_ip(), v6]);
        let name = "redial-short".parse().unwrap();
        let found = async |family| Ok(upstream.search(&name, family).await?.addresses);
        assert_eq!(found(Family::V4).await, Ok(vec![v4]));
        assert_eq!(found(Family::V6).await, Ok(vec![]));

        dns.fail("redial-short.a.test", DnsFault::ServerFailure);
        assert_eq!(found(Family::V4).await, Err(LookupError::ServerFailure));
    }
}
