//! Shares a credential that expires between logins, and gets the next one before it does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::config::Config;
use crate::security::{SecurityError, SecurityErrorKind};
use crate::tasks::Tasks;

/// A credential with less than this left may expire before the broker reads it.
const LAST_MOMENTS: Duration = Duration::from_secs(2);
/// Keeps arithmetic on a lifetime that an issuer chose from overflowing.
const LONGEST_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
/// A failure answers for this long, or every connection would ask a service that is in trouble.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Where a credential comes from.
pub(super) trait Issuer: Send + Sync + 'static {
    type Credential: Send + Sync;

    /// What messages call the credential.
    const CREDENTIAL: &'static str;

    /// What messages call the issuer.
    fn name(&self) -> String;

    /// The program's own code is called only for a login, and is not hurried or held back.
    fn is_programs_own(&self) -> bool {
        false
    }

    /// Gets a credential, and tells how long it lasts.
    fn issue(
        &self,
    ) -> impl Future<Output = Result<(Self::Credential, Duration), SecurityError>> + Send;
}

pub(super) struct Issued<C> {
    pub credential: C,
    lifetime: Duration,
    asked_at: Instant,
    is_retired: AtomicBool,
}

pub(super) struct Renewal<I: Issuer> {
    issuer: I,
    latest: Mutex<Option<Arc<Issued<I::Credential>>>>,
    /// Held while the issuer works, so that logins that come together share its answer.
    turn: Arc<tokio::sync::Mutex<Turn>>,
    tasks: Tasks,
    /// Ends a call that no login's deadline does, or one that hangs would be the last.
    limit: Duration,
}

#[derive(Default)]
struct Turn {
    failure: Option<(SecurityError, Instant)>,
    has_timer: bool,
}

/// How long another service may take within a login. It is less than the attempt has, so that the
/// broker is not blamed for the silence.
pub(super) fn service_timeout(config: &Config) -> Duration {
    config.socket_connection_setup_timeout / 4 * 3
}

impl<I: Issuer> Renewal<I> {
    pub fn new(issuer: I, config: &Config, tasks: &Tasks) -> Arc<Self> {
        let limit = if issuer.is_programs_own() {
            (config.socket_connection_setup_timeout_max).max(config.socket_connection_setup_timeout)
        } else {
            service_timeout(config)
        };
        Arc::new(Self {
            issuer,
            latest: Mutex::default(),
            turn: Arc::default(),
            tasks: tasks.clone(),
            limit,
        })
    }

    /// The credential for a login. Cancel-safe.
    pub async fn current(self: &Arc<Self>) -> Result<Arc<Issued<I::Credential>>, SecurityError> {
        let now = Instant::now();
        if let Some(issued) = self.valid(now) {
            if !issued.is_fresh(now) && self.issuer.is_programs_own() {
                self.renew_in_background();
            }
            let Some(patience) = issued.patience(now) else {
                return Ok(issued);
            };
            let _ = timeout(patience, self.turn.lock()).await;
            if let Some(issued) = self.valid(Instant::now()) {
                return Ok(issued);
            }
        }
        let mut turn = self.turn.lock().await;
        if let Some(issued) = self.valid(Instant::now()) {
            return Ok(issued);
        }
        if self.issuer.is_programs_own() {
            return self.renew().await;
        }
        if let Some((error, _)) =
            (turn.failure.as_ref()).filter(|it| it.1.elapsed() < SHORTEST_PAUSE)
        {
            return Err(error.clone());
        }
        let renewed = self.renew_in_time().await;
        turn.failure = (renewed.as_ref().err()).map(|error| (error.clone(), Instant::now()));
        if renewed.is_ok() && !std::mem::replace(&mut turn.has_timer, true) {
            self.tasks.spawn(Arc::clone(self).keep_fresh());
        }
        renewed
    }

    fn valid(&self, now: Instant) -> Option<Arc<Issued<I::Credential>>> {
        self.latest.lock().clone().filter(|it| it.is_valid(now))
    }

    /// Renews ahead of need, so that a failover never waits for the issuer. Once nothing valid is
    /// left, asking is up to the logins.
    async fn keep_fresh(self: Arc<Self>) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let soonest = Instant::now() + pause;
            let stale_at = self.valid(Instant::now()).map(|it| it.stale_at());
            sleep_until(stale_at.map_or(soonest, |at| at.max(soonest))).await;
            let (mut turn, now) = (self.turn.lock().await, Instant::now());
            let Some(issued) = self.valid(now) else {
                turn.has_timer = false;
                return;
            };
            pause = if issued.is_fresh(now) || self.renew_or_warn().await {
                SHORTEST_PAUSE
            } else {
                LONGEST_PAUSE.min(2 * pause)
            };
        }
    }

    fn renew_in_background(self: &Arc<Self>) {
        let Ok(turn) = Arc::clone(&self.turn).try_lock_owned() else {
            return;
        };
        let renewal = Arc::clone(self);
        self.tasks.spawn(async move {
            let _turn = turn;
            renewal.renew_or_warn().await;
        });
    }

    async fn renew_or_warn(&self) -> bool {
        let warn = |error: &SecurityError| {
            tracing::warn!(
                "{error}; the last {} serves until it expires",
                I::CREDENTIAL
            );
        };
        self.renew_in_time().await.inspect_err(warn).is_ok()
    }

    async fn renew_in_time(&self) -> Result<Arc<Issued<I::Credential>>, SecurityError> {
        timeout(self.limit, self.renew()).await.unwrap_or_else(|_| {
            let message = format!("{} gave no answer in {:?}", self.issuer.name(), self.limit);
            Err(SecurityError::new(SecurityErrorKind::Token, message))
        })
    }

    async fn renew(&self) -> Result<Arc<Issued<I::Credential>>, SecurityError> {
        let asked_at = Instant::now();
        let (credential, lifetime) = self.issuer.issue().await?;
        let issued = Arc::new(Issued {
            credential,
            lifetime: lifetime.min(LONGEST_LIFETIME),
            asked_at,
            is_retired: AtomicBool::new(false),
        });
        Ok(Arc::clone(self.latest.lock().insert(issued)))
    }
}

impl<C> Issued<C> {
    /// Makes the next login ask for another.
    pub fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    fn is_valid(&self, now: Instant) -> bool {
        !self.is_retired.load(Relaxed) && now < self.asked_at + self.lifetime
    }

    /// Comes before the session is renewed, so that renewing finds a new credential.
    fn stale_at(&self) -> Instant {
        self.asked_at + self.lifetime / 5 * 3
    }

    fn is_fresh(&self, now: Instant) -> bool {
        self.is_valid(now) && now < self.stale_at()
    }

    /// How long a login waits for the next credential, since a broker's refusal of this one is final.
    fn patience(&self, now: Instant) -> Option<Duration> {
        let left = self.lifetime.saturating_sub(now - self.asked_at);
        (!self.is_fresh(now) && left < LAST_MOMENTS).then_some(left / 2)
    }
}
