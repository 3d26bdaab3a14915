//! Makes a client from settings, and from the parts that settings can't hold.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Client;
use crate::cluster::pool::{Pool, Registry};
use crate::config::{Config, Endpoint};
use crate::diagnostics::{Event, Observer, Problem, Result};
use crate::dial::{Dialer, Identity};
use crate::dns::{self, DnsCache, Resolver};
use crate::net::{AddressHook, Connector, Guarded, Routes, TcpConnector};
use crate::security::{Overrides, Security, TokenProvider};
use crate::tasks::Tasks;

/// Makes a [`Client`] with a resolver, a connector or credentials of your own.
#[must_use]
pub struct ClientBuilder {
    config: Config,
    resolver: Option<Arc<dyn Resolver>>,
    connector: Option<Arc<dyn Connector>>,
    address_map: Option<AddressHook>,
    security: Overrides,
    seed: Option<u64>,
}

impl ClientBuilder {
    pub(super) fn new(config: Config) -> Self {
        Self {
            config,
            resolver: None,
            connector: None,
            address_map: None,
            security: Overrides::default(),
            seed: None,
        }
    }

    /// Looks names up with this, in place of DNS.
    pub fn resolver(mut self, resolver: impl Resolver) -> Self {
        self.resolver = Some(Arc::new(resolver));
        self
    }

    /// Opens sockets with this, in place of [`TcpConnector`].
    pub fn connector(mut self, connector: impl Connector) -> Self {
        self.connector = Some(Arc::new(Guarded(connector)));
        self
    }

    /// Asks `map` where to dial in place of a broker's or a bootstrap server's name.
    ///
    /// For `None`, `broker.address.map` decides. TLS and logins still use the name that was
    /// mapped. It is called at every dial, so it should answer at once.
    pub fn address_map(
        mut self,
        map: impl Fn(&Endpoint) -> Option<Endpoint> + Send + Sync + 'static,
    ) -> Self {
        self.address_map = Some(Arc::new(map));
        self
    }

    /// Fixes the client's jitter and other random choices, so that a test replays exactly.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Takes OAUTHBEARER tokens from this.
    pub fn token_provider(mut self, provider: impl TokenProvider) -> Self {
        self.security.tokens = Some(Arc::new(provider));
        self
    }

    /// Uses this for TLS, in place of every `ssl.` setting.
    #[cfg(feature = "tls")]
    pub fn tls_config(mut self, config: Arc<rustls::ClientConfig>) -> Self {
        self.security.tls = Some(config);
        self
    }

    /// Uses this cryptography for TLS, with the `ssl.` settings.
    #[cfg(feature = "tls")]
    pub fn crypto_provider(mut self, provider: Arc<rustls::crypto::CryptoProvider>) -> Self {
        self.security.crypto = Some(provider);
        self
    }

    /// Makes a client that connects on first use, as [`Client::new`] does.
    pub fn build(self) -> Result<Client> {
        self.config.validate()?;
        for warning in self.config.warnings() {
            tracing::warn!(target: "redial::config", "{warning}");
        }
        let tasks = Tasks::default();
        let (config, observer) = (Arc::new(self.config), Arc::<Observer>::default());
        let own = self.resolver.map(|own| (own, None));
        let (resolver, dns_advice) = own.unwrap_or_else(|| dns::configured(&config));
        let listener = report_answers(&observer);
        let cache = DnsCache::new(resolver, Arc::clone(&config), tasks.clone(), listener);
        let (seed, tcp) = (self.seed, || Arc::new(TcpConnector::new(&config)) as _);
        let (dns, connector) = (Arc::new(cache), self.connector.unwrap_or_else(tcp));
        let routes = Routes::new(config.clone(), dns.clone(), connector, self.address_map);
        let routes = Arc::new(routes);
        let security = Security::new(&config, self.security, &routes, &tasks);
        let dialer = Dialer {
            dns,
            dns_advice,
            routes,
            security: security.map_err(Problem::Security)?,
            observer,
            health: Mutex::default(),
            identity: Mutex::new(Identity::new(&config)),
            random: Mutex::new(seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed)),
            config,
        };
        let registry = Arc::new(Registry::new(dialer));
        Ok(Client::own(Pool::new(registry, tasks), None))
    }

    /// Makes a client and connects it, as [`Client::connect`] does.
    pub async fn connect(self) -> Result<Client> {
        let client = self.build()?;
        client.bootstrap().await?;
        Ok(client)
    }
}

fn report_answers(observer: &Arc<Observer>) -> dns::Listener {
    let observer = Arc::clone(observer);
    Box::new(move |host, family, answer| {
        let answer = answer.map(<[_]>::to_vec).map_err(Clone::clone);
        observer.emit(Event::Resolved {
            host: host.to_owned(),
            family,
            answer,
        });
    })
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
