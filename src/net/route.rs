//! From a name to a socket, by way of the address map and the proxy.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::tunnel::{self, ProxyError, ProxyErrorKind};
use super::{Connector, Socket};
use crate::config::{Config, Endpoint, ProxyUrl};
use crate::dns::{DnsCache, Family, Freshness, LookupError};
use crate::panics::catch;

/// The stagger of a race here when `dial.stagger.ms` is off.
const FALLBACK_STAGGER: Duration = Duration::from_millis(100);
/// How long the AAAA records are waited for.
const SECOND_FAMILY_WAIT: Duration = Duration::from_secs(1);
/// The most sockets that a race here has open.
const MAX_RUNNING: usize = 16;

pub(crate) type AddressHook = Arc<dyn Fn(&Endpoint) -> Option<Endpoint> + Send + Sync>;

/// How a client reaches a broker or a bootstrap server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// What it connects to: the name itself, or what that is mapped to.
    pub target: Endpoint,
    /// What it resolves: the target, or a proxy that is given the target's name.
    pub resolved: Endpoint,
}

impl Route {
    /// The setting behind `resolved`, given that it is not the broker's own name.
    pub(crate) fn setting(&self) -> &'static str {
        if self.resolved == self.target {
            "broker.address.map"
        } else {
            "proxy.url"
        }
    }
}

/// Opens every socket of a client.
pub(crate) struct Routes {
    config: Arc<Config>,
    dns: Arc<DnsCache>,
    connector: Arc<dyn Connector>,
    hook: Option<AddressHook>,
    /// The address of a `socks5` proxy that worked last.
    proxy_ip: Mutex<Option<IpAddr>>,
}

impl Routes {
    pub fn new(
        config: Arc<Config>,
        dns: Arc<DnsCache>,
        connector: Arc<dyn Connector>,
        hook: Option<AddressHook>,
    ) -> Self {
        Self {
            config,
            dns,
            connector,
            hook,
            proxy_ip: Mutex::default(),
        }
    }

    /// Fails only if the program's hook panics.
    pub fn route(&self, endpoint: &Endpoint) -> Result<Route, LookupError> {
        let hooked = catch("the address map", || self.hook.as_ref()?(endpoint))
            .map_err(|panic| LookupError::Other(panic.to_string()))?;
        let mapped = hooked.or_else(|| self.config.broker_address_map.get(endpoint));
        let target = mapped.unwrap_or_else(|| endpoint.clone());
        let resolved = resolved(self.config.proxy_url.as_ref(), &target).clone();
        Ok(Route { target, resolved })
    }

    /// Connects to a route's target, given an address of the name that the route resolves.
    pub async fn open(&self, target: &Endpoint, at: SocketAddr) -> io::Result<Box<dyn Socket>> {
        self.open_with(self.config.proxy_url.as_ref(), target, at)
            .await
    }

    /// Races the addresses of a web service, each as far as the end of `finish`.
    #[cfg(feature = "oauth")]
    pub async fn reach<T, F: Future<Output = io::Result<T>>>(
        &self,
        service: &Endpoint,
        use_proxy: bool,
        finish: impl Fn(Box<dyn Socket>) -> F,
    ) -> io::Result<T> {
        let (proxy, finish) = (
            self.config.proxy_url.as_ref().filter(|_| use_proxy),
            &finish,
        );
        let attempt = |at| async move { finish(self.open_with(proxy, service, at).await?).await };
        let name = resolved(proxy, service);
        let won = self.race(name, None, attempt).await;
        match proxy {
            Some(proxy) if name != service => won.map_err(|error| unresolved_proxy(proxy, error)),
            _ => won,
        }
    }

    async fn open_with(
        &self,
        proxy: Option<&ProxyUrl>,
        target: &Endpoint,
        at: SocketAddr,
    ) -> io::Result<Box<dyn Socket>> {
        match proxy {
            None => self.connector.connect_named(target, at).await,
            Some(proxy) if proxy.resolves_names() => self.tunnel(proxy, at, target).await,
            // The caller races the target's addresses, which leaves the proxy's to race here.
            Some(proxy) => {
                let (target, first) = (&Endpoint::from(at), *self.proxy_ip.lock());
                let attempt = |at: SocketAddr| async move {
                    let socket = self.tunnel(proxy, at, target).await?;
                    *self.proxy_ip.lock() = Some(at.ip());
                    Ok(socket)
                };
                let won = self.race(&proxy.endpoint, first, attempt).await;
                won.map_err(|error| unresolved_proxy(proxy, error))
            }
        }
    }

