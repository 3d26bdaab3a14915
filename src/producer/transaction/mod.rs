//! Transactions: the caller's `handle`, a `task` that takes each to its end, and the `state` that
//! those two share with the sender.
//!
//! A request that was given up can still arrive, as when a hung proxy thaws. It must not touch a
//! later transaction. Under KIP-890 each has an epoch of its own, which sees to that. For older
//! brokers, `classic` does.

mod call;
mod classic;
mod coordinator;
mod error;
mod handle;
mod state;
mod task;

pub use error::{Remedy, TransactionError};
pub use handle::{Transaction, TransactionalProducer};
pub(super) use state::Transactions;
