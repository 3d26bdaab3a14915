//! Ties background tasks to the life of their client.

use tokio_util::sync::CancellationToken;

/// Spawns tasks that all end at [`Tasks::cancel`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Tasks(CancellationToken);

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }

    /// Tasks that end when these do, or sooner.
    pub fn child(&self) -> Self {
        Self(self.0.child_token())
    }

    pub fn cancel(&self) {
        self.0.cancel();
    }
}

/// Sleeps until `deadline`, or for ever if there is none.
pub(crate) async fn sleep_until_some(deadline: Option<tokio::time::Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
