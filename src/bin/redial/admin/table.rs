//! Columns for people to read.

use std::fmt::Display;
use std::io::{self, Write};

use redial::Printable;

use crate::output::{self, BOLD};

/// A longer cell pushes its own row to the right, and no other.
const MAX_WIDTH: usize = 80;
/// What a broker would have told.
pub const MISSING: &str = "?";

/// Every cell is escaped, since most come from the cluster. An empty one shows as `-`.
pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&str; N]) -> Self {
        let rows = vec![headings.map(String::from)];
        Self { rows }
    }

    pub fn row(&mut self, cells: [&dyn Display; N]) {
        let text = |cell| Some(Printable(cell).to_string()).filter(|it| !it.is_empty());
        self.rows
            .push(cells.map(|it| text(it).unwrap_or_else(|| "-".into())));
    }

    pub fn print(&self) -> io::Result<()> {
        let widths: [usize; N] = std::array::from_fn(|column| {
            let widths = self.rows.iter().map(|row| row[column].chars().count());
            widths.filter(|it| *it <= MAX_WIDTH).max().unwrap_or(0)
        });
        let line = |row: &[String; N]| {
            let cells = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}  "));
            String::from_iter(cells).trim_end().to_owned() + "\n"
        };
        let headings = line(&self.rows[0]);
        let rows = String::from_iter(self.rows[1..].iter().map(line));
        write!(
            output::stdout(),
            "{BOLD}{}{BOLD:#}\n{rows}",
            headings.trim_end()
        )
    }
}

/// The value, or else `otherwise`.
pub fn or(value: Option<impl Display>, otherwise: &str) -> String {
    value.map_or_else(|| otherwise.to_owned(), |it| it.to_string())
}
