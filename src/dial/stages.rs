//! The steps from an address to a ready connection, one function each.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Request;
use tokio::time::{Instant, timeout_at};

use super::{Dialer, cluster_id, login};
use crate::config::{Endpoint, RecoveryStrategy};
use crate::connection::{Driver, Link, Versions};
use crate::diagnostics::{Attempt, Cause, Origin, Peer, Shortage, Stage};
use crate::net::Socket;

/// The oldest version that names the client's software, and one that Kafka 2.4 takes.
const GREETING_VERSION: i16 = 3;
/// The first version of ApiVersions that checks the cluster and the node (KIP-1242).
const IDENTITY_VERSION: i16 = 5;
/// Keeps arithmetic on a lifetime that a broker chose from overflowing.
const LONGEST_SESSION: Duration = Duration::from_secs(30 * 86_400);

/// An attempt between two stages.
pub(super) enum Progress {
    Start { is_listed: bool },
    Connected(Box<dyn Socket>, SessionInfo),
    Secured(Box<Session>),
    Greeted(Box<Session>),
    LoggedIn(Box<Session>),
    Verified(Box<Session>),
}

/// A socket that is ready for Kafka's protocol.
pub(crate) struct Session {
    pub link: Link,
    pub(super) versions: Versions,
    pub info: SessionInfo,
    /// The cluster that it was checked against, if it was.
    pub cluster: Option<String>,
}

/// What the stages have learned.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SessionInfo {
    /// Whether DNS was known to list the address when the attempt began.
    pub is_listed: bool,
    pub round_trip: Duration,
    pub certificate_expiry: Option<SystemTime>,
    /// Whether the peer confirmed that it is the broker that was wanted.
    pub node_confirmed: bool,
}

/// A connection that has passed every stage.
pub(crate) struct Ready {
    pub peer: Peer,
    pub attempts: Vec<Attempt>,
    pub session: Box<Session>,
}

impl Session {
    pub fn into_driver(self, peer: Peer, dialer: &Dialer) -> Driver {
        let (config, observer) = (Arc::clone(&dialer.config), Arc::clone(&dialer.observer));
        Driver::new(
            self.link,
            peer,
            self.info.node_confirmed,
            self.versions,
            self.info.round_trip,
            config,
            observer,
        )
    }
}

impl Progress {
    /// The stage that comes next; `None` once the connection is ready.
    pub fn next_stage(&self) -> Option<Stage> {
        match self {
            Self::Start { .. } => Some(Stage::Tcp),
            Self::Connected(..) => Some(Stage::Tls),
            Self::Secured(_) => Some(Stage::Handshake),
            Self::Greeted(_) => Some(Stage::Auth),
            Self::LoggedIn(_) => Some(Stage::Metadata),
            Self::Verified(_) => None,
        }
    }

    pub fn info(&self) -> Option<&SessionInfo> {
        match self {
            Self::Start { .. } => None,
            Self::Connected(_, info) => Some(info),
            Self::Secured(it) | Self::Greeted(it) | Self::LoggedIn(it) | Self::Verified(it) => {
                Some(&it.info)
            }
        }
    }

    /// Whether the peer has shown that it is a Kafka broker.
    pub fn has_answered(&self) -> bool {
        self.next_stage()
            .is_none_or(|stage| stage > Stage::Handshake)
    }
}

impl Dialer {
    /// Runs the next stage, and passes over those that the settings leave out.
    pub(super) async fn advance(
        &self,
        peer: &Peer,
        progress: Progress,
        deadline: Instant,
    ) -> Result<Progress, Cause> {
        let stage = async {
            match progress {
                Progress::Start { is_listed } => {
                    let route = self.routes.route(&peer.endpoint).map_err(Cause::Lookup)?;
                    self.connect(&route.target, peer.address, is_listed).await
                }
                Progress::Connected(socket, info) => self.secure(peer, socket, info).await,
                Progress::Secured(session) => self.greet(session).await,
                Progress::Greeted(session) => self.log_in(peer, session).await,
                Progress::LoggedIn(session) => self.verify(peer, session).await,
                done @ Progress::Verified(_) => Ok(done),
            }
        };
        (timeout_at(deadline, stage).await).unwrap_or_else(|_| Err(Cause::silence_at(deadline)))
    }

