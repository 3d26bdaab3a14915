//! How a subcommand ends badly, and the exit status for each way.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use redial::ErrorKind;
use redial::config::ConfigError;

use crate::output;

/// Why a subcommand stopped. Text from a peer or a file must already be escaped.
#[derive(Debug)]
pub enum Failure {
    /// The command line or a setting is wrong.
    Usage(String),
    /// The work could not be done.
    Failed(String),
    /// The work could not be done, and the output has said why.
    Reported,
    /// The reader of stdout has had enough, as `head` does.
    ClosedPipe,
}

impl Failure {
    pub fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    pub fn failed(message: impl Display) -> Self {
        Self::Failed(message.to_string())
    }

    /// Prints the message, if there is one.
    pub fn report(self) -> ExitCode {
        if let Self::Usage(message) | Self::Failed(message) = &self {
            output::error(message);
        }
        ExitCode::from(match self {
            Self::ClosedPipe => 0,
            Self::Failed(_) | Self::Reported => 1,
            Self::Usage(_) => 2,
        })
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::usage(error)
    }
}

impl From<redial::Error> for Failure {
    fn from(error: redial::Error) -> Self {
        match error.kind() {
            ErrorKind::Config => Self::usage(format_args!("{error:#}")),
            _ => Self::failed(format_args!("{error:#}")),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::failed(error),
        }
    }
}
