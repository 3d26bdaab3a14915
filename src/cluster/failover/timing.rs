//! The timers of failover. Those that judge one connection are in `connection`, and those that pace
//! one round of dialling in `dial`.

use std::ops::RangeInclusive;
use std::time::Duration;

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
pub const HEDGE_AFTER: Duration = Duration::from_millis(500);
/// How long a standby may be suspect before another is dialled, perhaps to another broker.
pub const STANDBY_TIMEOUT: Duration = Duration::from_secs(5);

/// When a lasting silence next makes the client ask DNS, and other brokers, what has changed.
pub fn ask_again_after(silence: Duration) -> Duration {
    (silence / 4).clamp(Duration::from_secs(1), LONGEST_UNASKED)
}
