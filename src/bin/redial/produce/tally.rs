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
/// Input of the wrong kind has nothing but bad lines.
const MAX_BAD_LINES_SHOWN: u64 = 100;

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
    /// Of those that failed, the lines that could not be read.
    bad: u64,
    skipped: u64,
    /// The name of each line, if each is a file.
    files: Vec<String>,
    /// The sorts of failure that have been shown. A million records may fail of one cause.
    shown: Vec<(ProduceErrorKind, Option<ResponseError>)>,
    /// Where `--report` goes, and the lines that are not yet there.
    report: Option<(Writer, Vec<u8>)>,
    report_error: Option<io::Error>,
    shows_progress: bool,
    started: Instant,
}

impl Tally {
    pub fn new(report: bool, files: Vec<String>) -> Self {
        let terminal_is_busy = io::stdin().is_terminal() || (report && io::stdout().is_terminal());
        Self {
            delivered: 0,
            failed: 0,
            maybe_written: 0,
            bad: 0,
            skipped: 0,
            files,
            shown: Vec::new(),
            report: report.then(|| (stdio::stdout(), Vec::new())),
            report_error: None,
            shows_progress: io::stderr().is_terminal() && !terminal_is_busy && !output::is_quiet(),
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
                // The end of a transaction gives the cause of its abort.
                let is_news = error.kind() != ProduceErrorKind::Aborted
                    && self.is_first_of((error.kind(), error.code()));
                self.add_failure(is_news, error.maybe_written(), || error.to_string());
            }
        }
    }

    pub fn add_overlong_line(&mut self, message: &str) {
        let is_news = self.is_first_of((ProduceErrorKind::TooLarge, None));
        self.add_failure(is_news, false, || message.to_owned());
    }

    /// Each has a cause of its own, and has to be found to be mended.
    pub fn add_bad_line(&mut self, reason: &str) {
        self.bad += 1;
        self.add_failure(self.bad <= MAX_BAD_LINES_SHOWN, false, || reason.to_owned());
        if self.bad == MAX_BAD_LINES_SHOWN + 1 {
            output::error("further bad lines are only counted; --report lists them all");
        }
    }

    pub fn skip_line(&mut self) {
        if !self.files.is_empty() {
            output::warn(format_args!(
                "{} is empty, and is not sent",
                self.next_line()
            ));
        }
        self.skipped += 1;
    }

    fn is_first_of(&mut self, sort: (ProduceErrorKind, Option<ResponseError>)) -> bool {
        let is_first = !self.shown.contains(&sort);
        self.shown.extend(is_first.then_some(sort));
        is_first
    }

    fn add_failure(&mut self, is_news: bool, maybe_written: bool, message: impl Fn() -> String) {
        if is_news {
            self.erase_progress();
            output::error(format_args!("{}: {}", self.next_line(), message()));
        }
        self.failed += 1;
        self.maybe_written += u64::from(maybe_written);
        self.report(|| Line::Failed {
            error: message(),
            maybe_written,
        });
    }

    pub fn has_failures(&self) -> bool {
        self.failed > 0
    }

    /// Names the first line that has no result.
    pub fn next_line(&self) -> String {
        let index = self.delivered + self.failed + self.skipped;
        let file = self.files.get(index as usize).cloned();
        file.unwrap_or_else(|| format!("line {}", index + 1))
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
