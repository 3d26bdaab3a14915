//! Cuts the input into lines, in the buffer that it is read into.

use std::io;
use std::task::{Context, Poll, ready};

use memchr::{memchr, memrchr};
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
    reader: Option<Reader>,
    max_line: usize,
    buffer: Vec<u8>,
    /// Where the first line starts that has not been passed.
    next: usize,
    /// Where the whole lines end.
    whole: usize,
    filled: usize,
    is_skipping: bool,
}

impl Input {
    pub fn new(reader: Reader, max_line: usize) -> Self {
        Self {
            reader: Some(reader),
            max_line,
            buffer: Vec::new(),
            next: 0,
            whole: 0,
            filled: 0,
            is_skipping: false,
        }
    }

    pub fn has_lines(&self) -> bool {
        self.next < self.whole
    }

    /// The next line, without its newline.
    #[inline]
    pub fn line(&self) -> Option<&[u8]> {
        let lines = &self.buffer[self.next..self.whole];
        Some(&lines[..memchr(b'\n', lines)?])
    }

    /// Moves past the next line, which has this length.
    #[inline]
    pub fn pass(&mut self, length: usize) {
        self.next += length + 1;
    }

    /// Ends the input after the whole lines that have been read.
    pub fn close(&mut self) {
        self.reader = None;
    }

    /// Reads once. Call it only when there are no lines.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Filled>> {
        let Some(reader) = &mut self.reader else {
            return Poll::Ready(Ok(Filled::End));
        };
        if self.whole > 0 {
            self.buffer.copy_within(self.whole..self.filled, 0);
            (self.next, self.whole, self.filled) = (0, 0, self.filled - self.whole);
        }
        if self.filled > self.max_line {
            (self.filled, self.is_skipping) = (0, true);
            return Poll::Ready(Ok(Filled::TooLong));
        }
        let (start, end) = (self.filled, self.filled + READ_SIZE);
        self.buffer.resize(self.buffer.len().max(end), 0);
        let mut fresh = ReadBuf::new(&mut self.buffer[start..end]);
        ready!(reader.as_mut().poll_read(cx, &mut fresh))?;
        match fresh.filled().len() {
            0 => self.finish_last_line(),
            size => self.take_in(size),
        }
        Poll::Ready(Ok(Filled::More))
    }

    fn take_in(&mut self, size: usize) {
        let fresh = &self.buffer[self.filled..][..size];
        if self.is_skipping {
            let Some(end) = memchr(b'\n', fresh) else {
                return;
            };
            (self.next, self.is_skipping) = (end + 1, false);
        }
        self.whole = memrchr(b'\n', fresh).map_or(0, |end| self.filled + end + 1);
        self.filled += size;
    }

    fn finish_last_line(&mut self) {
        self.close();
        if self.filled > 0 {
            self.buffer[self.filled] = b'\n';
            self.take_in(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::AsyncReadExt;

    use super::*;

    /// Each piece is one read. A line that is too long comes out as `!`.
    async fn lines(pieces: &[&'static str]) -> Vec<String> {
        let empty: Reader = Box::pin(tokio::io::empty());
        let chain =
            |all: Reader, piece: &&'static str| -> Reader { Box::pin(all.chain(piece.as_bytes())) };
        let mut input = Input::new(pieces.iter().fold(empty, chain), 5);
        let mut lines = Vec::new();
        loop {
            match poll_fn(|cx| input.poll_fill(cx)).await.unwrap() {
                Filled::More => {}
                Filled::TooLong => lines.push("!".into()),
                Filled::End => return lines,
            }
            while let Some(line) = input.line() {
                lines.push(String::from_utf8(line.into()).unwrap());
                input.pass(line.len());
            }
        }
    }

    #[tokio::test]
    async fn a_line_may_span_reads_and_the_last_needs_no_newline() {
        assert_eq!(lines(&["a\nb", "c", "d\n\ne"]).await, ["a", "bcd", "", "e"]);
    }

    #[tokio::test]
    async fn an_overlong_line_counts_once_and_spares_its_neighbours() {
        let pieces = ["a\n123", "456", "7890123", "4\nb\n", "123456", "7"];
        assert_eq!(lines(&pieces).await, ["a", "!", "b", "!"]);
    }
}
