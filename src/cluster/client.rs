//! The handle that programs hold.

use std::fmt;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::cache::Scope;
use super::pool::Pool;
use super::repeat::Repeats;
use super::routing::Router;
use super::shared::Shared;
use super::slot::Key;
use super::{Channel, ClientBuilder, LeaderHint, Metadata, Purpose, Target};
use crate::config::Config;
use crate::connection::{ApiRequest, Connection, Profile, is_read_only, version_ceiling};
use crate::diagnostics::{ErrorKind, Problem, Result};
use crate::dial::Race;
use crate::dns::Freshness;

/// An empty list of topics, for when only the brokers are wanted.
pub const NO_TOPICS: [&str; 0] = [];

/// A connection to a Kafka cluster that outlives any one address.
///
/// Clones are cheap and share everything. Dropping the last one ends every task and socket. A
/// client belongs to the tokio runtime in which it is first used.
///
/// Every call is cancel-safe. It has `request.timeout.ms` to find a connection, and as long for
/// the reply once its turn has come, plus any wait that the request asks for. Queuing behind other
/// requests and a broker's throttle come on top.
#[derive(Clone)]
pub struct Client(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    pool: Arc<Pool>,
    /// The client that a dedicated one came from, which it keeps alive.
    parent: Option<Client>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.pool.end();
    }
}

/// Making and ending.
impl Client {
    /// Makes a client that connects on first use, and keeps trying. Fails only on bad settings.
    pub fn new(config: Config) -> Result<Self> {
        Self::builder(config).build()
    }

    /// Connects now. It tries every address once, and fails only after the last.
    ///
    /// The error is then [`Unreachable`](ErrorKind::Unreachable), [`Auth`](ErrorKind::Auth) or
    /// [`WrongCluster`](ErrorKind::WrongCluster), with [each attempt](crate::Error::attempts).
    pub async fn connect(config: Config) -> Result<Self> {
        Self::builder(config).connect().await
    }

    /// Starts on a client with a resolver, a connector or credentials of your own.
    pub fn builder(config: Config) -> ClientBuilder {
        ClientBuilder::new(config)
    }

    pub(super) fn from_shared(shared: Shared) -> Self {
        Self(Arc::new(Owner {
            pool: Arc::clone(&shared.pool),
            shared: Arc::new(shared),
            parent: None,
        }))
    }

    /// Does for a lazy client what [`connect`](Self::connect) does: one round over all addresses.
    pub async fn bootstrap(&self) -> Result<()> {
        let (shared, key) = (self.shared(), Key::any(Purpose::General));
        if shared.pool.connection(key).is_none() {
            let mut race = Race::once(&shared.dialer, Freshness::Fresh);
            let dial = race.run(|| shared.any_destinations(shared.dialer.random()));
            let ready = self
                .0
                .pool
                .closing
                .run_until_cancelled(dial)
                .await
                .ok_or(Problem::Closed)??;
            shared.pool.give(shared, key, ready);
        }
        self.metadata(NO_TOPICS).await.map(drop)
    }

    /// A client with connections of its own, which shares DNS, health, metadata and events.
    ///
    /// Use one for requests that hold a connection for long, so that they hold up nobody else.
    pub fn dedicated(&self) -> Self {
        let root = self.0.parent.as_ref().unwrap_or(self);
        let (shared, pool) = (Arc::clone(self.shared()), self.shared().dedicated_pool());
        Self(Arc::new(Owner {
            shared,
            pool,
            parent: Some(root.clone()),
        }))
    }

    /// Turns new requests away, lets those in flight finish, and closes the connections.
    ///
    /// It closes every clone, and every dedicated client made from one. Closing a dedicated client
    /// closes only that.
    pub async fn close(&self) {
        let pools = if self.0.parent.is_some() {
            vec![Arc::clone(&self.0.pool)]
        } else {
            self.shared().pools()
        };
        // Whatever is still in flight after this fails as closed.
        let _ = timeout(
            self.config().request_timeout,
            join_all(pools.iter().map(|pool| pool.drain())),
        )
        .await;
        self.0.pool.end();
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.shared().config
    }

    /// A number from the generator that [`ClientBuilder::seed`] fixes. Not for secrets.
    pub fn random(&self) -> u64 {
        self.shared().dialer.random()
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    fn router(&self) -> Router<'_> {
        Router::new(&self.0.shared, &self.0.pool)
    }
}

