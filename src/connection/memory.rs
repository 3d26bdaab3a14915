//! A bound on the memory that the frames of many connections take together.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Counted in these, so that any frame's size fits a `u32`.
const UNIT: usize = 1024;

/// Frames claim memory as they grow, so half-read ones could use it all. One at a time may
/// therefore exceed the limit, and finish.
#[derive(Clone, Debug)]
pub(crate) struct Memory {
    units: Arc<Semaphore>,
    excess: Arc<Semaphore>,
}

/// Gives its memory back when dropped.
#[derive(Debug)]
pub(crate) struct Claim {
    _permit: OwnedSemaphorePermit,
    /// Whether this is the frame that may exceed the limit.
    pub is_excess: bool,
}

impl Memory {
    /// For requests and for replies. Each has its own excess, since a request is kept until its
    /// reply is whole.
    #[cfg(feature = "proxy")]
    pub fn shared(bytes: usize) -> [Self; 2] {
        let units = Arc::new(Semaphore::new(bytes / UNIT));
        [(); 2].map(|()| Self {
            units: Arc::clone(&units),
            excess: Arc::new(Semaphore::new(1)),
        })
    }

    pub async fn claim(self, bytes: usize) -> Claim {
        let (permit, is_excess) = tokio::select! {
            biased;
            permit = self.units.acquire_many_owned(units(bytes)) => (permit, false),
            permit = self.excess.acquire_owned() => (permit, true),
        };
        Claim {
            _permit: permit.expect("neither is ever closed"),
            is_excess,
        }
    }

    #[cfg(feature = "proxy")]
    pub fn try_claim(&self, bytes: usize) -> Option<Claim> {
        let permit = Arc::clone(&self.units).try_acquire_many_owned(units(bytes));
        Some(Claim {
            _permit: permit.ok()?,
            is_excess: false,
        })
    }

    /// Whether someone may be waiting, since a waiter takes whatever comes free.
    #[cfg(feature = "proxy")]
    pub fn is_short(&self) -> bool {
        self.units.available_permits() == 0
    }
}

fn units(bytes: usize) -> u32 {
    bytes.div_ceil(UNIT).try_into().unwrap_or(u32::MAX)
}
