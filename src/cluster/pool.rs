//! A client's connections, one for each broker and purpose in use.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Metadata;
use super::shared::Shared;
use super::slot::{Key, Slot, Waiter};
use super::supervisor::Supervisor;
use crate::connection::Connection;
use crate::dial::Ready;
use crate::tasks::Tasks;

#[derive(Default)]
pub(super) struct Pool {
    slots: Mutex<BTreeMap<Key, Arc<Slot>>>,
    pub closing: CancellationToken,
    pub tasks: Tasks,
    supervisors: TaskTracker,
}

impl Pool {
    /// A pool that closes and ends when this one does, or sooner.
    pub fn child(&self) -> Self {
        Self {
            slots: Mutex::default(),
            closing: self.closing.child_token(),
            tasks: self.tasks.child(),
            supervisors: TaskTracker::new(),
        }
    }

    /// Joins the callers who want this connection, and starts its supervisor if there is none.
    pub fn wait_for(&self, shared: &Arc<Shared>, key: Key) -> Waiter {
        self.with_slot(shared, key, Slot::join)
    }

    pub fn give(&self, shared: &Arc<Shared>, key: Key, ready: Ready) {
        self.with_slot(shared, key, |slot| slot.give(ready));
    }

    pub fn connection(&self, key: Key) -> Option<Arc<Connection>> {
        self.slots.lock().get(&key)?.connection()
    }

    pub fn slots(&self) -> Vec<Arc<Slot>> {
        self.slots.lock().values().cloned().collect()
    }

    /// Ends the supervisors of brokers that are gone and unwanted.
    pub fn prune(&self, metadata: &Metadata) {
        self.slots.lock().retain(|key, slot| {
            let gone =
                key.broker.is_some_and(|id| metadata.broker(id).is_none()) && slot.is_unused();
            if gone {
                slot.closing.cancel();
            }
            !gone
        });
    }

    /// Turns new requests away, and waits for those in flight.
    pub async fn drain(&self) {
        self.closing.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
    }

    /// Ends every task, whatever is in flight.
    pub fn end(&self) {
        self.closing.cancel();
        self.tasks.cancel();
    }

    fn with_slot<T>(&self, shared: &Arc<Shared>, key: Key, act: impl FnOnce(&Arc<Slot>) -> T) -> T {
        act(self.slots.lock().entry(key).or_insert_with(|| {
            let slot = Arc::new(Slot::new(key, self.closing.child_token()));
            let supervisor = Supervisor::new(Arc::clone(shared), Arc::clone(&slot));
            self.tasks
                .spawn(self.supervisors.track_future(supervisor.run()));
            slot
        }))
    }
}
