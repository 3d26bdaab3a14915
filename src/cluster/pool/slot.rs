//! The place where callers wait for one connection, and its supervisor puts it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;
use crate::diagnostics::{Error, Problem, Result};
use crate::dial::Ready;
use crate::wire::api::Purpose;

/// A broker, or `None` for any, and what the connection to it carries.
pub type Key = (Option<i32>, Purpose);

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    /// A connection that was dialled elsewhere, for the supervisor to take over.
    offered: Option<Ready>,
    waiters: usize,
    /// Whether anyone has waited since the supervisor last looked.
    asked: bool,
    failures: u64,
    failure: Option<Error>,
}

#[derive(Default)]
pub struct Slot {
    /// Tells the supervisor to finish what is in flight, and end.
    pub closing: CancellationToken,
    state: Mutex<State>,
    demand: Notify,
    news: Notify,
}

/// A caller's claim on a slot, which keeps its supervisor dialling.
pub struct Waiter {
    slot: Arc<Slot>,
    failures_seen: u64,
}

impl Slot {
    pub fn new(closing: CancellationToken) -> Self {
        Self {
            closing,
            ..Self::default()
        }
    }

    /// The connection, even one that is only finishing its requests.
    pub fn connection(&self) -> Option<Arc<Connection>> {
        self.state.lock().connection.clone()
    }

    pub fn is_unused(&self) -> bool {
        let state = self.state.lock();
        state.connection.is_none() && state.waiters == 0
    }

    pub fn join(self: &Arc<Self>) -> Waiter {
        let mut state = self.state.lock();
        state.waiters += 1;
        Waiter {
            slot: Arc::clone(self),
            failures_seen: state.failures,
        }
    }

    /// Hands over a connection, unless there is one already.
    pub fn offer(&self, ready: Ready) {
        let mut state = self.state.lock();
        state.offered = state.connection.is_none().then_some(ready);
        self.demand.notify_one();
    }

    /// Waits for an offer or, if the supervisor `is_idle`, for someone to want a connection.
    pub async fn demand(&self, is_idle: bool) -> Option<Ready> {
        loop {
            let offered = self.state.lock().offered.take();
            if offered.is_some() || (is_idle && self.state.lock().waiters > 0) {
                return offered;
            }
            self.demand.notified().await;
        }
    }

    /// Whether anyone waits, or has since the last call.
    pub fn is_still_wanted(&self) -> bool {
        let mut state = self.state.lock();
        std::mem::take(&mut state.asked) || state.waiters > 0
    }

    pub fn publish(&self, connection: Option<Arc<Connection>>) {
        let mut state = self.state.lock();
        (state.connection, state.failure, state.offered) = (connection, None, None);
        self.news.notify_waiters();
    }

    pub fn publish_failure(&self, error: Error) {
        let mut state = self.state.lock();
        (state.failure, state.failures) = (Some(error), state.failures + 1);
        self.news.notify_waiters();
    }
}

impl Waiter {
    /// Waits for a connection, or for a failure that waiting longer would not mend.
    pub async fn connection(&self) -> Result<Arc<Connection>> {
        loop {
            let news = self.slot.news.notified();
            if let Some(outcome) = self.look() {
                return outcome;
            }
            let news = self.slot.closing.run_until_cancelled(news);
            news.await.ok_or(Problem::Closed)?;
        }
    }

    /// Waits until the latest round of dialling is one that failed.
    pub async fn until_failure(&self) -> Error {
        loop {
            let news = self.slot.news.notified();
            match self.failure() {
                Some(error) => return error,
                None => news.await,
            }
        }
    }

    /// Why the latest round of dialling failed.
    pub fn failure(&self) -> Option<Error> {
        self.slot.state.lock().failure.clone()
    }

    fn look(&self) -> Option<Result<Arc<Connection>>> {
        let mut state = self.slot.state.lock();
        if let Some(connection) = state.connection.as_ref().filter(|it| it.is_open()) {
            return Some(Ok(Arc::clone(connection)));
        }
        state.asked = true;
        self.slot.demand.notify_one();
        let lasting = |error: &&Error| state.failures > self.failures_seen && !error.is_retriable();
        state.failure.as_ref().filter(lasting).cloned().map(Err)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.slot.state.lock().waiters -= 1;
    }
}
