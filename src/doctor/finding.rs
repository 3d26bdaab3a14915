//! What the doctor concludes.

use std::fmt::{self, Display};

/// One thing that is wrong, at one or more addresses. Its text holds no control character.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What kind of thing it is.
    pub code: Code,
    /// How much it matters.
    pub severity: Severity,
    /// Where it is, what it is, and what comes of it.
    pub message: String,
    /// What was seen, a line for each name or address.
    pub evidence: Vec<String>,
    /// What to do about it.
    pub fix: String,
}

/// How much a finding matters. The levels compare from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// Worth knowing.
    Info,
    /// It works now, but not for every client or not for long.
    Warning,
    /// It does not work.
    Error,
}

impl Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// The kind of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Code {
    /// A bootstrap name does not exist, or has no address.
    DnsNxdomain,
    /// The name server is silent, fails or refuses.
    DnsNoAnswer,
    /// The client's resolver and the system's give different answers.
    DnsDisagreement,
    /// Nothing listens at an address.
    AddressRefused,
    /// This machine has no way to an address.
    AddressUnreachable,
    /// An address does not answer TCP.
    AddressSilent,
    /// An address accepts a connection, and then says nothing.
    AddressMute,
    /// An address accepts a connection, and then closes it.
    AddressClosed,
    /// Something other than Kafka answers.
    NotKafka,
    /// The listener uses TLS, and the client does not.
    TlsRequired,
    /// The client uses TLS, and the listener does not.
    TlsUnexpected,
    /// One side refuses the other's certificate.
    TlsCertificate,
    /// TLS fails in another way.
    TlsHandshake,
    /// A certificate expires within two weeks.
    TlsExpiring,
    /// The listener uses SASL, and the client does not.
    SaslRequired,
    /// The client uses SASL, and the listener does not.
    SaslUnexpected,
    /// The login fails.
    SaslRejected,
    /// A broker advertises a name that does not exist here.
    AdvertisedUnresolvable,
    /// A broker on another machine advertises a loopback address.
    AdvertisedLoopback,
    /// Several brokers advertise one host and port.
    AdvertisedDuplicate,
    /// A broker answers, but lists no brokers.
    AdvertisedMissing,
    /// A broker's name leads to another broker of its cluster.
    BrokerMismatch,
    /// An address belongs to another cluster.
    ClusterMismatch,
    /// A limit left some names or addresses unchecked.
    Incomplete,
    /// This machine ran out of file descriptors or ports, or the check was paused.
    LocalFault,
    /// The proxy of `proxy.url` is down, silent, or no proxy of that kind.
    ProxyUnreachable,
    /// That proxy refuses the login, forbids the broker's address, or can't connect to it.
    ProxyRefused,
}

impl Code {
    /// The code's name in text and JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::DnsNxdomain => "dns-nxdomain",
            Self::DnsNoAnswer => "dns-no-answer",
            Self::DnsDisagreement => "dns-disagreement",
            Self::AddressRefused => "address-refused",
            Self::AddressUnreachable => "address-unreachable",
            Self::AddressSilent => "address-silent",
            Self::AddressMute => "address-mute",
            Self::AddressClosed => "address-closed",
            Self::NotKafka => "not-kafka",
            Self::TlsRequired => "tls-required",
            Self::TlsUnexpected => "tls-unexpected",
            Self::TlsCertificate => "tls-certificate",
            Self::TlsHandshake => "tls-handshake",
            Self::TlsExpiring => "tls-expiring",
            Self::SaslRequired => "sasl-required",
            Self::SaslUnexpected => "sasl-unexpected",
            Self::SaslRejected => "sasl-rejected",
            Self::AdvertisedUnresolvable => "advertised-unresolvable",
            Self::AdvertisedLoopback => "advertised-loopback",
            Self::AdvertisedDuplicate => "advertised-duplicate",
            Self::AdvertisedMissing => "advertised-missing",
            Self::BrokerMismatch => "broker-mismatch",
            Self::ClusterMismatch => "cluster-mismatch",
            Self::Incomplete => "incomplete",
            Self::LocalFault => "local-fault",
            Self::ProxyUnreachable => "proxy-unreachable",
            Self::ProxyRefused => "proxy-refused",
        }
    }
}

impl Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
