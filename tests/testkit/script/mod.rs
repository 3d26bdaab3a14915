//! One conversation with a broker, written down, so that the fake's can be compared with Kafka's.

mod group;
mod log;
pub mod requests;
mod wire;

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

fn outcome(code: i16) -> String {
    ResponseError::try_from_code(code).map_or("ok".into(), |error| format!("{error:?}"))
}
