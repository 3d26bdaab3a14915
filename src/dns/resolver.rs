//! The seam between the client and whatever answers its questions about names.

use std::net::IpAddr;
use std::time::Duration;

use crate::shortage::Shortage;
use crate::{BoxFuture, Printable};

/// Looks up host names.
///
/// The client handles IP literals, caching, deadlines and the order of addresses, so an
/// implementation only has to ask. A panic in it fails that one lookup.
pub trait Resolver: Send + Sync + 'static {
    /// Finds the addresses of `host` in one family, in the order that the source gives them.
    ///
    /// A name that exists but has no address in `family` gives an empty [`Answer`].
    fn lookup<'a>(
        &'a self,
        host: &'a str,
        family: Family,
    ) -> BoxFuture<'a, Result<Answer, LookupError>>;

    /// Finds the name of `address`, for `resolve_canonical_bootstrap_servers_only`.
    fn reverse(&self, address: IpAddr) -> BoxFuture<'_, Result<String, LookupError>> {
        let _ = address;
        Box::pin(async { Err(LookupError::NoSuchName) })
    }
}

/// An IP version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    /// IPv4: A records.
    V4,
    /// IPv6: AAAA records.
    V6,
}

impl Family {
    /// The family that `address` belongs to.
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::V4
        } else {
            Self::V6
        }
    }

    pub(super) fn other(self) -> Self {
        match self {
            Self::V4 => Self::V6,
            Self::V6 => Self::V4,
        }
    }
}

/// The addresses of a name in one family.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// The addresses, in the order to try them.
    pub addresses: Vec<IpAddr>,
    /// How long the answer may be used without asking again.
    pub ttl: Duration,
    /// Whether a name server or a search domain that comes first failed, and may know better.
    pub(super) is_fallback: bool,
}

impl Answer {
    /// An answer that holds for `ttl`.
    pub fn new(addresses: impl IntoIterator<Item = IpAddr>, ttl: Duration) -> Self {
        Self {
            addresses: addresses.into_iter().collect(),
            ttl,
            is_fallback: false,
        }
    }

    pub(super) fn fallback_if(mut self, is_fallback: bool) -> Self {
        self.is_fallback |= is_fallback;
        self
    }
}

/// Why a name gave no addresses.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LookupError {
    /// The name does not exist.
    #[error("no such name (NXDOMAIN)")]
    NoSuchName,
    /// The name exists, but has no address in either family.
    #[error("the name has no A or AAAA record")]
    NoAddresses,
    /// The name server could not answer.
    #[error("the name server failed (SERVFAIL)")]
    ServerFailure,
    /// The name server would not answer.
    #[error("the name server refused the query (REFUSED)")]
    Refused,
    /// No name server answered in time.
    #[error("no name server answered")]
    Timeout,
    /// The name has more addresses than `dns.max.addresses` allows.
    #[error("the name has {count} addresses, and dns.max.addresses is {limit}")]
    TooManyAddresses {
        /// How many addresses the answer held.
        count: usize,
        /// The limit in force.
        limit: usize,
    },
    /// Anything else, in the resolver's words.
    #[error("{}", Printable(.0))]
    Other(String),
    /// The first name server failed, and a later one, which may know fewer names, denied this one.
    #[error("the first name server failed, and a later one knows no such name")]
    DeniedByFallback,
    /// No socket could be opened to ask with.
    #[error("{0}")]
    Shortage(Shortage),
}
