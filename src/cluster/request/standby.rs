//! Asks any broker a question, without waiting on one that has gone quiet.
//!
//! A paused broker keeps its connection, since it may only be slow. But who leads now has to come
//! from somewhere, so the same question also goes over a standby connection.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::cluster::failover::timing::{STANDBY_AFTER, STANDBY_TIMEOUT};
use crate::cluster::pool::Pool;
use crate::connection::{ApiRequest, Connection};
use crate::diagnostics::{Peer, Problem, Result};
use crate::wire::api::{Purpose, Repeat};

/// Sends the read-only request that `build` makes for a version. Gives the first answer.
pub async fn ask_anyone<R: ApiRequest>(
    pool: &Pool,
    build: impl Fn(i16) -> R,
) -> Result<(R::Response, Arc<Connection>)> {
    let standby = async {
        if suspect(pool, Purpose::General).is_none() {
            until_suspect(pool, Purpose::General, STANDBY_AFTER).await;
        }
        loop {
            tokio::select! {
                biased;
                answer = ask(pool, Purpose::Standby, &build) => match answer {
                    Ok(answer) => return answer,
                    Err(_) => sleep(STANDBY_AFTER).await,
                },
                quiet = until_suspect(pool, Purpose::Standby, STANDBY_TIMEOUT) => {
                    quiet.abort(&Problem::Retired(quiet.peer.clone()).into());
                }
            }
        }
    };
    tokio::select! {
        biased;
        answer = ask(pool, Purpose::General, &build) => answer,
        answer = standby => Ok(answer),
    }
}

/// Waits until [`ask_anyone`] can begin. The usual connection may have hung after it stopped taking
/// requests, and then only the standby can.
pub async fn until_anyone_can_be_asked(pool: &Pool) -> Result<()> {
    tokio::select! {
        biased;
        connected = pool.root().any_connection(Purpose::General) => connected.map(drop),
        _ = until_suspect(pool, Purpose::General, STANDBY_AFTER) => Ok(()),
    }
}

async fn ask<R: ApiRequest>(
    pool: &Pool,
    purpose: Purpose,
    build: impl Fn(i16) -> R,
) -> Result<(R::Response, Arc<Connection>)> {
    loop {
        let connection = pool.root().any_connection(purpose).await?;
        let version = *connection.versions_of::<R>()?.end();
        let answer = async {
            connection
                .submit(&build(version), version, Repeat::Freely)
                .await?
                .await
        }
        .await;
        match answer {
            Err(error) if error.failed_over() => {}
            answer => return Ok((answer?, connection)),
        }
    }
}

async fn until_suspect(pool: &Pool, purpose: Purpose, period: Duration) -> Arc<Connection> {
    loop {
        sleep(period).await;
        if let Some(connection) = suspect(pool, purpose) {
            return connection;
        }
    }
}

/// The connection, if it is suspect and there is another name to ask at.
fn suspect(pool: &Pool, purpose: Purpose) -> Option<Arc<Connection>> {
    let connection = pool.root().connection(purpose);
    connection.filter(|it| it.is_suspect() && has_other_than(pool, &it.peer))
}

/// A lone broker behind a lone bootstrap name is left to the side dials.
fn has_other_than(pool: &Pool, peer: &Peer) -> bool {
    let seeds = &pool.registry.config.bootstrap_servers;
    pool.registry.topology.cache.current().brokers().len() > 1
        || seeds.iter().any(|it| *it != peer.endpoint)
}
