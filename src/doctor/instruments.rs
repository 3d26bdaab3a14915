//! The clients that the doctor looks through.

use std::net::SocketAddr;
use std::sync::OnceLock;

use tokio::time::Instant;

use super::{Adjust, Doctor, Memory};
use crate::cluster::{Examination, Metadata};
use crate::config::{DnsResolver, Endpoint, SecurityConfig, SecurityProtocol};
use crate::diagnostics::Origin;
use crate::{Client, ClientBuilder, Config, Result};

pub(super) struct Instruments {
    /// Has the user's settings, with shorter timeouts.
    pub client: Client,
    /// Has another resolver.
    pub reference: Option<Client>,
    opposite: OnceLock<Option<Client>>,
    adjust: Option<Adjust>,
    /// That of a watch.
    pub memory: Option<Memory>,
}

impl Instruments {
    pub fn new(doctor: Doctor, memory: Option<Memory>) -> Result<Self> {
        let Doctor {
            mut config,
            time_limit,
            adjust,
            reference,
        } = doctor;
        // Enough for a slow lookup of a bootstrap name, another of a broker's, and a dead address.
        config.dns_timeout = config.dns_timeout.min(time_limit * 24 / 100);
        config.socket_connection_setup_timeout = config
            .socket_connection_setup_timeout
            .min(time_limit * 40 / 100);

        let stands_in_for_system = config.dns_resolver == DnsResolver::Builtin
            && config.dns_servers.is_empty()
            && adjust.is_none();
        let mut plain = without_credentials(&config, SecurityProtocol::Plaintext);
        plain.dns_resolver = DnsResolver::System;
        let reference = match reference {
            Some(with_resolver) => Some(with_resolver(Client::builder(plain))),
            None => stands_in_for_system.then(|| Client::builder(plain)),
        };
        Ok(Self {
            client: builder(config, adjust.as_ref()).build()?,
            reference: reference.and_then(|builder| builder.build().ok()),
            opposite: OnceLock::new(),
            adjust,
            memory,
        })
    }

    pub fn known_brokers(&self) -> Option<&Metadata> {
        self.memory.as_ref()?.brokers.as_ref()
    }

    /// A watch logs in only when that is due.
    pub async fn examine(
        &self,
        endpoint: &Endpoint,
        origin: Origin,
        address: SocketAddr,
    ) -> Examination {
        let (client, place) = (&self.client, (endpoint.clone(), origin, address));
        let uses_sasl = client.config().security.protocol.uses_sasl();
        let Some(Memory { logins, .. }) = self.memory.as_ref().filter(|_| uses_sasl) else {
            return client.examine(endpoint, origin, address).await;
        };
        if logins.lock().is_due(&place) {
            let whole = client.examine(endpoint, origin, address).await;
            logins.lock().note(place, &whole, Instant::now());
            return whole;
        }
        let part = client
            .examine_without_login(endpoint, origin, address)
            .await;
        logins.lock().complete(&place, part, Instant::now())
    }

    /// A client that uses TLS if the user's doesn't, and the reverse. It has no credentials to leak.
    pub fn opposite(&self) -> Option<&Client> {
        let build = || {
            let config = self.client.config();
            let protocol = if config.security.protocol.uses_tls() {
                SecurityProtocol::Plaintext
            } else {
                SecurityProtocol::Ssl
            };
            let mut opposite = without_credentials(config, protocol);
            // It is given the broker's address, but looks up a `socks5` proxy itself.
            opposite.dns_resolver = config.dns_resolver;
            opposite.dns_servers.clone_from(&config.dns_servers);
            builder(opposite, self.adjust.as_ref()).build().ok()
        };
        self.opposite.get_or_init(build).as_ref()
    }
}

fn builder(config: Config, adjust: Option<&Adjust>) -> ClientBuilder {
    let builder = Client::builder(config);
    match adjust {
        Some(adjust) => adjust(builder),
        None => builder,
    }
}

/// Starts from the defaults, so that the user's warnings are not logged once more.
fn without_credentials(config: &Config, protocol: SecurityProtocol) -> Config {
    let mut bare = Config::default();
    bare.bootstrap_servers.clone_from(&config.bootstrap_servers);
    bare.client_id.clone_from(&config.client_id);
    bare.broker_address_map
        .clone_from(&config.broker_address_map);
    bare.proxy_url.clone_from(&config.proxy_url);
    bare.dns_timeout = config.dns_timeout;
    bare.dns_max_addresses = config.dns_max_addresses;
    bare.socket_connection_setup_timeout = config.socket_connection_setup_timeout;
    bare.security = SecurityConfig {
        protocol,
        ..SecurityConfig::default()
    };
    bare
}

#[cfg(all(test, feature = "ring"))]
mod tests {
    use super::*;

    #[test]
    fn the_opposite_client_asks_the_users_name_servers() {
        let mut config = Config::new("kafka.test").unwrap();
        config.set("security.protocol", "SSL").unwrap();
        config.set("dns.servers", "127.0.0.1:1").unwrap();
        let instruments = Instruments::new(Doctor::new(config.clone()), None).unwrap();
        let opposite = instruments.opposite().unwrap();
        assert_eq!(opposite.config().dns_servers, config.dns_servers);
    }
}
