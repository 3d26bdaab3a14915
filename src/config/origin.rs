//! Where a setting came from.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::Printable;

/// Where a setting came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// Nothing set it.
    Default,
    /// The program, by name or through a field.
    Code,
    /// A line of a file.
    File {
        /// The file's path, as it was given.
        path: Arc<Path>,
        /// The line on which the setting starts, counted from 1.
        line: usize,
    },
    /// The environment variable of this name.
    Variable(String),
    /// This command-line option, such as `-X`.
    Flag(String),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Code => f.write_str("code"),
            Self::File { path, line } => write!(f, "{}:{line}", Printable(path.display())),
            Self::Variable(name) => write!(f, "env {}", Printable(name)),
            Self::Flag(flag) => Printable(flag).fmt(f),
        }
    }
}
