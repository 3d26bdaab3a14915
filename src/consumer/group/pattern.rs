//! Keeps a subscription by pattern up to date. The group sees only names, so any broker will do.

use std::sync::Arc;

use tokio::time::timeout;

use crate::consumer::partition::topic_name;
use crate::consumer::state::{Shared, State};
use crate::retry::Retries;

pub(in crate::consumer) async fn run(shared: Arc<Shared>) {
    let current = |state: &mut State| state.subscription.as_ref()?.pattern.clone();
    let mut retries = Retries::default();
    loop {
        let pattern = shared.until_some(current).await;
        let stands =
            |state: &mut State| current(state).is_some_and(|it| Arc::ptr_eq(&it, &pattern));
        let mut topics = match shared.client.list_topics().await {
            Ok(topics) => topics,
            Err(error) => {
                shared.report(error.into());
                shared.back_off(&mut retries).await;
                continue;
            }
        };
        retries = Retries::default();
        topics.retain(|it| !it.internal && pattern.regex.is_match(&it.name));
        shared.update(|state| {
            if stands(state)
                && let Some(subscription) = &mut state.subscription
            {
                subscription.match_topics(
                    topics.iter().map(|it| topic_name(&it.name)).collect(),
                    pattern.start,
                );
                state.needs_routing = true;
            }
        });
        let config = shared.client.config();
        let interval = config.metadata_max_age.max(config.retry_backoff_max);
        let _ = timeout(interval, shared.until(|state| !stands(state))).await;
    }
}
