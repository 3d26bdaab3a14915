//! Reads stdin as runs of whole lines.

use std::io::{self, ErrorKind, Read};
use std::{mem, thread};

use memchr::{memchr, memrchr};
use tokio::sync::mpsc;

const READ_SIZE: usize = 128 * 1024;

#[derive(Debug, PartialEq, Eq)]
pub enum Chunk {
    /// Each line ends in a newline.
    Lines(Vec<u8>),
    /// One line, which was skipped and not kept in memory.
    TooLong,
}

/// Reads on a thread of its own, since a read of stdin can't be polled.
pub fn read_stdin(max_line: usize) -> mpsc::Receiver<io::Result<Chunk>> {
    let (sender, receiver) = mpsc::channel(2);
    thread::spawn(move || {
        let send = |chunk| sender.blocking_send(Ok(chunk)).is_ok();
        if let Err(error) = read(io::stdin().lock(), max_line, send) {
            let _ = sender.blocking_send(Err(error));
        }
    });
    receiver
}

/// Stops early if `emit` returns false.
fn read(
    mut input: impl Read,
    max_line: usize,
    mut emit: impl FnMut(Chunk) -> bool,
) -> io::Result<()> {
    let mut block = vec![0; READ_SIZE];
    let mut unfinished = Vec::new();
    let mut is_skipping = false;
    loop {
        let mut fresh = match input.read(&mut block) {
            Ok(0) => break,
            Ok(size) => &block[..size],
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        if is_skipping {
            let Some(end) = memchr(b'\n', fresh) else {
                continue;
            };
            (fresh, is_skipping) = (&fresh[end + 1..], false);
        }
        if let Some(end) = memrchr(b'\n', fresh) {
            unfinished.extend_from_slice(&fresh[..=end]);
            fresh = &fresh[end + 1..];
            if !emit(Chunk::Lines(mem::take(&mut unfinished))) {
                return Ok(());
            }
        }
        unfinished.extend_from_slice(fresh);
        if unfinished.len() > max_line {
            (unfinished, is_skipping) = (Vec::new(), true);
            if !emit(Chunk::TooLong) {
                return Ok(());
            }
        }
    }
    if !unfinished.is_empty() {
        unfinished.push(b'\n');
        emit(Chunk::Lines(unfinished));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each piece is one read.
    fn chunks(pieces: &[&'static str]) -> Vec<Chunk> {
        let empty: Box<dyn Read> = Box::new(io::empty());
        let input = pieces
            .iter()
            .fold(empty, |all, piece| Box::new(all.chain(piece.as_bytes())));
        let mut chunks = Vec::new();
        let keep = |chunk| {
            chunks.push(chunk);
            true
        };
        read(input, 5, keep).unwrap();
        chunks
    }

    fn lines(text: &str) -> Chunk {
        Chunk::Lines(text.into())
    }

    #[test]
    fn a_line_may_span_reads_and_the_last_needs_no_newline() {
        let expected = [lines("a\n"), lines("bcd\n\n"), lines("e\n")];
        assert_eq!(chunks(&["a\nb", "c", "d\n\ne"]), expected);
    }

    #[test]
    fn an_overlong_line_counts_once_and_spares_its_neighbours() {
        let expected = [lines("a\n"), Chunk::TooLong, lines("b\n"), Chunk::TooLong];
        assert_eq!(
            chunks(&["a\n123", "456", "7890123", "4\nb\n", "123456"]),
            expected
        );
    }
}
