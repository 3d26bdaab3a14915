//! Tells a peer that was silent from a client that was not running to hear it.

use std::fmt::{self, Display};
use std::time::Duration;

use tokio::time::Instant;

/// For how many seconds, at least, the client did not run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pause(u16);

impl Pause {
    /// The pause that a timer shows by ringing a second or more after it was `due`.
    pub fn since(due: Instant, now: Instant) -> Option<Self> {
        Some(Self::from(now.saturating_duration_since(due))).filter(|pause| pause.0 > 0)
    }

    pub fn length(self) -> Duration {
        Duration::from_secs(self.0.into())
    }
}

impl From<Duration> for Pause {
    fn from(length: Duration) -> Self {
        Self(length.as_secs().try_into().unwrap_or(u16::MAX))
    }
}

impl Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "this client was paused for {} s or more (a stopped process, a frozen machine or a blocked runtime)",
            self.0
        )
    }
}
