//! Where a proxy listens, its limits, and why it may refuse to start.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use crate::config::Endpoint;
use crate::{Config, Printable};

const PORTS_BY_DEFAULT: u16 = 1000;
const MIB: usize = 1024 * 1024;

/// The settings of a [`Proxy`](super::Proxy). Those for reaching the brokers are its client's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProxyConfig {
    /// The bootstrap port, and the address of every other port.
    pub listen: SocketAddr,
    /// The brokers' ports. By default the 1,000 after that of `listen`, or any free ones if that is 0.
    pub ports: Option<RangeInclusive<u16>>,
    /// The host that clients are told to dial. By default the address of `listen`.
    pub advertise: Option<String>,
    /// Whether `listen` may be other than loopback.
    pub allow_remote: bool,
    /// The most client connections at once. By default 10,000.
    pub max_connections: usize,
    /// The memory for all requests and replies on their way. By default 256 MiB.
    pub memory_bytes: usize,
}

/// Why a proxy did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProxyError {
    /// The [`ProxyConfig`] is wrong, as the text explains.
    #[error("{0}")]
    Config(String),
    /// This address can't be listened on, usually because it is in use.
    #[error("can't listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
}

impl ProxyConfig {
    /// The defaults, for a proxy that listens here.
    pub fn new(listen: SocketAddr) -> Self {
        Self {
            listen,
            ports: None,
            advertise: None,
            allow_remote: false,
            max_connections: 10_000,
            memory_bytes: 256 * MIB,
        }
    }

    pub(super) fn advertised_host(&self) -> String {
        let own = || self.listen.ip().to_string();
        let host = self
            .advertise
            .as_deref()
            .map(|it| it.trim_matches(['[', ']']));
        host.map_or_else(own, str::to_owned)
    }

    /// With 0 for any free port.
    pub(super) fn broker_ports(&self) -> Vec<u16> {
        let following = (1..=PORTS_BY_DEFAULT).map_while(|it| self.listen.port().checked_add(it));
        match (&self.ports, self.listen.port()) {
            (Some(ports), own) => ports.clone().filter(|&it| it != own).collect(),
            (None, 0) => vec![0; PORTS_BY_DEFAULT.into()],
            (None, _) => following.collect(),
        }
    }

    pub(super) fn check(&self, client: &Config) -> Result<(), ProxyError> {
        let (listen, host) = (self.listen, self.advertised_host());
        let is_host = (Endpoint::new(&host, 1).to_string().parse::<Endpoint>())
            .is_ok_and(|it| it.host == host);
        let mistake = if !listen.ip().is_loopback() && !self.allow_remote {
            format!(
                "{listen} is not loopback, and whoever reaches the proxy acts with its credentials; \
                 if that is meant, allow it (--allow-remote)"
            )
        } else if host.parse().is_ok_and(|it: IpAddr| it.is_unspecified()) {
            format!("clients can't dial {host}; name the host that they should (--advertise HOST)")
        } else if !is_host {
            let host = Printable(host);
            format!("\"{host}\" can't be advertised; give a host name or an address, with no port")
        } else if self.broker_ports().is_empty() {
            "no port is left for the brokers; give a range (--ports FIRST-LAST)".to_owned()
        } else if self.max_connections == 0 || self.memory_bytes < MIB {
            "the proxy needs at least one connection and 1 MiB of memory".to_owned()
        } else if let Some(own) = client.bootstrap_servers.iter().find(|it| self.is_own(it)) {
            format!("bootstrap.servers has {own}, which is the proxy itself; name the cluster")
        } else {
            return Ok(());
        };
        Err(ProxyError::Config(mistake))
    }

    fn is_own(&self, server: &Endpoint) -> bool {
        let own = self.listen.ip();
        let is_own_host = match server.host.parse::<IpAddr>() {
            Ok(address) => address == own || (own.is_unspecified() && address.is_loopback()),
            Err(_) if server.host == "localhost" => own.is_loopback() || own.is_unspecified(),
            Err(_) => false,
        };
        server.port == self.listen.port() && (is_own_host || server.host == self.advertised_host())
    }
}
