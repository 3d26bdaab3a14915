//! When to dial, and when to leave one connection for another. No socket, task or clock.
//!
//! A [`Machine`] decides for one slot of the pool. Its owner passes each [`Input`] to `handle`,
//! carries out every [`Action`] from `poll_action` in order, and sends [`Input::Timeout`] at
//! `poll_timeout`.

mod comparison;
mod hedge;
mod inquiry;
mod limiter;
mod machine;
#[cfg(test)]
mod tests;
pub(super) mod timing;

use std::time::Duration;

use tokio::time::Instant;

pub(super) use limiter::Limiter;
pub(super) use machine::{Machine, Phase};

use crate::connection::Condition;
use crate::diagnostics::{Error, Event, FailoverReason, Outcome, Peer};
use crate::dial::{Candidate, FailedRound, RoundPlan, SideDial};
use crate::wire::api::{Purpose, Repeat};

#[derive(Debug)]
pub(super) enum Input {
    /// A caller waits for a connection.
    Wanted,
    /// The metadata puts the broker somewhere other than where it is being dialled.
    Moved,
    Close,
    Timeout,

    Condition(Condition),
    /// Replies have come to take several times as long as they did.
    Slowed,
    Replace(FailoverReason),
    Abort(Error),
    Lost(Error),
    /// The connection has nothing more to do.
    Drained,

    /// The result of [`Action::LookUpOthers`].
    Others(Vec<Candidate>),
    /// Whether the address of [`Action::Check`] answered.
    Checked(bool),
    /// An address of [`Action::DialOnSide`] answered.
    Answered,
    /// A new connection, with the start and lifetime of its login. After [`Action::Copy`], it has
    /// answered the copy.
    Ready(Peer, Option<(Instant, Duration)>),
    CopyFailed,
    /// With whether any caller has waited during the round.
    DialFailed(FailedRound, bool),
}

/// What the owner measures at the time of an input.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Readings {
    /// How long a suspect connection has shown no sign of life.
    pub silence: Duration,
    pub has_unacknowledged_bytes: bool,
    /// Whether they have waited for longer than an acknowledgement may be delayed.
    pub is_path_silent: bool,
    pub has_requests: bool,
    pub repeat: Repeat,
    /// The kind of request whose turn it is.
    pub waits_for: Option<Purpose>,
    pub was_used: bool,
    /// How long a live peer may take over one step of a dial.
    pub stagger: Duration,
    /// How long the broker will ignore the ready connection.
    pub ready_throttle: Duration,
    /// Whether the slot is for one broker of several.
    pub has_other_brokers: bool,
}

#[derive(Debug)]
pub(super) enum Action {
    /// Begins a round of the race, while silent attempts of earlier rounds go on.
    Dial(RoundPlan),
    /// Begins a round over the name of a late peer, its other addresses first.
    Hedge(Peer),
    /// Sends a copy of the oldest request over the ready connection.
    Copy,
    DialOnSide(SideDial),
    /// Lets the side dial that answered log in, until then.
    Finish(Instant),
    /// Dials the connection's own address up to its first answer, until then.
    Check(Peer, Instant),
    /// Lists the other addresses of the peer's name. In an outage, those that DNS has dropped too.
    LookUpOthers {
        peer: Peer,
        is_outage: bool,
    },
    /// Gives [`Input::Replace`] if DNS has withdrawn the address.
    CheckDns(Peer),
    /// Times a handshake here and at another address, and has the connection move if that is worth it.
    TimeAddresses,
    /// Drops every dial and lookup, and a ready connection that is not in use.
    Cancel,

    /// Hands the ready connection to callers.
    Publish,
    /// Turns new requests away with this error.
    Drain(Error),
    /// Closes the connection politely.
    Retire,
    /// Resets the connection, and fails its requests with this error.
    Abandon(Error),
    /// The same, but first listens for whether it was only slow.
    AbandonLate(Error),

    /// Records why no address works, for callers who run out of time or should not wait on.
    Report(Error),
    /// Lets the cluster that answers at the bootstrap names take over.
    FollowCluster,
    Demote(Peer, Outcome),
    /// Asks every other connection to this peer to move.
    ReplaceAll(Peer, FailoverReason),
    /// The same on less evidence: those with requests out move only if the address fails a dial.
    ReplaceIdle(Peer, FailoverReason),
    AskWhoLeads,
    Emit(Event),
}
