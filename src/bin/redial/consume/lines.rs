//! Turns records into lines on stdout.

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use redial::consumer::TopicPartition;
use redial::wire::records::Record;
use serde::{Serialize, Serializer};

/// Large enough that system calls cost little, and small enough to stay in the processor's cache.
const BUFFER_SIZE: usize = 128 << 10;

pub enum Format {
    /// The value, after the key and this separator if there is one.
    Plain(Option<String>),
    Json,
}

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
    pub fn push(&mut self, partition: &TopicPartition, record: &Record<'_>) -> io::Result<()> {
        match &self.format {
            Format::Json => serde_json::to_writer(&mut self.buffer, &Line::new(partition, record))?,
            Format::Plain(separator) => {
                if let Some(separator) = separator {
                    self.buffer
                        .extend_from_slice(record.key.unwrap_or_default());
                    self.buffer.extend_from_slice(separator.as_bytes());
                }
                self.buffer
                    .extend_from_slice(record.value.unwrap_or_default());
            }
        }
        self.buffer.push(b'\n');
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

#[derive(Serialize)]
struct Line<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
    key: Option<Data<'a>>,
    value: Option<Data<'a>>,
    headers: Vec<Header<'a>>,
}

#[derive(Serialize)]
struct Header<'a> {
    key: Data<'a>,
    value: Option<Data<'a>>,
}

impl<'a> Line<'a> {
    fn new(partition: &'a TopicPartition, record: &Record<'a>) -> Self {
        let headers = record.headers().map(|(key, value)| Header {
            key: Data(key),
            value: value.map(Data),
        });
        Self {
            topic: partition.topic(),
            partition: partition.partition(),
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.map(Data),
            value: record.value.map(Data),
            headers: headers.collect(),
        }
    }
}

/// A string if the bytes are UTF-8, and otherwise `{"base64": "..."}`.
struct Data<'a>(&'a [u8]);

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_map([("base64", BASE64_STANDARD.encode(self.0))]),
        }
    }
}
