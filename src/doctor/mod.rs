//! Says why a client can't connect, and how to fix it.

mod finding;

pub use finding::Severity;
