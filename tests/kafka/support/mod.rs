//! Starts Apache Kafka and the clients that redial is compared with.
//!
//! Nothing here looks at the cluster through redial's client, so a bug in it cannot hide itself.

#![allow(dead_code, unused_imports)]

mod admin;
mod builder;
mod front;
mod kafka;
mod other;
mod ports;
mod process;
mod release;
mod server;

use std::time::Duration;

use tokio::time::{Instant, sleep};

pub use admin::metadata;
pub use builder::{Builder, Listener};
pub use front::Front;
pub use kafka::Kafka;
pub use other::Other;
pub use ports::Port;
pub use process::{Process, Program, aws_signers, java, java_with, kcat, redial};
pub use release::{major_version, scratch_folder};

/// How long anything may take. It guards against hangs only, so it allows for a very slow machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Repeats `check` until it gives a value, and panics if it never does.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(100)).await;
    }
}
