//! Keeps the lag true for partitions that are not being fetched.

use std::time::Duration;

use tokio::time::sleep;

use crate::consumer::offsets::{self, LATEST};
use crate::consumer::state::Shared;

const INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn run(shared: &Shared, broker: i32) {
    loop {
        sleep(INTERVAL).await;
        let idle = shared.lock().unfetched(broker, &shared.config);
        if idle.is_empty() {
            continue;
        }
        let questions = idle.iter().map(|it| (it, -1, LATEST)).collect();
        // The old end stays until the next try.
        let answers = offsets::ask(shared, broker, questions).await;
        let mut state = shared.lock();
        for (partition, (code, end)) in answers.unwrap_or_default() {
            match state.cursors.get_mut(&partition) {
                _ if code != 0 => shared.client.request_refresh(),
                Some(cursor) if end.offset >= 0 => cursor.end = Some(end.offset),
                _ => {}
            }
        }
    }
}
