//! Sends one request, and repeats it while that is safe.

use tokio::time::Instant;

use super::{Router, Target};
use crate::cluster::pool::Pool;
use crate::connection::{ApiRequest, Connection};
use crate::diagnostics::{ErrorKind, Problem, Result};
use crate::retry::Retries;
use crate::wire::api::{Profile, Purpose, Repeat, version_ceiling};

pub async fn send<R: ApiRequest>(
    pool: &Pool,
    target: Target,
    request: R,
    caller_repeats: bool,
) -> Result<R::Response> {
    let (cache, config) = (&pool.registry.topology.cache, &pool.registry.config);
    let (mut router, mut retries) = (Router::new(pool), Retries::default());
    let (generation, profile) = (cache.current().generation, Profile::of(&request));
    let mut repeat_until = router.deadline + profile.hold;
    let mut was_sent = false;
    // What nobody will repeat is not put at risk for speed.
    let repeat = if caller_repeats || profile.is_reply_reusable {
        profile.repeat
    } else {
        Repeat::Never
    };
    let error = loop {
        let connection = match router.connection(&target, Purpose::of(R::KEY)).await {
            Ok(connection) => connection,
            Err(error) => break error,
        };
        let error = match exchange(&connection, &request, repeat).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        was_sent |= error.maybe_sent();
        // It has only waited for room, on a connection that has made way for a ready one.
        if !was_sent && error.failed_over() {
            repeat_until = Instant::now() + config.request_timeout;
        }
        router.deadline = repeat_until;
        if cache.current().generation != generation || Instant::now() >= repeat_until {
            break error;
        }
        let retry = router.retry(error, profile.is_reply_reusable, &mut retries);
        if let Err(error) = retry.await {
            break error;
        }
    };
    Err(if was_sent {
        error.after_sending()
    } else {
        error
    })
}

async fn exchange<R: ApiRequest>(
    connection: &Connection,
    request: &R,
    repeat: Repeat,
) -> Result<R::Response> {
    let versions = connection.versions_of::<R>()?;
    let newest = version_ceiling(request).min(*versions.end());
    let mut first_refusal = None;
    for version in (*versions.start()..=newest).rev() {
        match connection.submit(request, version, repeat).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                first_refusal.get_or_insert(error)
            }
            submitted => return submitted?.await,
        };
    }
    let what = "this request with topic names".to_owned();
    Err(first_refusal.unwrap_or_else(|| Problem::NoVersion(connection.peer.clone(), what).into()))
}
