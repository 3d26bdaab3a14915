//! Writes to stdout and stderr. `println!` would panic on a closed pipe; these never do.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anstyle::{AnsiColor, Style};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default().bold();

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// Stdout, for text. It drops styles unless it is a terminal, so records must not go through it.
pub fn stdout() -> impl Write {
    anstream::stdout()
}

/// Prints `value` as one line of JSON.
pub fn json(value: &impl serde::Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    io::stdout().write_all(&line)
}

pub fn warn(message: impl Display) {
    note(format_args!("{YELLOW}warning:{YELLOW:#} {message}"));
}

pub fn error(message: impl Display) {
    tell(format_args!("{RED}error:{RED:#} {message}"));
}

pub fn note(message: impl Display) {
    if !is_quiet() {
        tell(message);
    }
}

/// Drops every later warning and note.
pub fn be_quiet() {
    IS_QUIET.store(true, Relaxed);
}

pub fn is_quiet() -> bool {
    IS_QUIET.load(Relaxed)
}

/// Prints a line on stderr. If that fails, there is nowhere left to say so.
fn tell(message: impl Display) {
    let _ = writeln!(anstream::stderr(), "{message}");
}