    /// Whether the peer shows by `deadline` that it is a broker. It leaves no trace.
    pub async fn answers(&self, peer: &Peer, deadline: Instant) -> bool {
        let mut progress = Progress::Start { is_listed: false };
        while let Ok(further) = self.advance(peer, progress, deadline).await {
            if further.has_answered() {
                return true;
            }
            progress = further;
        }
        false
    }

    /// How long the peer takes to show that it is a broker, if it does by `deadline`.
    pub async fn time_handshake(&self, peer: &Peer, deadline: Instant) -> Option<Duration> {
        let began = Instant::now();
        self.answers(peer, deadline).await.then(|| began.elapsed())
    }

    pub(super) async fn connect(
        &self,
        target: &Endpoint,
        address: SocketAddr,
        is_listed: bool,
    ) -> Result<Progress, Cause> {
        let began = Instant::now();
        let socket = match self.routes.open(target, address).await {
            // For IPv6 it more often means that this machine has no address of that family.
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable && address.is_ipv4() => {
                return Err(Cause::Shortage(Shortage::Ports));
            }
            connected => connected?,
        };
        let info = SessionInfo {
            is_listed,
            round_trip: (socket.tcp_state()).map_or(began.elapsed(), |tcp| tcp.round_trip),
            ..SessionInfo::default()
        };
        Ok(if self.security.uses_tls() {
            Progress::Connected(socket, info)
        } else {
            self.begin_session(socket, info)
        })
    }

    async fn secure(
        &self,
        peer: &Peer,
        socket: Box<dyn Socket>,
        mut info: SessionInfo,
    ) -> Result<Progress, Cause> {
        let secured = self.security.secure(&peer.endpoint.host, socket).await;
        let secured = secured.map_err(Cause::Security)?;
        info.certificate_expiry = secured.certificate_expiry;
        Ok(self.begin_session(secured.socket, info))
    }

    fn begin_session(&self, socket: Box<dyn Socket>, info: SessionInfo) -> Progress {
        let link = Link::new(socket, &self.config);
        Progress::Secured(Box::new(Session {
            link,
            versions: Versions::default(),
            cluster: None,
            info,
        }))
    }

    async fn greet(&self, mut session: Box<Session>) -> Result<Progress, Cause> {
        let mut version = GREETING_VERSION;
        loop {
            let asked = Instant::now();
            let answer = session.link.api_versions(version, None).await?;
            // Without TCP's counters, the time to connect includes the wait for each lost SYN.
            session.info.round_trip = session.info.round_trip.min(asked.elapsed());
            session.versions = Versions::from(&answer);
            match ResponseError::try_from_code(answer.error_code) {
                None if self.security.sasl().is_some() => return Ok(Progress::Greeted(session)),
                None => return Ok(Progress::LoggedIn(session)),
                Some(ResponseError::UnsupportedVersion) if version > 0 => {
                    let offered = session.versions.newest_offered(ApiKey::ApiVersions);
                    version = offered.filter(|it| (0..version).contains(it)).unwrap_or(0);
                }
                Some(error) => return Err(Cause::Broker(error)),
            }
        }
    }

    /// The cluster is checked only after the login, and an address that DNS dropped may be anyone's.
    async fn log_in(&self, peer: &Peer, mut session: Box<Session>) -> Result<Progress, Cause> {
        if let Some(sasl) = self.security.sasl() {
            let is_unlisted = !session.info.is_listed && self.is_unlisted(peer).await;
            if is_unlisted && self.config.reveals_secret() && !self.security.checks_names() {
                return Err(Cause::Unlisted { refusal: None });
            }
            let began = Instant::now();
            let (link, versions) = (&mut session.link, &session.versions);
            let lifetime = match login::log_in(link, versions, sasl, &peer.endpoint.host).await {
                Err(cause) if is_unlisted && cause.is_rejection() => {
                    let refusal = Some(Box::new(cause));
                    return Err(Cause::Unlisted { refusal });
                }
                outcome => outcome?,
            };
            session.link.login = lifetime.map(|lifetime| (began, lifetime.min(LONGEST_SESSION)));
        }
        Ok(Progress::LoggedIn(session))
    }

