//! Makes a record of a line or a file, as the flags say.

use std::ffi::OsString;

use memchr::memchr;
use memchr::memmem::Finder;
use redial::producer::{Header, Record};

use super::{Args, InputFormat};
use crate::json;

pub struct Shape {
    args: Args,
    separator: Option<Finder<'static>>,
}

impl Shape {
    pub fn new(args: Args) -> Self {
        let separator = args.key_separator.as_ref();
        let separator = separator.map(|it| Finder::new(it).into_owned());
        Self { args, separator }
    }

    pub fn is_json(&self) -> bool {
        self.args.input == InputFormat::Json
    }

    /// An empty line is a record, but what kcat passes over with `-D` or in a file is not.
    #[inline]
    pub fn skips(&self, line: &[u8]) -> bool {
        match self.args.input {
            InputFormat::Json => line.trim_ascii().is_empty(),
            InputFormat::Text => {
                line.is_empty() && (self.args.delimiter.is_some() || !self.args.files.is_empty())
            }
        }
    }

    /// Hands the record to `send`, or says why the line is none.
    #[inline]
    pub fn with_record<T>(
        &self,
        line: &[u8],
        send: impl FnOnce(Record<'_>) -> T,
    ) -> Result<T, String> {
        let mut record = Record::to(&self.args.topic);
        if let Some(partition @ 0..) = self.args.partition {
            record = record.partition(partition);
        }
        let fixed_key = self.args.key.as_ref().map(|it| it.as_encoded_bytes());
        let fixed_headers = self.args.headers.iter().map(header);
        if !self.is_json() {
            let (key, value) = self.split(line);
            let record = record.maybe_key(key.or(fixed_key)).maybe_value(value);
            return Ok(send(record.headers(&Vec::from_iter(fixed_headers))));
        }

        let line = json::Line::parse(line)?;
        if self.args.keep_partitions {
            let partition = line.partition.filter(|it| *it >= 0);
            record = record.partition(partition.ok_or("--keep-partitions needs a partition")?);
        }
        if let Some(time) = line.timestamp {
            record = record.timestamp(time);
        }
        let headers = line.headers.iter().flatten().map(|it| match &it.value {
            Some(value) => Header::new(&it.key, value),
            None => Header::null(&it.key),
        });
        let headers = Vec::from_iter(headers.chain(fixed_headers));
        let key = line.key.as_ref().map(AsRef::as_ref).or(fixed_key);
        let record = record.maybe_key(key).maybe_value(line.value.as_ref());
        Ok(send(record.headers(&headers)))
    }

    #[inline]
    fn split<'a>(&self, line: &'a [u8]) -> (Option<&'a [u8]>, Option<&'a [u8]>) {
        let or_null = |bytes: &'a [u8]| (!self.args.nulls || !bytes.is_empty()).then_some(bytes);
        if let Some(separator) = &self.separator
            && let Some(start) = separator.find(line)
        {
            let value = &line[start + separator.needle().len()..];
            return (or_null(&line[..start]), or_null(value));
        }
        (None, or_null(line))
    }
}

fn header(argument: &OsString) -> Header<'_> {
    let bytes = argument.as_encoded_bytes();
    match memchr(b'=', bytes) {
        Some(at) => Header::new(&bytes[..at], &bytes[at + 1..]),
        None => Header::null(bytes),
    }
}
