//! What callers and the driver share.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::buffer::Buffer;
use super::ledger::Ledger;

pub(super) struct Shared {
    pub buffer: Mutex<Buffer>,
    pub ledger: Arc<Ledger>,
    pub wake_driver: Notify,
    pub driver_ended: CancellationToken,
}

impl Shared {
    pub fn close(&self) {
        self.buffer.lock().is_closed = true;
        self.wake_driver.notify_one();
    }
}

/// While a caller waits for memory, no batch lingers and no later caller takes any.
pub(super) struct Waiting<'a>(&'a Shared);

impl<'a> Waiting<'a> {
    pub fn start(shared: &'a Shared) -> Self {
        shared.buffer.lock().waiting += 1;
        shared.wake_driver.notify_one();
        Self(shared)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.buffer.lock().waiting -= 1;
    }
}
