//! The place where callers wait for one connection, and its supervisor puts it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;
use crate::diagnostics::{Error, Problem, Result};
use crate::dial::Ready;
use crate::wire::api::Purpose;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// `None` for any broker.
    pub broker: Option<i32>,
    pub purpose: Purpose,
}

impl Key {
    pub fn any(purpose: Purpose) -> Self {
        Self {
            broker: None,
            purpose,
        }
    }
}

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    /// Whether the peer confirmed which broker it is.
    confirmed: bool,
    /// A connection that was dialled elsewhere, for the supervisor to take over.
    offered: Option<Ready>,
    waiters: usize,
    /// Whether anyone has waited since the supervisor last looked.
    asked: bool,
    failures: u64,
    failure: Option<Error>,
}

pub struct Slot {
    pub key: Key,
    /// Tells the supervisor to finish what is in flight, and end.
    pub closing: CancellationToken,
    state: Mutex<State>,
    demand: Notify,
    offers: Notify,
    news: Notify,
}

/// A caller's claim on a slot, which keeps its supervisor dialling.
pub struct Waiter {
    slot: Arc<Slot>,
    failures_seen: u64,
}

impl Slot {
    pub fn new(key: Key, closing: CancellationToken) -> Self {
        Self {
            key,
            closing,
            state: Mutex::default(),
            demand: Notify::new(),
            offers: Notify::new(),
            news: Notify::new(),
        }
    }

    /// The connection, even one that is only finishing its requests.
    pub fn connection(&self) -> Option<Arc<Connection>> {
        self.state.lock().connection.clone()
    }

    pub fn is_confirmed(&self) -> bool {
        self.state.lock().confirmed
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
        if state.connection.is_none() {
            state.offered = Some(ready);
            self.offers.notify_one();
        }
    }

    /// Waits until someone wants a connection.
    pub async fn until_wanted(&self) {
        while self.state.lock().waiters == 0 {
            self.demand.notified().await;
        }
    }

    pub async fn offered(&self) -> Ready {
        loop {
            if let Some(ready) = self.state.lock().offered.take() {
                return ready;
            }
            self.offers.notified().await;
        }
    }

    /// Whether anyone waits, or has since the last call.
    pub fn is_still_wanted(&self) -> bool {
        let mut state = self.state.lock();
        std::mem::take(&mut state.asked) || state.waiters > 0
    }

    pub fn publish(&self, connection: Arc<Connection>, confirmed: bool) {
        let mut state = self.state.lock();
        (state.connection, state.confirmed) = (Some(connection), confirmed);
        (state.failure, state.offered) = (None, None);
        self.news.notify_waiters();
    }

    pub fn withdraw(&self) {
        self.state.lock().connection = None;
    }

    pub fn publish_failure(&self, error: Error) {
        let mut state = self.state.lock();
        state.failures += 1;
        state.failure = Some(error);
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
            tokio::select! {
                biased;
                () = self.slot.closing.cancelled() => return Err(Problem::Closed.into()),
                () = news => {}
            }
        }
    }

    /// Why the latest round of dialling failed.
    pub fn failure(&self) -> Option<Error> {
        self.slot.state.lock().failure.clone()
    }

    fn look(&self) -> Option<Result<Arc<Connection>>> {
        let mut state = self.slot.state.lock();
        if let Some(connection) = state
            .connection
            .as_ref()
            .filter(|connection| connection.is_open())
        {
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
