//! The lock around the state, and the ways to wait for it to change.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Next, State};
use crate::config::ConsumerConfig;
use crate::consumer::ConsumeError;
use crate::retry::{Retries, Retry};
use crate::{Client, ErrorKind};

const NO_OFFSET: i64 = -1;

#[derive(Debug)]
pub(crate) struct Shared {
    pub client: Client,
    pub config: ConsumerConfig,
    /// Held across each commit, so that commits reach the coordinator in the order made.
    pub commit_turn: tokio::sync::Mutex<()>,
    state: Mutex<State>,
    changed: Notify,
    /// Single records are handed out without the lock. The latest one's offset waits here for
    /// whoever takes the lock next.
    handed_out: AtomicI64,
    count_handed_out: AtomicU64,
    /// The application has to take the lock before it gets another record.
    has_news: AtomicBool,
}

impl Shared {
    pub fn new(client: Client, config: ConsumerConfig) -> Self {
        Self {
            client,
            config,
            commit_turn: tokio::sync::Mutex::new(()),
            state: Mutex::new(State::new(Instant::now())),
            changed: Notify::new(),
            handed_out: AtomicI64::new(NO_OFFSET),
            count_handed_out: AtomicU64::new(0),
            has_news: AtomicBool::new(false),
        }
    }

    /// For reading, and for changes that nobody waits on.
    pub fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let offset = self.handed_out.swap(NO_OFFSET, Relaxed);
        if offset != NO_OFFSET {
            state.note_handed_out(offset, Instant::now());
        }
        state
    }

    /// The lock, for a receiving call.
    pub fn lock_for_news(&self) -> MutexGuard<'_, State> {
        let state = self.lock();
        self.has_news.store(false, Relaxed);
        state
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.has_news.load(Relaxed)
    }

    #[inline]
    pub fn hand_out(&self, offset: i64) {
        self.handed_out.store(offset, Relaxed);
        // Only the receiving task writes it, so this needs no costly atomic addition.
        (self.count_handed_out).store(self.count_handed_out() + 1, Relaxed);
    }

    #[inline]
    pub fn count_handed_out(&self) -> u64 {
        self.count_handed_out.load(Relaxed)
    }

    /// Changes the state, and has everyone look at it again.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = self.deliver(change);
        self.wake_tasks();
        result
    }

    /// Changes the state in a way that only the application waits on.
    pub fn deliver<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        self.has_news.store(true, Relaxed);
        let result = change(&mut state);
        let waker = state.inbox.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
        result
    }

    pub fn wake_tasks(&self) {
        self.changed.notify_waiters();
    }

    pub async fn next<T>(&self, mut look: impl FnMut(&mut State, Instant) -> Next<T>) -> T {
        loop {
            let changed = pin!(self.changed.notified());
            let next = look(&mut self.lock(), Instant::now());
            match next {
                Next::Now(work) => return work,
                Next::Later(Some(time)) => _ = timeout_at(time, changed).await,
                Next::Later(None) => changed.await,
            }
        }
    }

    pub async fn until_some<T>(&self, mut look: impl FnMut(&mut State) -> Option<T>) -> T {
        (self.next(|state, _| look(state).map_or(Next::Later(None), Next::Now))).await
    }

    pub async fn until(&self, mut holds: impl FnMut(&mut State) -> bool) {
        self.until_some(|state| holds(state).then_some(())).await;
    }

    /// Counts a failure, and sleeps.
    pub async fn back_off(&self, retries: &mut Retries) {
        sleep(retries.pause(self.client.config(), self.client.random())).await;
    }

    /// Waits before a request is sent again, if the way that it failed calls for that.
    pub async fn back_off_after(&self, error: &crate::Error, retries: &mut Retries) {
        let pause = retries.pause(self.client.config(), self.client.random());
        if Retry::of(error, true) != Retry::Now {
            sleep(pause).await;
        }
    }

    /// Tells the application of a background failure, as loudly as it deserves.
    pub fn report(&self, error: ConsumeError) {
        if matches!(&error, ConsumeError::Client(cause) if cause.kind() == ErrorKind::ConnectionLost)
        {
            return tracing::debug!(%error, "sending a consumer's request again");
        }
        let may_pass = !error.is_fatal();
        self.deliver(|state| {
            if may_pass {
                state.inbox.delay(error)
            } else {
                state.inbox.fail(error)
            }
        });
    }
}
