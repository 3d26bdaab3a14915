//! The file formats by themselves, for tools that look at settings without applying them.
//!
//! ```
//! use redial::config::syntax::{parse_dotenv, property_name};
//!
//! let entries = parse_dotenv("# A worker\nCONNECT_GROUP_ID=blue")?;
//! assert_eq!((entries[0].value.as_str(), entries[0].line), ("blue", 2));
//! assert_eq!(property_name(&entries[0].key, "CONNECT_").unwrap(), "group.id");
//! # Ok::<(), redial::config::syntax::SyntaxError>(())
//! ```

mod dotenv;
mod file;
mod properties;

use std::fmt;

pub(super) use dotenv::variable_name;
pub use dotenv::{is_dotenv, parse_dotenv, property_name};
pub use file::read_text;
pub(super) use file::{AsUtf8, read_file};
pub use properties::parse_properties;

/// One key and its value. `Debug` leaves the value out, since it may be a secret.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The property's or variable's name.
    pub key: String,
    /// The value, with quotes and escapes undone.
    pub value: String,
    /// The line on which the entry starts, counted from 1.
    pub line: usize,
    /// Whether the value was in a `.env` file's single quotes, where Compose leaves `$` alone.
    pub single_quoted: bool,
    /// Why the value may not be what its author wrote, to follow the setting's name.
    pub(super) doubts: Vec<String>,
}

impl Entry {
    fn new(key: impl Into<String>, value: impl Into<String>, line: usize) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
            line,
            single_quoted: false,
            doubts: Vec::new(),
        }
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("key", &self.key)
            .field("line", &self.line)
            .finish_non_exhaustive()
    }
}

/// A line that can't be read. It never quotes the line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
#[non_exhaustive]
pub struct SyntaxError {
    /// The line, counted from 1.
    pub line: usize,
    /// What is wrong with it.
    pub problem: &'static str,
}

/// The lines of `text` with their numbers. A line ends at LF, CRLF or CR.
fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    // Files that were joined with `cat` have a byte-order mark in the middle.
    (1..).zip(lines.map(|line| line.trim_start_matches('\u{feff}')))
}
