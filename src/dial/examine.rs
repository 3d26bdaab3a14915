//! Takes one address through every stage, for a diagnosis.

use std::time::{Duration, SystemTime};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{DescribeConfigsRequest, MetadataResponse};
use kafka_protocol::protocol::Request;
use tokio::time::{Instant, timeout_at};

use super::stages::{Progress, Session};
use super::{Destination, Dialer, cluster_id};
use crate::config::Endpoint;
use crate::diagnostics::{Attempt, Cause, Origin, Outcome, Peer, Stage};

/// The type of resource under which a broker describes its own settings.
const BROKER_RESOURCE: i8 = 4;

#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub timings: Vec<(Stage, Duration)>,
    pub metadata: Option<MetadataResponse>,
    pub certificate_expiry: Option<SystemTime>,
    pub node_confirmed: bool,
}

impl Dialer {
    /// Leaves no trace in the client's health, identity or events. With a `target`, it tries a
    /// mapping of the peer's name to that.
    pub async fn examine(
        &self,
        mut peer: Peer,
        target: Option<&Endpoint>,
        last: Stage,
    ) -> (Attempt, Findings) {
        let (began, mut findings) = (Instant::now(), Findings::default());
        let deadline = began + self.config.socket_connection_setup_timeout;
        if target.is_none() && self.takes_canonical_names(&Destination::of(&peer)) {
            let canonical = timeout_at(deadline, self.canonical_peer(peer.address)).await;
            peer = canonical.unwrap_or(peer);
        }
        let peer = &peer;
        let (mut stage, mut progress) = (Stage::Tcp, Progress::Start { is_listed: true });
        let cause = loop {
            let Some(next) = progress.next_stage().filter(|it| *it <= last) else {
                break None;
            };
            let stage_began = Instant::now();
            stage = next;
            let advance = async {
                match (progress, target) {
                    (Progress::Start { .. }, Some(target)) => {
                        self.connect(target, peer.address, true).await
                    }
                    (Progress::LoggedIn(session), _) => {
                        (self.identify(peer, session, target.is_some(), &mut findings)).await
                    }
                    (earlier, _) => self.advance(peer, earlier, deadline).await,
                }
            };
            let advanced = timeout_at(deadline, advance).await;
            let advanced = advanced.unwrap_or_else(|_| Err(Cause::silence_at(deadline)));
            progress = match advanced {
                Ok(progress) => progress,
                Err(cause) => break Some(cause),
            };
            findings.timings.push((stage, stage_began.elapsed()));
            findings.certificate_expiry = progress.info().and_then(|it| it.certificate_expiry);
        };
        let outcome = cause.as_ref().map_or(Outcome::Connected, Cause::outcome);
        let mut attempt = Attempt::at(peer, stage, outcome);
        (attempt.cause, attempt.elapsed) = (cause, began.elapsed());
        (attempt, findings)
    }

    async fn identify(
        &self,
        peer: &Peer,
        mut session: Box<Session>,
        insists: bool,
        findings: &mut Findings,
    ) -> Result<Progress, Cause> {
        let answer = self.describe_cluster(&mut session).await?;
        let answer = findings.metadata.insert(answer);
        if let Some(error) = ResponseError::try_from_code(answer.error_code) {
            return Err(Cause::Broker(error));
        }
        let found = cluster_id(answer);
        self.identity.lock().check(found)?;
        findings.node_confirmed = self.confirm_node(peer, found, &mut session).await?;
        if let (Origin::Broker(id), true) = (peer.origin, insists && !findings.node_confirmed) {
            findings.node_confirmed = describes_broker(&mut session, id).await;
        }
        Ok(Progress::Verified(session))
    }
}

/// A broker describes its own settings and no other's, which tells who it is where ApiVersions can't.
async fn describes_broker(session: &mut Session, id: i32) -> bool {
    let Some(versions) = session.versions.common(DescribeConfigsRequest::KEY) else {
        return false;
    };
    let broker = DescribeConfigsResource::default()
        .with_resource_type(BROKER_RESOURCE)
        .with_resource_name(id.to_string().into())
        .with_configuration_keys(Some(vec!["broker.id".into()]));
    let request = DescribeConfigsRequest::default().with_resources(vec![broker]);
    let reply = session.link.call(&request, *versions.end()).await;
    reply.is_ok_and(|reply| matches!(&reply.results[..], [only] if only.error_code == 0))
}
