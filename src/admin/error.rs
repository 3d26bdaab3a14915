//! Why an item of an admin call failed.

use std::fmt::{self, Display};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use crate::text::excerpt;
use crate::{Error, ErrorKind, Printable};

const MAX_MESSAGE_CHARS: usize = 1000;

/// Why an item failed, and whether a write may have been applied all the same.
///
/// It doesn't name the item, which is its key in the [`Results`](super::Results).
#[derive(Clone)]
pub struct AdminError {
    cause: Arc<Cause>,
    broker: Option<i32>,
    maybe_applied: bool,
}

/// The broad class of an [`AdminError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AdminErrorKind {
    /// There is no such topic, partition or group.
    NotFound,
    /// A topic has this name already.
    AlreadyExists,
    /// The cluster's access rules forbid it.
    Denied,
    /// The group has members, so it can't be deleted and its offsets can't be set.
    GroupNotEmpty,
    /// A broker, leader or coordinator could not be had in time. It may work later.
    Unavailable,
    /// The cluster is too old for the call, or has the feature turned off.
    Unsupported,
    /// A broker refused for the reason in [`AdminError::code`].
    Rejected,
    /// The client failed with [`AdminError::client_error`], and trying again is no use.
    Client,
}

enum Cause {
    Client(Error),
    Refused(ResponseError, Option<String>),
    Unanswered,
}

impl AdminError {
    /// The broad class of the error.
    pub fn kind(&self) -> AdminErrorKind {
        use ResponseError::*;
        match (self.response_error(), self.client_error()) {
            (Some(UnknownTopicOrPartition | GroupIdNotFound), _) => AdminErrorKind::NotFound,
            (Some(TopicAlreadyExists), _) => AdminErrorKind::AlreadyExists,
            (
                Some(
                    TopicAuthorizationFailed
                    | GroupAuthorizationFailed
                    | ClusterAuthorizationFailed,
                ),
                _,
            ) => AdminErrorKind::Denied,
            (Some(NonEmptyGroup | UnknownMemberId), _) => AdminErrorKind::GroupNotEmpty,
            (Some(UnsupportedVersion | SecurityDisabled | TopicDeletionDisabled), _) => {
                AdminErrorKind::Unsupported
            }
            (_, Some(error)) if error.is_retriable() => AdminErrorKind::Unavailable,
            (Some(code), _) if !code.is_retriable() => AdminErrorKind::Rejected,
            (_, Some(error)) if error.kind() == ErrorKind::Unsupported => {
                AdminErrorKind::Unsupported
            }
            (_, Some(_)) => AdminErrorKind::Client,
            (_, None) => AdminErrorKind::Unavailable,
        }
    }

    /// Whether the write may have been applied, or may still be. Look before you repeat it.
    pub fn maybe_applied(&self) -> bool {
        self.maybe_applied
    }

    /// Kafka's error code, if the cluster gave one.
    pub fn code(&self) -> Option<i16> {
        self.response_error().map(|it| it.code())
    }

    /// The broker that was asked, unless any would have done.
    pub fn broker(&self) -> Option<i32> {
        self.broker
    }

    /// The failure of the connection, if that is the cause.
    pub fn client_error(&self) -> Option<&Error> {
        match &*self.cause {
            Cause::Client(error) => Some(error),
            _ => None,
        }
    }

    fn new(cause: Cause) -> Self {
        Self {
            cause: Arc::new(cause),
            broker: None,
            maybe_applied: false,
        }
    }

    pub(super) fn refused(code: ResponseError) -> Self {
        Self::new(Cause::Refused(code, None))
    }

    pub(super) fn unanswered() -> Self {
        Self::new(Cause::Unanswered)
    }

    pub(super) fn response_error(&self) -> Option<ResponseError> {
        match &*self.cause {
            Cause::Client(error) => error.code(),
            Cause::Refused(code, _) => Some(*code),
            Cause::Unanswered => None,
        }
    }

    /// Whether a write that fails so may have been applied.
    pub(super) fn leaves_doubt(&self) -> bool {
        use ResponseError::*;
        match &*self.cause {
            Cause::Client(error) => error.maybe_sent(),
            // The last three are also what a broker says that loses its role while it replicates.
            Cause::Refused(code, _) => matches!(
                code,
                RequestTimedOut
                    | UnknownServerError
                    | NotCoordinator
                    | CoordinatorNotAvailable
                    | NotLeaderOrFollower
            ),
            Cause::Unanswered => true,
        }
    }

    pub(super) fn at(self, broker: Option<i32>) -> Self {
        Self { broker, ..self }
    }

    pub(super) fn in_doubt(self, maybe_applied: bool) -> Self {
        Self {
            maybe_applied,
            ..self
        }
    }
}

/// An error code of a reply, with the broker's own words if it has any.
pub(super) fn check(code: i16, message: &Option<StrBytes>) -> Result<(), AdminError> {
    let Some(code) = ResponseError::try_from_code(code) else {
        return Ok(());
    };
    let message = message.as_deref().filter(|it| !it.is_empty());
    let message = message.map(|it| excerpt(it, MAX_MESSAGE_CHARS));
    Err(AdminError::new(Cause::Refused(code, message)))
}

impl Display for AdminError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Some(id), AdminErrorKind::Unavailable) = (self.broker, self.kind()) {
            write!(f, "broker {id}: ")?;
        }
        match (&*self.cause, self.kind()) {
            (Cause::Client(error), _) => Display::fmt(error, f),
            (Cause::Unanswered, _) => f.write_str("the reply leaves it out"),
            (Cause::Refused(code, Some(text)), _) => write!(f, "{} ({code})", Printable(text)),
            (Cause::Refused(code, _), AdminErrorKind::NotFound) => {
                write!(f, "it does not exist ({code})")
            }
            (Cause::Refused(code, _), AdminErrorKind::GroupNotEmpty) => {
                write!(f, "the group has members ({code})")
            }
            (Cause::Refused(code, _), _) => write!(f, "{code}"),
        }?;
        if self.maybe_applied {
            f.write_str("; the change may have been applied")?;
        }
        Ok(())
    }
}

// `main` returning an error prints this form, so it has to read well too.
impl fmt::Debug for AdminError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self:#}", self.kind())
    }
}

impl std::error::Error for AdminError {}

impl From<Error> for AdminError {
    fn from(error: Error) -> Self {
        Self::new(Cause::Client(error))
    }
}
