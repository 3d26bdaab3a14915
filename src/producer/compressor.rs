//! Compresses full batches on other cores. They keep their place in the queue, and so their order.

use std::sync::{Arc, LazyLock};

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::Compression;
use crate::wire::records::{Batch, BatchBuilder, BatchError};

type Outcome = Result<Batch, BatchError>;
type Work = LazyLock<Outcome, Box<dyn FnOnce() -> Outcome + Send>>;

pub(super) struct Compressor {
    /// How many of a partition's batches to look at: one for each thread, and as many that are done.
    pub lookahead: usize,
    codec: Compression,
    free_threads: Arc<Semaphore>,
}

impl Compressor {
    /// Takes as many threads as the runtime has workers. A runtime with one gets no more.
    pub fn new(codec: Compression) -> Option<Self> {
        let workers = Handle::current().metrics().num_workers();
        (workers > 1 && codec != Compression::None).then(|| Self {
            lookahead: 2 * workers,
            codec,
            free_threads: Arc::new(Semaphore::new(workers)),
        })
    }

    pub fn permit(&self) -> Option<Permit> {
        let permit = Arc::clone(&self.free_threads).try_acquire_owned().ok()?;
        Some(Permit(self.codec, permit))
    }
}

/// The right to compress one batch on another thread.
pub(super) struct Permit(Compression, OwnedSemaphorePermit);

impl Permit {
    pub fn compress(self, builder: BatchBuilder) -> Compressing {
        let (Self(codec, permit), plain_size) = (self, builder.size());
        let work = Arc::new(Work::new(Box::new(move || builder.finish(codec))));
        // A batch that fails meanwhile gives its memory back, even if the runtime's pool is busy.
        let if_wanted = Arc::downgrade(&work);
        tokio::task::spawn_blocking(move || {
            if let Some(work) = if_wanted.upgrade() {
                LazyLock::force(&work);
            }
            drop(permit);
        });
        Compressing { plain_size, work }
    }
}

pub(super) struct Compressing {
    pub plain_size: usize,
    work: Arc<Work>,
}

impl Compressing {
    /// Does the work here if no thread has begun it, so this never takes longer than that would.
    pub fn finish(self) -> Outcome {
        LazyLock::force(&self.work).clone()
    }
}
