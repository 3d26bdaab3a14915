//! Asks any broker a question, without waiting on one that has gone quiet.
//!
//! A paused broker keeps its connection, since it may only be slow. But who leads now has to come
//! from somewhere, so the same question also goes over a standby connection.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Purpose;
use super::shared::Shared;
use super::slot::Key;
use crate::connection::{ApiRequest, Connection};
use crate::diagnostics::{Peer, Problem, Result};

/// Long enough for a side dial to settle the matter first.
const HEDGE_AFTER: Duration = Duration::from_millis(500);
/// How long a standby may be suspect before another is dialled.
const STANDBY_PATIENCE: Duration = Duration::from_secs(5);

impl Shared {
    /// Sends the read-only request that `build` makes for a version. Gives the first answer.
    pub async fn ask_anyone<R: ApiRequest>(
        self: &Arc<Self>,
        build: impl Fn(i16) -> R,
    ) -> Result<(R::Response, Arc<Connection>)> {
        let standby = async {
            self.until_suspect(Purpose::General, HEDGE_AFTER).await;
            loop {
                tokio::select! {
                    biased;
                    answer = self.ask(Purpose::Standby, &build) => match answer {
                        Ok(answer) => return answer,
                        Err(_) => sleep(HEDGE_AFTER).await,
                    },
                    quiet = self.until_suspect(Purpose::Standby, STANDBY_PATIENCE) => {
                        quiet.abort(&Problem::Retired(quiet.peer.clone()).into());
                    }
                }
            }
        };
        tokio::select! {
            biased;
            answer = self.ask(Purpose::General, &build) => answer,
            answer = standby => Ok(answer),
        }
    }

    async fn ask<R: ApiRequest>(
        self: &Arc<Self>,
        purpose: Purpose,
        build: impl Fn(i16) -> R,
    ) -> Result<(R::Response, Arc<Connection>)> {
        loop {
            let connection = self.any_connection(purpose).await?;
            let version = *connection.versions_of::<R>()?.end();
            let answer = async { connection.submit(&build(version), version).await?.await }.await;
            match answer {
                Err(error) if error.failed_over() => {}
                answer => return Ok((answer?, connection)),
            }
        }
    }

    /// Looks every `period`, until the connection is suspect and there is another name to ask at.
    async fn until_suspect(&self, purpose: Purpose, period: Duration) -> Arc<Connection> {
        loop {
            sleep(period).await;
            let connection = self.pool.connection(Key::any(purpose));
            match connection.filter(|connection| connection.is_suspect()) {
                Some(connection) if self.has_other_than(&connection.peer) => return connection,
                _ => {}
            }
        }
    }

    /// A lone broker behind a lone bootstrap name is left to the side dials.
    fn has_other_than(&self, peer: &Peer) -> bool {
        let seeds = &self.config.bootstrap_servers;
        self.cache.current().brokers().len() > 1 || seeds.iter().any(|it| *it != peer.endpoint)
    }
}
