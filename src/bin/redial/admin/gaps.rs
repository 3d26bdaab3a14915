//! What an answer lacks, and why.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;

use redial::Printable;
use redial::admin::AdminError;

use crate::{Failure, output};

const MAX_NAMED: usize = 3;

/// One dead broker fails thousands of partitions, so those with one cause share a line.
#[derive(Default)]
pub struct Gaps {
    /// By what is missing and why: the first names, and how many there are.
    causes: BTreeMap<(&'static str, String), (Vec<String>, usize)>,
}

impl Gaps {
    /// Gives the value, or notes that `what`, such as "no offsets for", holds for `name`.
    pub fn check<T>(
        &mut self,
        what: &'static str,
        name: impl Display,
        result: Result<T, AdminError>,
    ) -> Option<T> {
        let note = |error: &AdminError| {
            let (names, count) = self.causes.entry((what, error.to_string())).or_default();
            *count += 1;
            if names.len() < MAX_NAMED {
                names.push(Printable(name).to_string());
            }
        };
        result.inspect_err(note).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.causes.is_empty()
    }

    pub fn lines(&self) -> Vec<String> {
        let lines =
            self.causes.iter().map(
                |((what, cause), (names, count))| match count - names.len() {
                    0 => format!("{what} {}: {cause}", names.join(", ")),
                    more => format!("{what} {} and {more} more: {cause}", names.join(", ")),
                },
            );
        lines.collect()
    }

    /// A gap decides the exit status, even if nobody read what was `printed`.
    pub fn conclude(self, printed: io::Result<()>) -> Result<(), Failure> {
        self.lines().iter().for_each(output::error);
        if !self.is_empty() {
            return Err(Failure::Reported);
        }
        Ok(printed?)
    }
}
