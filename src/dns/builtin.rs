//! The built-in resolver: the hosts file, then name servers through hickory.
//!
//! Hickory's own `lookup_ip` waits for both families, lets the search list beat the hosts file, and
//! moves on to another domain after a SERVFAIL. So it is only ever asked one exact question.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::{Query, ResponseCode};
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};
use hickory_resolver::{Hosts, TokioResolver};
use parking_lot::Mutex;

use super::search::SearchList;
use super::{Answer, Family, LookupError, Resolver};
use crate::BoxFuture;

/// How long a hosts entry, or the lack of records in one family, is believed.
const LOCAL_TTL: Duration = Duration::from_secs(30);

pub(super) struct Builtin {
    servers: Result<TokioResolver, LookupError>,
    search: SearchList,
    /// The hosts file, with the time of the change that it was read after.
    hosts: Mutex<(Option<SystemTime>, Arc<Hosts>)>,
}

impl Builtin {
    pub fn from_resolv_conf(timeout: Duration) -> Result<Self, LookupError> {
        let (config, options) = hickory_resolver::system_conf::read_system_conf()
            .map_err(|error| LookupError::Other(error.to_string()))?;
        let (domain, mut domains, servers) = config.into_parts();
        if domains.is_empty() {
            domains.extend(domain);
        }
        Ok(Self::new(
            servers,
            SearchList {
                domains,
                ndots: options.ndots,
            },
            timeout,
        ))
    }

    pub fn with_servers(addresses: &[SocketAddr], timeout: Duration) -> Self {
        let servers = addresses.iter().map(|address| {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            for connection in &mut server.connections {
                connection.port = address.port();
            }
            server
        });
        Self::new(servers.collect(), SearchList::default(), timeout)
    }

    fn new(servers: Vec<NameServerConfig>, search: SearchList, timeout: Duration) -> Self {
        let mut options = ResolverOpts::default();
        options.timeout = timeout;
        options.attempts = 0;
        options.cache_size = 0;
        options.use_hosts_file = ResolveHosts::Never;
        // All at once, so that dead servers cost nothing.
        options.num_concurrent_reqs = servers.len();
        let config = ResolverConfig::from_name_servers(servers);
        let servers = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            .with_options(options)
            .build()
            .map_err(explain);
        Self {
            servers,
            search,
            hosts: Mutex::new((None, read_hosts())),
        }
    }

    /// A name in the hosts file is never asked of DNS, not even for the family that it lacks there.
    fn in_hosts(&self, name: &Name, family: Family) -> Option<Answer> {
        let hosts = self.current_hosts();
        let find =
            |family| hosts.lookup_static_host(&Query::query(name.clone(), record_type(family)));
        match find(family) {
            Some(found) => Some(Answer::new(addresses(found.answers()), LOCAL_TTL)),
            None => find(family.other()).map(|_| Answer::new([], LOCAL_TTL)),
        }
    }

    fn current_hosts(&self) -> Arc<Hosts> {
        let changed = std::fs::metadata("/etc/hosts")
            .and_then(|file| file.modified())
            .ok();
        let mut hosts = self.hosts.lock();
        if hosts.0 != changed {
            *hosts = (changed, read_hosts());
        }
        Arc::clone(&hosts.1)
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
        match self
            .servers()?
            .lookup(name.clone(), record_type(family))
            .await
        {
            Ok(found) => {
                let ttl = found
                    .answers()
                    .iter()
                    .map(|record| record.ttl)
                    .min()
                    .unwrap_or(0);
                Ok(Answer::new(
                    addresses(found.answers()),
                    Duration::from_secs(ttl.into()),
                ))
            }
            Err(NetError::Dns(DnsError::NoRecordsFound(none)))
                if none.response_code == ResponseCode::NoError =>
            {
                Ok(Answer::new([], LOCAL_TTL))
            }
            Err(error) => Err(explain(error)),
        }
    }

    fn servers(&self) -> Result<&TokioResolver, LookupError> {
        self.servers.as_ref().map_err(Clone::clone)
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
                None => self.search(&name, family).await,
            }
        })
    }

    fn reverse(&self, address: IpAddr) -> BoxFuture<'_, Result<String, LookupError>> {
        Box::pin(async move {
            let found = self
                .servers()?
                .reverse_lookup(address)
                .await
                .map_err(explain)?;
            let name = found
                .answers()
                .iter()
                .find_map(|record| match &record.data {
                    RData::PTR(name) => Some(name.0.to_ascii()),
                    _ => None,
                });
            name.map(|name| name.trim_end_matches('.').to_owned())
                .ok_or(LookupError::NoSuchName)
        })
    }
}

fn read_hosts() -> Arc<Hosts> {
    Arc::new(Hosts::from_system().unwrap_or_default())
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

fn explain(error: NetError) -> LookupError {
    let code = match &error {
        NetError::Timeout => return LookupError::Timeout,
        NetError::Dns(DnsError::ResponseCode(code)) => Some(*code),
        NetError::Dns(DnsError::NoRecordsFound(none)) => Some(none.response_code),
        _ => None,
    };
    match code {
        Some(ResponseCode::NXDomain) => LookupError::NoSuchName,
        Some(ResponseCode::ServFail) => LookupError::ServerFailure,
        Some(ResponseCode::Refused) => LookupError::Refused,
        _ => LookupError::Other(error.to_string()),
    }
}
