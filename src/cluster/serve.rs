//! The life of one connection, from ready to replaced.

use std::time::Duration;

use tokio::time::Instant;

use super::Purpose;
use super::cache::Scope;
use super::errands::{escape, successor, until_withdrawn};
use super::inquiry::Inquiry;
use super::supervisor::Supervisor;
use super::verdict::{ASK_AT_LEAST_EVERY, ask_again_after};
use crate::BoxFuture;
use crate::connection::{Condition, Driver, Order, Signal};
use crate::diagnostics::{Error, ErrorKind, Event, FailoverReason, Outcome, Peer, Problem};
use crate::dial::Ready;
use crate::tasks::sleep_until_some;

/// What goes on beside the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Errand {
    /// It is healthy, so only DNS could speak against it.
    WatchDns,
    /// It is quiet: find out whether the address hangs.
    Inquire,
    /// It is stuck: any address that answers is better.
    Escape,
    /// It works, but has to make way.
    Succeed,
}

enum Found {
    Withdrawn,
    Replacement(Ready),
    /// No replacement will ever be had.
    Hopeless(Error),
}

/// Why a working connection has to make way.
#[derive(Clone, Copy, Debug)]
enum Leaving {
    Because(FailoverReason),
    LoginExpires,
}

#[derive(Clone, Copy, Debug)]
struct Suspicion {
    since: Instant,
    ask_around_at: Instant,
}

pub(super) struct Service<'a> {
    supervisor: &'a Supervisor,
    driver: Driver,
    peer: Peer,
    renew_at: Option<Instant>,
    suspicion: Option<Suspicion>,
    /// The longest recent suspicion that came to nothing.
    usual_quiet: Duration,
    leaving: Option<Leaving>,
}

impl<'a> Service<'a> {
    pub fn start(supervisor: &'a Supervisor, mut ready: Ready) -> Self {
        let (peer, facts) = (ready.peer.clone(), ready.session.facts);
        supervisor.announce(&peer, std::mem::take(&mut ready.attempts));
        let driver = ready.into_driver(&supervisor.shared.dialer);
        supervisor
            .slot
            .publish(driver.connection().clone(), facts.node_confirmed);
        // The rest of the session is for dialling, and for the requests in flight.
        let percent = 65 + (supervisor.shared.dialer.random() % 11) as u32;
        let renew_at = facts
            .login
            .map(|(began, lifetime)| began + lifetime / 100 * percent);
        Self {
            supervisor,
            driver,
            peer,
            renew_at,
            suspicion: None,
            usual_quiet: Duration::ZERO,
            leaving: None,
        }
    }

    /// Runs the connection to its end, and gives its replacement if one is ready.
    pub async fn run(mut self) -> Option<Ready> {
        let slot = &self.supervisor.slot;
        let (mut errand, mut running) = (Errand::WatchDns, self.begin(Errand::WatchDns));

        loop {
            tokio::select! {
                biased;
                signal = self.driver.next() => match signal {
                    Signal::Changed => self.note_suspicion(),
                    Signal::Ordered(Order::Replace(reason)) => self.leaving = Some(Leaving::Because(reason)),
                    Signal::Ordered(Order::Abort(error)) => return self.abandon(&error),
                    Signal::Failed(error) => return self.lose(&error),
                    Signal::Idle | Signal::Drained => return self.retire(None).await,
                },
                () = slot.closing.cancelled() => return self.close().await,
                () = sleep_until_some(self.renew_at) => {
                    if !self.driver.was_used() {
                        return self.retire(None).await;
                    }
                    self.renew_at = None;
                    self.leaving.get_or_insert(Leaving::LoginExpires);
                }
                () = sleep_until_some(self.suspicion.map(|it| it.ask_around_at)) => self.ask_around(),
                found = &mut running => match found {
                    Found::Withdrawn => self.leaving = Some(Leaving::Because(FailoverReason::AddressWithdrawn)),
                    Found::Replacement(ready) if errand == Errand::Succeed => return self.hand_over(ready).await,
                    Found::Replacement(ready) => return self.fail_over(ready),
                    Found::Hopeless(error) => return self.abandon(&error),
                },
            }
            if self.due() != errand {
                errand = self.due();
                running = self.begin(errand);
            }
        }
    }

    fn note_suspicion(&mut self) {
        if self.driver.condition() == Condition::Healthy {
            if let Some(Suspicion { since, .. }) = self.suspicion.take() {
                self.usual_quiet = since.elapsed().max(self.usual_quiet * 7 / 8);
            }
        } else if self.suspicion.is_none() {
            let since = Instant::now();
            let ask_around_at = since + self.ask_around_after(Duration::ZERO);
            self.suspicion = Some(Suspicion {
                since,
                ask_around_at,
            });
            self.supervisor
                .shared
                .emit(Event::Suspect(self.peer.clone()));
        }
    }

    /// Asks who leads now, and where. Even a lone broker may have come back under another name.
    fn ask_around(&mut self) {
        let next = Instant::now() + self.ask_around_after(self.driver.silence());
        if let Some(suspicion) = &mut self.suspicion {
            suspicion.ask_around_at = next;
        }
        self.supervisor.shared.want_metadata(Scope::Everything);
    }

    fn ask_around_after(&self, silence: Duration) -> Duration {
        match self.supervisor.slot.key.purpose {
            // A rebalance is silent by nature, but its coordinator can still leave the cluster.
            Purpose::Rebalance => ASK_AT_LEAST_EVERY,
            _ => ask_again_after(silence),
        }
    }

