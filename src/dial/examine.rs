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
        let (began, mut stage, mut findings) = (Instant::now(), Stage::Tcp, Findings::default());
        let stages = self.run_stages(peer, &mut stage, &mut findings);
        let deadline = began + self.config.socket_connection_setup_timeout;
        let result = timeout_at(deadline, stages).await;
        let cause = result.map_or_else(|_| Some(Cause::silence_at(deadline)), Result::err);
        let outcome = cause.as_ref().map_or(Outcome::Connected, Cause::outcome);
        let attempt = Attempt {
            cause,
            elapsed: began.elapsed(),
            ..Attempt::at(peer, stage, outcome)
        };
        (attempt, findings)
    }

    async fn run_stages(
        &self,
        peer: &Peer,
        stage: &mut Stage,
        findings: &mut Findings,
    ) -> Result<(), Cause> {
        let mut progress = Progress::Start { is_listed: true };
        while let Some(next) = progress.next_stage() {
            let began = Instant::now();
            *stage = next;
            progress = match progress {
                Progress::LoggedIn(mut session) => {
                    self.identify(peer, &mut session, findings).await?;
                    Progress::Verified(session)
                }
                earlier => self.advance(peer, earlier).await?,
            };
            findings.timings.push((next, began.elapsed()));
            findings.certificate_expiry = progress.info().and_then(|info| info.certificate_expiry);
        }
        Ok(())
    }

    async fn identify(
        &self,
        peer: &Peer,
        session: &mut Session,
        findings: &mut Findings,
    ) -> Result<(), Cause> {
        let answer = findings
            .metadata
            .insert(self.describe_cluster(session).await?);
        if let Some(error) = ResponseError::try_from_code(answer.error_code) {
            return Err(Cause::Broker(error));
        }
        let found = cluster_id(answer);
        if found.is_none() {
            self.identity.lock().admit_unnamed()?;
        }
        let pinned = self.identity.lock().cluster().map(str::to_owned);
        if let Some((expected, found)) = pinned
            .zip(found)
            .filter(|(expected, found)| expected != found)
        {
            return Err(Cause::WrongCluster {
                expected,
                found: found.to_owned(),
            });
        }
        self.confirm_node(peer, found, session).await.map(drop)
    }
}
