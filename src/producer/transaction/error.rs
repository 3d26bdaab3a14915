//! Why a transaction's call failed, and what to do about it.

use std::fmt::{self, Display};

use crate::Error;
use crate::producer::error::Cause;
use crate::producer::{ProduceError, ProduceErrorKind};
use crate::protocol::ResponseError;

/// What to do after a [`TransactionError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Remedy {
    /// Make the call again. After `commit`, that call is
    /// [`retry_commit`](super::TransactionalProducer::retry_commit).
    Retry,
    /// The transaction will never be committed. Drop it, and do its work again in a new one.
    Abort,
    /// Trying again is no use. The producer is fenced, or someone has to change a record, the
    /// settings or the access rules.
    GiveUp,
}

/// Why a transaction's call failed. Its [`remedy`](Self::remedy) says what to do next.
#[derive(Clone)]
pub struct TransactionError {
    error: ProduceError,
    pub(super) remedy: Remedy,
    pub(super) maybe_committed: bool,
}

impl TransactionError {
    pub(super) fn new(cause: Cause, remedy: Remedy) -> Self {
        Self {
            remedy,
            ..Self::of(ProduceError::new(cause, false))
        }
    }

    /// For a failure that rules a commit out.
    pub(super) fn of(error: ProduceError) -> Self {
        use {ProduceErrorKind::*, ResponseError::*};
        let would_recur = error.is_fatal()
            || matches!(error.kind(), TooLarge | Invalid)
            || matches!(
                error.code(),
                Some(InvalidRecord | InvalidTimestamp | PolicyViolation)
            );
        Self {
            remedy: if would_recur {
                Remedy::GiveUp
            } else {
                Remedy::Abort
            },
            error,
            maybe_committed: false,
        }
    }

    /// Whether to retry, abort or give up.
    pub fn remedy(&self) -> Remedy {
        self.remedy
    }

    /// Whether this is the error of a commit that may have taken effect, or still may.
    pub fn maybe_committed(&self) -> bool {
        self.maybe_committed
    }

    /// The failure itself, for code that also handles those of a plain producer.
    pub fn into_cause(self) -> ProduceError {
        self.error
    }

    /// The broad class of the error. If a record failed, it is that record's.
    pub fn kind(&self) -> ProduceErrorKind {
        self.error.kind()
    }

    /// The cluster's error code. After a timeout, it is the last that the cluster gave.
    pub fn code(&self) -> Option<ResponseError> {
        self.error.code()
    }

    /// The client's error, with each address that it tried. After a timeout, it is the last one.
    pub fn client_error(&self) -> Option<&Error> {
        self.error.client_error()
    }
}

impl Display for TransactionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.error.cause())?;
        if self.maybe_committed {
            f.write_str(" (the transaction may have been committed)")?;
        }
        Ok(())
    }
}

// `main` returning an error prints this form, so it has to read well too.
impl fmt::Debug for TransactionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.remedy)
    }
}

impl std::error::Error for TransactionError {}
