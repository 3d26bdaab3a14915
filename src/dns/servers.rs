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
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::LookupError;
use crate::shortage::Shortage;
use crate::tasks::sleep_until_some;

/// How long a server may be silent before the next is asked too.
const STAGGER: Duration = Duration::from_millis(100);
/// How long a later server's reply waits for those that were asked before: time for three packets.
const EARLIER_SERVER_WAIT: Duration = Duration::from_millis(800);
/// A server that kept a reply waiting in vain is asked last for this long, or a search list would
/// wait for it at every domain.
const SERVER_PENALTY: Duration = Duration::from_secs(5);
/// Hickory sends three packets within this time, and then only waits.
const RESEND_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Servers {
    list: Vec<Server>,
    wait_limit: Duration,
}

struct Server {
    config: NameServerConfig,
    timeout: Duration,
    is_first: bool,
    disgraced_until: Mutex<Option<Instant>>,
}

pub(super) struct Reply {
    /// Those of the type that was asked for, if the name has any, and the aliases on the way.
    pub records: Vec<Record>,
    /// Whether it comes from a server other than the first.
    pub is_fallback: bool,
}

impl Servers {
    pub fn new(servers: impl IntoIterator<Item = NameServerConfig>, timeout: Duration) -> Self {
        let server = |(index, config)| Server {
            config,
            timeout,
            is_first: index == 0,
            disgraced_until: Mutex::default(),
        };
        Self {
            list: servers.into_iter().enumerate().map(server).collect(),
            wait_limit: EARLIER_SERVER_WAIT.min(timeout / 5),
        }
    }

    pub async fn ask(&self, name: &Name, kind: RecordType) -> Result<Reply, LookupError> {
        let began = Instant::now();
        let mut order: Vec<_> = self.list.iter().collect();
        order.sort_by_cached_key(|server| *server.disgraced_until.lock() > Some(began));
        let mut unasked = order.iter().enumerate();
        let (mut replies, mut silent) = (FuturesUnordered::new(), BTreeSet::new());
        let mut failure = None;
        let (mut place, mut reply) = loop {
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
            if is_conclusive(&reply) {
                break (place, reply);
            }
            failure = failure.or(reply.err());
        };
        while silent.first().is_some_and(|&first| first < place)
            && let Ok(Some((other, other_reply))) =
                tokio::time::timeout_at(began + self.wait_limit, replies.next()).await
        {
            silent.remove(&other);
            if other < place && is_conclusive(&other_reply) {
                (place, reply) = (other, other_reply);
            }
        }
        for &late in silent.range(..place) {
            *order[late].disgraced_until.lock() = Some(Instant::now() + SERVER_PENALTY);
        }
        let is_fallback = !order[place].is_first;
        match reply {
            Ok(records) => Ok(Reply {
                records,
                is_fallback,
            }),
            Err(_) if is_fallback => Err(LookupError::DeniedByFallback),
            Err(denial) => Err(denial),
        }
    }
}

impl Server {
    /// The first query stays open, for a server that is only slow.
    async fn ask(&self, name: &Name, kind: RecordType) -> Result<Vec<Record>, LookupError> {
        let first = async {
            match self.query(name, kind, true).await {
                Err(NetError::Dns(DnsError::ResponseCode(
                    ResponseCode::FormErr | ResponseCode::NotImp,
                ))) => self.query(name, kind, false).await,
                reply => reply,
            }
        };
        // EDNS may be the cause of the silence: hickory ignores a FORMERR that omits the question.
        let again = async {
            sleep(RESEND_AFTER).await;
            loop {
                if let Ok(reply) = timeout(RESEND_AFTER, self.query(name, kind, false)).await {
                    return reply;
                }
            }
        };
        let reply = tokio::select! {
            biased;
            reply = first => reply,
            reply = again => reply,
        };
        match reply {
            Ok(records) => Ok(on_alias_chain(name, kind, records)),
            Err(NetError::Dns(DnsError::NoRecordsFound(none)))
                if none.response_code == ResponseCode::NoError =>
            {
                Ok(Vec::new())
            }
            Err(error) => Err(explain(error)),
        }
    }

    /// Each query has a resolver of its own, since a resolver merges a question with one that is open.
    async fn query(
        &self,
        name: &Name,
        kind: RecordType,
        edns: bool,
    ) -> Result<Vec<Record>, NetError> {
        let mut options = ResolverOpts::default();
        options.timeout = self.timeout;
        options.attempts = 0;
        options.cache_size = 0;
        options.edns0 = edns;
        options.use_hosts_file = ResolveHosts::Never;
        let config = ResolverConfig::from_name_servers(vec![self.config.clone()]);
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        let resolver = builder.with_options(options).build()?;
        let found = resolver.lookup(name.clone(), kind).await?;
        Ok(found.answers().to_vec())
    }
}

fn is_conclusive(reply: &Result<Vec<Record>, LookupError>) -> bool {
    matches!(reply, Ok(_) | Err(LookupError::NoSuchName))
}

/// Some servers, such as WSL2's, put the addresses of name servers among the answers.
fn on_alias_chain(name: &Name, kind: RecordType, mut records: Vec<Record>) -> Vec<Record> {
    let mut chain = vec![name.clone()];
    for record in &records {
        if let RData::CNAME(target) = &record.data
            && chain.last() == Some(&record.name)
        {
            chain.push(target.0.clone());
        }
    }
    records.retain(|record| {
        [kind, RecordType::CNAME].contains(&record.record_type()) && chain.contains(&record.name)
    });
    records
}

fn explain(error: NetError) -> LookupError {
    if let NetError::Io(error) = &error
        && let Some(shortage) = Shortage::of(error)
    {
        return LookupError::Shortage(shortage);
    }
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
