//! When to give up on a connection that is still open. No I/O, and no clock.

use std::time::Duration;

use tokio::time::Instant;

/// The pause before credentials that were rejected are tried again, beside an open connection.
pub(super) const AFTER_REJECTION: Duration = Duration::from_secs(30);

/// The longest that a silence goes on without asking what has changed.
pub(super) const ASK_AT_LEAST_EVERY: Duration = Duration::from_secs(5);

/// How a dial on the side is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SideDial {
    Silent,
    Failed,
    Answered(Instant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Leave the connection for one that answered.
    Switch,
    /// The broker is slow. Keep waiting.
    Stay,
    /// Nothing answers: an outage or a pause. Keep waiting, and ask who leads now.
    Outage,
    /// The side dials have yet to tell. Ask again when they do, or at this time.
    Undecided(Option<Instant>),
}

/// Judges a quiet connection by dials to the `same` address and to an `other`.
pub(super) fn verdict(same: SideDial, other: SideDial, stagger: Duration, now: Instant) -> Verdict {
    use SideDial::{Answered, Failed, Silent};
    match (same, other) {
        (Answered(_), _) => Verdict::Stay,
        (Failed, Answered(_)) => Verdict::Switch,
        (Silent, Answered(at)) if now >= at + stagger => Verdict::Switch,
        (Silent, Answered(at)) => Verdict::Undecided(Some(at + stagger)),
        (Failed, Failed) => Verdict::Outage,
        _ => Verdict::Undecided(None),
    }
}

/// When a lasting silence next makes the client ask DNS, and other brokers, what has changed.
pub(super) fn ask_again_after(silence: Duration) -> Duration {
    (silence / 4).clamp(Duration::from_secs(1), ASK_AT_LEAST_EVERY)
}

#[cfg(test)]
mod tests {
    use super::SideDial::{Answered, Failed, Silent};
    use super::Verdict::{Outage, Stay, Switch, Undecided};
    use super::*;

    #[test]
    fn the_whole_table() {
        let (stagger, earlier) = (Duration::from_millis(100), Instant::now());
        let now = earlier + stagger;
        let (old, new) = (Answered(earlier), Answered(now));
        let table = [
            (Failed, new, Switch),
            (Silent, old, Switch),
            (Silent, new, Undecided(Some(now + stagger))),
            (new, old, Stay),
            (new, Silent, Stay),
            (new, Failed, Stay),
            (Silent, Failed, Undecided(None)),
            (Failed, Silent, Undecided(None)),
            (Failed, Failed, Outage),
        ];
        for (same, other, expected) in table {
            assert_eq!(
                verdict(same, other, stagger, now),
                expected,
                "{same:?} {other:?}"
            );
        }
    }
}
