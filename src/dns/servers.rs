//! Asks a list of name servers one exact question.
//!
//! Servers in one list may know different names, as an internal one and a public fallback do. So they
//! are asked in order, and the fastest is not simply believed.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::ResponseCode;
use hickory_resolver::proto::rr::{Name, Record, RecordType};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::LookupError;
use crate::tasks::sleep_until_some;

/// How long a server may be silent before the next is asked too.
const STAGGER: Duration = Duration::from_millis(100);
/// How long a denial waits for the servers that were asked before.
const DENIAL_PATIENCE: Duration = Duration::from_secs(1);
/// A server that kept a denial waiting in vain is asked last for this long, or a search list would
/// wait for it at every domain.
const DISGRACE: Duration = Duration::from_secs(5);

pub(super) struct Servers(Vec<Server>);

struct Server {
    resolver: Result<TokioResolver, LookupError>,
    disgraced_until: Mutex<Option<Instant>>,
}

/// No records means that the name has none of that type.
type Reply = Result<Vec<Record>, LookupError>;

impl Servers {
    pub fn new(servers: impl IntoIterator<Item = NameServerConfig>, timeout: Duration) -> Self {
        let server = |config| Server::new(config, timeout);
        Self(servers.into_iter().map(server).collect())
    }

    pub async fn ask(&self, name: &Name, kind: RecordType) -> Reply {
        let now = Instant::now();
        let mut order: Vec<_> = self.0.iter().collect();
        order.sort_by_cached_key(|server| *server.disgraced_until.lock() > Some(now));
        let mut unasked = order.iter().enumerate();
        let (mut replies, mut silent) = (FuturesUnordered::new(), BTreeSet::new());
        let mut failure = None;
        loop {
            let next = unasked.next();
            if let Some((place, server)) = next {
                silent.insert(place);
                replies.push(async move { (place, server.ask(name, kind).await) });
            }
            let reply = tokio::select! {
                biased;
                reply = replies.next() => reply,
                () = sleep_until_some(next.map(|_| Instant::now() + STAGGER)) => continue,
            };
            let Some((place, reply)) = reply else {
                return Err(failure.unwrap_or(LookupError::Other("no name server is set".into())));
            };
            silent.remove(&place);
            match reply {
                Ok(records) if !records.is_empty() => return Ok(records),
                Err(error) if error != LookupError::NoSuchName => failure = failure.or(Some(error)),
                mut denial => {
                    let deadline = Instant::now() + DENIAL_PATIENCE;
                    while silent.first().is_some_and(|&first| first < place) {
                        match tokio::time::timeout_at(deadline, replies.next()).await {
                            Ok(Some((_, Ok(records)))) if !records.is_empty() => {
                                return Ok(records);
                            }
                            Ok(Some((other, reply))) => {
                                silent.remove(&other);
                                denial = denial.or_else(|error| reply.or(Err(error)));
                            }
                            _ => break,
                        }
                    }
                    for &late in silent.range(..place) {
                        *order[late].disgraced_until.lock() = Some(deadline + DISGRACE);
                    }
                    return denial;
                }
            }
        }
    }
}

impl Server {
    fn new(config: NameServerConfig, timeout: Duration) -> Self {
        let mut options = ResolverOpts::default();
        options.timeout = timeout;
        options.attempts = 0;
        options.cache_size = 0;
        options.use_hosts_file = ResolveHosts::Never;
        let config = ResolverConfig::from_name_servers(vec![config]);
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        Self {
            resolver: builder.with_options(options).build().map_err(explain),
            disgraced_until: Mutex::default(),
        }
    }

    async fn ask(&self, name: &Name, kind: RecordType) -> Reply {
        let resolver = self.resolver.as_ref().map_err(Clone::clone)?;
        match resolver.lookup(name.clone(), kind).await {
            Ok(found) => Ok(found.answers().to_vec()),
            Err(NetError::Dns(DnsError::NoRecordsFound(none)))
                if none.response_code == ResponseCode::NoError =>
            {
                Ok(Vec::new())
            }
            Err(error) => Err(explain(error)),
        }
    }
}

fn explain(error: NetError) -> LookupError {
    let code = match &error {
        NetError::Timeout => return LookupError::Timeout,
        NetError::Dns(DnsError::ResponseCode(code)) => Some(*code),
        NetError::Dns(DnsError::NoRecordsFound(none)) => Some(none.response_code),
        _ => None,
    };
    match code {
        Some(ResponseCode::NXDomain) => LookupError::NoSuchName,
        Some(ResponseCode::ServFail) => LookupError::ServerFailure,
        Some(ResponseCode::Refused) => LookupError::Refused,
        _ => LookupError::Other(error.to_string()),
    }
}
