//! A request's way to a broker: which one, over which connection, and whether to send it again.

mod channel;
mod coordinator;
mod hedge;
mod routing;
mod send;
mod target;

pub use channel::Channel;
pub(super) use hedge::ask_anyone;
pub(super) use routing::Router;
pub(super) use send::send;
pub use target::Target;
