//! The handle that programs hold.

mod builder;
mod inspect;

use std::fmt;
use std::sync::{Arc, Once};

use kafka_protocol::messages::MetadataRequest;
use tokio::runtime::Handle;
use tokio::time::timeout;

pub use builder::ClientBuilder;
pub use inspect::{ConnectionState, Examination, Snapshot};

use super::pool::{Pool, Registry};
use super::refresh::Refresher;
use super::request::{self, Channel, Router, Target};
use super::topology::{Coordinated, LeaderHint, Metadata, MetadataCache, Scope, Topic};
use crate::config::Config;
use crate::connection::ApiRequest;
use crate::diagnostics::{Problem, Result};
use crate::dial::Race;
use crate::wire::api::Purpose;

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
    pool: Arc<Pool>,
    refresher: Once,
    /// The client that a dedicated one came from, which it keeps alive.
    parent: Option<Client>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.pool.end();
        if self.parent.is_some() {
            let cache = &self.pool.registry.topology.cache;
            cache.forget(Some(self.pool.id), None);
        }
    }
}

/// Making and ending.
impl Client {
    /// Makes a client that connects on first use, and keeps trying. Fails only on bad settings.
    pub fn new(config: Config) -> Result<Self> {
        Self::builder(config).build()
    }

    /// Connects now. It tries every address once, and fails only after the last. Only a broker that
    /// limits the rate of logins is tried again, for up to `request.timeout.ms`.
    ///
    /// The error is then [`Unreachable`](crate::ErrorKind::Unreachable), [`Auth`](crate::ErrorKind::Auth) or
    /// [`WrongCluster`](crate::ErrorKind::WrongCluster), with [each attempt](crate::Error::attempts).
    pub async fn connect(config: Config) -> Result<Self> {
        Self::builder(config).connect().await
    }

    /// Starts on a client with a resolver, a connector or credentials of your own.
    pub fn builder(config: Config) -> ClientBuilder {
        ClientBuilder::new(config)
    }

    fn own(pool: Pool, parent: Option<Self>) -> Self {
        Self(Arc::new(Owner {
            pool: Arc::new(pool),
            refresher: Once::new(),
            parent,
        }))
    }

    /// Does for a lazy client what [`connect`](Self::connect) does: one round over all addresses.
    pub async fn bootstrap(&self) -> Result<()> {
        let (pool, key) = (self.pool(), (None, Purpose::General));
        if pool.root().connection(Purpose::General).is_none() {
            let dial = Race::once(&pool.registry.dialer, pool.registry.any_destinations());
            let ready = pool.closing.run_until_cancelled(dial).await;
            let ready = ready.ok_or(Problem::Closed)??;
            pool.root().with_slot(key, |slot| slot.offer(ready));
        }
        self.metadata(NO_TOPICS).await.map(drop)
    }

    /// A client with connections of its own, which shares DNS, health, metadata and events.
    ///
    /// Use one for requests that hold a connection for long, so that they hold up nobody else.
    pub fn dedicated(&self) -> Self {
        Self::own(self.root().0.pool.child(), Some(self.root().clone()))
    }

    /// Turns new requests away, lets those in flight finish, and closes the connections.
    ///
    /// It closes every clone, and every dedicated client made from one. Closing a dedicated client
    /// closes only that.
    pub async fn close(&self) {
        // Whatever is still in flight after this fails as closed.
        let _ = timeout(self.config().request_timeout, self.0.pool.drain()).await;
        self.0.pool.end();
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.registry().config
    }

    /// A number from the generator that [`ClientBuilder::seed`] fixes. Not for secrets.
    pub fn random(&self) -> u64 {
        self.registry().dialer.random()
    }

    fn root(&self) -> &Self {
        self.0.parent.as_ref().unwrap_or(self)
    }

    fn registry(&self) -> &Registry {
        &self.0.pool.registry
    }

    fn cache(&self) -> &MetadataCache {
        &self.registry().topology.cache
    }

    /// The pool, with the task that fetches metadata running. Outside a runtime, a wish for
    /// metadata is kept until a call is made inside one.
    fn pool(&self) -> &Pool {
        let (pool, refresher) = (&self.root().0.pool, &self.root().0.refresher);
        if !refresher.is_completed() && Handle::try_current().is_ok() {
            refresher.call_once(|| pool.tasks.spawn(Refresher::new(Arc::clone(pool)).run()));
        }
        &self.0.pool
    }

    fn router(&self) -> Router<'_> {
        Router::new(self.pool())
    }
}

/// Sending requests.
impl Client {
    /// Sends a request in the newest version that can carry it, and waits for the response.
    ///
    /// A request is repeated if it was never sent, or if it only reads. Otherwise a failure
    /// says whether it [may have been sent](crate::Error::maybe_sent). Error codes within the
    /// response are the caller's to handle.
    pub async fn send<R: ApiRequest>(&self, target: Target, request: R) -> Result<R::Response> {
        request::send(self.pool(), target, request, false).await
    }

