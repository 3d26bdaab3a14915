//! What callers and the sender share.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::budget::MemoryBudget;
use super::buffer::Buffer;

pub(super) struct Shared {
    pub buffer: Mutex<Buffer>,
    pub budget: Arc<MemoryBudget>,
    pub wake_sender: Notify,
    pub sender_ended: CancellationToken,
}

impl Shared {
    pub fn close(&self) {
        self.buffer.lock().is_closed = true;
        self.wake_sender.notify_one();
    }
}

/// While a caller waits for memory, no batch lingers and no later caller takes any.
pub(super) struct Waiting<'a>(&'a Shared);

impl<'a> Waiting<'a> {
    pub fn start(shared: &'a Shared) -> Self {
        shared.buffer.lock().waiting += 1;
        shared.wake_sender.notify_one();
        Self(shared)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.buffer.lock().waiting -= 1;
    }
}
