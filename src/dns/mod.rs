//! Turns a host name into addresses.
//!
//! The client asks a [`Resolver`] about each address family separately, and keeps the answers for
//! their TTL. Supply your own to take names from a service registry or a test.

mod builtin;
mod cache;
mod entry;
mod resolver;
mod search;
mod servers;
mod system;
mod upstream;
mod watched;

use std::sync::Arc;

pub(crate) use cache::{DnsCache, Listener};
pub(crate) use entry::{Addresses, Freshness};
pub use resolver::{Answer, Family, LookupError, Resolver};

use crate::config::{Config, DnsResolver};
use builtin::Builtin;
use system::System;

/// The resolver that `config` asks for, and what to suggest when it fails to find a name.
pub(crate) fn configured(config: &Config) -> (Arc<dyn Resolver>, Option<&'static str>) {
    if !config.dns_servers.is_empty() {
        let builtin = Builtin::with_servers(&config.dns_servers, config.dns_timeout);
        let advice =
            "if other programs find the name, set dns.resolver=system in place of dns.servers";
        return (Arc::new(builtin), Some(advice));
    }
    if config.dns_resolver == DnsResolver::System {
        return (Arc::new(System), None);
    }
    match Builtin::from_resolv_conf(config.dns_timeout) {
        Ok(builtin) => {
            let advice = "if other programs find the name, set dns.resolver=system";
            (Arc::new(builtin), Some(advice))
        }
        Err(error) => {
            tracing::debug!(%error, "resolv.conf is unusable; using the system resolver");
            (Arc::new(System), None)
        }
    }
}
