//! Cuts the input into lines, in the buffer that it is read into.
//!
//! A line ends at the delimiter or with its reader, so without a delimiter each reader is one line.

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll, ready};

use memchr::memmem::Finder;
use tokio::io::ReadBuf;

use crate::stdio::Reader;

/// Small enough to stay in the processor's cache until its lines are queued.
const READ_SIZE: usize = 128 * 1024;

#[derive(Debug, PartialEq, Eq)]
pub enum Filled {
    /// There may be new lines.
    More,
    /// The next line is being skipped, and is not kept in memory.
    TooLong,
    End,
}

pub struct Input {
    readers: VecDeque<Reader>,
    delimiter: Option<Finder<'static>>,
    max_line: usize,
    buffer: Vec<u8>,
    /// Where the first line starts that has not been passed.
    next: usize,
    /// Where that line ends, if all of it is there.
    end: Option<usize>,
    filled: usize,
    is_skipping: bool,
}

impl Input {
    pub fn new(readers: Vec<Reader>, delimiter: Option<&[u8]>, max_line: usize) -> Self {
        Self {
            readers: readers.into(),
            delimiter: delimiter.map(|it| Finder::new(it).into_owned()),
            max_line,
            buffer: Vec::new(),
            next: 0,
            end: None,
            filled: 0,
            is_skipping: false,
        }
    }

    pub fn has_lines(&self) -> bool {
        self.end.is_some()
    }

    /// The next line, without its delimiter.
    #[inline]
    pub fn line(&self) -> Option<&[u8]> {
        Some(&self.buffer[self.next..self.end?])
    }

    /// Moves past the next line.
    #[inline]
    pub fn pass(&mut self) {
        if let Some(end) = self.end {
            self.next = self.filled.min(end + self.delimiter_length());
            self.find_end(self.next);
        }
    }

    /// Ends the input after the whole lines that have been read.
    pub fn close(&mut self) {
        self.readers.clear();
    }

    /// Reads once. Call it only when there are no lines. After an error comes the next reader.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Filled>> {
        if self.readers.is_empty() {
            return Poll::Ready(Ok(Filled::End));
        }
        // This much of a delimiter may be here already.
        let overlap = self.delimiter_length().saturating_sub(1);
        let is_too_long = self.filled - self.next > self.max_line + overlap;
        if is_too_long || self.is_skipping {
            self.next = self.next.max(self.filled.saturating_sub(overlap));
        }
        if self.next > 0 {
            self.buffer.copy_within(self.next..self.filled, 0);
            (self.next, self.filled) = (0, self.filled - self.next);
        }
        if is_too_long && !self.is_skipping {
            match self.delimiter {
                Some(_) => self.is_skipping = true,
                None => self.drop_reader(),
            }
            return Poll::Ready(Ok(Filled::TooLong));
        }

        let start = self.filled;
        (self.buffer).resize(self.buffer.len().max(start + READ_SIZE), 0);
        let mut fresh = ReadBuf::new(&mut self.buffer[start..][..READ_SIZE]);
        let read = ready!(self.readers[0].as_mut().poll_read(cx, &mut fresh));
        self.filled += fresh.filled().len();
        read.inspect_err(|_| self.drop_reader())?;
        if self.filled > start {
            self.find_end(start.saturating_sub(overlap));
        } else {
            self.readers.pop_front();
            let is_line = self.filled > 0 || self.delimiter.is_none() || self.is_skipping;
            self.end = is_line.then_some(self.filled);
        }
        if self.is_skipping && self.has_lines() {
            self.is_skipping = false;
            self.pass();
        }
        Poll::Ready(Ok(Filled::More))
    }

    #[inline]
    fn find_end(&mut self, from: usize) {
        let find = |it: &Finder| Some(from + it.find(&self.buffer[from..self.filled])?);
        self.end = self.delimiter.as_ref().and_then(find);
    }

    #[inline]
    fn delimiter_length(&self) -> usize {
        self.delimiter.as_ref().map_or(0, |it| it.needle().len())
    }

    fn drop_reader(&mut self) {
        self.readers.pop_front();
        (self.filled, self.is_skipping) = (0, false);
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::AsyncReadExt;

    use super::*;

    /// Each piece is one read.
    fn reader(pieces: &[&'static str]) -> Reader {
        let empty: Reader = Box::pin(tokio::io::empty());
        let chain =
            |all: Reader, piece: &&'static str| -> Reader { Box::pin(all.chain(piece.as_bytes())) };
        pieces.iter().fold(empty, chain)
    }

    /// A line that is too long comes out as `!`.
    async fn drain(mut input: Input) -> Vec<String> {
        let mut lines = Vec::new();
        loop {
            match poll_fn(|cx| input.poll_fill(cx)).await.unwrap() {
                Filled::More => {}
                Filled::TooLong => lines.push("!".into()),
                Filled::End => return lines,
            }
            while let Some(line) = input.line() {
                lines.push(String::from_utf8(line.into()).unwrap());
                input.pass();
            }
        }
    }

    async fn lines(delimiter: &str, pieces: &[&'static str]) -> Vec<String> {
        let delimiter = Some(delimiter.as_bytes());
        drain(Input::new(vec![reader(pieces)], delimiter, 5)).await
    }

    #[tokio::test]
    async fn a_line_may_span_reads_and_the_last_needs_no_newline() {
        let pieces = ["a\nb", "c", "d\n\ne"];
        assert_eq!(lines("\n", &pieces).await, ["a", "bcd", "", "e"]);
    }

    #[tokio::test]
    async fn an_overlong_line_counts_once_and_spares_its_neighbours() {
        let pieces = ["a\n123", "456", "7890123", "4\nb\n", "123456", "7"];
        assert_eq!(lines("\n", &pieces).await, ["a", "!", "b", "!"]);
    }

    #[tokio::test]
    async fn a_delimiter_may_span_reads_and_overlap_itself() {
        let pieces = ["a;", ";;b;;", "12345;", ";1234567;", ";c;"];
        let expected = ["a", ";b", "12345", "!", "c;"];
        assert_eq!(lines(";;", &pieces).await, expected);
    }

    #[tokio::test]
    async fn without_a_delimiter_each_reader_is_a_line() {
        let endless: Reader = Box::pin(tokio::io::repeat(0));
        let readers = vec![reader(&["a\n", "b"]), reader(&[]), endless, reader(&["c"])];
        let lines = drain(Input::new(readers, None, 5)).await;
        assert_eq!(lines, ["a\nb", "", "!", "c"]);
    }
}
