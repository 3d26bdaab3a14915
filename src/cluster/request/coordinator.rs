//! Finds the broker that coordinates a group or a transactional id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FindCoordinatorRequest;

use super::ask_anyone;
use crate::cluster::pool::Pool;
use crate::cluster::topology::Coordinated;
use crate::config::Endpoint;
use crate::diagnostics::{Problem, Result};

const FIRST_BATCHED: i16 = 4;
/// Past this the cache starts again, which costs each key one request.
const MAX_CACHED: usize = 10_000;

/// From the cache, or else by asking once.
pub(super) async fn find(pool: &Pool, kind: Coordinated, key: &str) -> Result<i32> {
    let topology = &pool.registry.topology;
    let (coordinators, cache) = (&topology.coordinators, &topology.cache);
    let cached = coordinators.lock().get(&(kind, key.to_owned())).copied();
    match cached.filter(|&id| cache.current().broker(id).is_some()) {
        Some(id) => Ok(id),
        None => refresh(pool, kind, key).await,
    }
}

/// Asks once. Until the answer comes, others go on using the cache.
pub(super) async fn refresh(pool: &Pool, kind: Coordinated, key: &str) -> Result<i32> {
    let topology = &pool.registry.topology;
    let (coordinators, cache) = (&topology.coordinators, &topology.cache);
    let generation = cache.current().generation;
    let (id, endpoint) = ask(pool, kind, key).await?;
    // While this is held, the cluster can't change.
    let _identity = pool.registry.dialer.identity.lock();
    if cache.current().generation != generation {
        return Err(Problem::Interrupted("the client moved to another cluster").into());
    }
    // The coordinator can be news to our metadata.
    pool.registry.learn_endpoint(id, endpoint);
    let mut coordinators = coordinators.lock();
    if coordinators.len() >= MAX_CACHED {
        coordinators.clear();
    }
    coordinators.insert((kind, key.to_owned()), id);
    Ok(id)
}

async fn ask(pool: &Pool, kind: Coordinated, key: &str) -> Result<(i32, Endpoint)> {
    let request = |version| {
        let request = FindCoordinatorRequest::default().with_key_type(kind as i8);
        let key = key.to_owned().into();
        if version >= FIRST_BATCHED {
            request.with_coordinator_keys(vec![key])
        } else {
            request.with_key(key)
        }
    };
    let (reply, _) = ask_anyone(pool, request).await?;
    let (code, id, host, port) = match reply.coordinators.first() {
        Some(it) => (it.error_code, it.node_id.0, &it.host, it.port),
        None => (reply.error_code, reply.node_id.0, &reply.host, reply.port),
    };
    match (ResponseError::try_from_code(code), u16::try_from(port)) {
        (None, Ok(port @ 1..)) if id >= 0 => Ok((id, Endpoint::new(host.as_str(), port))),
        (error, _) => {
            let error = error.unwrap_or(ResponseError::CoordinatorNotAvailable);
            let subject = match kind {
                Coordinated::Group => format!("the coordinator of group {key}"),
                Coordinated::Transaction => format!("the coordinator of transactional.id {key}"),
            };
            Err(Problem::Broker(subject, error).into())
        }
    }
}
