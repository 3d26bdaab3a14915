//! The consumer's dealings with one broker, for the partitions that it leads.

mod ends;
mod follower;
mod hold;
mod lookup;
mod plan;
mod records;
mod reply;
mod session;

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::state::Shared;
use crate::Client;
use crate::config::{ConsumerConfig, IsolationLevel};
use crate::retry::Retries;

/// Marks a request as a consumer's, and not another broker's.
pub(super) const NO_REPLICA: i32 = -1;

pub(super) async fn run(shared: Arc<Shared>, broker: i32) {
    // A fetch may wait at the broker, and a seek shouldn't wait behind it.
    tokio::join!(biased; lookup::run(&shared, broker), records::run(&shared, broker), ends::run(&shared, broker));
}

/// Paces the requests to a broker by how the last one went.
async fn pace(shared: &Shared, retries: &mut Retries, outcome: crate::Result<()>) {
    let Err(error) = outcome else {
        *retries = Retries::default();
        return;
    };
    if !error.failed_over() {
        shared.client.request_refresh();
    }
    shared.report(error.clone().into());
    shared.back_off_after(&error, retries).await;
}

/// Tells the client what the error codes in a reply suggest about its metadata.
fn report_codes(client: &Client, broker: i32, codes: impl Iterator<Item = i16>) {
    let codes: Vec<_> = codes.filter_map(ResponseError::try_from_code).collect();
    if codes.contains(&ResponseError::NotLeaderOrFollower) {
        client.report_misrouted(broker);
    } else if codes.iter().any(ResponseError::is_retriable) {
        client.request_refresh();
    }
}

pub(super) fn isolation_level(config: &ConsumerConfig) -> i8 {
    (config.isolation_level == IsolationLevel::ReadCommitted).into()
}
