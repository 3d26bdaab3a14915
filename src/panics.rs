//! Turns a panic in the program's own code into a failure of the one call that met it.
//!
//! Otherwise it would end one of the client's tasks, and nothing would take that task's place.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures_util::FutureExt;

use crate::text::excerpt;

const MESSAGE_CHARS: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error("{culprit} panicked: {message}")]
pub(crate) struct Panic {
    culprit: &'static str,
    message: String,
}

impl Panic {
    fn new(culprit: &'static str, payload: &(dyn Any + Send)) -> Self {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied());
        let message = excerpt(message.unwrap_or("no message"), MESSAGE_CHARS);
        Self { culprit, message }
    }
}

pub(crate) fn catch<T>(culprit: &'static str, call: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|payload| Panic::new(culprit, &*payload))
}

/// Covers both the making of the future and its polling.
pub(crate) async fn catch_async<F: Future>(
    culprit: &'static str,
    call: impl FnOnce() -> F,
) -> Result<F::Output, Panic> {
    let outcome = AssertUnwindSafe(catch(culprit, call)?).catch_unwind().await;
    outcome.map_err(|payload| Panic::new(culprit, &*payload))
}
