//! The side of a connection that moves its bytes and keeps its clocks.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use super::deadline::{RequestClock, allowance};
use super::handle::Message;
use super::liveness::{Liveness, Outstanding};
use super::pipeline::{Activity, Pipeline};
use super::{Command, Condition, Connection, Lateness, Link, RequestCopy, Versions};
use crate::Config;
use crate::diagnostics::{Cause, Error, Observer, Pause, Peer, Problem};
use crate::wire::api::{Purpose, Repeat};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);
const NO_DEADLINE: Duration = Duration::from_secs(86_400);

/// Something that the owner of a connection has to act on.
#[derive(Debug)]
pub(crate) enum Signal {
    Changed(Condition),
    /// Replies have come to take several times as long as they did.
    Slowed,
    /// Nothing has used the connection for `connections.max.idle.ms`.
    Idle,
    /// The connection accepts no requests, and has finished those that it had.
    Drained,
    Command(Command),
    /// The connection is beyond use.
    Failed(Error),
}

pub(crate) struct Driver {
    connection: Arc<Connection>,
    config: Arc<Config>,
    observer: Arc<Observer>,
    messages: mpsc::UnboundedReceiver<Message>,
    pipeline: Pipeline,
    liveness: Option<Liveness>,
    condition: Condition,
    /// What was outstanding when the connection turned late or stuck, until it recovers.
    alarm: Option<Repeat>,
    has_slowed: bool,
    turn: RequestClock,
    throttled_until: Instant,
    /// A broker hangs up on a request that comes after the end of the login.
    login_ends: Option<Instant>,
    used: bool,
    timer: Pin<Box<Sleep>>,
}

impl Driver {
    pub fn new(
        link: Link,
        peer: Peer,
        is_confirmed: bool,
        versions: Versions,
        round_trip: Duration,
        config: Arc<Config>,
        observer: Arc<Observer>,
    ) -> Self {
        let now = Instant::now();
        let max_in_flight = config.max_in_flight_requests_per_connection;
        let (connection, messages) = Connection::new(
            peer,
            is_confirmed,
            versions,
            link.client_id.clone(),
            max_in_flight,
        );
        Self {
            connection,
            messages,
            throttled_until: link.throttled_until,
            login_ends: link.login.map(|(began, lifetime)| began + lifetime),
            pipeline: Pipeline::new(link),
            liveness: config.liveness_suspect.map(|suspect_after| {
                Liveness::new(
                    suspect_after,
                    config.liveness_probe_bytes_enable,
                    round_trip,
                    now,
                )
            }),
            condition: Condition::Healthy,
            alarm: None,
            has_slowed: false,
            turn: RequestClock::new(now),
            used: false,
            timer: Box::pin(sleep_until(now + NO_DEADLINE)),
            config,
            observer,
        }
    }

    pub fn connection(&self) -> &Arc<Connection> {
        &self.connection
    }

    pub fn was_used(&self) -> bool {
        self.used
    }

    /// How long a suspect connection has shown no sign of life.
    pub fn silence(&self) -> Duration {
        let suspect = self
            .liveness
            .as_ref()
            .filter(|_| self.condition != Condition::Healthy);
        suspect.map_or(Duration::ZERO, |liveness| liveness.progressed().elapsed())
    }

    /// Whether the peer has acknowledged every byte so far, as far as can be told.
    pub fn is_acknowledged(&mut self) -> bool {
        self.pipeline
            .socket()
            .tcp_state()
            .is_none_or(|tcp| tcp.unacknowledged == 0)
    }

    pub fn is_path_silent(&self) -> bool {
        (self.liveness.as_ref()).is_some_and(|it| it.is_path_silent(Instant::now()))
    }

    /// Whether all that may have been sent could go again over another connection.
    pub fn repeat(&self) -> Repeat {
        if self.connection.is_last() {
            return Repeat::Never;
        }
        self.pipeline.repeat()
    }

    pub fn waits_for(&self) -> Option<Purpose> {
        self.pipeline.oldest().map(|it| Purpose::of(it.api))
    }

    pub fn copy_oldest(&mut self) -> Option<RequestCopy> {
        self.pipeline.copy_oldest()
    }

    /// Runs the connection until there is something to decide. Cancel-safe.
    pub async fn next(&mut self, lateness: &mut Lateness) -> Signal {
        poll_fn(|cx| self.poll(cx, lateness)).await
    }

    /// Fails the requests with `error`. The connection is reset when it is dropped.
    pub fn abandon(&mut self, error: &Error, lateness: &mut Lateness) {
        self.begin_turn(self.silent_since());
        lateness.charge_alarm(self.alarm.take().unwrap_or_default(), Instant::now());
        self.pipeline.socket().reset_on_drop();
        self.fail_requests(error);
    }

    /// Whether it is safe to keep the socket open once its requests are given up. Bytes that TCP
    /// may still resend could put a commit behind its successor.
    pub fn may_linger(&mut self) -> bool {
        let tcp = self.pipeline.socket().tcp_state();
        self.repeat() == Repeat::Freely || tcp.is_some_and(|it| it.unacknowledged == 0)
    }

