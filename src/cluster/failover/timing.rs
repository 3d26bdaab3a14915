//! The timers of failover. Those that judge one connection are in `connection`, and those that pace
//! one round of dialling in `dial`.

use std::ops::RangeInclusive;
use std::time::Duration;

/// How long a late connection may still answer after the new one has, at least and at most. In
/// between it gets half the time that the new one took, since a stalled broker wakes unevenly.
pub const MARGIN: RangeInclusive<Duration> = Duration::from_millis(20)..=Duration::from_secs(1);
/// The least margin where there was no copy, and so the broker has done no work on the new one.
pub const UNCOPIED_MARGIN: Duration = Duration::from_millis(250);
/// A margin that ends this late was not watched to its end, and is given once more.
pub const MARGIN_OVERRUN: Duration = Duration::from_millis(5);
/// How long a copy is waited for. Its path may have failed too.
pub const COPY_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest from then until the next copy. Other addresses are compared meanwhile. The first gap
/// is short, since only that copy's own connection may have hung.
pub const COPY_GAP: Duration = Duration::from_secs(5);
/// Rounds of a hedge are at least this far apart for each address, which is two dials a second.
pub const HEDGE_GAP_PER_DIAL: Duration = Duration::from_millis(500);
/// Between those rounds DNS is asked this often, since a new address need not wait its turn.
pub const HEDGE_DNS_POLL: Duration = Duration::from_secs(1);
/// How long a connection that was left as hung is listened to, to learn whether it was only slow.
pub const LISTEN: Duration = Duration::from_secs(1);
/// A caller that gives up on a connection after this silence would come back to the same address.
pub const GIVEN_UP_SILENCE: Duration = Duration::from_secs(1);
/// The staggers that an address gets to clear itself, before busy connections leave it too.
pub const CONFIRMATION_STAGGERS: u32 = 2;

/// Between timings of a slow address against another, so that nothing flaps.
pub const TIMING_GAP: Duration = Duration::from_secs(30);

/// Side dials get this many staggers to answer, which a broker that is only busy manages.
pub const SIDE_DIAL_STAGGERS: u32 = 10;
/// Between comparisons of one address, at first and at last. The smallest is two dials, so a slow
/// broker gets under two a second, and in the end two in ten.
pub const FIRST_GAP: Duration = Duration::from_millis(1250);
pub const LONGEST_GAP: Duration = Duration::from_secs(10);
/// The longest gap while nothing answers, since any address may come back.
pub const OUTAGE_GAP: Duration = Duration::from_secs(4);
/// Before rejected credentials are tried again on the side, since each try may count towards a lockout.
pub const AFTER_REJECTION: Duration = Duration::from_secs(30);

/// Between questions of who leads, while a broker answers nothing and an election may come.
pub const ELECTION_POLL: Duration = Duration::from_millis(150);
/// The controller waits 9 s for a silent broker. Every client asks, so after this they ask less.
pub const ELECTION_OVERDUE: Duration = Duration::from_secs(20);
/// The longest that a silence goes on without asking what has changed.
pub const LONGEST_UNASKED: Duration = Duration::from_secs(5);
/// Between looks at whether DNS still lists a healthy address. Withdrawal takes five minutes.
pub const DNS_CHECK: Duration = Duration::from_secs(30);
/// Between tries to replace a connection, at first and at last. It carries traffic meanwhile.
pub const REPLACE_BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(30)];
/// The percentage of a login's lifetime at which it is renewed. The rest is for dialling, and for
/// the requests in flight.
pub const RENEWAL: RangeInclusive<u32> = 65..=75;

/// Before a question also goes over the standby connection. A side dial settles most cases sooner.
pub const STANDBY_AFTER: Duration = Duration::from_millis(500);
/// How long a standby may be suspect before another is dialled, perhaps to another broker.
pub const STANDBY_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a client of the proxy waits for a broker whose every address fails. It is then
/// disconnected, since nothing else makes it ask who leads now.
pub const PROXIED_OUTAGE: Duration = Duration::from_secs(2);

/// When a lasting silence next makes the client ask DNS, and other brokers, what has changed.
pub fn ask_again_after(silence: Duration) -> Duration {
    (silence / 4).clamp(Duration::from_secs(1), LONGEST_UNASKED)
}

/// Whether a handshake shows another address to be worth a move.
pub fn is_clearly_quicker(other: Duration, current: Duration) -> bool {
    2 * other + Duration::from_millis(10) < current
}
