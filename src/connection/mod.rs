//! One pipelined connection, and its signs of life.
//!
//! A [`Link`] makes one exchange at a time, which is enough to set a connection up. It then splits
//! into a [`Connection`], which callers share, and a [`Driver`], which one task polls.

mod call;
mod copy;
mod deadline;
mod driver;
mod frames;
mod handle;
mod lateness;
mod link;
mod liveness;
mod memory;
mod path;
mod pipeline;
#[cfg(feature = "proxy")]
mod raw;
mod spares;
mod versions;

use crate::wire::api::Profile;
pub use call::{ApiRequest, Reply};
pub(crate) use copy::RequestCopy;
pub(crate) use driver::{Driver, Signal};
pub(crate) use handle::{Command, Connection};
pub(crate) use lateness::{GivenUp, Lateness};
pub(crate) use link::Link;
pub(crate) use liveness::Condition;
pub(crate) use versions::Versions;
#[cfg(feature = "proxy")]
pub(crate) use {
    frames::{Frames, UNCOUNTED},
    memory::{Claim, Memory},
    raw::{RawAnswer, RawReply, RawRequest},
};
