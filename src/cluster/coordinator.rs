//! Finds the broker that coordinates a group.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::protocol::StrBytes;

use super::shared::Shared;
use crate::config::Endpoint;
use crate::diagnostics::{Problem, Result};

const FIRST_BATCHED: i16 = 4;
/// Past this the cache starts again, which costs each group one request.
const MAX_CACHED: usize = 10_000;

impl Shared {
    /// From the cache, or else by asking once.
    pub async fn coordinator(self: &Arc<Self>, group: &str) -> Result<i32> {
        let cached = self.coordinators.lock().get(group).copied();
        if let Some(id) = cached.filter(|&id| self.cache.current().broker(id).is_some()) {
            return Ok(id);
        }
        let (id, endpoint) = self.find_coordinator(group).await?;
        // The coordinator can be news to our metadata.
        self.learn_endpoint(id, endpoint);
        let mut cache = self.coordinators.lock();
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.insert(group.to_owned(), id);
        Ok(id)
    }

    pub fn forget_coordinator(&self, group: &str) {
        self.coordinators.lock().remove(group);
    }

    async fn find_coordinator(self: &Arc<Self>, group: &str) -> Result<(i32, Endpoint)> {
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
        let (answer, _) = self.ask_anyone(request).await?;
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
}