    /// Listens on an abandoned connection. If it speaks after all, gives how long it was silent.
    pub async fn listen(mut self, limit: Duration) -> Option<Duration> {
        timeout(limit, self.pipeline.socket().read_u8())
            .await
            .ok()?
            .ok()?;
        Some(self.turn.began.elapsed())
    }

    /// Closes the connection politely. A request that slipped in fails, unsent.
    pub async fn close(mut self) {
        self.fail_requests(&Problem::Retired(self.connection.peer.clone()).into());
        let (has_one_way, socket) = (self.pipeline.has_sent_one_way(), self.pipeline.socket());
        // The socket closes on drop, whatever comes of this.
        let _ = timeout(SHUTDOWN_TIMEOUT, async {
            // The broker hangs up once it has read such records, which the next must not overtake.
            if socket.shutdown().await.is_ok() && has_one_way {
                let _ = tokio::io::copy(socket, &mut tokio::io::sink()).await;
            }
        })
        .await;
    }

    fn fail_requests(&mut self, error: &Error) {
        // TCP resends for minutes after a close, which could put a commit behind its successor.
        if self.is_in_transit() && !self.pipeline.carries_records() {
            self.pipeline.socket().reset_on_drop();
        }
        self.connection.stop_accepting(error.clone());
        self.pipeline.fail(error);
        self.messages.close();
        while let Ok(message) = self.messages.try_recv() {
            if let Message::Call(call) = message {
                call.fail(error.clone());
            }
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>, lateness: &mut Lateness) -> Poll<Signal> {
        loop {
            let now = Instant::now();
            if let Some(pause) = Pause::since(self.timer.deadline(), now) {
                self.resume(pause, now);
            }
            if let Some(command) = self.accept(cx, now) {
                return Poll::Ready(Signal::Command(command));
            }
            if let Err(cause) = self.transfer(cx, now, lateness) {
                let lost = Problem::Lost(self.connection.peer.clone(), cause);
                return Poll::Ready(self.failed(lost));
            }
            if self.check_liveness(now, lateness) {
                self.observer.count_probe();
                self.pipeline
                    .push_probe(self.config.liveness_probe_bytes_enable);
                continue;
            }
            if let Some(signal) = self.news(now, lateness) {
                return Poll::Ready(signal);
            }
            // A timer that rings early costs less than moving it for every request.
            let wake = self.next_wake(now);
            if wake < self.timer.deadline() || self.timer.is_elapsed() {
                self.timer.as_mut().reset(wake);
            }
            ready!(self.timer.as_mut().poll(cx));
        }
    }

    /// The reply may be waiting unread, so the request gets its time again. Only once, or a runtime
    /// that keeps blocking would never time out.
    fn resume(&mut self, pause: Pause, now: Instant) {
        self.timer.as_mut().reset(now);
        self.observer.note_pause(pause, now);
        if self.pipeline.oldest().is_some() {
            if self.turn.pause.is_none() {
                self.begin_turn(now);
            }
            self.turn.pause = Some(pause);
        }
    }

    fn failed(&self, problem: Problem) -> Signal {
        Signal::Failed(Error::from(problem).after_pause(self.turn.pause))
    }

    fn accept(&mut self, cx: &mut Context<'_>, now: Instant) -> Option<Command> {
        while let Poll::Ready(Some(message)) = self.messages.poll_recv(cx) {
            match message {
                Message::Command(command) => return Some(command),
                Message::Call(call) => {
                    if self.pipeline.oldest().is_none() {
                        self.begin_turn(now);
                    }
                    self.used = true;
                    self.pipeline.push(call);
                }
            }
        }
        None
    }

    fn transfer(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        lateness: &mut Lateness,
    ) -> Result<(), Cause> {
        let mut activity = Activity::default();
        let (oldest, silent_since) = (self.pipeline.oldest(), self.silent_since());
        // Reading first finds a closed socket while the next request still counts as unsent.
        self.pipeline.read(cx, &mut activity)?;
        if !activity.throttle.is_zero() {
            self.throttled_until = now + activity.throttle;
        }
        if self.login_ends.is_some_and(|end| end <= now) {
            let retired = Error::from(Problem::Retired(self.connection.peer.clone()));
            // First, or a caller could bring its request back here.
            self.connection.stop_accepting(retired.clone());
            self.pipeline.fail_unsent(&retired);
        }
        let writing = self.pipeline.has_unwritten() && now >= self.throttled_until;
        if writing {
            self.pipeline.write(cx, &mut activity)?;
        }

        let heard = activity.read > 0 || activity.held || activity.unblocked;
        if let Some(oldest) = oldest.filter(|_| heard && self.liveness.is_some()) {
            lateness.heard(now - silent_since);
            self.has_slowed |=
                activity.advanced && lateness.answered(oldest.api, oldest.repeat, now);
        }
        if activity.advanced {
            self.begin_turn(now);
        }
        self.turn.moved(activity.read + activity.written);
        if heard {
            self.turn.progressed(now);
        }
        if let Some(liveness) = &mut self.liveness {
            if heard {
                liveness.heard(now, self.pipeline.oldest().is_some());
            }
            if writing {
                // Only a connection that may be left early needs so early a reading.
                let is_hurried = self.pipeline.repeat() == Repeat::Freely;
                liveness.sent(
                    now,
                    is_hurried
                        .then(|| self.pipeline.socket().tcp_state())
                        .flatten(),
                );
            }
            let hold = self.pipeline.oldest().unwrap_or_default().hold;
            if (writing || activity.advanced) && !hold.is_zero() {
                liveness.long_poll_ends(self.turn.began + hold, now);
            }
        }
        Ok(())
    }

    fn begin_turn(&mut self, now: Instant) {
        self.turn = RequestClock::new(now.max(self.throttled_until));
    }

    /// The end of a throttle or of a long poll.
    fn excused_until(&self) -> Instant {
        self.turn.began + self.pipeline.oldest().unwrap_or_default().hold
    }

    fn silent_since(&self) -> Instant {
        let excused = self.excused_until();
        (self.liveness.as_ref()).map_or(excused, |it| it.progressed().max(excused))
    }

    /// Says whether to send a probe. A suspect connection is checked whenever its task wakes, so
    /// that no switch rests on an old reading.
    fn check_liveness(&mut self, now: Instant, lateness: &Lateness) -> bool {
        let is_due = |it: &Liveness| {
            it.next_check()
                .is_some_and(|at| at <= now || it.condition() != Condition::Healthy)
        };
        if !self.liveness.as_ref().is_some_and(is_due) {
            return false;
        }
        let (oldest, repeat, excused_until) = (
            self.pipeline.oldest().unwrap_or_default(),
            self.repeat(),
            self.excused_until(),
        );
        let Some(liveness) = &mut self.liveness else {
            return false;
        };
        let outstanding = Outstanding {
            reply: self.pipeline.has_unanswered(),
            room_to_write: self.pipeline.has_unwritten(),
            excused_until,
            is_long_poll: !oldest.hold.is_zero(),
            patience: lateness.patience(oldest.api, repeat, liveness.first_round_trip(), now),
        };
        let probe = liveness.check(now, outstanding, self.pipeline.socket().tcp_state());
        self.turn.progressed(liveness.progressed());
        probe
    }

    fn news(&mut self, now: Instant, lateness: &mut Lateness) -> Option<Signal> {
        let condition = self
            .liveness
            .as_ref()
            .map(Liveness::condition)
            .filter(|it| *it == Condition::Healthy || !self.pipeline.is_pinned())
            .unwrap_or_default();
        if condition != self.condition {
            match condition {
                Condition::Healthy => {
                    lateness.charge_alarm(self.alarm.take().unwrap_or_default(), now)
                }
                Condition::Quiet => {}
                Condition::Late | Condition::Stuck => self.alarm = Some(self.repeat()),
            }
            self.condition = condition;
            self.connection.set_suspect(condition != Condition::Healthy);
            return Some(Signal::Changed(condition));
        }
        if std::mem::take(&mut self.has_slowed) {
            return Some(Signal::Slowed);
        }
        if !self.connection.is_open() && self.is_drained() {
            return Some(Signal::Drained);
        }
        self.deadline().filter(|&deadline| deadline <= now)?;
        Some(match self.allowance() {
            Some(allowed) => self.failed(Problem::NoReply(self.connection.peer.clone(), allowed)),
            None => Signal::Idle,
        })
    }

    /// A write that nobody awaits still gets to arrive, unless its connection is found stuck.
    fn is_drained(&mut self) -> bool {
        let only_reads =
            self.pipeline.repeat() == Repeat::Freely && !self.pipeline.carries_records();
        self.pipeline.is_drained()
            && (only_reads || self.liveness.is_none() || !self.is_in_transit())
    }

    fn is_in_transit(&mut self) -> bool {
        self.pipeline.has_unanswered() && !self.is_acknowledged()
    }

    fn allowance(&self) -> Option<Duration> {
        Some(allowance(
            self.config.request_timeout,
            self.pipeline.oldest()?.wait,
        ))
    }

    /// When the oldest request times out, or else when the connection has been idle too long.
    fn deadline(&self) -> Option<Instant> {
        match self.allowance() {
            Some(allowed) => Some(self.turn.deadline(allowed)),
            None => self
                .turn
                .began
                .checked_add(self.config.connections_max_idle?),
        }
    }

    fn next_wake(&self, now: Instant) -> Instant {
        let check = self.liveness.as_ref().and_then(Liveness::next_check);
        let [throttle, login] =
            [Some(self.throttled_until), self.login_ends].map(|it| it.filter(|&end| end > now));
        let wakes = [self.deadline(), check, throttle, login]
            .into_iter()
            .flatten();
        wakes.fold(now + NO_DEADLINE, Instant::min)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.fail_requests(&Problem::Closed.into());
    }
}
