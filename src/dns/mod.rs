//! Turns a host name into addresses.

mod resolver;

pub use resolver::{Answer, Family, LookupError, Resolver};
