//! Decides whether a failed request is sent again.

use crate::diagnostics::{Error, ErrorKind};

/// A bad reply may be one address's fault. Three in a row are the request's.
const MAX_BAD_REPLIES: u32 = 3;

#[derive(Debug)]
pub(super) struct Repeats {
    read_only: bool,
    bad_replies: u32,
}

impl Repeats {
    pub fn new(read_only: bool) -> Self {
        Self {
            read_only,
            bad_replies: 0,
        }
    }

    pub fn allow(&mut self, error: &Error) -> bool {
        self.bad_replies += u32::from(error.kind() == ErrorKind::Protocol);
        error.is_retriable()
            && (self.read_only || !error.maybe_sent())
            && self.bad_replies < MAX_BAD_REPLIES
    }
}
