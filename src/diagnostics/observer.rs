//! Sends each event to the log, to the metrics recorder and to subscribers.

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::{counter, histogram};
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::time::Instant;

use super::{Event, Events, Pause};
use crate::panics::catch;

const BACKLOG: usize = 1024;
/// How often a lasting outage is repeated in the log.
const REMINDER: Duration = Duration::from_secs(60);
/// Connections that make the same move within this time share one log line.
const SAME_FAILOVER: Duration = Duration::from_secs(2);
/// A shorter pause ends no session, and a busy machine has them.
const NOTABLE_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(crate) struct Observer {
    /// Made on first use, since its buffer is allocated whole.
    subscribers: OnceLock<broadcast::Sender<Event>>,
    failover_logged: Mutex<Option<((SocketAddr, SocketAddr), Instant)>>,
    outage_logged: Mutex<Option<Instant>>,
    rebootstrap_logged: Mutex<Option<Instant>>,
    pause_ended: Mutex<Option<Instant>>,
    pub probes: AtomicU64,
}

impl Observer {
    pub fn subscribe(&self) -> Events {
        Events(
            self.subscribers
                .get_or_init(|| broadcast::Sender::new(BACKLOG))
                .subscribe(),
        )
    }

    pub fn emit(&self, event: Event) {
        // The panic hook has told of it, and there is nowhere else to.
        let _ = catch("the log or the metrics recorder", || {
            if self.is_news(&event) {
                tracing::warn!("{event}");
            } else {
                tracing::debug!("{event}");
            }
            count(&event);
        });
        if let Some(subscribers) = self.subscribers.get() {
            // Fails only when nobody listens.
            let _ = subscribers.send(event);
        }
    }

    /// Probes are too many, and too harmless, to be events.
    pub fn count_probe(&self) {
        self.probes.fetch_add(1, Relaxed);
        let _ = catch("the metrics recorder", || {
            counter!("redial_probes_total").increment(1)
        });
    }

    /// Tells of a pause that has just ended, once, however many connections notice it.
    pub fn note_pause(&self, pause: Pause, now: Instant) {
        let length = pause.length();
        let is_another = |ended| now >= ended + length;
        if length >= NOTABLE_PAUSE && self.pause_ended.lock().replace(now).is_none_or(is_another) {
            self.emit(Event::Paused(length));
        }
    }

    fn is_news(&self, event: &Event) -> bool {
        match event {
            Event::FailedOver { from, to, .. } => {
                let (now, route) = (Instant::now(), (from.address, to.address));
                let before = self.failover_logged.lock().replace((route, now));
                before.is_none_or(|(same, at)| same != route || now >= at + SAME_FAILOVER)
            }
            Event::ClusterChanged { .. } | Event::Paused(_) => true,
            Event::Unreachable(_) => reminder_due(&self.outage_logged),
            Event::Rebootstrapped(_) => reminder_due(&self.rebootstrap_logged),
            _ => false,
        }
    }
}

fn reminder_due(logged: &Mutex<Option<Instant>>) -> bool {
    let (mut logged, now) = (logged.lock(), Instant::now());
    let due = logged.is_none_or(|logged| now >= logged + REMINDER);
    if due {
        *logged = Some(now);
    }
    due
}

fn count(event: &Event) {
    match event {
        Event::AttemptFailed(attempt) => {
            counter!("redial_failed_attempts_total", "outcome" => attempt.outcome.as_str())
                .increment(1);
        }
        Event::Connected { attempts, .. } => {
            counter!("redial_connects_total").increment(1);
            let took = attempts
                .iter()
                .map(|attempt| attempt.started + attempt.elapsed)
                .max();
            histogram!("redial_dial_seconds").record(took.unwrap_or_default());
        }
        Event::Suspect(_) => counter!("redial_suspicions_total").increment(1),
        Event::FailedOver {
            reason, silence, ..
        } => {
            counter!("redial_failovers_total", "reason" => reason.as_str()).increment(1);
            histogram!("redial_failover_seconds").record(*silence);
        }
        Event::Copied { .. } => counter!("redial_copies_total").increment(1),
        Event::Disconnected(_) => counter!("redial_disconnects_total").increment(1),
        Event::Rebootstrapped(_) => counter!("redial_rebootstraps_total").increment(1),
        Event::Resolved { .. }
        | Event::Unreachable(_)
        | Event::ClusterChanged { .. }
        | Event::Paused(_)
        | Event::Missed(_) => {}
    }
}