    /// As [`send`](Self::send), for a caller who sends the request again after a failover.
    ///
    /// A commit, a heartbeat or an idempotent batch may then be given up early, to leave a
    /// connection that seems to hang.
    pub async fn send_repeatable<R: ApiRequest>(
        &self,
        target: Target,
        request: R,
    ) -> Result<R::Response> {
        request::send(self.pool(), target, request, true).await
    }

    /// One ready connection to `target`, to learn its versions or to keep requests in order.
    pub async fn channel<R: ApiRequest>(&self, target: Target) -> Result<Channel<R>> {
        let purpose = Purpose::of(R::KEY);
        Channel::new(self.router().connection(&target, purpose).await?)
    }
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
        let (topics, scope) = (names(topics), Some(Scope::Everything));
        self.router().metadata(&topics, scope).await
    }

    /// Every topic that this client may describe, sorted by name. It follows none of them for that.
    pub async fn list_topics(&self) -> Result<Vec<Topic>> {
        let everything = MetadataRequest::default().with_topics(None);
        Ok(Topic::all_in(&self.send(Target::Any, everything).await?))
    }

    /// The cache as it is, which at first is empty.
    pub fn cached_metadata(&self) -> Arc<Metadata> {
        self.cache().current()
    }

    /// Has the metadata fetched soon, at the pace of `retry.backoff.ms`.
    pub fn request_refresh(&self) {
        self.pool().registry.topology.cache.want(Scope::Everything);
    }

    /// Waits, with no deadline, until the cache is newer than `seen`. Closing the client does not
    /// end the wait.
    pub async fn metadata_changed(&self, seen: &Metadata) -> Arc<Metadata> {
        self.cache().newer_than(seen).await
    }

    /// Follows a topic, and lets the broker create it if it does not exist.
    ///
    /// That lasts until this client [forgets](Self::forget_topic) the topic or is dropped.
    pub fn allow_creation(&self, topic: &str) {
        // A topic that can't be followed fails the call that asks about it.
        let _ = self.cache().follow(self.0.pool.id, &names([topic]), true);
    }

    /// Stops following a topic, for every clone of the client. One that needs it asks again.
    ///
    /// A [dedicated](Self::dedicated) client ends only its own use of the topic, as dropping it
    /// does. The topic stays while another client has asked for it.
    pub fn forget_topic(&self, topic: &str) {
        let user = self.0.parent.as_ref().map(|_| self.0.pool.id);
        self.cache().forget(user, Some(topic));
    }

    /// Takes in a new leader that a response named (KIP-951). An older epoch is ignored.
    pub fn hint_leader(&self, topic: &str, partition: i32, hint: LeaderHint) {
        let (leader, epoch, metadata) = (hint.leader, hint.epoch, self.cached_metadata());
        let known = metadata.partition(topic, partition);
        if leader < 0 || known.is_none_or(|known| epoch <= known.leader_epoch) {
            return;
        }
        // Or the cache would have to be copied for the change.
        drop(metadata);
        if let Some(endpoint) = hint.endpoint {
            self.registry().learn_endpoint(leader, endpoint);
        }
        (self.cache()).update(|it| it.set_leader(topic, partition, (leader, epoch)));
    }

    /// The id of the broker that coordinates `group`, from the cache if it is there.
    pub async fn coordinator(&self, group: &str) -> Result<i32> {
        self.router().coordinator(Coordinated::Group, group).await
    }

    /// Drops the cached coordinator. Call it on `NOT_COORDINATOR` and `COORDINATOR_NOT_AVAILABLE`.
    pub fn forget_coordinator(&self, group: &str) {
        (self.registry().topology).forget_coordinator(Coordinated::Group, group);
    }

    /// As [`forget_coordinator`](Self::forget_coordinator), for [`Target::TransactionCoordinator`].
    pub fn forget_transaction_coordinator(&self, transactional_id: &str) {
        (self.registry().topology).forget_coordinator(Coordinated::Transaction, transactional_id);
    }

    /// Reports that a broker answered `NOT_LEADER_OR_FOLLOWER` or `NOT_COORDINATOR`.
    ///
    /// The metadata is refreshed. If the denials go on against fresh metadata, the address leads to
    /// another broker, and the client dials again.
    pub fn report_misrouted(&self, broker: i32) {
        self.pool().registry.report_misrouted(broker);
    }
}

/// The one connection that carries all the requests of a client of the proxy.
#[cfg(feature = "proxy")]
pub async fn proxied_connection(
    client: &Client,
    target: &Target,
) -> Result<Arc<crate::connection::Connection>> {
    client.router().connection(target, Purpose::Proxied).await
}

fn names(topics: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    Vec::from_iter(topics.into_iter().map(|topic| topic.as_ref().to_owned()))
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("bootstrap_servers", &self.config().bootstrap_servers)
            .finish_non_exhaustive()
    }
}
