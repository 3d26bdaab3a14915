//! Turns records into lines on stdout.

use std::io::{self, Write};

use redial::consumer::{RecordRef, TopicPartition};

use super::format::Format;

/// Large enough that system calls cost little, and small enough to stay in the processor's cache.
const BUFFER_SIZE: usize = 128 << 10;

/// Gathers whole lines. Unlike a `BufWriter`, it never writes part of one.
pub struct Lines {
    format: Format,
    buffer: Vec<u8>,
}

impl Lines {
    pub fn new(format: Format) -> Self {
        let buffer = Vec::with_capacity(BUFFER_SIZE);
        Self { format, buffer }
    }

    #[inline]
    pub fn push(&mut self, partition: &TopicPartition, record: &RecordRef<'_>) -> io::Result<()> {
        self.format.write(&mut self.buffer, partition, record)?;
        if self.buffer.len() < BUFFER_SIZE {
            Ok(())
        } else {
            self.flush()
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        let outcome = stdout.write_all(&self.buffer).and_then(|()| stdout.flush());
        self.buffer.clear();
        outcome
    }
}
