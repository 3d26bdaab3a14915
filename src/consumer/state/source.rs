//! Which replica a partition's records come from (KIP-392).

use std::time::Duration;

use tokio::time::Instant;

/// How long a leader serves a partition whose follower has failed.
const AFTER_FAILURE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Source {
    #[default]
    Leader,
    /// The leader is asked again `until` then, since it may know a better one.
    Follower { id: i32, until: Instant },
    /// The leader stands in until this follower's fetch has ended.
    Silent { id: i32, until: Instant },
    /// The leader is not told the rack until then, or it would name the same follower.
    Failed { until: Instant },
}

impl Source {
    pub fn failed(now: Instant) -> Self {
        let until = now + AFTER_FAILURE;
        Self::Failed { until }
    }

    /// The follower that has a part, even a silent one.
    pub fn follower(self) -> Option<i32> {
        match self {
            Self::Follower { id, .. } | Self::Silent { id, .. } => Some(id),
            Self::Leader | Self::Failed { .. } => None,
        }
    }

    pub fn broker(self, leader: i32) -> i32 {
        match self {
            Self::Follower { id, .. } => id,
            _ => leader,
        }
    }

    pub fn avoids_follower(self, now: Instant) -> bool {
        match self {
            Self::Silent { .. } => true,
            Self::Failed { until } => now < until,
            Self::Leader | Self::Follower { .. } => false,
        }
    }

    pub fn silent(self) -> Self {
        match self {
            Self::Follower { id, until } => Self::Silent { id, until },
            other => other,
        }
    }

    pub fn answered(self, now: Instant) -> Self {
        match self {
            Self::Follower { id, until } | Self::Silent { id, until } if now < until => {
                Self::Follower { id, until }
            }
            Self::Failed { .. } => self,
            _ => Self::Leader,
        }
    }
}