/// Sending requests.
impl Client {
    /// Sends a request in the newest version that can carry it, and waits for the response.
    ///
    /// A request is repeated if it was never sent, or if its API only reads. Otherwise a failure
    /// says whether it [may have been sent](crate::Error::maybe_sent). Error codes within the
    /// response are the caller's to handle.
    pub async fn send<R: ApiRequest>(&self, target: Target, request: R) -> Result<R::Response> {
        let (mut router, mut repeats) = (self.router(), Repeats::new(is_read_only(R::KEY)));
        let generation = self.cached_metadata().generation;
        let mut repeat_until = router.deadline + Profile::of(&request).hold;
        let mut was_sent = false;
        loop {
            let connection = match router.connection(&target, Purpose::of(R::KEY)).await {
                Err(error) if was_sent => return Err(error.after_sending()),
                found => found?,
            };
            let error = match exchange(&connection, &request).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            was_sent |= error.maybe_sent();
            // It has only waited for room, on a connection that has made way for a ready one.
            if !was_sent && error.failed_over() {
                repeat_until = Instant::now() + self.config().request_timeout;
            }
            let same_cluster = self.cached_metadata().generation == generation;
            if !(repeats.allow(&error) && same_cluster && Instant::now() < repeat_until) {
                return Err(if was_sent {
                    error.after_sending()
                } else {
                    error
                });
            }
            router.deadline = repeat_until;
            router.note(error);
        }
    }

    /// One ready connection to `target`, to learn its versions or to keep requests in order.
    pub async fn channel<R: ApiRequest>(&self, target: Target) -> Result<Channel<R>> {
        Channel::new(
            self.router()
                .connection(&target, Purpose::of(R::KEY))
                .await?,
        )
    }
}

async fn exchange<R: ApiRequest>(connection: &Connection, request: &R) -> Result<R::Response> {
    let versions = connection.versions_of::<R>()?;
    let newest = version_ceiling(request).min(*versions.end());
    let mut first_refusal = None;
    for version in (*versions.start()..=newest).rev() {
        match connection.submit(request, version).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                first_refusal.get_or_insert(error)
            }
            submitted => return submitted?.await,
        };
    }
    let by_name = || {
        Problem::NoVersion(
            connection.peer.clone(),
            "this request with topic names".to_owned(),
        )
    };
    Err(first_refusal.unwrap_or_else(|| by_name().into()))
}

/// Knowing the cluster.
impl Client {
    /// The brokers and these topics, from the cache if it has them. The client follows them from now on.
    ///
    /// A topic that is unknown or denied has its [`error`](super::Topic::error) set.
    pub async fn metadata(
        &self,
        topics: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Arc<Metadata>> {
        let topics = names(topics);
        self.router().metadata(&topics, None).await
    }

    /// As [`metadata`](Self::metadata), but fetched after this call. Callers share one refresh.
    pub async fn refresh_metadata(
        &self,
        topics: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Arc<Metadata>> {
        let topics = names(topics);
        self.router()
            .metadata(&topics, Some(Scope::Everything))
            .await
    }

    /// The cache as it is, which at first is empty.
    pub fn cached_metadata(&self) -> Arc<Metadata> {
        self.shared().cache.current()
    }

    /// Has the metadata fetched soon, at the pace of `retry.backoff.ms`.
    pub fn request_refresh(&self) {
        self.shared().want_metadata(Scope::Everything);
    }

    /// Waits, with no deadline, until the cache is newer than `seen`. Closing the client does not
    /// end the wait.
    pub async fn metadata_changed(&self, seen: &Metadata) -> Arc<Metadata> {
        self.shared().cache.newer_than(seen).await
    }

    /// Follows a topic, and lets the broker create it if it does not exist.
    pub fn allow_creation(&self, topic: &str) {
        self.shared().cache.allow_creation(topic);
    }

    /// Stops following a topic, for every clone of the client. One that needs it asks again.
    pub fn forget_topic(&self, topic: &str) {
        self.shared().cache.forget(topic);
    }

    /// Takes in a new leader that a response named (KIP-951). An older epoch is ignored.
    pub fn hint_leader(&self, topic: &str, partition: i32, hint: LeaderHint) {
        let LeaderHint {
            leader,
            epoch,
            endpoint,
        } = hint;
        let known = self
            .cached_metadata()
            .partition(topic, partition)
            .map(|it| it.leader_epoch);
        if leader < 0 || known.is_none_or(|known| epoch <= known) {
            return;
        }
        if let Some(endpoint) = endpoint {
            self.shared().learn_endpoint(leader, endpoint);
        }
        self.shared()
            .cache
            .update(|metadata| metadata.set_leader(topic, partition, leader, epoch));
    }

    /// The id of the broker that coordinates `group`, from the cache if it is there.
    pub async fn coordinator(&self, group: &str) -> Result<i32> {
        self.router().coordinator(group).await
    }

    /// Drops the cached coordinator. Call it on `NOT_COORDINATOR` and `COORDINATOR_NOT_AVAILABLE`.
    pub fn forget_coordinator(&self, group: &str) {
        self.shared().forget_coordinator(group);
    }

    /// Reports that a broker answered `NOT_LEADER_OR_FOLLOWER` or `NOT_COORDINATOR`.
    ///
    /// The metadata is refreshed. If the denials go on against fresh metadata, the address leads to
    /// another broker, and the client dials again.
    pub fn report_misrouted(&self, broker: i32) {
        self.shared().report_misrouted(broker);
    }
}

fn names(topics: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    topics
        .into_iter()
        .map(|topic| topic.as_ref().to_owned())
        .collect()
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("bootstrap_servers", &self.config().bootstrap_servers)
            .finish_non_exhaustive()
    }
}
