//! Requests to stop: Ctrl-C, and on Unix also SIGTERM.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};

/// From its creation on, the signals no longer end the process.
#[cfg(unix)]
pub struct Interrupts(Signal, Signal);
#[cfg(windows)]
pub struct Interrupts(CtrlC, CtrlBreak);

impl Interrupts {
    pub fn new() -> io::Result<Self> {
        #[cfg(unix)]
        return Ok(Self(
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        ));
        #[cfg(windows)]
        return Ok(Self(ctrl_c()?, ctrl_break()?));
    }

    /// Waits for the next request. Dropping the future loses none.
    pub async fn next(&mut self) {
        tokio::select! {
            biased;
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
