//! Where a request goes.

/// The broker that a request is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// Whichever broker answers.
    Any,
    /// The broker with this id.
    Broker(i32),
    /// The leader of this topic and partition.
    Leader(String, i32),
    /// The coordinator of this group.
    Coordinator(String),
    /// The coordinator of this `transactional.id`.
    TransactionCoordinator(String),
}

impl Target {
    /// The leader of a partition.
    pub fn leader(topic: impl Into<String>, partition: i32) -> Self {
        Self::Leader(topic.into(), partition)
    }

    /// The coordinator of a group.
    pub fn coordinator(group: impl Into<String>) -> Self {
        Self::Coordinator(group.into())
    }
}
