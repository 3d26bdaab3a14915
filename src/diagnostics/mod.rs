//! How the client explains itself: attempts and their causes, errors, and events.

mod attempt;
mod cause;
mod error;
mod event;
mod observer;
mod pause;

pub use attempt::{Attempt, Origin, Outcome, Stage};
pub use cause::Cause;
pub(crate) use error::Problem;
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, Events, FailoverReason, Peer, RebootstrapReason};
pub(crate) use observer::Observer;
pub(crate) use pause::Pause;

pub use crate::shortage::Shortage;
