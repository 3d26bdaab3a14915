//! This client's failover, for Kafka clients in any language.
//!
//! An application speaks plaintext Kafka to a [`Proxy`], which reaches the brokers through a
//! [`Client`], with that client's TLS and SASL settings.
//!
//! ```no_run
//! use redial::proxy::{Proxy, ProxyConfig};
//! use redial::{Client, Config};
//!
//! # async fn run(stop: impl Future<Output = ()>) -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new(Config::new("kafka.example.com:9092")?)?;
//! let proxy = Proxy::bind(&client, ProxyConfig::new("127.0.0.1:19092".parse()?))?;
//! proxy.run(stop).await;
//! # Ok(())
//! # }
//! ```

mod config;
mod denials;
mod downstream;
mod ending;
mod listener;
mod ports;
mod request;
mod rewrite;
mod session;
mod share;
mod upstream;

use std::fmt;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::SelectAll;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use config::{ProxyConfig, ProxyError};
use ending::{Ending, Log};
use listener::{Arrival, Arrivals, TcpBinder};
pub use listener::{Binder, Listener};
use ports::Ports;

use crate::connection::Memory;
use crate::{Client, NO_TOPICS, Target};

/// How long requests in flight get to finish. Docker allows 10 s before it kills.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(8);
const BETWEEN_BOOTSTRAPS: Duration = Duration::from_secs(1);

/// Listens on one port for bootstrapping and one for each broker.
///
/// Whoever reaches it acts with its client's credentials.
pub struct Proxy {
    shared: Arc<Shared>,
    address: SocketAddr,
    arrivals: SelectAll<Arrivals>,
    /// The ports that open while it runs.
    opened: mpsc::UnboundedReceiver<Arrivals>,
}

/// What the sessions have in common.
struct Shared {
    client: Client,
    config: ProxyConfig,
    ports: Mutex<Ports>,
    connections: Arc<Semaphore>,
    request_memory: Memory,
    reply_memory: Memory,
    draining: CancellationToken,
    log: Log,
}

impl Proxy {
    /// Opens the bootstrap port, whether or not any broker answers. Call it inside a tokio runtime.
    pub fn bind(client: &Client, config: ProxyConfig) -> Result<Self, ProxyError> {
        Self::bind_with(client, config, TcpBinder)
    }

    /// As [`bind`](Self::bind), with listeners of your own, such as ones in memory.
    pub fn bind_with(
        client: &Client,
        config: ProxyConfig,
        binder: impl Binder,
    ) -> Result<Self, ProxyError> {
        config.check(client.config())?;
        let listener = binder.bind(config.listen);
        let listener = listener.map_err(|error| ProxyError::Listen(config.listen, error))?;
        let (opening, opened) = mpsc::unbounded_channel();
        let [request_memory, reply_memory] = Memory::shared(config.memory_bytes);
        let connections = config.max_connections.min(Semaphore::MAX_PERMITS);
        let shared = Shared {
            client: client.clone(),
            ports: Mutex::new(Ports::new(&config, Box::new(binder), opening)),
            connections: Arc::new(Semaphore::new(connections)),
            request_memory,
            reply_memory,
            draining: CancellationToken::new(),
            log: Log::default(),
            config,
        };
        Ok(Self {
            shared: Arc::new(shared),
            address: listener.address(),
            arrivals: SelectAll::from_iter([listener.arrivals(Target::Any)]),
            opened,
        })
    }

    /// What applications take as their `bootstrap.servers`.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` completes, and then gives the requests in flight up to 8 s.
    ///
    /// Dropping the future ends every connection at once.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let (shared, mut sessions) = (self.shared, JoinSet::new());
        let (mut stop, mut following) = (pin!(stop), pin!(follow_brokers(&shared)));
        loop {
            tokio::select! {
                biased;
                () = &mut stop => break,
                () = &mut following => {}
                Some(_) = sessions.join_next() => {}
                Some(arrivals) = self.opened.recv() => self.arrivals.push(arrivals),
                Some(arrival) = self.arrivals.next() => admit(&shared, arrival, &mut sessions),
            }
        }
        drop((self.arrivals, self.opened));
        shared.draining.cancel();
        let finished = async { while sessions.join_next().await.is_some() {} };
        if timeout(DRAIN_TIMEOUT, finished).await.is_err() {
            let count = sessions.len();
            tracing::warn!("stopping, though {count} connections still wait for a reply");
        }
    }
}

fn admit(shared: &Arc<Shared>, arrival: std::io::Result<Arrival>, sessions: &mut JoinSet<()>) {
    let place = Arc::clone(&shared.connections).try_acquire_owned();
    match (arrival, place) {
        (Ok(arrival), Ok(place)) => {
            sessions.spawn(session::run(Arc::clone(shared), arrival, place));
        }
        (Ok(arrival), Err(_)) => {
            let ending = Ending::TooManyConnections(shared.config.max_connections);
            shared.log.ended(&arrival.from, &ending);
        }
        (Err(error), _) => shared.log.ended(&"a client", &Ending::Accept(error)),
    }
}

/// Opens the brokers' ports unasked, since after a restart clients may know no other.
async fn follow_brokers(shared: &Shared) {
    let client = &shared.client;
    while let Err(error) = client.metadata(NO_TOPICS).await {
        // The client has logged why. Logins are not tried in a loop, which could lock the account.
        if !error.is_retriable() {
            break;
        }
        sleep(BETWEEN_BOOTSTRAPS).await;
    }
    let mut metadata = client.cached_metadata();
    loop {
        let ids = metadata.brokers().iter().map(|it| it.id);
        // A client that needs the port is told, and that is logged.
        let _ = shared.ports.lock().open_all(ids, &metadata);
        metadata = client.metadata_changed(&metadata).await;
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
