//! How a record is printed: `-f`, or what `-K` and `-D` come to, or JSON.

use std::io::{self, Write};

use bytes::Bytes;
use redial::consumer::{RecordRef, TopicPartition};

use crate::{escapes, json};

const NULL: &[u8] = b"NULL";

#[derive(Clone)]
pub struct Format {
    pieces: Vec<Piece>,
    /// What stands for a key or value that is null or empty. kcat's `-Z` doesn't tell them apart.
    nothing: &'static [u8],
}

#[derive(Clone)]
enum Piece {
    Text(Bytes),
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    KeyLength,
    Value,
    ValueLength,
    BinaryValueLength,
    Headers,
    Json,
}

impl Format {
    pub fn parse(mut text: &str) -> Result<Self, &'static str> {
        let mut pieces = Vec::new();
        while let Some((before, after)) = text.split_once('%') {
            let mut after = after.chars();
            let field = match after.next() {
                Some('t') => Piece::Topic,
                Some('p') => Piece::Partition,
                Some('o') => Piece::Offset,
                Some('T') => Piece::Timestamp,
                Some('k') => Piece::Key,
                Some('K') => Piece::KeyLength,
                Some('s') => Piece::Value,
                Some('S') => Piece::ValueLength,
                Some('R') => Piece::BinaryValueLength,
                Some('h') => Piece::Headers,
                Some('%') => Piece::Text("%".into()),
                _ => return Err("after % comes one of t, p, o, T, k, K, s, S, R, h and %"),
            };
            pieces.extend([Piece::Text(escapes::literal(before).into()), field]);
            text = after.as_str();
        }
        pieces.push(Piece::Text(escapes::literal(text).into()));
        Ok(Self::of(pieces))
    }

    /// The value, after the key and `separator` if there is one.
    pub fn plain(separator: Option<Bytes>, delimiter: Bytes) -> Self {
        let key = separator.map(|it| [Piece::Key, Piece::Text(it)]);
        let value = [Piece::Value, Piece::Text(delimiter)];
        Self::of(key.into_iter().flatten().chain(value).collect())
    }

    pub fn json(delimiter: Bytes) -> Self {
        Self::of(vec![Piece::Json, Piece::Text(delimiter)])
    }

    fn of(pieces: Vec<Piece>) -> Self {
        let nothing = b"";
        Self { pieces, nothing }
    }

    pub fn show_nulls(&mut self) {
        self.nothing = NULL;
    }

    #[inline]
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        partition: &TopicPartition,
        record: &RecordRef<'_>,
    ) -> io::Result<()> {
        let length = |bytes: Option<&[u8]>| bytes.map_or(-1, |it| it.len() as i32);
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text),
                Piece::Topic => out.extend_from_slice(partition.topic().as_bytes()),
                Piece::Partition => write!(out, "{}", partition.partition())?,
                Piece::Offset => write!(out, "{}", record.offset)?,
                Piece::Timestamp => write!(out, "{}", record.timestamp)?,
                Piece::Key => out.extend_from_slice(self.or_nothing(record.key)),
                Piece::KeyLength => write!(out, "{}", length(record.key))?,
                Piece::Value => out.extend_from_slice(self.or_nothing(record.value)),
                Piece::ValueLength => write!(out, "{}", length(record.value))?,
                Piece::BinaryValueLength => out.extend(length(record.value).to_be_bytes()),
                Piece::Headers => write_headers(out, record),
                Piece::Json => {
                    serde_json::to_writer(&mut *out, &json::Line::new(partition, record))?
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn or_nothing<'a>(&self, bytes: Option<&'a [u8]>) -> &'a [u8] {
        bytes.filter(|it| !it.is_empty()).unwrap_or(self.nothing)
    }
}

fn write_headers(out: &mut Vec<u8>, record: &RecordRef<'_>) {
    for (index, (name, value)) in record.headers().enumerate() {
        out.extend((index > 0).then_some(b','));
        out.extend_from_slice(name);
        out.push(b'=');
        out.extend_from_slice(value.unwrap_or(NULL));
    }
}
