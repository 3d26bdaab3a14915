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

    /// Judges a peer that reports no id. Only `cluster.id` insists on one.
    pub fn admit_unnamed(&self) -> Result<(), Cause> {
        if self.configured {
            return Err(Cause::NoClusterId);
        }
        Ok(())
    }

    /// Checks the id that a peer reports, and pins it if none is pinned.
    pub fn admit(&mut self, found: Option<&str>, origin: Origin) -> Result<(), Cause> {
        let Some(found) = found else {
            return self.admit_unnamed();
        };
        // An advertised name belongs to the old cluster, so it cannot vouch for a new one.
        let open = !self.enforced || (self.released && origin == Origin::Bootstrap);
        if let Some(expected) = self
            .cluster
            .as_ref()
            .filter(|&pinned| pinned != found && !open)
        {
            return Err(Cause::WrongCluster {
                expected: expected.clone(),
                found: found.to_owned(),
            });
        }
        (self.cluster, self.released) = (Some(found.to_owned()), false);
        Ok(())
    }
}
