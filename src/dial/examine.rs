//! Takes one address through every stage, for a diagnosis.

use std::time::{Duration, SystemTime};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataResponse;
use tokio::time::{Instant, timeout_at};

use super::stages::{Progress, Session};
use super::{Dialer, cluster_id};
use crate::diagnostics::{Attempt, Cause, Outcome, Peer, Stage};

#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub timings: Vec<(Stage, Duration)>,
    pub metadata: Option<MetadataResponse>,
    pub certificate_expiry: Option<SystemTime>,
}

impl Dialer {
    /// Leaves no trace in the client's health, identity or events.
    pub async fn examine(&self, peer: &Peer) -> (Attempt, Findings) {
        let (began, mut findings) = (Instant::now(), Findings::default());
        let deadline = began + self.config.socket_connection_setup_timeout;
        let (mut stage, mut progress) = (Stage::Tcp, Progress::Start { is_listed: true });
        let cause = loop {
            let Some(next) = progress.next_stage() else {
                break None;
            };
            let stage_began = Instant::now();
            stage = next;
            let advanced = match progress {
                Progress::LoggedIn(session) => {
                    let checked = timeout_at(deadline, self.identify(peer, session, &mut findings));
                    (checked.await).unwrap_or_else(|_| Err(Cause::silence_at(deadline)))
                }
                earlier => self.advance(peer, earlier, deadline).await,
            };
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
        findings: &mut Findings,
    ) -> Result<Progress, Cause> {
        let answer = self.describe_cluster(&mut session).await?;
        let answer = findings.metadata.insert(answer);
        if let Some(error) = ResponseError::try_from_code(answer.error_code) {
            return Err(Cause::Broker(error));
        }
        let found = cluster_id(answer);
        self.identity.lock().check(found)?;
        self.confirm_node(peer, found, &mut session).await?;
        Ok(Progress::Verified(session))
    }
}
