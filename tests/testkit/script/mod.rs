//! Conversations with a broker, written down, so that the fake's can be compared with Kafka's.

mod changes;
mod group;
pub mod incremental;
mod log;
pub mod requests;
#[allow(
    dead_code,
    reason = "it is compared with Kafka's directly, and not stored"
)]
pub mod transaction;
mod wire;

use std::time::Duration;

use redial::protocol::ResponseError;

pub use wire::Wire;

/// Enough steps down to reach the oldest version of every API.
pub const AGES: std::ops::Range<i16> = 0..15;

/// Uses the empty topic `name`, which has one partition, and a new group of that name.
pub async fn transcript(first: &mut Wire, second: &mut Wire, name: &str) -> Vec<String> {
    let mut lines = log::converse(first, name).await;
    lines.extend(group::converse(first, second, name).await);
    lines
}

/// What an administrator does to a topic, or to the client id [`THROTTLED`].
pub enum Change<'a> {
    Create(&'a str, i32),
    Delete(&'a str),
    /// Both byte rates.
    Quota(u64),
}

pub const THROTTLED: &str = "script-throttled";

/// What only the newest versions can say, or needs an administrator. Its topics and groups have
/// names that start with `fidelity-`.
pub async fn newest_transcript(
    first: &mut Wire,
    second: &mut Wire,
    admin: impl AsyncFn(Change),
) -> Vec<String> {
    let mut lines = group::static_members(first, "fidelity-static").await;
    lines.extend(incremental::converse(first, "fidelity-incremental", &admin).await);
    lines.extend(changes::create_again(first, "fidelity-again", &admin).await);
    lines.extend(changes::exceed_quotas(first, second, "fidelity-quota", &admin).await);
    lines
}

/// Kafka does some things a moment after it has answered.
async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..6000 {
        if let Some(found) = check().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("{what} never comes");
}

fn outcome(code: i16) -> String {
    ResponseError::try_from_code(code).map_or("ok".into(), |error| format!("{error:?}"))
}
