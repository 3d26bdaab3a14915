//! Finds the broker that coordinates a group.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::protocol::StrBytes;

use super::ask_anyone;
use crate::cluster::pool::Pool;
use crate::cluster::topology::Topology;
use crate::config::Endpoint;
use crate::diagnostics::{Problem, Result};

const FIRST_BATCHED: i16 = 4;
/// Past this the cache starts again, which costs each group one request.
const MAX_CACHED: usize = 10_000;

/// From the cache, or else by asking once.
pub(super) async fn find(pool: &Pool, group: &str) -> Result<i32> {
    let Topology {
        coordinators,
        cache,
        ..
    } = &pool.registry.topology;
    let cached = coordinators.lock().get(group).copied();
    if let Some(id) = cached.filter(|&id| cache.current().broker(id).is_some()) {
        return Ok(id);
    }
    let (id, endpoint) = ask(pool, group).await?;
    // The coordinator can be news to our metadata.
    pool.registry.learn_endpoint(id, endpoint);
    let mut coordinators = coordinators.lock();
    if coordinators.len() >= MAX_CACHED {
        coordinators.clear();
    }
    coordinators.insert(group.to_owned(), id);
    Ok(id)
}

async fn ask(pool: &Pool, group: &str) -> Result<(i32, Endpoint)> {
    let request = |version| {
        let (request, key) = (
            FindCoordinatorRequest::default(),
            StrBytes::from_string(group.to_owned()),
        );
        if version >= FIRST_BATCHED {
            request.with_coordinator_keys(vec![key])
        } else {
            request.with_key(key)
        }
    };
    let (answer, _) = ask_anyone(pool, request).await?;
    let (code, id, host, port) = match answer.coordinators.first() {
        Some(it) => (it.error_code, it.node_id.0, &it.host, it.port),
        None => (
            answer.error_code,
            answer.node_id.0,
            &answer.host,
            answer.port,
        ),
    };
    match (ResponseError::try_from_code(code), u16::try_from(port)) {
        (None, Ok(port @ 1..)) if id >= 0 => Ok((id, Endpoint::new(host.as_str(), port))),
        (error, _) => {
            let error = error.unwrap_or(ResponseError::CoordinatorNotAvailable);
            Err(Problem::Broker(format!("the coordinator of group {group}"), error).into())
        }
    }
}
