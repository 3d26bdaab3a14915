//! The client's DNS cache, where concurrent lookups of a name share one query.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::entry::{Addresses, Entry, Freshness};
use super::{Answer, Family, LookupError, Resolver};
use crate::panics::{catch, catch_async};
use crate::tasks::{Tasks, sleep_until_some};
use crate::{Config, Printable};

/// How long a failed or answered A query waits for its AAAA twin.
const SECOND_FAMILY_GRACE: Duration = Duration::from_secs(1);

/// Hears each answer or failure that differs from the one before.
pub(crate) type Listener = Box<dyn Fn(&str, Family, Result<&[IpAddr], &LookupError>) + Send + Sync>;

pub(crate) struct DnsCache {
    resolver: Arc<dyn Resolver>,
    config: Arc<Config>,
    tasks: Tasks,
    on_change: Listener,
    names: Mutex<BTreeMap<(String, Family), Name>>,
}

struct Name {
    entry: Entry,
    /// Cancelled when the query under way ends.
    query: Option<CancellationToken>,
}

impl DnsCache {
    pub fn new(
        resolver: Arc<dyn Resolver>,
        config: Arc<Config>,
        tasks: Tasks,
        on_change: Listener,
    ) -> Self {
        Self {
            resolver,
            config,
            tasks,
            on_change,
            names: Mutex::default(),
        }
    }

    /// The addresses of `host` in one family. Cancel-safe: the query goes on, and fills the cache.
    pub async fn lookup(
        self: &Arc<Self>,
        host: &str,
        family: Family,
        freshness: Freshness,
    ) -> Result<Addresses, LookupError> {
        if let Ok(literal) = host.parse() {
            let listed = Vec::from_iter((Family::of(literal) == family).then_some(literal));
            return Ok(Addresses {
                listed,
                lingering: Vec::new(),
            });
        }
        let key = (host.to_owned(), family);
        if let Some((query, wait_limit)) = self.query_to_wait_for(&key, freshness) {
            tokio::select! {
                biased;
                () = query.cancelled() => {}
                () = sleep_until_some(wait_limit) => {}
            }
        }
        let names = self.names.lock();
        names.get(&key).map_or(Err(LookupError::Timeout), |name| {
            name.entry.read(Instant::now())
        })
    }

    /// The IPv4 addresses of `host`, or else its IPv6 ones. Never empty.
    pub async fn lookup_preferred(
        self: &Arc<Self>,
        host: &str,
        freshness: Freshness,
    ) -> Result<Addresses, LookupError> {
        let v6 = self.lookup(host, Family::V6, freshness);
        let found = match self.lookup(host, Family::V4, freshness).await {
            Ok(v4) if v4.listed.is_empty() => {
                v6.await.map(|v6| if v6.is_empty() { v4 } else { v6 })?
            }
            Ok(v4) => v4,
            Err(error) => match timeout(SECOND_FAMILY_GRACE, v6).await {
                Ok(Ok(v6)) if !v6.is_empty() => v6,
                _ => return Err(error),
            },
        };
        if found.is_empty() {
            Err(LookupError::NoAddresses)
        } else {
            Ok(found)
        }
    }

    /// Every address that DNS lists for `host` now, IPv4 first.
    pub async fn lookup_all(self: &Arc<Self>, host: &str) -> Result<Vec<IpAddr>, LookupError> {
        let (preferred, v6) = tokio::join!(
            biased;
            self.lookup_preferred(host, Freshness::Fresh),
            timeout(SECOND_FAMILY_GRACE, self.lookup(host, Family::V6, Freshness::Fresh)),
        );
        let mut all = preferred?.listed;
        if let (Ok(Ok(v6)), true) = (v6, all.iter().all(IpAddr::is_ipv4)) {
            all.extend(v6.listed);
        }
        if all.is_empty() {
            return Err(LookupError::NoAddresses);
        }
        Ok(all)
    }

    /// The name of `address`, or its text if it has none.
    pub async fn canonical_name(&self, address: IpAddr) -> String {
        let name = self.ask(|| self.resolver.reverse(address)).await;
        name.unwrap_or_else(|_| address.to_string())
    }

    async fn ask<T, F: Future<Output = Result<T, LookupError>>>(
        &self,
        question: impl FnOnce() -> F,
    ) -> Result<T, LookupError> {
        let asking = catch_async("the resolver", question);
        match timeout(self.config.dns_timeout, asking).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(panic)) => Err(LookupError::Other(panic.to_string())),
            Err(_) => Err(LookupError::Timeout),
        }
    }

    fn query_to_wait_for(
        self: &Arc<Self>,
        key: &(String, Family),
        freshness: Freshness,
    ) -> Option<(CancellationToken, Option<Instant>)> {
        let now = Instant::now();
        let mut names = self.names.lock();
        if !names.contains_key(key) && names.len().is_power_of_two() {
            names.retain(|_, name| name.query.is_some() || !name.entry.is_spent(now));
        }
        let name = names.entry(key.clone()).or_insert_with(|| Name {
            entry: Entry::new(self.config.dns_stale_max),
            query: None,
        });
        if name.entry.satisfies(now, freshness) {
            return None;
        }
        if name.query.is_none() && name.entry.needs_query(now, freshness) {
            name.entry.query_started(now);
            name.query = Some(self.spawn_query(key.clone()));
        }
        Some((name.query.clone()?, name.entry.wait_limit(now)))
    }

    fn spawn_query(self: &Arc<Self>, key: (String, Family)) -> CancellationToken {
        let ended = CancellationToken::new();
        let (dns, on_end) = (Arc::clone(self), ended.clone().drop_guard());
        let span = tracing::debug_span!("lookup", host = %Printable(&key.0), family = ?key.1);
        let query = async move {
            let result = dns.query(&key.0, key.1).await;
            dns.record(&key, result);
            drop(on_end);
        };
        self.tasks.spawn(query.instrument(span));
        ended
    }

    async fn query(&self, host: &str, family: Family) -> Result<Answer, LookupError> {
        let mut answer = self.ask(|| self.resolver.lookup(host, family)).await?;
        let mut seen = BTreeSet::new();
        answer.addresses.retain(|&address| seen.insert(address));
        let (count, limit) = (answer.addresses.len(), self.config.dns_max_addresses);
        if count > limit {
            return Err(LookupError::TooManyAddresses { count, limit });
        }
        Ok(answer)
    }

    fn record(&self, key: &(String, Family), result: Result<Answer, LookupError>) {
        let outcome = if result.is_ok() { "answered" } else { "failed" };
        let _ = catch("the metrics recorder", || {
            metrics::counter!("redial_dns_queries_total", "outcome" => outcome).increment(1);
        });
        let changed = self.names.lock().get_mut(key).is_some_and(|name| {
            name.query = None;
            name.entry.record(
                Instant::now(),
                result.clone(),
                self.config.dns_max_addresses,
            )
        });
        if changed {
            (self.on_change)(
                &key.0,
                key.1,
                result.as_ref().map(|answer| &answer.addresses[..]),
            );
        }
    }
}