    /// Checks that the address still belongs to the right cluster and broker.
    async fn verify(&self, peer: &Peer, mut session: Box<Session>) -> Result<Progress, Cause> {
        // Even unchecked, a bootstrap address must show that it gives metadata.
        if !self.identity.lock().is_enforced() && peer.origin != Origin::Bootstrap {
            return Ok(Progress::Verified(session));
        }
        let cluster = self.identity.lock().cluster().map(str::to_owned);
        let confirmed = self.confirm_node(peer, cluster.as_deref(), &mut session);
        match confirmed.await {
            Ok(true) => (session.info.node_confirmed, session.cluster) = (true, cluster),
            Ok(false) => self.check_cluster(peer, &mut session).await?,
            Err(denial @ Cause::WrongBroker { .. }) => {
                // The denial doesn't say which id is wrong, and Metadata does.
                return Err(match self.check_cluster(peer, &mut session).await {
                    Err(cause @ Cause::WrongCluster { .. }) => cause,
                    _ => denial,
                });
            }
            Err(cause) => return Err(cause),
        }
        Ok(Progress::Verified(session))
    }

    /// Asks the peer whether it is the broker that was wanted. `false` if it cannot be asked.
    pub(super) async fn confirm_node(
        &self,
        peer: &Peer,
        cluster: Option<&str>,
        session: &mut Session,
    ) -> Result<bool, Cause> {
        let offered =
            session.versions.newest_offered(ApiKey::ApiVersions) >= Some(IDENTITY_VERSION);
        let (Origin::Broker(node), Some(cluster), true) = (peer.origin, cluster, offered) else {
            return Ok(false);
        };
        let answer = (session.link).api_versions(IDENTITY_VERSION, Some((cluster, node)));
        let answer = answer.await.map_err(|cause| self.suspect_sasl(cause))?;
        match ResponseError::try_from_code(answer.error_code) {
            None => Ok(true),
            Some(ResponseError::UnsupportedVersion) => Ok(false),
            Some(ResponseError::RebootstrapRequired) => Err(Cause::WrongBroker { expected: node }),
            Some(error) => Err(Cause::Broker(error)),
        }
    }

    async fn check_cluster(&self, peer: &Peer, session: &mut Session) -> Result<(), Cause> {
        let answer = self.describe_cluster(session).await?;
        let (found, mut identity) = (cluster_id(&answer), self.identity.lock());
        let Some(error) = ResponseError::try_from_code(answer.error_code) else {
            session.cluster = found.map(str::to_owned);
            return identity.admit(found, peer.origin);
        };
        let ours = found.is_none() || found == identity.cluster();
        let recovers = self.config.metadata_recovery_strategy == RecoveryStrategy::Rebootstrap;
        if error == ResponseError::RebootstrapRequired && ours && recovers {
            identity.release();
        }
        Err(Cause::Broker(error))
    }

    pub(super) async fn describe_cluster(
        &self,
        session: &mut Session,
    ) -> Result<MetadataResponse, Cause> {
        // In version 0 an empty list asks for every topic.
        let versions = session.versions.common(MetadataRequest::KEY);
        let newest = versions.map(|common| *common.end()).filter(|&it| it > 0);
        let version = newest.ok_or(Cause::Incompatible("Metadata"))?;
        let request = MetadataRequest::default().with_topics(Some(Vec::new()));
        (session.link.call(&request, version).await).map_err(|cause| self.suspect_sasl(cause))
    }

    /// A SASL listener answers ApiVersions, and hangs up on whatever follows.
    fn suspect_sasl(&self, cause: Cause) -> Cause {
        match cause {
            Cause::Closed if self.security.sasl().is_none() => Cause::SaslRequired,
            other => other,
        }
    }
}
