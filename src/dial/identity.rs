//! Which cluster the client belongs to.

use kafka_protocol::messages::MetadataResponse;

use crate::Config;
use crate::diagnostics::{Cause, Origin};

/// What Redpanda reports until its cluster has an id.
const PLACEHOLDER: &str = "redpanda.initializing";

/// The id of the cluster that a reply comes from, if it has one yet.
pub(crate) fn cluster_id(reply: &MetadataResponse) -> Option<&str> {
    reply.cluster_id.as_deref().filter(|&id| id != PLACEHOLDER)
}

#[derive(Debug)]
pub(crate) struct Identity {
    cluster: Option<String>,
    configured: bool,
    enforced: bool,
    /// Whether the next cluster to answer at a bootstrap name may take over.
    released: bool,
}

impl Identity {
    pub fn new(config: &Config) -> Self {
        let configured = config.cluster_id.is_some();
        Self {
            cluster: config.cluster_id.clone(),
            configured,
            enforced: configured || config.metadata_cluster_check_enable,
            released: false,
        }
    }

    pub fn cluster(&self) -> Option<&str> {
        self.cluster.as_deref()
    }

    /// Whether new connections have to be checked.
    pub fn is_enforced(&self) -> bool {
        self.enforced
    }

    pub fn is_released(&self) -> bool {
        self.released
    }

    /// Lets another cluster take over, unless `cluster.id` forbids it. Says whether one now may.
    pub fn release(&mut self) -> bool {
        self.released = !self.configured;
        self.released
    }

    /// Judges the id that a peer reports. Only `cluster.id` insists on one.
    pub fn check(&self, found: Option<&str>) -> Result<(), Cause> {
        match (self.cluster(), found) {
            (_, None) if self.configured => Err(Cause::NoClusterId),
            (Some(expected), Some(found)) if expected != found => Err(Cause::WrongCluster {
                expected: expected.to_owned(),
                found: found.to_owned(),
            }),
            _ => Ok(()),
        }
    }

    /// Checks the id that a peer reports, and pins it if none is pinned or another may take over.
    pub fn admit(&mut self, found: Option<&str>, origin: Origin) -> Result<(), Cause> {
        // An advertised name belongs to the old cluster, so it cannot vouch for a new one.
        if self.enforced && !(self.released && origin == Origin::Bootstrap) {
            self.check(found)?;
        }
        if let Some(found) = found {
            (self.cluster, self.released) = (Some(found.to_owned()), false);
        }
        Ok(())
    }
}
