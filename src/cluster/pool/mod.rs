//! Connections: a slot for each broker and purpose in use, and a task that keeps it supplied.

mod checks;
mod registry;
mod slot;
mod supervisor;

use std::sync::Arc;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(super) use registry::Registry;
use slot::{Key, Slot};
use supervisor::Supervisor;

use super::topology::ClientId;
use crate::connection::Connection;
use crate::diagnostics::{Problem, Result};
use crate::tasks::Tasks;
use crate::wire::api::Purpose;

/// The slots of a client and its clones, or of one dedicated client.
pub(super) struct Pool {
    pub id: ClientId,
    pub registry: Arc<Registry>,
    pub closing: CancellationToken,
    pub tasks: Tasks,
    supervisors: TaskTracker,
    parent: Option<Arc<Pool>>,
}

impl Pool {
    pub fn new(registry: Arc<Registry>, tasks: Tasks) -> Self {
        Self {
            id: registry.new_client(),
            registry,
            closing: CancellationToken::new(),
            tasks,
            supervisors: TaskTracker::new(),
            parent: None,
        }
    }

    /// A pool that closes and ends when this one does, or sooner.
    pub fn child(self: &Arc<Self>) -> Self {
        Self {
            closing: self.closing.child_token(),
            parent: Some(Arc::clone(self)),
            ..Self::new(Arc::clone(&self.registry), self.tasks.child())
        }
    }

    /// The pool that carries the client's own questions.
    pub fn root(&self) -> &Self {
        self.parent.as_deref().unwrap_or(self)
    }

    /// Acts on a slot, which can't be pruned meanwhile. A new one gets its supervisor.
    pub fn with_slot<T>(&self, key: Key, act: impl FnOnce(&Arc<Slot>) -> T) -> T {
        let mut slots = self.registry.slots.lock();
        act(slots.entry((self.id, key)).or_insert_with(|| {
            let slot = Arc::new(Slot::new(self.closing.child_token()));
            let run = Supervisor::new(Arc::clone(&self.registry), Arc::clone(&slot), key).run();
            let run = self.root().supervisors.track_future(run);
            self.tasks.spawn(self.supervisors.track_future(run));
            slot
        }))
    }

    /// The connection to any broker for this purpose, if there is one.
    pub fn connection(&self, purpose: Purpose) -> Option<Arc<Connection>> {
        let slots = self.registry.slots.lock();
        slots.get(&(self.id, (None, purpose)))?.connection()
    }

    pub async fn any_connection(&self, purpose: Purpose) -> Result<Arc<Connection>> {
        let waiter = self.with_slot((None, purpose), |slot| slot.join());
        let limit = self.registry.config.request_timeout;
        let timed_out = || Problem::Timeout("no connection", limit).into();
        let found = timeout(limit, waiter.connection()).await;
        found.unwrap_or_else(|_| Err(waiter.failure().unwrap_or_else(timed_out)))
    }

    /// Turns new requests away, and waits for those in flight, a child's too.
    pub async fn drain(&self) {
        self.closing.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
    }

    /// Ends every task, whatever is in flight.
    pub fn end(&self) {
        self.closing.cancel();
        self.tasks.cancel();
        (self.registry.slots.lock()).retain(|(id, _), _| *id != self.id);
    }
}