    async fn tunnel(
        &self,
        proxy: &ProxyUrl,
        at: SocketAddr,
        target: &Endpoint,
    ) -> io::Result<Box<dyn Socket>> {
        let connected = self.connector.connect_named(&proxy.endpoint, at).await;
        let mut socket = connected.map_err(|error| ProxyError::unavailable(proxy, error))?;
        tunnel::open(&mut socket, proxy, target).await?;
        Ok(socket)
    }

    /// Tries the addresses of `name` a stagger apart, beginning with `first` if that is among them.
    async fn race<T, F: Future<Output = io::Result<T>>>(
        &self,
        name: &Endpoint,
        first: Option<IpAddr>,
        attempt: impl Fn(SocketAddr) -> F,
    ) -> io::Result<T> {
        let found = self
            .dns
            .lookup_preferred(&name.host, Freshness::Cached)
            .await;
        let mut listed = found.map_err(io::Error::other)?.listed;
        // Those before it were passed over last time, so they go last.
        let start = listed.iter().position(|ip| Some(*ip) == first);
        listed.rotate_left(start.unwrap_or(0));
        let mut awaits_v6 = listed.iter().all(IpAddr::is_ipv4);
        let v6 = self.dns.lookup(&name.host, Family::V6, Freshness::Cached);
        let mut v6 = pin!(timeout(SECOND_FAMILY_WAIT, v6).map(|it| it.ok()?.ok()));
        let (mut waiting, mut running) = (VecDeque::from(listed), FuturesUnordered::new());
        let (mut next_start, mut failure) = (None, None);
        loop {
            let may_start = running.len() < MAX_RUNNING && !waiting.is_empty();
            if may_start && next_start.is_none() {
                running.extend(
                    waiting
                        .pop_front()
                        .map(|ip| attempt((ip, name.port).into())),
                );
                let stagger = self.config.dial_stagger.unwrap_or(FALLBACK_STAGGER);
                next_start = Some(Instant::now() + stagger);
                continue;
            }
            tokio::select! {
                biased;
                Some(result) = running.next() => match result {
                    Ok(won) => return Ok(won),
                    // Moving on after a wrong password would try it on every address in turn.
                    Err(error) if ProxyError::kind_of(&error) == Some(ProxyErrorKind::Login) => return Err(error),
                    Err(error) => (next_start, failure) = (None, Some(more_telling(failure, error))),
                },
                found = &mut v6, if awaits_v6 => {
                    awaits_v6 = false;
                    waiting.extend(found.unwrap_or_default().listed);
                }
                () = sleep_until(next_start.unwrap_or_else(Instant::now)), if may_start => next_start = None,
                else => return Err(failure.unwrap_or_else(|| io::Error::other(LookupError::NoAddresses))),
            }
        }
    }
}

fn resolved<'a>(proxy: Option<&'a ProxyUrl>, target: &'a Endpoint) -> &'a Endpoint {
    proxy
        .filter(|it| it.resolves_names())
        .map_or(target, |it| &it.endpoint)
}

/// Says whose name it was, if a race over the proxy's addresses had none.
fn unresolved_proxy(proxy: &ProxyUrl, error: io::Error) -> io::Error {
    match error.get_ref() {
        Some(inner) if inner.is::<LookupError>() => ProxyError::unavailable(proxy, error),
        _ => error,
    }
}

/// An address that answered says more than one that could not be reached.
fn more_telling(earlier: Option<io::Error>, later: io::Error) -> io::Error {
    let answered = |error: &io::Error| {
        error.get_ref().is_some() && ProxyError::kind_of(error) != Some(ProxyErrorKind::Unavailable)
    };
    (earlier.filter(|earlier| answered(earlier) || !answered(&later))).unwrap_or(later)
}
