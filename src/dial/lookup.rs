//! Turns a destination into candidates, as `client.dns.lookup` directs.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::{Destination, Dialer};
use crate::config::{DnsLookup, Endpoint};
use crate::diagnostics::{Cause, Origin, Peer};
use crate::dns::{Addresses, Family, Freshness, LookupError};

/// A near name server answers sooner, and may save dialling addresses that have gone.
const URGENT_LOOKUP: Duration = Duration::from_millis(10);

/// The lookups of a name. They run side by side, so none holds up another's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Question {
    /// The A records, or else the AAAA records. If this fails, the name has failed.
    Main,
    /// AAAA records to go between the A records.
    Extra,
    /// What the cache has, should the main answer be slow while a connection is in trouble.
    Known,
}

#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub peer: Peer,
    /// Its place among the addresses of its name.
    pub position: usize,
    /// Whether DNS has stopped listing it.
    pub lingering: bool,
    /// Whether DNS has just been asked, and lists it.
    pub is_listed: bool,
}

impl Candidate {
    pub fn listed(peer: Peer, position: usize) -> Self {
        Self {
            peer,
            position,
            lingering: false,
            is_listed: true,
        }
    }
}

impl Dialer {
    pub(super) fn questions(&self, destination: &Destination) -> &'static [Question] {
        let one_answer = self.config.client_dns_lookup == DnsLookup::FirstOnly
            || self.takes_canonical_names(destination);
        if one_answer {
            &[Question::Main]
        } else {
            &[Question::Main, Question::Extra]
        }
    }

    pub(super) async fn candidates(
        &self,
        destination: &Destination,
        question: Question,
        freshness: Freshness,
    ) -> Result<Vec<Candidate>, LookupError> {
        let name = self.routes.route(&destination.endpoint)?.resolved;
        let host = &name.host;
        if let Some(address) = scoped_literal(&name) {
            return Ok(vec![Candidate::listed(destination.at(address), 0)]);
        }
        if self.takes_canonical_names(destination) {
            return self.canonical_candidates(destination).await;
        }
        let answer = match question {
            Question::Main => self.dns.lookup_preferred(host, freshness).await?,
            Question::Extra => self.dns.lookup(host, Family::V6, freshness).await?,
            Question::Known => {
                sleep(URGENT_LOOKUP).await;
                self.dns.lookup_preferred(host, Freshness::Known).await?
            }
        };
        let (mut listed, mut lingering) = (answer.listed, answer.lingering);
        if self.config.client_dns_lookup == DnsLookup::FirstOnly {
            listed.truncate(1);
            lingering.truncate(1 - listed.len());
        }
        let candidate = |(index, &ip): (usize, &IpAddr)| Candidate {
            peer: destination.at(SocketAddr::new(ip, name.port)),
            position: 2 * index + usize::from(ip.is_ipv6()),
            lingering: index >= listed.len(),
            is_listed: index < listed.len() && question != Question::Known,
        };
        let all = listed.iter().chain(&lingering);
        Ok(all.enumerate().map(candidate).collect())
    }

    /// The other addresses of the peer's name, best first: of both families, or as many as arrive
    /// with the main answer. In an outage even those that DNS has dropped take their turn.
    pub async fn others(&self, peer: &Peer, is_outage: bool) -> Vec<Candidate> {
        let (destination, mut extra) = (&Destination::of(peer), Vec::new());
        let ask_extra = async {
            if self.questions(destination).contains(&Question::Extra) {
                let found = self.candidates(destination, Question::Extra, Freshness::Cached);
                extra = found.await.unwrap_or_default();
            }
            std::future::pending().await
        };
        let main = tokio::select! {
            biased;
            never = ask_extra => never,
            main = self.candidates(destination, Question::Main, Freshness::Fresh) => main,
        };
        let mut all = main.unwrap_or_default();
        if all.iter().all(|candidate| candidate.peer.address.is_ipv4()) {
            all.append(&mut extra);
        }
        all.retain(|other| other.peer.address != peer.address);
        let (health, now) = (self.health.lock(), Instant::now());
        all.sort_by_cached_key(|it| {
            let rank = health.rank(&it.peer, now);
            (it.lingering && !is_outage, rank, it.lingering, it.position)
        });
        all
    }

    /// Whether DNS answers for the peer's name, and has left its address out for good.
    pub async fn is_withdrawn(&self, peer: &Peer) -> bool {
        let answer = self.look_up_again(peer, Freshness::Cached).await;
        matches!(answer, Some(Ok(addresses)) if !addresses.contains(peer.address.ip()))
    }

    /// Whether the latest answer for the peer's name leaves its address out.
    pub(super) async fn is_unlisted(&self, peer: &Peer) -> bool {
        match self.look_up_again(peer, Freshness::Fresh).await {
            Some(Ok(addresses)) => !addresses.listed.contains(&peer.address.ip()),
            Some(Err(error)) => error == LookupError::NoSuchName,
            None => false,
        }
    }

    /// `None` if the address did not come from a lookup of the peer's name.
    async fn look_up_again(
        &self,
        peer: &Peer,
        freshness: Freshness,
    ) -> Option<Result<Addresses, LookupError>> {
        let name = self.routes.route(&peer.endpoint).ok()?.resolved;
        if self.takes_canonical_names(&Destination::of(peer)) || scoped_literal(&name).is_some() {
            return None;
        }
        let family = Family::of(peer.address.ip());
        Some(self.dns.lookup(&name.host, family, freshness).await)
    }

    /// Names what was looked up, if that was not `endpoint` itself.
    pub(super) fn lookup_failure(&self, endpoint: &Endpoint, error: LookupError) -> Cause {
        match self.routes.route(endpoint) {
            Ok(route)
                if route.resolved != *endpoint && !matches!(error, LookupError::Shortage(_)) =>
            {
                Cause::RouteLookup {
                    setting: route.setting(),
                    name: route.resolved,
                    error,
                }
            }
            _ => Cause::Lookup(error),
        }
    }

    /// The reverse name of a proxy or a forwarded port would say nothing of the broker.
    pub(super) fn takes_canonical_names(&self, destination: &Destination) -> bool {
        let endpoint = &destination.endpoint;
        self.config.client_dns_lookup == DnsLookup::ResolveCanonicalBootstrapServersOnly
            && destination.origin == Origin::Bootstrap
            && (self.routes.route(endpoint)).is_ok_and(|route| route.resolved == *endpoint)
    }

    /// A bootstrap address under its reverse name.
    pub(super) async fn canonical_peer(&self, address: SocketAddr) -> Peer {
        let name = self.dns.canonical_name(address.ip()).await;
        Destination::new(&Endpoint::new(name, address.port()), Origin::Bootstrap).at(address)
    }

    async fn canonical_candidates(
        &self,
        destination: &Destination,
    ) -> Result<Vec<Candidate>, LookupError> {
        let Endpoint { host, port } = &destination.endpoint;
        let addresses = self.dns.lookup_all(host).await?;
        let name = |(position, ip)| async move {
            Candidate::listed(self.canonical_peer((ip, *port).into()).await, position)
        };
        Ok(join_all(addresses.into_iter().enumerate().map(name)).await)
    }
}

/// An IPv6 address with a zone, such as `fe80::1%eth0`.
fn scoped_literal(endpoint: &Endpoint) -> Option<SocketAddr> {
    let (address, _zone) = endpoint.host.split_once('%')?;
    address.parse::<std::net::Ipv6Addr>().ok()?;
    // On a numeric host this only maps the interface's name to its index.
    let mapped = (endpoint.host.as_str(), endpoint.port).to_socket_addrs();
    mapped.ok()?.next()
}
