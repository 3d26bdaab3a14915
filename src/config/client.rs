//! The settings of a client.

use std::net::SocketAddr;
use std::time::Duration;

use super::provenance::Provenance;
use super::{
    AddressMap, ClusterChange, ConsumerConfig, DnsLookup, DnsResolver, Endpoint, MIB,
    ProducerConfig, ProxyUrl, RecoveryStrategy, SecurityConfig,
};

/// The settings of a client, and of the producers and consumers made from it.
///
/// Most fields are named after their property, with `_` for `.`, and without `.ms`. `redial config`
/// and `docs/settings.md` give each one's default.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Where the cluster is first looked for, in order.
    pub bootstrap_servers: Vec<Endpoint>,
    /// The name that brokers use for this client in logs and quotas.
    pub client_id: String,

    /// Which of a name's addresses are used.
    pub client_dns_lookup: DnsLookup,
    /// What turns names into addresses.
    pub dns_resolver: DnsResolver,
    /// The name servers to ask. Empty means the system's.
    pub dns_servers: Vec<SocketAddr>,
    /// How long one lookup may take.
    pub dns_timeout: Duration,
    /// How long the last good answer serves while DNS is failing.
    pub dns_stale_max: Duration,
    /// The most addresses that one name may have.
    pub dns_max_addresses: usize,

    /// Where to dial in place of a broker's name. TLS and logins still use the broker's.
    pub broker_address_map: AddressMap,
    /// A SOCKS5 or HTTP proxy to dial through.
    pub proxy_url: Option<ProxyUrl>,
    /// How long an attempt may make no progress before the next starts. `None` dials one at a time.
    pub dial_stagger: Option<Duration>,
    /// How long one address has to become a ready connection.
    pub socket_connection_setup_timeout: Duration,
    /// What that time may grow to after failures.
    pub socket_connection_setup_timeout_max: Duration,
    /// The pause after a failed round of dialling.
    pub reconnect_backoff: Duration,
    /// What that pause may grow to.
    pub reconnect_backoff_max: Duration,
    /// The pause before a failed request is sent again.
    pub retry_backoff: Duration,
    /// What that pause may grow to.
    pub retry_backoff_max: Duration,

    /// How long a request waits for its reply.
    pub request_timeout: Duration,
    /// How long a connection may make no progress before its path is checked. `None` never checks.
    /// Unless it has been set, requests that are safe to repeat leave a failing path sooner.
    pub liveness_suspect: Option<Duration>,
    /// Whether a path is probed with the first bytes of the next frame, rather than with requests.
    pub liveness_probe_bytes_enable: bool,
    /// How long an unused connection stays open. `None` is for ever.
    pub connections_max_idle: Option<Duration>,
    /// The most unanswered requests on one connection.
    pub max_in_flight_requests_per_connection: usize,
    /// The socket's send buffer. `None` lets the operating system tune it.
    pub send_buffer_bytes: Option<usize>,
    /// The socket's receive buffer. `None` lets the operating system tune it.
    pub receive_buffer_bytes: Option<usize>,

    /// The age at which metadata is fetched again.
    pub metadata_max_age: Duration,
    /// What happens when no known broker answers.
    pub metadata_recovery_strategy: RecoveryStrategy,
    /// The longest time without metadata before the client goes back to the bootstrap names.
    pub metadata_recovery_rebootstrap_trigger: Duration,
    /// Whether each new connection is checked to lead to the right cluster and broker.
    pub metadata_cluster_check_enable: bool,
    /// The only cluster to talk to. `None` takes the first that answers.
    pub cluster_id: Option<String>,
    /// What happens when only another cluster answers at the bootstrap names.
    pub cluster_change: ClusterChange,

    /// How much memory a broker's reply may take.
    pub limits: Limits,
    /// TLS and SASL.
    pub security: SecurityConfig,
    /// Settings that only producers use.
    pub producer: ProducerConfig,
    /// Settings that only consumers use.
    pub consumer: ConsumerConfig,

    pub(crate) provenance: Provenance,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            bootstrap_servers: Vec::new(),
            client_id: "redial".into(),
            client_dns_lookup: DnsLookup::UseAllDnsIps,
            // Only the system knows about split DNS and VPNs there.
            dns_resolver: if cfg!(any(target_os = "macos", windows)) {
                DnsResolver::System
            } else {
                DnsResolver::Builtin
            },
            dns_servers: Vec::new(),
            dns_timeout: Duration::from_secs(5),
            dns_stale_max: Duration::from_secs(3600),
            dns_max_addresses: 1024,
            broker_address_map: AddressMap::default(),
            proxy_url: None,
            dial_stagger: Some(Duration::from_millis(100)),
            socket_connection_setup_timeout: Duration::from_secs(10),
            socket_connection_setup_timeout_max: Duration::from_secs(30),
            reconnect_backoff: Duration::from_millis(50),
            reconnect_backoff_max: Duration::from_secs(1),
            retry_backoff: Duration::from_millis(100),
            retry_backoff_max: Duration::from_secs(1),
            request_timeout: Duration::from_secs(30),
            liveness_suspect: Some(Duration::from_millis(250)),
            liveness_probe_bytes_enable: true,
            connections_max_idle: Some(Duration::from_secs(180)),
            max_in_flight_requests_per_connection: 5,
            send_buffer_bytes: None,
            receive_buffer_bytes: None,
            metadata_max_age: Duration::from_secs(300),
            metadata_recovery_strategy: RecoveryStrategy::Rebootstrap,
            metadata_recovery_rebootstrap_trigger: Duration::from_secs(300),
            metadata_cluster_check_enable: true,
            cluster_id: None,
            cluster_change: ClusterChange::Fail,
            limits: Limits::default(),
            security: SecurityConfig::default(),
            producer: ProducerConfig::default(),
            consumer: ConsumerConfig::default(),
            provenance: Provenance::default(),
        }
    }
}

/// How much memory a broker's reply may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The largest reply, as it arrives.
    pub frame_bytes: usize,
    /// The most memory that one decoded reply may take.
    pub decoded_bytes: usize,
    /// The largest record batch, once decompressed.
    pub decompressed_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            frame_bytes: 100 * MIB,
            decoded_bytes: 128 * MIB,
            decompressed_bytes: 256 * MIB,
        }
    }
}
