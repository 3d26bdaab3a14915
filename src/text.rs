//! Keeps text from a peer or a file from acting on a terminal or forging a log line.

use std::fmt::{self, Display, Write};

/// Displays a value with its control characters escaped.
///
/// ```
/// assert_eq!(redial::Printable("a\n\x1b[2Jb").to_string(), r"a\n\u{1b}[2Jb");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Printable<T>(pub T);

impl<T: Display> Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut escaped = String::new();
        for c in self.0.to_string().chars() {
            if c.is_control() || rearranges_text(c) {
                write!(escaped, "{}", c.escape_default())?;
            } else {
                escaped.push(c);
            }
        }
        f.pad(&escaped)
    }
}

/// Cuts text from a peer to a length that suits a log line.
pub(crate) fn excerpt(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// Unicode's line separators and direction overrides, which `is_control` leaves out.
fn rearranges_text(c: char) -> bool {
    matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
