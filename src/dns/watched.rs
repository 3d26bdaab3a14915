//! What a system file says, kept in step with the file.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

pub(super) struct Watched<T> {
    path: Option<PathBuf>,
    /// The value, with the time of the change that it was read after.
    state: Mutex<(Option<SystemTime>, Arc<T>)>,
}

impl<T> Watched<T> {
    /// The first [`current`](Self::current) reads again, so no change falls between the two.
    pub fn new(path: impl Into<PathBuf>, value: T) -> Self {
        Self {
            path: Some(path.into()),
            ..Self::fixed(value)
        }
    }

    pub fn fixed(value: T) -> Self {
        Self {
            path: None,
            state: Mutex::new((None, Arc::new(value))),
        }
    }

    /// Calls `read` if the file has changed. While that fails, as it may in the middle of a
    /// rewrite, the last good value serves.
    pub fn current(&self, read: impl FnOnce() -> Option<T>) -> Arc<T> {
        let modified = |path: &PathBuf| path.metadata().ok()?.modified().ok();
        let changed = self.path.as_ref().and_then(modified);
        let mut state = self.state.lock();
        if state.0 != changed
            && let Some(value) = read()
        {
            *state = (changed, Arc::new(value));
        }
        Arc::clone(&state.1)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_change_is_read_once_and_a_failed_read_is_tried_again() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let watched = Watched::new(file.path(), 0);
        assert_eq!(*watched.current(|| Some(1)), 1);
        assert_eq!(*watched.current(|| Some(2)), 1);

        let later = SystemTime::now() + Duration::from_secs(60);
        file.as_file().set_modified(later).unwrap();
        assert_eq!(*watched.current(|| None), 1);
        assert_eq!(*watched.current(|| Some(3)), 3);
        assert_eq!(*Watched::fixed(0).current(|| Some(1)), 0);
    }
}
