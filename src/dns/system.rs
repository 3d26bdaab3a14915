//! The operating system's resolver, which knows about NSS and split DNS but hides TTLs.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use dns_lookup::{AddrFamily, AddrInfoHints, LookupErrorKind, SockType};

use super::{Answer, Family, LookupError, Resolver};
use crate::BoxFuture;
use crate::shortage::Shortage;

/// Stands in for the TTL that `getaddrinfo` does not report.
const ASSUMED_TTL: Duration = Duration::from_secs(5);

pub(super) struct System;

impl Resolver for System {
    fn lookup<'a>(
        &'a self,
        host: &'a str,
        family: Family,
    ) -> BoxFuture<'a, Result<Answer, LookupError>> {
        let host = host.to_owned();
        Box::pin(blocking(move || addresses(&host, family)))
    }

    fn reverse(&self, address: IpAddr) -> BoxFuture<'_, Result<String, LookupError>> {
        Box::pin(blocking(move || {
            dns_lookup::lookup_addr(&address).map_err(explain)
        }))
    }
}

async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, LookupError> + Send + 'static,
) -> Result<T, LookupError> {
    let finished = tokio::task::spawn_blocking(call).await;
    finished.map_err(|error| LookupError::Other(error.to_string()))?
}

fn addresses(host: &str, family: Family) -> Result<Answer, LookupError> {
    let family = match family {
        Family::V4 => AddrFamily::Inet,
        Family::V6 => AddrFamily::Inet6,
    };
    let hints = AddrInfoHints {
        address: family.into(),
        socktype: SockType::Stream.into(),
        ..AddrInfoHints::default()
    };
    match dns_lookup::getaddrinfo(Some(host), None, Some(hints)) {
        Ok(found) => Ok(Answer::new(
            found.flatten().map(|info| info.sockaddr.ip()),
            ASSUMED_TTL,
        )),
        Err(error) if matches!(error.kind(), LookupErrorKind::NoData) => {
            Ok(Answer::new([], ASSUMED_TTL))
        }
        Err(error) => Err(explain(error)),
    }
}

fn explain(error: dns_lookup::LookupError) -> LookupError {
    if matches!(error.kind(), LookupErrorKind::NoName) {
        return LookupError::NoSuchName;
    }
    let error = io::Error::from(error);
    Shortage::of(&error).map_or_else(
        || LookupError::Other(error.to_string()),
        LookupError::Shortage,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn finds_localhost() {
        let answer = System.lookup("localhost", Family::V4).await.unwrap();
        assert!(answer.addresses.contains(&IpAddr::from([127, 0, 0, 1])));
    }
}
