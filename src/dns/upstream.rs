//! Finds a name through the search list and the name servers.
//!
//! The search goes on past the failures that glibc's does, so that a name which other programs find
//! is found here too. What it then finds could be another host, and so counts only as a fallback.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hickory_resolver::config::NameServerConfig;
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};
use tokio::time::{sleep, timeout};

use super::search::SearchList;
use super::servers::Servers;
use super::{Answer, Family, LookupError};

/// How long a hosts entry, or the lack of records in one family, is believed.
pub(super) const LOCAL_TTL: Duration = Duration::from_secs(30);
/// How long the bare name may go unanswered, in each family, before the domains are tried too.
const BARE_NAME_WAIT: Duration = Duration::from_secs(1);

/// Whom to ask, and under which names.
pub(super) struct Upstream {
    servers: Servers,
    search: SearchList,
    timeout: Duration,
}

impl Upstream {
    pub fn from_resolv_conf(timeout: Duration) -> Result<Self, LookupError> {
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
            timeout,
        })
    }

    pub fn at(addresses: &[SocketAddr], timeout: Duration) -> Self {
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
            timeout,
        }
    }

    pub async fn search(&self, name: &Name, family: Family) -> Result<Answer, LookupError> {
        let names = self.search.expand(name);
        let starts_bare = names.len() > 1 && names[0].iter().eq(name.iter());
        tokio::select! {
            biased;
            outcome = self.try_in_order(&names, starts_bare, family) => outcome,
            Some(answer) = self.overtake_bare(&names, family), if starts_bare => Ok(answer),
        }
    }

    pub async fn reverse(&self, address: IpAddr) -> Result<String, LookupError> {
        let reply = self.servers.ask(&address.into(), RecordType::PTR).await?;
        let name = reply.records.iter().find_map(|record| match &record.data {
            RData::PTR(name) => Some(name.0.to_ascii()),
            _ => None,
        });
        name.map(|name| name.trim_end_matches('.').to_owned())
            .ok_or(LookupError::NoSuchName)
    }

    async fn try_in_order(
        &self,
        names: &[Name],
        starts_bare: bool,
        family: Family,
    ) -> Result<Answer, LookupError> {
        use LookupError::{DeniedByFallback, NoSuchName, ServerFailure};
        let (mut outcome, mut failure) = (Err(NoSuchName), None);
        for (index, name) in names.iter().enumerate() {
            let mut note = |error: &LookupError| {
                if *error != NoSuchName {
                    failure.get_or_insert(error.clone());
                }
                let goes_on = matches!(error, NoSuchName | DeniedByFallback | ServerFailure)
                    || (starts_bare && index == 0);
                goes_on.then_some(()).ok_or(error.clone())
            };
            let reply = self.ask(name, family).await;
            reply.as_ref().err().map_or(Ok(()), &mut note)?;
            let is_settled = match &reply {
                Ok(answer) if !answer.addresses.is_empty() => true,
                Err(NoSuchName | DeniedByFallback) => false,
                _ if names.len() == 1 => true,
                // Both families must settle on the same name.
                _ => match self.ask(name, family.other()).await {
                    Ok(other) => !other.addresses.is_empty(),
                    Err(error) => note(&error).map(|()| false)?,
                },
            };
            if is_settled {
                return reply.map(|answer| answer.fallback_if(failure.is_some()));
            }
            outcome = reply.or(outcome);
        }
        failure.map_or(outcome, Err)
    }

    /// A bare name that gets no answer would use up the whole lookup's time.
    async fn overtake_bare(&self, names: &[Name], family: Family) -> Option<Answer> {
        let (bare, rest) = names.split_first()?;
        let wait_limit = BARE_NAME_WAIT.min(self.timeout / 4);
        sleep(wait_limit).await;
        let other = timeout(wait_limit, self.ask(bare, family.other())).await;
        if matches!(other, Ok(Ok(other)) if !other.addresses.is_empty()) {
            return None;
        }
        let answer = self.try_in_order(rest, false, family).await.ok()?;
        (!answer.addresses.is_empty()).then(|| answer.fallback_if(true))
    }

    async fn ask(&self, name: &Name, family: Family) -> Result<Answer, LookupError> {
        let reply = self.servers.ask(name, record_type(family)).await?;
        let shortest = reply.records.iter().map(|record| record.ttl).min();
        let ttl = shortest.map_or(LOCAL_TTL, |ttl| Duration::from_secs(ttl.into()));
        Ok(Answer::new(addresses(&reply.records), ttl).fallback_if(reply.is_fallback))
    }
}

pub(super) fn record_type(family: Family) -> RecordType {
    match family {
        Family::V4 => RecordType::A,
        Family::V6 => RecordType::AAAA,
    }
}

pub(super) fn addresses(records: &[Record]) -> impl Iterator<Item = IpAddr> {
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

        dns.fail_family("redial-short.b.test", Family::V6, DnsFault::ServerFailure);
        assert_eq!(found(Family::V6).await, Err(LookupError::ServerFailure));
    }

    #[tokio::test]
    async fn the_search_goes_on_after_servfail_and_after_any_failure_of_the_bare_name() {
        use DnsFault::{Refused, ServerFailure, Silence};
        let network = Network::loopback().unwrap();
        let (dns, ip) = (network.dns(), network.spare_ip());
        let mut upstream = Upstream::at(&[dns.server().unwrap()], Duration::from_secs(60));
        let domains = ["a.test.", "b.test."].map(|it| it.parse().unwrap());
        (upstream.search.domains, upstream.search.ndots) = (domains.into(), 0);
        dns.set("short.b.test", [ip]);
        let name = "short".parse().unwrap();
        let despite = async |failing, fault| {
            dns.heal();
            dns.fail(failing, fault);
            let found = timeout(Duration::from_secs(30), upstream.search(&name, Family::V4));
            let answer = found.await.unwrap()?;
            assert!(answer.is_fallback);
            Ok(answer.addresses)
        };
        for fault in [ServerFailure, Refused, Silence] {
            assert_eq!(despite("short", fault).await, Ok(vec![ip]), "{fault:?}");
        }
        assert_eq!(despite("short.a.test", ServerFailure).await, Ok(vec![ip]));
        let refused = Err(LookupError::Refused);
        assert_eq!(despite("short.a.test", Refused).await, refused);

        // NXDOMAIN would end the last good answer.
        dns.remove("short.b.test");
        let failed = Err(LookupError::ServerFailure);
        assert_eq!(despite("short.a.test", ServerFailure).await, failed);
    }
}
