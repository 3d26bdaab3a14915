//! The built-in resolver: the hosts file, then name servers through hickory.
//!
//! Hickory's own `lookup_ip` waits for both families, and lets the search list beat the hosts file.
//! So it is only ever asked one exact question.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hickory_resolver::Hosts;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::Name;

use super::upstream::{LOCAL_TTL, Upstream, addresses, record_type};
use super::watched::Watched;
use super::{Answer, Family, LookupError, Resolver};
use crate::BoxFuture;

pub(super) struct Builtin {
    upstream: Watched<Upstream>,
    hosts: Watched<Hosts>,
    timeout: Duration,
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
        let hosts = read_hosts(&hosts_path()).unwrap_or_default();
        Self {
            upstream,
            hosts: Watched::new(hosts_path(), hosts),
            timeout,
        }
    }

    /// A name in the hosts file is never asked of DNS, not even for the family that it lacks there.
    fn in_hosts(&self, name: &Name, family: Family) -> Option<Answer> {
        let hosts = self.hosts.current(|| read_hosts(&hosts_path()));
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
        Box::pin(async move { self.upstream().reverse(address).await })
    }
}

fn hosts_path() -> PathBuf {
    match std::env::var_os("SystemRoot").filter(|_| cfg!(windows)) {
        Some(root) => Path::new(&root).join(r"System32\drivers\etc\hosts"),
        None => "/etc/hosts".into(),
    }
}

/// Hickory's own reader gives up on the file at a byte that is not UTF-8.
fn read_hosts(path: &Path) -> Option<Hosts> {
    let (bytes, mut hosts) = (std::fs::read(path).ok()?, Hosts::default());
    let text = String::from_utf8_lossy(&bytes);
    hosts.read_hosts_conf(text.as_bytes()).ok()?;
    Some(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_that_is_not_utf_8_spoils_no_other_line_of_the_hosts_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"# Ren\xe9\n127.0.0.9 app_kafka_1 # caf\xe9\n").unwrap();
        let hosts = read_hosts(file.path()).unwrap();
        let name = Name::from_str_relaxed("app_kafka_1").unwrap();
        let found = hosts.lookup_static_host(&Query::query(name, record_type(Family::V4)));
        let found = Vec::from_iter(addresses(found.as_ref().unwrap().answers()));
        assert_eq!(found, [IpAddr::from([127, 0, 0, 9])]);
    }
}
