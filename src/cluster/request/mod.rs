//! A request's way to a broker: which one, over which connection, and whether to send it again.

mod channel;
mod coordinator;
mod routing;
mod send;
mod standby;
mod target;

pub use channel::Channel;
pub(super) use routing::Router;
pub(super) use send::send;
pub(super) use standby::{ask_anyone, until_anyone_can_be_asked};
pub use target::Target;