    fn due(&self) -> Errand {
        match (self.driver.condition(), self.leaving) {
            (Condition::Stuck, _) => Errand::Escape,
            (_, Some(_)) => Errand::Succeed,
            (Condition::Quiet, None) => Errand::Inquire,
            (Condition::Healthy, None) => Errand::WatchDns,
        }
    }

    fn begin(&self, errand: Errand) -> BoxFuture<'a, Found> {
        let (supervisor, peer) = (self.supervisor, self.peer.clone());
        match errand {
            Errand::WatchDns => Box::pin(async {
                until_withdrawn(supervisor, peer).await;
                Found::Withdrawn
            }),
            Errand::Inquire => {
                let inquiry = Inquiry::new(supervisor.shared.clone(), peer);
                let found = inquiry.run(self.usual_quiet);
                Box::pin(async { Found::Replacement(found.await) })
            }
            Errand::Escape => Box::pin(async {
                escape(supervisor, peer)
                    .await
                    .map_or_else(Found::Hopeless, Found::Replacement)
            }),
            Errand::Succeed => {
                let old = self.driver.connection().clone();
                Box::pin(async move { Found::Replacement(successor(supervisor, &old).await) })
            }
        }
    }

    /// Leaves a suspect connection at once.
    fn fail_over(mut self, to: Ready) -> Option<Ready> {
        let shared = &self.supervisor.shared;
        let hung = self.driver.condition() == Condition::Quiet && self.driver.is_acknowledged();
        let reason = match self.leaving {
            Some(Leaving::Because(reason)) => reason,
            _ if hung => FailoverReason::AddressHung,
            _ => FailoverReason::PathDead,
        };
        self.report_move(&to, reason);
        if to.peer.address != self.peer.address {
            shared.demote(&self.peer, Outcome::Timeout);
            // Others that came the same way, and can go the same way, need not each find out.
            let can_follow =
                |other: &Peer| *other == self.peer && other.endpoint == to.peer.endpoint;
            for (_, sibling) in shared.connections().filter(|(_, it)| can_follow(&it.peer)) {
                sibling.replace(reason);
            }
        }
        self.supervisor.slot.withdraw();
        self.driver
            .abandon(&Problem::FailedOver(self.peer, reason).into());
        Some(to)
    }

    /// Lets the requests in flight finish first, so that none overtakes another.
    async fn hand_over(mut self, to: Ready) -> Option<Ready> {
        self.driver
            .connection()
            .stop_accepting(Problem::Retired(self.peer.clone()).into());
        loop {
            let hopeless = match (self.driver.condition(), self.leaving) {
                (
                    Condition::Quiet,
                    Some(
                        Leaving::LoginExpires | Leaving::Because(FailoverReason::AddressWithdrawn),
                    ),
                ) => false,
                // If the same address has just answered, it is only slow.
                (Condition::Quiet, _) => to.peer != self.peer,
                (condition, _) => condition == Condition::Stuck,
            };
            if hopeless {
                return self.fail_over(to);
            }
            match self.driver.next().await {
                Signal::Changed => {}
                Signal::Ordered(Order::Replace(reason)) => {
                    self.leaving = Some(Leaving::Because(reason))
                }
                Signal::Ordered(Order::Abort(error)) => return self.abandon(&error),
                Signal::Failed(error) => return self.lose(&error),
                Signal::Idle | Signal::Drained => break,
            }
        }
        if let Some(Leaving::Because(reason)) = self.leaving.filter(|_| to.peer != self.peer) {
            self.report_move(&to, reason);
        }
        self.retire(Some(to)).await
    }

    fn report_move(&self, to: &Ready, reason: FailoverReason) {
        let (from, to, silence) = (self.peer.clone(), to.peer.clone(), self.driver.silence());
        self.supervisor.shared.emit(Event::FailedOver {
            from,
            to,
            reason,
            silence,
        });
    }

    async fn close(mut self) -> Option<Ready> {
        let closed = Error::from(Problem::Closed);
        self.driver.connection().stop_accepting(closed.clone());
        while self.driver.condition() != Condition::Stuck {
            match self.driver.next().await {
                Signal::Changed | Signal::Ordered(Order::Replace(_)) => {}
                Signal::Ordered(Order::Abort(error)) | Signal::Failed(error) => {
                    return self.abandon(&error);
                }
                Signal::Idle | Signal::Drained => return self.retire(None).await,
            }
        }
        self.abandon(&closed)
    }

    async fn retire(self, successor: Option<Ready>) -> Option<Ready> {
        self.supervisor.slot.withdraw();
        self.driver.close(&Problem::Retired(self.peer).into()).await;
        successor
    }

    fn lose(self, error: &Error) -> Option<Ready> {
        // Brokers close idle connections, and that says nothing against the address.
        let outcome = match error.kind() {
            ErrorKind::Protocol => Some(Outcome::NotKafka),
            ErrorKind::Timeout => Some(Outcome::Timeout),
            _ => (self.driver.connection().in_flight() > 0).then_some(Outcome::Closed),
        };
        if let Some(outcome) = outcome {
            self.supervisor.shared.demote(&self.peer, outcome);
        }
        self.abandon(error)
    }

    fn abandon(self, error: &Error) -> Option<Ready> {
        self.supervisor.slot.withdraw();
        self.supervisor
            .shared
            .emit(Event::Disconnected(error.clone()));
        self.driver.abandon(error);
        None
    }
}
