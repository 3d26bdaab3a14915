//! A DNS zone that a test changes while it runs.

mod server;
mod zone;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::BoxFuture;
use crate::dns::{Answer, Family, LookupError, Resolver};
use zone::{Entry, Zone};

/// How a query goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DnsFault {
    /// NXDOMAIN.
    NoSuchName,
    /// SERVFAIL.
    ServerFailure,
    /// REFUSED.
    Refused,
    /// No answer at all.
    Silence,
    /// The right answer, this much later.
    Delay(Duration),
    /// FORMERR for a query that uses EDNS, as from an old server. Only on loopback.
    NoEdns,
    /// The right answer, and this address under another name, as from WSL2. Only on loopback.
    StrayAddress(IpAddr),
}

/// The names of a [`Network`](super::Network), and an in-memory [`Resolver`] for them.
///
/// Case and a final dot make no difference to a name. Choose names under `.test`: resolvers answer
/// for `.localhost` and `.invalid` themselves.
#[derive(Clone, Debug, Default)]
pub struct Dns {
    zone: Arc<Mutex<Zone>>,
    server: Option<SocketAddr>,
}

impl Dns {
    /// Where the zone is served over UDP and TCP, for `dns.servers`. `None` in memory.
    pub fn server(&self) -> Option<SocketAddr> {
        self.server
    }

    /// Replaces the A and AAAA records of `name`. Answers keep this order.
    pub fn set(&self, name: &str, addresses: impl IntoIterator<Item = IpAddr>) {
        let entry = Entry::Addresses(addresses.into_iter().collect());
        self.zone.lock().name(name).entry = Some(entry);
    }

    /// Makes `name` a CNAME for `target`.
    pub fn alias(&self, name: &str, target: &str) {
        self.zone.lock().name(name).entry = Some(Entry::Alias(zone::canonical(target)));
    }

    /// Deletes the records of `name`, so that it gives NXDOMAIN.
    pub fn remove(&self, name: &str) {
        self.zone.lock().name(name).entry = None;
    }

    /// Sets the PTR record of `address`.
    pub fn set_reverse(&self, address: IpAddr, name: &str) {
        self.zone
            .lock()
            .reverse
            .insert(address, zone::canonical(name));
    }

    /// Sets the time to live of `name`, which starts at 30 s. Packets carry whole seconds.
    pub fn set_ttl(&self, name: &str, ttl: Duration) {
        self.zone.lock().name(name).ttl = Some(ttl);
    }

    /// Makes each answer for `name` hold the next `count` of its addresses, going round.
    pub fn rotate(&self, name: &str, count: usize) {
        self.zone.lock().name(name).rotation = Some(count);
    }

    /// Makes queries for `name` go wrong.
    pub fn fail(&self, name: &str, fault: DnsFault) {
        self.zone.lock().name(name).faults = [Some(fault); 2];
    }

    /// Makes queries for `name` go wrong in one family only.
    pub fn fail_family(&self, name: &str, family: Family, fault: DnsFault) {
        self.zone.lock().name(name).faults[family as usize] = Some(fault);
    }

    /// Makes every query go wrong.
    pub fn fail_all(&self, fault: DnsFault) {
        self.zone.lock().fault = Some(fault);
    }

    /// Ends every fault.
    pub fn heal(&self) {
        self.zone.lock().heal();
    }

    /// How many queries for `name` have come in `family`. On loopback, resent packets count.
    pub fn queries(&self, name: &str, family: Family) -> usize {
        self.zone.lock().name(name).queries[family as usize]
    }

    /// How many queries of any kind have come.
    pub fn total_queries(&self) -> usize {
        self.zone.lock().queries
    }

    /// The addresses of `name`, without a query.
    pub(super) fn addresses(&self, name: &str) -> Vec<IpAddr> {
        self.zone.lock().addresses(name)
    }

    async fn ask(&self, name: &str, family: Family) -> Result<zone::Found, LookupError> {
        let (fault, found) = self.zone.lock().query(name, family);
        suffer(fault).await?;
        found
    }
}

/// Plays out `fault`. Silence is [`LookupError::Timeout`], at once.
async fn suffer(fault: Option<DnsFault>) -> Result<(), LookupError> {
    match fault {
        None | Some(DnsFault::NoEdns | DnsFault::StrayAddress(_)) => Ok(()),
        Some(DnsFault::NoSuchName) => Err(LookupError::NoSuchName),
        Some(DnsFault::ServerFailure) => Err(LookupError::ServerFailure),
        Some(DnsFault::Refused) => Err(LookupError::Refused),
        Some(DnsFault::Silence) => Err(LookupError::Timeout),
        Some(DnsFault::Delay(delay)) => {
            tokio::time::sleep(delay).await;
            Ok(())
        }
    }
}

/// Turns silence into a lookup that never ends, for the deadline is the client's job.
async fn unless_silent<T>(result: Result<T, LookupError>) -> Result<T, LookupError> {
    match result {
        Err(LookupError::Timeout) => std::future::pending().await,
        result => result,
    }
}

impl Resolver for Dns {
    fn lookup<'a>(
        &'a self,
        host: &'a str,
        family: Family,
    ) -> BoxFuture<'a, Result<Answer, LookupError>> {
        Box::pin(async move {
            let found = unless_silent(self.ask(host, family).await).await?;
            Ok(Answer::new(found.addresses, found.ttl))
        })
    }

    fn reverse(&self, address: IpAddr) -> BoxFuture<'_, Result<String, LookupError>> {
        Box::pin(async move {
            let (fault, name) = self.zone.lock().query_reverse(address);
            unless_silent(suffer(fault).await).await?;
            name
        })
    }
}
