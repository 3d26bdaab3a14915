//! Counts results, and tells the user of them.

use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use redial::producer::{ProduceError, ProduceErrorKind, Receipt};
use redial::protocol::ResponseError;
use serde::Serialize;
use tokio::io::AsyncWriteExt;

use crate::stdio::{self, Writer};
use crate::{Failure, output};

const ERASE_LINE: &str = "\r\x1b[K";

/// A line of `--report`.
#[derive(Serialize)]
#[serde(untagged)]
enum Line {
    Delivered { partition: i32, offset: Option<i64> },
    Failed { error: String, maybe_written: bool },
}

pub struct Tally {
    delivered: u64,
    failed: u64,
    maybe_written: u64,
    /// The sorts of failure that have been shown. A million records may fail of one cause.
    shown: Vec<(ProduceErrorKind, Option<ResponseError>)>,
    /// Where `--report` goes, and the lines that are not yet there.
    report: Option<(Writer, Vec<u8>)>,
    report_error: Option<io::Error>,
    shows_progress: bool,
    started: Instant,
}

impl Tally {
    pub fn new(report: bool) -> Self {
        let terminal_is_busy = io::stdin().is_terminal() || (report && io::stdout().is_terminal());
        Self {
            delivered: 0,
            failed: 0,
            maybe_written: 0,
            shown: Vec::new(),
            report: report.then(|| (stdio::stdout(), Vec::new())),
            report_error: None,
            shows_progress: io::stderr().is_terminal() && !terminal_is_busy,
            started: Instant::now(),
        }
    }

    #[inline]
    pub fn add(&mut self, result: Result<Receipt, ProduceError>) {
        match result {
            Ok(Receipt {
                partition, offset, ..
            }) => {
                self.delivered += 1;
                self.report(|| Line::Delivered { partition, offset });
            }
            Err(error) => {
                let sort = (error.kind(), error.code());
                self.add_failure(sort, error.maybe_written(), || error.to_string());
            }
        }
    }

    pub fn add_overlong_line(&mut self, setting: &str, limit: usize) {
        let message = || format!("the line is longer than {setting}, which is {limit}");
        self.add_failure((ProduceErrorKind::TooLarge, None), false, message);
    }

    fn add_failure(
        &mut self,
        sort: (ProduceErrorKind, Option<ResponseError>),
        maybe_written: bool,
        message: impl Fn() -> String,
    ) {
        self.failed += 1;
        self.maybe_written += u64::from(maybe_written);
        self.report(|| Line::Failed {
            error: message(),
            maybe_written,
        });
        if !self.shown.contains(&sort) {
            self.shown.push(sort);
            self.erase_progress();
            output::error(format_args!("line {}: {}", self.total(), message()));
        }
    }

    /// How many lines have their result.
    pub fn total(&self) -> u64 {
        self.delivered + self.failed
    }

    fn report(&mut self, line: impl FnOnce() -> Line) {
        if let Some((_, lines)) = &mut self.report {
            serde_json::to_writer(&mut *lines, &line()).expect("plain data, written to memory");
            lines.push(b'\n');
        }
    }

    /// Whether the reader of the report has gone.
    pub fn is_unread(&self) -> bool {
        (self.report_error.as_ref()).is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    }

    /// If the report can't be written, the queued records still are.
    pub async fn flush_report(&mut self) {
        let Some((stdout, lines)) = &mut self.report else {
            return;
        };
        let write = async {
            // Only what was written is removed, so this is cancel-safe.
            while !lines.is_empty() {
                match stdout.write(lines).await? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    written => drop(lines.drain(..written)),
                }
            }
            stdout.flush().await
        };
        if let Err(error) = write.await {
            (self.report, self.report_error) = (None, Some(error));
        }
    }

    pub fn shows_progress(&self) -> bool {
        self.shows_progress
    }

    pub fn show_progress(&self, waiting: usize) {
        let Self {
            delivered, failed, ..
        } = self;
        let rate = *delivered as f64 / self.started.elapsed().as_secs_f64();
        // The cursor goes back, so that a line of the log overwrites this one.
        let line =
            format!("{delivered} delivered, {failed} failed, {waiting} waiting, {rate:.0}/s");
        let _ = write!(io::stderr(), "{ERASE_LINE}{line}\r");
    }

    pub fn erase_progress(&self) {
        if self.shows_progress {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }

    /// `abandoned` records were queued, but have no result.
    pub fn conclude(self, abandoned: usize) -> Result<(), Failure> {
        self.erase_progress();
        let failed = self.failed + abandoned as u64;
        let total = self.delivered + failed;
        let records = if total == 1 { "record" } else { "records" };
        if failed > 0 {
            let doubt = match self.maybe_written + abandoned as u64 {
                0 => String::new(),
                doubtful => format!("; {doubtful} may have been written all the same"),
            };
            return Err(Failure::failed(format!(
                "{failed} of {total} {records} failed{doubt}"
            )));
        }
        if io::stderr().is_terminal() {
            let seconds = self.started.elapsed().as_secs_f64();
            output::note(format_args!(
                "Delivered {total} {records} in {seconds:.2} s"
            ));
        }
        self.report_error.map_or(Ok(()), |error| Err(error.into()))
    }
}
